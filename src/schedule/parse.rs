//! Reads the text that `text` writes, and the forms of it that people type.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::Date;
use jiff::fmt::friendly::SpanParser;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZoneDatabase;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

use super::cron::{Reading, single_spaced, weekday_list};
use super::{Calendar, Roll, Schedule, ScheduleError};
use crate::{Cron, Dialect};

/// Room for a calendar with as many dates as it may have.
const MAX_LEN: usize = 256 * 1024;

type Result<T> = std::result::Result<T, ScheduleError>;

/// Reads [what `Display` writes](Schedule#text), or a bare cron expression.
///
/// ```
/// use tickwheel::Schedule;
///
/// let schedule: Schedule = "TZ=Asia/Tokyo 0 9 * * MON".parse()?;
/// assert_eq!(schedule.to_string(), "cron TZ=Asia/Tokyo 0 9 * * MON");
/// # Ok::<(), tickwheel::ScheduleError>(())
/// ```
impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Schedule> {
        if text.len() > MAX_LEN {
            return Err(ScheduleError::invalid(
                "schedule",
                text,
                "it is over 256 KiB long",
            ));
        }
        let text = single_spaced(text);
        let Some((base, days)) = split_at_word(&text, "on") else {
            return without_calendar(&text);
        };
        let schedule = without_calendar(base)?;
        let (calendar, roll) = calendar(days)?;
        schedule.try_on(calendar, roll)
    }
}

/// The text before and after the first `word`, which may be in any case.
fn split_at_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    text.match_indices(' ').find_map(|(at, _)| {
        let (first, rest) = first_word(&text[at + 1..]);
        first
            .eq_ignore_ascii_case(word)
            .then(|| (&text[..at], rest))
    })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn without_calendar(text: &str) -> Result<Schedule> {
    let (word, rest) = first_word(text);
    match word.to_ascii_lowercase().as_str() {
        "every" => match split_at_word(rest, "from") {
            Some((span, start)) => every_span(span, start),
            None => period(rest).map(Schedule::every),
        },
        "delay" => period(rest).map(Schedule::fixed_delay),
        "after" => length(rest).map(Schedule::after),
        "once" => once(rest),
        word => match reading(word) {
            Some(reading) => Ok(Cron::read(reading, rest)?.into()),
            None if is_keyword_like(word) => Err(ScheduleError::invalid(
                "schedule",
                text,
                "allowed is a cron expression, or text that starts with every, delay, after, \
                 once, cron, cron-seconds-first, cron-celery, cron-quartz, cron-spring, cron-aws \
                 or cron-crate",
            )),
            None => Ok(Cron::parse(text)?.into()),
        },
    }
}

/// No cron expression starts with such a word.
fn is_keyword_like(word: &str) -> bool {
    let starts_with_letter = word.starts_with(char::is_alphabetic);
    word.is_empty() || (starts_with_letter && !word.contains(['=', '(']))
}

fn reading(keyword: &str) -> Option<Reading> {
    let (keyword, v1) = keyword
        .strip_suffix("-v1")
        .map_or((keyword, false), |rest| (rest, true));
    let mut dialects = Dialect::ALL.into_iter();
    let dialect = dialects.find(|dialect| dialect.keyword() == keyword)?;
    Some(Reading { dialect, v1 })
}

fn period(text: &str) -> Result<Duration> {
    match length(text)? {
        Duration::ZERO => Err(ScheduleError::invalid(
            "period",
            text,
            "it must be above zero",
        )),
        period => Ok(period),
    }
}

fn length(text: &str) -> Result<Duration> {
    elapsed(&text.to_ascii_lowercase()).ok_or_else(|| {
        let allowed = "allowed is elapsed time in d, h, m, s, ms, us or ns, such as 1h 30m; weeks, \
                       months and years need a start, as in every 2w from \
                       2030-01-07T09:00[Europe/Berlin]";
        ScheduleError::invalid("length", text, allowed)
    })
}

/// jiff leaves days out of elapsed time. Here they are 24 hours.
fn elapsed(text: &str) -> Option<Duration> {
    let hours_and_less = |text: &str| match SpanParser::new().parse_unsigned_duration(text) {
        Ok(length) => Some(length),
        // ISO 8601, as in `PT90S`.
        Err(_) => text.parse::<SignedDuration>().ok()?.try_into().ok(),
    };
    let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let mut units = ["days", "day", "d"].into_iter();
    let Some(rest) = units.find_map(|unit| rest.trim_start().strip_prefix(unit)) else {
        return hours_and_less(text);
    };
    let days = Duration::from_secs(count.parse::<u64>().ok()?.checked_mul(86_400)?);
    match rest.trim_start_matches([',', ' ']) {
        "" => Some(days),
        rest => days.checked_add(hours_and_less(rest)?),
    }
}

fn once(text: &str) -> Result<Schedule> {
    let time = match text.ends_with(']') {
        true => zoned(text).map(|time| time.timestamp()),
        false => text.parse::<Timestamp>().ok(),
    };
    let allowed = "allowed is a time with an offset or a zone, such as 2030-01-01T09:00Z or \
                   2030-01-01T09:00[Europe/Berlin]";
    (time.map(Schedule::once)).ok_or_else(|| ScheduleError::invalid("time", text, allowed))
}

fn every_span(span: &str, start: &str) -> Result<Schedule> {
    let start = zoned(start).ok_or_else(|| {
        let allowed =
            "allowed is a time with an IANA zone, such as 2030-01-07T09:00[Europe/Berlin]";
        ScheduleError::invalid("start", start, allowed)
    })?;
    (span.to_ascii_lowercase().parse::<Span>().ok())
        .and_then(|span| Schedule::try_every_span(span, &start))
        .ok_or_else(|| {
            let allowed = "allowed is a length above zero in y, mo, w, d, h, m or s, such as 2w";
            ScheduleError::invalid("span", span, allowed)
        })
}

/// Looks for the zone where `zone::by_name` does.
fn zoned(text: &str) -> Option<ZonedDateTime> {
    let in_bundle =
        || DateTimeParser::new().parse_zoned_datetime_with(&TimeZoneDatabase::bundled(), text);
    text.parse().or_else(|_| in_bundle()).ok()
}

/// Reads `MON-FRI without 2030-12-24,2030-12-31 with 2030-12-21 roll back`.
fn calendar(text: &str) -> Result<(Calendar, Roll)> {
    let text = text.replace(", ", ",").to_ascii_lowercase();
    let (week, mut rest) = first_word(&text);
    let mask = if week == "none" {
        Some(0)
    } else {
        weekday_list(week)
    };
    let mut calendar = mask.map(Calendar::of_week).ok_or_else(|| {
        let allowed = "allowed are weekdays such as MON-FRI or SUN-THU,SAT, or none";
        ScheduleError::invalid("working week", week, allowed)
    })?;
    let mut roll = Roll::Skip;
    while !rest.is_empty() {
        let (word, after_word) = first_word(rest);
        let (value, after_value) = first_word(after_word);
        match (word, value, after_value) {
            ("without", ..) => calendar = calendar.without(dates(value)?),
            ("with", ..) => calendar = calendar.with(dates(value)?),
            ("roll", "skip", "") => {}
            ("roll", "back", "") => roll = Roll::Back,
            ("roll", "forward", "") => roll = Roll::Forward,
            _ => {
                let allowed = "allowed after the working week are without <dates> and with \
                               <dates>, and last roll back, roll forward or roll skip";
                return Err(ScheduleError::invalid("calendar", rest, allowed));
            }
        }
        rest = after_value;
    }
    Ok((calendar, roll))
}

fn dates(list: &str) -> Result<Vec<Date>> {
    let allowed = "allowed are dates such as 2030-12-24, with commas between them";
    let date =
        |text: &str| (text.parse()).map_err(|_| ScheduleError::invalid("date", text, allowed));
    list.split(',').map(date).collect()
}
