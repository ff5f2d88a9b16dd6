//! Every way in which an expression is refused, and the words for it.

use std::error::Error;
use std::fmt;

use super::Dialect;
use super::ambiguity::{Ambiguity, Meaning};
use super::describe::list;
use super::dialect::Numbering;
use super::field::Field;

/// The longest text accepted, in bytes.
pub(super) const MAX_LEN: usize = 1024;

/// Enough of the user's text to recognise it, and little enough for one line of a log.
const MAX_EXCERPT_CHARS: usize = 40;

/// The same for one meaning of an ambiguous text.
const MAX_MEANING_CHARS: usize = 120;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    TooLong { len: usize },
    FieldCount { count: usize, dialect: Dialect },
    Field(Field, Fault, Numbering),
    Ambiguous(Ambiguity, Vec<Meaning>),
    BothDays,
    Shorthand,
    Interval,
    Rate,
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
    LongStep(u32),
    Question,
    WeekStart,
}

impl CronError {
    #[cold]
    pub(super) fn new(kind: Kind, value: &str) -> Self {
        let excerpt = excerpt(value);
        Self(Box::new(Details { kind, excerpt }))
    }
}

/// The start of a user's text, to quote in an error.
pub(crate) fn excerpt(text: &str) -> String {
    shortened(text, MAX_EXCERPT_CHARS)
}

fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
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
            Kind::FieldCount { count, dialect } => {
                let plural = if count == 1 { "" } else { "s" };
                let layout = dialect.syntax().layout_help;
                write!(
                    f,
                    "invalid cron expression {value:?}: {count} field{plural}; allowed are {layout}"
                )
            }
            Kind::Field(field, fault, numbering) => {
                let (name, allowed) = field_words(field, numbering);
                let fault = fault_words(field, fault);
                write!(
                    f,
                    "invalid cron {name} {value:?}: {fault}; allowed are {allowed}, with * , - /"
                )
            }
            Kind::Ambiguous(ambiguity, ref meanings) => {
                let (cause, remedy) = ambiguity_words(ambiguity);
                write!(f, "ambiguous cron expression {value:?}: {cause}")?;
                for (dialects, words) in meanings {
                    let names = dialects.iter().map(|dialect| format!("{dialect:?}"));
                    let names = list(names.collect(), "and");
                    let words = shortened(words, MAX_MEANING_CHARS);
                    write!(f, "; under {names} it runs {words}")?;
                }
                write!(f, "; name its dialect, or {remedy}")
            }
            Kind::BothDays => write!(
                f,
                "invalid cron expression {value:?}: it restricts both the day of month and the \
                 weekday; allowed in this dialect is one of them, with ? for the other"
            ),
            Kind::Rate => write!(
                f,
                "invalid cron rate {value:?}: allowed is a whole number of minutes, hours or days \
                 above zero that ends by the year 9999, such as rate(5 minutes)"
            ),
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
fn field_words(field: Field, numbering: Numbering) -> (&'static str, &'static str) {
    match field {
        Field::Second => ("second", "0-59"),
        Field::Minute => ("minute", "0-59"),
        Field::Hour => ("hour", "0-23"),
        Field::Day => ("day of month", "L, L-1 to L-30, LW, 1W-31W and 1-31"),
        Field::Month => ("month", "1-12 and JAN-DEC"),
        Field::Weekday if numbering == Numbering::FromOne => (
            "weekday",
            "<day>L, <day>#1 to <day>#5, 1-7 from Sunday and SUN-SAT",
        ),
        Field::Weekday => ("weekday", "<day>L, <day>#1 to <day>#5, 0-7 and SUN-SAT"),
        Field::Year => ("year", "1970-2199"),
    }
}

fn fault_words(field: Field, fault: Fault) -> String {
    match fault {
        Fault::Malformed => "not understood",
        Fault::EmptyItem => "the list has an empty item",
        Fault::OutOfRange => "out of range",
        Fault::Backwards => "the range runs backwards, so write it as two",
        Fault::Step => "a step is a whole number from 1",
        Fault::Question => "? belongs in a day field, so the fields may be in another order",
        Fault::WeekStart => {
            "Spring counts this step in a week from Monday to Sunday, and tokio-cron-scheduler in \
             one from Sunday to Saturday, so list the days by name"
        }
        Fault::LongStep(step) => {
            let (unit, cycle) = match field {
                Field::Second => ('s', "minute"),
                Field::Minute => ('m', "hour"),
                _ => ('h', "day"),
            };
            return format!(
                "a step starts over every {cycle}, so this one matches a single value; for an \
                 even spacing write @every {step}{unit}"
            );
        }
    }
    .to_owned()
}

/// What schedulers disagree on, and how to write around it.
fn ambiguity_words(ambiguity: Ambiguity) -> (&'static str, &'static str) {
    match ambiguity {
        Ambiguity::Question => (
            "it has ? outside the day fields, as AWS text with no wrapper does",
            "write cron(...) for AWS and * otherwise",
        ),
        Ambiguity::BothDays => (
            "some schedulers run when either day field matches, and others when both do",
            "restrict one day field only",
        ),
        Ambiguity::LateWorkday => (
            "schedulers differ on W in a month that ends on a Sunday",
            "write LW for the last weekday",
        ),
        Ambiguity::WeekdayNumber => (
            "Sunday is 0 to some schedulers and 1 to others",
            "write the weekdays by name",
        ),
    }
}
