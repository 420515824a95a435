use tower_weir_core::internal::{Clock, TICK as MS};

use super::*;
use crate::rejections::{RejectionCache, RoundTrip};
use crate::usage::Usage;

/// A bucket of one token, which takes a minute to refill.
const SLOW: Rule = Rule { rate: Rate::per_minute(1), capacity: 1, ..RULE };

/// Trusts an entry for at most a second, and has a deadline of 100 ms.
struct Memory(RejectionCache, Clock);

impl Memory {
    fn new() -> Self {
        let clock = Clock::start();
        Self(RejectionCache::new(clock, ms(1_000), ms(100)), clock)
    }

    /// Redis finds the bucket empty, on a trip of 10 ms that begins at the millisecond `sent`.
    fn rejected(&self, sent: u64) -> &Self {
        let mut usage = Usage::open(SLOW, &[0], 0).unwrap();
        usage.charge(1, false);
        let trip = RoundTrip { opened: sent * MS, sent: sent * MS, answered: (sent + 10) * MS };
        self.0.remember(7, SLOW, usage, trip);
        self
    }

    fn wait(&self, at: u64, rule: Rule, cost: u32) -> Option<Duration> {
        let charge = Charge::new(KeyId::GLOBAL, rule, cost);
        Some(self.0.recall(&charge, 7, self.1.instant(at * MS))?.wait)
    }

    /// The milliseconds within `span` at which a call has to ask Redis.
    fn asks(&self, span: std::ops::RangeInclusive<u64>) -> Vec<u64> {
        span.filter(|&at| self.wait(at, SLOW, 1).is_none()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_trusted_for_as_long_as_it_has_rejected_and_one_call_renews_it_early() {
    let memory = Memory::new();
    assert_eq!(memory.rejected(1_000).asks(1_010..=1_011), [1_010, 1_011]);
    assert_eq!(memory.rejected(1_400).asks(1_410..=1_801), [1_750, 1_800, 1_801]);
    assert_eq!(memory.rejected(2_700).asks(2_710..=3_700), [3_575, 3_700]);
}

#[tokio::test(start_paused = true)]
async fn trust_starts_afresh_after_a_second_in_which_it_was_not_renewed() {
    for (sent, is_trusted) in [(2_789, true), (2_790, false)] {
        let memory = Memory::new();
        memory.rejected(1_000).rejected(1_400).rejected(sent);
        assert_eq!(memory.wait(sent + 10, SLOW, 1).is_some(), is_trusted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_remembered_wait_allows_for_the_trip_and_holds_only_for_what_does_not_fit() {
    let memory = Memory::new();
    memory.rejected(1_000).rejected(1_400);
    assert_eq!(memory.wait(1_500, SLOW, 1), Some(ms(60_000 - 100 + 10)));
    assert_eq!(memory.wait(1_500, SLOW, 0), Some(ms(0)));
    assert_eq!(memory.wait(1_500, RULE, 1), None);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_that_was_asked_for_before_usage_was_given_back_does_not_count() {
    for (sent, is_trusted) in [(1_000, false), (1_001, true)] {
        let memory = Memory::new();
        tokio::time::advance(ms(1_000)).await;
        memory.0.forget(7);
        memory.rejected(sent).rejected(1_400);
        assert_eq!(memory.wait(1_500, SLOW, 1).is_some(), is_trusted);
    }
}
