//! Compares `Cron` with a model that watches the clock minute by minute.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use fastrand::Rng;
use tickwheel::jiff::civil::{Date, DateTime};
use tickwheel::jiff::tz::{TimeZone, TimeZoneDatabase};
use tickwheel::jiff::{SignedDuration, Timestamp};
use tickwheel::{Cron, Dialect};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const DIALECTS: [Dialect; 7] = [
    Dialect::Standard,
    Dialect::SecondsFirst,
    Dialect::Celery,
    Dialect::Quartz,
    Dialect::Spring,
    Dialect::Aws,
    Dialect::CronCrate,
];
const MONTHS: [&str; 12] = [
    "jan", "February", "MAR", "april", "May", "jun", "JUL", "august", "Sep", "oct", "NOV", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "MON", "Tuesday", "wed", "THURSDAY", "Fri", "sat"];

/// What the clock shows at each minute from `start`.
fn clock(zone: &TimeZone, start: Timestamp, hours: usize) -> Vec<(Timestamp, DateTime)> {
    iter::successors(Some(start), |now| now.checked_add(MINUTE).ok())
        .map(|now| (now, zone.to_datetime(now)))
        .take(hours * 60)
        .collect()
}

/// The runs after the clock's first minute. A fixed-time job deals with each civil minute once,
/// as soon as the clock has reached it. Any other runs when the clock shows a match.
fn model_runs(
    clock: &[(Timestamp, DateTime)],
    fixed_time: bool,
    matches: impl Fn(DateTime) -> bool,
) -> Vec<Timestamp> {
    let mut reached = clock[0].1;
    let mut runs = Vec::new();
    for &(now, shown) in &clock[1..] {
        let mut due = !fixed_time && matches(shown);
        while fixed_time && reached < shown {
            reached += MINUTE;
            due |= matches(reached);
        }
        runs.extend(due.then_some(now));
    }
    runs
}

#[track_caller]
fn assert_next(cron: &Cron, zone: &TimeZone, after: Timestamp, runs: &[Timestamp], end: Timestamp) {
    let expected = runs.get(runs.partition_point(|&run| run <= after)).copied();
    let after = after.to_zoned_datetime(zone.clone());
    let next = cron.next_after(&after).map(|run| run.timestamp());
    assert_eq!(
        next.filter(|&run| run <= end),
        expected,
        "{cron:?} after {after}"
    );
}

/// One change for each combination of old offset, new offset and local time of day.
pub fn kinds_of_change() -> Vec<(TimeZone, Timestamp)> {
    let since: Timestamp = "2015-01-01T00:00Z".parse().unwrap();
    let until: Timestamp = "2045-01-01T00:00Z".parse().unwrap();
    let database = TimeZoneDatabase::bundled();
    let mut kinds = BTreeMap::new();
    for name in database.available() {
        let zone = database.get(name.as_str()).unwrap();
        for change in zone
            .following(since)
            .take_while(|change| change.timestamp() < until)
        {
            let at = change.timestamp();
            let old = zone.to_offset(at - MINUTE);
            let kind = (
                old.seconds(),
                change.offset().seconds(),
                old.to_datetime(at).time(),
            );
            kinds.entry(kind).or_insert_with(|| (zone.clone(), at));
        }
    }
    for shift in [1800, -1800, 3600, -3600, 7200, -7200] {
        assert!(kinds.keys().any(|(old, new, _)| new - old == shift));
    }
    assert!(
        kinds
            .keys()
            .any(|(old, new, time)| new > old && time.hour() == 0)
    );
    kinds.into_values().collect()
}

#[test]
fn every_kind_of_clock_change_since_2015() {
    for (zone, at) in kinds_of_change() {
        let clock = clock(&zone, at - MINUTE * 60 * 5, 32);
        let end = clock[clock.len() - 1].0;
        let check = |text: &str, fixed_time, matches: &dyn Fn(DateTime) -> bool| {
            let cron = Cron::parse(text).unwrap();
            let runs = model_runs(&clock, fixed_time, matches);
            let around = (-16..=16).map(|quarters| at + MINUTE * 15 * quarters);
            for after in around.chain(runs.iter().copied().take(40)) {
                assert_next(&cron, &zone, after, &runs, end);
                assert_next(
                    &cron,
                    &zone,
                    after - SignedDuration::from_millis(1),
                    &runs,
                    end,
                );
            }
        };

        check("*/15 * * * *", false, &|t| t.minute() % 15 == 0);
        check("10 */2 * * *", false, &|t| {
            t.minute() == 10 && t.hour() % 2 == 0
        });
        check("0-59/20 0-23 * * *", false, &|t| t.minute() % 20 == 0);
        check("0-59/20 0-11,13-23 * * *", true, &|t| {
            t.minute() % 20 == 0 && t.hour() != 12
        });

        // Times at the edges of the change and inside it, by the old offset and by the new.
        let offsets = [zone.to_offset(at - MINUTE), zone.to_offset(at)];
        for offset in offsets {
            for minutes in [-1, 0, 20] {
                let time = offset.to_datetime(at + MINUTE * minutes);
                let (minute, hour, day) = (time.minute(), time.hour(), time.day());
                check(&format!("{minute} {hour} * * *"), true, &|t| {
                    t.time() == time.time()
                });
                check(&format!("{minute} {hour} {day} * *"), true, &|t| t == time);
                check(&format!("*/20 {hour} {day} * *"), false, &|t| {
                    t.minute() % 20 == 0 && t.hour() == hour && t.day() == day
                });
            }
        }
    }
}

/// A random field, and the values that it stands for.
fn field(rng: &mut Rng, min: i8, max: i8, names: &[&str], wraps: bool) -> (String, BTreeSet<i8>) {
    let mut items = Vec::new();
    let mut values = BTreeSet::new();
    for _ in 0..rng.usize(1..=2) {
        let (mut a, mut b) = (rng.i8(min..=max), rng.i8(min..=max));
        if a > b && !wraps {
            (a, b) = (b, a);
        }
        let [a_text, b_text] = [a, b].map(|value| match names.get((value - min) as usize) {
            Some(name) if rng.bool() => name.to_string(),
            _ => value.to_string(),
        });
        let step = rng.usize(1..=max as usize + 1);
        let (text, first, last, step) = match rng.u8(0..7) {
            0 | 1 if items.is_empty() => ("*".to_owned(), min, max, 1),
            2 => (format!("*/{step}"), min, max, step),
            3 => (format!("{a_text}/{step}"), a, max, step),
            4 => (format!("{a_text}-{b_text}"), a, b, 1),
            5 => (format!("{a_text}-{b_text}/{step}"), a, b, step),
            _ => (a_text, a, a, 1),
        };
        let cycle = (min..=max).cycle().skip_while(|&value| value != first);
        values.extend(
            cycle
                .take_while(|&value| value != last)
                .chain([last])
                .step_by(step),
        );
        items.push(text);
    }
    (items.join(","), values)
}

type DateTest = Box<dyn Fn(Date) -> bool>;

fn weekday(date: Date) -> i8 {
    date.weekday().to_sunday_zero_offset()
}

/// The Monday to Friday in the month of `date` that is closest to its day `day`.
fn nearest_workday(date: Date, day: i8) -> Option<i8> {
    date.with().day(day).build().ok()?;
    (1..=date.days_in_month())
        .filter(|&other| (1..=5).contains(&weekday(date.with().day(other).build().unwrap())))
        .min_by_key(|other| (other - day).abs())
}

fn day_field(rng: &mut Rng, wraps: bool) -> (String, DateTest) {
    let (text, days) = field(rng, 1, 31, &[], wraps);
    let (day, back) = (rng.i8(1..=31), rng.i8(0..=30));
    let (special, test): (String, DateTest) = match rng.u8(0..12) {
        3 => (
            format!("L-{back}"),
            Box::new(move |d| d.day() + back == d.days_in_month()),
        ),
        4 => (
            format!("L-{back}W"),
            Box::new(move |d| nearest_workday(d, d.days_in_month() - back) == Some(d.day())),
        ),
        0 => ("L".into(), Box::new(|d| d == d.last_of_month())),
        1 => (
            "LW".into(),
            Box::new(|d| nearest_workday(d, d.days_in_month()) == Some(d.day())),
        ),
        2 => (
            format!("{day}W"),
            Box::new(move |d| nearest_workday(d, day) == Some(d.day())),
        ),
        _ => return (text, Box::new(move |d| days.contains(&d.day()))),
    };
    if rng.bool() {
        return (special, test);
    }
    (
        format!("{text},{special}"),
        Box::new(move |d| days.contains(&d.day()) || test(d)),
    )
}

/// `sunday` is Sunday's first number.
fn weekday_field(rng: &mut Rng, wraps: bool, sunday: i8) -> (String, DateTest) {
    let (text, days) = field(rng, sunday, sunday + 6, &WEEKDAYS, wraps);
    let (day, nth) = (rng.i8(sunday..=7), rng.i8(1..=5));
    let is_nth = move |d: Date, nth| {
        weekday(d) == (day - sunday) % 7 && d.nth_weekday_of_month(nth, d.weekday()).ok() == Some(d)
    };
    match rng.u8(0..8) {
        0 => (format!("{day}L"), Box::new(move |d| is_nth(d, -1))),
        1 => (format!("{day}#{nth}"), Box::new(move |d| is_nth(d, nth))),
        _ => (
            text,
            Box::new(move |d| days.contains(&(weekday(d) + sunday))),
        ),
    }
}

fn year_field(rng: &mut Rng) -> (String, DateTest) {
    let (first, step) = (rng.i16(1970..=2100), rng.i16(1..4));
    let last = rng.i16(first..=2199);
    let (text, last) = match rng.u8(0..4) {
        0 => (format!("{first}-{last}/{step}"), last),
        1 => (format!("{first}/{step}"), 2199),
        _ => return ("*".into(), Box::new(|_| true)),
    };
    let test = move |d: Date| (first..=last).contains(&d.year()) && (d.year() - first) % step == 0;
    (text, Box::new(test))
}

/// A random expression, and its meaning worked out without the parser.
pub struct Sample {
    pub dialect: Dialect,
    pub text: String,
    pub minutes: BTreeSet<i8>,
    pub hours: BTreeSet<i8>,
    pub on_date: DateTest,
    pub fixed_time: bool,
}

pub fn sample(rng: &mut Rng) -> Sample {
    use Dialect::*;

    let dialect = rng.choice(DIALECTS).unwrap();
    let wraps = matches!(dialect, Celery | Quartz | Spring | Aws);
    let sunday = matches!(dialect, Quartz | Aws | CronCrate).into();
    let (minute, minutes) = field(rng, 0, 59, &[], wraps);
    let (hour, hours) = field(rng, 0, 23, &[], wraps);
    let (month, months) = field(rng, 1, 12, &MONTHS, wraps);
    let mut days = [day_field(rng, wraps), weekday_field(rng, wraps, sunday)];
    // Spring's steps with no end have a test of their own.
    let is_open_step = |item: &str| item.contains('/') && !item.contains('-');
    while dialect == Spring && days[1].0.split(',').any(is_open_step) {
        days[1] = weekday_field(rng, wraps, sunday);
    }
    // So has its `W` at the end of a month.
    let is_late_workday = |item: &str| matches!(item, "28W" | "29W" | "30W" | "31W");
    while dialect == Spring && days[0].0.split(',').any(is_late_workday) {
        days[0] = day_field(rng, wraps);
    }
    if matches!(dialect, Quartz | Aws) {
        days[rng.usize(..2)] = ("?".into(), Box::new(|_| true));
    }
    let [(day, on_day), (week, on_weekday)] = days;
    let (year, in_year) = match dialect {
        Standard | SecondsFirst | Celery => (String::new(), Box::new(|_| true) as DateTest),
        _ => year_field(rng),
    };
    let fields = format!("{minute} {hour} {day} {month} {week} {year}");
    let either = matches!(dialect, Standard | SecondsFirst)
        && !day.starts_with('*')
        && !week.starts_with('*');
    Sample {
        dialect,
        text: match dialect {
            Aws if rng.bool() => format!("cron({fields})"),
            Standard | Celery | Aws => fields,
            _ => format!("0 {fields}"),
        },
        fixed_time: !minute.starts_with('*') && !hour.starts_with('*') && hours.len() < 24,
        minutes,
        hours,
        on_date: Box::new(move |date| {
            in_year(date)
                && months.contains(&date.month())
                && match either {
                    true => on_day(date) || on_weekday(date),
                    false => on_day(date) && on_weekday(date),
                }
        }),
    }
}

#[test]
fn random_expressions_agree_with_a_search_by_the_minute() {
    let mut rng = Rng::with_seed(1);
    let changes = kinds_of_change();
    let mut runs_checked = 0;
    for _ in 0..1000 {
        let sample = sample(&mut rng);
        let Ok(cron) = Cron::parse_with(sample.dialect, &sample.text) else {
            assert_never_fires(&sample);
            continue;
        };
        let (zone, at) = rng.choice(&changes).unwrap();
        let clock = clock(zone, *at - MINUTE * rng.i32(1..1440), 48);
        let runs = model_runs(&clock, sample.fixed_time, |time| {
            sample.minutes.contains(&time.minute())
                && sample.hours.contains(&time.hour())
                && (sample.on_date)(time.date())
        });
        let random = iter::repeat_with(|| {
            rng.choice(&clock).unwrap().0 + SignedDuration::from_millis(rng.i64(0..60_000))
        });
        for after in random.take(20).chain(runs.iter().copied().take(20)) {
            assert_next(&cron, zone, after, &runs, clock[clock.len() - 1].0);
        }
        runs_checked += runs.len().min(20);
    }
    assert!(runs_checked > 2000, "only {runs_checked} runs");
}

#[test]
fn random_expressions_agree_with_a_search_by_the_day() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1500 {
        let sample = sample(&mut rng);
        let Ok(cron) = Cron::parse_with(sample.dialect, &sample.text) else {
            assert_never_fires(&sample);
            continue;
        };
        let mut last = Date::new(rng.i16(1900..2200), rng.i8(1..=12), rng.i8(1..=28)).unwrap();
        let (hour, minute) = (
            sample.hours.first().unwrap(),
            sample.minutes.first().unwrap(),
        );
        for date in days_after(last)
            .filter(|&date| (sample.on_date)(date))
            .take(5)
        {
            let after = last.at(23, 59, 0, 0).in_tz("UTC").unwrap();
            let next = cron.next_after(&after).unwrap().datetime();
            assert_eq!(
                next,
                date.at(*hour, *minute, 0, 0),
                "{cron:?} after {after}"
            );
            last = date;
        }
    }
}

/// Up to well after the last year that a field can name.
fn days_after(date: Date) -> impl Iterator<Item = Date> {
    iter::successors(date.tomorrow().ok(), |date| date.tomorrow().ok())
        .take_while(|date| date.year() < 2300)
}

fn assert_never_fires(sample: &Sample) {
    let mut cycle = days_after(Date::constant(1969, 12, 31));
    assert_eq!(
        cycle.find(|&date| (sample.on_date)(date)),
        None,
        "{}",
        sample.text
    );
}

#[test]
fn damaged_text_is_refused_or_makes_a_sound_schedule() {
    let mut rng = Rng::with_seed(3);
    let noise: Vec<char> = "0123456789*?,-/#LlWw@=() \t\n\0\u{a0}\u{feff}é٣"
        .chars()
        .collect();
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..5000 {
        let Sample { dialect, text, .. } = sample(&mut rng);
        let prefix = rng
            .choice(["", "", "TZ=Australia/Lord_Howe ", "*/7 "])
            .unwrap();
        let mut text: Vec<char> = prefix.chars().chain(text.chars()).collect();
        for _ in 0..rng.u8(1..=2) {
            let at = rng.usize(..text.len());
            text.splice(at..at + rng.usize(0..=1), rng.choice(&noise).copied());
        }
        match Cron::parse_with(dialect, &String::from_iter(text)) {
            Ok(cron) => {
                let again = Cron::parse_with(dialect, &cron.to_string()).unwrap();
                assert_eq!(again.describe(), cron.describe());
                let after = Timestamp::from_millisecond(rng.i64(-1 << 42..1 << 43)).unwrap();
                let after = after.in_tz("UTC").unwrap();
                let next = cron.next_after(&after);
                assert!(
                    next.as_ref().is_none_or(|next| next > after),
                    "{cron:?} after {after}"
                );
                assert_eq!(again.next_after(&after), next);
                accepted += 1;
            }
            Err(error) => {
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                refused += 1;
            }
        }
    }
    assert!(accepted > 200 && refused > 200, "{accepted} and {refused}");
}
