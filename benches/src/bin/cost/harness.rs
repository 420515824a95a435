//! Times contenders in interleaved rounds, so that drift in the machine hits them alike.

use std::hint::black_box;
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tower::Service;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(8);

/// Threads, and whether the service is cloned for each call as axum does.
const MODES: [(u64, bool); 4] = [(1, false), (1, true), (2, false), (2, true)];

/// Makes the calls with these numbers, cloning for each or not.
type Run = Box<dyn Fn(std::ops::Range<u64>, bool) + Sync>;

pub struct Contender {
    name: &'static str,
    run: Run,
}

/// Calls `service` with `request(n)`. Every result must pass `expected`, so that a row cannot
/// quietly time refusals in place of admissions.
pub fn service<S, Req>(
    name: &'static str,
    service: S,
    request: impl Fn(u64) -> Req + Sync + 'static,
    expected: impl Fn(&Result<S::Response, S::Error>) -> bool + Sync + 'static,
) -> Contender
where
    S: Service<Req> + Clone + Sync + 'static,
{
    let run = move |calls: std::ops::Range<u64>, cloned: bool| {
        let mut own = service.clone();
        for n in calls {
            let request = black_box(request(n));
            let result = if cloned {
                call(&mut black_box(&service).clone(), request)
            } else {
                call(&mut own, request)
            };
            assert!(
                expected(black_box(&result)),
                "{name} gave another result than the row is about"
            );
        }
    };
    Contender { name, run: Box::new(run) }
}

/// Calls a plain function.
pub fn function(name: &'static str, call: impl Fn(u64) -> bool + Sync + 'static) -> Contender {
    let run = move |mut calls: std::ops::Range<u64>, _| {
        assert!(calls.all(|n| black_box(call(n))), "{name}")
    };
    Contender { name, run: Box::new(run) }
}

/// Readies, calls and polls. Only a peer's contended async lock ever makes it poll twice.
#[inline(always)]
pub fn call<S: Service<Req>, Req>(service: &mut S, request: Req) -> Result<S::Response, S::Error> {
    let mut cx = Context::from_waker(Waker::noop());
    while service.poll_ready(&mut cx).map_err(|_| panic!("not ready")).is_pending() {}
    let mut future = pin!(service.call(request));
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut cx) {
            return result;
        }
    }
}

pub struct Row {
    /// The same calls with no layer. Its time is taken off the others'.
    pub bare: Contender,
    pub ours: Contender,
    /// The fastest of them in each mode is shown.
    pub peers: Vec<Contender>,
    /// The least work that the job needs.
    pub floor: Option<Contender>,
    /// Calls to make before timing, such as one for each key.
    pub warm_up: u64,
}

impl Row {
    pub fn new(bare: Contender, ours: Contender) -> Self {
        Self { bare, ours, peers: Vec::new(), floor: None, warm_up: 0 }
    }

    pub fn peer(mut self, peer: Contender) -> Self {
        self.peers.push(peer);
        self
    }

    pub fn floor(self, floor: Contender) -> Self {
        Self { floor: Some(floor), ..self }
    }

    pub fn warm_up(self, warm_up: u64) -> Self {
        Self { warm_up, ..self }
    }
}

pub struct Table<'a> {
    words: &'a [String],
    heading: Option<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(words: &'a [String]) -> Self {
        Self { words, heading: None }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    pub fn section(&mut self, heading: &'static str) {
        self.heading = Some(heading);
    }

    /// `target` is the ratio to the peer that the row aims for.
    pub fn row(&mut self, name: &str, target: Option<f64>, row: impl FnOnce() -> Row) {
        if !self.wants(name) {
            return;
        }
        let row = row();
        let compares = !row.peers.is_empty();
        if let Some(heading) = self.heading.take() {
            let (columns, rule) =
                if compares { (" Peer | Target |", "---|---|") } else { ("", "") };
            println!("\n### {heading}\n");
            println!(
                "| Path |{columns} 1 thread | 1 thread, cloned | 2 threads | 2 threads, cloned |"
            );
            println!("|---|{rule}---|---|---|---|");
        }
        let all = [&row.bare, &row.ours].into_iter().chain(&row.peers).chain(&row.floor);
        let mut timers = Vec::from_iter(all.map(|contender| Timer::new(contender, row.warm_up)));

        let mut cells = String::new();
        let mut fastest = Vec::new();
        for mode in MODES {
            let times = net_times(&mut timers, mode);
            cells += &format!(" {:.0}", times[0]);
            let peers = times[1..].iter().zip(&row.peers);
            if let Some((time, peer)) = peers.min_by(|a, b| a.0.total_cmp(b.0)) {
                cells += &format!(" / {time:.0} = **{:.1}×**", time / times[0]);
                fastest.extend((!fastest.contains(&peer.name)).then_some(peer.name));
            }
            if row.floor.is_some() {
                cells += &format!(" (floor {:.0})", times[times.len() - 1]);
            }
            cells += " |";
        }
        let target = target.map_or("floor".into(), |target| format!("{target}×"));
        let peer =
            if compares { format!(" {} | {target} |", fastest.join(", ")) } else { String::new() };
        println!("| {name} |{peer}{cells}");
    }
}

/// The median nanoseconds per call of each contender after the first, less the first's.
fn net_times(timers: &mut [Timer<'_>], mode: (u64, bool)) -> Vec<f64> {
    let rounds = Vec::from_iter(
        (0..ROUNDS).map(|_| Vec::from_iter(timers.iter_mut().map(|timer| timer.round(mode)))),
    );
    let net = |index: usize| median(rounds.iter().map(|round| round[index] - round[0]));
    (1..timers.len()).map(net).collect()
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

struct Timer<'a> {
    contender: &'a Contender,
    /// Calls in a round.
    calls: u64,
    /// Rounds go on through the keys instead of repeating the same few.
    next: u64,
}

impl<'a> Timer<'a> {
    fn new(contender: &'a Contender, warm_up: u64) -> Self {
        (contender.run)(0..warm_up, false);
        let mut timer = Self { contender, calls: 200, next: warm_up };
        for _ in 0..2 {
            timer.calls = (ROUND.as_nanos() as f64 / timer.round((1, false)).max(20.0)) as u64 + 1;
        }
        timer
    }

    /// Nanoseconds per call, as each thread sees it.
    fn round(&mut self, (threads, cloned): (u64, bool)) -> f64 {
        let (runtime, barrier) =
            (tokio::runtime::Handle::current(), Barrier::new(threads as usize));
        let work = |thread| {
            let (_context, first) = (runtime.enter(), self.next + thread * self.calls);
            barrier.wait();
            let start = Instant::now();
            (self.contender.run)(first..first + self.calls, cloned);
            start.elapsed()
        };
        let total: Duration = std::thread::scope(|scope| {
            let others =
                Vec::from_iter((1..threads).map(|thread| scope.spawn(move || work(thread))));
            work(0) + others.into_iter().map(|other| other.join().unwrap()).sum::<Duration>()
        });
        self.next += threads * self.calls;
        total.as_nanos() as f64 / (threads * self.calls) as f64
    }
}
