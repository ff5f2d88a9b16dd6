//! Time zones: finding and naming one, and which one a schedule is read in.

use jiff::ZonedDateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::{Kind, Schedule};
use crate::time::{Clock, Time};

/// Where a schedule got its zone from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZoneSource {
    /// It names none, and has UTC until a scheduler gives it one.
    Unset,
    Scheduler,
    Own,
}

/// Looks in the system's database, then in the bundled one.
///
/// jiff turns to the bundle by itself only if the system has no database at all, but some ship
/// just a part, without older names such as `US/Eastern`.
pub(super) fn by_name(name: &str) -> Option<TimeZone> {
    TimeZone::get(name)
        .or_else(|_| TimeZoneDatabase::bundled().get(name))
        .ok()
        .filter(|zone| !zone.is_unknown())
}

/// A zone's name for people.
pub(super) fn label(zone: &TimeZone) -> String {
    match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.to_owned(),
        (None, Ok(offset)) => format!("UTC{offset}"),
        (None, Err(_)) => "unnamed time zone".to_owned(),
    }
}

impl Schedule {
    /// The time zone that a cron expression or a span is read in.
    ///
    /// It is `None` for other schedules, and for an expression that names no zone. In a job's
    /// [`Status`](crate::Status) such an expression has its scheduler's.
    pub fn time_zone(&self) -> Option<&TimeZone> {
        match &self.0 {
            Kind::Cron(_, zone, source) | Kind::Dated(_, zone, source) => {
                (*source != ZoneSource::Unset).then_some(zone)
            }
            _ => None,
        }
    }

    /// Returns the slots strictly after `after`, in order, for a preview.
    ///
    /// They are given in the schedule's [zone](Self::time_zone). One with no zone is read in that
    /// of `after`. Intervals and delays count from `after`, as if runs took no time. A rule of
    /// your own and an `Instant` yield nothing.
    ///
    /// ```
    /// use tickwheel::Schedule;
    ///
    /// let schedule: Schedule = "0 9 L * * on MON-FRI roll back".parse()?;
    /// let slots = schedule.upcoming(&"2027-01-01T00:00[UTC]".parse()?);
    /// assert_eq!(Vec::from_iter(slots.take(3).map(|slot| slot.day())), [29, 26, 31]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn upcoming(&self, after: &ZonedDateTime) -> impl Iterator<Item = ZonedDateTime> + use<> {
        let zone = self.time_zone().unwrap_or(after.time_zone()).clone();
        let schedule = self.clone().with_default_zone(&zone).resolve(after.into());
        let mut last = Time::from(after.timestamp());
        std::iter::from_fn(move || {
            last = match schedule.0 {
                Kind::Once(time, Clock::Wall) if time > last => time,
                Kind::FixedDelay(delay) => last + delay,
                Kind::Rule(_) => return None,
                _ => schedule.following(last).ok()?,
            };
            Some(last.to_timestamp()?.to_zoned_datetime(zone.clone()))
        })
    }

    pub(crate) fn with_default_zone(mut self, default: &TimeZone) -> Schedule {
        if let Kind::Cron(_, zone, source) | Kind::Dated(_, zone, source) = &mut self.0
            && *source != ZoneSource::Own
        {
            zone.clone_from(default);
            *source = ZoneSource::Scheduler;
        }
        self
    }

    /// This schedule with a zone in its text, which is UTC unless it has its own. `None` if that
    /// text would not mean the same on another machine.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn with_portable_zone(&self) -> Option<Schedule> {
        let mut schedule = self.clone().with_default_zone(&TimeZone::UTC);
        if let Kind::Cron(_, zone, source) | Kind::Dated(_, zone, source) = &mut schedule.0 {
            *source = ZoneSource::Own;
            match zone.iana_name() {
                // These files of a system's database stand for a zone of that machine's choosing.
                Some("localtime" | "posixrules") => return None,
                Some(_) => {}
                // The text of a span can hold an offset, where `TZ=` cannot.
                None if !self.is_cron() && zone.to_fixed_offset().is_ok() => {}
                None => return None,
            }
        }
        Some(schedule)
    }
}
