//! What the text means, how it is shown again, and how it is refused.

use tickwheel::Dialect::{Celery, SecondsFirst, Standard};
use tickwheel::jiff::ZonedDateTime;
use tickwheel::jiff::tz::{self, TimeZone};
use tickwheel::{Cron, CronError, Dialect};

/// A Thursday.
fn start() -> ZonedDateTime {
    "2026-01-01T00:00[UTC]".parse().unwrap()
}

#[track_caller]
fn runs(dialect: Dialect, text: &str, count: usize, format: &str) -> String {
    let runs = Cron::parse_with(dialect, text).unwrap().upcoming(&start());
    let runs = runs.take(count).map(|run| run.strftime(format).to_string());
    runs.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn dates(dialect: Dialect, text: &str) -> String {
    runs(dialect, text, 4, "%m-%d")
}

#[track_caller]
fn assert_same(text: &str, clean: &str) {
    let all = |text| runs(Standard, text, 40, "%FT%T%z");
    assert_eq!(all(text), all(clean), "{text:?}");
}

#[track_caller]
fn refusal(text: &str) -> String {
    Cron::parse(text).expect_err(text).to_string()
}

#[test]
fn the_dialect_places_the_seconds() {
    let times = |dialect, text| runs(dialect, text, 2, "%T");
    assert_eq!(times(Standard, "7 8 * * *"), "08:07:00 08:07:00");
    assert_eq!(times(Celery, "7 8 * * *"), "08:07:00 08:07:00");
    assert_eq!(times(SecondsFirst, "7 8 * * *"), "00:08:07 01:08:07");
    assert_eq!(times(Standard, "7 8 * * * *"), "00:08:07 01:08:07");
    assert_eq!(times(SecondsFirst, "7 8 * * * *"), "00:08:07 01:08:07");
    assert!(Cron::parse_with(Celery, "7 8 * * * *").is_err());
}

#[test]
fn day_fields_are_ored_unless_one_starts_with_a_wildcard() {
    assert_eq!(dates(Standard, "0 6 10 * TUE"), "01-06 01-10 01-13 01-20");
    assert_eq!(dates(Celery, "0 6 10 * TUE"), "02-10 03-10 11-10 08-10");
    assert_eq!(dates(Standard, "0 6 */2 * TUE"), "01-13 01-27 02-03 02-17");
    assert_eq!(
        dates(Standard, "0 6 1-31/2 * TUE"),
        "01-01 01-03 01-05 01-06"
    );
    assert_eq!(dates(Standard, "0 6 ? * TUE"), "01-06 01-13 01-20 01-27");
}

#[test]
fn special_days() {
    assert_eq!(dates(Standard, "0 6 L * *"), "01-31 02-28 03-31 04-30");
    assert_eq!(dates(Standard, "0 6 lw * *"), "01-30 02-27 03-31 04-30");
    assert_eq!(dates(Standard, "0 6 L-3 * *"), "01-28 02-25 03-28 04-27");
    assert_eq!(dates(Standard, "0 6 L-30 * *"), "01-01 03-01 05-01 07-01");
    assert_eq!(dates(Standard, "0 6 l-3w * *"), "01-28 02-25 03-27 04-27");
    assert_eq!(dates(Standard, "0 6 1W * *"), "01-01 02-02 03-02 04-01");
    assert_eq!(dates(Standard, "0 6 31W * *"), "01-30 03-31 05-29 07-31");
    assert_eq!(dates(Standard, "0 6 * * mon#5"), "03-30 06-29 08-31 11-30");
    for text in ["0 6 * * 7L", "0 6 * * SUNL", "0 6 * * sunday#l"] {
        assert_eq!(dates(Standard, text), "01-25 02-22 03-29 04-26");
    }
}

#[test]
fn celery_wraps_ranges_and_standard_does_not() {
    assert_eq!(runs(Celery, "0 21-3/2 * * *", 4, "%H"), "01 03 21 23");
    assert_eq!(runs(Celery, "0 6 * * sat-tue/2", 3, "%a"), "Sat Mon Sat");
    assert_eq!(
        dates(Celery, "0 6 31-1 dec-jan *"),
        "01-01 01-31 12-01 12-31"
    );
    assert!(refusal("0 21-3 * * *").contains("backwards"));
    assert!(refusal("0 6 * * sat-tue").contains("backwards"));
}

#[test]
fn sunday_is_either_end_of_the_week() {
    for (field, list) in [
        ("7", "0"),
        ("FRI-SUN", "5,6,0"),
        ("5-0", "5,6,0"),
        ("5-7", "5,6,0"),
        ("7-2", "0,1,2"),
        ("0-SUN", "0"),
        ("7-0", "0"),
        ("0-7", "*"),
        ("1/2", "1,3,5"),
    ] {
        assert_same(&format!("0 6 * * {field}"), &format!("0 6 * * {list}"));
    }
}

#[test]
fn shorthands_mean_the_same_in_every_dialect() {
    for (shorthand, next) in [
        ("@yearly", "2027-01-01 00:00:00"),
        ("@annually", "2027-01-01 00:00:00"),
        ("@monthly", "2026-02-01 00:00:00"),
        ("@weekly", "2026-01-04 00:00:00"),
        ("@DAILY", "2026-01-02 00:00:00"),
        ("@midnight", "2026-01-02 00:00:00"),
        ("@hourly", "2026-01-01 01:00:00"),
        ("@every 2h5m", "2026-01-01 02:05:00"),
        ("@Every\t1.5h", "2026-01-01 01:30:00"),
    ] {
        for dialect in crate::model::DIALECTS {
            assert_eq!(runs(dialect, shorthand, 1, "%F %T"), next, "{shorthand}");
        }
    }
}

#[test]
fn text_as_people_type_it() {
    for text in [
        "  15   8 * 3 1 ",
        "15\t8\t*\t3\t1\r\n",
        "\u{feff}15 8 * 3 1\n",
        "15\u{a0}8 * 3\u{202f}1",
    ] {
        assert_eq!(Cron::parse(text).unwrap().to_string(), "15 8 * 3 1");
    }
    assert_same("15 08 * March monDAY", "15 8 * 3 1");
    assert_same(
        "\u{feff}cron_tz=asia/seoul\u{a0} 15 8 * * *\r",
        "TZ=Asia/Seoul 15 8 * * *",
    );
}

#[test]
fn an_error_names_the_field_the_value_and_what_is_allowed() {
    for (text, named, allowed) in [
        ("60 * * * * *", r#"second "60": out of range"#, "0-59"),
        ("1,+2 * * * *", r#"minute "+2": not understood"#, "0-59"),
        ("1,,2 * * * *", r#"minute "1,,2": the list has an"#, "0-59"),
        ("*/0 * * * *", r#"minute "*/0": a step"#, "0-59"),
        ("/5 * * * *", r#"minute "/5""#, "0-59"),
        ("L * * * *", r#"minute "L""#, "0-59"),
        ("0 99999999999 * * *", r#"hour "99999999999": out"#, "0-23"),
        ("0 0 0W * *", r#"day of month "0W": out"#, "1-31"),
        ("0 0 L-31 * *", r#"day of month "L-31": out"#, "L-30"),
        ("0 0 L2 * *", r#"day of month "L2": not"#, "LW"),
        ("0 0 0 * * * 1969", r#"year "1969": out"#, "1970-2199"),
        ("rate(0 days)", r#"rate "0 days""#, "above zero"),
        ("rate(5 seconds)", r#"rate "5 seconds""#, "minutes, hours"),
        ("cron(0 9 * * ?)", "5 fields", "weekday year"),
        ("0 0 * MON *", r#"month "MON""#, "JAN-DEC"),
        ("0 0 * \u{17f}ep *", "month \"\u{17f}ep\"", "JAN-DEC"),
        ("0 0 * * 8", r#"weekday "8": out"#, "0-7"),
        ("0 0 * * L", r#"weekday "L""#, "<day>L"),
        ("0 0 * * 1#0", r#"weekday "1#0": out"#, "#5"),
        ("0 0 * * 1-5#2", r#"weekday "1-5#2""#, "#5"),
        ("", "0 fields", "[second] minute hour"),
        ("0 0\n* * *", "4 fields", "5 to 7"),
        ("0 0 0 1 1 * 2030 *", "8 fields", "5 to 7"),
        ("TZ=UTC", "0 fields", "5 to 7"),
        ("@reboot", r#"shorthand "@reboot""#, "@daily"),
        ("@daily 5", r#"shorthand "@daily 5""#, "@daily"),
        ("@every", r#"interval """#, "1h30m"),
        ("@every 0s", r#"interval "0s""#, "above zero"),
        ("@every -5m", r#"interval "-5m""#, "above zero"),
        ("@every 1d", r#"interval "1d""#, "h, m, s"),
        ("@every 99999999h", r#"interval "99999999h""#, "9999"),
        ("TZ=Mars/Tharsis @daily", r#"zone "Mars/Tharsis""#, "IANA"),
        ("TZ=Etc/Unknown @daily", r#"zone "Etc/Unknown""#, "IANA"),
        ("TZ= @daily", r#"zone """#, "IANA"),
    ] {
        let message = refusal(text);
        let (fault, mend) = message.split_once("allowed").expect(&message);
        assert!(fault.contains(named) && mend.contains(allowed), "{message}");
    }
}

#[test]
fn an_error_is_safe_to_log() {
    let message = refusal("0 0 * * \x1b[2J\n\u{202e}x");
    assert!(message.contains(r#""\u{1b}[2J\n\u{202e}x""#), "{message}");
    let message = refusal(&format!("0 0 * * {}", "é".repeat(400)));
    assert!(message.contains(&format!("\"{}...\"", "é".repeat(40))));
}

#[test]
fn what_can_never_fire_is_refused() {
    for text in [
        "0 0 30 2 *",
        "0 0 31 4,6,9,11 ?",
        "0 0 30W feb *",
        "0 0 L-29 feb *",
        "0 0 0 29 feb * 2029-2031",
        "0 0 */31 * 2#2",
        "TZ=Europe/Paris * 2 * MAR SUNL",
    ] {
        assert!(refusal(text).contains("never fires"), "{text}");
    }
    assert!(Cron::parse_with(Celery, "0 0 30 2 MON").is_err());
    assert_eq!(dates(Standard, "0 0 30 2 MON"), "02-02 02-09 02-16 02-23");
}

#[test]
fn the_limit_is_one_kibibyte() {
    let padded = |len| format!("{:len$}", "0 0 * * *");
    assert!(Cron::parse(&padded(1024)).is_ok());
    assert!(refusal(&padded(1025)).contains("1025 bytes"));
}

#[test]
fn display_carries_a_named_zone() {
    let cron = Cron::parse("CRON_TZ=europe/lisbon  0 9 * * Mon").unwrap();
    assert_eq!(cron.to_string(), "TZ=Europe/Lisbon 0 9 * * Mon");

    let moved = cron.clone().in_zone(TimeZone::UTC);
    assert_eq!(moved.to_string(), "TZ=UTC 0 9 * * Mon");
    let fixed = cron.clone().in_zone(TimeZone::fixed(tz::offset(-3)));
    assert_eq!(fixed.to_string(), "0 9 * * Mon");
    assert!(fixed.describe().ends_with("(UTC-03)."));

    assert_eq!(
        format!("{cron:?}"),
        r#"Cron { expression: "0 9 * * Mon", dialect: Standard, zone: Some("Europe/Lisbon") }"#
    );
}

#[test]
fn descriptions_follow_the_dialect() {
    for (dialect, text, words) in [
        (Standard, "* * * * *", "Every minute."),
        (Standard, "*/20 * * * *", "Every 20 minutes."),
        (Standard, "*/10 * * * * *", "Every 10 seconds."),
        (
            Standard,
            "*/45 * * * *",
            "At minute 0 and 45 past every hour.",
        ),
        (
            Standard,
            "0,30 9,17 * * *",
            "At 09:00, 09:30, 17:00, and 17:30.",
        ),
        (
            Standard,
            "*/5 9-17 * * MON-FRI",
            "Every 5 minutes, during hour 9 to 17, on Monday to Friday.",
        ),
        (Standard, "5 0-10 * * *", "At minute 5 past hour 0 to 10."),
        (Standard, "7 * * * * *", "At second 7 of every minute."),
        (
            Standard,
            "7,9 5 * * * *",
            "At second 7 and 9 of minute 5 past every hour.",
        ),
        (
            Standard,
            "* 5 3 * * *",
            "Every second in minute 5 past hour 3.",
        ),
        (
            Standard,
            "0 0 9 L-3,15W * * 2030-2035,2040",
            "At 09:00, on the weekday nearest day 15 and the day 3 days before the month's last, in 2030 to 2035 and 2040.",
        ),
        (
            Standard,
            "0 9 22-31 * FRI",
            "At 09:00, on day 22 to 31 or Friday.",
        ),
        (
            Celery,
            "0 9 22-31 * FRI",
            "At 09:00, on day 22 to 31 (if it is also Friday).",
        ),
        (
            Standard,
            "0 9 1,LW * MON,FRI#2",
            "At 09:00, on day 1 or the last weekday of the month or Monday or the second Friday of the month.",
        ),
        (Standard, "@weekly", "At 00:00, on Sunday."),
        (Standard, "@every 90m", "Every 1 hour 30 minutes."),
        (
            Standard,
            "TZ=Africa/Cairo @daily",
            "At 00:00 (Africa/Cairo).",
        ),
        (
            Standard,
            "5 4 1 */6 *",
            "At 04:05, on day 1, in January and July.",
        ),
        (Standard, "5 4 3 * 2", "At 04:05, on day 3 or Tuesday."),
        (
            Celery,
            "5 4 3 * 2",
            "At 04:05, on day 3 (if it is also Tuesday).",
        ),
        (SecondsFirst, "5 4 3 * 2", "At 03:04:05, in February."),
        (Standard, "5 4 1-31 * 2", "At 04:05."),
        (Celery, "5 4 1-31 * 2", "At 04:05, on Tuesday."),
        (
            Celery,
            "5 4 * * sat-mon",
            "At 04:05, on Sunday, Monday, and Saturday.",
        ),
        (
            Standard,
            "5 4 */20 * 2",
            "At 04:05, on day 1 and 21 (if it is also Tuesday).",
        ),
    ] {
        assert_eq!(Cron::parse_with(dialect, text).unwrap().describe(), words);
    }
}

#[test]
fn the_types_are_small_and_cross_threads() {
    fn size<T: Clone + Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    assert!(size::<Cron>() <= 3 * size_of::<usize>());
    assert_eq!(size::<CronError>(), size_of::<usize>());
}
