//! The script's arguments and its reply. Numbers are little-endian doubles unless said otherwise.
//!
//! - `KEYS`: each job's entries in turn, its pause last.
//! - `ARGV[1]`: two bytes a job: the number of its template, and how many calls it stands for.
//! - `ARGV[2..]`: the distinct templates: an action, and the params of each charge.
//! - The reply is one string: the server's time, and for each job the value of each entry before
//!   the action, what is left of its pause, and a byte that says how many calls were charged.
//!
//! The script only decides. Waits and quotas come from the Rust algorithms, run on those values.

use std::time::Duration;

use redis::Cmd;
use smallvec::SmallVec;
use tower_weir_core::internal::{LONGEST, Nanos, nanos};
use tower_weir_limiter::algorithm::Shape;
use tower_weir_limiter::store::{Action, Reading, Reply};

use crate::failure::Failure;
use crate::job::{Job, Jobs, Params};
use crate::usage::{self, MAX_FIELD, MICRO, Usage};

/// In place of the number of calls charged, which is always lower.
const UNREADABLE: u8 = 255;

pub(crate) fn write_arguments(command: &mut Cmd, jobs: &Jobs<'_>) {
    command.arg(jobs.iter().map(|(job, _)| job.entries().count()).sum::<usize>());
    let mut templates = SmallVec::<[&Job; 4]>::new();
    let mut plan = SmallVec::<[u8; 256]>::new();
    for &(job, calls) in jobs {
        job.entries().for_each(|entry| _ = command.arg(entry));
        let index = templates
            .iter()
            .rposition(|template| template.same_template(job))
            .unwrap_or_else(|| {
                templates.push(job);
                templates.len() - 1
            });
        plan.extend([u8::try_from(index + 1).expect("a batch has under 256 jobs"), calls]);
    }
    command.arg(plan.as_slice());
    for job in templates {
        command.arg(template(job).as_slice());
    }
}

fn template(job: &Job) -> SmallVec<[u8; 256]> {
    let action = match job.action {
        Action::Take { queued } => 1 + u8::from(queued),
        Action::Peek => 3,
        Action::Force => 4,
        Action::Refund => 5,
        Action::Reset => 6,
        Action::Pause(_) => 7,
    };
    let hold = nanos(job.hold.min(LONGEST)).div_ceil(MICRO);
    let mut template = SmallVec::from_slice(&[action, job.pause.is_some().into()]);
    template.extend_from_slice(&(hold as f64).to_le_bytes());
    for part in &job.parts {
        let (kind, numbers) = numbers(&part.params);
        template.push(kind);
        template.extend_from_slice(&usage::header(part.params.rule.rate));
        numbers
            .iter()
            .for_each(|&number| template.extend_from_slice(&(number as f64).to_le_bytes()));
    }
    template
}

/// Everything that would take the script beyond 2^53 to work out.
fn numbers(&Params { rule, cost, stamp }: &Params) -> (u8, [u64; 9]) {
    let (count, period) = (u64::from(rule.rate.count()), nanos(rule.rate.period()));
    let time_for = |units: u32| {
        let (scaled, unit) = (u128::from(units) * u128::from(period), u128::from(count * MICRO));
        ((scaled / unit).min(MAX_FIELD.into()) as u64, (scaled % unit) as u64)
    };
    let window = || {
        // The length of a slice in microseconds, as a fraction in its lowest terms.
        let slice = period.div_ceil(16);
        let power = |prime: u64| (0..=3).map(|n| prime.pow(n)).rfind(|&p| slice.is_multiple_of(p));
        let common = power(2).unwrap_or(1) * power(5).unwrap_or(1);
        (period.div_ceil(MICRO), slice / common, MICRO / common)
    };
    let (kind, (a, b, c)) = match rule.shape {
        Shape::Bucket => {
            let (us, part) = time_for(rule.capacity);
            (1, (us, part, 0))
        }
        Shape::Window => (2, window()),
        Shape::Metronome => (3, window()),
    };
    let (gap_us, gap_part) = time_for(cost);
    (kind, [count, cost.into(), gap_us, gap_part, stamp / MICRO, stamp % MICRO * count, a, b, c])
}

/// Reads a reply, job by job.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    clock: Nanos,
}

/// What the script found and did for one job.
pub(crate) struct Decision {
    /// Each entry as the next of the job's calls finds it.
    pub(crate) usages: SmallVec<[Usage; 1]>,
    paused: Duration,
    /// How many of the calls still to be answered were charged.
    charged: u8,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(reply: &'a [u8]) -> Result<Self, Failure> {
        let mut reader = Self { rest: reply, clock: 0 };
        reader.clock = reader.micros()?;
        Ok(reader)
    }

    /// An entry that cannot be read fails its own job, and leaves the reader at the next.
    pub(crate) fn decision(&mut self, job: &Job) -> Result<Decision, Failure> {
        let mut usages = SmallVec::new();
        for part in &job.parts {
            let value = self.take(usage::length(self.rest))?;
            usages.extend(Usage::open(part.params.rule, value, self.clock));
        }
        let paused = Duration::from_nanos(if job.pause.is_some() { self.micros()? } else { 0 });
        let charged = self.take(1)?[0];
        if charged == UNREADABLE || usages.len() < job.parts.len() {
            return Err(Failure::Unreadable);
        }
        Ok(Decision { usages, paused, charged })
    }

    fn micros(&mut self) -> Result<Nanos, Failure> {
        let number = self.take(8)?.first_chunk().and_then(usage::number);
        number.map(|micros| micros * MICRO).ok_or(Failure::BadReply)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Failure> {
        self.rest.split_off(..length).ok_or(Failure::BadReply)
    }
}

impl Decision {
    /// The reply to the next of the job's calls, and whether that call was charged.
    pub(crate) fn next_reply(&mut self, job: &Job) -> Result<(Reply, bool), Failure> {
        let mut reply =
            Reply { readings: Vec::with_capacity(job.parts.len()), paused: self.paused };
        let (taking, queued) = match job.action {
            Action::Take { queued } => (true, queued),
            Action::Peek => (false, false),
            _ => return Ok((reply, false)),
        };
        let charged = self.charged > 0;
        self.charged -= u8::from(charged);
        let mut fits = self.paused.is_zero();
        for (usage, part) in self.usages.iter_mut().zip(&job.parts) {
            let wait = usage.wait(0, if taking { 0 } else { part.ahead }, part.params.cost);
            fits &= wait.is_zero();
            let stamp = if charged { usage.charge(part.params.cost, queued) } else { 0 };
            reply.readings.push(Reading { wait, quota: usage.quota(0), stamp });
        }
        // A zero wait admits the call, so it must never be reported for one that was not charged.
        if taking && fits != charged { Err(Failure::BadReply) } else { Ok((reply, charged)) }
    }
}
