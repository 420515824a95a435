use std::fmt;
use std::task::{Context, Poll, Waker, ready};

use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::{KeyId, Plain, Reason, Standard};

use crate::alarm::Alarm;
use crate::call::Call;
use crate::common::Common;
use crate::future::State;
use crate::machine::Outlook;
use crate::mode::{Mode, ReadRequest, ReadResponse};
use crate::{BreakerFuture, CircuitBreakerLayer, Classify, EveryError};

/// The service that a [`CircuitBreakerLayer`] makes. Its clones share their circuits.
pub struct CircuitBreaker<S, M = Plain, C = EveryError, R = Standard> {
    inner: S,
    layer: CircuitBreakerLayer<M, C, R>,
    /// Whether this instance of the inner service has said that it is ready, and not been called.
    inner_is_ready: bool,
    /// With backpressure, the admission that `poll_ready` obtained.
    reserved: Option<Call>,
    alarm: Alarm,
}

impl<S, M, C, R> CircuitBreaker<S, M, C, R> {
    #[inline]
    pub(crate) fn new(inner: S, layer: CircuitBreakerLayer<M, C, R>) -> Self {
        let alarm = Alarm::default();
        Self { inner, layer, inner_is_ready: false, reserved: None, alarm }
    }
}

impl<S, M: Mode, C, R> CircuitBreaker<S, M, C, R> {
    #[inline]
    fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let polled = self.inner.poll_ready(cx);
        self.inner_is_ready = matches!(polled, Poll::Ready(Ok(())));
        polled
    }

    /// Ready when the inner service is, or when the call is going to be refused anyway.
    #[inline(always)]
    fn poll_ready_or_shut<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        loop {
            // `call` looks again, as it may come long after.
            if self.layer.breaker.shut().is_some() {
                return Poll::Ready(Ok(()));
            }
            if let Poll::Ready(result) = self.poll_inner(cx) {
                return Poll::Ready(result);
            }
            ready!(self.alarm.poll(cx, &self.layer.breaker.common, None));
        }
    }

    /// Ready when the inner service is and the circuit has admitted the coming call.
    fn poll_admitted<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        loop {
            let mut reserved = self.reserved.take();
            // A probe slot is taken only once the inner service could use it.
            let shut = match reserved.is_none().then(|| self.layer.breaker.shut()).flatten() {
                Some(shut) => shut,
                None => {
                    ready!(self.poll_inner(cx))?;
                    let breaker = &self.layer.breaker;
                    let new = || Call::new(breaker.circuit(KeyId::GLOBAL, || None));
                    match reserved.get_or_insert_with(new).admit() {
                        Err(shut) if !breaker.common.observes_only() => shut,
                        _ => {
                            self.reserved = reserved;
                            return Poll::Ready(Ok(()));
                        }
                    }
                }
            };
            ready!(self.alarm.poll(cx, &self.layer.breaker.common, shut.end()));
        }
    }

    #[inline(always)]
    fn start<Req>(&mut self, request: Req) -> State<S::Future, S::Error>
    where
        S: Service<Req>,
        M: ReadRequest<Req>,
    {
        let refused = |common: &Common, reason, wait| {
            State::refused(common, reason, wait, M::grpc_kind(&request))
        };
        let key = match M::key(&self.layer.breaker, &request) {
            Ok(key) => key,
            Err(reason) => {
                let common = &self.layer.breaker.common;
                let enforced = !common.observes_only();
                common.report_refusal(None, reason, None, enforced);
                if enforced {
                    return refused(common, reason, None);
                }
                KeyId::GLOBAL
            }
        };
        let breaker = &self.layer.breaker;
        let mut call = match self.reserved.take_if(|_| M::BACKPRESSURE) {
            Some(call) => call,
            None => {
                let circuit = breaker.circuit(key, || M::host(breaker, &request));
                if self.inner_is_ready
                    && let Some(Outlook::Closed(generation)) = circuit.gate.outlook()
                {
                    // The usual case. There is no probe slot to guard against a panic in `call`.
                    self.inner_is_ready = false;
                    let inner = self.inner.call(request);
                    return State::Called { inner, call: Call::admitted(circuit, generation) };
                }
                Call::new(circuit)
            }
        };
        if let Err(shut) = call.enter() {
            return refused(&breaker.common, Reason::CircuitOpen, shut.wait());
        }
        // `poll_ready` skipped the inner service, yet the call may pass: the circuit has changed,
        // or this is a second key. A service that is not `Clone` cannot be waited for from here.
        if !self.inner_is_ready {
            match self.poll_inner(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => return State::Broken { error: Some(Box::new(error)) },
                Poll::Pending => {
                    call.circuit().report_refusal(Some(0), true);
                    return refused(&call.circuit().common, Reason::CircuitOpen, Some(0));
                }
            }
        }
        self.inner_is_ready = false;
        State::Called { inner: self.inner.call(request), call }
    }
}

impl<S, Req, M, C, R> Service<Req> for CircuitBreaker<S, M, C, R>
where
    S: Service<Req, Error: 'static>,
    M: ReadRequest<Req> + ReadResponse<S::Response>,
    C: Classify<S::Response, S::Error> + Clone,
    R: Answer<M::Manner, S::Response, S::Error> + Clone,
{
    type Response = M::Response;
    type Error = R::Error;
    type Future = BreakerFuture<S::Future, S::Error, M, C, R>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        let result = ready!(if M::BACKPRESSURE {
            self.poll_admitted(cx)
        } else {
            self.poll_ready_or_shut(cx)
        });
        self.alarm.clear();
        Poll::Ready(result.map_err(R::pass))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let state = self.start(request);
        BreakerFuture::new(state, self.layer.classifier.clone(), self.layer.answer.clone())
    }
}

impl<S: Clone, M, C: Clone, R: Clone> Clone for CircuitBreaker<S, M, C, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone_with(self.layer.breaker.local_clone()))
    }
}

impl<S: fmt::Debug, M, C, R> fmt::Debug for CircuitBreaker<S, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreaker").field("inner", &self.inner).finish_non_exhaustive()
    }
}
