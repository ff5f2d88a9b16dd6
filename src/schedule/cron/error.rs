//! Every way in which an expression is refused, and the words for it.

use std::error::Error;
use std::fmt;

use super::Dialect;
use super::field::Field;

/// The longest text accepted, in bytes.
pub(super) const MAX_LEN: usize = 1024;

/// Enough of the user's text to recognise it, and little enough for one line of a log.
const MAX_EXCERPT_CHARS: usize = 40;

/// The reason why a cron expression was refused.
///
/// The message names the field, the value and what is allowed. It quotes the input escaped and
/// shortened, so it is safe to log.
///
/// # Examples
///
/// ```
/// let error = tickwheel::Cron::parse("0 24 * * *").unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r#"invalid cron hour "24": out of range; allowed are 0-23, with * , - /"#,
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CronError(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: Kind,
    excerpt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    TooLong { len: usize },
    FieldCount { found: usize, dialect: Dialect },
    Field(Field, Fault),
    Shorthand,
    Interval,
    Zone,
    NoSuchDate,
    AlwaysSkipped,
}

/// What is wrong with one item of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Malformed,
    EmptyItem,
    OutOfRange,
    Backwards,
    Step,
}

impl CronError {
    #[cold]
    pub(super) fn new(kind: Kind, value: &str) -> Self {
        let excerpt = match value.char_indices().nth(MAX_EXCERPT_CHARS) {
            Some((end, _)) => format!("{}...", &value[..end]),
            None => value.to_owned(),
        };
        Self(Box::new(Details { kind, excerpt }))
    }
}

impl fmt::Display for CronError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = &self.0.excerpt;
        match self.0.kind {
            Kind::TooLong { len } => write!(
                f,
                "invalid cron expression {value:?}: {len} bytes long; allowed are {MAX_LEN}"
            ),
            Kind::FieldCount { found, dialect } => {
                let plural = if found == 1 { "" } else { "s" };
                let layout = match dialect {
                    Dialect::Standard => "5 or 6: [second] minute hour day-of-month month weekday",
                    Dialect::SecondsFirst => {
                        "5 or 6: second minute hour day-of-month month [weekday]"
                    }
                    Dialect::Celery => "5: minute hour day-of-month month weekday",
                };
                write!(
                    f,
                    "invalid cron expression {value:?}: {found} field{plural}; allowed are {layout}"
                )
            }
            Kind::Field(field, fault) => {
                let (name, allowed) = field_words(field);
                let fault = match fault {
                    Fault::Malformed => "not understood",
                    Fault::EmptyItem => "the list has an empty item",
                    Fault::OutOfRange => "out of range",
                    Fault::Backwards => "the range runs backwards, so write it as two",
                    Fault::Step => "a step is a whole number from 1",
                };
                write!(
                    f,
                    "invalid cron {name} {value:?}: {fault}; allowed are {allowed}, with * , - /"
                )
            }
            Kind::Shorthand => write!(
                f,
                "invalid cron shorthand {value:?}: allowed are @yearly, @annually, @monthly, \
                 @weekly, @daily, @midnight, @hourly and @every <interval>"
            ),
            Kind::Interval => write!(
                f,
                "invalid cron @every interval {value:?}: allowed is a length above zero that ends \
                 by the year 9999, in h, m, s, ms, us or ns, such as 1h30m"
            ),
            Kind::Zone => write!(
                f,
                "invalid cron time zone {value:?}: allowed are IANA names, such as Europe/Berlin \
                 or UTC"
            ),
            Kind::NoSuchDate => write!(
                f,
                "cron expression never fires: no date matches the day of month, month and \
                 weekday {value:?}"
            ),
            Kind::AlwaysSkipped => write!(
                f,
                "cron expression never fires: daylight saving in its time zone skips every time \
                 that matches {value:?}"
            ),
        }
    }
}

impl Error for CronError {}

/// A field's name and its values.
fn field_words(field: Field) -> (&'static str, &'static str) {
    match field {
        Field::Second => ("second", "0-59"),
        Field::Minute => ("minute", "0-59"),
        Field::Hour => ("hour", "0-23"),
        Field::Day => ("day of month", "L, LW, 1W-31W and 1-31"),
        Field::Month => ("month", "1-12 and JAN-DEC"),
        Field::Weekday => ("weekday", "<day>L, <day>#1 to <day>#5, 0-7 and SUN-SAT"),
    }
}
