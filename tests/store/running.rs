//! Stored runs, under the scheduler's policies.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use serde_json::json;
use tickwheel::store::StoredJob;
use tickwheel::{Event, Missed, Outcome, Retry, Run, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    a_one_shot_runs_once_after_a_restart_with_its_arguments,
    three_workers_run_each_of_100_slots_once,
    three_workers_share_a_backlog,
    failures_are_retried_and_recorded,
    a_retry_survives_a_restart,
    the_missed_policy_applies,
    jitter_delays_a_slot_and_keeps_the_grid,
    a_fixed_delay_counts_from_the_end,
    until_ends_a_job,
    stored_and_in_memory_jobs_share_the_limit_but_not_names,
    a_worker_claims_only_what_it_can_start,
    a_busy_scheduler_still_runs_stored_jobs,
    a_handler_can_edit_the_store,
    numbers_reach_the_handler_and_the_history_exactly,
);

async fn a_one_shot_runs_once_after_a_restart_with_its_arguments(site: Site) {
    let slot = now() + ms(200);
    let sum = StoredJob::new("sum", "add", Schedule::once(slot)).args((2, 3));
    site.open().await.upsert(sum).await.unwrap();

    let store = site.open().await;
    let worker = store.worker(&Scheduler::new(4));
    let worker = worker.handler("add", |(a, b): (i32, i32), run: Run| async move {
        run.slot().elapsed()?;
        Ok(a + b)
    });
    worker.start().await.unwrap();
    let [run] = &finished(&store, "sum").await[..] else {
        panic!("not one run");
    };
    assert_eq!((run.number, run.attempt, run.slot), (1, 1, slot));
    assert_eq!(
        (&run.outcome, &run.value),
        (&Outcome::Succeeded, &Some(json!(5)))
    );
    assert!(slot <= run.started_at && run.started_at <= run.ended_at && run.ended_at <= now());
}

async fn three_workers_run_each_of_100_slots_once(site: Site) {
    let (slots, running) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(AtomicUsize::new(0)),
    );
    for _ in 0..3 {
        let (slots, running) = (slots.clone(), running.clone());
        let worker = site.open().await.worker(&Scheduler::new(4));
        let worker = worker.handler("work", move |(), run: Run| {
            let (slots, running) = (slots.clone(), running.clone());
            async move {
                assert_eq!(running.fetch_add(1, SeqCst), 0, "runs overlap");
                tokio::time::sleep(ms(2)).await;
                slots.lock().unwrap().push((run.number(), run.slot()));
                running.fetch_sub(1, SeqCst);
                Ok(())
            }
        });
        worker.start().await.unwrap();
    }
    let (store, start) = (site.open().await, now());
    let often = job("a", Schedule::every(ms(10))).missed(Missed::RunAll);
    store
        .upsert(often.start_at(start).times(100))
        .await
        .unwrap();
    assert_eq!(finished(&store, "a").await.len(), 100);
    let grid = Vec::from_iter((0..100).map(|n| (n + 1, (start + ms(10 * n)).try_into().unwrap())));
    assert_eq!(*slots.lock().unwrap(), grid);
}

async fn three_workers_share_a_backlog(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let twice = |n| job(&format!("job {n}"), Schedule::every(ms(1))).times(2);
    for n in 0..600 {
        store.upsert(twice(n)).await.unwrap();
    }
    for limit in [300, 100, 2] {
        let worker = probe.on(&site.open().await, &Scheduler::new(limit));
        worker.start().await.unwrap();
    }
    until(async || site.number("SELECT count(*) FROM tickwheel.runs").await == 1200).await;
    let runs = (0..600).flat_map(|n| probe.runs(&format!("job {n}")));
    let keys: HashSet<_> = runs.map(|run| run.idempotency_key()).collect();
    assert_eq!((probe.total(), keys.len()), (1200, 1200));
    let jobs = store.list(None, 600).await.unwrap();
    assert!(
        jobs.iter()
            .all(|job| (job.state, job.runs) == (State::Finished, 2))
    );
}

async fn failures_are_retried_and_recorded(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::new(4));
    let (events, keys) = (scheduler.events(), Arc::new(Mutex::new(HashSet::new())));
    let seen = keys.clone();
    let worker = store
        .worker(&scheduler)
        .handler("work", move |(), run: Run| {
            seen.lock().unwrap().insert(run.idempotency_key());
            async move {
                match (run.number(), run.attempt()) {
                    (1, 1) => Err("no luck".into()),
                    (1, 2) => panic!("worse"),
                    (1, _) => std::future::pending().await,
                    _ => Ok("at last"),
                }
            }
        });
    worker.start().await.unwrap();
    let flaky = job("a", Schedule::every(ms(10))).times(2).timeout(ms(50));
    store
        .upsert(flaky.retry(Retry::exponential(ms(40))))
        .await
        .unwrap();

    let history = finished(&store, "a").await;
    let outcomes = history
        .iter()
        .map(|run| (run.number, run.attempt, run.outcome.clone()));
    let expected = [
        (1, 1, Outcome::Failed("no luck".into())),
        (1, 2, Outcome::Panicked("worse".into())),
        (1, 3, Outcome::TimedOut),
        (2, 1, Outcome::Succeeded),
    ];
    assert_eq!(Vec::from_iter(outcomes), expected);
    assert_eq!(history[0].error.as_deref(), Some("no luck"));
    assert!(history[2].started_at >= history[1].ended_at + ms(80));
    assert_eq!(status(&store, "a").await.failures, 1);
    assert_eq!(keys.lock().unwrap().len(), 2, "one key for each run");

    scheduler.shutdown().await;
    let (mut ends, mut retries) = (Vec::new(), Vec::new());
    for event in events.collect::<Vec<_>>().await {
        match event {
            Event::Ended {
                name,
                run,
                attempt,
                outcome,
                ..
            } => {
                assert_eq!(name.as_deref(), Some("a"));
                ends.push((run, attempt, outcome));
            }
            Event::Retrying { attempt, delay, .. } => retries.push((attempt, delay)),
            _ => {}
        }
    }
    assert_eq!(ends, expected);
    assert_eq!(retries, [(2, ms(40)), (3, ms(80))]);
}

async fn a_retry_survives_a_restart(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let patient = due("a").retry(Retry::fixed(HOUR));
    store.upsert(patient.clone()).await.unwrap();
    let worker = store.worker(&Scheduler::new(1));
    let worker = worker.handler("work", |(), _| async { Err::<(), _>("not yet".into()) });
    let worker = worker.start().await.unwrap();
    until(async || store.runs("a", 9).await.unwrap().len() == 1).await;
    worker.shutdown().await;

    store.upsert(patient).await.unwrap();
    let ended = store.runs("a", 1).await.unwrap()[0].ended_at;
    assert_eq!(status(&store, "a").await.next_run, Some(ended + HOUR));
    site.pass(HOUR).await;
    probe.start(&store).await;
    let run = probe.first_run("a").await;
    assert_eq!((run.number(), run.attempt()), (1, 2));
}

async fn the_missed_policy_applies(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::new(4));
    let mut events = scheduler.events();
    let start = now() - 4 * DAY - HOUR;
    let policies = [
        ("once", Missed::RunOnce, vec![4]),
        ("all", Missed::RunAll, vec![0, 1, 2, 3, 4]),
        ("recent", Missed::SkipAfter(2 * DAY), vec![3, 4]),
        ("none", Missed::SkipAfter(HOUR / 2), vec![]),
    ];
    Probe::new().on(&store, &scheduler).start().await.unwrap();
    for (name, missed, days) in policies {
        let daily = job(name, Schedule::every(DAY)).start_at(start);
        store.upsert(daily.missed(missed)).await.unwrap();
        until(async || status(&store, name).await.state == State::Idle).await;
        let slots = store
            .runs(name, 9)
            .await
            .unwrap()
            .into_iter()
            .rev()
            .map(|run| run.slot);
        assert!(
            slots.eq(days.iter().map(|&day| start + day * DAY)),
            "{name}"
        );
        let job = status(&store, name).await;
        assert_eq!(
            (job.skipped, job.next_run),
            (5 - days.len() as u64, Some(start + 5 * DAY))
        );
    }
    assert!(matches!(
        events.next().await,
        Some(Event::Skipped { slots: 4, .. })
    ));
}

async fn jitter_delays_a_slot_and_keeps_the_grid(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let start = now() + DAY;
    let mut times = HashSet::new();
    for name in ["a", "b", "c"] {
        let spread = job(name, Schedule::every(DAY)).start_at(start).jitter(HOUR);
        store.upsert(spread.clone()).await.unwrap();
        times.extend(status(&store, name).await.next_run);
        store.upsert(spread).await.unwrap();
        times.extend(status(&store, name).await.next_run);
    }
    assert_eq!(times.len(), 3);
    assert!(
        times
            .iter()
            .all(|time| (start..=start + HOUR).contains(time))
    );
    site.pass(DAY + HOUR).await;
    probe.start(&store).await;
    assert_eq!(
        probe.first_run("a").await.slot(),
        (start - DAY - HOUR).try_into().unwrap()
    );
}

async fn a_fixed_delay_counts_from_the_end(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let rested = job("a", Schedule::fixed_delay(HOUR)).start_at(now());
    store.upsert(rested.args(true)).await.unwrap();
    probe.start(&store).await;
    probe.first_run("a").await;
    assert_eq!(status(&store, "a").await.next_run, None);
    probe.open_gate();
    until(async || status(&store, "a").await.state == State::Idle).await;
    let ended = store.runs("a", 1).await.unwrap()[0].ended_at;
    assert_eq!(status(&store, "a").await.next_run, Some(ended + HOUR));
}

async fn until_ends_a_job(site: Site) {
    let (store, start) = (site.open().await, now());
    let brief = job("a", Schedule::every(ms(20))).missed(Missed::RunAll);
    store
        .upsert(brief.start_at(start).until(start + ms(60)))
        .await
        .unwrap();
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 4);
}

async fn stored_and_in_memory_jobs_share_the_limit_but_not_names(site: Site) {
    let (store, probe, scheduler) = (site.open().await, Probe::new(), Scheduler::new(1));
    let namesake = scheduler
        .job(Schedule::every(DAY))
        .name("a")
        .spawn(|| async {});
    store.upsert(due("a").args(true)).await.unwrap();
    probe.on(&store, &scheduler).start().await.unwrap();
    probe.first_run("a").await;
    let in_memory = scheduler.spawn(async {});
    tokio::time::sleep(ms(50)).await;
    assert!(!in_memory.is_finished() && !namesake.is_finished());
    probe.open_gate();
    in_memory.await.unwrap();
}

async fn a_worker_claims_only_what_it_can_start(site: Site) {
    let (store, small, large) = (site.open().await, Probe::new(), Probe::new());
    for n in 0..10 {
        store.upsert(due(&n.to_string()).args(true)).await.unwrap();
    }
    small.on(&store, &Scheduler::new(2)).start().await.unwrap();
    until(async || small.total() == 2).await;
    tokio::time::sleep(ms(300)).await;
    assert_eq!(
        site.number("SELECT count(lease) FROM tickwheel.jobs").await,
        2
    );
    large.start(&store).await;
    until(async || large.total() == 8).await;
}

async fn a_busy_scheduler_still_runs_stored_jobs(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::new(1));
    for _ in 0..3 {
        scheduler.spawn_every(ms(1), || tokio::time::sleep(ms(5)));
    }
    Probe::new().on(&store, &scheduler).start().await.unwrap();
    store.upsert(due("a")).await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 1);
}

async fn a_handler_can_edit_the_store(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let editor = store.clone();
    let worker = probe
        .on(&store, &Scheduler::new(1))
        .handler("plan", move |(), _| {
            let store = editor.clone();
            async move {
                store.upsert(due("child")).await?;
                Ok(store.remove("parent").await?)
            }
        });
    worker.start().await.unwrap();
    store
        .upsert(StoredJob::new("parent", "plan", Schedule::every(ms(10))))
        .await
        .unwrap();
    probe.first_run("child").await;
    assert_eq!(store.get("parent").await.unwrap(), None);
}

async fn numbers_reach_the_handler_and_the_history_exactly(site: Site) {
    /// One that a fast parser of floats gets wrong in the last bit.
    const LATITUDE: f64 = 51.248_178_375_505_404;

    let store = site.open().await;
    let job = StoredJob::new("echo", "echo", Schedule::once(now())).args(LATITUDE);
    store.upsert(job).await.unwrap();
    let worker = store.worker(&Scheduler::new(1));
    let worker = worker.handler("echo", |value: f64, _| async move {
        Ok((value, value.to_bits()))
    });
    worker.start().await.unwrap();
    let value = finished(&store, "echo").await.remove(0).value;
    assert_eq!(value, Some(json!([LATITUDE, LATITUDE.to_bits()])));
}
