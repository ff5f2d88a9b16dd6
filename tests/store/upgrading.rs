//! From one version of the schema to the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tickwheel::jiff::Timestamp;
use tickwheel::store::Store;
use tickwheel::{Outcome, Run, Scheduler};

use crate::support::*;

on_both!(
    a_store_of_version_2_opens_whole_and_goes_on_under_the_same_keys,
    a_process_that_opens_during_a_migration_waits_for_it,
    the_documented_columns_read_the_same_after_the_upgrade,
    views_that_were_made_under_version_1_follow_the_new_tables,
    a_run_that_failed_under_version_1_can_be_retried,
    a_worker_of_version_1_can_neither_claim_nor_prune,
    a_later_migration_that_only_adds_locks_nobody_out,
    a_later_migration_that_breaks_stops_a_running_worker,
);

async fn a_store_of_version_2_opens_whole_and_goes_on_under_the_same_keys(site: Site) {
    let (statements, read_then) = site.version_2();
    site.sql(statements).await;
    site.sql(
        "CREATE TABLE jobs_then AS SELECT * FROM tickwheel.jobs;
         CREATE TABLE runs_then AS SELECT * FROM tickwheel.runs;
         CREATE VIEW own AS SELECT job FROM tickwheel.runs
             UNION ALL SELECT name FROM tickwheel.jobs UNION ALL SELECT name FROM tickwheel.workers",
    )
    .await;
    site.open().await;
    assert_eq!(site.number("SELECT count(*) FROM own").await, 13 + 23);
    // A job that has lost its row in the queue has another revision.
    let jobs = "name, handler, schedule, options, enabled, removed, id, runs_before, due_at, next_slot, \
                asked, run_slot, attempts, errors, crashes, runs, failures, skipped, entries, problem, \
                finished_at, lease, leased_at, lease_until, args, group_name, priority, metadata, \
                declared_set, retired, failed_slot, last_error";
    for (view, columns, rows) in [("jobs", jobs, 23), ("runs", "*", 13)] {
        let same = format!(
            "SELECT {columns} FROM {view}_then INTERSECT SELECT {columns} FROM tickwheel.{view}"
        );
        assert_eq!(
            site.number(&format!("SELECT count(*) FROM ({same}) AS same"))
                .await,
            rows
        );
    }

    let jobs = read_then
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let jobs: Vec<serde_json::Value> = jobs.collect();
    paused(site, async move |store, clock| {
        clock.set("2025-01-01T00:00:50Z".parse::<Timestamp>().unwrap());
        let (scheduler, keys) = (Scheduler::new(32), Arc::new(Mutex::new(HashMap::new())));
        let noted = Arc::clone(&keys);
        let worker = store.worker(&scheduler).handler("work", move |_: String, run: Run| {
            let name = run.name().unwrap().to_owned();
            noted.lock().unwrap().entry(name).or_insert(run.idempotency_key());
            async { Ok(()) }
        });
        scheduler.pause();
        worker.start().await.unwrap();
        #[cfg(feature = "serde")]
        for job in &jobs {
            let name = job["status"]["name"].as_str().unwrap();
            assert_eq!(serde_json::json!(status(&store, name).await), job["status"]);
            assert_eq!(serde_json::json!(store.runs(name, 99).await.unwrap()), job["runs"]);
        }
        assert_eq!(store.limits().await.unwrap().len(), 2);
        assert!(store.retry("failed").await.unwrap() && store.retry("aborted").await.unwrap());
        scheduler.resume();

        // The old worker's leases stand until they end, and the rate remembers its last start.
        tokio::time::sleep(ms(20_000)).await;
        let has_run = |name| keys.lock().unwrap().contains_key(name);
        assert_eq!(["failed", "running", "namesake", "mail 2"].map(has_run), [true, false, false, false]);
        tokio::time::sleep(3 * HOUR).await;
        for name in ["failed", "aborted", "retrying", "snoozed", "running"] {
            let then = jobs.iter().find(|job| job["status"]["name"] == name).unwrap();
            assert_eq!(keys.lock().unwrap()[name], then["key"], "{name}");
        }
        let mut names = Vec::from_iter(keys.lock().unwrap().keys().cloned());
        names.sort();
        let expected = "aborted, failed, long arguments, mail 2, namesake, recurring, retrying, running, \
                        running and moved, snoozed";
        assert_eq!(names.join(", "), expected);
    })
    .await;
}

async fn a_process_that_opens_during_a_migration_waits_for_it(site: Site) {
    site.sql(site.version_1()).await;
    // This makes the first process take longer than any usual time limit.
    let lock = match site.is_sqlite() {
        true => "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE",
        false => "BEGIN; LOCK tickwheel.version",
    };
    let open = |migrates| {
        let url = site.url.clone();
        tokio::spawn(async move { Store::builder().migrate(migrates).open(url).await })
    };
    let opening = site.hold(lock, async {
        let opening = [open(true), open(true)];
        tokio::time::sleep(ms(11_000)).await;
        opening
    });
    for opened in opening.await {
        assert_eq!(
            opened
                .await
                .unwrap()
                .unwrap()
                .select()
                .count()
                .await
                .unwrap(),
            8
        );
    }
    open(false).await.unwrap().unwrap();
}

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
        "group_states",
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

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn postgres_sets_up_a_namespace_that_is_a_keyword_and_has_default_privileges() {
    let (site, role) = (
        Site::postgres().await,
        format!("role_{:x}", fastrand::u64(..)),
    );
    site.sql(&format!(
        "CREATE ROLE {role}; CREATE SCHEMA \"order\"; GRANT USAGE ON SCHEMA \"order\" TO {role};
         ALTER DEFAULT PRIVILEGES IN SCHEMA \"order\" GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}"
    ))
    .await;
    let open = |url| Store::builder().namespace("order").open(url);
    open(site.url.clone()).await.unwrap();
    let store = open(format!("{}?options=-crole%3D{role}", site.url))
        .await
        .unwrap();
    store.upsert(due("a").group("g")).await.unwrap();
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 1);
}

async fn views_that_were_made_under_version_1_follow_the_new_tables(site: Site) {
    site.sql(site.version_1()).await;
    let view = "CREATE VIEW own AS SELECT name, next_slot, outcome
                FROM tickwheel.jobs LEFT JOIN tickwheel.runs ON job = name";
    site.sql(view).await;
    let before = site.number("SELECT count(*) FROM own").await;
    site.open().await.upsert(due("new")).await.unwrap();
    assert!(before > 0);
    assert_eq!(site.number("SELECT count(*) FROM own").await, before + 1);
}
