//! A quota that starts afresh each calendar day or month.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use tower_weir_core::internal::{Nanos, SECOND, ensure, nanos};
use tower_weir_core::{ConfigError, Quota, Rate};

use crate::algorithm::{Algorithm, Shape, Stamp};
use crate::config::Calendar;

static UTC: TimeZone = TimeZone::UTC;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CalendarQuota {
    rate: Rate,
    zone: &'static TimeZone,
    billing_day: i8,
    /// The date and time at which the limiter's clock read zero.
    origin: Timestamp,
}

/// One key's usage. Packed, as there may be a million.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
pub(crate) struct Used {
    resets_at: Nanos,
    units: u32,
}

impl Used {
    fn at(self, now: Nanos) -> u32 {
        if now < self.resets_at { self.units } else { 0 }
    }
}

impl CalendarQuota {
    pub(crate) fn on(
        calendar: &Calendar,
        origin: SystemTime,
        rate: Rate,
    ) -> Result<Self, ConfigError> {
        let zone = calendar.zone.as_deref().map_or(Ok(&UTC), zone)?;
        let day = calendar.billing_day.unwrap_or(1);
        ensure((1..=31).contains(&day), "calendar.billing_day", day, "from 1 to 31")?;
        // Leaves room for the 584 years that the clock can run.
        let origin = Timestamp::try_from(origin).ok().filter(|at| at.as_second().abs() < 1 << 37);
        let origin = origin.ok_or_else(|| {
            ConfigError::new("wall_clock", format_args!("out of range"), "a time in this era")
        })?;
        Self { rate, zone, billing_day: day as i8, origin }.with_rate(rate, rate.count())
    }

    /// The end of the day or month that `now` lies in.
    fn next_reset(&self, now: Nanos) -> Nanos {
        let reset = || {
            let now = self.origin.checked_add(Duration::from_nanos(now))?;
            let today = self.zone.to_datetime(now).date();
            let date = if self.rate.is_monthly() {
                self.next_billing_day(today)?
            } else {
                today.tomorrow()?
            };
            // Where the clocks skip midnight, this gives the day's first moment.
            self.zone.to_timestamp(date.to_datetime(Time::midnight()))
        };
        let since_origin = reset().map_or(SignedDuration::MAX, |at| self.origin.duration_until(at));
        // Where the clocks go back across midnight, the next day has begun once already.
        let reset = Duration::try_from(since_origin).map_or(0, nanos);
        if reset > now { reset } else { now.saturating_add(nanos(DAY)) }
    }

    /// A month that is too short for the billing day ends on its last day.
    fn next_billing_day(&self, today: Date) -> Result<Date, jiff::Error> {
        let within =
            |month: Date| month.with().day(self.billing_day.min(month.days_in_month())).build();
        match within(today)? {
            this_month if today < this_month => Ok(this_month),
            _ => within(today.first_of_month().checked_add(1.month())?),
        }
    }

    fn resets_at(&self, used: Used, now: Nanos) -> Nanos {
        if now < used.resets_at { used.resets_at } else { self.next_reset(now) }
    }
}

/// Each zone is loaded once and never freed, so that an algorithm can be copied for each call.
fn zone(name: &str) -> Result<&'static TimeZone, ConfigError> {
    static LOADED: Mutex<Vec<&TimeZone>> = Mutex::new(Vec::new());
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let allowed = "a zone in the system's time zone database, such as \"Europe/Berlin\"";
        ConfigError::new("calendar.zone", name, allowed)
    })?;
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(loaded.iter().copied().find(|known| **known == zone).unwrap_or_else(|| {
        let zone = &*Box::leak(Box::new(zone));
        loaded.push(zone);
        zone
    }))
}

impl Algorithm for CalendarQuota {
    /// The nearest of the shapes that stores know. A calendar quota never reaches one.
    const SHAPE: Shape = Shape::Window;

    type State = Used;

    fn new(rate: Rate, _capacity: u32) -> Result<Self, ConfigError> {
        Self::on(&Calendar::utc(), SystemTime::now(), rate)
    }

    fn with_rate(&self, rate: Rate, _capacity: u32) -> Result<Self, ConfigError> {
        let holds = rate.is_monthly() || rate.period() == DAY;
        ensure(holds, "rate", rate, "per day or per month, to follow a calendar")?;
        Ok(Self { rate, ..*self })
    }

    fn wait(&self, used: &Used, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let (count, wanted) = (u64::from(self.rate.count()), ahead.saturating_add(cost.into()));
        if wanted.saturating_add(used.at(now).into()) <= count {
            return 0;
        }
        // Each further period that the queue fills is taken to be as short as one can be.
        let shortest = if self.rate.is_monthly() { 27 * 86_400 } else { 22 * 3_600 } * SECOND;
        let carried_over = wanted.saturating_sub(count.saturating_sub(used.at(now).into()));
        let further = (carried_over.saturating_sub(1) / count).saturating_mul(shortest);
        (self.resets_at(*used, now) - now).saturating_add(further)
    }

    /// The stamp is the end of the period that was charged.
    fn charge(&self, used: &mut Used, now: Nanos, cost: u32, _queued: bool) -> Stamp {
        let units = used.at(now).saturating_add(cost);
        *used = Used { resets_at: self.resets_at(*used, now), units };
        used.resets_at
    }

    fn refund(&self, used: &mut Used, _now: Nanos, cost: u32, stamp: Stamp) {
        if stamp == { used.resets_at } {
            used.units = used.units.saturating_sub(cost);
        }
    }

    fn quota(&self, used: &Used, now: Nanos) -> Quota {
        Quota {
            limit: self.rate.count(),
            remaining: self.rate.count().saturating_sub(used.at(now)),
            reset: Duration::from_nanos(self.resets_at(*used, now) - now),
            window: self.rate.period(),
        }
    }

    fn weight(&self, used: &Used, now: Nanos) -> u64 {
        used.at(now).into()
    }

    fn adopt(&self, _previous: &Self, used: &mut Used, now: Nanos) {
        *used = Used { resets_at: self.next_reset(now), units: used.at(now) };
    }
}
