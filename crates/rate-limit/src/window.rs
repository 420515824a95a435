//! A sliding window over a bounded log of calls.
//!
//! A log of up to 17 timestamps is exact. In a longer one, neighbouring calls share the later one's
//! timestamp, so the earlier call counts for too long and never for too short. Two rules bound the
//! error: the calls fall in the same sixteenth of a period, and less than 1% of the count is moved
//! to any one timestamp. Only the oldest timestamp can hold calls that should have expired, so
//! usage is overstated by less than 1%, and a count of up to 100 is exact.

use std::time::Duration;

use smallvec::SmallVec;
use tower_weir_core::internal::{Nanos, nanos};
use tower_weir_core::{ConfigError, Quota, Rate};
use tower_weir_limiter::algorithm::{Algorithm, Shape, Stamp};

const SLICES: u64 = 16;

/// From this length on, entries are merged. A period touches at most this many slices, so of one
/// entry more, two always share a slice.
const EXACT_ENTRIES: usize = SLICES as usize + 1;

/// Room for an entry for each 1% and each slice. Only an overdrawn log gets this long.
const MAX_ENTRIES: usize = 127;

/// The arithmetic of `RateLimitLayer::inbound`, for stores to test against.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub(crate) count: u32,
    pub(crate) period: Nanos,
    slice: Nanos,
    /// Merging stops when an entry holds this many units.
    pub(crate) merge_up_to: u64,
}

/// Recent calls, oldest first. A key that has called once, as in a flood, needs no allocation.
#[derive(Clone, Debug, Default)]
pub struct Log(SmallVec<[Entry; 1]>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    at: Nanos,
    units: u64,
}

impl Log {
    /// The log that a store kept as moments and units, unless no window could have written it.
    pub fn from_calls(calls: impl Iterator<Item = (Nanos, u64)>) -> Option<Self> {
        let log = Self(calls.map(|(at, units)| Entry { at, units }).collect());
        let ordered = log.0.is_sorted_by(|earlier, later| earlier.at < later.at);
        (ordered && log.0.len() <= MAX_ENTRIES).then_some(log)
    }

    /// When the latest call that is still remembered left.
    #[inline]
    pub(crate) fn latest(&self) -> Option<Nanos> {
        self.0.last().map(|entry| entry.at)
    }
}

impl Window {
    #[inline]
    fn expired(&self, log: &Log, now: Nanos) -> usize {
        log.0.iter().take_while(|entry| now - entry.at >= self.period).count()
    }

    #[inline]
    fn live<'a>(&self, log: &'a Log, now: Nanos) -> &'a [Entry] {
        &log.0[self.expired(log, now)..]
    }

    #[inline]
    fn forget_expired(&self, log: &mut Log, now: Nanos) {
        let expired = self.expired(log, now);
        if expired > 0 {
            log.0.drain(..expired);
        }
    }

    /// How long until the oldest `units` of `live` have all left the window.
    fn time_to_free(&self, live: &[Entry], now: Nanos, units: u64) -> Nanos {
        let mut freed = 0;
        let last = live.iter().find(|entry| {
            freed += entry.units;
            freed >= units
        });
        last.filter(|_| units > 0).map_or(0, |entry| self.period - (now - entry.at))
    }

    #[inline]
    fn share_a_slice(&self, earlier: Nanos, later: Nanos) -> bool {
        later - earlier <= later % self.slice
    }

    fn push(&self, log: &mut Log, entry: Entry) {
        let entries = &mut log.0;
        let len = entries.len();
        let may_merge = |pair: &[Entry]| {
            (pair[0].units + pair[1].units <= self.merge_up_to || len >= MAX_ENTRIES)
                && self.share_a_slice(pair[0].at, pair[1].at)
        };
        if len >= EXACT_ENTRIES
            && let Some(older) = entries.windows(2).position(may_merge)
        {
            let merged = entries.remove(older);
            entries[older].units += merged.units;
        } else if len == entries.capacity() {
            // Most keys allocate once, and none for more entries than its count can fill.
            let wanted = (2 * len).clamp(EXACT_ENTRIES, MAX_ENTRIES).min(self.count as usize);
            entries.reserve_exact(wanted.saturating_sub(len).max(1));
        }
        entries.push(entry);
    }
}

#[inline]
fn total(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| entry.units).sum()
}

impl Algorithm for Window {
    const SHAPE: Shape = Shape::Window;

    type State = Log;

    fn new(rate: Rate, _capacity: u32) -> Result<Self, ConfigError> {
        let period = nanos(rate.period());
        let merge_up_to = rate.count().div_ceil(100).into();
        Ok(Self { count: rate.count(), period, slice: period.div_ceil(SLICES), merge_up_to })
    }

    #[inline]
    fn wait(&self, log: &Log, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let (live, count) = (self.live(log, now), u64::from(self.count));
        let (used, wanted) = (total(live), ahead.saturating_add(cost.into()));
        if used.saturating_add(wanted) <= count {
            return 0;
        }
        // Each whole window of units ahead leaves one period after the window before it.
        let laps = wanted.saturating_sub(1) / count;
        let to_free = (used + (wanted - laps * count)).saturating_sub(count);
        laps.saturating_mul(self.period).saturating_add(self.time_to_free(live, now, to_free))
    }

    /// The stamp is the time of the call.
    #[inline]
    fn charge(&self, log: &mut Log, now: Nanos, cost: u32, _queued: bool) -> Stamp {
        self.forget_expired(log, now);
        let (units, merging) = (u64::from(cost), log.0.len() >= EXACT_ENTRIES);
        let has_room =
            |last: &Entry| last.units < self.merge_up_to && self.share_a_slice(last.at, now);
        match log.0.last_mut() {
            _ if cost == 0 => {}
            Some(last) if last.at == now || (merging && has_room(last)) => {
                *last = Entry { at: now, units: last.units + units };
            }
            _ => self.push(log, Entry { at: now, units }),
        }
        now
    }

    fn refund(&self, log: &mut Log, now: Nanos, cost: u32, stamp: Stamp) {
        self.forget_expired(log, now);
        let holder = log.0.iter().position(|entry| entry.at >= stamp);
        let Some(index) = holder.filter(|&index| self.share_a_slice(stamp, log.0[index].at)) else {
            return;
        };
        // A call that has left the window may have had its entry dropped, and a neighbour found.
        if now - stamp < self.period {
            log.0[index].units = log.0[index].units.saturating_sub(cost.into());
            log.0.retain(|entry| entry.units > 0);
        }
    }

    #[inline]
    fn quota(&self, log: &Log, now: Nanos) -> Quota {
        let live = self.live(log, now);
        let (used, count) = (total(live), u64::from(self.count));
        let reset = self.time_to_free(live, now, used.saturating_sub(count) + 1);
        Quota {
            limit: self.count,
            remaining: count.saturating_sub(used) as u32,
            reset: Duration::from_nanos(reset),
            window: Duration::from_nanos(self.period),
        }
    }

    #[inline]
    fn weight(&self, log: &Log, now: Nanos) -> u64 {
        total(self.live(log, now))
    }

    fn adopt(&self, previous: &Self, log: &mut Log, now: Nanos) {
        // A longer period must not bring back calls that had already left the window.
        previous.forget_expired(log, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_log_grows_once_to_the_room_that_it_needs_and_further_only_when_overdrawn() {
        for (count, expected) in [(3, [1, 3, 3, 4, 5]), (100, [1, 17, 17, 17, 17])] {
            let window = Window::new(Rate::per_second(count), count).unwrap();
            let mut log = Log::default();
            let room = [0, 1, 2, 3, 4].map(|now| {
                window.charge(&mut log, now, 1, false);
                log.0.capacity()
            });
            assert_eq!(room, expected);
        }
    }

    #[test]
    fn a_log_is_bounded_however_far_it_is_overdrawn() {
        let (window, mut log) = (Window::new(Rate::per_second(50), 50).unwrap(), Log::default());
        (0..1_000).for_each(|nth| _ = window.charge(&mut log, nth * 999_999, 1, false));
        assert_eq!((log.0.capacity(), total(&log.0)), (MAX_ENTRIES, 1_000));
    }
}
