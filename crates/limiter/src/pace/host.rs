//! One host: when its next call may leave, and what its answers change.

use tower_weir_core::internal::{Advertisement, NEVER, Nanos, SECOND, TICK, nanos};
use tower_weir_core::{Outcome, OutcomeKind};

use super::background::Background;
use super::controller::{Controller, Throttle};
use super::departure::{Departure, Mark, span};
use super::quota::LONGEST_PAUSE;
use super::quotas::Quotas;

/// How long a host's state is kept if no call waits or is throttled. Overload passes sooner.
const MEMORY: Nanos = 600 * SECOND;
const OVERLOAD_MEMORY: Nanos = 30 * SECOND;
/// With no ceiling, how long a call waits for the pace, and for a server that states its limits.
const MAX_WAIT: Nanos = 3 * SECOND;
const STATED_MAX_WAIT: Nanos = 30 * SECOND;
/// After so many seconds of nothing but throttles, calls no longer wait.
const STALLED: f64 = 150.0;

/// The configured limit of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ceiling {
    /// Units of cost a second. Infinite if there is no limit.
    pub(super) rate: f64,
    /// The units that it lets leave at once, beyond the first.
    pub(super) burst: u32,
}

/// What an answer changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Update {
    /// The call was throttled, and later calls are held back for it.
    pub(crate) paced: bool,
    /// The host is paused for this long.
    pub(crate) paused: Option<Nanos>,
    /// The pace fell, or rose, to this many units a second.
    pub(crate) lowered: Option<f64>,
    pub(crate) raised: Option<f64>,
    /// The first call in the queue may leave sooner than it was told.
    pub(crate) sooner: bool,
}

/// The default knows nothing and delays nothing.
#[derive(Debug, Default)]
pub(super) struct Host {
    /// The highest that any of its calls has had.
    pub(super) ceiling: Ceiling,
    pub(super) quotas: Quotas,
    controller: Controller,
    background: Option<Box<Background>>,
    /// The latest call, and when it counts as having left. The next follows by its gap.
    last: Departure,
    slot: Nanos,
    /// When a call last left later than a fine timer would explain.
    late_at: Option<Nanos>,
    paused_until: Nanos,
    /// The calls that a pause held are leaving evenly.
    is_resuming: bool,
    /// The last pause, if it was cut short and no call has been accepted since.
    cut_pause: Nanos,
    /// The server's latest throttle stated a wait, or it advertises a quota.
    states_limits: bool,
    /// The pace that events and snapshots show. It follows in steps, so that events are few.
    shown: Option<f64>,
    /// Zero while the host has said nothing.
    memory: Nanos,
    pub(super) forget_at: Nanos,
}

impl Host {
    /// Calls in flight keep their places in the stream of departures.
    pub(super) fn forget(&mut self) {
        *self = Self { ceiling: self.ceiling, last: self.last, ..Self::default() };
        self.controller.restart(self.last.end());
    }

    #[inline]
    pub(super) fn expire(&mut self, now: Nanos) {
        if self.memory > 0 && now >= self.forget_at {
            self.forget();
        }
    }

    fn remember(&mut self, now: Nanos, resource: u32, memory: Nanos) {
        self.memory = self.memory.max(memory);
        let turn = self.turn(now, resource, 0, self.last.cost);
        self.forget_at = self.forget_at.max(turn.saturating_add(self.memory));
    }

    /// When a call may leave, if `ahead` units of cost go before it.
    #[inline]
    pub(super) fn turn(&self, now: Nanos, resource: u32, ahead: u64, cost: u32) -> Nanos {
        if self.memory == 0 {
            return now;
        }
        let first = self.due().max(now.saturating_sub(self.credit()));
        let paced = first.saturating_add(span(ahead as f64 / self.rate())).max(now);
        self.quotas.of(resource).map(|it| it.turn(now, ahead, cost.max(1))).fold(paced, Nanos::max)
    }

    fn rate(&self) -> f64 {
        self.controller.rate().min(if self.is_resuming { self.ceiling.rate } else { f64::INFINITY })
    }

    fn due(&self) -> Nanos {
        let gap = span(f64::from(self.last.cost) / self.rate());
        self.slot.saturating_add(gap).max(self.paused_until)
    }

    /// The idle time that may be saved up. After a second episode, bursts may be what is throttled.
    fn credit(&self) -> Nanos {
        let burst = if self.controller.episodes < 2 { self.ceiling.burst } else { 0 };
        span(1.0 / self.controller.pace.min(self.ceiling.rate)).saturating_mul(burst.into())
    }

    /// How long a call that arrives now may wait, unless the user has said.
    pub(super) fn max_wait(&self, now: Nanos, max_pause: Nanos) -> Nanos {
        let until = |end: Nanos| end.saturating_sub(now).min(max_pause);
        match self.states_limits {
            _ if self.ceiling.rate.is_finite() => NEVER,
            true => until(self.turn(now, 0, 0, 1)) + STATED_MAX_WAIT,
            false => until(self.paused_until) + MAX_WAIT,
        }
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.controller.outage().is_some_and(|lasted| lasted > STALLED)
    }

    /// The pace, if it is beneath the ceiling.
    pub(super) fn pace(&self) -> Option<f64> {
        self.shown.filter(|&pace| pace < self.ceiling.rate)
    }

    /// Records that a call leaves. If it `waited`, its timer may have been late.
    #[inline]
    pub(super) fn depart(
        &mut self,
        now: Nanos,
        resource: u32,
        cost: u32,
        waited: bool,
    ) -> Departure {
        // A free call still reaches the server.
        let call =
            Departure { mark: Mark { at: now, ..self.last.end() }, cost: cost.max(1), waited };
        let mut slot = now;
        if self.memory > 0 {
            let slack = if waited { self.slack(now, resource) } else { 0 };
            slot = self.due().clamp(now.saturating_sub(slack.max(self.credit())), now);
            self.is_resuming &= waited;
            self.quotas.of_mut(resource).for_each(|quota| quota.depart(now, call.cost, slack));
            if waited {
                self.remember(now, resource, 0);
            }
        }
        self.controller.depart(call, now.saturating_sub(self.last.mark.at));
        (self.last, self.slot) = (call, slot);
        call
    }

    /// The lateness that later calls make up for. That shortens a gap, which a strict server minds,
    /// so it is one tick unless gaps are very short or the timer is as coarse as Windows'.
    fn slack(&mut self, now: Nanos, resource: u32) -> Nanos {
        let due = self.turn(0, resource, 0, self.last.cost);
        let is_coarse = self.late_at.is_some_and(|at| now - at < 50 * TICK);
        if now.saturating_sub(due) > 3 * TICK {
            self.late_at = Some(now);
        }
        match due.saturating_sub(self.slot) / TICK {
            2.. if self.controller.is_strict => TICK,
            _ if is_coarse => 17 * TICK,
            ..4 => 3 * TICK,
            _ => TICK,
        }
    }

    /// Holds every call for `pause`.
    pub(super) fn pause(&mut self, now: Nanos, pause: Nanos) {
        (self.paused_until, self.is_resuming) = (self.paused_until.max(now + pause), true);
        self.remember(now, 0, OVERLOAD_MEMORY);
    }

    /// One wrong header pauses a host for `max_pause`. Each that confirms it is trusted further.
    fn trust(&mut self, call: Departure, stated: Nanos, max_pause: Nanos) -> Nanos {
        if call.mark.at < self.paused_until {
            return stated.min(max_pause);
        }
        let wait = stated.min(max_pause.max((3 * self.cut_pause).min(LONGEST_PAUSE)));
        self.cut_pause = if wait < stated { wait } else { 0 };
        wait
    }

    /// Learns from the answer to `call`, which was on `route`.
    pub(super) fn learn(
        &mut self,
        now: Nanos,
        (mut call, route): (Departure, u32),
        outcome: Outcome,
        advertised: &Advertisement,
        max_pause: Nanos,
    ) -> Update {
        // A call that has outlived its host's entry is counted anew.
        let (end, sent) = (call.end(), self.last.end());
        if call.cost == 0 || end.calls > sent.calls || end.units > sent.units {
            call = self.depart(now, 0, call.cost, false);
        }
        let next = Mark { at: now, ..self.last.end() };
        let resource = advertised.resource.map_or(0, |name| (name.to_bits() as u32).max(1));
        if resource != 0 {
            self.quotas.set_resource(route, resource);
        }
        let (turn, paused_until) = (self.turn(now, resource, 0, call.cost), self.paused_until);
        let is_overload = outcome.kind == OutcomeKind::Overloaded;
        let is_throttled = outcome.kind == OutcomeKind::Throttled;
        let wait = self.trust(call, outcome.wait.map_or(0, nanos), max_pause);

        // What a spent quota accounts for says nothing about the pace, or about other resources.
        let (mut is_explained, mut is_named, mut overrun) = (false, false, None);
        for (place, &report) in advertised.quotas.iter().enumerate() {
            let Some(quota) = self.quotas.entry(resource, place) else { continue };
            quota.update(report, (call, next), is_throttled, max_pause);
            is_explained |= quota.explains(call, report.remaining);
            if resource == 0 {
                overrun = overrun.max(quota.overrun(call));
            } else if report.remaining == 0 {
                (quota.due, is_named) = (quota.due.max(now + wait), true);
            }
        }
        if wait > 0 && !is_named {
            self.pause(now, wait);
        }

        let ceiling = self.ceiling.rate.min(self.quotas.pace(call.cost));
        let (controller, throttle) = (&mut self.controller, Throttle { call, wait, is_overload });
        let mut paced = is_throttled || is_overload;
        match overrun {
            None if !paced => controller.accepted(call, ceiling),
            Some(wait) if !paced => {
                controller.throttled(now, Throttle { wait, ..throttle }, ceiling)
            }
            _ if is_named => {}
            _ if is_explained => controller.restart(Mark { at: now + wait, ..next }),
            _ if wait > 0 => controller.throttled(now, throttle, ceiling),
            _ => {
                let background = self.background.get_or_insert_default();
                paced = background.throttled(controller, throttle, next, ceiling);
            }
        }
        if is_throttled || is_overload || !advertised.quotas.is_empty() {
            self.states_limits = !is_overload && (wait > 0 || !advertised.quotas.is_empty());
            self.remember(now, resource, if is_overload { OVERLOAD_MEMORY } else { MEMORY });
        }

        let old = self.pace().unwrap_or(self.ceiling.rate);
        let pace = self.controller.pace.min(self.quotas.pace(call.cost));
        if !self.shown.is_some_and(|shown| (0.98..1.02).contains(&(pace / shown))) {
            self.shown = Some(pace);
        }
        let new = self.pace().unwrap_or(self.ceiling.rate);
        Update {
            paced: paced && !(is_overload && self.controller.outage().is_some()),
            paused: (self.paused_until > paused_until).then(|| self.paused_until - now),
            lowered: (new < old).then_some(new),
            raised: (new > old && new.is_finite()).then_some(new),
            sooner: self.turn(now, resource, 0, call.cost).saturating_add(TICK / 2) < turn,
        }
    }
}
