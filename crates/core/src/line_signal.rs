//! Tells an outer layer that the call it is polling stands in a limiter's line.
//!
//! Time in line says nothing about the backend, but a request of any type has no room for a note.
//! Futures are polled from the outside in on one thread, even through `Buffer`, so the note
//! travels by a thread-local counter instead.

use std::cell::Cell;

thread_local!(static SIGNALS: Cell<u64> = const { Cell::new(0) });

// Each signal counts in one half of the word, so that a watcher reads both at once.
const IN_LINE: u64 = 1;
const FAILED_BEYOND: u64 = 1 << u32::BITS;

/// What the limiters beneath said during one poll.
#[derive(Clone, Copy, Debug)]
pub struct Heard(u64);

impl Heard {
    /// Whether one of them is still holding the call back.
    #[inline]
    pub fn in_line(self) -> bool {
        self.0 & (FAILED_BEYOND - 1) != 0
    }

    /// Whether the error arose beneath the line, where no timeout includes the time spent in it.
    #[inline]
    pub fn failed_beyond_line(self) -> bool {
        self.0.cast_signed() >= FAILED_BEYOND.cast_signed()
    }
}

/// Called by a limiter whenever it returns `Pending` for a call that has not left yet.
#[inline]
pub fn still_in_line() {
    SIGNALS.set(SIGNALS.get().wrapping_add(IN_LINE));
}

/// Called by a limiter as it passes on the inner service's error for a call that it had held back.
#[inline]
pub fn failed_beyond_line() {
    SIGNALS.set(SIGNALS.get().wrapping_add(FAILED_BEYOND));
}

/// Called by a limiter whenever it returns `Pending` for such a call after it has left. An error in
/// the same poll arose above this line, whichever limiter passes it on, so this cancels that signal.
#[inline]
pub fn pending_beyond_line() {
    SIGNALS.set(SIGNALS.get().wrapping_sub(FAILED_BEYOND));
}

/// Runs `poll`, and listens to the limiters beneath it.
#[inline]
pub fn watch<T>(poll: impl FnOnce() -> T) -> (T, Heard) {
    let before = SIGNALS.get();
    let polled = poll();
    (polled, Heard(SIGNALS.get().wrapping_sub(before)))
}
