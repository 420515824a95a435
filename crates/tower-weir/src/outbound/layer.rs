use std::fmt;

use tower::Layer;
use tower::util::Either;
use tower_weir_circuit_breaker::{CircuitBreaker, CircuitBreakerLayer};
use tower_weir_core::DefaultReject;
use tower_weir_http::Outbound;
use tower_weir_jitter_retry::{DefaultRetry, JitterRetry, JitterRetryLayer};
use tower_weir_limiter::internal::LimiterLayer;
use tower_weir_limiter::{LimiterService, UnitCost};

use super::attempt::{AttemptTimeout, LiveTimeout};
use super::handle::OutboundHandle;

/// Everything that an HTTP or gRPC client needs, in the right order.
///
/// From the outside in: retry, the breaker, a limiter if you give one, and the attempt timeout.
/// So every attempt is counted and paced, an open breaker rejects without queueing, and time in
/// the queue counts against retry's deadline but not against the backend. Each part keeps its state
/// per host, and all clones share it.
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
/// `P` is [`Replay`](crate::Replay) after `.replay(cap)`, `C` is the limiter's `cost` hook and `R`
/// is retry's `on_reject` hook.
pub struct OutboundLayer<P = DefaultRetry, C = UnitCost, R = DefaultReject> {
    pub(super) retry: JitterRetryLayer<Outbound, P, R>,
    pub(super) breaker: CircuitBreakerLayer<Outbound>,
    pub(super) limit: Option<LimiterLayer<Outbound, C, DefaultReject>>,
    pub(super) timeout: LiveTimeout,
}

/// The service that an [`OutboundLayer`] makes of the client `S`.
pub type OutboundService<S, P = DefaultRetry, C = UnitCost, R = DefaultReject> =
    JitterRetry<CircuitBreaker<MaybeLimited<AttemptTimeout<S>, C>, Outbound>, Outbound, P, R>;

type MaybeLimited<S, C> = Either<LimiterService<S, Outbound, C>, S>;

impl<P, C, R> OutboundLayer<P, C, R> {
    /// Wraps a client that takes an `http::Request`, such as hyper-util's.
    pub fn layer<S: Clone>(&self, client: S) -> OutboundService<S, P, C, R> {
        let attempt = AttemptTimeout::new(client, self.timeout.clone());
        let limited = match &self.limit {
            Some(limit) => Either::Left(limit.layer(attempt)),
            None => Either::Right(attempt),
        };
        self.retry.layer(self.breaker.layer(limited))
    }

    /// Reads and changes all the parts while they run.
    pub fn handle(&self) -> OutboundHandle {
        OutboundHandle {
            retry: self.retry.handle(),
            breaker: self.breaker.handle(),
            limit: self.limit.as_ref().map(LimiterLayer::handle),
            timeout: self.timeout.clone(),
        }
    }
}

#[cfg(any(feature = "reqwest", feature = "tonic"))]
impl<P, C> OutboundLayer<P, C> {
    /// The same state, for requests whose bodies are streams.
    pub(crate) fn replaying(&self) -> OutboundLayer<crate::Replay, C> {
        let Self { retry, breaker, limit, timeout } = self.clone();
        OutboundLayer {
            retry: tower_weir_jitter_retry::internal::replaying(&retry),
            breaker,
            limit,
            timeout,
        }
    }
}

impl<S: Clone, P, C, R> Layer<S> for OutboundLayer<P, C, R> {
    type Service = OutboundService<S, P, C, R>;

    fn layer(&self, client: S) -> Self::Service {
        self.layer(client)
    }
}

impl<P, C, R> Clone for OutboundLayer<P, C, R> {
    fn clone(&self) -> Self {
        Self {
            retry: self.retry.clone(),
            breaker: self.breaker.clone(),
            limit: self.limit.clone(),
            timeout: self.timeout.clone(),
        }
    }
}

impl<P, C, R> fmt::Debug for OutboundLayer<P, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboundLayer")
            .field("retry", &self.retry)
            .field("breaker", &self.breaker)
            .field("limit", &self.limit)
            .field("attempt_timeout", &self.timeout.get())
            .finish()
    }
}
