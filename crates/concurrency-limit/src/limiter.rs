//! The concurrency limit as a policy: it grants slots, and takes them back.

use std::fmt;
use std::sync::Arc;

use tower_weir_core::internal::{
    AnyKey, Call, CallContext, Clock, Gauge, Mode, ModeSettings, Mutex, NEVER, Nanos, Queue,
    Reporter, Role, SECOND, Settings, ensure, nanos,
};
use tower_weir_core::{ConfigError, KeyId, Reason, Rejection};

use crate::adaptive::{Adaptive, Class, End, Started};
use crate::config::ConcurrencyConfig;
use crate::slots::{InForce, Kind, Slots};

/// The wait that an overloaded server asks for. It is the least that `Retry-After` can say.
const COME_BACK_IN: Nanos = SECOND;

/// Everything that the clones of one layer share.
pub(crate) struct Limiter {
    pub(crate) slots: Arc<Slots>,
    pub(crate) queue: Queue,
    pub(crate) clock: Clock,
    pub(crate) reporter: Reporter,
    pub(crate) key: Option<AnyKey>,
    role: Role,
    takes_tiers: bool,
    /// Held while the settings change, so that changes take turns.
    changing: Mutex<()>,
}

/// What only code can say about the layer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extra {
    pub(crate) takes_tiers: bool,
}

/// Whose call it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) key: KeyId,
    pub(crate) tier: u8,
}

impl Caller {
    pub(crate) const ANYONE: Self = Self { key: KeyId::GLOBAL, tier: 0 };
}

/// A slot that has been taken. It must be [released](Limiter::release).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    key: KeyId,
    /// Set under an adaptive limit.
    pub(crate) started: Option<Started>,
}

pub(crate) enum Admission {
    /// A call that is exempt, or only observed, takes no slot.
    Admitted(Option<Taken>),
    Rejected(Rejection),
    /// The call must wait, under an adaptive limit in this class.
    Queued(Call, Option<Class>),
}

impl Limiter {
    pub(crate) fn new<M: Mode>(
        settings: Settings<ConcurrencyConfig, Extra>,
        mode: &mut M,
    ) -> Result<Self, ConfigError> {
        let Settings { config, reporter, key, extra: Extra { takes_tiers } } = settings;
        config.check(M::ROLE)?;
        let key = mode.configure(ModeSettings {
            key: M::resolve_key(key.as_ref(), config.key.as_ref())?.as_ref(),
            allow: &config.allow,
            has_tiers: !config.tiers.is_empty(),
            ..ModeSettings::default()
        })?;
        let clock = Clock::start();
        let slots =
            Arc::new(Slots::new(InForce::default().changed_to(config)?, key.is_some(), clock));
        let (queue, changing) = (Queue::new(slots.clone(), clock), Mutex::default());
        Ok(Self { slots, queue, clock, reporter, key, role: M::ROLE, takes_tiers, changing })
    }

    /// Takes a slot if the call can leave at once. `context` is needed only if it may not.
    #[inline]
    pub(crate) fn acquire(
        &self,
        caller: Caller,
        host: Option<&str>,
        context: impl Fn() -> CallContext,
    ) -> Admission {
        let mut competed = false;
        if let Some(adaptive) = self.adaptive() {
            match adaptive.check_lag(caller.key, || context().priority) {
                Ok(lags) => competed = lags,
                Err(()) => return self.reject(Reason::Overloaded, host),
            }
        }
        if self.queue.is_empty()
            && let Ok(taken) = self.take(caller, 0, competed)
        {
            return Admission::Admitted(Some(taken));
        }
        self.compete(caller, host, context())
    }

    #[inline(never)]
    fn compete(&self, caller: Caller, host: Option<&str>, context: CallContext) -> Admission {
        let (in_force, now) = (self.slots.in_force.load(), self.clock.now());
        // A server should not hold connections for a client that is over its own limit.
        let unset = if self.role == Role::Inbound && !in_force.config.adaptive { 0 } else { NEVER };
        let max_wait = in_force.config.max_wait.map_or(unset, nanos);
        let mut call = Call::new(1, context, max_wait, &self.clock, now);
        let lane = self.slots.lane(caller.key, caller.tier);
        if self.adaptive().is_some_and(Adaptive::blocked) {
            self.queue.wake([lane]);
        }

        let backlog = (!self.queue.is_empty()).then(|| self.queue.backlog(&call, &[lane], now));
        if backlog.as_ref().is_none_or(|it| it.blocked.is_none()) {
            let offered = backlog.map_or(0, |it| it.ahead[0].calls as u32);
            match self.take(caller, offered, true) {
                Ok(taken) => return Admission::Admitted(Some(taken)),
                Err(Reason::TooManyKeys) => return self.reject(Reason::TooManyKeys, host),
                Err(_) => {}
            }
        }
        match self.adaptive() {
            Some(adaptive) => {
                let class = adaptive.classify(caller.key, context.priority);
                let Some(max_wait) = adaptive.room_for(class, false) else {
                    return self.reject(Reason::Overloaded, host);
                };
                call.rank = class.rank();
                call.leave_by = call.leave_by.min(now.saturating_add(max_wait));
                Admission::Queued(call, Some(class))
            }
            None if max_wait == 0 => self.reject(Reason::TooManyInFlight, host),
            None if in_force.config.observe_only => Admission::Admitted(None),
            None => Admission::Queued(call, None),
        }
    }

    /// Takes a slot, and leaves `offered` others for calls that have been promised one.
    #[inline]
    pub(crate) fn take(
        &self,
        caller: Caller,
        offered: u32,
        competed: bool,
    ) -> Result<Taken, Reason> {
        let Caller { key, tier } = caller;
        let started = match &self.slots.kind {
            Kind::Adaptive(adaptive) => {
                Some(adaptive.take(offered, competed).ok_or(Reason::Overloaded)?)
            }
            Kind::Fixed(fixed) => {
                fixed.take(key, self.slots.limit(tier).saturating_sub(offered))?;
                None
            }
        };
        Ok(Taken { key, started })
    }

    #[inline]
    pub(crate) fn release(&self, Taken { key, started }: Taken, end: End) {
        match (&self.slots.kind, started) {
            (Kind::Fixed(fixed), _) => fixed.release(key),
            (Kind::Adaptive(adaptive), started) => {
                let started = started.expect("an adaptive limit times every slot");
                if adaptive.release(key, started, end, self.queue.len()) {
                    self.reporter.gauge(Gauge::ConcurrencyLimit, || adaptive.limit() as usize);
                }
            }
        }
        if !self.queue.is_empty() {
            self.queue.wake(self.slots.lanes(key));
        }
    }

    #[inline]
    pub(crate) fn adaptive(&self) -> Option<&Adaptive> {
        if let Kind::Adaptive(adaptive) = &self.slots.kind { Some(adaptive) } else { None }
    }

    /// Why a call is rejected when no slot is free.
    pub(crate) fn shortage(&self) -> Reason {
        self.adaptive().map_or(Reason::TooManyInFlight, |_| Reason::Overloaded)
    }

    /// Reports a rejection and makes it, unless the layer only observes.
    pub(crate) fn reject(&self, reason: Reason, host: Option<&str>) -> Admission {
        let wait = (reason == Reason::Overloaded).then_some(COME_BACK_IN);
        let observe_only = self.slots.in_force.load().config.observe_only;
        let verdict =
            self.reporter.reject(self.reporter.rejection(reason, wait), observe_only, None, host);
        verdict.map_or_else(Admission::Rejected, |()| Admission::Admitted(None))
    }

    /// What would be in force under `config`, if the layer can change to it.
    pub(crate) fn check(&self, config: ConcurrencyConfig) -> Result<InForce, ConfigError> {
        let in_force = self.slots.in_force.load();
        config.check(self.role)?;
        in_force.config.check_change(&config)?;
        let allowed = "left out, as the layer was built without `tier_by`";
        ensure(self.takes_tiers || config.tiers.is_empty(), "tiers", format_args!("set"), allowed)?;
        in_force.changed_to(config)
    }

    /// Applies `change` to the settings in force: wholly or, if any of it is bad, not at all.
    pub(crate) fn reconfigure(
        &self,
        change: impl FnOnce(&mut ConcurrencyConfig),
    ) -> Result<(), ConfigError> {
        let turn = self.changing.lock();
        let mut config = self.slots.in_force.load().config.clone();
        change(&mut config);
        self.slots.apply(self.check(config)?);
        drop(turn);
        self.queue.wake_all();
        Ok(())
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("name", &self.reporter.name()).finish_non_exhaustive()
    }
}
