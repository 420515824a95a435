//! What a circuit publishes so that its two commonest calls, a success while closed and a rejection
//! while open, take no lock and write to nothing that another thread reads.

use tower_weir_core::internal::{
    CachePadded, Nanos,
    atomic::AtomicU64,
    atomic::Ordering::{AcqRel, Acquire, Release},
    stripe,
};

use crate::machine::{Generation, State};

/// The state is one word: a kind in its low bits, under a generation or a moment.
const KIND_BITS: u32 = 2;
const ASK_THE_MACHINE: u64 = 0;
const FORCED_OPEN: u64 = 1;
const CLOSED: u64 = 2;
const OPEN: u64 = 3;

/// A stripe is one word too: a count of successes, under their generation.
const COUNT_BITS: u32 = 20;
const FULL: u64 = (1 << COUNT_BITS) - 1;

/// Only the holder of the circuit's lock may [`drain`](Self::drain) or [`publish`](Self::publish).
#[derive(Debug)]
pub(crate) struct FastPath {
    word: AtomicU64,
    /// The stripes' successes belong in the window's newest bucket, which ends at this moment.
    bucket_end: AtomicU64,
    stripes: Box<[CachePadded<AtomicU64>]>,
}

impl FastPath {
    /// A fast path that sends every call to the machine. `stripes` is a power of two.
    pub(crate) fn new(stripes: usize) -> Self {
        Self {
            word: AtomicU64::new(ASK_THE_MACHINE),
            bucket_end: AtomicU64::new(0),
            stripes: (0..stripes).map(|_| CachePadded::default()).collect(),
        }
    }

    /// The machine's last state, unless that concerned probes.
    #[inline]
    pub(crate) fn state(&self) -> Option<State> {
        let word = self.word.load(Acquire);
        let (kind, payload) = (word % (1 << KIND_BITS), word >> KIND_BITS);
        // A `match` on the kind becomes an indirect jump, which is a tenth of the whole call.
        if kind < CLOSED {
            return (kind == FORCED_OPEN).then_some(State::ForcedOpen);
        }
        Some(if kind == CLOSED {
            State::Closed(payload as Generation)
        } else {
            State::OpenUntil(payload)
        })
    }

    /// Counts a success, unless it needs the machine: it is stale, a probe or a bucket's first.
    #[inline]
    pub(crate) fn count_success(&self, admitted: Generation, now: Nanos) -> bool {
        let empty = u64::from(admitted) << COUNT_BITS;
        let one_more = |word: u64| (word.wrapping_sub(empty) < FULL).then(|| word + 1);
        let mine = &self.stripes[stripe() & (self.stripes.len() - 1)];
        now < self.bucket_end.load(Acquire) && mine.fetch_update(AcqRel, Acquire, one_more).is_ok()
    }

    /// Takes the successes that were counted since the last time.
    pub(crate) fn drain(&self) -> u64 {
        let used = self.stripes.iter().filter(|stripe| stripe.load(Acquire) & FULL != 0);
        used.map(|stripe| stripe.fetch_and(!FULL, AcqRel) & FULL).sum()
    }

    pub(crate) fn publish(&self, state: State, bucket_end: Nanos) {
        let (published, counting) = match state {
            State::Closed(generation) => {
                let generation = u64::from(generation);
                ((generation << KIND_BITS) + CLOSED, Some(generation))
            }
            State::OpenUntil(end) if end.leading_zeros() >= KIND_BITS => {
                ((end << KIND_BITS) + OPEN, None)
            }
            State::ForcedOpen => (FORCED_OPEN, None),
            _ => (ASK_THE_MACHINE, None),
        };
        // Every call reads these words, so they are written only when they change. The state goes
        // last: whoever is admitted by it finds the rest in place.
        let bucket_end = counting.map_or(0, |_| bucket_end);
        if self.bucket_end.load(Acquire) != bucket_end {
            self.bucket_end.store(bucket_end, Release);
        }
        if self.word.load(Acquire) != published {
            // Successes that slipped in since the drain are stale now, and go with the old word.
            let word = counting.map_or(!FULL, |generation| generation << COUNT_BITS);
            self.stripes.iter().for_each(|stripe| stripe.store(word, Release));
            self.word.store(published, Release);
        }
    }
}

/// A fast path that knew nothing would leave every decision right, and only make calls take the lock.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_shows_every_state_that_concerns_no_probe_and_fits_its_word() {
        let (fast_path, latest) = (FastPath::new(1), Nanos::MAX >> KIND_BITS);
        for (state, is_shown) in [
            (State::Closed(5), true),
            (State::ProbeWanted, false),
            (State::OpenUntil(latest), true),
            (State::OpenUntil(latest + 1), false),
            (State::ForcedOpen, true),
            (State::ProbesOut(5), false),
        ] {
            fast_path.publish(state, 0);
            assert_eq!(fast_path.state(), is_shown.then_some(state));
        }
    }

    #[test]
    fn only_successes_of_this_generation_and_bucket_are_counted() {
        let fast_path = FastPath::new(4);
        fast_path.publish(State::Closed(5), 100);
        let counted = [(5, 0), (5, 99), (5, 100), (4, 0), (6, 0)];
        let counted = counted.map(|(admitted, now)| fast_path.count_success(admitted, now));
        assert_eq!(counted, [true, true, false, false, false]);
        assert_eq!([fast_path.drain(), fast_path.drain()], [2, 0]);
    }

    #[test]
    fn a_full_stripe_sends_the_success_to_the_machine() {
        let fast_path = FastPath::new(1);
        fast_path.publish(State::Closed(5), 100);
        fast_path.stripes[0].fetch_add(FULL - 1, AcqRel);
        assert_eq!([(); 2].map(|()| fast_path.count_success(5, 0)), [true, false]);
        assert_eq!(fast_path.drain(), FULL);
    }
}
