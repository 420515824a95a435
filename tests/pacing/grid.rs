//! Refusals and use of the quota, across servers, rates and round trips.
//!
//! A plain run takes a sample. This takes them all, and prints the figures of `docs/pacing.md`:
//! `WHOLE_GRID=1 cargo test --release --test pacing grid -- --show-output`

use std::ops::Range;

use tower_weir::Rate;

use crate::run::{Figures, Run, Story};
use crate::script::ms;
use crate::server::{Kind, Says};

const KINDS: [Kind; 4] = [Kind::Bucket, Kind::Fixed, Kind::Sliding, Kind::Spaced];
const STORIES: [Story; 4] = [Story::Known, Story::Unknown, Story::Halves, Story::Doubles];
const ROUND_TRIPS: [u64; 3] = [2, 50, 300];

pub(crate) fn is_whole() -> bool {
    std::env::var_os("WHOLE_GRID").is_some()
}

/// One seed for a plain run, and five for the whole grid, from `SEED` on.
pub(crate) fn seeds() -> Range<u64> {
    let first = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + if is_whole() { 5 } else { 1 }
}

fn run(kind: Kind, says: Says, limit: Rate, round_trip: u64, story: Story) -> Run {
    let seed = round_trip + 1_000 * seeds().start;
    Run { kind, says, limit, round_trip: ms(round_trip), story, burst: None, seed }
}

/// A server without a burst can only be filled if its gap dwarfs the path's jitter and the timer's.
/// It has no quota to advertise.
fn is_sensible(run: &Run) -> bool {
    let gap = run.limit.period() / run.limit.count();
    run.kind != Kind::Spaced || (gap >= (run.jitter() + ms(1)) * 10 && run.says != Says::Quota)
}

fn grid(says: Says, story: Story) -> Vec<Run> {
    let whole = is_whole();
    let per_second: &[u32] = if whole { &[6, 50, 500, 5_000] } else { &[50] };
    let limits = per_second.iter().copied().map(Rate::per_second).chain([Rate::per_minute(30)]);
    let servers = limits.flat_map(|limit| KINDS.map(|kind| (kind, limit)));
    let runs = servers.enumerate().flat_map(|(nth, (kind, limit))| {
        let sampled = ROUND_TRIPS[(nth + story as usize) % 3];
        let trips = ROUND_TRIPS.into_iter().filter(move |trip| whole || *trip == sampled);
        trips.map(move |trip| run(kind, says, limit, trip, story))
    });
    runs.filter(is_sensible).collect()
}

/// Percentages that runs must keep to, on average and at worst. They lie just outside the figures
/// of the whole grid, to catch a change for the worse.
struct Bounds {
    refused: (f64, f64),
    used: (f64, f64),
}

/// Simulates and prints every run. Returns whether they keep within `bounds`.
fn holds(runs: impl IntoIterator<Item = Run>, bounds: Bounds) -> bool {
    let simulate = |run: Run| {
        let Run { kind, limit, round_trip, story, .. } = run;
        let figures @ Figures { refused, used, .. } = run.simulate();
        println!(
            "{story:?}, {kind:?} {limit}, {round_trip:?}: {refused:.1}% refused, {used:.0}% used"
        );
        figures
    };
    let all = Vec::from_iter(runs.into_iter().map(simulate));
    let (refused, used) = (all.iter().map(|it| it.refused), all.iter().map(|it| it.used));
    let count = all.len() as f64;
    let refused = (refused.clone().sum::<f64>() / count, refused.fold(0.0, f64::max));
    let used = (used.clone().sum::<f64>() / count, used.fold(100.0, f64::min));
    println!("== {count} runs, mean and worst: {refused:.1?}% refused, {used:.0?}% used\n");
    (refused.0 <= bounds.refused.0 && refused.1 <= bounds.refused.1)
        && (used.0 >= bounds.used.0 && used.1 >= bounds.used.1)
}

/// `used` is for each of the `STORIES`.
fn check(says: Says, refused: (f64, f64), used: [(f64, f64); 4]) {
    let held = STORIES.map(|story| {
        let refused = if story == Story::Known { (0.2, 0.5) } else { refused };
        holds(grid(says, story), Bounds { refused, used: used[story as usize] })
    });
    assert_eq!(held, [true; 4]);
}

#[test]
fn a_server_that_only_refuses() {
    check(Says::Nothing, (1.8, 3.5), [(98.0, 88.0), (95.0, 82.0), (92.0, 78.0), (90.0, 75.0)]);
}

#[test]
fn a_server_that_states_waits_in_whole_seconds() {
    check(Says::Wait, (1.2, 3.5), [(95.0, 85.0), (87.0, 72.0), (86.0, 70.0), (82.0, 62.0)]);
}

#[test]
fn a_server_that_advertises_its_quota() {
    check(Says::Quota, (0.5, 2.0), [(96.0, 85.0), (95.0, 85.0), (95.0, 85.0), (95.0, 85.0)]);
}

#[test]
fn high_rates() {
    let servers = [(Kind::Bucket, 5_000, 300), (Kind::Fixed, 500, 50), (Kind::Sliding, 500, 2)];
    let runs = servers.map(|(kind, limit, trip)| {
        run(kind, Says::Nothing, Rate::per_second(limit), trip, Story::Unknown)
    });
    assert!(holds(runs, Bounds { refused: (1.8, 3.5), used: (94.0, 91.0) }));
}

/// Here a call leaves, and is accepted, in the very instant that the first refusal is heard.
#[test]
fn calls_in_flight_cannot_split_one_objection_in_two() {
    let run = run(Kind::Bucket, Says::Wait, Rate::per_second(500), 50, Story::Unknown);
    assert!(run.simulate().used > 70.0);
}

#[test]
fn a_bucket_finds_the_limit_too() {
    let runs = [Kind::Bucket, Kind::Fixed, Kind::Sliding].into_iter().flat_map(|kind| {
        let run = |story| run(kind, Says::Nothing, Rate::per_second(50), 50, story);
        [Story::Unknown, Story::Halves].map(|story| Run { burst: Some(10), ..run(story) })
    });
    assert!(holds(runs, Bounds { refused: (2.0, 3.0), used: (93.0, 88.0) }));
}

#[test]
fn separate_clients_share_a_quota() {
    for kind in [Kind::Bucket, Kind::Fixed] {
        for limit in [Rate::per_second(20), Rate::per_second(200)] {
            let figures = run(kind, Says::Nothing, limit, 50, Story::Shared).simulate();
            println!("{kind:?} {limit}: {figures:.1?}");
            assert!(figures.refused < 4.0 && figures.used > 90.0 && figures.least_share > 50.0);
        }
    }
}
