//! When is the next slot, and what happens to it? Pure: time is always an argument.

mod attempts;
#[cfg(feature = "cron")]
mod calendar;
mod catch_up;
#[cfg(feature = "cron")]
mod civil;
#[cfg(feature = "cron")]
pub(crate) mod cron;
#[cfg(feature = "cron")]
mod dated;
mod describe;
mod edits;
#[cfg(feature = "cron")]
mod error;
pub(crate) mod limits;
mod options;
#[cfg(feature = "cron")]
mod parse;
mod plan;
mod policy;
mod rule;
mod signal;
#[cfg(feature = "cron")]
mod span;
#[cfg(test)]
mod tests;
mod text;
#[cfg(feature = "cron")]
mod zone;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

#[cfg(feature = "cron")]
use jiff::tz::TimeZone;
use tokio::time::Instant;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use attempts::MAX_CRASHES;
pub(crate) use attempts::{Attempts, Exit, Next};
#[cfg(feature = "cron")]
pub use calendar::{Calendar, Roll};
pub(crate) use edits::{Edit, Effect, RunState};
#[cfg(feature = "cron")]
pub use error::ScheduleError;
pub(crate) use options::job_options;
pub(crate) use plan::{Action, Plan};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use plan::{CORRECTION, Position};
pub(crate) use policy::{Jitter, Policy};
pub use policy::{Missed, Overlap, Retry};
pub(crate) use rule::RuleFault;
pub use signal::{Permanent, Snooze};
pub(crate) use signal::{Signal, sources};
pub(crate) use text::Readable;

use crate::time::{Clock, Deadline, Time};
#[cfg(feature = "cron")]
use cron::{Cron, CronError, Expression};
#[cfg(feature = "cron")]
use dated::Dated;
use rule::Rule;
#[cfg(feature = "cron")]
use zone::ZoneSource;

/// When a job runs: a series of moments, called slots.
///
/// Pass it to [`Scheduler::job`](crate::Scheduler::job). Cloning is cheap.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Schedule;
///
/// let schedule = Schedule::every(Duration::from_secs(90));
/// assert_eq!(schedule.to_string(), "every 1m 30s");
/// ```
///
/// # Text
///
/// [`Display`](std::fmt::Display) writes the text that a store keeps. With the feature `cron`,
/// [`str::parse`] reads it back, and also reads a bare cron expression.
///
/// | Text | Schedule |
/// |---|---|
/// | `every 1h 30m`, `delay 5m` | [`every`](Self::every), [`fixed_delay`](Self::fixed_delay) |
/// | `once 2030-01-01T00:00:00Z`, `after 10m` | [`once`](Self::once), [`after`](Self::after) |
/// | `cron TZ=UTC 0 4 * * *`, `cron-quartz 0 0 4 ? * 2` | A `Cron` in its dialect |
/// | `every 2w from 2030-01-07T09:00:00[Europe/Berlin]` | `every_span` |
/// | `cron 0 9 L * * on MON-FRI without 2030-12-31 roll back` | `on` |
///
/// A rule of your own, an `Instant` and a time zone with no name have no text that can be read.
#[derive(Clone, Debug)]
pub struct Schedule(pub(crate) Kind);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Every(Duration),
    FixedDelay(Duration),
    /// A `Deadline` in its parts. Whole, its padding would leave no room for the tag.
    Once(Time, Clock),
    /// Becomes `Once` when its job is spawned or written: see [`Schedule::resolve`].
    After(Duration),
    Rule(Arc<Rule>),
    /// Never an interval.
    #[cfg(feature = "cron")]
    Cron(Expression, TimeZone, ZoneSource),
    #[cfg(feature = "cron")]
    Dated(Arc<Dated>, TimeZone, ZoneSource),
}

impl Schedule {
    /// Slots one `period` apart, on a grid that never drifts.
    ///
    /// The first slot is one period from now, or at
    /// [`start_at`](crate::JobBuilder::start_at) if that is given.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn every(period: Duration) -> Schedule {
        Schedule(Kind::Every(above_zero(period)))
    }

    /// Each slot comes `delay` after the previous run ended, and the first `delay` from now.
    ///
    /// # Panics
    ///
    /// If `delay` is zero.
    #[track_caller]
    pub fn fixed_delay(delay: Duration) -> Schedule {
        Schedule(Kind::FixedDelay(above_zero(delay)))
    }

    /// A single slot. A time in the past means now.
    pub fn once(when: impl Into<Deadline>) -> Schedule {
        let Deadline { time, clock } = when.into();
        Schedule(Kind::Once(time, clock))
    }

    /// A single slot, `delay` after the job is spawned, rescheduled or written to a store.
    ///
    /// A store counts by its database's clock. Each `upsert` counts again, so a job that is
    /// written on every change runs once the changes stop.
    pub fn after(delay: Duration) -> Schedule {
        Schedule(Kind::After(delay))
    }

    /// Slots by a cron expression in the standard dialect. See [`Cron`] for the syntax.
    ///
    /// An expression that names no time zone is read in the scheduler's.
    ///
    /// # Errors
    ///
    /// As for [`Cron::parse`].
    #[cfg(feature = "cron")]
    pub fn cron(expression: &str) -> Result<Schedule, CronError> {
        Cron::parse(expression).map(Schedule::from)
    }

    /// Slots by a rule of your own, which returns the first slot after the given time, or
    /// `None` if there is none.
    ///
    /// The rule is given the previous slot, or the present when there is none to go by. It may
    /// be asked the same question twice, and it runs on the scheduler's driver with the job
    /// locked: keep it a quick function of its argument that does not call the scheduler.
    ///
    /// If the rule panics or does not move forward, the job counts a failure, logs it and ends.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Schedule;
    /// use tokio::time::Instant;
    ///
    /// // Ever rarer: each gap is as long as the time so far, plus a second.
    /// let start = Instant::now();
    /// let schedule = Schedule::from_fn(move |after| {
    ///     after.checked_add(after - start + Duration::from_secs(1))
    /// });
    /// ```
    pub fn from_fn(rule: impl Fn(Instant) -> Option<Instant> + Send + Sync + 'static) -> Schedule {
        Schedule(Kind::Rule(Arc::new(Rule::Steady(Box::new(rule)))))
    }

    /// Like [`from_fn`](Schedule::from_fn), for a rule that follows the wall clock, such as
    /// sunrise or a list of holidays.
    pub fn from_wall_fn(
        rule: impl Fn(SystemTime) -> Option<SystemTime> + Send + Sync + 'static,
    ) -> Schedule {
        Schedule(Kind::Rule(Arc::new(Rule::Wall(Box::new(rule)))))
    }

    /// Turns [`after`](Schedule::after) into a `once` on the clock of `now`. Any other schedule
    /// stays as it is.
    pub(crate) fn resolve(self, now: Deadline) -> Schedule {
        match self.0 {
            Kind::After(delay) => Schedule::once(Deadline {
                time: now.time + delay,
                clock: now.clock,
            }),
            _ => self,
        }
    }

    /// Whether a job that is declared again with `other` has an unchanged schedule.
    ///
    /// Cron expressions are compared by meaning and zone. A rule is the same only as its clones,
    /// and an unresolved `after` is the same as nothing.
    pub(crate) fn is_same(&self, other: &Schedule) -> bool {
        match (&self.0, &other.0) {
            (Kind::Every(a), Kind::Every(b)) | (Kind::FixedDelay(a), Kind::FixedDelay(b)) => a == b,
            (Kind::Once(a, a_clock), Kind::Once(b, b_clock)) => a == b && a_clock == b_clock,
            (Kind::Rule(a), Kind::Rule(b)) => Arc::ptr_eq(a, b),
            #[cfg(feature = "cron")]
            (Kind::Cron(a, a_zone, _), Kind::Cron(b, b_zone, _)) => {
                a.rule() == b.rule() && a_zone == b_zone
            }
            #[cfg(feature = "cron")]
            (Kind::Dated(a, a_zone, _), Kind::Dated(b, b_zone, _)) => a == b && a_zone == b_zone,
            _ => false,
        }
    }

    pub(crate) fn uses_wall_clock(&self, policy: &Policy) -> bool {
        let mut limits = policy.start_at.iter().chain(&policy.until);
        self.clock() == Clock::Wall || limits.any(|limit| limit.clock == Clock::Wall)
    }

    /// The clock that the slots are on.
    fn clock(&self) -> Clock {
        match &self.0 {
            Kind::Every(_) | Kind::FixedDelay(_) | Kind::After(_) => Clock::Steady,
            Kind::Once(_, clock) => *clock,
            Kind::Rule(rule) => rule.clock(),
            #[cfg(feature = "cron")]
            Kind::Cron(..) | Kind::Dated(..) => Clock::Wall,
        }
    }

    /// The slot that follows `slot` whatever the runs do, or `Time::NEVER`.
    #[inline]
    fn following(&self, slot: Time) -> Result<Time, RuleFault> {
        match &self.0 {
            Kind::Every(period) => Ok(slot + *period),
            Kind::FixedDelay(_) | Kind::Once(..) | Kind::After(_) => Ok(Time::NEVER),
            Kind::Rule(rule) => rule.following(slot),
            #[cfg(feature = "cron")]
            Kind::Cron(expression, zone, _) => {
                Ok(on_wall(slot, |at| expression.next_run(zone, at)))
            }
            #[cfg(feature = "cron")]
            Kind::Dated(dated, zone, _) => Ok(on_wall(slot, |at| dated.next_run(zone, at))),
        }
    }

    /// Whether a step back of the wall clock must not bring a slot round again.
    fn is_fixed_time(&self) -> bool {
        #[cfg(feature = "cron")]
        if let Some(pattern) = self.pattern() {
            return civil::Series::is_fixed_time(&pattern);
        }
        true
    }

    /// Whether it has a single slot, as [`once`](Self::once) and [`after`](Self::after) do.
    pub fn is_once(&self) -> bool {
        matches!(self.0, Kind::Once(..) | Kind::After(_))
    }
}

#[cfg(feature = "cron")]
impl From<Cron> for Schedule {
    fn from(cron: Cron) -> Schedule {
        Schedule(match (cron.expression.interval(), cron.zone) {
            (Some(period), _) => Kind::Every(period),
            (_, Some(zone)) => Kind::Cron(cron.expression, zone, ZoneSource::Own),
            (_, None) => Kind::Cron(cron.expression, TimeZone::UTC, ZoneSource::Unset),
        })
    }
}

/// Asks `next` for the slot after `slot`, in jiff's terms.
#[cfg(feature = "cron")]
fn on_wall(slot: Time, next: impl FnOnce(jiff::Timestamp) -> Option<jiff::Timestamp>) -> Time {
    let next = slot.to_timestamp().and_then(next);
    next.map_or(Time::NEVER, Time::from)
}

#[track_caller]
fn above_zero(period: Duration) -> Duration {
    assert!(
        !period.is_zero(),
        "a schedule's period must be above zero; to run a job now, use `Scheduler::spawn`"
    );
    period
}

#[cfg(target_pointer_width = "64")]
#[test]
fn a_schedule_stays_small() {
    assert_eq!(size_of::<Schedule>(), 24);
}
