//! The default trip rule: open only when nearly everything fails.
//!
//! Opening refuses the calls that would have succeeded too, so it pays only when almost none would.
//! The sign of that is a streak of failures that chance cannot explain. If a share p of the calls
//! succeed, n fail in a row once in a million times when n is about 14/p − 7. The streaks that
//! successes have ended tell p, as their mean length is 1/p − 1.

use tower_weir_core::internal::Nanos;

use crate::parameters::Parameters;

/// −ln of one in a million.
const SURPRISE: f32 = 14.0;

/// How many streaks the mean covers.
const MEMORY: u8 = 16;

/// Fewer successes than one in twenty are not worth staying closed for.
const LONGEST_MEAN: f32 = 19.0;

/// An overloaded backend fails in bursts, which are no matter of chance. So while successes are
/// recent, a streak must also last for this part of the window: 1.25 s by default.
const WINDOW_PARTS: u64 = 8;

/// The failures since the last success, and what is usual for this backend.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak {
    pub(crate) len: u32,
    began: Nanos,
    last_success: Option<Nanos>,
    mean: f32,
    samples: u8,
}

impl Streak {
    pub(crate) fn fail(&mut self, now: Nanos) {
        if self.len == 0 {
            self.began = now;
        }
        self.len = self.len.saturating_add(1);
    }

    /// Counts `successes` in a row, of which the last came at about `now`.
    pub(crate) fn succeed(&mut self, successes: u64, now: Nanos) {
        // By then the mean is as good as zero.
        for _ in 0..successes.min(8 * u64::from(MEMORY)) {
            self.samples = MEMORY.min(self.samples + 1);
            self.mean += (self.len as f32 - self.mean) / f32::from(self.samples);
            (self.len, self.mean) = (0, self.mean.min(LONGEST_MEAN));
            self.last_success = Some(now);
        }
    }

    pub(crate) fn is_outage(&self, now: Nanos, params: &Parameters) -> bool {
        let is_unlikely = self.samples == 0 || self.len as f32 >= SURPRISE * (self.mean + 0.5);
        let has_lasted = now >= self.began + params.window / WINDOW_PARTS
            || self.last_success.is_none_or(|success| now >= success + params.window);
        self.len >= params.min_calls && is_unlikely && has_lasted
    }
}
