//! Workers that freeze or die.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::json;
use tickwheel::{Outcome, Run, Schedule, Scheduler, State};
use tokio::runtime::Builder;

use crate::support::*;

on_both!(
    a_worker_that_wakes_from_a_freeze_stops_its_run,
    a_late_result_is_refused,
    a_result_that_waits_for_a_lock_is_never_given_up,
    a_bulk_write_that_outlasts_the_lease_repeats_no_run,
    a_run_whose_lease_is_taken_is_stopped,
    a_job_that_keeps_killing_its_worker_is_given_up_alone,
    a_stalled_worker_that_nobody_has_taken_over_goes_on,
);

/// Freezes a worker in its run until another has taken over and finished. Returns whether the
/// frozen run got to its end.
async fn freeze_and_take_over(site: Site, awaits_afterwards: bool) -> bool {
    let store = site.open().await;
    store.upsert(due("a")).await.unwrap();
    let (thaw, thawed) = mpsc::channel();
    let (froze, frozen) = tokio::sync::watch::channel(None);
    let (thawed, went_on) = (Mutex::new(thawed), Arc::new(AtomicBool::new(false)));
    let (flag, mut key, url) = (went_on.clone(), frozen.clone(), site.url.clone());
    let handler = move |(), run: Run| {
        froze.send_replace(Some(run.idempotency_key()));
        // This runtime has one thread, so the whole worker stands still.
        thawed.lock().unwrap().recv().unwrap_or(());
        let flag = flag.clone();
        async move {
            if awaits_afterwards {
                tokio::task::yield_now().await;
            }
            flag.store(true, SeqCst);
            Ok("frozen")
        }
    };
    let process = tokio::task::spawn_blocking(move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let store = tickwheel::store::Store::open(url).await.unwrap();
            let worker = store.worker(&Scheduler::new(1)).lease(LEASE);
            let worker = worker.handler("work", handler).start().await.unwrap();
            until(async || frozen.borrow().is_some()).await;
            worker.shutdown().await;
        });
    });
    let key = key.wait_for(Option::is_some).await.unwrap().clone();

    let worker = store.worker(&Scheduler::new(1));
    let worker = worker.handler(
        "work",
        |(), run: Run| async move { Ok(run.idempotency_key()) },
    );
    worker.start().await.unwrap();
    let history = finished(&store, "a").await;
    assert_eq!((history.len(), &history[0].outcome), (2, &Outcome::Aborted));
    assert_eq!(
        (history[1].attempt, &history[1].value),
        (2, &Some(json!(key)))
    );

    let before = status(&store, "a").await;
    thaw.send(()).unwrap();
    process.await.unwrap();
    assert_eq!(finished(&store, "a").await, history);
    assert_eq!(status(&store, "a").await, before);
    went_on.load(SeqCst)
}

async fn a_worker_that_wakes_from_a_freeze_stops_its_run(site: Site) {
    assert!(!freeze_and_take_over(site, true).await);
}

async fn a_late_result_is_refused(site: Site) {
    assert!(freeze_and_take_over(site, false).await);
}

async fn a_run_whose_lease_is_taken_is_stopped(site: Site) {
    let (store, scheduler, probe) = (site.open().await, Scheduler::new(4), Probe::new());
    store.upsert(due("a").args(true)).await.unwrap();
    let worker = probe
        .on(&store, &scheduler)
        .lease(LEASE)
        .start()
        .await
        .unwrap();
    probe.first_run("a").await;
    site.sql("UPDATE tickwheel.queue SET claim = 1, worker = 1, revision = 2, enabled = false; DELETE FROM tickwheel.leases")
        .await;
    until(async || scheduler.stats().aborted == 1).await;
    worker.shutdown().await;
    assert_eq!(store.runs("a", 9).await.unwrap(), []);
}

async fn a_job_that_keeps_killing_its_worker_is_given_up_alone(site: Site) {
    let (store, start) = (site.open().await, now());
    let daily = job("killer", Schedule::every(DAY)).start_at(start);
    store.upsert(daily.args(true)).await.unwrap();
    store.upsert(due("bystander").args(false)).await.unwrap();

    let mut kills = 0;
    while status(&store, "killer").await.failures == 0 {
        // Dropping a runtime ends its worker as abruptly as a crash.
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (url, is_dying) = (site.url.clone(), Arc::new(AtomicBool::new(false)));
        let flag = is_dying.clone();
        let handler = move |kills: bool, _| {
            flag.fetch_or(kills, SeqCst);
            let flag = flag.clone();
            async move {
                tokio::time::sleep(ms(100)).await;
                if flag.load(SeqCst) {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        };
        runtime.spawn(async move {
            let store = tickwheel::store::Store::open(url).await.unwrap();
            let worker = store.worker(&Scheduler::new(4)).lease(ms(500));
            worker.handler("work", handler).start().await.unwrap();
        });
        until(async || is_dying.load(SeqCst) || status(&store, "killer").await.failures > 0).await;
        kills += usize::from(is_dying.load(SeqCst));
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
    }
    assert!(kills >= 5, "{kills}");
    let killer = status(&store, "killer").await;
    assert_eq!(
        (killer.state, killer.next_run),
        (State::Idle, Some(start + DAY))
    );
    let last = store.runs("killer", 1).await.unwrap().remove(0);
    assert!(matches!(last.outcome, Outcome::Failed(why) if why.starts_with("given up")));

    Probe::new().start(&store).await;
    let history = finished(&store, "bystander").await;
    assert_eq!(
        history.last().unwrap().outcome,
        Outcome::Succeeded,
        "{history:?}"
    );
}

async fn a_stalled_worker_that_nobody_has_taken_over_goes_on(site: Site) {
    let store = site.open().await;
    store.upsert(due("a")).await.unwrap();
    let process = tokio::task::spawn_blocking(move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let store = site.open().await;
            let worker = store.worker(&Scheduler::new(1)).lease(ms(400));
            let worker = worker.handler("work", |(), _| async {
                // Lets the worker's transaction end, so that it holds no lock meanwhile.
                tokio::time::sleep(ms(30)).await;
                std::thread::sleep(ms(450));
                tokio::task::yield_now().await;
                Ok(())
            });
            worker.start().await.unwrap();
            finished(&store, "a").await
        })
    });
    let history = process.await.unwrap();
    assert_eq!((history.len(), status(&store, "a").await.failures), (1, 0));
}

/// On SQLite the lock keeps out every write, the heartbeat's too. The second worker is there to
/// take the run over if it wrongly could.
async fn a_result_that_waits_for_a_lock_is_never_given_up(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    store
        .upsert_many([due("ends").args(true), due("goes on").args(true)])
        .await
        .unwrap();
    let (scheduler, lasting) = (Scheduler::new(1), Probe::new());
    let first = probe
        .on(&store, &scheduler)
        .lease(LEASE)
        .start()
        .await
        .unwrap();
    probe.first_run("ends").await;
    lasting
        .on(&site.open().await, &Scheduler::new(4))
        .lease(LEASE)
        .start()
        .await
        .unwrap();
    lasting.first_run("goes on").await;

    let locked = site.lock_job("ends", async {
        probe.open_gate();
        tokio::time::sleep(size(2, 18) as u32 * LEASE).await;
    });
    // Even a shutdown waits for the lock.
    let shutdown = async {
        until(async || scheduler.stats().succeeded == 1).await;
        first.shutdown().await;
    };
    tokio::join!(locked, shutdown);
    tokio::time::sleep(LEASE).await;
    lasting.open_gate();
    for name in ["ends", "goes on"] {
        assert_eq!(finished(&store, name).await.len(), 1, "{name}");
    }
    assert_eq!((probe.total(), lasting.total()), (1, 1));
}

async fn a_bulk_write_that_outlasts_the_lease_repeats_no_run(site: Site) {
    let _alone = site.take_server().await;
    let (store, probe, running) = (site.open().await, Probe::new(), due("0").args(true));
    store.upsert(running.clone()).await.unwrap();
    for store in [store.clone(), site.open().await] {
        probe
            .on(&store, &Scheduler::new(4))
            .lease(ms(1000))
            .start()
            .await
            .unwrap();
    }
    probe.first_run("0").await;
    // The running job is among the first to be written, and each call is larger than the last.
    for jobs in (0..).map(|n| 30_000 << n) {
        let others = (1..jobs).map(|n| job(&format!("{n}"), Schedule::after(DAY)));
        let began = std::time::Instant::now();
        store
            .upsert_many(others.chain([running.clone().metadata("jobs", jobs.to_string())]))
            .await
            .unwrap();
        if began.elapsed() > ms(size(2000, 37_000) as u64) {
            break;
        }
    }
    probe.open_gate();
    assert_eq!((finished(&store, "0").await.len(), probe.total()), (1, 1));
}
