//! Correcting a call's cost after its response has been handed over.

use std::sync::Arc;

use crate::opaque_debug;
use crate::sync::Mutex;

type Settle = Box<dyn FnOnce(u32) + Send>;

/// A response extension by which the caller says what a call really cost, as when the count comes
/// at the end of a streamed body. A limiter adds it after `settle_later`.
///
/// If it is never used, what was charged stays charged.
#[derive(Clone)]
pub struct Settlement(Arc<Mutex<Option<Settle>>>);

opaque_debug!(Settlement);

impl Settlement {
    /// Refunds or charges the difference from what was charged. Only the first call counts.
    pub fn settle(&self, cost: u32) {
        let settle = self.0.lock().take();
        settle.into_iter().for_each(|settle| settle(cost));
    }
}

/// A [`Settlement`] that calls `settle`.
pub fn settlement(settle: impl FnOnce(u32) + Send + 'static) -> Settlement {
    Settlement(Arc::new(Mutex::new(Some(Box::new(settle)))))
}
