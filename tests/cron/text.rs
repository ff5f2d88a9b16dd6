//! The text of a schedule, and its description.

use std::time::Duration;

use tickwheel::jiff::civil::{Weekday, date};
use tickwheel::jiff::tz::{self, TimeZone};
use tickwheel::jiff::{Timestamp, ToSpan, ZonedDateTime};
use tickwheel::{Calendar, Cron, Dialect, Roll, Schedule};

fn at(text: &str) -> ZonedDateTime {
    text.parse().unwrap()
}

fn preview(schedule: &Schedule) -> Vec<ZonedDateTime> {
    schedule.upcoming(&at("2029-12-01[UTC]")).take(30).collect()
}

#[test]
fn each_kind_is_written_read_back_and_described() {
    let secs = Duration::from_secs;
    let cron = |dialect, text| Schedule::from(Cron::parse_with(dialect, text).unwrap());
    let fortnightly = Schedule::every_span(2.weeks(), at("2030-01-06T09:00[Europe/Berlin]"));
    let gulf = Calendar::week(Weekday::Sunday.cycle_forward().take(5))
        .without([date(2030, 1, 20), date(2030, 1, 6)])
        .with([date(2030, 1, 18)]);
    for (schedule, text, words) in [
        (
            Schedule::every(secs(5400)),
            "every 1h 30m",
            "Every 1 hour 30 minutes.",
        ),
        (
            Schedule::every(secs(14 * 86_400)),
            "every 14d",
            "Every 14 days.",
        ),
        (
            Schedule::fixed_delay(Duration::new(1, 2_003_004)),
            "delay 1.002003004s",
            "1 second 2 milliseconds 3 microseconds 4 nanoseconds after each run.",
        ),
        (
            Schedule::after(secs(600)),
            "after 10m",
            "Once, after 10 minutes.",
        ),
        (
            Schedule::once("2030-01-01T09:00+02".parse::<Timestamp>().unwrap()),
            "once 2030-01-01T07:00:00Z",
            "Once, at 2030-01-01 07:00:00 UTC.",
        ),
        (
            cron(Dialect::Standard, "@daily"),
            "cron @daily",
            "At 00:00.",
        ),
        (
            cron(Dialect::Quartz, "TZ=Asia/Tokyo 0 0 4 ? * 2"),
            "cron-quartz TZ=Asia/Tokyo 0 0 4 ? * 2",
            "At 04:00, on Monday (Asia/Tokyo).",
        ),
        (
            cron(Dialect::Spring, "0 0 4 ? * 2"),
            "cron-spring 0 0 4 ? * 2",
            "At 04:00, on Tuesday.",
        ),
        (
            cron(Dialect::CronCrate, "0 0 4 * * 2"),
            "cron-crate 0 0 4 * * 2",
            "At 04:00, on Monday.",
        ),
        (
            cron(Dialect::Aws, "cron(0 4 * * ? *)"),
            "cron-aws cron(0 4 * * ? *)",
            "At 04:00.",
        ),
        (
            Schedule::every_span(
                1.month().hours(2),
                at("2030-01-31T09:00:00.5+05:30[+05:30]"),
            ),
            "every 1mo 2h from 2030-01-31T09:00:00.5[+05:30]",
            "Every 1 month 2 hours from 2030-01-31 09:00:00 (UTC+05:30).",
        ),
        (
            fortnightly.on(gulf, Roll::Forward),
            "every 2w from 2030-01-06T09:00:00[Europe/Berlin] on SUN,MON,TUE,WED,THU \
             without 2030-01-06,2030-01-20 with 2030-01-18 roll forward",
            "Every 2 weeks from 2030-01-06 09:00:00 (Europe/Berlin); open Sunday to Thursday and \
             1 date except 2 dates, and a run on a closed day moves to the open day after.",
        ),
        (
            cron(Dialect::Standard, "0 9 L * *").on(Calendar::weekdays(), Roll::Back),
            "cron 0 9 L * * on MON-FRI roll back",
            "At 09:00, on the last day of the month; open Monday to Friday, and a run on a closed \
             day moves to the open day before.",
        ),
    ] {
        assert_eq!(schedule.to_string(), text);
        assert_eq!(schedule.describe(), words);
        let again: Schedule = text.parse().unwrap();
        assert_eq!(again.to_string(), text);
        assert_eq!(preview(&again), preview(&schedule), "{text}");
        assert!(!preview(&again).is_empty(), "{text}");
    }
    for schedule in [
        Schedule::every(Duration::MAX),
        Schedule::every(Duration::new(86_400, 1_001)),
        Schedule::every(Duration::new(60, 999_999_999)),
        Schedule::every(Duration::from_nanos(1)),
        Schedule::after(Duration::ZERO),
    ] {
        let text = schedule.to_string();
        assert_eq!(text.parse::<Schedule>().unwrap().to_string(), text);
    }
}

#[test]
fn text_as_people_type_it() {
    for (typed, clean) in [
        ("0 9 * * MON", "cron 0 9 * * MON"),
        ("\u{feff} TZ=utc\t0 9  * * *\r\n", "cron TZ=UTC 0 9 * * *"),
        ("cron(0 9 * * ? *)", "cron cron(0 9 * * ? *)"),
        ("rate(5 minutes)", "every 5m"),
        ("@every 90m", "every 1h 30m"),
        ("Every 90 Minutes", "every 1h 30m"),
        ("every 25h 1m 1s 500ms", "every 1d 1h 1m 1.5s"),
        ("after 14 days", "after 14d"),
        ("delay PT90S", "delay 1m 30s"),
        (
            "once 2030-01-01 09:00[Asia/Tokyo]",
            "once 2030-01-01T00:00:00Z",
        ),
        (
            "every 2 Weeks FROM 2030-01-07[europe/berlin]",
            "every 2w from 2030-01-07T00:00:00[Europe/Berlin]",
        ),
        (
            "@daily ON monday-sunday without 2030-01-02, 2030-01-01 Roll Skip",
            "cron @daily on SUN-SAT without 2030-01-01,2030-01-02",
        ),
        (
            "@daily on none with 2030-01-01",
            "cron @daily on none with 2030-01-01",
        ),
    ] {
        assert_eq!(typed.parse::<Schedule>().expect(typed).to_string(), clean);
    }
}

#[test]
fn an_error_names_its_cause() {
    let unnamed = Cron::parse("@daily")
        .unwrap()
        .in_zone(TimeZone::fixed(tz::offset(2)));
    for (text, cause) in [
        ("", "starts with every"),
        ("evry 5m", "starts with every"),
        ("cron-jenkins H * * * *", "starts with every"),
        ("every 0s", "above zero"),
        ("every 5", "such as 1h 30m"),
        ("delay -5m", "such as 1h 30m"),
        ("every 1 month", "need a start"),
        ("every 0mo from 2030-01-01[UTC]", "span \"0mo\""),
        ("every 1mo ago from 2030-01-01[UTC]", "above zero"),
        ("every 1mo from 2030-01-01T00:00Z", "IANA zone"),
        ("once 2030-01-01T09:00", "an offset or a zone"),
        ("0 9 * * ? *", "under Aws"),
        ("every 1h on MON-FRI", "needs a cron expression"),
        ("@daily on", "working week \"\""),
        ("@daily on none", "no open day"),
        ("@daily on MON without 2030-02-30", "date \"2030-02-30\""),
        ("@daily on MON roll sideways", "roll back"),
        ("@daily on MON roll back roll forward", "roll back"),
        ("every \x1b[2J", r#""\u{1b}[2J""#),
        (&" ".repeat(300_000), "256 KiB"),
        // These have no text that could bring them back.
        (&Schedule::from_fn(|_| None).to_string(), "custom rule"),
        (
            &Schedule::once(std::time::Instant::now()).to_string(),
            "time \"\"",
        ),
        (&Schedule::from(unnamed).to_string(), "time zone"),
    ] {
        let message = text.parse::<Schedule>().expect_err(text).to_string();
        assert!(message.contains(cause) && message.len() < 400, "{message}");
    }
}

#[test]
fn a_preview_counts_from_its_argument() {
    let times = |text: &str| {
        let slots = text
            .parse::<Schedule>()
            .unwrap()
            .upcoming(&at("2030-01-01[Asia/Tokyo]"));
        Vec::from_iter(slots.take(2).map(|slot| slot.strftime("%d/%R").to_string())).join(" ")
    };
    assert_eq!(times("every 1h"), "01/01:00 01/02:00");
    assert_eq!(times("delay 1h"), "01/01:00 01/02:00");
    assert_eq!(times("after 1h"), "01/01:00");
    assert_eq!(times("once 2030-01-01T00:00Z"), "01/09:00");
    assert_eq!(times("once 2029-01-01T00:00Z"), "");
    assert_eq!(times("0 5 * * *"), "01/05:00 02/05:00");
    assert_eq!(
        preview(&Schedule::from_wall_fn(Some)),
        Vec::<ZonedDateTime>::new()
    );
}
