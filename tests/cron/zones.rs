//! Which zone applies, clock changes, and the ends of time.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tickwheel::Cron;
use tickwheel::jiff::tz::{Offset, TimeZone};
use tickwheel::jiff::{Timestamp, ZonedDateTime};

#[track_caller]
fn assert_runs(text: &str, after: &str, expected: &[&str]) {
    let runs = Cron::parse(text).unwrap().upcoming(&after.parse().unwrap());
    let runs = runs.map(|run| run.strftime("%F %R%:z").to_string());
    assert_eq!(runs.take(expected.len()).collect::<Vec<_>>(), expected);
}

#[test]
fn the_crons_own_zone_wins_over_the_arguments() {
    let after = "2027-06-01T00:00[America/Lima]";
    assert_runs("0 9 * * *", after, &["2027-06-01 09:00-05:00"]);
    assert_runs(
        "TZ=Asia/Kathmandu 0 9 * * *",
        after,
        &["2027-06-02 09:00+05:45"],
    );

    let cron = Cron::parse("TZ=Asia/Kathmandu 0 9 * * *").unwrap();
    let next = cron
        .in_zone(TimeZone::UTC)
        .next_after(&after.parse().unwrap());
    assert_eq!(next.unwrap().to_string(), "2027-06-01T09:00:00+00:00[UTC]");
}

#[test]
fn a_daily_job_keeps_its_local_time_all_year() {
    let mut last: ZonedDateTime = "2026-12-31T12:00[Europe/Berlin]".parse().unwrap();
    for run in Cron::parse("0 10 * * *").unwrap().upcoming(&last).take(365) {
        assert_eq!(
            run.datetime(),
            last.date().tomorrow().unwrap().at(10, 0, 0, 0)
        );
        last = run;
    }
    assert_eq!(last.date().to_string(), "2027-12-31");
}

#[test]
fn fixed_times_in_a_gap_run_once_at_its_end() {
    let after = "2027-03-14T00:00[America/New_York]";
    let end = "2027-03-14 03:00-04:00";
    assert_runs("30 2 * * *", after, &[end, "2027-03-15 02:30-04:00"]);
    assert_runs("0,30 2,3 * * *", after, &[end, "2027-03-14 03:30-04:00"]);
    assert_runs(
        "30 2 * * *",
        "2027-03-14T01:59:59.5[America/New_York]",
        &[end],
    );
}

#[test]
fn a_fixed_time_in_a_repeated_hour_runs_on_the_first_pass() {
    let next_day = "2027-11-08 01:30-05:00";
    let after = "2027-11-07T00:00[America/New_York]";
    assert_runs("30 1 * * *", after, &["2027-11-07 01:30-04:00", next_day]);

    let second_pass = "2027-11-07T01:10-05:00[America/New_York]";
    assert_runs("30 1 * * *", second_pass, &[next_day]);
    assert_runs("* 0-59 1,2 * * *", second_pass, &["2027-11-07 02:00-05:00"]);
}

#[test]
fn wildcard_jobs_follow_the_clock() {
    assert_runs(
        "30 * * * *",
        "2027-11-07T01:00-04:00[America/New_York]",
        &[
            "2027-11-07 01:30-04:00",
            "2027-11-07 01:30-05:00",
            "2027-11-07 02:30-05:00",
        ],
    );
    assert_runs(
        "*/30 2 * * *",
        "2027-03-14T00:00[America/New_York]",
        &["2027-03-15 02:00-04:00"],
    );
    // The second pass comes before next year's match.
    assert_runs(
        "*/30 1 7 11 *",
        "2027-11-07T01:45-04:00[America/New_York]",
        &[
            "2027-11-07 01:00-05:00",
            "2027-11-07 01:30-05:00",
            "2028-11-07 01:00-05:00",
        ],
    );
}

#[test]
fn a_day_that_never_was() {
    let after = "2011-12-29T13:00[Pacific/Apia]";
    assert_runs(
        "0 12 * * *",
        after,
        &["2011-12-31 00:00+14:00", "2011-12-31 12:00+14:00"],
    );
    assert_runs("*/30 12 * * *", after, &["2011-12-31 12:00+14:00"]);
}

#[test]
fn an_interval_ignores_clock_changes() {
    let after = "2027-03-27T12:00[Europe/Berlin]";
    assert_runs("@every 24h", after, &["2027-03-28 13:00+02:00"]);
}

#[test]
fn the_rarest_date_is_found() {
    let after = "2088-03-01T00:00[Europe/Berlin]";
    assert_runs("0 0 * 2 SUN#5", after, &["2128-02-29 00:00+01:00"]);
    assert_runs("* 0 * 2 SUN#5", after, &["2128-02-29 00:00+01:00"]);
}

#[test]
fn a_zone_that_skips_every_match_leaves_no_run() {
    let cron = Cron::parse("* 2 * MAR SUNL").unwrap();
    let after = "2027-01-01T00:00[Europe/Paris]".parse().unwrap();
    assert_eq!(cron.next_after(&after), None);
}

#[test]
fn a_fraction_of_a_second_rounds_up_on_both_sides_of_1970() {
    let cron = Cron::parse("* * * * * *").unwrap();
    for (millis, second) in [(-1500, -1), (-1000, 0), (-1, 0), (0, 1), (999, 1)] {
        let after = Timestamp::from_millisecond(millis).unwrap();
        let next = cron.next_after(&after.to_zoned_datetime(TimeZone::UTC));
        assert_eq!(next.unwrap().timestamp().as_millisecond(), second * 1000);
    }
}

#[test]
fn the_ends_of_time() {
    let zones = [
        TimeZone::UTC,
        TimeZone::fixed(Offset::MIN),
        TimeZone::fixed(Offset::MAX),
        TimeZone::get("Australia/Sydney").unwrap(),
    ];
    for zone in zones {
        let at = |time: Timestamp| time.to_zoned_datetime(zone.clone());
        for text in ["* * * * * *", "59 23 L 12 *", "* * 29 2 *", "@every 1h"] {
            let cron = Cron::parse(text).unwrap();
            assert!(cron.next_after(&at(Timestamp::MIN)).unwrap() > at(Timestamp::MIN));
            assert_eq!(cron.next_after(&at(Timestamp::MAX)), None);
        }
        let late = at("9997-06-01T00:00Z".parse().unwrap());
        for text in ["0 0 1 3 *", "*/60 0 1 3 *"] {
            assert_eq!(Cron::parse(text).unwrap().upcoming(&late).count(), 2);
        }
    }
}

/// jiff picks its database once, so this test runs itself again with one of a single zone.
#[test]
fn the_system_database_wins_and_the_bundle_has_the_rest() {
    const NAME: &str = "zones::the_system_database_wins_and_the_bundle_has_the_rest";
    let database = Path::new(env!("CARGO_TARGET_TMPDIR")).join("one-zone");
    if env::var_os("TZDIR").is_some_and(|dir| dir == database) {
        let after = "2027-01-01T00:00[UTC]";
        assert_runs(
            "TZ=Europe/Oslo 0 12 * * *",
            after,
            &["2027-01-01 12:00+07:00"],
        );
        assert_runs(
            "TZ=Europe/Rome 0 12 * * *",
            after,
            &["2027-01-01 12:00+01:00"],
        );
        return;
    }

    // A version 1 TZif file with no transitions and one type, seven hours east.
    let mut tzif = b"TZif".to_vec();
    tzif.resize(36, 0);
    tzif.extend([1, 4, 7 * 3600].map(u32::to_be_bytes).concat());
    tzif.extend(b"\0\0ODD\0");
    fs::create_dir_all(database.join("Europe")).unwrap();
    fs::write(database.join("Europe/Oslo"), tzif).unwrap();

    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .args(["--exact", NAME])
        .env("TZDIR", database)
        .output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
