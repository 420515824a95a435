//! `ConcurrencyLimitLayer` under overload, beside its peers. It prints Markdown.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml --bin overload -- [WORD]...` runs the
//! sections `wrk` and `cost`, or those named. With `--features simulation` it runs the simulated
//! pools instead: the rows whose names contain any of the words, or all of them.

#![cfg_attr(feature = "simulation", allow(dead_code))]

mod cost;
#[path = "../cost/harness.rs"]
#[allow(dead_code, reason = "it is shared with a benchmark that has more kinds of row")]
mod harness;
#[cfg(feature = "simulation")]
mod pools;
mod scheduler;
#[cfg(feature = "simulation")]
#[path = "../../../../tests/overload/simulation.rs"]
mod simulation;

#[cfg(feature = "simulation")]
fn main() {
    pools::print(&Vec::from_iter(std::env::args().skip(1)));
}

#[cfg(not(feature = "simulation"))]
fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    let wants = |name| words.is_empty() || words.iter().any(|word| word == name);
    if wants("wrk") {
        scheduler::print();
    }
    if wants("cost") {
        cost::print();
    }
}
