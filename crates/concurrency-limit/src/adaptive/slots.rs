//! Applies the controller's decisions to calls, and tells it how they end.

use tower_weir_core::internal::atomic::Ordering::Relaxed;
use tower_weir_core::internal::atomic::{AtomicBool, AtomicU32};
use tower_weir_core::internal::{CachePadded, Clock, Mutex, NEVER, Nanos, SECOND};
use tower_weir_core::{KeyId, Priority};

use super::controller::{Controller, Demand, End, OPEN_LIMIT};
use super::fairness::{Class, Typical, Usage};
use super::in_flight::{Generation, InFlight, MAX_IN_FLIGHT};
use super::probe;
use super::room::Room;

/// With fewer calls in flight than this there is no backlog to measure, and no lock is taken.
const QUIET: u32 = 8;

/// A call gives up its slot after one or two generations. One lasts this many times as long as the
/// calls in flight usually take.
const GENERATION_SPANS: u64 = 3;

/// The shortest generation. The end of one wakes nobody, so a queue looks for a slot this often.
const MIN_GENERATION: Nanos = SECOND / 20;

/// A call that takes this long, and four generations, is long-lived.
const LONG_LIVED: Nanos = 5 * SECOND;

#[derive(Debug)]
pub(crate) struct Adaptive {
    in_flight: CachePadded<InFlight>,
    /// Copies of what the controller says, for calls that take no lock.
    limit: AtomicU32,
    is_open: AtomicBool,
    state: CachePadded<Mutex<State>>,
    usage: Usage,
    clock: Clock,
}

#[derive(Debug)]
struct State {
    /// The limit that the gauge shows.
    reported: u32,
    controller: Controller,
    typical: Typical,
    room: Room,
    ceiling: u32,
    generation_start: Nanos,
    /// The calls that were forgotten lately, less those that ended and were not long-lived.
    long_lived: f64,
    /// The slots that go to calls which will be forgotten. They come on top of the controller's limit.
    wasted: f64,
}

impl State {
    fn limit(&self) -> u32 {
        self.controller.limit().saturating_add(self.wasted as u32).min(self.ceiling)
    }

    /// Whether calls that wait can count on the limit to rise.
    fn can_rise(&self) -> bool {
        self.controller.is_open() && self.limit() < self.ceiling
    }

    fn generation(&self) -> Nanos {
        let usual = self.controller.span().saturating_mul(GENERATION_SPANS);
        usual.max(self.controller.timeout()).max(MIN_GENERATION)
    }
}

/// What is known of a call in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Started {
    /// [`NEVER`] if so few calls were in flight that it is not timed.
    at: Nanos,
    generation: Generation,
    /// Whether it competed with other calls, so that its time counts against its key.
    competed: bool,
}

impl Adaptive {
    pub(crate) fn new(clock: Clock) -> Self {
        let state = State {
            reported: 0,
            controller: Controller::new(),
            typical: Typical::default(),
            room: Room::new(),
            ceiling: MAX_IN_FLIGHT,
            generation_start: 0,
            long_lived: 0.0,
            wasted: 0.0,
        };
        Self {
            in_flight: CachePadded::default(),
            limit: state.limit().into(),
            is_open: true.into(),
            state: Mutex::new(state).into(),
            usage: Usage::new(),
            clock,
        }
    }

    pub(crate) fn set_ceiling(&self, ceiling: u32) {
        let mut state = self.state.lock();
        state.ceiling = ceiling.min(MAX_IN_FLIGHT);
        self.publish(&state);
    }

    #[inline]
    pub(crate) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight.get()
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Fails if tokio's scheduler has too long a queue for this call. Otherwise says whether it has
    /// one at all.
    #[inline]
    pub(crate) fn check_lag(
        &self,
        key: KeyId,
        priority: impl Fn() -> Priority,
    ) -> Result<bool, ()> {
        if !probe::is_behind() {
            return Ok(false);
        }
        // The lag that a call may meet doubles with every two classes.
        let ahead = Class::DEFAULT.0 as f64 - self.classify(key, priority()).0 as f64;
        if probe::admits((ahead / 2.0).exp2()) { Ok(true) } else { Err(()) }
    }

    #[inline]
    pub(crate) fn take(&self, offered: u32, competed: bool) -> Option<Started> {
        let (generation, others) = self.in_flight.add(self.limit().saturating_sub(offered))?;
        let is_quiet = others < QUIET / 2 && !competed && self.is_open();
        Some(Started { at: if is_quiet { NEVER } else { self.clock.now() }, generation, competed })
    }

    pub(crate) fn classify(&self, key: KeyId, priority: Priority) -> Class {
        let usage = self.usage.add(key, 0, self.clock.now());
        self.state.lock().typical.classify(priority, usage)
    }

    /// Notes a call that found no free slot. Returns whether there are more slots now.
    pub(crate) fn blocked(&self) -> bool {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        let (limit, has_aged) = (self.limit(), self.age(&mut state, now));
        if self.in_flight() >= limit {
            state.controller.blocked(now);
            self.publish(&state);
        }
        has_aged || self.limit() > limit
    }

    /// How long a call may wait, or `None` if the queue has no room for it. With `join` it is
    /// counted as queued until it [leaves](Self::leave).
    pub(crate) fn room_for(&self, class: Class, join: bool) -> Option<Nanos> {
        let mut state = self.state.lock();
        let (free, can_rise) = (self.limit().saturating_sub(self.in_flight()), state.can_rise());
        let State { controller, room, .. } = &mut *state;
        if !can_rise && !room.admits(class, free, controller.max_queue()) {
            return None;
        }
        if join {
            room.join(class);
        }
        Some(if can_rise { NEVER } else { controller.max_wait() })
    }

    pub(crate) fn leave(&self, class: Class) {
        self.state.lock().room.leave(class);
    }

    /// Zero if a slot is free beside `offered` others, or else when to ask again.
    pub(crate) fn wait(&self, offered: u64, now: Nanos) -> Nanos {
        let mut state = self.state.lock();
        self.age(&mut state, now);
        if u64::from(self.in_flight()) + offered < self.limit().into() {
            return 0;
        }
        MIN_GENERATION
    }

    /// Frees a call's slot. `queued` counts the calls that wait. Returns whether the gauge is stale.
    #[inline]
    pub(crate) fn release(&self, key: KeyId, call: Started, end: End, queued: usize) -> bool {
        let in_flight = self.in_flight.remove(call.generation);
        let is_quiet = in_flight.is_some_and(|it| it < QUIET) && self.is_open.load(Relaxed);
        call.at != NEVER
            && (call.competed || !is_quiet)
            && self.record(key, call, end, in_flight, queued as u32)
    }

    #[inline(never)]
    fn record(
        &self,
        key: KeyId,
        call: Started,
        end: End,
        in_flight: Option<u32>,
        queued: u32,
    ) -> bool {
        let (mut guard, now) = (self.state.lock(), self.clock.now());
        let (state, latency) = (&mut *guard, now.saturating_sub(call.at));
        let generation = state.generation();
        let is_long_lived = latency >= generation.saturating_mul(4).max(LONG_LIVED);
        state.long_lived -= f64::from(u8::from(!is_long_lived));
        // Long-lived calls are no measure of the backend, unless they are most of what it does.
        if !is_long_lived || state.long_lived > 0.0 {
            let (can_rise, wasted) = (state.can_rise(), state.wasted as u32);
            let State { controller, room, .. } = state;
            let in_flight =
                in_flight.unwrap_or_else(|| self.in_flight()).saturating_sub(wasted).max(1);
            match can_rise {
                true => room.reset(),
                false => {
                    room.freed(f64::from(in_flight) <= controller.workers(), controller.max_queue())
                }
            }
            controller.ended(call.at, now, end, Demand { in_flight, queued, slack: room.slack() });
        }
        self.age(state, now);
        self.publish(state);
        let limit = state.limit();
        let has_changed = std::mem::replace(&mut state.reported, limit) != limit;
        drop(guard);
        if call.competed || !self.is_open() {
            self.usage.add(key, latency.min(generation.saturating_mul(2)), now);
        }
        has_changed
    }

    /// Starts a generation if one is due.
    fn age(&self, state: &mut State, now: Nanos) -> bool {
        let elapsed = now.saturating_sub(state.generation_start);
        let is_due = elapsed >= state.generation();
        if is_due {
            let forgotten = f64::from(self.in_flight.age());
            let kept = (-(elapsed as f64) / LONG_LIVED as f64).exp2();
            state.long_lived = kept * state.long_lived + forgotten;
            // Without a bound, a backend that has hung would be sent ever more.
            let wasted = (2.0 * forgotten).min(state.controller.workers().max(OPEN_LIMIT));
            state.wasted += (wasted - state.wasted) / 4.0;
            state.generation_start = now;
        }
        is_due
    }

    fn publish(&self, state: &State) {
        let published = (state.limit(), state.controller.is_open());
        // Every call reads these, so an idle store would cost each a cache miss.
        if published != (self.limit(), self.is_open()) {
            self.limit.store(published.0, Relaxed);
            self.is_open.store(published.1, Relaxed);
        }
    }
}
