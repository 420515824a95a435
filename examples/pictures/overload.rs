//! The adaptive concurrency limit, in the simulation that its tests use.

use crate::chart::{BLUE, Chart, GREY, ORANGE, Steps};
use crate::simulation::{Fate, Report, Scenario};

/// It runs a runtime of its own, so call it outside any other.
pub(crate) fn chart() -> Chart {
    let scenario = Scenario::new(20, 50.0, 0.7)
        .then(10, |it| it.load = 1.5)
        .then(25, |it| it.workers = 5)
        .then(40, |it| it.workers = 20)
        .then(55, |it| it.load = 0.7);
    let scenario = Scenario { seconds: 70, ..scenario };
    let per_second = |report: &Report| -> Steps {
        let count = |second| report.calls.iter().filter(|call| call.second == second).count();
        (0..scenario.seconds).map(|second| (second as f64, count(second) as f64)).collect()
    };
    let served = |report: &Report| per_second(&report.filter(|call| call.fate == Fate::Served));
    let (with_layer, without) = (scenario.adaptive(1), scenario.run(1, |pool| pool));
    Chart {
        title: "A server that can serve 400 calls a second, whose callers wait for 1 s",
        unit: "calls a second",
        seconds: scenario.seconds as f64,
        top: 700.0,
        lines: vec![
            ("offered", GREY, per_second(&without)),
            ("served, no limit", ORANGE, served(&without)),
            ("served, adaptive", BLUE, served(&with_layer)),
        ],
        shade: Some(("a quarter of capacity", 25.0, 40.0)),
    }
}
