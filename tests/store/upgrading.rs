//! From one version of the schema to the next.

use tickwheel::store::Store;
use tickwheel::{Outcome, Scheduler};

use crate::support::*;

on_both!(
    the_documented_columns_read_the_same_after_the_upgrade,
    a_run_that_failed_under_version_1_can_be_retried,
    a_worker_of_version_1_can_neither_claim_nor_prune,
    a_later_migration_that_only_adds_locks_nobody_out,
    a_later_migration_that_breaks_stops_a_running_worker,
);

async fn the_documented_columns_read_the_same_after_the_upgrade(site: Site) {
    site.sql(site.version_1()).await;
    let long = "x".repeat(5000);
    site.sql(&format!(
        "UPDATE tickwheel.jobs SET args = '\"{long}\"' WHERE name = 'delay'"
    ))
    .await;
    site.sql("CREATE TABLE old_jobs AS SELECT * FROM tickwheel.jobs; CREATE TABLE old_runs AS SELECT * FROM tickwheel.runs").await;
    // The one change: a length is spelled as it would be written today.
    site.sql("UPDATE old_jobs SET schedule = 'every 1d' WHERE schedule = 'every 24h'")
        .await;
    let store = site.open().await;
    let jobs = "name, handler, schedule, options, enabled, removed, id, revision, runs_before, due_at, \
                next_slot, asked, run_slot, attempts, errors, crashes, runs, failures, skipped, entries, \
                problem, finished_at, lease, leased_at, lease_until, args";
    let runs = "job, entry, number, attempt, slot, started_at, ended_at, outcome, error, value";
    for (table, columns, rows) in [("jobs", jobs, 8), ("runs", runs, 5)] {
        let same = format!(
            "SELECT {columns} FROM old_{table} INTERSECT SELECT {columns} FROM tickwheel.{table}"
        );
        assert_eq!(
            site.number(&format!("SELECT count(*) FROM ({same}) AS same"))
                .await,
            rows
        );
    }
    assert_eq!(status(&store, "delay").await.args, long);
}

async fn a_run_that_failed_under_version_1_can_be_retried(site: Site) {
    site.sql(site.version_1()).await;
    site.sql("UPDATE tickwheel.runs SET outcome = 'failed', error = 'declined', value = NULL WHERE entry = 5").await;
    let store = site.open().await;
    let failed = status(&store, "done").await;
    assert_eq!(
        (failed.has_failed, failed.last_error.as_deref()),
        (true, Some("declined"))
    );
    assert!(store.retry("done").await.unwrap());
    Probe::new().start(&store).await;
    let history = finished(&store, "done").await;
    let (before, last) = (&history[4], &history[5]);
    assert_eq!(
        (last.number, last.slot, &last.outcome),
        (1, before.slot, &Outcome::Succeeded)
    );
}

/// These are the writes with which it begins a claim and its upkeep.
async fn a_worker_of_version_1_can_neither_claim_nor_prune(site: Site) {
    let claim = "UPDATE tickwheel.jobs SET revision = revision + 1, lease = revision WHERE name = 'overdue'";
    let announce = "INSERT INTO tickwheel.workers SELECT handler, id + 1, due_at FROM tickwheel.jobs WHERE name = 'overdue'";
    site.sql(site.version_1()).await;
    site.sql(&format!("{claim}; {announce}")).await;
    site.open().await;
    assert!(site.try_sql(claim).await.is_err() && site.try_sql(announce).await.is_err());
}

async fn a_later_migration_that_only_adds_locks_nobody_out(site: Site) {
    site.open().await;
    for table in [
        "definitions",
        "queue",
        "history",
        "wakeups",
        "limits",
        "pauses",
        "turns",
        "leases",
        "settings",
    ] {
        site.sql(&format!(
            "ALTER TABLE tickwheel.{table} ADD later integer NOT NULL DEFAULT 7"
        ))
        .await;
    }
    site.sql("UPDATE tickwheel.version SET migrations = 4")
        .await;
    let store = site.open().await;
    let limits = tickwheel::Limits::new().rate(100, ms(1000));
    store.set_limits("g", limits).await.unwrap();
    store.pause_group("h").await.unwrap();
    store
        .upsert(
            job("a", tickwheel::Schedule::every(ms(1)))
                .times(2)
                .group("g"),
        )
        .await
        .unwrap();
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 2);
    assert_eq!(
        site.number("SELECT migrations FROM tickwheel.version")
            .await,
        4
    );
}

async fn a_later_migration_that_breaks_stops_a_running_worker(site: Site) {
    let worker = Probe::new().on(&site.open().await, &Scheduler::new(1));
    let worker = worker.keep_finished(ms(300)).start().await.unwrap();
    site.sql("UPDATE tickwheel.version SET version = 4, migrations = 4")
        .await;
    until(async || !worker.health().is_running).await;
    assert!(worker.health().error.unwrap().contains("schema version 4"));
    assert!(Store::open(&site.url).await.unwrap_err().is_newer_schema());
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_roles_keep_their_rights_through_the_upgrade() {
    let (site, role) = (
        Site::postgres().await,
        format!("role_{:x}", fastrand::u64(..)),
    );
    site.sql(site.version_1()).await;
    site.sql(&format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA tickwheel TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tickwheel TO {role}"
    ))
    .await;
    site.open().await;
    let store = Store::open(format!("{}?options=-crole%3D{role}", site.url))
        .await
        .unwrap();
    store
        .set_limits("g", tickwheel::Limits::new().rate(9, ms(1000)))
        .await
        .unwrap();
    store.upsert(due("a").group("g")).await.unwrap();
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 1);
    site.sql(&format!("SET ROLE {role}; SELECT * FROM tickwheel.jobs"))
        .await;
}
