use std::fmt;
use std::marker::PhantomData;

use tower::Layer;
use tower_weir_circuit_breaker::{CircuitBreaker, CircuitBreakerLayer};
use tower_weir_core::DefaultReject;
use tower_weir_core::internal::ShardedArc;
use tower_weir_http::Outbound;
use tower_weir_jitter_retry::{DefaultRetry, JitterRetry, JitterRetryLayer};
use tower_weir_limiter::internal::LimiterLayer;
use tower_weir_limiter::{LimiterService, UnitCost};

use super::attempt::{AttemptService, AttemptSettings};
use super::body::Streamed;
use super::handle::OutboundHandle;
use super::slots::{Slots, SlotsLayer, Unbounded};

/// Everything that an HTTP or gRPC client needs, in the right order.
///
/// From the outside in: retry, the breaker, `max_in_flight`, a limiter, and the attempt timeout.
/// So every attempt is counted and paced, an open breaker rejects without queueing, and time in
/// the queue counts against retry's deadline but not against the backend. Each part keeps its state
/// per host, and all clones share it. Unless you give it a rate, the limiter holds calls back only
/// when the server throttles them or is overloaded.
///
/// ```
/// use std::time::Duration;
///
/// use tower::{ServiceExt, service_fn};
/// use tower_weir::{BurstBucketLayer, OutboundLayer, Rate};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_weir::BoxError> {
/// # let hyper_client = service_fn(async |_| http::Response::builder().body(()));
/// let client = OutboundLayer::builder()
///     .limit(BurstBucketLayer::outbound(Rate::per_second(3), 5))
///     .attempt_timeout(Duration::from_secs(3))
///     .build()?
///     .layer(hyper_client);
///
/// let response = client.oneshot(http::Request::get("http://localhost/").body(())?).await?;
/// assert_eq!(response.status(), 200);
/// # Ok(())
/// # }
/// ```
///
/// `P` is [`Replay`](crate::Replay) after `.replay(cap)`, `C` is the limiter's `cost` hook, `R` is
/// retry's `on_reject` hook, `D` is [`Buffered`](crate::Buffered) once response bodies are read, and
/// `F` is [`Bounded`](crate::Bounded) after `.max_in_flight(n)`.
pub struct OutboundLayer<
    P = DefaultRetry,
    C = UnitCost,
    R = DefaultReject,
    D = Streamed,
    F = Unbounded,
> {
    pub(super) retry: JitterRetryLayer<Outbound, P, R>,
    pub(super) breaker: CircuitBreakerLayer<Outbound>,
    pub(super) slots: Option<SlotsLayer>,
    pub(super) limit: LimiterLayer<Outbound, C, DefaultReject>,
    /// Whether the limiter has a rate. Without one it only follows the server.
    pub(super) has_limit: bool,
    pub(super) attempt: ShardedArc<AttemptSettings>,
    pub(super) types: PhantomData<fn() -> (D, F)>,
}

/// The service that an [`OutboundLayer`] makes of the client `S`.
pub type OutboundService<
    S,
    P = DefaultRetry,
    C = UnitCost,
    R = DefaultReject,
    D = Streamed,
    F = Unbounded,
> = Guarded<<F as Slots>::Service<Limited<S, C, D>>, P, R>;

type Guarded<S, P, R> = JitterRetry<CircuitBreaker<S, Outbound>, Outbound, P, R>;

type Limited<S, C, D> = LimiterService<AttemptService<S, D>, Outbound, C>;

impl<P, C, R, D, F> OutboundLayer<P, C, R, D, F> {
    /// Wraps a client that takes an `http::Request`, such as hyper-util's.
    pub fn layer<S: Clone>(&self, client: S) -> OutboundService<S, P, C, R, D, F>
    where
        F: Slots,
    {
        self.retry.layer(self.breaker.layer(F::wrap(self.slots.as_ref(), self.limited(client))))
    }

    fn limited<S: Clone>(&self, client: S) -> Limited<S, C, D> {
        self.limit.layer(AttemptService::new(client, self.attempt.clone()))
    }

    /// Reads and changes all the parts while they run.
    pub fn handle(&self) -> OutboundHandle {
        OutboundHandle {
            retry: self.retry.handle(),
            breaker: self.breaker.handle(),
            concurrency: self.slots.as_ref().map(SlotsLayer::handle),
            limit: self.has_limit.then(|| self.limit.handle()),
            attempt: self.attempt.clone(),
        }
    }
}

#[cfg(any(feature = "reqwest", feature = "tonic"))]
impl<P, C, D, F> OutboundLayer<P, C, DefaultReject, D, F> {
    /// The same state, for requests whose bodies are streams and responses that `E` reads.
    pub(crate) fn replaying<E>(&self) -> OutboundLayer<crate::Replay, C, DefaultReject, E> {
        let Self { retry, breaker, slots, limit, has_limit, attempt, .. } = self.clone();
        let retry = tower_weir_jitter_retry::internal::replaying(&retry);
        OutboundLayer { retry, breaker, slots, limit, has_limit, attempt, types: PhantomData }
    }

    /// [`layer`](Self::layer), for an adapter that must give back its client's own body type.
    pub(crate) fn layer_in_place<S: Clone, B>(
        &self,
        client: S,
        restore: Restore<B>,
    ) -> Guarded<InPlace<Limited<S, C, D>, B>, P, DefaultReject> {
        use tower::util::{Either, MapResponse};

        let limited = self.limited(client);
        self.retry.layer(self.breaker.layer(match &self.slots {
            Some(slots) => Either::Left(MapResponse::new(slots.layer(limited), restore)),
            None => Either::Right(limited),
        }))
    }
}

#[cfg(any(feature = "reqwest", feature = "tonic"))]
type Restore<B> = fn(http::Response<crate::SlotBody<B>>) -> http::Response<B>;

#[cfg(any(feature = "reqwest", feature = "tonic"))]
type InPlace<S, B> = tower::util::Either<
    tower::util::MapResponse<crate::ConcurrencyLimit<S, Outbound>, Restore<B>>,
    S,
>;

impl<S: Clone, P, C, R, D, F: Slots> Layer<S> for OutboundLayer<P, C, R, D, F> {
    type Service = OutboundService<S, P, C, R, D, F>;

    fn layer(&self, client: S) -> Self::Service {
        self.layer(client)
    }
}

impl<P, C, R, D, F> Clone for OutboundLayer<P, C, R, D, F> {
    fn clone(&self) -> Self {
        Self {
            retry: self.retry.clone(),
            breaker: self.breaker.clone(),
            slots: self.slots.clone(),
            limit: self.limit.clone(),
            has_limit: self.has_limit,
            attempt: self.attempt.clone(),
            types: PhantomData,
        }
    }
}

impl<P, C, R, D, F> fmt::Debug for OutboundLayer<P, C, R, D, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboundLayer")
            .field("retry", &self.retry)
            .field("breaker", &self.breaker)
            .field("limit", &self.limit)
            .field("attempt_timeout", &self.attempt.timeout())
            .finish()
    }
}
