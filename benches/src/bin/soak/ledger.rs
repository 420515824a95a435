//! What was called and what was admitted, and the checks on both.

use std::collections::{BTreeMap, HashSet};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use tower_weir::{Event, EventKind};

use crate::clients::Kind;
use crate::{THREADS, backend, clients};

pub(crate) static LEDGER: LazyLock<Ledger> =
    LazyLock::new(|| Ledger { start: Instant::now(), books: Mutex::default() });

/// The longest stretch that is audited, in seconds.
const LONGEST: f64 = 5.0;

/// One quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ceiling {
    /// A flooding user's bucket, which the replicas share.
    User(u64),
    /// One replica's own window.
    Replica(usize),
    /// A client's own bucket for one host.
    Host(u16),
    /// The metronome that the workers share.
    Workers,
}

impl Ceiling {
    /// The most calls in so many seconds, with those that were decided earlier and recorded late.
    fn most(self, seconds: f64) -> f64 {
        let bucket = |rate: u32, burst: u32| f64::from(burst) + f64::from(rate) * seconds;
        let late = THREADS as f64;
        match self {
            Self::User(_) => bucket(backend::USER_RATE, backend::USER_BURST),
            Self::Replica(_) => f64::from(backend::JOB_RATE) * (seconds.floor() + 1.0) + late,
            Self::Host(_) => bucket(clients::HOST_RATE, clients::HOST_BURST) + late,
            // Each worker may also have an answer on its way from Redis.
            Self::Workers => bucket(clients::WORKER_RATE, 1) + late + 2.0,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::User(_) => "shared bucket, inbound",
            Self::Replica(_) => "own window, inbound",
            Self::Host(_) => "own bucket, outbound",
            Self::Workers => "shared metronome, outbound",
        }
    }
}

pub(crate) struct Ledger {
    start: Instant,
    books: Mutex<Books>,
}

/// A call that was admitted at some moment between these two.
#[derive(Clone, Copy)]
struct Admission {
    earliest: f64,
    latest: f64,
}

#[derive(Default)]
struct Books {
    started: u64,
    results: BTreeMap<(Kind, &'static str), u64>,
    admissions: BTreeMap<Ceiling, Vec<Admission>>,
    /// For each kind of ceiling, the calls audited and the nearest that they came to it.
    audited: BTreeMap<&'static str, (usize, f64)>,
    /// The POSTs that the backend has handled since the last audit, and before it.
    posts: [HashSet<u64>; 2],
    stores_down: usize,
    outages: usize,
    /// The seconds in which some limiter was without its store.
    troubled: HashSet<u64>,
}

impl Ledger {
    pub(crate) fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Returns the call's number.
    pub(crate) fn begin(&self) -> u64 {
        let mut books = self.books();
        books.started += 1;
        books.started
    }

    pub(crate) fn end(&self, kind: Kind, result: &'static str) {
        *self.books().results.entry((kind, result)).or_default() += 1;
    }

    pub(crate) fn successes(&self) -> [u64; 4] {
        Kind::ALL.map(|kind| self.books().results.get(&(kind, "ok")).copied().unwrap_or(0))
    }

    /// `since` is when the call came to its limiter, unless it was decided just now.
    pub(crate) fn admit(&self, ceiling: Ceiling, since: Option<f64>) {
        let latest = self.now();
        let admission = Admission { earliest: since.unwrap_or(latest), latest };
        self.books().admissions.entry(ceiling).or_default().push(admission);
    }

    pub(crate) fn post(&self, call: u64) {
        let [recent, earlier] = &mut self.books().posts;
        assert!(recent.insert(call) && !earlier.contains(&call), "a POST was handled twice");
    }

    pub(crate) fn hear(&self, event: &Event<'_>) {
        let mut books = self.books();
        match event.kind {
            EventKind::StoreLost(_) => {
                books.stores_down += 1;
                books.outages += 1;
            }
            EventKind::StoreBack => books.stores_down -= 1,
            _ => return,
        }
        books.troubled.insert(self.now() as u64);
    }

    /// Whether every limiter has its store.
    pub(crate) fn note_stores(&self) -> bool {
        let mut books = self.books();
        if books.stores_down > 0 {
            books.troubled.insert(self.now() as u64);
        }
        books.stores_down == 0
    }

    /// Holds every stretch of time to its ceiling, but for the last second: an outage in it may not
    /// have been reported yet.
    pub(crate) fn audit(&self) {
        let (until, mut books) = (self.now() - 1.0, self.books());
        books.posts = [HashSet::new(), std::mem::take(&mut books.posts[0])];
        let (admissions, troubled) = (books.admissions.clone(), books.troubled.clone());
        books.admissions.retain(|_, calls| {
            calls.retain(|call| call.latest >= until);
            !calls.is_empty()
        });
        drop(books);

        for (ceiling, mut calls) in admissions {
            calls.retain(|call| call.latest < until);
            calls.sort_by(|a, b| a.latest.total_cmp(&b.latest));
            if matches!(ceiling, Ceiling::User(_) | Ceiling::Workers) {
                // Around an outage: each of two processes by itself, and Redis before and after.
                assert!(nearest(ceiling, &calls) <= 4.0, "{ceiling:?} was exceeded in an outage");
                calls.retain(|call| {
                    let around = (call.earliest - 1.0) as u64..=call.latest as u64 + 1;
                    !around.into_iter().any(|second| troubled.contains(&second))
                });
            }
            let share = nearest(ceiling, &calls);
            assert!(share <= 1.0, "{ceiling:?} was exceeded: {share} times what it allows");
            let mut books = self.books();
            let (audited, most) = books.audited.entry(ceiling.name()).or_default();
            (*audited, *most) = (*audited + calls.len(), most.max(share));
        }
    }

    pub(crate) fn close(&self) {
        let books = self.books();
        for ((kind, result), calls) in &books.results {
            println!("{kind:?}, {result}: {calls}");
        }
        println!("{} calls; {} reports of a lost store", books.started, books.outages);
        assert_eq!(books.results.values().sum::<u64>(), books.started, "a call has no result");
        for (name, (calls, share)) in &books.audited {
            println!("{name}: {calls} calls audited, at most {:.1}% of the ceiling", share * 100.0);
            assert!(*share > 0.8, "the load never came near this ceiling, so it proves nothing");
        }
        assert_eq!(books.audited.len(), 4, "a ceiling saw no calls");
    }
}

/// The greatest share of its allowance that any stretch of time certainly used.
fn nearest(ceiling: Ceiling, calls: &[Admission]) -> f64 {
    let from = |first: &Admission| {
        let after = &calls[calls.partition_point(|call| call.latest < first.earliest)..];
        let stretch = after.iter().take_while(|call| call.latest - first.earliest <= LONGEST);
        let inside = stretch.filter(|call| call.earliest >= first.earliest).zip(1..);
        let share = |(call, count): (&Admission, u32)| {
            f64::from(count) / ceiling.most(call.latest - first.earliest)
        };
        inside.map(share).fold(0.0, f64::max)
    };
    calls.iter().map(from).fold(0.0, f64::max)
}
