//! Schedules that cron alone cannot express: calendar spans, and working days.

use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use super::calendar::Rolled;
use super::cron::{Expression, Pattern, Rule};
use super::span::SpanSeries;
use super::zone::ZoneSource;
use super::{Calendar, Kind, Roll, Schedule, ScheduleError, civil};

/// A span with or without a calendar, or a cron expression with one.
#[derive(Debug, PartialEq)]
pub(crate) struct Dated {
    pub(super) base: Base,
    pub(super) calendar: Option<(Calendar, Roll)>,
}

#[derive(Clone, Debug)]
pub(super) enum Base {
    /// Never an interval.
    Cron(Expression),
    Span(SpanSeries),
}

impl Schedule {
    /// Slots at `start`, and at `start` plus each whole number of spans: every two weeks, or
    /// monthly from the day of a signup.
    ///
    /// A month that lacks the day of `start` has its slot on its last day, and the next month
    /// returns to that day. Slots that are not after the moment when the job is made do not run.
    ///
    /// The span is added to what the clocks show in the zone of `start`, hours included. A time
    /// that daylight saving skips runs at the end of the gap, and one that it repeats runs on the
    /// first pass. For elapsed time, use [`every`](Schedule::every).
    ///
    /// # Panics
    ///
    /// If `span` is zero or negative.
    ///
    /// # Examples
    ///
    /// ```
    /// use tickwheel::Schedule;
    /// use tickwheel::jiff::{ToSpan, ZonedDateTime};
    ///
    /// let signup: ZonedDateTime = "2027-01-31T09:00[Europe/Berlin]".parse()?;
    /// let billing = Schedule::every_span(1.month(), signup.clone());
    /// let days = billing.upcoming(&signup).take(3).map(|slot| slot.day());
    /// assert_eq!(Vec::from_iter(days), [28, 31, 30]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn every_span(span: Span, start: ZonedDateTime) -> Schedule {
        Schedule::try_every_span(span, &start).expect("a schedule's span must be above zero")
    }

    pub(super) fn try_every_span(span: Span, start: &ZonedDateTime) -> Option<Schedule> {
        let dated = Arc::new(Dated {
            base: Base::Span(SpanSeries::new(span, start)?),
            calendar: None,
        });
        let zone = start.time_zone().clone();
        Some(Schedule(Kind::Dated(dated, zone, ZoneSource::Own)))
    }

    /// Keeps a cron expression or a span to the open days of `calendar`, in place of any calendar
    /// that it had. The day of a slot is that of the schedule's own zone.
    ///
    /// A slot on a closed day is dropped or moved as `roll` says. The slots of a span that is not
    /// whole days move by at most 366 days, and are dropped otherwise.
    ///
    /// # Panics
    ///
    /// Where [`try_on`](Schedule::try_on) fails.
    ///
    /// # Examples
    ///
    /// ```
    /// use tickwheel::jiff::civil::date;
    /// use tickwheel::{Calendar, Roll, Schedule};
    ///
    /// let bank = Calendar::weekdays().without([date(2027, 12, 31)]);
    /// let last_business_day = Schedule::cron("0 9 L * *")?.on(bank, Roll::Back);
    ///
    /// let mut slots = last_business_day.upcoming(&"2027-12-01T00:00[UTC]".parse()?);
    /// assert_eq!(slots.next().unwrap().date(), date(2027, 12, 30));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn on(self, calendar: Calendar, roll: Roll) -> Schedule {
        match self.try_on(calendar, roll) {
            Ok(schedule) => schedule,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`on`](Schedule::on), for a schedule or a calendar that comes from users.
    ///
    /// # Errors
    ///
    /// If the calendar names over 10,000 dates or has no open day, or if the schedule is neither
    /// a span nor a cron expression with fields. `@every` and `rate(...)` are intervals.
    pub fn try_on(self, calendar: Calendar, roll: Roll) -> Result<Schedule, ScheduleError> {
        calendar.check()?;
        let (base, zone, source) = match self.0 {
            Kind::Cron(expression, zone, source) => (Base::Cron(expression), zone, source),
            Kind::Dated(dated, zone, source) => (dated.base.clone(), zone, source),
            _ => {
                return Err(ScheduleError::new(
                    "a calendar needs a cron expression or a span with a start; intervals, single \
                     times and custom rules have no time zone to tell the day by",
                ));
            }
        };
        let calendar = Some((calendar, roll));
        let dated = Arc::new(Dated { base, calendar });
        Ok(Schedule(Kind::Dated(dated, zone, source)))
    }

    /// Whether it is a cron expression, with or without a calendar.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn is_cron(&self) -> bool {
        self.pattern().is_some()
    }

    pub(super) fn pattern(&self) -> Option<Pattern> {
        match &self.0 {
            Kind::Cron(expression, ..) => pattern_of(expression),
            Kind::Dated(dated, ..) => match &dated.base {
                Base::Cron(expression) => pattern_of(expression),
                Base::Span(_) => None,
            },
            _ => None,
        }
    }
}

impl Dated {
    /// The first run strictly after `after`.
    pub(super) fn next_run(&self, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
        match (&self.base, &self.calendar) {
            (Base::Cron(expression), None) => expression.next_run(zone, after),
            (Base::Cron(expression), Some(calendar)) => {
                civil::next_run(&rolled(&pattern_of(expression)?, calendar), zone, after)
            }
            (Base::Span(span), None) => span.next_run(span, zone, after),
            (Base::Span(span), Some(calendar)) => {
                span.next_run(&rolled(span, calendar), zone, after)
            }
        }
    }
}

fn rolled<'a, S>(series: &'a S, (calendar, roll): &'a (Calendar, Roll)) -> Rolled<'a, S> {
    Rolled {
        series,
        calendar,
        roll: *roll,
    }
}

fn pattern_of(expression: &Expression) -> Option<Pattern> {
    match expression.rule() {
        Rule::Pattern(pattern) => Some(pattern),
        Rule::Every(_) => None,
    }
}

/// By meaning, not by text.
impl PartialEq for Base {
    fn eq(&self, other: &Base) -> bool {
        match (self, other) {
            (Base::Cron(a), Base::Cron(b)) => a.rule() == b.rule(),
            (Base::Span(a), Base::Span(b)) => a == b,
            _ => false,
        }
    }
}
