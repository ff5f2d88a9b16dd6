//! A job that is due each second, beside others that want every permit.

use std::time::Duration;

use tickwheel::store::{Store, StoredJob};
use tickwheel::{Schedule, Scheduler};
use tokio::time::sleep;

use crate::support::*;

on_both!(
    a_backlog_of_long_jobs_leaves_another_handler_its_turns,
    a_backlog_of_short_jobs_leaves_another_handler_its_turns,
    another_worker_on_the_scheduler_leaves_it_its_turns,
    a_queue_of_in_memory_jobs_leaves_it_its_turns,
    in_memory_jobs_that_outlast_a_claim_do_not_starve_it,
    unreadable_rows_leave_it_its_turns_and_log_a_summary,
);

const SECOND: Duration = Duration::from_secs(1);

async fn add_tick(store: &Store) {
    store
        .upsert(StoredJob::new("tick", "tick", Schedule::every(SECOND)))
        .await
        .unwrap();
}

async fn add_backlog(store: &Store, millis: impl Fn(u64) -> u64) {
    let job = |n| job(&format!("{n}"), Schedule::after(Duration::ZERO)).args(millis(n));
    store.upsert_many((0..2000).map(job)).await.unwrap();
}

/// How many runs the job has had after `seconds` slots.
async fn ticks_in(store: &Store, seconds: u32) -> usize {
    sleep(seconds * SECOND + ms(900)).await;
    store.runs("tick", 999).await.unwrap().len()
}

/// On real time a loaded machine may cost it a slot, which is then counted as skipped.
async fn assert_keeps_up(store: &Store) {
    until(async || status(store, "tick").await.runs >= 9).await;
    assert!(status(store, "tick").await.skipped <= 1);
}

async fn a_backlog_of_long_jobs_leaves_another_handler_its_turns(site: Site) {
    paused(site, async |store, _| {
        add_backlog(&store, |n| 1000 + n * 577 % 2000).await;
        add_tick(&store).await;
        Timeline::default()
            .start(&store, &Scheduler::new(16), &["work", "tick"])
            .await;
        assert!(ticks_in(&store, 30).await >= 29);
    })
    .await;
}

async fn a_backlog_of_short_jobs_leaves_another_handler_its_turns(site: Site) {
    let _alone = site.take_server().await;
    let store = site.open().await;
    let always = |n| job(&format!("{n}"), Schedule::every(ms(1)));
    store.upsert_many((0..5000).map(always)).await.unwrap();
    let worker = store
        .worker(&Scheduler::new(16))
        .handler("work", |(), _| async { Ok(()) });
    worker
        .handler("tick", |(), _| async { Ok(()) })
        .start()
        .await
        .unwrap();
    add_tick(&store).await;
    assert_keeps_up(&store).await;
}

async fn another_worker_on_the_scheduler_leaves_it_its_turns(site: Site) {
    paused(site, async |store, _| {
        add_backlog(&store, |n| 500 + n * 577 % 1000).await;
        add_tick(&store).await;
        let (scheduler, timeline) = (Scheduler::new(8), Timeline::default());
        timeline.start(&store, &scheduler, &["work"]).await;
        timeline.start(&store, &scheduler, &["tick"]).await;
        assert!(ticks_in(&store, 30).await >= 27);
    })
    .await;
}

async fn a_queue_of_in_memory_jobs_leaves_it_its_turns(site: Site) {
    paused(site, async |store, _| {
        let scheduler = Scheduler::new(4);
        // With four at a time, the queue is 750 ms long.
        for _ in 0..64 {
            scheduler.spawn_every(ms(1), || sleep(ms(50)));
        }
        add_tick(&store).await;
        Timeline::default()
            .start(&store, &scheduler, &["tick"])
            .await;
        assert!(ticks_in(&store, 30).await >= 29);
    })
    .await;
}

async fn in_memory_jobs_that_outlast_a_claim_do_not_starve_it(site: Site) {
    paused(site, async |store, _| {
        let scheduler = Scheduler::new(1);
        for _ in 0..100 {
            scheduler.spawn(async { sleep(10 * SECOND).await });
        }
        add_tick(&store).await;
        Timeline::default()
            .start(&store, &scheduler, &["tick"])
            .await;
        assert!(ticks_in(&store, 120).await >= 3);
    })
    .await;
}

async fn unreadable_rows_leave_it_its_turns_and_log_a_summary(site: Site) {
    let _alone = site.take_server().await;
    let (store, prefix) = (site.open().await, format!("odd-{:x}", fastrand::u64(..)));
    logs();
    let odd =
        |n| StoredJob::new(format!("{prefix}/{n}"), "tick", Schedule::once(now())).args("text");
    store
        .upsert_many((0..size(30_000, 1_000_000)).map(odd))
        .await
        .unwrap();
    let worker = store.worker(&Scheduler::new(4));
    worker
        .handler("tick", |(), _| async { Ok(()) })
        .start()
        .await
        .unwrap();
    add_tick(&store).await;
    assert_keeps_up(&store).await;
    assert!((1..=3).contains(&logs().matches(&prefix).count()));
    assert!(
        status(&store, &format!("{prefix}/0"))
            .await
            .problem
            .unwrap()
            .contains("decoded")
    );
}
