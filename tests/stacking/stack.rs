//! Builds a stack of any layers, in any order and mode, behind one type.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::time::{advance, timeout};
use tower::timeout::{TimeoutLayer, error::Elapsed};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt};
use tower_weir::*;

use crate::backend::{Backend, Fault, LATENCY, Mood};

pub(crate) const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub(crate) const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// Both limiters let one call through this often.
pub(crate) const GAP: Duration = secs(1);
pub(crate) const OPEN_FOR: Duration = secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Metronome,
    Bucket,
    Breaker,
    Retry,
    /// tower's own.
    Timeout(Duration),
}

pub(crate) const THE_FOUR: [Part; 4] = [Part::Metronome, Part::Bucket, Part::Breaker, Part::Retry];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Plain,
    Backpressure,
    Inbound,
    Outbound,
}

pub(crate) const MODES: [Mode; 4] =
    [Mode::Plain, Mode::Backpressure, Mode::Inbound, Mode::Outbound];

/// What to build. `order` starts with the outermost layer.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) mode: Mode,
    pub(crate) order: Vec<Part>,
    pub(crate) max_wait: Duration,
    pub(crate) breaker: BreakerConfig,
    /// Called from every hook that a user can supply.
    pub(crate) callback: Arc<dyn Fn() + Send + Sync>,
}

/// Every order of every choice of `parts`, in each of `modes`.
pub(crate) fn plans(modes: &[Mode], parts: &[Part]) -> Vec<Plan> {
    let mut orders = vec![vec![]];
    for &part in parts {
        for order in orders.clone() {
            let with_part_at = |at| [&order[..at], &[part], &order[at..]].concat();
            orders.extend((0..=order.len()).map(with_part_at));
        }
    }
    let breaker = BreakerConfig {
        consecutive_failures: Some(3),
        open_for: OPEN_FOR,
        probes: 1,
        // A leaked probe slot must not come back by itself.
        probe_timeout: secs(86_400),
        ..BreakerConfig::default()
    };
    let plan = |mode, order: &Vec<Part>| Plan {
        mode,
        order: order.clone(),
        max_wait: secs(3600),
        breaker: breaker.clone(),
        callback: Arc::new(|| ()),
    };
    modes.iter().flat_map(|&mode| orders[1..].iter().map(move |order| plan(mode, order))).collect()
}

impl Plan {
    pub(crate) fn has(&self, part: Part) -> bool {
        self.order.contains(&part)
    }

    pub(crate) fn has_limiter(&self) -> bool {
        self.has(Part::Metronome) || self.has(Part::Bucket)
    }

    /// Whether both are there, with `outer` outside `inner`.
    pub(crate) fn wraps(&self, outer: Part, inner: Part) -> bool {
        self.order.iter().skip_while(|&&part| part != outer).any(|&part| part == inner)
    }

    /// A failure that this mode's retry repeats.
    pub(crate) fn failure(&self) -> Mood {
        if self.mode == Mode::Outbound { Mood::Unavailable } else { Mood::Errs }
    }

    pub(crate) fn build(&self) -> Stack {
        let backend = Backend::default();
        let service = Boxed::new(backend.clone());
        let mut stack = Stack { service, backend, limiters: vec![], breaker: None };
        self.order.iter().rev().for_each(|&part| self.add(part, &mut stack));
        stack
    }

    fn add(&self, part: Part, stack: &mut Stack) {
        /// A hook that runs the callback before it gives its answer.
        macro_rules! hook {
            (|$argument:ident $(: $type:ty)?| $answer:expr) => {{
                let callback = self.callback.clone();
                move |$argument $(: $type)?| (callback(), $answer).1
            }};
        }
        /// Builds the layer, wraps the stack in it and gives its handle.
        macro_rules! wrap {
            ($builder:expr) => {{
                let layer = $builder.on_event(hook!(|_event: &Event<'_>| ())).build().unwrap();
                stack.wrap(&layer);
                layer.handle()
            }};
        }
        let key = Key::from_fn(hook!(|_head: &RequestHead<'_>| Some(0)));
        let as_error = hook!(|rejection: Rejection| Answer::Err(rejection.into()));
        macro_rules! limiter {
            ($layer:ident $settings:tt) => {{
                let cost = hook!(|_request: &Request<()>| 1);
                let [tier_callback, settle_callback] = [(); 2].map(|()| self.callback.clone());
                let handle = match self.mode {
                    Mode::Plain => wrap!(
                        $layer::builder $settings
                            .max_wait(self.max_wait)
                            .key(hook!(|_request: &Request<()>| 0))
                            .cost(cost)
                            .on_reject(as_error)
                    ),
                    Mode::Backpressure => wrap!($layer::builder $settings.backpressure()),
                    Mode::Inbound => wrap!(
                        $layer::inbound $settings
                            .max_wait(self.max_wait)
                            .key(key)
                            .exempt(hook!(|_head: &RequestHead<'_>| false))
                            .tier_by(move |_| (tier_callback(), None).1)
                            .settle(move |_, charged| (settle_callback(), charged).1)
                    ),
                    Mode::Outbound => wrap!(
                        $layer::outbound $settings
                            .max_wait(self.max_wait)
                            .fixed_rate()
                            .settle(move |_, charged| (settle_callback(), charged).1)
                    ),
                };
                stack.limiters.push(handle);
            }};
        }

        let rate = Rate::new(1, GAP);
        match part {
            Part::Metronome => limiter!(RateLimitLayer(rate)),
            Part::Bucket => limiter!(BurstBucketLayer(rate, 1)),
            Part::Breaker => {
                use CircuitBreakerLayer as Breaker;
                let config = self.breaker.clone();
                let by_error = hook!(|result: &Answer| EveryError.classify(result));
                let error_fails = hook!(|_error: &BoxError| Verdict::Failure);
                let by_status = hook!(|head: &ResponseHead<'_>| match head.status.is_success() {
                    true => Verdict::Success,
                    false => Verdict::Failure,
                });
                stack.breaker = Some(match self.mode {
                    Mode::Plain => {
                        wrap!(
                            Breaker::builder()
                                .config(config)
                                .classify(by_error)
                                .on_reject(as_error)
                        )
                    }
                    Mode::Backpressure => wrap!(Breaker::builder().config(config).backpressure()),
                    Mode::Inbound => {
                        wrap!(Breaker::inbound().config(config).classify_error(error_fails))
                    }
                    Mode::Outbound => {
                        wrap!(Breaker::outbound().config(config).key(key).classify(by_status))
                    }
                });
            }
            Part::Retry if self.mode == Mode::Outbound => {
                let retry = JitterRetryLayer::outbound().attempts(5).backoff(ms(10), ms(10));
                let transient = hook!(|attempt: &Attempt<'_>| attempt.transient);
                wrap!(retry.seed(1).key(key).retry_if(transient));
            }
            Part::Retry => {
                let retry = JitterRetryLayer::builder().attempts(5).backoff(ms(10), ms(10));
                let failed = hook!(|result: &Answer| result.is_err());
                wrap!(retry.seed(1).retry_if(failed).on_reject(as_error));
            }
            Part::Timeout(limit) => stack.wrap(&TimeoutLayer::new(limit)),
        }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.mode, self.order)
    }
}

type Boxed = BoxCloneService<Request<()>, Response<String>, BoxError>;
type Answer = Result<Response<String>, BoxError>;

/// How a call ended, whichever way its mode carries that.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Served,
    /// With the backend's own error or 503.
    Failed,
    Refused(Rejection),
    TimedOut,
}

impl Ending {
    fn of(answer: Answer) -> Self {
        match answer.map_err(Error::from) {
            Ok(response) => match response.extensions().get::<Rejection>() {
                Some(rejection) => Self::Refused(rejection.clone()),
                None if response.status().is_success() => Self::Served,
                None => Self::Failed,
            },
            Err(error) if error.downcast_ref::<Fault>().is_some() => Self::Failed,
            Err(error) => match error.rejection() {
                Some(rejection) => Self::Refused(rejection.clone()),
                None if error.downcast_ref::<Elapsed>().is_some() => Self::TimedOut,
                None => panic!("the backend's error was lost"),
            },
        }
    }

    pub(crate) fn is_refusal(&self, reason: Reason) -> bool {
        matches!(self, Self::Refused(rejection) if rejection.reason() == reason)
    }
}

pub(crate) struct Stack {
    service: Boxed,
    pub(crate) backend: Backend,
    limiters: Vec<LimiterHandle>,
    pub(crate) breaker: Option<BreakerHandle>,
}

impl Stack {
    fn wrap<L: Layer<Boxed>>(&mut self, layer: &L)
    where
        L::Service: Service<Request<()>, Response = Response<String>, Error: Into<BoxError>>,
        L::Service: Service<Request<()>, Future: Send> + Clone + Send + 'static,
    {
        self.service = Boxed::new(layer.layer(self.service.clone()).map_err(Into::into));
    }

    /// One call through a clone of the stack.
    pub(crate) fn call(&self) -> impl Future<Output = Ending> + Send + use<> {
        let call =
            self.service.clone().oneshot(Request::get("http://backend.test").body(()).unwrap());
        async { Ending::of(call.await) }
    }

    /// Concurrent calls, each on its own task, whose callers give up after `patience`.
    /// A planned panic gives `None`.
    pub(crate) async fn crowd(&self, calls: usize, patience: Duration) -> Vec<Option<Ending>> {
        let tasks = (0..calls).map(|_| tokio::spawn(timeout(patience, self.call())));
        let ending = |joined: Result<Result<_, _>, tokio::task::JoinError>| match joined {
            Ok(in_time) => Some(in_time.unwrap_or(Ending::TimedOut)),
            Err(panic) => {
                assert!(panic.into_panic().is::<Fault>(), "a panic that was not planned");
                None
            }
        };
        join_all(tasks).await.into_iter().map(ending).collect()
    }

    pub(crate) fn state(&self) -> Option<CircuitState> {
        self.breaker.as_ref().map(BreakerHandle::state)
    }

    /// Leaves the breaker, if there is one, wanting its only probe.
    pub(crate) async fn reach_half_open(&self) {
        self.backend.set(Mood::Errs);
        while self.state() == Some(CircuitState::Closed) {
            self.call().await;
        }
        self.backend.set(Mood::Healthy);
        advance(OPEN_FOR).await;
    }

    /// Nothing is held any more, and calls are served at the full rate once the backend is well.
    pub(crate) async fn assert_recovers(&self, case: impl fmt::Debug) {
        assert_eq!(self.backend.capacity_in_use(), 0, "{case:?}");
        assert!(self.limiters.iter().all(|it| it.snapshot().waiters == 0), "{case:?}");
        self.backend.set(Mood::Healthy);
        advance(OPEN_FOR).await;
        for patience in [LATENCY, GAP] {
            let served = self.crowd(1, patience + ms(5)).await;
            assert_eq!(served, [Some(Ending::Served)], "{case:?}");
        }
        assert!(self.state().is_none_or(|state| state == CircuitState::Closed), "{case:?}");
    }
}
