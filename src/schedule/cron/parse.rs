//! From text to a rule: white space, the zone prefix, shorthands and the order of the fields.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::calendar::Calendar;
use super::days::{DayFields, Days};
use super::error::{CronError, Kind, MAX_LEN};
use super::field::{self, Field};
use super::{Dialect, Parsed, Rule, zone};

const SHORTHANDS: [(&str, [&str; 6]); 7] = [
    ("@yearly", ["0", "0", "0", "1", "1", "*"]),
    ("@annually", ["0", "0", "0", "1", "1", "*"]),
    ("@monthly", ["0", "0", "0", "1", "*", "*"]),
    ("@weekly", ["0", "0", "0", "*", "*", "0"]),
    ("@daily", ["0", "0", "0", "*", "*", "*"]),
    ("@midnight", ["0", "0", "0", "*", "*", "*"]),
    ("@hourly", ["0", "0", "*", "*", "*", "*"]),
];

/// The start of 2025. Whether a zone skips every run is judged from here, and not from the
/// clock, so that the same text always gets the same answer.
const CURRENT_RULES: Timestamp = Timestamp::constant(1_735_689_600, 0);

pub(super) fn parse(dialect: Dialect, text: &str) -> Result<Parsed, CronError> {
    if text.len() > MAX_LEN {
        return Err(CronError::new(Kind::TooLong { len: text.len() }, text));
    }
    let text = text.trim_matches(|c| is_blank(c) || matches!(c, '\r' | '\n'));
    let (zone, text) = split_zone(text)?;
    let expression = single_spaced(text);

    let rule = if expression.starts_with('@') {
        shorthand(&expression, dialect)?
    } else {
        Rule::Calendar(calendar(six_fields(&expression, dialect)?, dialect)?)
    };
    if let (Rule::Calendar(calendar), Some(zone)) = (&rule, &zone)
        && !calendar.fixed_time
        && zone::next_run(calendar, zone, CURRENT_RULES).is_none()
    {
        return Err(CronError::new(Kind::AlwaysSkipped, &expression));
    }
    Ok(Parsed {
        rule,
        zone,
        expression,
        dialect,
    })
}

/// Includes the no-break spaces and the byte-order mark that come along with pasted text. A line
/// break is not blank: two lines are not one expression.
fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\u{a0}' | '\u{202f}' | '\u{feff}')
}

fn single_spaced(text: &str) -> Box<str> {
    let mut clean = String::with_capacity(text.len());
    for word in text.split(is_blank).filter(|word| !word.is_empty()) {
        if !clean.is_empty() {
            clean.push(' ');
        }
        clean.push_str(word);
    }
    clean.into_boxed_str()
}

fn split_zone(text: &str) -> Result<(Option<TimeZone>, &str), CronError> {
    let after_prefix = |prefix: &str| {
        let (head, rest) = text.split_at_checked(prefix.len())?;
        head.eq_ignore_ascii_case(prefix).then_some(rest)
    };
    let Some(rest) = after_prefix("TZ=").or_else(|| after_prefix("CRON_TZ=")) else {
        return Ok((None, text));
    };
    let (name, rest) = rest.split_once(is_blank).unwrap_or((rest, ""));
    let zone = zone::by_name(name).ok_or_else(|| CronError::new(Kind::Zone, name))?;
    Ok((Some(zone), rest))
}

fn shorthand(expression: &str, dialect: Dialect) -> Result<Rule, CronError> {
    let (word, rest) = expression.split_once(' ').unwrap_or((expression, ""));
    if word.eq_ignore_ascii_case("@every") {
        let interval = interval(rest).ok_or_else(|| CronError::new(Kind::Interval, rest))?;
        return Ok(Rule::Every(interval));
    }
    let (_, fields) = SHORTHANDS
        .iter()
        .find(|(name, _)| expression.eq_ignore_ascii_case(name))
        .ok_or_else(|| CronError::new(Kind::Shorthand, expression))?;
    calendar(*fields, dialect).map(Rule::Calendar)
}

fn interval(text: &str) -> Option<Duration> {
    let interval: SignedDuration = text.parse().ok()?;
    let can_fire = interval.is_positive() && CURRENT_RULES.checked_add(interval).is_ok();
    can_fire.then(|| interval.unsigned_abs())
}

/// Splits the fields, and fills in the one that the dialect lets the user leave out.
fn six_fields(expression: &str, dialect: Dialect) -> Result<[&str; 6], CronError> {
    let mut fields = [""; 6];
    let mut found = 0;
    for word in expression.split_terminator([' ']) {
        if let Some(field) = fields.get_mut(found) {
            *field = word;
        }
        found += 1;
    }
    let [a, b, c, d, e, _] = fields;
    match (found, dialect) {
        (5, Dialect::Standard | Dialect::Celery) => Ok(["0", a, b, c, d, e]),
        (5, Dialect::SecondsFirst) => Ok([a, b, c, d, e, "*"]),
        (6, Dialect::Standard | Dialect::SecondsFirst) => Ok(fields),
        _ => Err(CronError::new(
            Kind::FieldCount { found, dialect },
            expression,
        )),
    }
}

fn calendar(fields: [&str; 6], dialect: Dialect) -> Result<Calendar, CronError> {
    let [second, minute, hour, day, month, weekday] = fields;
    let seconds = Field::Second.read(second, dialect)?;
    let minutes = Field::Minute.read(minute, dialect)?;
    let hours = Field::Hour.read(hour, dialect)?;
    let month_days = field::month_days(day, dialect)?;
    let months = Field::Month.read(month, dialect)?;
    let weekdays = field::weekdays(weekday, dialect)?;

    // Vixie cron looks at the first character only, and crontabs rely on that.
    let is_wildcard = |field: &str| field.starts_with(['*', '?']);
    let both = dialect == Dialect::Celery || is_wildcard(day) || is_wildcard(weekday);
    let days = Days::shared(DayFields {
        month_days,
        weekdays,
        both,
    });
    if !days.occur_in(months) {
        return Err(CronError::new(Kind::NoSuchDate, &fields[3..].join(" ")));
    }
    Ok(Calendar {
        seconds,
        minutes,
        hours: hours as u32,
        months: months as u16,
        days,
        fixed_time: !is_wildcard(minute) && !is_wildcard(hour),
    })
}
