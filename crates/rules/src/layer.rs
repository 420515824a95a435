use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_concurrency_limit::internal::{HoldSlot, service_for_call};
use tower_weir_concurrency_limit::{ConcurrencyFuture, SlotBody};
use tower_weir_core::internal::{Reject, ShardedArc, opaque_debug};
use tower_weir_core::{Custom, DefaultReject};
use tower_weir_http::Inbound;

use crate::chain::{Answer, Chain, RateFuture, Routed, Step};
use crate::handle::{RulesHandle, State};

/// Limits each request as the first rule that matches it says.
///
/// It answers rejections itself and keeps the inner error type, as `inbound` layers do. Response
/// bodies become [`SlotBody`]s, since a reload may add a limit on concurrency to any rule.
pub struct RulesLayer<R = DefaultReject>(pub(crate) ShardedArc<Arc<State<R>>>);

opaque_debug!(RulesLayer<R>);

impl<R: Clone + Send + Sync + 'static> RulesLayer<R> {
    /// Reloads the rules, and reaches each one's limits.
    pub fn handle(&self) -> RulesHandle {
        RulesHandle(Arc::<State<R>>::clone(&self.0))
    }
}

impl<R> Clone for RulesLayer<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, R> Layer<S> for RulesLayer<R> {
    type Service = RulesService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        RulesService { chain: Chain::new(inner), state: self.0.clone() }
    }
}

/// A service behind a [`RulesLayer`]. It is ready whenever the inner service is.
pub struct RulesService<S, R = DefaultReject> {
    chain: Chain<S>,
    state: ShardedArc<Arc<State<R>>>,
}

opaque_debug!(RulesService<S, R>);

impl<S: Clone, R> Clone for RulesService<S, R> {
    fn clone(&self) -> Self {
        Self { chain: self.chain.clone(), state: self.state.local_clone() }
    }
}

impl<S, B, R, Out> Service<Request<B>> for RulesService<S, R>
where
    S: Service<Request<B>, Response = Response<Out>, Error: 'static> + Clone,
    R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
{
    type Response = Response<SlotBody<Out>>;
    type Error = S::Error;
    type Future = RulesFuture<S, B, R, Out>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.chain.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let table = self.state.table.load();
        let (concurrency, charges) = table.find(&(&request).into());
        let request = request.map(|body| Routed { body, cost: 0, charges });
        // The slot is taken first, so that a request which gets none has spent no quota.
        let stage = if let Some(limit) = concurrency {
            let id = self.chain.id;
            Stage::Slot {
                future: service_for_call(limit, self.chain.take_ready(), id).call(request),
            }
        } else {
            match self.chain.step(request) {
                Step::Inner(future) => Stage::Inner { future },
                Step::Limiter(future) => Stage::Rate { future },
            }
        };
        RulesFuture { stage }
    }
}

pin_project! {
    /// The response future of a [`RulesService`].
    pub struct RulesFuture<S, B, R, Out>
    where
        S: Service<Request<B>, Response = Response<Out>>,
        S: Clone,
        S::Error: 'static,
        R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
    {
        #[pin]
        stage: Stage<S::Future, RateFuture<S, B, R>, SlotFuture<S, B, R>>,
    }
}

type SlotFuture<S, B, R> =
    ConcurrencyFuture<Chain<S>, Request<Routed<B, R>>, Inbound, Custom<Answer<R>>>;

pin_project! {
    /// The outermost part of a call.
    #[project = Projection]
    enum Stage<I, R, S> {
        Inner { #[pin] future: I },
        Rate { #[pin] future: R },
        Slot { #[pin] future: S },
    }
}

impl<S, B, R, Out> Future for RulesFuture<S, B, R, Out>
where
    S: Service<Request<B>, Response = Response<Out>, Error: 'static> + Clone,
    R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
{
    type Output = Result<Response<SlotBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let without_slot = |response| <Inbound as HoldSlot<Request<B>, _>>::attach(response, None);
        match self.project().stage.project() {
            Projection::Inner { future } => future.poll(cx).map_ok(without_slot),
            Projection::Rate { future } => future.poll(cx).map_ok(without_slot),
            Projection::Slot { future } => future.poll(cx),
        }
    }
}

impl<S, B, R, Out> std::fmt::Debug for RulesFuture<S, B, R, Out>
where
    S: Service<Request<B>, Response = Response<Out>, Error: 'static> + Clone,
    R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
{
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RulesFuture").finish_non_exhaustive()
    }
}
