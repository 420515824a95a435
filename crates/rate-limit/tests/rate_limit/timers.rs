//! A metronome with a queue that never empties, on timers of different resolutions.

use tower_weir_core::internal::{Nanos, SECOND, TICK as MS};
use tower_weir_limiter::algorithm::Algorithm;
use tower_weir_rate_limit::{Metronome, Rate};

const RUN: Nanos = 10 * SECOND;

/// Windows' default timer, beneath tokio's rounding.
fn coarse(due: Nanos) -> Nanos {
    due.next_multiple_of(MS).next_multiple_of(15_600_000)
}

fn fine(due: Nanos) -> Nanos {
    due.next_multiple_of(MS)
}

/// When each call leaves, if a sleep until `due` ends at `timer(due)`. Checks the ceiling.
fn departures(per_second: u32, mut timer: impl FnMut(Nanos) -> Nanos) -> Vec<Nanos> {
    let metronome = Metronome::new(Rate::per_second(per_second), per_second).unwrap();
    let (mut schedule, mut now, mut times) = (Default::default(), 0, Vec::new());
    while now < RUN {
        match metronome.wait(&schedule, now, 0, 1) {
            0 => times.push(metronome.charge(&mut schedule, now, 1, now > 0)),
            wait => now = timer(now + wait),
        }
    }
    let count = per_second as usize;
    assert!(times.windows(count + 1).all(|run| run[count] - run[0] >= SECOND), "{per_second}/s");
    times
}

fn percent_from(start: Nanos, times: &[Nanos], per_second: u32) -> f64 {
    let calls = times.iter().filter(|at| **at >= start).count() as f64;
    100.0 * calls / f64::from(per_second) / ((RUN - start) as f64 / 1e9)
}

fn largest_crowd(times: &[Nanos]) -> usize {
    times.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap()
}

#[test]
fn a_coarse_timer_costs_little_throughput_and_keeps_the_ceiling() {
    for per_second in (11..200).chain([333, 500, 700, 1_000, 10_000]) {
        let percent = percent_from(0, &departures(per_second, coarse), per_second);
        assert!(percent >= if per_second < 200 { 94.0 } else { 97.5 }, "{per_second}/s: {percent}");
    }
}

#[test]
fn a_stall_releases_no_more_calls_than_two_ordinary_wake_ups() {
    for stall in [3, 10, 19, 20, 50, 2_000].map(|millis| millis * MS) {
        for (timer, usual) in [(fine as fn(_) -> _, 5), (coarse, 80)] {
            let mut wake_ups = 0;
            let times = departures(5_000, |due| {
                wake_ups += 1;
                timer(due) + if wake_ups % 50 == 0 { stall } else { 0 }
            });
            assert!(largest_crowd(&times) <= 2 * usual + 1, "{stall} ns, usually {usual}");
        }
    }
}

#[test]
fn a_timer_that_turns_fine_again_gets_its_full_rate_back() {
    for per_second in [50, 500, 700, 10_000] {
        let timer = |due| if due < 2 * SECOND { coarse(due) } else { fine(due) };
        let percent = percent_from(3 * SECOND, &departures(per_second, timer), per_second);
        assert!(percent >= 99.7, "{per_second}/s: {percent}");
    }
}
