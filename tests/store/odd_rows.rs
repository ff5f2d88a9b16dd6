//! Jobs that a worker cannot run.

use tickwheel::store::StoredJob;
use tickwheel::{Schedule, Scheduler};

use crate::support::*;

on_both!(
    a_run_is_recorded_even_if_its_job_became_unreadable_meanwhile,
    an_edit_by_hand_outlasts_the_run_that_it_meets,
    odd_rows_are_kept_show_their_reason_and_hold_up_nothing,
    a_worker_that_can_decode_the_arguments_runs_the_slot,
    wild_numbers_in_a_row_harm_no_worker,
    a_row_deleted_by_hand_leaves_nothing_in_the_way,
);

async fn odd_rows_are_kept_show_their_reason_and_hold_up_nothing(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let damage = [
        ("type", "args = '[1]'", "arguments cannot be decoded"),
        ("json", "args = '{'", "arguments are not JSON"),
        ("empty", "args = ''", "arguments are not JSON"),
        ("kind", "schedule = 'whenever'", "schedule cannot be read"),
        ("zero", "schedule = 'every 0s'", "must be above zero"),
        (
            "zone",
            "schedule = 'cron TZ=Mars/Base 0 4 * * *'",
            "Mars/Base",
        ),
        ("option", "options = '{\"priority\":1}'", "priority"),
        (
            "handler",
            "handler = 'retired'",
            "no running worker has the handler \"retired\"",
        ),
    ];
    for (name, change, _) in damage {
        store.upsert(due(name)).await.unwrap();
        site.sql(&format!(
            "UPDATE tickwheel.jobs SET {change} WHERE name = '{name}'"
        ))
        .await;
    }
    let worker = probe.on(&store, &Scheduler::new(1)).keep_finished(HOUR);
    let worker = worker.start().await.unwrap();
    let_workers_look(&store).await;
    worker.shutdown().await;
    site.pass(365 * DAY).await;
    probe.start(&store).await;
    let_workers_look(&store).await;

    assert_eq!(probe.total(), 2, "only the markers ran");
    for (name, _, reason) in damage {
        let problem = status(&store, name).await.problem.unwrap();
        assert!(problem.contains(reason), "{name}: {problem}");
        store.upsert(due(name)).await.unwrap();
        assert_eq!(finished(&store, name).await.len(), 1);
        assert_eq!(status(&store, name).await.problem, None);
    }
}

async fn a_worker_that_can_decode_the_arguments_runs_the_slot(site: Site) {
    let (store, slot) = (site.open().await, now());
    store
        .upsert(job("a", Schedule::once(slot)).args("new"))
        .await
        .unwrap();
    let old = Probe::new().start(&store).await;
    until(async || status(&store, "a").await.problem.is_some()).await;
    old.shutdown().await;

    let new = store.worker(&Scheduler::new(1));
    new.handler("work", |text: String, _| async { Ok(text) })
        .start()
        .await
        .unwrap();
    assert_eq!(finished(&store, "a").await[0].slot, slot);
    assert_eq!(status(&store, "a").await.problem, None);
}

async fn wild_numbers_in_a_row_harm_no_worker(site: Site) {
    let store = site.open().await;
    let (max, min) = (i64::MAX.to_string(), (-i64::MAX).to_string());
    let (latest, earliest) = match site.is_sqlite() {
        true => (max.as_str(), min.as_str()),
        false => ("'infinity'", "'-infinity'"),
    };
    let counters = [
        "asked",
        "attempts",
        "errors",
        "crashes",
        "runs",
        "runs_before",
        "skipped",
    ];
    let counters = counters.map(|column| [(column, &*max), (column, &*min)]);
    let times = ["due_at", "next_slot", "run_slot", "lease_until"];
    let times = times.map(|column| [(column, latest), (column, earliest)]);
    for (column, value) in [counters.as_flattened(), times.as_flattened()].concat() {
        store.upsert(due("new")).await.unwrap();
        site.sql(&format!(
            "UPDATE tickwheel.jobs SET name = '{column} {}', {column} = {value} WHERE name = 'new'",
            value.trim_matches('\''),
        ))
        .await;
    }
    let worker = Probe::new().start(&store).await;
    let_workers_look(&store).await;
    let_workers_look(&store).await;
    assert_eq!(store.list(None, 99).await.unwrap().len(), 22);
    worker.shutdown().await;
}

async fn a_row_deleted_by_hand_leaves_nothing_in_the_way(site: Site) {
    let store = site.open().await;
    let worker = store.worker(&Scheduler::new(1));
    worker
        .handler("echo", |n: u32, _| async move { Ok(n) })
        .start()
        .await
        .unwrap();
    for n in 0..2 {
        store
            .upsert(StoredJob::new("a", "echo", Schedule::once(now())).args(n))
            .await
            .unwrap();
        let history = finished(&store, "a").await;
        assert_eq!(
            (history.len(), history[0].value.clone()),
            (1, Some(n.into()))
        );
        site.sql("DELETE FROM tickwheel.jobs").await;
    }
    store
        .upsert(StoredJob::new("b", "echo", Schedule::once(now() + DAY)).args(2))
        .await
        .unwrap();
    site.sql("UPDATE tickwheel.jobs SET name = 'a'").await;
    site.pass(DAY).await;
    finished(&store, "a").await;
}

/// In a rolling deploy, a later release writes options that the worker does not know.
async fn a_run_is_recorded_even_if_its_job_became_unreadable_meanwhile(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    probe.start(&store).await;
    probe.first_run("a").await;
    // An edit writes the run into the job's row, as that release's upsert would.
    store.set_enabled("a", false).await.unwrap();
    let later = r#"UPDATE tickwheel.jobs SET options = '{"later":1}', enabled = true"#;
    site.sql(later).await;
    probe.open_gate();
    let history = finished(&store, "a").await;
    assert!(history.len() == 1 && history[0].outcome == tickwheel::Outcome::Succeeded);
}

async fn an_edit_by_hand_outlasts_the_run_that_it_meets(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let often = job("a", Schedule::every(ms(10))).args(true);
    store.upsert(often).await.unwrap();
    let worker = probe.start(&store).await;
    probe.first_run("a").await;
    site.sql("UPDATE tickwheel.jobs SET handler = 'other'")
        .await;
    probe.open_gate();
    until(async || store.runs("a", 9).await.unwrap().len() == 1).await;
    let_workers_look(&store).await;
    assert_eq!(probe.runs("a").len(), 1);
    assert!(worker.health().is_healthy());
}
