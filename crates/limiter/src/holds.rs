//! The permits that services hold between `poll_ready` and `call`, under backpressure.
//!
//! They are set aside and not charged, so services that became ready at different times and are
//! called together still cannot leave faster than the limit allows.

use std::mem;

use tower_weir_core::internal::{Nanos, SECOND};

/// How long a service that is made ready and not called may keep its permit from one that waits.
const KEEP_FOR: Nanos = SECOND;

/// Permits are counted by generation, so that abandoned ones lapse without a list of their holders.
#[derive(Debug, Default)]
pub(crate) struct Holds {
    current: u32,
    previous: u32,
    generation: u64,
    next_lapse: Nanos,
}

/// One permit. It may have lapsed.
#[derive(Debug)]
pub(crate) struct Hold(u64);

impl Holds {
    pub(crate) fn count(&self) -> u32 {
        self.current + self.previous
    }

    pub(crate) fn take(&mut self) -> Hold {
        self.current += 1;
        Hold(self.generation)
    }

    /// Gives a permit back, and says whether it still counted.
    pub(crate) fn release(&mut self, Hold(generation): Hold) -> bool {
        match self.generation - generation {
            0 => self.current -= 1,
            1 => self.previous -= 1,
            _ => return false,
        }
        true
    }

    /// Called for a service that has been kept waiting. Permits that were held through the last
    /// such call, at least [`KEEP_FOR`] ago, lapse.
    pub(crate) fn lapse(&mut self, now: Nanos) {
        if now >= self.next_lapse {
            self.previous = mem::take(&mut self.current);
            self.generation += 1;
            self.next_lapse = now + KEEP_FOR;
        }
    }

    pub(crate) fn next_lapse(&self) -> Nanos {
        self.next_lapse
    }
}
