//! From text to a rule: white space, the zone prefix, wrappers, shorthands and the order of the
//! fields.

use std::borrow::Cow;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::days::{Days, SHORTEST_MONTH};
use super::dialect::{DayRule, Reading, Syntax};
use super::error::{CronError, Kind, MAX_LEN};
use super::expression::{Expression, Rule};
use super::field::{self, Field};
use super::pattern::Pattern;
use super::{Cron, Dialect, ambiguity};
use crate::schedule::{civil, zone};

const SHORTHANDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * SUN"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// The start of 2025. Whether a zone skips every run is judged from here, and not from the
/// clock, so that the same text always gets the same answer.
const CURRENT_RULES: Timestamp = Timestamp::constant(1_735_689_600, 0);

pub(super) fn parse(reading: Reading, text: &str) -> Result<Cron, CronError> {
    if text.len() > MAX_LEN {
        return Err(CronError::new(Kind::TooLong { len: text.len() }, text));
    }
    let text = single_spaced(text);
    let (zone, text) = split_zone(&text)?;
    let expression = Expression::shared(reading, text, || rule(reading, text))?;
    if let Some(zone) = &zone
        && let Rule::Pattern(pattern) = expression.rule()
        && is_always_skipped(&pattern, zone)
    {
        return Err(CronError::new(Kind::AlwaysSkipped, text));
    }
    Ok(Cron { expression, zone })
}

fn is_always_skipped(pattern: &Pattern, zone: &TimeZone) -> bool {
    // Years that have passed are no mistake in the text.
    let since = match pattern.years.listed().next() {
        Some(_) => Timestamp::MIN,
        None => CURRENT_RULES,
    };
    !pattern.fixed_time && civil::next_run(pattern, zone, since).is_none()
}

/// Trims the text, and leaves one space between its words.
///
/// Blanks include the no-break spaces and the byte-order mark that come along with pasted text. A
/// line break inside the text is not blank: two lines are not one expression.
pub(crate) fn single_spaced(text: &str) -> Cow<'_, str> {
    let is_blank = |c| matches!(c, ' ' | '\t' | '\u{a0}' | '\u{202f}' | '\u{feff}');
    let text = text.trim_matches(|c| is_blank(c) || matches!(c, '\r' | '\n'));
    let is_clean = |pair: &[u8]| pair[0].is_ascii() && pair[0] != b'\t' && pair != b"  ";
    if text.as_bytes().windows(2).all(is_clean) {
        return text.into();
    }
    let words: Vec<_> = text.split(is_blank).filter(|w| !w.is_empty()).collect();
    words.join(" ").into()
}

/// The text after `prefix`, which may be in any case.
fn after_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn split_zone(text: &str) -> Result<(Option<TimeZone>, &str), CronError> {
    let Some(rest) = after_prefix(text, "TZ=").or_else(|| after_prefix(text, "CRON_TZ=")) else {
        return Ok((None, text));
    };
    let (name, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let zone = zone::by_name(name).ok_or_else(|| CronError::new(Kind::Zone, name))?;
    Ok((Some(zone), rest))
}

fn rule(reading: Reading, text: &str) -> Result<Rule, CronError> {
    if text.starts_with('@') {
        return shorthand(text);
    }
    if reading.dialect.syntax().aws_wrappers {
        let inside = |opening| {
            Some(
                after_prefix(text, opening)?
                    .strip_suffix(')')?
                    .trim_matches(' '),
            )
        };
        if let Some(fields) = inside("cron(") {
            return pattern(Dialect::Aws.into(), fields).map(Rule::Pattern);
        }
        if let Some(text) = inside("rate(") {
            let rate = rate(text).ok_or_else(|| CronError::new(Kind::Rate, text))?;
            return Ok(Rule::Every(rate));
        }
    }
    pattern(reading, text).map(Rule::Pattern)
}

fn shorthand(text: &str) -> Result<Rule, CronError> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    if word.eq_ignore_ascii_case("@every") {
        let interval = rest.parse().ok().and_then(interval);
        return (interval.map(Rule::Every)).ok_or_else(|| CronError::new(Kind::Interval, rest));
    }
    let (_, fields) = SHORTHANDS
        .iter()
        .find(|(name, _)| text.eq_ignore_ascii_case(name))
        .ok_or_else(|| CronError::new(Kind::Shorthand, text))?;
    pattern(Dialect::Standard.into(), fields).map(Rule::Pattern)
}

/// Reads the `5 minutes` of `rate(5 minutes)`.
fn rate(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_once(' ')?;
    let unit = unit.strip_suffix(['s', 'S']).unwrap_or(unit);
    let (_, minutes) = [("minute", 1), ("hour", 60), ("day", 24 * 60)]
        .into_iter()
        .find(|(name, _)| unit.eq_ignore_ascii_case(name))?;
    let count = i64::from(field::number(count)?);
    interval(SignedDuration::from_mins(count * minutes))
}

fn interval(length: SignedDuration) -> Option<Duration> {
    let can_fire = length.is_positive() && CURRENT_RULES.checked_add(length).is_ok();
    can_fire.then(|| length.unsigned_abs())
}

/// The fields of an expression, with those that its dialect lets the user leave out filled in.
pub(super) struct Fields<'a> {
    /// Second, minute, hour, day of month, month, weekday and year.
    pub(super) texts: [&'a str; 7],
    /// How many the user wrote.
    pub(super) count: usize,
}

impl<'a> Fields<'a> {
    fn split(dialect: Dialect, text: &'a str) -> Result<Fields<'a>, CronError> {
        let mut texts = ["*"; 7];
        let mut count = 0;
        for word in text.split_terminator([' ']) {
            if let Some(field) = texts.get_mut(count) {
                *field = word;
            }
            count += 1;
        }
        let mut layouts = dialect.syntax().layouts.iter();
        let (_, has_seconds) = layouts
            .find(|(allowed, _)| *allowed == count)
            .ok_or_else(|| CronError::new(Kind::FieldCount { count, dialect }, text))?;
        if !has_seconds {
            texts.rotate_right(1);
            texts[0] = "0";
        }
        Ok(Fields { texts, count })
    }
}

/// Vixie cron looks at the first character only, and crontabs rely on that.
pub(super) fn is_wildcard(field: &str) -> bool {
    field.starts_with(['*', '?'])
}

pub(super) fn pattern(reading: Reading, text: &str) -> Result<Pattern, CronError> {
    let fields = Fields::split(reading.dialect, text)?;
    if reading == Dialect::Standard.into() {
        ambiguity::check(&fields, text)?;
    }
    let mut syntax: Syntax = *reading.dialect.syntax();
    syntax.long_steps |= reading.v1;
    let syntax = &syntax;

    let [second, minute, hour, day, month, weekday, year] = fields.texts;
    let seconds = Field::Second.read(second, syntax)?;
    let minutes = Field::Minute.read(minute, syntax)?;
    let hours = Field::Hour.read(hour, syntax)?;
    let mut days = Days::default();
    field::month_days(day, syntax, &mut days)?;
    let months = Field::Month.read(month, syntax)?;
    field::weekdays(weekday, syntax, &mut days)?;
    let years = field::years(year, syntax)?;

    if syntax.days == DayRule::One && !days.has_every_month_day() && !days.has_every_weekday() {
        return Err(CronError::new(Kind::BothDays, text));
    }
    days.either = syntax.days == DayRule::Either && !is_wildcard(day) && !is_wildcard(weekday);
    days.skips_last_sunday = syntax.skips_last_sunday && days.workdays >> SHORTEST_MONTH != 0;
    let is_every_hour = hours == Field::Hour.all() && !reading.v1;
    let pattern = Pattern {
        seconds,
        minutes,
        hours,
        days: days.simplified(),
        months,
        years,
        fixed_time: !is_wildcard(minute) && !is_wildcard(hour) && !is_every_hour,
    };
    if !pattern.matches_some_date() {
        let dates = &fields.texts[3..if year == "*" { 6 } else { 7 }];
        return Err(CronError::new(Kind::NoSuchDate, &dates.join(" ")));
    }
    Ok(pattern)
}
