//! Groups: limits, rates, priorities and turns.

use std::future::pending;

use futures::StreamExt;
use futures::future::join_all;
use tickwheel::{Event, Limits, Missed, Overlap, Retry, Schedule, Scheduler, State};

use crate::support::*;

fn at_most(limit: usize) -> Limits {
    Limits::new().concurrency(limit)
}

#[tokio::test(start_paused = true)]
async fn a_flood_in_one_group_holds_no_permit_and_delays_no_other() {
    let (scheduler, flood, others) = (Scheduler::new(8), Log::new(), Log::new());
    scheduler.set_limits("tenant/*", at_most(5));
    for _ in 0..1000 {
        scheduler
            .group("tenant/1")
            .spawn(flood.slow_job((), secs(10)));
    }
    for second in 0..30 {
        let tenant = scheduler.group(format!("tenant/{}", second + 2));
        tenant.spawn_after(secs(second), others.slow_job((), secs(1)));
    }
    others.past(29).await;
    assert_eq!(others.seconds(), Vec::from_iter(0..30));
    assert_eq!(
        flood.seconds(),
        Vec::from_iter((0..15).map(|index| index / 5 * 10))
    );
    let stats = scheduler.group("tenant/1").stats();
    assert_eq!((stats.queued, stats.running, stats.succeeded), (985, 5, 10));
    assert_eq!((scheduler.stats().running, alive_tasks()), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn priority_goes_first_then_turns_then_deadlines() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let (a, b) = (scheduler.group("a"), scheduler.group("b"));
    scheduler.spawn(sleep(secs(10)));
    for (second, name) in [(3, "a3"), (1, "a1"), (2, "a2")] {
        a.spawn_after(secs(second), log.job(name));
    }
    b.spawn_after(secs(4), log.job("b4"));
    b.spawn_after(secs(5), log.job("b5"));
    b.priority(-1).spawn_after(secs(1), log.job("low"));
    b.priority(1).spawn_after(secs(8), log.job("high"));
    scheduler.spawn_after(secs(6), log.job("none6"));
    scheduler.spawn_after(secs(7), log.job("none7"));
    let job = scheduler
        .job(Schedule::once(log.start + secs(9)))
        .priority(2);
    job.spawn_with(log.clone(), |log, _| log.job("highest"));
    log.past(10).await;
    let order = [
        "highest", "high", "none6", "a1", "b4", "none7", "a2", "b5", "a3", "low",
    ];
    assert_eq!(log.values(), order);
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_in_every_window_with_retries_and_the_urgent_go_first() {
    let (scheduler, log) = (Scheduler::new(64), Log::new());
    scheduler.set_limits("mail", Limits::new().rate(10, secs(1)));
    let mail = scheduler.group("mail");
    for _ in 0..100 {
        let job = mail
            .job(Schedule::once(log.start))
            .retry(Retry::fixed(ms(1)).attempts(2));
        job.spawn_with(log.clone(), |log, _| async move {
            log.push("reminder");
            Err::<(), _>("again")
        });
    }
    mail.priority(1).spawn(log.job("welcome"));
    scheduler.idle().await;
    sleep(secs(1)).await;
    let times = log.times();
    assert_eq!((times.len(), log.values()[0]), (201, "welcome"));
    assert!(
        times
            .windows(11)
            .all(|window| window[10] - window[0] > secs(1))
    );
    assert!(times[200] < ms(200 * 1000 / 9), "{:?}", times[200]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_remembered_while_the_group_has_no_job() {
    let (scheduler, log) = (Scheduler::new(4), Log::new());
    scheduler.set_limits("*", Limits::new().rate(1, secs(10)));
    for _ in 0..3 {
        let job = scheduler.group("mail").spawn(log.job(()));
        job.await.unwrap();
        scheduler.spawn(async {}).await.unwrap();
    }
    assert!(
        log.times()
            .windows(2)
            .all(|pair| (secs(10)..secs(11)).contains(&(pair[1] - pair[0])))
    );
    sleep(secs(12)).await;
    assert!(scheduler.groups().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_closest_name_decides_and_a_change_applies_at_once() {
    let scheduler = Scheduler::new(100);
    let groups = ["a/1", "a/2", "a/vip/1", "b"].map(|name| scheduler.group(name));
    scheduler.set_limits("a/2", at_most(2));
    scheduler.set_limits("a/vip/*", at_most(3));
    scheduler.set_limits("a/*", at_most(1));
    let running = async || {
        settle().await;
        groups.each_ref().map(|group| group.stats().running)
    };
    for group in &groups {
        (0..9).for_each(|_| drop(group.spawn(pending::<()>())));
    }
    assert_eq!(running().await, [1, 2, 3, 9]);
    scheduler.set_limits("a/*", at_most(4));
    assert_eq!(running().await, [4, 2, 3, 9]);
    scheduler.remove_limits("a/2");
    scheduler.set_limits("a/vip/1", Limits::new());
    assert_eq!(running().await, [4, 4, 9, 9]);
    let limits = scheduler
        .groups()
        .into_iter()
        .map(|group| group.limits.max_concurrency());
    assert_eq!(Vec::from_iter(limits), [Some(4), Some(4), None, None]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_group_is_waiting_for_a_permit() {
    let scheduler = Scheduler::new(8);
    scheduler.set_limits("g", at_most(1));
    let (group, log) = (scheduler.group("g"), Log::new());
    group.spawn(sleep(secs(35)));
    let every = || group.job(Schedule::every(secs(10))).times(1);
    let folded = every().spawn(|| async {});
    let skipped = every()
        .missed(Missed::SkipAfter(secs(1)))
        .spawn(|| async {});
    let overlapped = group
        .job(Schedule::every(secs(10)))
        .overlap(Overlap::Skip)
        .spawn(|| async {});
    let (cancelled, moved) = (
        group.spawn(log.job("cancelled")),
        group.spawn(log.job("moved")),
    );
    log.until(1).await;
    assert!(cancelled.cancel() && moved.reset(log.start + secs(37)));
    log.past(37).await;
    let counts = [folded, skipped, overlapped].map(|job| (job.status().runs, job.status().skipped));
    assert_eq!(
        (counts, log.entries()),
        ([(1, 2), (0, 3), (1, 2)], vec![(37, "moved")])
    );

    group.spawn(pending::<()>());
    let refused = group.spawn(async {});
    settle().await;
    scheduler.shutdown_timeout(secs(1)).await;
    assert!(refused.await.unwrap_err().is_shutdown());
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_the_group_alone_until_a_resume_or_a_drain() {
    let (scheduler, log) = (Scheduler::new(4), Log::new());
    scheduler.group("g").pause();
    scheduler.group("g").spawn(log.job("held"));
    let every = scheduler
        .job(Schedule::every(DAY))
        .group("g")
        .spawn(|| async {});
    scheduler.spawn(log.job("other"));
    scheduler.idle().await;
    assert_eq!(every.status().state, State::Paused);
    log.until(3).await;
    scheduler.group("g").resume();
    log.until(4).await;
    scheduler.group("g").pause();
    scheduler.group("g").spawn(log.job("drained"));
    log.until(5).await;
    scheduler.drain().await;
    assert_eq!(log.entries(), [(0, "other"), (3, "held"), (5, "drained")]);
}

#[tokio::test(start_paused = true)]
async fn abort_all_stops_the_group_in_every_state_and_nothing_else() {
    let scheduler = Scheduler::new(8);
    scheduler.set_limits("g", at_most(2));
    let group = scheduler.group("g");
    let every = group
        .job(Schedule::every(DAY))
        .immediately()
        .spawn(pending::<()>);
    let jobs =
        [secs(0), secs(0), DAY].map(|delay| group.priority(-1).spawn_after(delay, pending::<()>()));
    let others = [
        scheduler.spawn(sleep(secs(2))),
        scheduler.group("h").spawn_after(secs(2), sleep(secs(0))),
    ];
    settle().await;
    group.abort_all();
    for result in join_all(jobs).await {
        assert!(result.is_err_and(|error| error.is_cancelled() && !error.is_shutdown()));
    }
    every.finished().await;
    assert!(join_all(others).await.iter().all(Result::is_ok));
    let stats = group.stats();
    assert_eq!(
        (
            stats.waiting + stats.queued + stats.running,
            stats.aborted,
            stats.cancelled
        ),
        (0, 2, 2)
    );
    group.spawn(async {}).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_awaited_job_borrows_the_share_of_a_job_that_waits_for_it() {
    let (scheduler, log) = (Scheduler::new(2), Log::new());
    scheduler.set_limits("*", at_most(1));
    let [a, b] = ["a", "b"].map(|name| scheduler.group(name));

    // Through a job of another group.
    let (own, other, leaf) = (a.clone(), b.clone(), log.slow_job("leaf", secs(1)));
    let chain = a.spawn(async move { other.spawn(async move { own.spawn(leaf).await }).await });
    a.spawn(log.job("next"));
    chain.await.unwrap().unwrap().unwrap();
    scheduler.idle().await;
    assert_eq!(log.entries(), [(0, "leaf"), (1, "next")]);

    // Each of two full groups waits for a job of the other.
    let crossed = [(&a, b.clone()), (&b, a.clone())]
        .map(|(own, other)| own.spawn(async move { other.spawn_after(secs(1), async {}).await }));
    assert!(join_all(crossed).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn an_awaited_job_waits_for_a_share_that_is_really_in_use() {
    let (scheduler, log) = (Scheduler::new(2), Log::new());
    scheduler.set_limits("g", at_most(1));
    let group = scheduler.group("g");
    group.spawn(log.slow_job("holder", secs(5)));
    let child = log.job("child");
    let parent = scheduler.spawn_after(secs(1), async move { group.spawn(child).await });
    scheduler.spawn_after(secs(2), sleep(DAY));
    parent.await.unwrap().unwrap();
    assert_eq!(log.entries(), [(0, "holder"), (5, "child")]);
}

#[tokio::test(start_paused = true)]
async fn statuses_runs_and_events_name_the_group() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let events = scheduler.events();
    let job = scheduler
        .job(Schedule::every(secs(1)))
        .group("g")
        .priority(3)
        .times(1);
    let job = job.spawn_with(log.clone(), |log, run| {
        log.slow_job(run.group().map(String::from), secs(2))
    });
    let status = scheduler.get_by_id(job.status().id).unwrap().status();
    assert_eq!((status.group.as_deref(), status.priority), (Some("g"), 3));
    job.finished().await;
    scheduler.group("h").spawn(async {}).await.unwrap();
    scheduler.spawn(async {}).await.unwrap();
    scheduler.shutdown().await;
    let ends = events.filter_map(async |event| match event {
        Event::Ended {
            group, duration, ..
        } => Some((group, duration)),
        _ => None,
    });
    let expected = [
        (Some("g".into()), secs(2)),
        (Some("h".into()), secs(0)),
        (None, secs(0)),
    ];
    assert_eq!(ends.collect::<Vec<_>>().await, expected);
    assert_eq!(log.values(), [Some("g".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fills_its_group_can_wait_for_the_scheduler() {
    let scheduler = Scheduler::new(8);
    scheduler.set_limits("g", at_most(1));
    let (group, inner) = (scheduler.group("g"), scheduler.clone());
    let first = group.spawn(async move {
        inner.idle().await;
        inner.drain().await
    });
    let second = group.spawn(async {});
    first.await.unwrap();
    second.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_share_is_not_borrowed_from_a_job_that_has_stopped_waiting() {
    let (scheduler, log) = (Scheduler::new(8), Log::new());
    scheduler.set_limits("g", at_most(1));
    let (group, leaf) = (scheduler.group("g"), log.job(()));
    let own = group.clone();
    let mut middle = scheduler.spawn(async move { own.spawn_after(secs(2), leaf).await });
    group.spawn(async move {
        tokio::time::timeout(secs(1), &mut middle)
            .await
            .unwrap_err();
        sleep(secs(4)).await;
    });
    log.past(9).await;
    assert_eq!(log.seconds(), [5]);
}

#[tokio::test(start_paused = true)]
async fn jobs_that_fill_the_scheduler_all_get_through_a_limited_group() {
    for limits in [at_most(2), at_most(2).rate(1, ms(400))] {
        let (scheduler, log) = (Scheduler::new(20), Log::new());
        scheduler.set_limits("mail", limits);
        let parents = (0..20).map(|_| {
            let (mail, child) = (scheduler.group("mail"), log.slow_job((), secs(1)));
            scheduler.spawn(async move { mail.spawn(child).await.unwrap() })
        });
        assert!(join_all(parents).await.iter().all(Result::is_ok));
        assert!(
            log.times()
                .windows(3)
                .all(|three| three[2] - three[0] == secs(1))
        );
    }
}
