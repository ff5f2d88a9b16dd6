//! Dialects, spans and calendars in stored jobs.

use tickwheel::jiff::tz::TimeZone;
use tickwheel::jiff::{Timestamp, ToSpan, ZonedDateTime};
use tickwheel::{Cron, Schedule};

use crate::support::*;

on_both!(
    a_schedule_is_stored_as_its_text,
    a_span_on_a_calendar_runs,
    a_zone_that_only_this_machine_knows_is_refused,
    cron_text_of_version_1_keeps_its_meaning,
);

async fn a_schedule_is_stored_as_its_text(site: Site) {
    let store = site.open().await;
    let start: Timestamp = "2100-01-01T00:00Z".parse().unwrap();
    // 2100 starts on a Friday.
    for (text, first) in [
        ("cron-quartz TZ=UTC 0 15 10 ? * 2", "01-04T10:15"),
        ("cron-spring TZ=UTC 0 0 9 1-7 * TUE", "01-05T09:00"),
        ("cron-aws TZ=Asia/Tokyo 0 10 L-1 * ? *", "01-30T01:00"),
        ("cron-crate TZ=UTC 0 0 9 * * 1 2100", "01-03T09:00"),
        (
            "cron TZ=UTC 0 9 L * * on MON-FRI without 2100-01-29 roll back",
            "01-28T09:00",
        ),
        (
            "every 1mo from 2027-01-31T09:00:00[Europe/Berlin]",
            "01-31T08:00",
        ),
        (
            "every 1y from 2027-01-02T09:00:00[+02] on MON-FRI roll forward",
            "01-04T07:00",
        ),
    ] {
        let schedule: Schedule = text.parse().unwrap();
        let written = schedule.to_string();
        store
            .upsert(job(text, schedule).start_at(start))
            .await
            .unwrap();
        let stored = status(&store, text).await;
        assert_eq!(stored.schedule, written);
        assert_eq!(
            stored.next_run,
            Some(format!("2100-{first}Z").parse().unwrap()),
            "{text}"
        );
    }
}

async fn a_span_on_a_calendar_runs(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let start = ZonedDateTime::now().with_time_zone(TimeZone::UTC);
    let schedule = Schedule::every_span(200.milliseconds(), start);
    let schedule = schedule.on(tickwheel::Calendar::every_day(), tickwheel::Roll::Skip);
    store.upsert(job("span", schedule).times(2)).await.unwrap();
    probe.start(&store).await;
    let runs = finished(&store, "span").await;
    let gap = runs[0].slot.duration_since(runs[1].slot).abs();
    assert!(
        runs.len() == 2 && !gap.is_zero() && gap.as_micros() % 200_000 == 0,
        "{runs:?}"
    );
}

async fn a_zone_that_only_this_machine_knows_is_refused(site: Site) {
    // A version 1 TZif file with no transitions and one type, under the name of the system's link.
    let mut tzif = b"TZif".to_vec();
    tzif.resize(36, 0);
    tzif.extend([1, 4, 3600].map(u32::to_be_bytes).concat());
    tzif.extend(b"\0\0ODD\0");
    let local = TimeZone::tzif("localtime", &tzif).unwrap();

    let store = site.open().await;
    let cron = Cron::parse("@daily").unwrap().in_zone(local.clone());
    let span = Schedule::every_span(1.day(), Timestamp::now().to_zoned_datetime(local));
    for schedule in [cron.into(), span] {
        let error = store.upsert(job("local", schedule)).await.unwrap_err();
        assert!(
            error.is_invalid() && error.to_string().contains("IANA name"),
            "{error}"
        );
    }
}

async fn cron_text_of_version_1_keeps_its_meaning(site: Site) {
    site.sql(site.version_1()).await;
    // Each with its runs in the 49 hours from Saturday 30 October 2027, when the clocks go back.
    let jobs = [
        ("celery", "cron", "TZ=Europe/Berlin 0 9 * * ? *", true, 49),
        (
            "crashed",
            "cron",
            "TZ=Europe/Berlin 0 0 9 30 * SUN",
            true,
            2,
        ),
        ("delay", "cron", "TZ=Europe/Berlin 0 15 10 ? * 2-6", true, 1),
        (
            "disabled",
            "cron",
            "TZ=Europe/Berlin */90 * * * *",
            true,
            49,
        ),
        ("done", "cron", "TZ=Europe/Berlin 0 0 0/1 * * ?", true, 48),
        (
            "options",
            "cron-celery",
            "TZ=Europe/Berlin 0 0-23 * * *",
            true,
            48,
        ),
        ("overdue", "cron", "TZ=Europe/Berlin 0 9 30 * SUN", false, 2),
    ];
    let set = |name, text: String| {
        format!("UPDATE tickwheel.jobs SET schedule = '{text}' WHERE name = '{name}'")
    };
    for (name, keyword, text, ..) in jobs {
        site.sql(&set(name, format!("{keyword} {text}"))).await;
    }
    site.sql(&set("seconds", "cron TZ=Mars/Tharsis */90 * * * *".into()))
        .await;

    let store = site.open().await;
    let from: ZonedDateTime = "2027-10-30[Europe/Berlin]".parse().unwrap();
    for (name, keyword, text, is_marked, runs) in jobs {
        let stored = status(&store, name).await.schedule;
        let mark = if is_marked { "-v1" } else { "" };
        assert_eq!(stored, format!("{keyword}{mark} {text}"));
        let slots = stored.parse::<Schedule>().unwrap().upcoming(&from);
        assert_eq!(
            slots.take_while(|slot| *slot <= &from + 49.hours()).count(),
            runs,
            "{text}"
        );
    }
    let elsewhere = status(&store, "seconds").await.schedule;
    assert_eq!(elsewhere, "cron-v1 TZ=Mars/Tharsis */90 * * * *");
}
