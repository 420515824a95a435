//! What reqwest did beneath one attempt.
//!
//! reqwest follows redirects and retries refused streams by itself, and its error shows neither: a
//! failure to connect looks the same after a 303 as before the request left. Its future does show
//! them, in how it is woken. Two independent signs are read, and either one withholds the proof
//! that the request was never sent:
//!
//! - tower-http yields between the hops of a redirect, by waking the future from within its poll.
//! - hyper runs each connection as a task, so every response wakes the future from another task.
//!   A failure to connect involves only a socket, a timer and the resolver's thread.
//!
//! A wake that has another cause can only cost a retry. `tests/outbound/sent_once.rs` checks each
//! sign against the real libraries.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};

use reqwest::Response;
use tower_weir_core::internal::Mutex;
use tower_weir_http::internal::classify::{Fate, Unsent};

use crate::Error;

/// How often reqwest sends a request whose stream is refused, unless it is told otherwise.
const REQWEST_TRIES: u32 = 3;

struct Probe(Mutex<Wakes>);

struct Wakes {
    caller: Waker,
    polling: Option<ThreadId>,
    yielded: bool,
    from_tasks: u32,
}

impl Wake for Probe {
    /// Sockets, timers and the connection pool wake by value, and say nothing of responses.
    fn wake(self: Arc<Self>) {
        let caller = self.0.lock().caller.clone();
        caller.wake();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        {
            let mut wakes = self.0.lock();
            if wakes.polling == Some(thread::current().id()) {
                wakes.yielded = true;
            } else if tokio::task::try_id().is_some() {
                wakes.from_tasks = wakes.from_tasks.saturating_add(1);
            }
        }
        self.clone().wake();
    }
}

/// Runs one attempt, and marks its error as [`Unsent`] if that is proved.
pub(super) async fn observe(
    attempt: impl Future<Output = Result<Response, Error>>,
) -> Result<Response, Error> {
    let caller = Waker::noop().clone();
    let wakes = Wakes { caller, polling: None, yielded: false, from_tasks: 0 };
    let probe = Arc::new(Probe(Mutex::new(wakes)));
    let (waker, mut attempt) = (Waker::from(probe.clone()), pin!(attempt));
    let result = poll_fn(|cx| {
        {
            let mut wakes = probe.0.lock();
            wakes.caller.clone_from(cx.waker());
            wakes.polling = Some(thread::current().id());
        }
        let poll = attempt.as_mut().poll(&mut Context::from_waker(&waker));
        probe.0.lock().polling = None;
        poll
    });
    result.await.map_err(|error| {
        let error = error.into_inner();
        match error.downcast_ref().and_then(|error| unsent_tries(error, &probe.0.lock())) {
            Some(tries) => Error::new(Unsent { error, tries }),
            None => error.into(),
        }
    })
}

/// How often reqwest tried, if no server can have acted on any of those tries.
fn unsent_tries(error: &reqwest::Error, wakes: &Wakes) -> Option<u32> {
    let last_hop_unsent = Fate::of(error.source()?) == Fate::NeverSent;
    if !last_hop_unsent || wakes.yielded {
        None
    } else if error.is_connect() {
        (wakes.from_tasks == 0).then_some(1)
    } else {
        // Each refused stream came from a connection's task. A miscount here repeats nothing unsafely.
        Some(if wakes.from_tasks >= REQWEST_TRIES { REQWEST_TRIES } else { 1 })
    }
}

/// The error that [`observe`] was given, for the caller.
pub(super) fn unmarked(error: Error) -> Error {
    error.into_inner().downcast::<Unsent>().map_or_else(Error::from, |unsent| unsent.error.into())
}
