//! What each layer costs, beside its peers, in one run. It prints Markdown.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml -- [WORD]...` runs the rows and
//! sections whose names contain any of the words, or all of them.

mod features;
mod flood;
mod floors;
mod harness;
mod metronome;
mod per_ip;
mod requests;
mod resilience;
mod server;
mod sizes;
mod unkeyed;
mod waiters;

use harness::Table;

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    if let [child, contender] = &words[..]
        && child == flood::CHILD
    {
        return flood::child(contender);
    }
    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();

    // Its idle worker fires the timer on which tower-resilience sleeps when its lock is taken.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let context = runtime.enter();
    let mut table = Table::new(&words);
    table.section("Beside the peers");
    per_ip::rows(&mut table);
    unkeyed::rows(&mut table);
    resilience::rows(&mut table);
    table.section("Other features");
    features::rows(&mut table);
    drop(context);

    let sections: [(&str, fn()); 5] = [
        ("Future sizes", sizes::print),
        ("axum under wrk", server::print),
        ("Ten million addresses", flood::print),
        ("Waiters", waiters::print),
        ("A metronome on the real timer", metronome::print),
    ];
    for (name, print) in sections.into_iter().filter(|(name, _)| table.wants(name)) {
        println!("\n### {name}\n");
        print();
    }
}
