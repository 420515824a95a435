//! A backend that holds its callers to tower's contract, and misbehaves on request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};

pub(crate) const LATENCY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Mood {
    #[default]
    Healthy,
    /// Answers 503, which only the HTTP modes read.
    Unavailable,
    Errs,
    NeverAnswers,
    NeverReady,
    ErrsInPollReady,
    PanicsInPollReady,
    PanicsInCall,
    PanicsInFuture,
}

#[derive(Debug)]
pub(crate) struct Fault;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the backend's own error")
    }
}

impl std::error::Error for Fault {}

/// Panics without the message that would bury a real failure's.
pub(crate) fn planned_panic() -> ! {
    std::panic::resume_unwind(Box::new(Fault))
}

#[derive(Default)]
struct Script {
    mood: Mood,
    /// Moods for the next calls, which come before `mood`.
    next: VecDeque<Mood>,
    calls: usize,
    /// Cloned by every ready instance and every unfinished call.
    capacity: Arc<()>,
}

/// Each instance is ready only at its second poll, and then holds capacity until it is called.
#[derive(Default)]
pub(crate) struct Backend {
    script: Arc<Mutex<Script>>,
    asked: bool,
    held: Option<Arc<()>>,
}

impl Backend {
    pub(crate) fn set(&self, mood: Mood) {
        let mut script = self.script.lock().unwrap();
        script.mood = mood;
        script.next.clear();
    }

    pub(crate) fn once(&self, mood: Mood) {
        self.script.lock().unwrap().next.push_back(mood);
    }

    pub(crate) fn calls(&self) -> usize {
        self.script.lock().unwrap().calls
    }

    pub(crate) fn capacity_in_use(&self) -> usize {
        Arc::strong_count(&self.script.lock().unwrap().capacity) - 1
    }
}

impl Clone for Backend {
    fn clone(&self) -> Self {
        Self { script: self.script.clone(), ..Self::default() }
    }
}

impl Service<Request<()>> for Backend {
    type Response = Response<String>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<String>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if !mem::replace(&mut self.asked, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mood = self.script.lock().unwrap().mood;
        match mood {
            Mood::NeverReady => Poll::Pending,
            Mood::ErrsInPollReady => Poll::Ready(Err(Fault.into())),
            Mood::PanicsInPollReady => planned_panic(),
            _ => {
                self.held = Some(self.script.lock().unwrap().capacity.clone());
                Poll::Ready(Ok(()))
            }
        }
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        let held = self.held.take().expect("called without `poll_ready` on this instance");
        self.asked = false;
        let mood = {
            let mut script = self.script.lock().unwrap();
            script.calls += 1;
            script.next.pop_front().unwrap_or(script.mood)
        };
        if mood == Mood::PanicsInCall {
            planned_panic();
        }
        async move {
            let _held = held;
            tokio::time::sleep(LATENCY).await;
            match mood {
                Mood::Unavailable => Ok(Response::builder().status(503).body(String::new())?),
                Mood::Errs => Err(Fault.into()),
                Mood::NeverAnswers => std::future::pending().await,
                Mood::PanicsInFuture => planned_panic(),
                _ => Ok(Response::new(String::new())),
            }
        }
        .boxed()
    }
}
