//! Shutting down, pausing and dropping.

use std::sync::Arc;

use futures::FutureExt;
use tickwheel::store::Worker;
use tickwheel::{Outcome, Schedule, Scheduler, State};
use tokio::sync::{Barrier, OnceCell};

use crate::support::*;

on_both!(
    a_run_keeps_its_lease_through_a_shutdown,
    a_paused_scheduler_leaves_jobs_to_others,
    a_claim_that_cannot_start_is_handed_back,
    a_scheduler_shutdown_ends_the_worker,
    an_aborted_run_is_left_for_the_next_worker,
    a_dropped_worker_goes_on,
    a_claim_that_is_handed_back_keeps_its_slot_and_a_new_start,
    handlers_can_shut_their_worker_down,
);

async fn a_run_keeps_its_lease_through_a_shutdown(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    let worker = probe.on(&store, &Scheduler::new(4)).lease(LEASE);
    let worker = worker.start().await.unwrap();
    let run = probe.first_run("a").await;
    probe.start(&site.open().await).await;

    assert_eq!(worker.shutdown().now_or_never(), None);
    run.stopping().await;
    tokio::time::sleep(LEASE * 3 / 2).await;
    assert_eq!(worker.shutdown().now_or_never(), None);
    probe.open_gate();
    worker.shutdown().await;
    let history = store.runs("a", 9).await.unwrap();
    assert_eq!(
        (history.len(), &history[0].outcome),
        (1, &Outcome::Succeeded)
    );
    assert_eq!(probe.total(), 1);
}

async fn a_paused_scheduler_leaves_jobs_to_others(site: Site) {
    let (store, scheduler, paused) = (site.open().await, Scheduler::new(4), Probe::new());
    scheduler.pause();
    paused.on(&store, &scheduler).start().await.unwrap();
    let other = Probe::new().start(&store).await;
    let_workers_look(&store).await;
    other.shutdown().await;
    store.upsert(due("a")).await.unwrap();
    tokio::time::sleep(ms(400)).await;
    assert_eq!((paused.total(), status(&store, "a").await.runs), (0, 0));
    scheduler.resume();
    paused.first_run("a").await;
}

async fn a_claim_that_cannot_start_is_handed_back(site: Site) {
    let (store, scheduler, probe) = (site.open().await, Scheduler::new(1), Probe::new());
    // A quick first job has the worker claim two more for its one permit.
    let start = now() - HOUR;
    for (n, name) in (0..).zip(["quick", "slow", "stranded"]) {
        let daily = job(name, Schedule::every(DAY)).start_at(start + ms(n));
        store
            .upsert(daily.times(1).args(name == "slow"))
            .await
            .unwrap();
    }
    probe
        .on(&store, &scheduler)
        .lease(HOUR)
        .start()
        .await
        .unwrap();
    probe.first_run("slow").await;
    Probe::new().start(&store).await;
    let [run] = &finished(&store, "stranded").await[..] else {
        panic!("not one run");
    };
    assert_eq!((run.number, run.attempt, run.slot), (1, 1, start + ms(2)));
}

async fn a_scheduler_shutdown_ends_the_worker(site: Site) {
    let (store, scheduler, probe) = (site.open().await, Scheduler::new(4), Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    probe.on(&store, &scheduler).start().await.unwrap();
    let run = probe.first_run("a").await;
    tokio::join!(scheduler.shutdown(), async {
        run.stopping().await;
        store.upsert(due("b")).await.unwrap();
        probe.open_gate();
    });
    until(async || site.number("SELECT count(*) FROM tickwheel.workers").await == 0).await;
    assert_eq!(status(&store, "a").await.state, State::Finished);
    let b = status(&store, "b").await;
    assert_eq!((b.state, b.runs), (State::Queued, 0));
}

async fn an_aborted_run_is_left_for_the_next_worker(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    // More often than a crash would be forgiven.
    for deploy in 1..=6 {
        let scheduler = Scheduler::new(4);
        let worker = probe
            .on(&store, &scheduler)
            .lease(HOUR)
            .start()
            .await
            .unwrap();
        until(async || probe.total() == deploy).await;
        assert_eq!(scheduler.shutdown_timeout(ms(1)).await.aborted, 1);
        worker.shutdown().await;
    }
    probe.open_gate();
    probe.start(&store).await;
    let history = finished(&store, "a").await;
    assert!(
        history[..6]
            .iter()
            .all(|run| run.outcome == Outcome::Aborted)
    );
    let last = &history[6];
    assert_eq!(
        (last.number, last.attempt, &last.outcome),
        (1, 7, &Outcome::Succeeded)
    );
}

async fn a_dropped_worker_goes_on(site: Site) {
    drop(Probe::new().start(&site.open().await).await);
    let store = site.open().await;
    store
        .upsert(job("a", Schedule::once(now() + ms(300))))
        .await
        .unwrap();
    assert_eq!(finished(&store, "a").await.len(), 1);
}

async fn a_claim_that_is_handed_back_keeps_its_slot_and_a_new_start(site: Site) {
    let (store, scheduler, probe) = (site.open().await, Scheduler::new(1), Probe::new());
    // A quick first job has the worker claim two more for its one permit.
    let (start, later) = (now() - HOUR, now() + HOUR);
    let daily = |name| job(name, Schedule::every(DAY)).args(name == "slow");
    for (n, name) in (0..).zip(["quick", "slow", "moved"]) {
        let daily = daily(name).start_at(start + ms(n));
        store.upsert(daily).await.unwrap();
    }
    probe.on(&store, &scheduler).start().await.unwrap();
    probe.first_run("slow").await;
    store.upsert(daily("moved").start_at(later)).await.unwrap();
    until(async || status(&store, "moved").await.state != State::Running).await;
    let moved = status(&store, "moved").await;
    assert_eq!((moved.next_run, moved.runs), (Some(start + ms(2)), 0));
    probe.open_gate();
    until(async || status(&store, "moved").await.state == State::Idle).await;
    let moved = status(&store, "moved").await;
    assert_eq!((moved.next_run, moved.runs), (Some(later), 1));
}

async fn handlers_can_shut_their_worker_down(site: Site) {
    let store = site.open().await;
    let shared = Arc::new((OnceCell::<Worker>::new(), Barrier::new(2)));
    let (own, worker) = (shared.clone(), store.worker(&Scheduler::new(4)));
    let worker = worker.handler("work", move |(), _| {
        let own = own.clone();
        async move {
            own.1.wait().await;
            own.0.get().unwrap().shutdown().await;
            Ok(())
        }
    });
    shared.0.set(worker.start().await.unwrap()).unwrap();
    for name in ["a", "b"] {
        store.upsert(due(name)).await.unwrap();
    }
    for name in ["a", "b"] {
        assert_eq!(finished(&store, name).await[0].outcome, Outcome::Succeeded);
    }
    until(async || site.number("SELECT count(*) FROM tickwheel.workers").await == 0).await;
}
