//! A database that fails.

use futures::future::join_all;
use tickwheel::store::StoredJob;
use tickwheel::{Outcome, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    each_call_fails_in_turn,
    a_worker_rides_out_an_outage,
    a_long_outage_stops_the_run_and_it_is_repeated,
    a_shutdown_during_an_outage_ends,
);

/// Runs one job through a fault at `step`. Returns whether the job took that many steps.
async fn survives(site: &Site, step: usize, fault: Fault) -> bool {
    let ((store, flaky), watcher) = (Flaky::open(site).await, site.open().await);
    let name = format!("{fault:?} {step}");
    let worker = store.worker(&Scheduler::new(1)).lease(ms(500));
    let worker = worker.handler(&name, |(), _| async { Ok(()) });
    let worker = worker.start().await.unwrap();
    let once = StoredJob::new(&name, &name, Schedule::once(now()));
    flaky.fail_step(step, fault);
    while let Err(error) = store.upsert(once.clone()).await {
        assert!(error.is_database(), "{error}");
    }
    let history = finished(&watcher, &name).await;
    let has_struck = flaky.disarm();
    worker.shutdown().await;
    let successes = history
        .iter()
        .filter(|run| run.outcome == Outcome::Succeeded);
    assert_eq!(successes.count(), 1, "{name}: {history:?}");
    has_struck
}

async fn each_call_fails_in_turn(site: Site) {
    // An upsert, a claim and a result are three commits, or some fifty messages.
    let (least, most) = if site.is_sqlite() { (3, 4) } else { (20, 70) };
    let mut struck = 0;
    for step in 0..most {
        let both = [Fault::Before, Fault::After].map(|fault| survives(&site, step, fault));
        struck += usize::from(join_all(both).await == [true, true]);
    }
    assert!(struck >= least, "only {struck} steps failed");
    assert_eq!(
        site.number("SELECT count(lease) FROM tickwheel.jobs").await,
        0
    );
}

async fn a_worker_rides_out_an_outage(site: Site) {
    let ((store, flaky), watcher) = (Flaky::open(&site).await, site.open().await);
    let (scheduler, probe, logged) = (Scheduler::new(4), Probe::new(), logs().len());
    watcher.upsert(due("during").args(true)).await.unwrap();
    probe.on(&store, &scheduler).start().await.unwrap();
    probe.first_run("during").await;

    flaky.set_down(true);
    probe.open_gate();
    watcher.upsert(due("after")).await.unwrap();
    assert!(store.upsert(due("lost")).await.unwrap_err().is_database());
    until(async || logs()[logged..].contains("the job store failed")).await;
    assert_eq!(
        scheduler.spawn_after(ms(300), async { 7 }).await.unwrap(),
        7
    );
    assert_eq!(status(&watcher, "during").await.state, State::Running);

    flaky.set_down(false);
    for name in ["during", "after"] {
        assert_eq!(finished(&watcher, name).await.len(), 1);
    }
    assert_eq!(probe.total(), 2);
}

async fn a_long_outage_stops_the_run_and_it_is_repeated(site: Site) {
    let ((store, flaky), watcher) = (Flaky::open(&site).await, site.open().await);
    let (scheduler, probe) = (Scheduler::new(4), Probe::new());
    watcher.upsert(due("a").args(true)).await.unwrap();
    probe
        .on(&store, &scheduler)
        .lease(LEASE)
        .start()
        .await
        .unwrap();
    probe.first_run("a").await;
    // On SQLite only writes fail here, so the run goes on until another worker wants it.
    let other = watcher
        .worker(&Scheduler::new(1))
        .handler("other", |(), _| async { Ok(()) });
    other.start().await.unwrap();
    flaky.set_down(true);
    until(async || scheduler.stats().aborted == 1).await;
    probe.open_gate();
    flaky.set_down(false);
    let outcomes = finished(&watcher, "a")
        .await
        .into_iter()
        .map(|run| run.outcome);
    assert_eq!(
        Vec::from_iter(outcomes),
        [Outcome::Aborted, Outcome::Succeeded]
    );
}

async fn a_shutdown_during_an_outage_ends(site: Site) {
    let ((store, flaky), watcher) = (Flaky::open(&site).await, site.open().await);
    let probe = Probe::new();
    watcher.upsert(due("a").args(true)).await.unwrap();
    let worker = probe.on(&store, &Scheduler::new(4)).lease(LEASE);
    let worker = worker.start().await.unwrap();
    probe.first_run("a").await;
    flaky.set_down(true);
    probe.open_gate();
    worker.shutdown().await;

    probe.start(&watcher).await;
    assert_eq!(finished(&watcher, "a").await.len(), 2);
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_frees_a_row_that_a_vanished_process_has_locked() {
    let site = Site::postgres().await;
    let store = site.open().await;
    let mut name = String::new();
    for step in 0.. {
        name = step.to_string();
        store.upsert(due(&name)).await.unwrap();
        let (editor, flaky) = Flaky::open(&site).await;
        flaky.fail_step(step, Fault::Hang);
        let _ = tokio::time::timeout(ms(100), editor.set_enabled(&name, false)).await;
        let lock = "SELECT key FROM tickwheel.queue FOR UPDATE NOWAIT";
        if site.try_sql(lock).await.is_err() {
            break;
        }
        assert!(step < 50, "the row was never locked");
    }
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, &name).await.len(), 1);
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_edits_notify_and_workers_listen_again() {
    let site = Site::postgres().await;
    let store = site.open().await;
    Probe::new().start(&store).await;
    let listeners =
        "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    let newest = async || {
        site.number(&format!("SELECT coalesce(max(pid), 0)::bigint {listeners}"))
            .await
    };
    until(async || newest().await != 0).await;
    let first = newest().await;
    site.sql(&format!("SELECT pg_terminate_backend(pid) {listeners}"))
        .await;
    until(async || ![0, first].contains(&newest().await)).await;

    let listener = tickwheel::store::sqlx::postgres::PgListener::connect(&site.url).await;
    let mut listener = listener.unwrap();
    listener.listen("tickwheel").await.unwrap();
    store.upsert(due("a")).await.unwrap();
    tokio::time::timeout(ms(60_000), listener.recv())
        .await
        .unwrap()
        .unwrap();
}
