//! Upserts, and the other edits.

use futures::future::join_all;
use serde_json::json;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::{Cron, Dialect, Schedule, State};

use crate::support::*;

on_both!(
    a_weekly_job_runs_on_day_seven_despite_daily_restarts,
    an_overdue_run_survives_the_same_upsert,
    a_finished_one_shot_stays_finished,
    a_changed_schedule_or_zone_counts_from_now,
    other_changes_keep_the_next_run,
    wider_bounds_revive_a_finished_job,
    a_disabled_job_stays_disabled,
    enabling_replays_no_slot_but_a_one_shot,
    run_now_adds_runs_and_leaves_the_slots,
    a_missing_job_gives_false,
    a_cron_with_no_slot_left_is_finished,
    each_kind_of_schedule_is_read_back,
    listing_goes_by_pages,
    an_edit_during_a_run_is_kept,
    a_job_removed_during_a_run_holds_up_its_successor,
    racing_upserts_leave_one_job,
    a_run_is_told_of_a_removal_even_if_the_name_is_used_again,
    wider_bounds_count_during_the_last_run,
    an_extra_run_does_not_pin_a_one_shot,
);

async fn a_weekly_job_runs_on_day_seven_despite_daily_restarts(site: Site) {
    let probe = Probe::new();
    for day in 0..=8 {
        let store = site.open().await;
        store
            .upsert(job("weekly", Schedule::every(7 * DAY)))
            .await
            .unwrap();
        let worker = probe.start(&store).await;
        let_workers_look(&store).await;
        worker.shutdown().await;
        assert_eq!(
            probe.runs("weekly").len(),
            usize::from(day >= 7),
            "day {day}"
        );
        site.pass(DAY).await;
    }
}

async fn an_overdue_run_survives_the_same_upsert(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let daily = job("daily", Schedule::every(DAY));
    store.upsert(daily.clone()).await.unwrap();
    site.pass(DAY + HOUR).await;
    let before = status(&store, "daily").await;
    store.upsert(daily).await.unwrap();
    assert_eq!(status(&store, "daily").await, before);
    probe.start(&store).await;
    let slot = probe.first_run("daily").await.slot();
    assert_eq!(Some(slot.try_into().unwrap()), before.next_run);
}

async fn a_finished_one_shot_stays_finished(site: Site) {
    let (store, probe, once) = (site.open().await, Probe::new(), due("once"));
    probe.start(&store).await;
    store.upsert(once.clone()).await.unwrap();
    finished(&store, "once").await;
    store.upsert(once.clone()).await.unwrap();
    store
        .upsert(once.args(false).times(5).start_at(now()))
        .await
        .unwrap();
    let_workers_look(&store).await;
    assert_eq!(status(&store, "once").await.next_run, None);
    assert_eq!(probe.runs("once").len(), 1);

    store.upsert(due("once")).await.unwrap();
    assert_eq!(finished(&store, "once").await.len(), 2);
}

async fn a_changed_schedule_or_zone_counts_from_now(site: Site) {
    let store = site.open().await;
    let start = now() - 30 * DAY;
    store
        .upsert(job("a", Schedule::every(DAY)).start_at(start))
        .await
        .unwrap();
    assert_eq!(status(&store, "a").await.next_run, Some(start));
    let before = now();
    store
        .upsert(job("a", Schedule::every(HOUR)).start_at(start))
        .await
        .unwrap();
    // The latest slot that was due still runs.
    let a = status(&store, "a").await;
    assert_eq!((a.next_run, a.skipped), (Some(start + 30 * DAY), 30));
    let worker = Probe::new().start(&store).await;
    until(async || status(&store, "a").await.state == State::Idle).await;
    worker.shutdown().await;
    let next = status(&store, "a").await.next_run.unwrap();
    assert!((before + HOUR..=now() + HOUR).contains(&next), "{next}");

    for name in ["Asia/Tokyo", "America/Lima"] {
        let zone = TimeZone::get(name).unwrap();
        let cron = Cron::parse("0 4 * * *").unwrap().in_zone(zone.clone());
        let before = now();
        store.upsert(job("b", cron)).await.unwrap();
        let next = status(&store, "b").await.next_run.unwrap();
        assert!(next > before);
        assert_eq!(next.to_zoned_datetime(zone).hour(), 4);
    }
}

async fn other_changes_keep_the_next_run(site: Site) {
    let store = site.open().await;
    store.upsert(job("a", Schedule::every(DAY))).await.unwrap();
    store
        .upsert(job("other", Schedule::every(DAY)))
        .await
        .unwrap();
    let (before, other) = (status(&store, "a").await, status(&store, "other").await);
    let changed = job("a", Schedule::cron("@every 24h").unwrap()).args(json!({"n": 1}));
    store
        .upsert(changed.timeout(HOUR).times(9).until(now() + 9 * DAY))
        .await
        .unwrap();
    let after = status(&store, "a").await;
    assert_eq!(
        (after.next_run, after.args),
        (before.next_run, json!({"n": 1}))
    );
    assert_eq!(status(&store, "other").await, other);
}

async fn wider_bounds_revive_a_finished_job(site: Site) {
    let store = site.open().await;
    Probe::new().start(&store).await;
    let often = job("a", Schedule::every(ms(10)));
    store.upsert(often.clone().times(2)).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 2);
    store.upsert(often.clone().times(2)).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 2);
    store.upsert(often.times(3)).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 3);
    store
        .upsert(job("a", Schedule::every(ms(11))).times(3))
        .await
        .unwrap();
    assert_eq!(finished(&store, "a").await.len(), 6);
}

async fn a_disabled_job_stays_disabled(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    store.upsert(due("a")).await.unwrap();
    assert!(store.set_enabled("a", false).await.unwrap());
    store.upsert(due("a")).await.unwrap();
    probe.start(&store).await;
    let_workers_look(&store).await;
    let a = status(&store, "a").await;
    assert_eq!(
        (a.enabled, a.state, a.next_run, a.runs),
        (false, State::Paused, None, 0)
    );

    store.upsert(due("a").enabled(true)).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 1);
}

async fn enabling_replays_no_slot_but_a_one_shot(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let jobs = [
        job("grid", Schedule::every(DAY)),
        job("delay", Schedule::fixed_delay(DAY)),
        job("once", Schedule::once(now() + DAY)),
    ];
    for job in jobs {
        store.upsert(job.enabled(false)).await.unwrap();
    }
    site.pass(3 * DAY + HOUR).await;
    probe.start(&store).await;
    for name in ["grid", "delay", "once"] {
        store.set_enabled(name, true).await.unwrap();
    }
    finished(&store, "once").await;
    assert_eq!(probe.total(), 1);
    let grid = status(&store, "grid").await.next_run.unwrap();
    assert!((now() + 22 * HOUR..=now() + 23 * HOUR).contains(&grid));
    assert!(status(&store, "delay").await.next_run.unwrap() > now() + 23 * HOUR);
}

async fn run_now_adds_runs_and_leaves_the_slots(site: Site) {
    let (editor, probe) = (site.open().await, Probe::new());
    editor
        .upsert(job("a", Schedule::every(DAY)).args(true))
        .await
        .unwrap();
    let next = status(&editor, "a").await.next_run;
    probe.start(&site.open().await).await;
    assert!(editor.run_now("a").await.unwrap());
    probe.first_run("a").await;
    editor.run_now("a").await.unwrap();
    let_workers_look(&editor).await;
    assert_eq!(probe.runs("a").len(), 1, "the second waits");
    probe.open_gate();
    until(async || editor.runs("a", 9).await.unwrap().len() == 2).await;
    assert_eq!(status(&editor, "a").await.next_run, next);

    editor.upsert(due("once")).await.unwrap();
    finished(&editor, "once").await;
    editor.run_now("once").await.unwrap();
    assert_eq!(finished(&editor, "once").await.len(), 2);
}

async fn a_missing_job_gives_false(site: Site) {
    let store = site.open().await;
    store.upsert(due("a")).await.unwrap();
    assert!(store.remove("a").await.unwrap());
    assert!(!store.remove("a").await.unwrap());
    assert!(!store.run_now("a").await.unwrap());
    assert!(!store.set_enabled("a", true).await.unwrap());
    assert_eq!(store.get("a").await.unwrap(), None);
    assert_eq!(store.runs("a", 9).await.unwrap(), []);
}

async fn a_cron_with_no_slot_left_is_finished(site: Site) {
    let (probe, end) = (Probe::new(), now() - DAY);
    for _restart in 0..3 {
        let store = site.open().await;
        let over = job("over", Schedule::cron("* * * * * *").unwrap());
        store.upsert(over.until(end)).await.unwrap();
        let worker = probe.start(&store).await;
        let_workers_look(&store).await;
        worker.shutdown().await;
        let over = status(&store, "over").await;
        assert_eq!(
            (over.state, over.next_run, over.runs),
            (State::Finished, None, 0)
        );
    }
}

async fn each_kind_of_schedule_is_read_back(site: Site) {
    let store = site.open().await;
    let start = "2100-01-01T00:00:00Z"
        .parse::<tickwheel::jiff::Timestamp>()
        .unwrap();
    let cron = |dialect, text| Schedule::from(Cron::parse_with(dialect, text).unwrap());
    let nanosecond = std::time::Duration::from_nanos(1);
    for (schedule, text, first) in [
        (
            Schedule::every(HOUR + ms(1500)),
            "every 1h 1.5s",
            "01-01T00:00:00",
        ),
        (
            Schedule::fixed_delay(nanosecond),
            "delay 1µs",
            "01-01T00:00:00",
        ),
        (
            Schedule::once(start + nanosecond),
            "once 2100-01-01T00:00:00.000001Z",
            "01-01T00:00:00.000001",
        ),
        (
            cron(Dialect::Standard, "0 4  13 * FRI"),
            "cron TZ=UTC 0 4 13 * FRI",
            "01-01T04:00:00",
        ),
        (
            cron(Dialect::Celery, "0 4 13 * FRI"),
            "cron-celery TZ=UTC 0 4 13 * FRI",
            "08-13T04:00:00",
        ),
        (
            cron(Dialect::SecondsFirst, "TZ=Asia/Tokyo 5 0 10 * *"),
            "cron-seconds-first TZ=Asia/Tokyo 5 0 10 * *",
            "01-01T01:00:05",
        ),
    ] {
        store
            .upsert(job(text, schedule).start_at(start))
            .await
            .unwrap();
        let stored = status(&store, text).await;
        assert_eq!(stored.schedule, text);
        assert_eq!(
            stored.next_run.unwrap().to_string(),
            format!("2100-{first}Z")
        );
    }
}

async fn listing_goes_by_pages(site: Site) {
    let store = site.open().await;
    let names = ["B", "a", "a b", "a/1", "b", "é", "日"];
    for name in names.iter().rev() {
        store.upsert(due(name)).await.unwrap();
    }
    let mut seen: Vec<String> = Vec::new();
    for size in [3, 3, 1, 0] {
        let page = store
            .list(seen.last().map(String::as_str), 3)
            .await
            .unwrap();
        assert_eq!(page.len(), size);
        seen.extend(page.into_iter().map(|job| job.name));
    }
    assert_eq!(seen, names);
    assert_eq!(store.list(None, usize::MAX).await.unwrap().len(), 7);
}

async fn an_edit_during_a_run_is_kept(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    probe.start(&store).await;
    store
        .upsert(job("a", Schedule::every(HOUR)).start_at(now()).args(true))
        .await
        .unwrap();
    probe.first_run("a").await;
    let later = now() + DAY;
    store.upsert(job("a", Schedule::once(later))).await.unwrap();
    let a = status(&store, "a").await;
    assert_eq!((a.state, a.next_run), (State::Running, Some(later)));
    probe.open_gate();
    until(async || status(&store, "a").await.state == State::Idle).await;
    assert_eq!(status(&store, "a").await.next_run, Some(later));
    assert_eq!(store.runs("a", 9).await.unwrap().len(), 1);
}

async fn a_job_removed_during_a_run_holds_up_its_successor(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    probe.start(&store).await;
    probe.start(&site.open().await).await;
    store.upsert(due("a").args(true)).await.unwrap();
    store.upsert(due("gone").args(true)).await.unwrap();
    let (old, _) = (probe.first_run("a").await, probe.first_run("gone").await);
    assert!(store.remove("a").await.unwrap() && store.remove("gone").await.unwrap());
    assert!(!store.remove("a").await.unwrap());
    assert_eq!(store.list(None, 9).await.unwrap(), []);
    old.stopping().await;

    store.upsert(due("a")).await.unwrap();
    let_workers_look(&store).await;
    assert_eq!(probe.runs("a").len(), 1);
    probe.open_gate();
    assert_eq!(finished(&store, "a").await.len(), 1);
    assert_ne!(probe.runs("a")[1].idempotency_key(), old.idempotency_key());
    until(async || site.number("SELECT count(*) FROM tickwheel.jobs").await == 1).await;
}

async fn racing_upserts_leave_one_job(site: Site) {
    let (probe, once) = (Probe::new(), due("a"));
    let stores = join_all((0..6).map(|_| site.open())).await;
    probe.start(&stores[0]).await;
    for result in join_all(stores.iter().map(|store| store.upsert(once.clone()))).await {
        result.unwrap();
    }
    assert_eq!(finished(&stores[0], "a").await.len(), 1);
    assert_eq!(probe.total(), 1);
}

async fn wider_bounds_count_during_the_last_run(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    probe.start(&store).await;
    let jobs = [
        ("every", Schedule::every(ms(10))),
        ("delay", Schedule::fixed_delay(ms(10))),
        ("cron", Schedule::cron("* * * * * *").unwrap()),
    ];
    for (name, schedule) in jobs.clone() {
        let job = job(name, schedule).args(true);
        store.upsert(job.clone().times(1)).await.unwrap();
        probe.first_run(name).await;
        store.upsert(job.times(2)).await.unwrap();
    }
    probe.open_gate();
    for (name, _) in jobs {
        assert_eq!(finished(&store, name).await.len(), 2, "{name}");
    }
}

async fn an_extra_run_does_not_pin_a_one_shot(site: Site) {
    let (store, later) = (site.open().await, now() + DAY);
    Probe::new().start(&store).await;
    let once = job("a", Schedule::once(now() + HOUR));
    store.upsert(once.clone()).await.unwrap();
    store.run_now("a").await.unwrap();
    until(async || store.runs("a", 1).await.unwrap().len() == 1).await;
    store.upsert(once.start_at(later)).await.unwrap();
    assert_eq!(status(&store, "a").await.next_run, Some(later));
}

async fn a_run_is_told_of_a_removal_even_if_the_name_is_used_again(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    probe.start(&store).await;
    store.upsert(due("a").args(true)).await.unwrap();
    let run = probe.first_run("a").await;
    store.remove("a").await.unwrap();
    store.upsert(due("a")).await.unwrap();
    let told = tokio::time::timeout(ms(20_000), run.stopping()).await;
    assert_eq!(told, Ok(()));
    probe.open_gate();
    assert_eq!(finished(&store, "a").await.len(), 1);
}
