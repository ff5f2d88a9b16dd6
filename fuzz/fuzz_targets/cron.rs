//! Any text is either refused in one short line, or makes a schedule that moves forward and
//! round-trips.

#![no_main]

use std::error::Error;

use libfuzzer_sys::fuzz_target;
use tickwheel::jiff::Timestamp;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::{Cron, Dialect, Schedule};

const DIALECTS: [Dialect; 7] = [
    Dialect::Standard,
    Dialect::SecondsFirst,
    Dialect::Celery,
    Dialect::Quartz,
    Dialect::Spring,
    Dialect::Aws,
    Dialect::CronCrate,
];

fuzz_target!(|text: &str| {
    for dialect in DIALECTS {
        match Cron::parse_with(dialect, text) {
            Ok(cron) => check_cron(dialect, cron),
            Err(error) => check_error(error),
        }
    }
    match text.parse() {
        Ok(schedule) => check_schedule(&schedule),
        Err(error) => check_error(error),
    }
});

fn check_error(error: impl Error) {
    let message = error.to_string();
    assert!(message.len() < 1200 && !message.contains(char::is_control));
}

fn check_cron(dialect: Dialect, cron: Cron) {
    let again = Cron::parse_with(dialect, &cron.to_string()).unwrap();
    assert_eq!(again.to_string(), cron.to_string());
    assert_eq!(again.describe(), cron.describe());

    // What is accepted fires at some time.
    let first = Timestamp::MIN.to_zoned_datetime(TimeZone::UTC);
    assert!(cron.next_after(&first).is_some());
    check_schedule(&cron.into());
}

fn check_schedule(schedule: &Schedule) {
    let again: Schedule = schedule.to_string().parse().unwrap();
    assert_eq!(again.to_string(), schedule.to_string());
    assert_eq!(again.describe(), schedule.describe());

    let today = Timestamp::constant(1_800_000_000, 0);
    for time in [Timestamp::MIN, today, Timestamp::MAX] {
        let after = time.to_zoned_datetime(TimeZone::UTC);
        let slots = Vec::from_iter(schedule.upcoming(&after).take(2));
        assert_eq!(slots, Vec::from_iter(again.upcoming(&after).take(2)));
        assert!(
            [&after]
                .into_iter()
                .chain(&slots)
                .is_sorted_by(|a, b| a < b)
        );
    }
}
