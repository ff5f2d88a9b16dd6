//! A schedule in words.

use std::time::Duration;

use jiff::fmt::friendly::{Designator, Spacing, SpanPrinter};
use jiff::tz::TimeZone;

use super::calendar::Calendar;
use super::days::items;
use super::field::{Field, values};

/// Describes the masks and not the text, so that the words hold in every dialect.
pub(super) fn calendar(calendar: &Calendar, time_zone: Option<&TimeZone>) -> String {
    let time = [
        time_field(Field::Second, calendar.seconds),
        time_field(Field::Minute, calendar.minutes),
        time_field(Field::Hour, calendar.hours.into()),
    ];
    let months = items(calendar.months.into(), "").join(",");
    let cron = calendar.days.fields.to_croner(&time.join(" "), &months);
    let words = cron.describe().replacen("At every", "Every", 1);
    match time_zone {
        Some(time_zone) => format!("{} ({}).", words.trim_end_matches('.'), zone(time_zone)),
        None => words,
    }
}

pub(super) fn interval(interval: Duration) -> String {
    let printer = SpanPrinter::new()
        .designator(Designator::Verbose)
        .spacing(Spacing::BetweenUnitsAndDesignators);
    format!("Every {}.", printer.unsigned_duration_to_string(&interval))
}

pub(super) fn zone(zone: &TimeZone) -> String {
    match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.to_owned(),
        (None, Ok(offset)) => format!("UTC{offset}"),
        (None, Err(_)) => "unnamed time zone".to_owned(),
    }
}

/// croner says "every 15 minutes" only of a field that is written with a step.
fn time_field(field: Field, mask: u64) -> String {
    match values(mask).nth(1) {
        Some(step) if mask == field.every(step) => format!("*/{step}"),
        _ => items(mask, "").join(","),
    }
}
