//! What a circuit publishes so that its two commonest calls, a success while closed and a refusal
//! while open, take no lock and write to nothing that another thread reads.

use tower_weir_core::striped::stripe;
use tower_weir_core::sync::Padded;
use tower_weir_core::sync::atomic::AtomicU64;
use tower_weir_core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use tower_weir_core::time::Nanos;

use crate::machine::{Generation, Outlook};

/// The sign is one word: a kind in its low bits, under a generation or a moment.
const KIND_BITS: u32 = 2;
const ASK_THE_MACHINE: u64 = 0;
const FORCED_OPEN: u64 = 1;
const CLOSED: u64 = 2;
const OPEN: u64 = 3;

/// A stripe is one word too: a count of successes, under the low bits of their generation.
const COUNT_BITS: u32 = 20;
const FULL: u64 = (1 << COUNT_BITS) - 1;

/// Only the holder of the circuit's lock may [`drain`](Self::drain) or [`publish`](Self::publish).
#[derive(Debug)]
pub(crate) struct Gate {
    sign: AtomicU64,
    /// The stripes' successes belong in the window's newest bucket, which ends at this moment.
    bucket_end: AtomicU64,
    stripes: Box<[Padded<AtomicU64>]>,
}

impl Gate {
    /// A gate that sends every call to the machine. `stripes` is a power of two.
    pub(crate) fn new(stripes: usize) -> Self {
        Self {
            sign: AtomicU64::new(ASK_THE_MACHINE),
            bucket_end: AtomicU64::new(0),
            stripes: (0..stripes).map(|_| Padded(AtomicU64::new(0))).collect(),
        }
    }

    /// The machine's last outlook, unless that concerned probes.
    #[inline]
    pub(crate) fn outlook(&self) -> Option<Outlook> {
        let sign = self.sign.load(Acquire);
        let (kind, payload) = (sign % (1 << KIND_BITS), sign >> KIND_BITS);
        // A `match` on the kind becomes an indirect jump, which is a tenth of the whole call.
        if kind < CLOSED {
            return (kind == FORCED_OPEN).then_some(Outlook::ForcedOpen);
        }
        Some(if kind == CLOSED { Outlook::Closed(payload) } else { Outlook::OpenUntil(payload) })
    }

    /// Counts a success, unless it needs the machine: it is stale, a probe or a bucket's first.
    #[inline]
    pub(crate) fn count_success(&self, admitted: Generation, now: Nanos) -> bool {
        let empty = admitted << COUNT_BITS;
        let one_more = |word: u64| (word.wrapping_sub(empty) < FULL).then(|| word + 1);
        let mine = &self.stripes[stripe() & (self.stripes.len() - 1)].0;
        now < self.bucket_end.load(Acquire) && mine.fetch_update(AcqRel, Acquire, one_more).is_ok()
    }

    /// Takes the successes that were counted since the last time.
    pub(crate) fn drain(&self) -> u64 {
        let used = self.stripes.iter().filter(|stripe| stripe.0.load(Acquire) & FULL != 0);
        used.map(|stripe| stripe.0.fetch_and(!FULL, AcqRel) & FULL).sum()
    }

    pub(crate) fn publish(&self, outlook: Outlook, bucket_end: Nanos) {
        let (sign, counting) = match outlook {
            Outlook::Closed(generation) => ((generation << KIND_BITS) + CLOSED, Some(generation)),
            Outlook::OpenUntil(end) if end.leading_zeros() >= KIND_BITS => {
                ((end << KIND_BITS) + OPEN, None)
            }
            Outlook::ForcedOpen => (FORCED_OPEN, None),
            _ => (ASK_THE_MACHINE, None),
        };
        // Every call reads these words, so they are written only when they change. The sign goes
        // last: whoever is admitted by it finds the rest in place.
        let bucket_end = counting.map_or(0, |_| bucket_end);
        if self.bucket_end.load(Acquire) != bucket_end {
            self.bucket_end.store(bucket_end, Release);
        }
        if self.sign.load(Acquire) != sign {
            // Successes that slipped in since the drain are stale now, and go with the old word.
            let word = counting.map_or(!FULL, |generation| generation << COUNT_BITS);
            self.stripes.iter().for_each(|stripe| stripe.0.store(word, Release));
            self.sign.store(sign, Release);
        }
    }
}

/// A gate that knew nothing would leave every decision right, and only make calls take the lock.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sign_shows_every_outlook_that_concerns_no_probe_and_fits_its_word() {
        let (gate, latest) = (Gate::new(1), Nanos::MAX >> KIND_BITS);
        for (outlook, is_shown) in [
            (Outlook::Closed(5), true),
            (Outlook::ProbeWanted, false),
            (Outlook::OpenUntil(latest), true),
            (Outlook::OpenUntil(latest + 1), false),
            (Outlook::ForcedOpen, true),
            (Outlook::ProbesOut(5), false),
        ] {
            gate.publish(outlook, 0);
            assert_eq!(gate.outlook(), is_shown.then_some(outlook));
        }
    }

    #[test]
    fn only_successes_of_this_generation_and_bucket_are_counted() {
        let gate = Gate::new(4);
        gate.publish(Outlook::Closed(5), 100);
        let counted = [(5, 0), (5, 99), (5, 100), (4, 0), (6, 0)];
        let counted = counted.map(|(admitted, now)| gate.count_success(admitted, now));
        assert_eq!(counted, [true, true, false, false, false]);
        assert_eq!([gate.drain(), gate.drain()], [2, 0]);
    }

    #[test]
    fn a_full_stripe_sends_the_success_to_the_machine() {
        let gate = Gate::new(1);
        gate.publish(Outlook::Closed(5), 100);
        gate.stripes[0].0.fetch_add(FULL - 1, AcqRel);
        assert_eq!([(); 2].map(|()| gate.count_success(5, 0)), [true, false]);
        assert_eq!(gate.drain(), FULL);
    }
}
