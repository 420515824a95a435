//! The stored form of an entry, opened as the state of a Rust algorithm.
//!
//! docs/fleets.md describes the bytes. The script writes them; this side only reads.

use std::time::Duration;

use smallvec::SmallVec;
use tower_weir_burst_bucket::Bucket;
use tower_weir_core::internal::{Nanos, TICK, nanos};
use tower_weir_core::{Quota, Rate};
use tower_weir_limiter::algorithm::{Algorithm, Rule, Shape, Stamp};
use tower_weir_rate_limit::{Metronome, Window};

/// The stored form counts in microseconds.
pub(crate) const MICRO: Nanos = 1_000;

/// The highest number that an entry holds. A double is exact up to here.
pub(crate) const MAX_FIELD: u64 = 9_000_000_000_000_000;

const VERSION: u8 = 1;
const HEADER: usize = 13;

/// What the script sends for an entry that does not exist.
const ABSENT: &[u8] = &[0];

type FullAt = <Bucket as Algorithm>::State;
type Log = <Window as Algorithm>::State;
type Schedule = <Metronome as Algorithm>::State;

/// One entry, at one moment of the server's clock.
#[derive(Clone, Debug)]
pub(crate) struct Usage {
    state: State,
    clock: Nanos,
    /// When the entry was written. Its time stands still while a clock that stepped back catches up.
    written: Nanos,
}

#[derive(Clone, Debug)]
enum State {
    Bucket(Bucket, FullAt),
    Window(Window, Log),
    Metronome(Metronome, Box<Schedule>),
}

/// Evaluates `$body` with whichever algorithm and state `$usage` holds.
macro_rules! with {
    ($usage:expr, |$algorithm:ident, $state:ident| $body:expr) => {
        match $usage {
            State::Bucket($algorithm, $state) => $body,
            State::Window($algorithm, $state) => $body,
            State::Metronome($algorithm, $state) => $body,
        }
    };
}

/// How every value written under `rate` begins.
pub(crate) fn header(rate: Rate) -> [u8; HEADER] {
    let mut header = [VERSION; HEADER];
    header[1..5].copy_from_slice(&rate.count().to_le_bytes());
    header[5..].copy_from_slice(&nanos(rate.period()).to_le_bytes());
    header
}

/// The length of the value that `bytes` begins with.
pub(crate) fn length(bytes: &[u8]) -> usize {
    match bytes.get(HEADER) {
        Some(&fields) if !bytes.starts_with(ABSENT) => HEADER + 1 + 8 * usize::from(fields),
        _ => ABSENT.len(),
    }
}

/// One field, if it is a whole number in range.
pub(crate) fn number(bytes: &[u8; 8]) -> Option<u64> {
    let double = f64::from_le_bytes(*bytes);
    Some(double as u64).filter(|&whole| whole <= MAX_FIELD && whole as f64 == double)
}

impl Usage {
    /// Opens a value that the script has already rescaled under `rule`, unless it is invalid.
    pub(crate) fn open(rule: Rule, value: &[u8], clock: Nanos) -> Option<Self> {
        let mut fields = SmallVec::<[u64; 40]>::new();
        if value == ABSENT {
            fields.extend_from_slice(match rule.shape {
                Shape::Bucket => &[0; 3],
                Shape::Window => &[0; 1],
                Shape::Metronome => &[0; 6],
            });
        } else {
            for field in value.strip_prefix(&header(rule.rate))?.get(1..)?.as_chunks().0 {
                fields.push(number(field)?);
            }
        }

        let (&written, fields) = fields.split_first()?;
        let (rate, capacity) = (rule.rate, rule.capacity);
        let scaled = |us: u64, part: u64| {
            u128::from(us * MICRO) * u128::from(rate.count()) + u128::from(part)
        };
        let state = match (rule.shape, fields) {
            (Shape::Bucket, &[us, part]) => {
                State::Bucket(Bucket::new(rate, capacity).ok()?, scaled(us, part).into())
            }
            (Shape::Window, calls) => {
                State::Window(Window::new(rate, capacity).ok()?, log(calls, written)?)
            }
            (Shape::Metronome, &[us, part, slack, last_cost, uneven_until, ref calls @ ..]) => {
                let (last_cost, log) = (last_cost.try_into().ok()?, log(calls, written)?);
                // The script added a period that it had rounded up to whole microseconds.
                let period = nanos(rate.period());
                let rounding = period.next_multiple_of(MICRO) - period;
                let uneven_until = (uneven_until * MICRO).saturating_sub(rounding);
                // 1 stands for one tick, and each unit beyond it for a microsecond more.
                let slack = slack.checked_sub(1).map_or(0, |more| TICK + more * MICRO);
                let schedule = Schedule::new(scaled(us, part), slack, last_cost, uneven_until, log);
                State::Metronome(Metronome::new(rate, capacity).ok()?, Box::new(schedule))
            }
            _ => return None,
        };
        Some(Self { state, clock, written: written * MICRO })
    }

    /// How long `cost` must wait behind `ahead`, `elapsed` after the entry was read.
    pub(crate) fn wait(&self, elapsed: Nanos, ahead: u64, cost: u32) -> Duration {
        let now = self.now(elapsed);
        match with!(&self.state, |algorithm, state| algorithm.wait(state, now, ahead, cost)) {
            0 => Duration::ZERO,
            wait => Duration::from_nanos(wait.saturating_add(now - (self.clock + elapsed))),
        }
    }

    pub(crate) fn quota(&self, elapsed: Nanos) -> Quota {
        let now = self.now(elapsed);
        with!(&self.state, |algorithm, state| algorithm.quota(state, now))
    }

    /// Repeats a charge that the script made.
    pub(crate) fn charge(&mut self, cost: u32, queued: bool) -> Stamp {
        let now = self.now(0);
        with!(&mut self.state, |algorithm, state| algorithm.charge(state, now, cost, queued))
    }

    fn now(&self, elapsed: Nanos) -> Nanos {
        self.written.max(self.clock + elapsed)
    }
}

fn log(fields: &[u64], written: u64) -> Option<Log> {
    let (calls, []) = fields.as_chunks() else { return None };
    let past = calls.iter().all(|&[at, _]| at <= written);
    Log::from_calls(calls.iter().map(|&[at, units]| (at * MICRO, units))).filter(|_| past)
}
