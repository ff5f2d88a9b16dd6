//! Cron expressions. Nothing here reads a clock: time is an argument.
//!
//! `parse` splits the text as its `dialect` says, and `field` reads each part into a `mask`.
//! Together those are a `pattern`, which finds the next civil time, asking `days` which days of a
//! month match. An `expression` keeps a pattern small.

mod ambiguity;
mod days;
pub(super) mod describe;
mod dialect;
mod error;
mod expression;
mod field;
mod mask;
mod parse;
mod pattern;

use std::str::FromStr;
use std::{fmt, iter};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub use self::dialect::Dialect;
pub(super) use self::dialect::Reading;
pub use self::error::CronError;
pub(super) use self::error::excerpt;
pub(super) use self::expression::{Expression, Rule};
pub(super) use self::field::WEEKDAYS;
pub(super) use self::parse::single_spaced;
pub(super) use self::pattern::Pattern;
use super::{Schedule, civil, zone};

/// A parsed cron expression, with an optional time zone.
///
/// ```text
/// [TZ=zone] [second] minute hour day-of-month month weekday [year]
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
/// `?`, and the hour field leaves out some hour. A fixed time that the clocks skip runs at the end of the gap, and one that they repeat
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
    pub(super) expression: Expression,
    pub(super) zone: Option<TimeZone>,
}

impl Cron {
    /// Parses an expression in the [`Standard`](Dialect::Standard) dialect.
    ///
    /// # Errors
    ///
    /// Fails if the text is malformed or longer than 1 KiB, names an unknown time zone, can
    /// never fire, like `0 0 30 2 *`, or means different things to different schedulers.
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
        Self::read(dialect.into(), text)
    }

    pub(super) fn read(reading: Reading, text: &str) -> Result<Self, CronError> {
        parse::parse(reading, text)
    }

    /// Reads the expression in `zone`, in place of any zone that it had.
    #[must_use]
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self {
            zone: Some(zone),
            ..self
        }
    }

    /// Returns the first run strictly after `after`.
    ///
    /// The expression is read, and the answer given, in the cron's own zone if it has one, and
    /// otherwise in the zone of `after`. For `@every` the answer is one interval after `after`.
    ///
    /// Returns `None` if no run is left: after its last year or the year 9999, or if daylight
    /// saving in this zone skips every time that matches.
    pub fn next_after(&self, after: &ZonedDateTime) -> Option<ZonedDateTime> {
        let zone = self.zone.as_ref().unwrap_or(after.time_zone());
        let next = self.expression.next_run(zone, after.timestamp())?;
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
        Schedule::from(self.clone()).describe()
    }
}

impl Expression {
    /// The first run strictly after `after`.
    pub(super) fn next_run(&self, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
        match self.rule() {
            Rule::Pattern(pattern) => civil::next_run(&pattern, zone, after),
            Rule::Every(interval) => after.checked_add(interval).ok(),
        }
    }
}

/// Reads a list of weekdays such as `MON-THU,SAT`, to a mask in which Sunday is bit 0.
pub(super) fn weekday_list(text: &str) -> Option<u8> {
    let mask = field::Field::Weekday.read(text, Dialect::Celery.syntax());
    mask.ok().map(|mask| mask as u8)
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        Self::parse(text)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.expression.text();
        match self.zone.as_ref().and_then(TimeZone::iana_name) {
            Some(name) => f.pad(&format!("TZ={name} {text}")),
            None => f.pad(text),
        }
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron")
            .field("expression", &self.expression.text())
            .field("dialect", &self.expression.reading().dialect)
            .field("zone", &self.zone.as_ref().map(zone::label))
            .finish()
    }
}
