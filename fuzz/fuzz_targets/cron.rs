//! Any text is either refused in one short line, or makes a schedule that fires and round-trips.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tickwheel::jiff::Timestamp;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::{Cron, Dialect};

fuzz_target!(|text: &str| {
    for dialect in [Dialect::Standard, Dialect::SecondsFirst, Dialect::Celery] {
        match Cron::parse_with(dialect, text) {
            Ok(cron) => check(dialect, &cron),
            Err(error) => {
                let message = error.to_string();
                assert!(message.len() < 700 && !message.contains(char::is_control));
            }
        }
    }
});

fn check(dialect: Dialect, cron: &Cron) {
    let again = Cron::parse_with(dialect, &cron.to_string()).unwrap();
    assert_eq!(again.to_string(), cron.to_string());
    assert_eq!(again.describe(), cron.describe());

    for time in [Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX] {
        let after = time.to_zoned_datetime(TimeZone::UTC);
        let next = cron.next_after(&after);
        assert_eq!(next, again.next_after(&after));
        match next {
            Some(next) => assert!(next > after),
            None => assert_eq!(time, Timestamp::MAX),
        }
    }
}
