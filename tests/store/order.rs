//! Which job goes first, and since when it counts as waiting.

use std::time::Duration;

use tickwheel::store::{HandlerError, StoredJob};
use tickwheel::{Limits, Run, Schedule, Scheduler, State};
use tokio::time::sleep;

use crate::support::*;

on_both!(
    jobs_that_are_due_together_start_in_the_order_of_writing,
    a_one_shot_that_is_written_again_and_again_keeps_its_place,
    thousands_of_priorities_are_all_served_in_order,
    a_run_that_is_handed_back_waits_from_then,
    a_job_that_waits_for_a_permit_obeys_a_pause_and_is_left_to_others,
    every_running_job_is_found_after_a_flood_of_short_ones,
    an_unchanged_upsert_does_not_make_a_run_recent,
    wake_ups_do_not_grow_with_the_number_of_edits,
);

const SECOND: Duration = Duration::from_secs(1);

fn at_once(name: &str) -> StoredJob {
    job(name, Schedule::after(Duration::ZERO))
}

async fn jobs_that_are_due_together_start_in_the_order_of_writing(site: Site) {
    let (store, timeline) = (site.open().await, Timeline::default());
    store
        .set_limits("one", Limits::new().concurrency(1))
        .await
        .unwrap();
    let scheduler = Scheduler::new(1);
    timeline.start(&store, &scheduler, &["work", "other"]).await;
    let forwards = Vec::from_iter((1..=12).map(|n| format!("page/{n}")));
    let backwards = Vec::from_iter(forwards.iter().rev().cloned());
    // The later rounds write jobs that exist, and the group's are of two handlers.
    for (names, is_grouped) in [(&forwards, true), (&backwards, true), (&forwards, false)] {
        let page = |(n, name): (usize, &String)| match is_grouped {
            true => StoredJob::new(
                name,
                ["work", "other"][n / 5 % 2],
                Schedule::after(Duration::ZERO),
            )
            .group("one"),
            false => at_once(name),
        };
        let before = timeline.all().len();
        store
            .upsert_many(names.iter().enumerate().map(page))
            .await
            .unwrap();
        scheduler.idle().await;
        assert_eq!(timeline.names()[before..], *names);
    }
}

async fn a_one_shot_that_is_written_again_and_again_keeps_its_place(site: Site) {
    paused(site, async |store, _| {
        let timeline = Timeline::default();
        let other = |n: u32| at_once(&format!("other/{n}")).args(1000);
        store.upsert_many((0..10).map(other)).await.unwrap();
        timeline.start(&store, &Scheduler::new(1), &["work"]).await;
        // The queue stays ten seconds deep.
        for second in 0..120 {
            if second % 5 == 0 {
                store.upsert(at_once("sync/7")).await.unwrap();
            }
            store.upsert(other(10 + second)).await.unwrap();
            sleep(SECOND).await;
        }
        let runs = timeline
            .names()
            .iter()
            .filter(|name| *name == "sync/7")
            .count();
        assert!((7..=12).contains(&runs), "{runs}");
    })
    .await;
}

async fn thousands_of_priorities_are_all_served_in_order(site: Site) {
    paused(site, async |store, _| {
        let (scheduler, probe) = (Scheduler::new(1), Probe::new());
        let jobs = (-2000..2000).map(|priority| at_once(&format!("{priority}")).priority(priority));
        store.upsert_many(jobs).await.unwrap();
        probe.on(&store, &scheduler).start().await.unwrap();
        scheduler.idle().await;
        let expected = Vec::from_iter(
            (-2000..2000)
                .rev()
                .map(|priority: i16| priority.to_string()),
        );
        assert_eq!(probe.names(), expected);
    })
    .await;
}

async fn a_run_that_is_handed_back_waits_from_then(site: Site) {
    paused(site, async |store, _| {
        let until_stopped = |(), run: Run| async move {
            run.stopping().await;
            Err::<(), HandlerError>("stopped".into())
        };
        let old = store
            .worker(&Scheduler::new(1))
            .handler("work", until_stopped);
        let old = old.start().await.unwrap();
        store.upsert(at_once("long")).await.unwrap();
        sleep(599 * SECOND).await;
        store.upsert(at_once("later")).await.unwrap();
        sleep(SECOND).await;
        old.shutdown().await;
        sleep(2 * SECOND).await;
        let wait = store.summary().await.unwrap().handlers[0].oldest_wait;
        assert_eq!(
            wait.map(|wait| wait.as_secs()),
            Some(3),
            "that of the later job"
        );

        let (scheduler, probe) = (Scheduler::new(1), Probe::new());
        probe.on(&store, &scheduler).start().await.unwrap();
        scheduler.idle().await;
        assert_eq!(probe.names(), ["long", "later"]);
        let last = store.runs("long", 1).await.unwrap().remove(0);
        assert_eq!(last.started_at.duration_since(last.due_at).as_secs(), 2);
    })
    .await;
}

async fn a_job_that_waits_for_a_permit_obeys_a_pause_and_is_left_to_others(site: Site) {
    paused(site, async |store, _| {
        let (full, timeline) = (Scheduler::new(1), Timeline::default());
        for _ in 0..2 {
            full.spawn(async { sleep(100 * SECOND).await });
        }
        timeline.start(&store, &full, &["work", "other"]).await;
        let other = StoredJob::new("other", "other", Schedule::after(Duration::ZERO));
        store
            .upsert_many([at_once("paused").group("g"), other])
            .await
            .unwrap();
        sleep(70 * SECOND).await;
        store.pause_group("g").await.unwrap();
        timeline.start(&store, &Scheduler::new(1), &["other"]).await;
        sleep(SECOND).await;
        assert_eq!(timeline.names(), ["other"]);
        sleep(200 * SECOND).await;
        assert_eq!(timeline.names(), ["other"]);
        assert_eq!((full.stats().running, full.stats().succeeded), (0, 2));

        store.resume_group("g").await.unwrap();
        sleep(SECOND).await;
        assert_eq!(timeline.names(), ["other", "paused"]);
    })
    .await;
}

async fn every_running_job_is_found_after_a_flood_of_short_ones(site: Site) {
    paused(site, async |store, _| {
        let jobs = (0..1100).map(|n| at_once(&format!("{n}")).args(n >= 1000));
        store.upsert_many(jobs).await.unwrap();
        Probe::new()
            .on(&store, &Scheduler::new(200))
            .start()
            .await
            .unwrap();
        sleep(ms(1)).await;
        assert_eq!(
            store.select().state(State::Running).count().await.unwrap(),
            100
        );
        let summary = store.summary().await.unwrap();
        assert_eq!(
            (summary.handlers[0].running, summary.handlers[0].due),
            (100, 0)
        );
    })
    .await;
}

async fn an_unchanged_upsert_does_not_make_a_run_recent(site: Site) {
    let (store, first) = (site.open().await, due("a"));
    Probe::new().start(&store).await;
    for job in [first.clone(), due("b"), first] {
        store.upsert(job.clone()).await.unwrap();
        finished(&store, job.name()).await;
    }
    assert_eq!(store.recent_runs(1).await.unwrap()[0].job, "b");
}

async fn wake_ups_do_not_grow_with_the_number_of_edits(site: Site) {
    let store = site.open().await;
    store
        .upsert(job("stays", Schedule::after(DAY)).group("g"))
        .await
        .unwrap();
    for n in 0..size(100, 3000) {
        // Each is earlier than all before it, so no wake-up that is there covers it.
        let timeout = job("timeout", Schedule::after(HOUR - SECOND * n as u32));
        store.upsert(timeout.group("g")).await.unwrap();
        store.remove("timeout").await.unwrap();
    }
    assert!((1..=5).contains(&site.number("SELECT count(*) FROM tickwheel.wakeups").await));
}
