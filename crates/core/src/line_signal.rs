//! Tells an outer layer that the call it is polling stands in a limiter's line.
//!
//! Time in line says nothing about the backend, but a request of any type has no room for a note.
//! Futures are polled from the outside in on one thread, even through `Buffer`, so the note
//! travels by a thread-local counter instead.

use std::cell::Cell;

thread_local!(static WAITS: Cell<u64> = const { Cell::new(0) });

/// Called by a limiter whenever it returns `Pending` for a call that has not left yet.
#[inline]
pub fn still_in_line() {
    WAITS.set(WAITS.get().wrapping_add(1));
}

/// Runs `poll`, and says whether a limiter beneath it is still holding the call back.
#[inline]
pub fn watch<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    let before = WAITS.get();
    let polled = poll();
    (polled, WAITS.get() != before)
}
