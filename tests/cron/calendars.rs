//! Spans and calendars, against a model that goes through the days one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use fastrand::Rng;
use tickwheel::jiff::civil::{Date, DateTime, Weekday, date};
use tickwheel::jiff::tz::TimeZone;
use tickwheel::jiff::{SignedDuration, Span, Timestamp, ToSpan, ZonedDateTime};
use tickwheel::{Calendar, Cron, Roll, Schedule};

use crate::model::{kinds_of_change, sample};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

fn at(text: &str) -> ZonedDateTime {
    text.parse().unwrap()
}

fn slots(schedule: &Schedule, after: &str, count: usize, format: &str) -> String {
    let slots = schedule.upcoming(&at(after)).take(count);
    Vec::from_iter(slots.map(|slot| slot.strftime(format).to_string())).join(" ")
}

#[test]
fn the_day_of_the_start_comes_back_after_a_short_month() {
    let monthly = Schedule::every_span(1.month(), at("2027-12-31T09:00[Europe/Berlin]"));
    assert_eq!(
        slots(&monthly, "2020-01-01[UTC]", 5, "%m-%dT%H"),
        "12-31T09 01-31T09 02-29T09 03-31T09 04-30T09"
    );
    let yearly = Schedule::every_span(1.year(), at("2028-02-29[UTC]"));
    assert_eq!(
        slots(&yearly, "2030-06-01[UTC]", 2, "%F"),
        "2031-02-28 2032-02-29"
    );
    assert_eq!(yearly.upcoming(&at("9997-06-01[UTC]")).count(), 2);
}

#[test]
fn a_span_meets_clock_changes_as_a_fixed_time_does() {
    let daily = Schedule::every_span(1.day(), at("2027-01-01T02:30[Europe/Berlin]"));
    let two = |after| slots(&daily, after, 2, "%d/%R%z");
    assert_eq!(two("2027-03-28[UTC]"), "28/03:00+0200 29/02:30+0200");
    assert_eq!(two("2027-10-31[UTC]"), "31/02:30+0200 01/02:30+0100");

    let late = Schedule::every_span(1.day(), at("2027-10-31T02:30+01:00[Europe/Berlin]"));
    for schedule in [late.to_string().parse().unwrap(), late] {
        for after in ["2027-10-01[UTC]", "2027-10-31T00:45[UTC]"] {
            assert_eq!(
                slots(&schedule, after, 2, "%d/%R%z"),
                "31/02:30+0100 01/02:30+0100"
            );
        }
    }
}

#[test]
fn a_slot_on_a_closed_day_is_dropped_or_moved() {
    let bank = Calendar::weekdays().without([date(2027, 5, 31)]);
    let month_ends = |roll| {
        let schedule = Schedule::cron("0 9 L * *").unwrap().on(bank.clone(), roll);
        slots(&schedule, "2027-04-01[UTC]", 4, "%m-%d")
    };
    assert_eq!(month_ends(Roll::Back), "04-30 05-28 06-30 07-30");
    assert_eq!(month_ends(Roll::Forward), "04-30 06-01 06-30 08-02");
    assert_eq!(month_ends(Roll::Skip), "04-30 06-30 08-31 09-30");
}

#[test]
fn the_day_is_that_of_the_schedules_zone() {
    let schedule = Schedule::cron("TZ=Pacific/Auckland 0 6 * * *").unwrap();
    let schedule = schedule.on(Calendar::weekdays(), Roll::Skip);
    assert_eq!(slots(&schedule, "2027-06-02[UTC]", 3, "%a"), "Thu Fri Mon");
}

#[test]
fn slots_end_where_no_open_day_is_left() {
    let only = Calendar::week([]).with([date(2030, 1, 5), date(2030, 3, 1)]);
    let daily = Schedule::cron("0 9 * * *").unwrap();
    let odd = Schedule::every_span(25.hours(), at("2029-01-01T09:00[UTC]"));
    for roll in [Roll::Skip, Roll::Back, Roll::Forward] {
        let schedule = daily.clone().on(only.clone(), roll);
        assert_eq!(
            slots(&schedule, "2027-01-01[UTC]", 9, "%F"),
            "2030-01-05 2030-03-01"
        );
        let slots = odd
            .clone()
            .on(only.clone(), roll)
            .upcoming(&at("2027-01-01[UTC]"));
        assert_eq!(slots.count(), if roll == Roll::Skip { 2 } else { 48 });
    }
    let saturdays = Schedule::cron("0 9 * * SAT").unwrap();
    let never = saturdays.on(Calendar::weekdays(), Roll::Skip);
    assert_eq!(never.upcoming(&at("2027-01-01[UTC]")).next(), None);
}

#[test]
fn what_cannot_work_is_refused() {
    let days = || date(2030, 1, 1).series(1.day());
    let on = |text: &str, calendar| Schedule::cron(text).unwrap().try_on(calendar, Roll::Skip);
    let most = on("@daily", Calendar::every_day().without(days().take(10_000))).unwrap();
    assert_eq!(slots(&most, "2030-01-01[UTC]", 1, "%F"), "2057-05-19");
    assert_eq!(
        most.to_string().parse::<Schedule>().unwrap().to_string(),
        most.to_string()
    );

    let closed = Calendar::week([])
        .with(days().take(1))
        .without(days().take(1));
    for (text, calendar, reason) in [
        (
            "@daily",
            Calendar::weekdays().with(days().take(10_001)),
            "10,000",
        ),
        ("@daily", Calendar::weekdays().without(days()), "10,000"),
        ("@daily", closed, "no open day"),
        ("@every 1h", Calendar::weekdays(), "needs a cron expression"),
    ] {
        let error = on(text, calendar).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
#[should_panic(expected = "no open day")]
fn on_panics_where_try_on_fails() {
    let _ = Schedule::cron("@daily")
        .unwrap()
        .on(Calendar::week([]), Roll::Back);
}

#[test]
#[should_panic(expected = "above zero")]
fn a_span_must_be_above_zero() {
    Schedule::every_span(Span::new(), at("2030-01-01[UTC]"));
}

/// Clock changes, each in the zone that its name will be read back as.
fn places() -> Vec<(TimeZone, Timestamp)> {
    let by_name = |zone: TimeZone| TimeZone::get(zone.iana_name().unwrap()).unwrap_or(zone);
    Vec::from_iter(
        kinds_of_change()
            .into_iter()
            .map(|(zone, at)| (by_name(zone), at)),
    )
}

/// A random calendar around `day`, and the days within 100 of it that are open.
fn calendar(rng: &mut Rng, day: Date) -> (Calendar, BTreeSet<Date>) {
    let mut week = Vec::from_iter(Weekday::Monday.cycle_forward().take(7));
    rng.shuffle(&mut week);
    week.truncate(rng.usize(1..=7));
    let days = (day - 100.days()).series(1.day()).take(201);
    let mut open = BTreeSet::from_iter(days.filter(|day| week.contains(&day.weekday())));
    let mut calendar = Calendar::week(week);
    for _ in 0..rng.u8(0..6) {
        let first = day + rng.i32(-25..20).days();
        let days = Vec::from_iter(first.series(1.day()).take(rng.usize(1..9)));
        if rng.u8(0..3) == 0 {
            open.extend(&days);
            calendar = calendar.with(days);
        } else {
            open.retain(|day| !days.contains(day));
            calendar = calendar.without(days);
        }
    }
    (calendar, open)
}

/// The instants at which `slot` runs, found by watching the clock from shortly before it.
fn instants(slot: DateTime, zone: &TimeZone, fixed_time: bool) -> Vec<Timestamp> {
    let found = zone.to_ambiguous_timestamp(slot);
    if !found.is_ambiguous() {
        return vec![found.unambiguous().unwrap()];
    }
    let minutes = found.earlier().unwrap().series(1.minute()).take(26 * 60);
    let mut clock = minutes.map(|now| (now, zone.to_datetime(now)));
    match fixed_time {
        true => vec![clock.find(|(_, shown)| *shown >= slot).unwrap().0],
        false => Vec::from_iter(
            clock
                .filter(|(_, shown)| *shown == slot)
                .map(|(now, _)| now),
        ),
    }
}

/// Compares the 40 days around `middle`, with and without a calendar. `civil` has the slots of at
/// least the 160 days around it. Returns how many were compared.
fn compare(
    rng: &mut Rng,
    schedule: Schedule,
    civil: &[DateTime],
    fixed_time: bool,
    middle: &ZonedDateTime,
) -> usize {
    let (calendar, open) = calendar(rng, middle.date());
    let roll = rng
        .choice([
            None,
            Some(Roll::Skip),
            Some(Roll::Back),
            Some(Roll::Forward),
        ])
        .unwrap();
    let schedule = roll.iter().fold(schedule, |schedule, &roll| {
        schedule.on(calendar.clone(), roll)
    });
    let lands_on = |day: Date| match roll {
        None => Some(day),
        Some(Roll::Skip) => open.get(&day).copied(),
        Some(Roll::Back) => open.range(..=day).next_back().copied(),
        Some(Roll::Forward) => open.range(day..).next().copied(),
    };
    let (from, until) = (middle - 20.days(), middle + 20.days());
    let expected: BTreeSet<_> = (civil.iter())
        .filter_map(|slot| Some(lands_on(slot.date())?.to_datetime(slot.time())))
        .flat_map(|slot| instants(slot, middle.time_zone(), fixed_time))
        .filter(|&run| from.timestamp() < run && run <= until.timestamp())
        .collect();

    let again: Schedule = schedule.to_string().parse().unwrap();
    assert_eq!(again.to_string(), schedule.to_string());
    let found = again.upcoming(&from).take_while(|slot| *slot <= until);
    let found = Vec::from_iter(found.map(|slot| slot.timestamp()));
    assert_eq!(
        found,
        Vec::from_iter(expected.clone()),
        "{schedule} from {from}"
    );
    for _ in 0..5 {
        let after = &from + MINUTE * rng.i32(0..40 * 1440) + SignedDuration::from_nanos(1);
        let next = schedule
            .upcoming(&after)
            .next()
            .filter(|slot| *slot <= until);
        let expected = expected.range(after.timestamp()..).next().copied();
        assert_eq!(
            next.map(|slot| slot.timestamp()),
            expected,
            "{schedule} after {after}"
        );
    }
    found.len()
}

/// The day `months` after `start`, or the last of that month.
fn months_after(start: Date, months: i32) -> Date {
    let month = i32::from(start.month()) - 1 + months;
    let first = date(
        start.year() + (month / 12) as i16,
        (month % 12) as i8 + 1,
        1,
    );
    let days = first
        .series(1.day())
        .take_while(|day| day.month() == first.month());
    days.take(start.day() as usize).last().unwrap()
}

#[test]
fn random_spans_agree_with_the_model() {
    let mut rng = Rng::with_seed(4);
    let mut places = places();
    let leap_day = at("2028-02-29T12:00[Europe/London]");
    places.extend(iter::repeat_n(
        (leap_day.time_zone().clone(), leap_day.timestamp()),
        30,
    ));
    let mut compared = 0;
    for _ in 0..400 {
        let (zone, change) = rng.choice(&places).unwrap();
        let middle = change.to_zoned_datetime(zone.clone());
        let (months, days, minutes) = match rng.u8(0..5) {
            0 | 1 => (rng.choice([1, 1, 1, 2, 3, 12]).unwrap(), 0, 0),
            2 => (rng.i32(0..2), rng.i32(1..16), 0),
            3 => (0, 1, 0),
            _ => (0, rng.i32(0..3), rng.i32(200..900)),
        };
        // Starts near the time of the change, and often at the end of a month.
        let near = middle.datetime() + MINUTE * 15 * rng.i32(-8..8);
        let day = near.date() - rng.i32(-10..if months > 0 { 1500 } else { 100 }).days();
        let day = if rng.bool() { day.last_of_month() } else { day };
        let start = zone
            .to_zoned_datetime(day.to_datetime(near.time()))
            .unwrap();

        let nth = |n: i32| {
            let day = months_after(start.date(), months * n).to_datetime(start.time());
            day + MINUTE * n * (days * 1440 + minutes)
        };
        let end = middle.datetime() + 80.days();
        let civil = Vec::from_iter((0..).map(nth).take_while(|slot| *slot < end));
        let span = months.months().days(days).minutes(minutes);
        let schedule = Schedule::every_span(span, start.clone());
        compared += compare(&mut rng, schedule, &civil, true, &middle);
    }
    assert!(compared > 3000, "only {compared} slots");
}

#[test]
fn random_crons_on_calendars_agree_with_the_model() {
    let mut rng = Rng::with_seed(5);
    let changes = places();
    let mut compared = BTreeMap::new();
    for _ in 0..700 {
        let sample = sample(&mut rng);
        let cron = Cron::parse_with(sample.dialect, &sample.text);
        let (Ok(cron), ..=30) = (cron, sample.hours.len() * sample.minutes.len()) else {
            continue;
        };
        let (zone, change) = rng.choice(&changes).unwrap();
        let middle = change.to_zoned_datetime(zone.clone());
        let mut civil = Vec::new();
        let days = (middle.date() - 80.days()).series(1.day()).take(160);
        for day in days.filter(|&day| (sample.on_date)(day)) {
            for &hour in &sample.hours {
                civil.extend(
                    sample
                        .minutes
                        .iter()
                        .map(|&minute| day.at(hour, minute, 0, 0)),
                );
            }
        }
        if !civil.is_empty() {
            let schedule = cron.in_zone(zone.clone()).into();
            *compared.entry(sample.fixed_time).or_insert(0) +=
                compare(&mut rng, schedule, &civil, sample.fixed_time, &middle);
        }
    }
    assert!(
        compared[&true] > 500 && compared[&false] > 500,
        "{compared:?}"
    );
}
