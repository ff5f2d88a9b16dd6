//! Cron expressions. Nothing here reads a clock: time is an argument.
//!
//! `parse` splits the text and `field` reads each part into bit masks. `calendar` finds the next
//! civil time in those masks, asking `days` which days of a month match, and `zone` turns civil
//! times into instants.

mod calendar;
mod days;
mod describe;
mod error;
mod field;
mod parse;
mod zone;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, iter};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use self::calendar::Calendar;
pub use self::error::CronError;

/// A parsed cron expression, with an optional time zone.
///
/// ```text
/// [TZ=zone] [second] minute hour day-of-month month weekday
/// ```
///
/// A field is `*`, a value, a range `1-5`, a step `*/15`, or a list of those. Months and weekdays
/// also go by name. `L`, `W` and `#` pick days such as the last Friday of the month. `@daily` and
/// its kin, or `@every 1h30m`, can stand in for all the fields. See [`Dialect`] for expressions
/// written for other schedulers.
///
/// Cloning is cheap. [`Display`](fmt::Display) writes text that [`Cron::parse_with`] reads back
/// under the same dialect, with the time zone if that has an IANA name.
///
/// # Daylight saving
///
/// An expression is *fixed-time* when neither its minute nor its hour field starts with `*` or
/// `?`. A fixed time that the clocks skip runs at the end of the gap, and one that they repeat
/// runs on the first pass only. Any other expression runs whenever the clock shows a matching
/// time: not at all in a gap, and on both passes of a repeated hour.
///
/// # Examples
///
/// ```
/// use tickwheel::Cron;
///
/// let cron: Cron = "TZ=Europe/Berlin 30 9 * * MON-FRI".parse()?;
/// let friday_noon = "2027-03-26T12:00[Europe/Berlin]".parse()?;
///
/// // The clocks go forward that weekend.
/// let next = cron.next_after(&friday_noon).unwrap();
/// assert_eq!(next.to_string(), "2027-03-29T09:30:00+02:00[Europe/Berlin]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Cron {
    inner: Arc<Parsed>,
}

#[derive(Clone)]
struct Parsed {
    rule: Rule,
    zone: Option<TimeZone>,
    expression: Box<str>,
    dialect: Dialect,
}

#[derive(Clone)]
enum Rule {
    Calendar(Calendar),
    Every(Duration),
}

/// The convention that a cron expression was written in.
///
/// All dialects share the syntax of a field, the `@` shorthands and the `TZ=` prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Five fields as in a crontab, or six with seconds first.
    ///
    /// A day matches if its day of the month *or* its weekday does. If either field starts with
    /// `*` or `?`, both must match.
    #[default]
    Standard,
    /// Seconds always come first and the weekday is optional, as in Go's robfig/cron v1 and
    /// jakecoffman/cron. Days match as in [`Standard`](Self::Standard).
    SecondsFirst,
    /// Five fields, as Celery reads them: both day fields must always match, and a range such as
    /// `22-2` wraps around.
    Celery,
}

impl Cron {
    /// Parses an expression in the [`Standard`](Dialect::Standard) dialect.
    ///
    /// # Errors
    ///
    /// Fails if the text is malformed or longer than 1 KiB, names an unknown time zone, or can
    /// never fire, like `0 0 30 2 *`.
    pub fn parse(text: &str) -> Result<Self, CronError> {
        Self::parse_with(Dialect::Standard, text)
    }

    /// Parses an expression in the given dialect.
    ///
    /// # Errors
    ///
    /// As for [`Cron::parse`].
    ///
    /// # Examples
    ///
    /// ```
    /// use tickwheel::{Cron, Dialect};
    ///
    /// let cron = Cron::parse_with(Dialect::SecondsFirst, "0 30 9 * *")?;
    /// assert_eq!(cron.describe(), "At 09:30.");
    /// # Ok::<(), tickwheel::CronError>(())
    /// ```
    pub fn parse_with(dialect: Dialect, text: &str) -> Result<Self, CronError> {
        parse::parse(dialect, text).map(Self::shared)
    }

    /// Reads the expression in `zone`, in place of any zone that it had.
    #[must_use]
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self::shared(Parsed {
            zone: Some(zone),
            ..Arc::unwrap_or_clone(self.inner)
        })
    }

    /// Many jobs have the same expression, so equal ones that are made close together share memory.
    fn shared(parsed: Parsed) -> Self {
        const SLOTS: usize = 1024;
        static RECENT: Mutex<[Option<Arc<Parsed>>; SLOTS]> = Mutex::new([const { None }; SLOTS]);

        let key = (
            &parsed.expression,
            parsed.zone.as_ref().map(TimeZone::iana_name),
        );
        let slot = BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as usize % SLOTS;
        let recent = &mut RECENT.lock().unwrap_or_else(PoisonError::into_inner)[slot];
        let equal = recent.take().filter(|other| {
            (&other.expression, other.dialect, &other.zone)
                == (&parsed.expression, parsed.dialect, &parsed.zone)
        });
        let inner = Arc::clone(recent.insert(equal.unwrap_or_else(|| Arc::new(parsed))));
        Self { inner }
    }

    /// Returns the first run strictly after `after`.
    ///
    /// The expression is read, and the answer given, in the cron's own zone if it has one, and
    /// otherwise in the zone of `after`. For `@every` the answer is one interval after `after`.
    ///
    /// Returns `None` if no run is left: at the end of the year 9999, or if daylight saving in
    /// this zone skips every time that matches.
    pub fn next_after(&self, after: &ZonedDateTime) -> Option<ZonedDateTime> {
        let zone = self.zone().unwrap_or(after.time_zone());
        let next = self.next_timestamp(after.timestamp(), zone)?;
        Some(next.to_zoned_datetime(zone.clone()))
    }

    /// Returns the runs strictly after `after`, in order, as [`Cron::next_after`] finds them.
    ///
    /// # Examples
    ///
    /// ```
    /// use tickwheel::Cron;
    ///
    /// let start = "2028-01-01T00:00[UTC]".parse()?;
    /// let month_ends = Cron::parse("0 18 L * *")?.upcoming(&start);
    /// let days: Vec<_> = month_ends.take(4).map(|run| run.day()).collect();
    /// assert_eq!(days, [31, 29, 31, 30]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn upcoming(&self, after: &ZonedDateTime) -> impl Iterator<Item = ZonedDateTime> + use<> {
        let cron = self.clone();
        iter::successors(self.next_after(after), move |last| cron.next_after(last))
    }

    /// Describes the schedule in English, with its time zone if it has one.
    ///
    /// The wording is meant for people and may change between releases.
    ///
    /// # Examples
    ///
    /// ```
    /// let cron = tickwheel::Cron::parse("TZ=Asia/Tokyo 0 17 * * 5L")?;
    /// assert_eq!(cron.describe(), "At 17:00, on the last Friday of the month (Asia/Tokyo).");
    /// # Ok::<(), tickwheel::CronError>(())
    /// ```
    pub fn describe(&self) -> String {
        match &self.inner.rule {
            Rule::Calendar(calendar) => describe::calendar(calendar, self.zone()),
            Rule::Every(interval) => describe::interval(*interval),
        }
    }

    /// The first run strictly after `after`, in the cron's own zone or else in `default_zone`.
    pub(crate) fn next_timestamp(
        &self,
        after: Timestamp,
        default_zone: &TimeZone,
    ) -> Option<Timestamp> {
        match &self.inner.rule {
            Rule::Calendar(calendar) => {
                zone::next_run(calendar, self.zone().unwrap_or(default_zone), after)
            }
            Rule::Every(interval) => after.checked_add(*interval).ok(),
        }
    }

    /// Whether neither the minute nor the hour field starts with a wildcard. `@every` is not.
    pub(crate) fn is_fixed_time(&self) -> bool {
        matches!(&self.inner.rule, Rule::Calendar(calendar) if calendar.fixed_time)
    }

    /// The period of an `@every` expression, which is never zero.
    pub(crate) fn interval(&self) -> Option<Duration> {
        match self.inner.rule {
            Rule::Calendar(_) => None,
            Rule::Every(interval) => Some(interval),
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.inner.dialect
    }

    pub(crate) fn zone(&self) -> Option<&TimeZone> {
        self.inner.zone.as_ref()
    }

    /// The text with single spaces and no zone prefix.
    pub(crate) fn expression(&self) -> &str {
        &self.inner.expression
    }
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        Self::parse(text)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.zone().and_then(TimeZone::iana_name) {
            Some(name) => f.pad(&format!("TZ={name} {}", self.expression())),
            None => f.pad(self.expression()),
        }
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron")
            .field("expression", &self.expression())
            .field("dialect", &self.dialect())
            .field("zone", &self.zone().map(describe::zone))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_time_goes_by_the_start_of_the_minute_and_the_hour() {
        let is_fixed_time = |text| Cron::parse(text).unwrap().is_fixed_time();
        for text in ["0 9 * * *", "* 0-59 0/2 * * *", "1,* 9 * * *", "@daily"] {
            assert!(is_fixed_time(text), "{text}");
        }
        for text in ["*/5 9 * * *", "0 ? * * *", "@hourly", "@every 1h"] {
            assert!(!is_fixed_time(text), "{text}");
        }
    }

    #[test]
    fn only_every_has_an_interval() {
        let cron = Cron::parse("TZ=UTC  @every  1s 250ms\n").unwrap();
        assert_eq!(cron.interval(), Some(Duration::from_millis(1250)));
        assert_eq!(cron.expression(), "@every 1s 250ms");
        assert_eq!(Cron::parse("@hourly").unwrap().interval(), None);
    }

    #[test]
    fn only_equal_expressions_share_memory() {
        let parse = |dialect| Cron::parse_with(dialect, "7 7 7 * *").unwrap();
        let (first, second) = (parse(Dialect::Standard), parse(Dialect::Standard));
        assert!(Arc::ptr_eq(&first.inner, &second.inner));
        assert_eq!(parse(Dialect::SecondsFirst).describe(), "At 07:07:07.");
        let offsets = [1, 2].map(|hours| TimeZone::fixed(jiff::tz::offset(hours)));
        for zone in offsets {
            assert_eq!(first.clone().in_zone(zone.clone()).zone(), Some(&zone));
        }
    }

    #[test]
    fn a_parsed_expression_stays_small() {
        assert!(size_of::<Parsed>() <= 72, "{}", size_of::<Parsed>());
    }
}
