//! A pattern in words. It goes by the masks and not the text, so the words hold in every dialect.

use super::days::{Days, LAST, SHORTEST_MONTH};
use super::field::{Field, MONTHS, WEEKDAYS};
use super::mask::values;
use super::pattern::Pattern;

/// Up to this many times of day are spelled out.
const MAX_TIMES: u32 = 6;

/// A sentence with no capital and no full stop.
pub(crate) fn pattern(pattern: &Pattern) -> String {
    let months = (pattern.months != Field::Month.all()).then(|| {
        let name = |month| MONTHS[month as usize - 1].to_owned();
        format!("in {}", list(ranges(numbers(pattern.months), name), "and"))
    });
    let years = ranges(pattern.years.listed(), |year| year.to_string());
    let years = (!years.is_empty()).then(|| format!("in {}", list(years, "and")));
    let parts = [Some(times(pattern)), days(&pattern.days), months, years];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn times(pattern: &Pattern) -> String {
    let Pattern {
        seconds,
        minutes,
        hours,
        ..
    } = *pattern;
    if seconds.is_power_of_two() && minutes.count_ones() * hours.count_ones() <= MAX_TIMES {
        let second = match seconds.trailing_zeros() {
            0 => String::new(),
            second => format!(":{second:02}"),
        };
        let times = values(hours)
            .flat_map(|hour| values(minutes).map(move |minute| (hour, minute)))
            .map(|(hour, minute)| format!("{hour:02}:{minute:02}{second}"));
        return format!("at {}", list(times.collect(), "and"));
    }

    // Each field is told by its rhythm or by its values. Values need to say what they are past.
    let (mut words, is_listed) = match (seconds, rhythm(seconds, "second")) {
        (1, _) => match rhythm(minutes, "minute") {
            Some(rhythm) => (rhythm, false),
            None => (format!("at minute {}", listed(minutes)), true),
        },
        (_, Some(rhythm)) if minutes == Field::Minute.all() => (rhythm, false),
        (_, Some(rhythm)) => (format!("{rhythm} in minute {}", listed(minutes)), true),
        (_, None) if minutes == Field::Minute.all() => {
            let seconds = listed(seconds);
            (format!("at second {seconds} of every minute"), false)
        }
        (_, None) => {
            let (seconds, minutes) = (listed(seconds), listed(minutes));
            (format!("at second {seconds} of minute {minutes}"), true)
        }
    };
    match (hours == Field::Hour.all(), is_listed) {
        (true, true) => words += " past every hour",
        (true, false) => {}
        (false, true) => words += &format!(" past hour {}", listed(hours)),
        (false, false) => words += &format!(", during hour {}", listed(hours)),
    }
    words
}

/// "every 15 minutes", if the values start at zero and are evenly spaced all the way round.
fn rhythm(mask: u64, unit: &str) -> Option<String> {
    let step = values(mask).nth(1).filter(|step| 60 % step == 0)?;
    let is_even = values(mask).eq((0..60).step_by(step as usize));
    is_even.then(|| match step {
        1 => format!("every {unit}"),
        _ => format!("every {step} {unit}s"),
    })
}

/// Where either field will do there is no "and", and where both must match there is an "if".
fn days(days: &Days) -> Option<String> {
    let words = match (days.has_every_month_day(), days.has_every_weekday()) {
        (true, true) => return None,
        (false, true) => month_days(days, "and"),
        (true, false) => weekdays(days, "and"),
        _ if days.either => format!("{} or {}", month_days(days, "or"), weekdays(days, "or")),
        _ => {
            let (month_days, weekdays) = (month_days(days, "and"), weekdays(days, "or"));
            format!("{month_days} (if it is also {weekdays})")
        }
    };
    Some(format!("on {words}"))
}

fn month_days(days: &Days, conjunction: &str) -> String {
    let before_last = |days| match days {
        0 => "the last day of the month".to_owned(),
        1 => "the day before the month's last".to_owned(),
        _ => format!("the day {days} days before the month's last"),
    };
    let plain = ranges(numbers(days.month_days), |day| day.to_string());
    let mut items = Vec::new();
    items.extend((!plain.is_empty()).then(|| format!("day {}", list(plain, conjunction))));
    items.extend(values(days.workdays).map(|day| {
        let may_skip = days.skips_last_sunday && day as u32 >= SHORTEST_MONTH;
        let unless = if may_skip {
            " unless that is a Sunday that ends the month"
        } else {
            ""
        };
        format!("the weekday nearest day {day}{unless}")
    }));
    items.extend(values(days.before_last).map(before_last));
    items.extend(values(days.workdays_before_last).map(|days| match days {
        0 => "the last weekday of the month".to_owned(),
        _ => format!("the weekday nearest {}", before_last(days)),
    }));
    list(items, conjunction)
}

fn weekdays(days: &Days, conjunction: &str) -> String {
    const WEEKS: [&str; LAST as usize + 1] =
        ["first", "second", "third", "fourth", "fifth", "last"];
    let mut items = weekday_names(days.weekdays);
    items.extend(values(days.nth_weekdays).map(|bit| {
        let (week, day) = (WEEKS[bit as usize / 8], WEEKDAYS[bit as usize % 8]);
        format!("the {week} {day} of the month")
    }));
    list(items, conjunction)
}

/// The names in a mask of weekdays, with runs as in "Monday to Friday".
pub(crate) fn weekday_names(mask: u64) -> Vec<String> {
    ranges(numbers(mask), |day| WEEKDAYS[day as usize].to_owned())
}

fn numbers(mask: u64) -> impl Iterator<Item = i16> {
    values(mask).map(i16::from)
}

fn listed(mask: u64) -> String {
    list(ranges(numbers(mask), |value| value.to_string()), "and")
}

/// Names rising values, with three or more in a row as one item.
fn ranges(values: impl Iterator<Item = i16>, name: impl Fn(i16) -> String) -> Vec<String> {
    let values: Vec<_> = values.collect();
    let runs = values.chunk_by(|value, next| value + 1 == *next);
    runs.flat_map(|run| match *run {
        [first, _, .., last] => vec![format!("{} to {}", name(first), name(last))],
        _ => run.iter().map(|&value| name(value)).collect(),
    })
    .collect()
}

/// "a", "a and b", or "a, b, and c".
pub(crate) fn list(items: Vec<String>, conjunction: &str) -> String {
    match items.as_slice() {
        [first, last] => format!("{first} {conjunction} {last}"),
        [rest @ .., last] if !rest.is_empty() => {
            format!("{}, {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}
