//! How many calls may wait for a slot.
//!
//! A long queue rides out bursts, and under overload only adds latency. So a class's room shrinks
//! with each call that finds it full, and grows with each slot that finds none of its calls. It
//! settles where it just keeps the backend busy, and a class that asks for less than it could have
//! keeps all of its room.

use super::fairness::Class;

/// The least room, in calls.
const MIN_ROOM: f64 = 2.0;

/// In calls, for a queue that has all of its room.
const SHRINK: f64 = 0.7;
const GROW: f64 = 0.3;

#[derive(Debug)]
pub(super) struct Room {
    queued: [u32; Class::COUNT],
    /// Each class's room, as a share of the most that it may have. Growth goes on beyond 1, to show
    /// how long no call has been rejected.
    shares: [f64; Class::COUNT],
}

impl Room {
    pub(super) fn new() -> Self {
        Self { queued: [0; Class::COUNT], shares: [1.0; Class::COUNT] }
    }

    pub(super) fn reset(&mut self) {
        self.shares.fill(1.0);
    }

    /// Whether a call may queue. `free` slots are about to be taken by calls that wait.
    pub(super) fn admits(&mut self, class: Class, free: u32, most: f64) -> bool {
        let ahead = self.queued[..=class.0].iter().sum::<u32>().saturating_sub(free);
        let share = &mut self.shares[class.0];
        let admits = f64::from(ahead) < (share.min(1.0) * most).round().max(MIN_ROOM);
        if !admits {
            *share = (share.min(1.0) * (1.0 - SHRINK / most)).max(MIN_ROOM / most);
        }
        admits
    }

    pub(super) fn join(&mut self, class: Class) {
        self.queued[class.0] += 1;
    }

    pub(super) fn leave(&mut self, class: Class) {
        self.queued[class.0] -= 1;
    }

    /// Notes a slot that has come free. If no call at all waits for it, that is a loss only if the
    /// backend `has_idle_workers`.
    pub(super) fn freed(&mut self, has_idle_workers: bool, most: f64) {
        let first = self.queued.iter().position(|&calls| calls > 0);
        let idle = first.unwrap_or(if has_idle_workers { Class::COUNT } else { 0 });
        self.shares[..idle].iter_mut().for_each(|share| *share += GROW / most);
    }

    /// The least share that any class has: under 1 while calls are being rejected.
    pub(super) fn slack(&self) -> f64 {
        self.shares.into_iter().fold(f64::INFINITY, f64::min)
    }
}
