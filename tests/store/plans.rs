//! What the store's statements cost beside many other jobs, whatever the database's statistics say.
//!
//! The same work is done beside a small crowd of jobs and beside one ten times as large. Its cost
//! is counted in SQLite's instructions or in the rows that PostgreSQL reads, so a scan shows at
//! once.

use std::time::Duration;

use tickwheel::store::{HandlerError, Store, StoredJob};
use tickwheel::{Limits, Retry, Run, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    no_statement_scans_without_statistics,
    no_statement_scans_with_statistics_from_one_job,
    no_statement_scans_with_statistics_from_an_emptied_store,
);

async fn no_statement_scans_without_statistics(site: Site) {
    check(site, None).await;
}

async fn no_statement_scans_with_statistics_from_one_job(site: Site) {
    check(site, Some(1)).await;
}

async fn no_statement_scans_with_statistics_from_an_emptied_store(site: Site) {
    check(site, Some(0)).await;
}

/// With `analyzed`, statistics are taken while each table has that many rows.
async fn check(site: Site, analyzed: Option<u32>) {
    site.open().await;
    if !site.is_sqlite() {
        for table in [
            "definitions",
            "queue",
            "history",
            "wakeups",
            "group_states",
            "limits",
            "pauses",
        ] {
            site.sql(&format!(
                "ALTER TABLE tickwheel.{table} SET (autovacuum_enabled = false)"
            ))
            .await;
        }
    }
    if let Some(jobs) = analyzed {
        paused(site.clone(), async move |store, _| {
            add_crowd(&store, 0..500).await;
            store.select().remove().await.unwrap();
            let daily = |n| job(&format!("first/{n}"), Schedule::every(DAY)).group("first");
            store.upsert_many((0..jobs).map(daily)).await.unwrap();
        })
        .await;
        site.sql("ANALYZE").await;
    }
    let mut costs = Vec::new();
    for crowd in [0..600, 600..6000] {
        paused(site.clone(), async |store, _| {
            add_crowd(&store, crowd).await
        })
        .await;
        costs.push(cost_of_work(&site).await);
    }
    assert!(costs[0] > 1000 && costs[1] < costs[0] * 3 / 2, "{costs:?}");
}

/// Four jobs for each number: one that has finished, one in the future, one in a group of its own,
/// and one that waits for a paused group.
async fn add_crowd(store: &Store, numbers: std::ops::Range<u32>) {
    store.pause_group("held").await.unwrap();
    let jobs = numbers.flat_map(|n| {
        let after = |kind, delay| job(&format!("crowd/{kind}/{n}"), Schedule::after(delay));
        [
            after("done", Duration::ZERO),
            after("future", DAY),
            after("grouped", DAY).group(format!("crowd/{n}")),
            after("held", Duration::ZERO).group("held"),
        ]
    });
    store.upsert_many(jobs).await.unwrap();
    let scheduler = Scheduler::new(500);
    let worker = Probe::new().on(store, &scheduler).start().await.unwrap();
    scheduler.idle().await;
    worker.shutdown().await;
}

/// Makes each kind of write, claim and completion, and the reads that are not about all jobs.
async fn work(store: Store) {
    let scheduler = Scheduler::new(8);
    let second_time = |_: String, run: Run| async move {
        tokio::time::sleep(ms(10)).await;
        (run.attempt() > 1)
            .then_some(())
            .ok_or(HandlerError::from("not yet"))
    };
    let worker = store
        .worker(&scheduler)
        .keep_runs(2)
        .handler("work", second_time);
    let worker = worker.start().await.unwrap();
    store
        .set_limits("own/*", Limits::new().concurrency(2).rate(1000, ms(1000)))
        .await
        .unwrap();
    let own = |n: i16| {
        let schedule =
            [Schedule::after(Duration::ZERO), Schedule::every(ms(50))][n as usize % 2].clone();
        let job =
            StoredJob::new(format!("own/{n}"), "work", schedule).args("x".repeat(n as usize * 200));
        let job = job.times(2).retry(Retry::fixed(ms(1))).priority(n % 3);
        if n < 12 {
            job.group(format!("own/{}", n % 4))
        } else {
            job
        }
    };
    store.declare("set", (0..10).map(own)).await.unwrap();
    store.upsert_many((10..24).map(own)).await.unwrap();
    tokio::time::sleep(ms(5)).await;
    for name in (0..24).map(|n| format!("own/{n}")) {
        store.run_now(&name).await.unwrap();
    }
    tokio::time::sleep(ms(5000)).await;
    store.upsert(own(20).priority(9)).await.unwrap();
    store.declare("set", (0..9).map(own)).await.unwrap();
    assert_eq!(store.runs("own/1", 9).await.unwrap().len(), 2);
    assert_eq!(store.recent_runs(5).await.unwrap().len(), 5);
    assert_eq!(
        store
            .select()
            .group("own/1")
            .state(State::Finished)
            .count()
            .await
            .unwrap(),
        3
    );
    assert_eq!(store.list(Some("own/"), 5).await.unwrap().len(), 5);
    assert_eq!(store.select().group("own/2").remove().await.unwrap(), 3);
    assert_eq!(store.select().prefix("own/").remove().await.unwrap(), 21);
    worker.shutdown().await;
}

async fn cost_of_work(site: &Site) -> i64 {
    #[cfg(feature = "sqlite")]
    if site.is_sqlite() {
        use std::sync::Arc;
        use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
        use tickwheel::store::sqlx::sqlite::SqlitePoolOptions;

        let (instructions, url) = (Arc::new(AtomicI64::new(0)), site.url.clone());
        let counter = Arc::clone(&instructions);
        let pool =
            SqlitePoolOptions::new()
                .acquire_timeout(DAY)
                .after_connect(move |connection, _| {
                    let counter = Arc::clone(&counter);
                    Box::pin(async move {
                        let count = move || counter.fetch_add(1, Relaxed) >= 0;
                        connection
                            .lock_handle()
                            .await?
                            .set_progress_handler(1, count);
                        Ok(())
                    })
                });
        paused(site.clone(), async move |_, clock| {
            let store = Store::builder()
                .wall_clock(clock)
                .from_sqlite(pool.connect_lazy(&url).unwrap());
            work(store.await.unwrap()).await;
        })
        .await;
        return instructions.load(Relaxed);
    }
    // A connection reports what it has read when it ends.
    let rows_read = async || {
        let others = "SELECT count(*) FROM pg_stat_activity
                      WHERE datname = current_database() AND pid <> pg_backend_pid()";
        until(async || site.number(others).await == 0).await;
        let sql = "SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
                       + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes))::bigint";
        site.number(sql).await
    };
    // The index entries of rows that are gone count too, until a first read has marked them.
    paused(site.clone(), async |store, _| work(store).await).await;
    let before = rows_read().await;
    paused(site.clone(), async |store, _| work(store).await).await;
    rows_read().await - before
}
