//! Text from other schedulers: what it means in its dialect, and what `Standard` makes of it.

use tickwheel::Dialect::{Aws, CronCrate, Quartz, SecondsFirst, Spring, Standard};
use tickwheel::jiff::ZonedDateTime;
use tickwheel::{Cron, Dialect};

#[track_caller]
fn words(dialect: Dialect, text: &str) -> String {
    Cron::parse_with(dialect, text).unwrap().describe()
}

#[track_caller]
fn refusal(dialect: Dialect, text: &str) -> String {
    Cron::parse_with(dialect, text).expect_err(text).to_string()
}

#[track_caller]
fn count(dialect: Dialect, text: &str, from: &str, until: &str) -> usize {
    let [from, until] = [from, until].map(|time| time.parse::<ZonedDateTime>().unwrap());
    let runs = Cron::parse_with(dialect, text).unwrap().upcoming(&from);
    runs.take_while(|run| *run <= until).count()
}

#[test]
fn aws_text_without_its_wrapper_needs_its_dialect() {
    assert_eq!(words(Aws, "0 9 * * ? *"), "At 09:00.");
    assert_eq!(
        refusal(Standard, "0 9 * * ? *"),
        "ambiguous cron expression \"0 9 * * ? *\": it has ? outside the day fields, as AWS text \
         with no wrapper does; under SecondsFirst it runs at minute 9 past every hour; under Aws \
         it runs at 09:00; name its dialect, or write cron(...) for AWS and * otherwise"
    );
    for dialect in [Quartz, Spring, CronCrate] {
        assert!(refusal(dialect, "0 9 * * ? *").contains("? belongs in a day field"));
    }
}

#[test]
fn two_restricted_day_fields_need_a_dialect_once_there_are_seconds() {
    let (text, year) = ("0 0 9 1-7 * MON", ["2027-01-01[UTC]", "2028-01-01[UTC]"]);
    assert_eq!(count(Spring, text, year[0], year[1]), 12);
    assert_eq!(count(CronCrate, text, year[0], year[1]), 12);
    assert_eq!(count(SecondsFirst, text, year[0], year[1]), 124);
    assert_eq!(count(Standard, "0 9 1-7 * MON", year[0], year[1]), 124);

    let message = refusal(Standard, text);
    for reading in [
        "under SecondsFirst it runs at 09:00, on day 1 to 7 or Monday;",
        "under Spring and CronCrate it runs at 09:00, on day 1 to 7 (if it is also Monday);",
    ] {
        assert!(message.contains(reading), "{message}");
    }
    assert!(refusal(Standard, "0 0 9 1-7 * MON *").contains("ambiguous"));
    assert!(refusal(Quartz, text).contains("restricts both"));
    assert!(refusal(Aws, "cron(0 9 1-7 * MON *)").contains("restricts both"));
}

#[test]
fn a_weekday_in_digits_needs_a_dialect_beside_a_question_mark_or_a_year() {
    let message = refusal(Standard, "0 15 10 ? * 2-6");
    for reading in [
        "under SecondsFirst and Spring it runs at 10:15, on Tuesday to Saturday;",
        "under Quartz and CronCrate it runs at 10:15, on Monday to Friday;",
    ] {
        assert!(message.contains(reading), "{message}");
    }
    for text in [
        "0 9 ? * 1",
        "0 0 9 * * 1 *",
        "0 0 9 ? * 6L",
        "0 0 9 ? * 6#3",
        "0 0 9 ? * MON,3",
    ] {
        assert!(refusal(Standard, text).contains("Sunday is 0"), "{text}");
    }
    for text in [
        "0 0 9 ? * FRI#3",
        "0 0 9 ? * MON/2",
        "0 0 9 * * */2 *",
        "0 0 9 * * 1",
    ] {
        assert!(Cron::parse(text).is_ok(), "{text}");
    }
    // A mistake in every dialect is reported as one.
    assert!(refusal(Standard, "0 0 25 ? * 2").contains("hour \"25\""));
}

#[test]
fn spring_has_no_weekday_nearest_a_sunday_that_ends_the_month() {
    // 31 January 2027 is a Sunday.
    let january = |dialect, text| count(dialect, text, "2027-01-01[UTC]", "2027-02-01[UTC]");
    assert_eq!(january(Spring, "0 0 9 31W * ?"), 0);
    assert_eq!(january(Spring, "0 0 9 LW * ?"), 1);
    assert_eq!(january(Quartz, "0 0 9 31W * ?"), 1);
    assert_eq!(january(Standard, "0 9 31W * *"), 1);
    assert!(refusal(Standard, "0 0 9 31W * ?").contains("under Spring it runs"));
}

#[test]
fn a_step_larger_than_its_field_points_to_every() {
    for (text, remedy) in [
        ("*/90 * * * *", "@every 90m"),
        ("5/61 * * * * *", "@every 61s"),
        ("0 */36 * * *", "@every 36h"),
    ] {
        assert!(refusal(Standard, text).contains(remedy), "{text}");
    }
    assert_eq!(words(Standard, "*/60 */24 * * *"), "At 00:00.");
    assert_eq!(words(SecondsFirst, "0 */90 5 * *"), "At 05:00.");
}

#[test]
fn every_hour_runs_in_a_repeated_hour_however_it_is_spelled() {
    let day = ["2027-10-31[Europe/Berlin]", "2027-11-01[Europe/Berlin]"];
    for dialect in [Standard, SecondsFirst, Quartz, Spring, CronCrate] {
        for hours in ["*", "0/1", "0-23", "0-11,12-23"] {
            let text = format!("0 0 {hours} * * ?");
            assert_eq!(count(dialect, &text, day[0], day[1]), 25, "{text}");
        }
        assert_eq!(count(dialect, "0 0 0-22 * * ?", day[0], day[1]), 23);
    }
}

#[test]
fn standard_reads_years_and_aws_wrappers() {
    for (text, meaning) in [
        ("0 0 9 * * * *", "At 09:00."),
        (
            "0 0 9 1 JAN ? 2030",
            "At 09:00, on day 1, in January, in 2030.",
        ),
        ("cron(0 9 * * ? *)", "At 09:00."),
        (
            "TZ=Asia/Tokyo CRON( 0 9 ? * 1 * )",
            "At 09:00, on Sunday (Asia/Tokyo).",
        ),
        ("rate(5 minutes)", "Every 5 minutes."),
        ("rate(1 hour)", "Every 1 hour."),
        ("Rate(7 Days)", "Every 7 days."),
    ] {
        assert_eq!(words(Standard, text), meaning);
    }
    assert_eq!(words(Aws, "rate(1 minute)"), "Every 1 minute.");
    assert!(Cron::parse_with(Quartz, "cron(0 9 * * ? *)").is_err());
}

#[test]
fn runs_end_with_the_last_year() {
    let ever = ["1900-01-01[UTC]", "9999-01-01[UTC]"];
    assert_eq!(
        count(Quartz, "0 0 9 L 2 ? 1970,2030-2032,2199", ever[0], ever[1]),
        5
    );
    assert_eq!(
        count(
            Standard,
            "TZ=Europe/Rome 0 0 * 1 1 ? 2005",
            ever[0],
            ever[1]
        ),
        24
    );
    assert_eq!(
        count(Aws, "0 9 1 1 ? *", "2199-06-01[UTC]", "2202-06-01[UTC]"),
        3
    );
    assert!(refusal(Quartz, "0 0 9 * * ? 2031-2030").contains("backwards"));
}

#[test]
fn each_dialect_numbers_the_weekdays_its_own_way() {
    for (dialect, field, days) in [
        (Quartz, "1", "Sunday"),
        (Quartz, "L", "Saturday"),
        (Quartz, "6L", "the last Friday of the month"),
        (Quartz, "6-2", "Sunday, Monday, Friday, and Saturday"),
        (Quartz, "/3", "Sunday, Wednesday, and Saturday"),
        (CronCrate, "7", "Saturday"),
        (CronCrate, "Tues,Thurs", "Tuesday and Thursday"),
        (Spring, "0,7", "Sunday"),
        (Spring, "1/3", "Sunday, Monday, and Thursday"),
    ] {
        let text = format!("0 0 9 ? * {field}");
        assert_eq!(words(dialect, &text), format!("At 09:00, on {days}."));
    }
    for dialect in [Quartz, CronCrate] {
        assert!(refusal(dialect, "0 0 9 ? * 0").contains("1-7 from Sunday"));
    }
    for text in ["0 0 9 * * */2", "0 0 9 * * SUN/2"] {
        assert!(refusal(Spring, text).contains("list the days by name"));
    }
}
