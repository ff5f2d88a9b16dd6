//! Limits, rates, priorities and pauses, across workers.

use std::time::Duration;

use tickwheel::store::{Store, StoredJob};
use tickwheel::{Limits, Retry, Schedule, Scheduler, State};
use tokio::time::{Instant, sleep};

use crate::support::*;

on_both!(
    a_flood_keeps_to_its_limit_on_two_workers_and_delays_no_other_tenant,
    a_rate_is_kept_and_reached_and_the_welcome_mail_goes_first,
    limits_hold_on_real_time,
    priority_comes_first_then_turns_then_deadlines,
    the_closest_limits_apply_and_a_change_does_at_once,
    a_paused_group_holds_nothing_and_then_catches_up_once,
    workers_with_different_handlers_share_a_group,
    a_run_counts_against_the_group_that_it_started_in,
    a_freed_place_reaches_another_handler_when_its_own_worker_has_gone,
    a_group_goes_on_after_more_priorities_end_at_once_than_a_look_reads,
    emptied_queues_of_a_high_priority_hold_up_no_other_job,
    a_group_with_no_job_leaves_no_row,
    bad_names_are_refused,
);

const SECOND: Duration = Duration::from_secs(1);

fn at_once(name: &str, group: &str) -> StoredJob {
    job(name, Schedule::after(Duration::ZERO)).group(group)
}

/// Jobs of `group` that each take `millis`.
fn several(count: usize, group: &str, millis: u64) -> Vec<StoredJob> {
    Vec::from_iter((0..count).map(|n| at_once(&format!("{group}#{n}"), group).args(millis)))
}

async fn two_workers(store: &Store, limit: usize) -> Timeline {
    let timeline = Timeline::default();
    for _ in 0..2 {
        timeline
            .start(store, &Scheduler::new(limit), &["work", "welcome"])
            .await;
    }
    timeline
}

async fn a_flood_keeps_to_its_limit_on_two_workers_and_delays_no_other_tenant(site: Site) {
    paused(site, async |store, _| {
        store
            .set_limits("tenant/*", Limits::new().concurrency(5))
            .await
            .unwrap();
        store
            .upsert_many(several(1000, "tenant/flood", 5000))
            .await
            .unwrap();
        let timeline = two_workers(&store, 600).await;
        sleep(SECOND).await;
        let added = Instant::now();
        let others = (0..1000).flat_map(|n| several(1, &format!("tenant/{n}"), 100));
        store.upsert_many(others).await.unwrap();
        sleep(20 * SECOND).await;

        assert_eq!(
            (
                timeline.peak("tenant/flood"),
                timeline.of("tenant/flood").len()
            ),
            (5, 25)
        );
        let on_time = timeline
            .all()
            .into_iter()
            .filter(|span| (added..added + ms(100)).contains(&span.start));
        assert_eq!(on_time.count(), 1000);
        let running = store.select().group("tenant/flood").state(State::Running);
        assert_eq!(
            running.count().await.unwrap(),
            5,
            "the others hold no lease"
        );
    })
    .await;
}

async fn a_rate_is_kept_and_reached_and_the_welcome_mail_goes_first(site: Site) {
    paused(site, async |store, _| {
        store
            .set_limits("mail", Limits::new().rate(10, SECOND))
            .await
            .unwrap();
        let retried =
            (0..20).map(|n| at_once(&format!("fails {n}"), "mail").retry(Retry::fixed(ms(1))));
        store
            .upsert_many(retried.chain(several(60, "mail", 30)))
            .await
            .unwrap();
        // Nothing is saved up while no worker runs.
        sleep(HOUR).await;
        let timeline = two_workers(&store, 50).await;
        sleep(3 * SECOND).await;
        let welcome = StoredJob::new("welcome", "welcome", Schedule::after(Duration::ZERO));
        store
            .upsert(welcome.group("mail").priority(1))
            .await
            .unwrap();
        let before = timeline.all().len();
        sleep(9 * SECOND).await;

        let starts = timeline.of("mail");
        assert_eq!((starts.len(), &*starts[before].name), (101, "welcome"));
        assert!(timeline.tightest("mail", 10) >= SECOND);
        assert!(starts[100].start - starts[0].start <= 100 * SECOND / 9);
    })
    .await;
}

async fn limits_hold_on_real_time(site: Site) {
    let (store, timeline) = (site.open().await, Timeline::default());
    store
        .set_limits("few", Limits::new().concurrency(2))
        .await
        .unwrap();
    store
        .set_limits("slow", Limits::new().rate(20, SECOND))
        .await
        .unwrap();
    for _ in 0..3 {
        timeline
            .start(&site.open().await, &Scheduler::new(8), &["work"])
            .await;
    }
    let jobs = [several(100, "few", 5), several(60, "slow", 0)];
    store.upsert_many(jobs.concat()).await.unwrap();
    until(async || timeline.all().len() == 160).await;
    assert_eq!(timeline.peak("few"), 2);
    // A thread can be put aside between the worker's last check and the handler's first line.
    assert!(timeline.tightest("slow", 20) >= SECOND - ms(40));
}

async fn priority_comes_first_then_turns_then_deadlines(site: Site) {
    paused(site, async |store, clock| {
        let (start, timeline) = (clock.now(), Timeline::default());
        let due = |name: &str, ago| job(name, Schedule::once(start - ms(ago))).args(1000);
        let jobs = [
            due("a3", 7).group("a"),
            due("a1", 9).group("a"),
            due("a2", 8).group("a"),
            due("b1", 3).group("b"),
            due("b2", 2).group("b"),
            due("low", 99).group("a").priority(-1),
            due("plain1", 6),
            due("plain2", 5),
            due("high", 1).priority(5),
            due("highest", 0).group("b").priority(9),
        ];
        store.upsert_many(jobs).await.unwrap();
        timeline.start(&store, &Scheduler::new(1), &["work"]).await;
        sleep(20 * SECOND).await;
        let mut order = timeline.names();
        // Who begins a lap is not promised.
        order[2..5].sort();
        order[5..8].sort();
        let laps = ["a1", "b1", "plain1", "a2", "b2", "plain2", "a3"];
        assert_eq!(order, [&["highest", "high"], &laps[..], &["low"]].concat());
    })
    .await;
}

async fn the_closest_limits_apply_and_a_change_does_at_once(site: Site) {
    paused(site, async |store, _| {
        for (name, limit) in [("*", 1), ("t/*", 2), ("t/big*", 3), ("t/big", 4)] {
            store
                .set_limits(name, Limits::new().concurrency(limit))
                .await
                .unwrap();
        }
        store.set_limits("t/free", Limits::new()).await.unwrap();
        store
            .set_limits("daily", Limits::new().rate(1, DAY))
            .await
            .unwrap();
        let groups = ["x", "t/a", "t/bigger", "t/big", "t/free", "daily"];
        store
            .upsert_many(groups.iter().flat_map(|group| several(9, group, 3_600_000)))
            .await
            .unwrap();
        let timeline = two_workers(&store, 99).await;
        let peaks = async || {
            sleep(SECOND).await;
            groups.map(|group| timeline.peak(group))
        };
        assert_eq!(peaks().await, [1, 2, 3, 4, 9, 1]);

        store
            .set_limits("t/*", Limits::new().concurrency(6))
            .await
            .unwrap();
        store.remove_limits("t/big*").await.unwrap();
        store
            .set_limits("daily", Limits::new().rate(100, SECOND))
            .await
            .unwrap();
        assert_eq!(peaks().await, [1, 6, 6, 4, 9, 9]);
    })
    .await;
}

async fn a_paused_group_holds_nothing_and_then_catches_up_once(site: Site) {
    paused(site, async |store, _| {
        store.pause_group("g").await.unwrap();
        let hourly = |name| job(name, Schedule::every(HOUR));
        store
            .upsert_many([hourly("in").group("g"), hourly("out").group("h")])
            .await
            .unwrap();
        let timeline = two_workers(&store, 1).await;
        sleep(3 * HOUR + SECOND).await;
        assert_eq!(timeline.names(), ["out"; 3]);
        assert_eq!(status(&store, "in").await.state, State::Queued);

        store.resume_group("g").await.unwrap();
        sleep(SECOND).await;
        let resumed = status(&store, "in").await;
        assert_eq!((resumed.runs, resumed.skipped), (1, 2));
    })
    .await;
}

async fn workers_with_different_handlers_share_a_group(site: Site) {
    paused(site, async |store, clock| {
        store
            .set_limits("g", Limits::new().concurrency(1))
            .await
            .unwrap();
        let (start, timeline) = (clock.now() - HOUR, Timeline::default());
        let handlers = ["retired", "a", "a", "b", "a", "b", "b", "a"];
        let job =
            |(n, handler)| StoredJob::new(format!("{n}"), handler, Schedule::once(start + ms(n)));
        let jobs = (0..)
            .zip(handlers)
            .map(job)
            .map(|job| job.group("g").args(2000));
        store.upsert_many(jobs).await.unwrap();
        for handler in ["a", "b"] {
            timeline.start(&store, &Scheduler::new(4), &[handler]).await;
        }
        sleep(20 * SECOND).await;
        assert_eq!(timeline.names(), ["1", "2", "3", "4", "5", "6", "7"]);
        assert_eq!(timeline.peak("g"), 1);
    })
    .await;
}

async fn a_run_counts_against_the_group_that_it_started_in(site: Site) {
    paused(site, async |store, clock| {
        store
            .set_limits("g", Limits::new().concurrency(1))
            .await
            .unwrap();
        let timeline = two_workers(&store, 4).await;
        let moved = job("moved", Schedule::once(clock.now())).args(60_000);
        store.upsert(moved.clone().group("g")).await.unwrap();
        sleep(SECOND).await;
        store
            .upsert_many([moved.group("h"), at_once("removed", "g").args(60_000)])
            .await
            .unwrap();
        sleep(70 * SECOND).await;
        store.remove("removed").await.unwrap();
        store.upsert(at_once("last", "g")).await.unwrap();
        sleep(70 * SECOND).await;
        assert_eq!(timeline.names(), ["moved", "removed", "last"]);
        assert_eq!(timeline.peak("g"), 1);
    })
    .await;
}

async fn a_group_with_no_job_leaves_no_row(site: Site) {
    let store = site.open().await;
    store
        .set_limits("*", Limits::new().rate(100, SECOND))
        .await
        .unwrap();
    store
        .upsert(job("far", Schedule::every(DAY)).group("gone"))
        .await
        .unwrap();
    store.remove("far").await.unwrap();
    store
        .upsert_many((0..50).flat_map(|n| several(1, &format!("g{n}"), 0)))
        .await
        .unwrap();
    let worker = store.worker(&Scheduler::new(8)).keep_finished(ms(300));
    worker
        .handler("work", |_: u64, _| async { Ok(()) })
        .start()
        .await
        .unwrap();
    let rows =
        "SELECT (SELECT count(*) FROM tickwheel.wakeups) + (SELECT count(*) FROM tickwheel.group_states)
                + (SELECT count(*) FROM tickwheel.jobs)";
    until(async || site.number(rows).await == 0).await;
}

async fn bad_names_are_refused(site: Site) {
    let store = site.open().await;
    for name in ["", "a\0b", &"x".repeat(513)] {
        assert!(
            store
                .set_limits(name, Limits::new())
                .await
                .unwrap_err()
                .is_invalid()
        );
        assert!(store.resume_group(name).await.unwrap_err().is_invalid());
    }
    let error = store.pause_group("tenant/*").await.unwrap_err();
    assert!(error.is_invalid() && error.to_string().contains("is a pattern"));
    let huge = Limits::new()
        .concurrency(usize::MAX)
        .rate(u32::MAX, Duration::MAX);
    store.set_limits("'; %_", huge).await.unwrap();
    store.upsert(due("a").group("'; %_")).await.unwrap();
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 1);
}

async fn a_freed_place_reaches_another_handler_when_its_own_worker_has_gone(site: Site) {
    paused(site, async |store, _| {
        let (timeline, one) = (Timeline::default(), Limits::new().concurrency(1));
        store.set_limits("g", one).await.unwrap();
        store
            .upsert(at_once("first", "g").args(3000))
            .await
            .unwrap();
        let leaving = timeline.start(&store, &Scheduler::new(1), &["work"]).await;
        sleep(SECOND).await;
        let second = StoredJob::new("second", "other", Schedule::after(Duration::ZERO));
        store.upsert(second.group("g")).await.unwrap();
        timeline.start(&store, &Scheduler::new(1), &["other"]).await;
        leaving.shutdown().await;
        sleep(SECOND + ms(10)).await;
        assert_eq!(timeline.names(), ["first", "second"]);
        assert_eq!(timeline.peak("g"), 1);
    })
    .await;
}

async fn a_group_goes_on_after_more_priorities_end_at_once_than_a_look_reads(site: Site) {
    paused(site, async |store, _| {
        let limits = Limits::new().concurrency(100);
        store.set_limits("g", limits).await.unwrap();
        let ranked = |n: i16| at_once(&n.to_string(), "g").priority(n).args(3000);
        store.upsert_many((1..=300).map(ranked)).await.unwrap();
        let timeline = Timeline::default();
        timeline
            .start(&store, &Scheduler::new(500), &["work"])
            .await;
        sleep(9 * SECOND).await;
        assert_eq!((timeline.all().len(), timeline.peak("g")), (300, 100));
    })
    .await;
}

async fn emptied_queues_of_a_high_priority_hold_up_no_other_job(site: Site) {
    paused(site, async |store, _| {
        let (timeline, scheduler) = (Timeline::default(), Scheduler::new(16));
        scheduler.pause();
        timeline.start(&store, &scheduler, &["work"]).await;
        sleep(SECOND).await;
        let pair = |n| {
            let group = format!("tenant/{n}");
            let urgent = at_once(&format!("urgent/{n}"), &group).priority(1);
            [urgent, at_once(&format!("usual/{n}"), &group)]
        };
        store.upsert_many((0..200).flat_map(pair)).await.unwrap();
        store.select().prefix("urgent/").remove().await.unwrap();
        scheduler.resume();
        sleep(SECOND).await;
        assert_eq!(timeline.all().len(), 200);
    })
    .await;
}
