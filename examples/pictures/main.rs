//! Draws the manual's pictures from runs of the layers on a paused clock, and the chart of
//! the table in `docs/performance.md`.
//!
//! `cargo run --example pictures --features pictures`

mod chart;
mod overload;
mod scenes;
#[path = "../../tests/overload/simulation.rs"]
mod simulation;
mod speed;

use std::path::Path;

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), tower_weir::BoxError> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/pictures");
    speed::draw(include_str!("../../docs/performance.md"), &folder.join("speed.svg"))?;
    scenes::limiters().await?.draw(&folder.join("limiters.svg"))?;
    scenes::breaker().await?.draw(&folder.join("breaker.svg"))?;
    tokio::task::spawn_blocking(overload::chart).await?.draw(&folder.join("overload.svg"))?;
    scenes::jitter().await?.draw(&folder.join("jitter.svg"))?;
    scenes::unknown_limit().await?.draw(&folder.join("unknown-limit.svg"))
}
