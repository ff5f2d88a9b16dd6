//! The values of options. Each error is a phrase for clap to show after the value.

use std::time::Duration;

use tickwheel::Missed;
use tickwheel::jiff::tz::{TimeZone, TimeZoneDatabase};
use tickwheel::jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};

type Result<T> = std::result::Result<T, &'static str>;

pub fn zone(name: &str) -> Result<TimeZone> {
    if name.eq_ignore_ascii_case("local") {
        return Ok(TimeZone::system());
    }
    TimeZone::get(name)
        .or_else(|_| TimeZoneDatabase::bundled().get(name))
        .map_err(|_| "expected an IANA name such as Europe/Berlin, or local")
}

pub fn time(text: &str) -> Result<Timestamp> {
    let zoned = text.parse::<ZonedDateTime>().map(|time| time.timestamp());
    zoned.or_else(|_| text.parse()).map_err(|_| {
        "expected a time with an offset or a zone, such as 2030-01-01T09:00Z or \
         2030-01-01T09:00[Europe/Berlin]"
    })
}

/// A day is 24 hours.
pub fn length(text: &str) -> Result<Duration> {
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| "expected a length of time such as 30s, 1h30m or 2d")
}

/// `10/s` or `100/5m`.
pub fn rate(text: &str) -> Result<(u32, Duration)> {
    let read = || {
        let (count, per) = text.split_once('/')?;
        let per = length(per.trim()).or_else(|_| length(&format!("1{}", per.trim())));
        Some((count.trim().parse().ok()?, per.ok()?))
    };
    read()
        .filter(|&(count, per)| count > 0 && !per.is_zero())
        .ok_or("expected a count and a length of time above zero, such as 10/s or 100/5m, or none")
}

pub fn missed(text: &str) -> Result<Missed> {
    match (text, text.strip_prefix("skip-after=")) {
        ("run-once", _) => Ok(Missed::RunOnce),
        ("run-all", _) => Ok(Missed::RunAll),
        (_, Some(grace)) => length(grace).map(Missed::SkipAfter),
        _ => Err("expected run-once, run-all, or skip-after= and a length of time"),
    }
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn json(text: &str) -> std::result::Result<serde_json::Value, String> {
    serde_json::from_str(text)
        .map_err(|why| format!("expected JSON, with strings in double quotes: {why}"))
}
