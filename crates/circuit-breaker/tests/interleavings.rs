//! The real breaker under shuttle's schedules: `RUSTFLAGS="--cfg shuttle" cargo test --test
//! interleavings`. Shuttle's threads are coroutines, so they all see one paused tokio clock.

#![cfg(shuttle)]

use std::future::{Ready, ready};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use shuttle::thread;
use tower::util::ServiceFn;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

const SCHEDULES: usize = 2000;

type Outcome = Result<(), &'static str>;
type Echo = ServiceFn<fn(Outcome) -> Ready<Outcome>>;

fn explore(scenario: fn()) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    shuttle::check_random_with_seed(scenario, 1, SCHEDULES);
}

fn together<const N: usize>(jobs: [Box<dyn FnOnce() + Send>; N]) {
    jobs.map(thread::spawn).into_iter().for_each(|thread| thread.join().unwrap());
}

/// A job for [`together`] that has its own clones of the named values.
macro_rules! job {
    ($($shared:ident),* => $body:expr) => {{
        $(let $shared = $shared.clone();)*
        Box::new(move || _ = $body)
    }};
}

fn echo<M>(layer: &CircuitBreakerLayer<M>) -> CircuitBreaker<Echo, M> {
    layer.layer(service_fn(ready as _))
}

fn run(layer: &CircuitBreakerLayer, outcome: Outcome) {
    _ = echo(layer).oneshot(outcome).now_or_never().unwrap();
}

fn wait_out_the_open_period() {
    // `advance` moves the clock in its first poll, and then only yields.
    tokio::time::advance(Duration::from_secs(5)).now_or_never();
}

fn touchy() -> BreakerBuilder {
    CircuitBreakerLayer::builder().consecutive_failures(1)
}

fn half_open(builder: BreakerBuilder) -> CircuitBreakerLayer {
    let layer = builder.build().unwrap();
    run(&layer, Err("down"));
    wait_out_the_open_period();
    layer
}

/// Starts `calls` calls and keeps them unfinished. Returns how many were admitted.
fn start(layer: &CircuitBreakerLayer, calls: usize) -> (usize, impl Send + use<>) {
    let reached = Arc::new(AtomicUsize::new(0));
    let tally = reached.clone();
    let mut service = layer.layer(service_fn(move |()| {
        tally.fetch_add(1, SeqCst);
        ready(Outcome::Ok(()))
    }));
    let call = |_| service.ready().now_or_never().unwrap().unwrap().call(());
    let futures = Vec::from_iter((0..calls).map(call));
    (reached.load(SeqCst), futures)
}

fn counts(layer: &CircuitBreakerLayer) -> (u64, u64) {
    let circuit = layer.handle().snapshot().circuits.remove(0);
    (circuit.calls, circuit.failures)
}

#[test]
fn racing_callers_get_exactly_the_probe_slots() {
    explore(|| {
        let layer = half_open(touchy().probes(2));
        let racer = |layer: CircuitBreakerLayer| thread::spawn(move || start(&layer, 1));
        let racers = [(); 4].map(|()| racer(layer.clone())).map(|racer| racer.join().unwrap());
        assert_eq!(racers.iter().map(|(admitted, _)| admitted).sum::<usize>(), 2);
    });
}

#[test]
fn no_probe_slot_is_leaked_or_invented() {
    explore(|| {
        let layer = touchy().probes(3).build().unwrap();
        let (_, stale) = start(&layer, 1);
        run(&layer, Err("down"));
        wait_out_the_open_period();
        together([
            job!(layer => start(&layer, 1)),
            job!(layer => start(&layer, 1)),
            job!(layer => run(&layer, Ok(()))),
            Box::new(move || drop(stale)),
        ]);
        assert_eq!((start(&layer, 5).0, layer.handle().state()), (2, HalfOpen));
    });
}

#[test]
fn no_success_is_lost_or_counted_twice() {
    explore(|| {
        let layer = CircuitBreakerLayer::builder().build().unwrap();
        together([
            job!(layer => [(); 2].map(|()| run(&layer, Ok(())))),
            job!(layer => [(); 2].map(|()| run(&layer, Ok(())))),
            job!(layer => run(&layer, Err("down"))),
            job!(layer => (wait_out_the_open_period(), counts(&layer))),
        ]);
        assert_eq!(counts(&layer), (5, 1));
    });
}

#[test]
fn a_success_from_before_a_reset_never_enters_the_new_window() {
    explore(|| {
        let layer = CircuitBreakerLayer::builder().build().unwrap();
        run(&layer, Ok(()));
        let old = echo(&layer).ready().now_or_never().unwrap().unwrap().call(Ok(()));
        together([
            Box::new(move || old.now_or_never().unwrap().unwrap()),
            job!(layer => (layer.handle().reset(), run(&layer, Ok(())))),
        ]);
        assert_eq!(counts(&layer), (1, 0));
    });
}

#[test]
fn each_change_of_state_starts_where_the_last_one_ended() {
    explore(|| {
        let last = Arc::new(Mutex::new(Closed));
        let heard = last.clone();
        let listening = touchy().probes(1).on_event(move |event| {
            if let EventKind::StateChanged { from, to } = event.kind {
                thread::yield_now();
                assert_eq!(std::mem::replace(&mut *heard.lock().unwrap(), to), from);
            }
        });
        let layer = half_open(listening);
        together([
            job!(layer => (run(&layer, Ok(())), run(&layer, Err("down")))),
            job!(layer => run(&layer, Err("down"))),
            job!(layer => layer.handle().reset()),
            job!(layer => layer.handle().force_open()),
        ]);
        let reported = *last.lock().unwrap();
        assert_eq!(reported, layer.handle().state());
    });
}

#[test]
fn a_service_under_backpressure_misses_no_wake_up() {
    explore(|| {
        let layer = touchy().backpressure().build().unwrap();
        layer.handle().force_open();
        assert_eq!(layer.handle().state(), Open);
        together([
            job!(layer => shuttle::future::block_on(echo(&layer).oneshot(Ok(()))).unwrap()),
            job!(layer => shuttle::future::block_on(echo(&layer).oneshot(Ok(()))).unwrap()),
            job!(layer => layer.handle().reset()),
        ]);
    });
}
