use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower::util::BoxCloneService;
use tower_weir_jitter_retry::{
    BoxError, Event, EventKind, GiveUp, Jitter, JitterRetryLayer, LayerKind, Listener, Reason,
    Rejection, RetryBuilder,
};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Sleeps 100 ms, 200 ms, 400 ms and so on.
pub(crate) fn steady() -> RetryBuilder {
    JitterRetryLayer::builder().jitter(Jitter::None)
}

pub(crate) fn circuit_open() -> Rejection {
    Rejection::new(LayerKind::CircuitBreaker, Reason::CircuitOpen, Some(secs(5)))
}

/// A list that clones share.
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns the new length.
    pub(crate) fn push(&self, entry: T) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(entry);
        entries.len()
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Heard {
    Retried(u32, String, Duration),
    GaveUp(u32, GiveUp),
    Refused(Reason),
}

impl Listener for Log<Heard> {
    fn on_event(&self, event: &Event<'_>) {
        self.push(match event.kind {
            EventKind::Retried { attempt, cause, delay } => {
                Heard::Retried(attempt, cause.to_string(), delay)
            }
            EventKind::GaveUp { attempts, why } => Heard::GaveUp(attempts, why),
            EventKind::Refused(rejection) => Heard::Refused(rejection.reason()),
            other => panic!("retry reported {other:?}"),
        });
    }
}

impl Log<Heard> {
    pub(crate) fn take_delays(&self) -> Vec<Duration> {
        let delay = |heard| if let Heard::Retried(.., delay) = heard { Some(delay) } else { None };
        self.take().into_iter().filter_map(delay).collect()
    }
}

pub(crate) type Backend = BoxCloneService<(), usize, BoxError>;

/// A service that answers its nth call (from 1) after `latency`, and the milliseconds at which it
/// was called.
pub(crate) fn backend(
    latency: Duration,
    answer: impl Fn(usize) -> Result<usize, BoxError> + Clone + Send + 'static,
) -> (Backend, Log<u128>) {
    let (start, calls) = (Instant::now(), Log::new());
    let log = calls.clone();
    let service = tower::service_fn(move |()| {
        let result = answer(log.push(start.elapsed().as_millis()));
        async move {
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            result
        }
    });
    (BoxCloneService::new(service), calls)
}

pub(crate) fn fail(call: usize) -> Result<usize, BoxError> {
    Err(format!("failure {call}").into())
}

pub(crate) fn failing() -> (Backend, Log<u128>) {
    backend(Duration::ZERO, fail)
}
