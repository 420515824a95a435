//! Wakes a task that waits in `poll_ready` when a circuit's state may have changed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_weir_core::internal::Nanos;

use crate::common::Common;

/// It allocates only when a service has to wait.
#[derive(Default)]
pub(crate) struct Alarm(Option<Set>);

struct Set {
    deadline: Option<Nanos>,
    rung: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
}

impl Alarm {
    /// Returns `Pending` only if the alarm was set before this call, for the same deadline, and has
    /// not rung. Otherwise the caller must look at the circuit again: then no change is missed.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        common: &Arc<Common>,
        deadline: Option<Nanos>,
    ) -> Poll<()> {
        let was_set = self.0.as_ref().is_some_and(|set| set.deadline == deadline);
        let set = match &mut self.0 {
            Some(set) if was_set => set,
            unset => unset.insert(Set { deadline, rung: Box::pin(ring(common.clone(), deadline)) }),
        };
        if set.rung.as_mut().poll(cx).is_ready() {
            self.clear();
        } else if was_set {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.0 = None;
    }
}

async fn ring(common: Arc<Common>, deadline: Option<Nanos>) {
    let changed = common.changed.notified();
    match deadline {
        Some(moment) => _ = tokio::time::timeout_at(common.clock.instant(moment), changed).await,
        None => changed.await,
    }
}
