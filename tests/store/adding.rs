//! `insert`, `upsert_many`, delays, unnamed jobs, `finished`, and edits that share a commit.

use std::collections::HashSet;

use futures::future::{join_all, poll_immediate};
use futures::{StreamExt, stream};
use serde_json::json;
use tickwheel::store::{HandlerError, StoredJob};
use tickwheel::{Outcome, Retry, Run, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    insert_leaves_a_taken_name_alone,
    of_many_inserts_at_once_one_wins,
    each_upsert_moves_a_delay_and_insert_does_not,
    unnamed_jobs_never_meet,
    upsert_many_adds_and_updates,
    bulk_calls_can_be_spawned_with_an_iterator_that_borrows,
    a_refused_job_is_named_and_nothing_is_written,
    a_bulk_write_that_fails_late_writes_nothing,
    of_a_name_given_twice_the_last_counts,
    bulk_writes_that_overlap_all_succeed,
    edits_at_once_keep_their_order_and_their_own_replies,
    a_call_that_is_not_polled_holds_up_no_other,
    reschedule_changes_only_the_schedule,
    finished_gives_the_last_attempt_to_any_process,
    finished_is_none_for_a_job_that_is_unknown_or_removed,
);

fn later(name: &str) -> StoredJob {
    job(name, Schedule::after(HOUR))
}

async fn count(site: &Site) -> i64 {
    site.number("SELECT count(*) FROM tickwheel.jobs").await
}

async fn insert_leaves_a_taken_name_alone(site: Site) {
    let store = site.open().await;
    assert!(store.insert(due("a").args(false)).await.unwrap());
    let before = status(&store, "a").await;
    let other = later("a").args(true).enabled(false);
    assert!(!store.insert(other).await.unwrap());
    assert_eq!(status(&store, "a").await, before);

    Probe::new().start(&store).await;
    finished(&store, "a").await;
    assert!(!store.insert(due("a")).await.unwrap());
    store.remove("a").await.unwrap();
    assert!(store.insert(later("a")).await.unwrap());
    assert_eq!(store.runs("a", 9).await.unwrap(), []);
}

async fn of_many_inserts_at_once_one_wins(site: Site) {
    let stores = [site.open().await, site.open().await];
    let insert = |n: usize| stores[n % 2].insert(later(&(n / 10).to_string()).args(n));
    let replies = join_all((0..200).map(insert)).await.into_iter().enumerate();
    let winners = replies.filter_map(|(n, won)| won.unwrap().then_some(n));
    let winners = Vec::from_iter(winners);
    assert_eq!(winners.len(), 20);
    for n in winners {
        assert_eq!(status(&stores[0], &(n / 10).to_string()).await.args, n);
    }
}

async fn each_upsert_moves_a_delay_and_insert_does_not(site: Site) {
    let store = site.open().await;
    let mut next_run = None;
    for _ in 0..3 {
        let before = now();
        store.upsert(later("a")).await.unwrap();
        next_run = status(&store, "a").await.next_run;
        // The store's clock may trail the system's by a fraction of a millisecond.
        let possible = before + HOUR - ms(1)..=now() + HOUR;
        assert!(possible.contains(&next_run.unwrap()));
        tokio::time::sleep(ms(5)).await;
    }
    assert!(!store.insert(later("a")).await.unwrap());
    assert_eq!(status(&store, "a").await.next_run, next_run);
}

async fn unnamed_jobs_never_meet(site: Site) {
    let store = site.open().await;
    let unnamed = |_| StoredJob::unnamed("work", Schedule::after(HOUR));
    let jobs = Vec::from_iter((0..2000).map(unnamed));
    let names = HashSet::<String>::from_iter(jobs.iter().map(|job| job.name().to_owned()));
    assert_eq!(names.len(), 2000);
    store.upsert_many(jobs.clone()).await.unwrap();
    assert!(!store.insert(jobs[7].clone()).await.unwrap());
    assert_eq!(count(&site).await, 2000);
    assert_eq!(status(&store, jobs[7].name()).await.handler, "work");
}

async fn upsert_many_adds_and_updates(site: Site) {
    let store = site.open().await;
    store.upsert_many([]).await.unwrap();
    let hourly = |n: u32| job(&format!("{n:04}"), Schedule::every(HOUR));
    let some = (0..5000).step_by(7).map(hourly);
    store.upsert_many(some).await.unwrap();
    let before = status(&store, "4900").await.next_run;

    let long = "x".repeat(100_000);
    let all = (0..5000).rev().map(|n| match n % 1000 {
        0 => hourly(n).args(&long).group("big"),
        _ => hourly(n).args(n),
    });
    store.upsert_many(Vec::from_iter(all)).await.unwrap();
    let jobs = store.list(None, 9999).await.unwrap();
    assert_eq!((jobs.len(), jobs[4900].next_run), (5000, before));
    for (n, job) in jobs.iter().enumerate() {
        let expected = if n % 1000 == 0 { json!(long) } else { json!(n) };
        assert!(job.args == expected, "{}", job.name);
    }
}

async fn bulk_calls_can_be_spawned_with_an_iterator_that_borrows(site: Site) {
    let store = site.open().await;
    let task = tokio::spawn(async move {
        let names = ["a", "bb"].map(str::to_owned);
        let short = names.iter().filter(|name| name.len() == 1);
        store.declare("set", short.map(|name| later(name))).await?;
        store
            .upsert_many(names.iter().map(|name| later(name)))
            .await
    });
    task.await.unwrap().unwrap();
    assert_eq!(count(&site).await, 2);
}

async fn a_refused_job_is_named_and_nothing_is_written(site: Site) {
    let store = site.open().await;
    for (bad, reason) in [
        (later("bad").args("x".repeat(1 << 20)), "1 MiB"),
        (later("bad").metadata("k", "x".repeat(8192)), "8 KiB"),
        (later("bad").group(""), "group's name is empty"),
        (later("bad").group("a\0"), "NUL"),
        (StoredJob::new("bad", "", Schedule::after(HOUR)), "handler"),
        (
            job("bad", Schedule::once(std::time::Instant::now())),
            "Instant",
        ),
    ] {
        let jobs = [later("a"), bad, later("z")];
        let errors = [
            store.upsert_many(jobs.clone()).await.unwrap_err(),
            store.declare("set", jobs).await.unwrap_err(),
        ];
        for error in errors {
            let text = error.to_string();
            assert!(error.is_invalid(), "{text}");
            assert!(text.contains("\"bad\"") && text.contains(reason), "{text}");
        }
    }
    assert_eq!(count(&site).await, 0);
}

async fn a_bulk_write_that_fails_late_writes_nothing(site: Site) {
    let store = site.open().await;
    site.refuse_job("last").await;
    let jobs = (0..5000).map(|n| later(&n.to_string()));
    let error = store.upsert_many(jobs.chain([later("last")])).await;
    assert!(error.unwrap_err().is_database());
    assert_eq!(count(&site).await, 0);
}

async fn of_a_name_given_twice_the_last_counts(site: Site) {
    let store = site.open().await;
    let first = later("a").args(1).enabled(false);
    let jobs = [first, later("b"), later("a").args(2), later("a").args(3)];
    store.upsert_many(jobs).await.unwrap();
    let job = status(&store, "a").await;
    assert_eq!((job.args, job.enabled), (json!(3), true));
    assert_eq!(count(&site).await, 2);
}

async fn bulk_writes_that_overlap_all_succeed(site: Site) {
    let stores = [site.open().await, site.open().await];
    let write = |n: usize| {
        let mut jobs = Vec::from_iter((0..600).map(|name| later(&name.to_string()).args(n)));
        fastrand::Rng::with_seed(n as u64).shuffle(&mut jobs);
        stores[n % 2].upsert_many(jobs)
    };
    for result in join_all((0..4).map(write)).await {
        result.unwrap();
    }
    let versions = "SELECT count(DISTINCT args) FROM tickwheel.jobs";
    assert_eq!((count(&site).await, site.number(versions).await), (600, 1));
}

async fn edits_at_once_keep_their_order_and_their_own_replies(site: Site) {
    let store = site.open().await;
    store.upsert(due("old")).await.unwrap();
    let worker = Probe::new().start(&store).await;
    finished(&store, "old").await;
    worker.shutdown().await;
    for name in ["new", "old"] {
        let replies = tokio::try_join!(
            store.remove(name),
            store.run_now(name),
            store.insert(later(name).args(1)),
            store.insert(later(name).args(2)),
            store.set_enabled(name, false),
            store.retry(name),
        );
        let expected = (name == "old", false, true, false, true, false);
        assert_eq!(replies.unwrap(), expected);
        let job = status(&store, name).await;
        assert_eq!(
            (job.args, job.state, job.runs),
            (json!(1), State::Paused, 0)
        );
        assert_eq!(store.runs(name, 9).await.unwrap(), []);
    }
}

async fn a_call_that_is_not_polled_holds_up_no_other(site: Site) {
    let store = site.open().await;
    let add = |n: u32| store.upsert(later(&n.to_string()));
    let mut added = stream::iter(0..50).map(add).buffered(10);
    while let Some(result) = added.next().await {
        result.unwrap();
        store.upsert(later("progress")).await.unwrap();
    }
    assert_eq!(count(&site).await, 51);
}

async fn reschedule_changes_only_the_schedule(site: Site) {
    let store = site.open().await;
    let daily = job("a", Schedule::every(DAY)).args(false).times(2);
    store.upsert(daily).await.unwrap();
    let often = Schedule::every(ms(10));
    assert!(!store.reschedule("b", often.clone()).await.unwrap());
    let instant = Schedule::once(std::time::Instant::now());
    assert!(
        store
            .reschedule("a", instant)
            .await
            .unwrap_err()
            .is_invalid()
    );
    assert!(store.reschedule("a", often).await.unwrap());
    let job = status(&store, "a").await;
    assert_eq!((&*job.schedule, job.args), ("every 10ms", json!(false)));
    Probe::new().start(&store).await;
    assert_eq!(finished(&store, "a").await.len(), 2);
}

async fn finished_gives_the_last_attempt_to_any_process(site: Site) {
    let (store, other) = (site.open().await, site.open().await);
    let retry = Retry::exponential(ms(20)).attempts(3);
    let jobs = (1..=300).map(|n| due(&n.to_string()).args(n).retry(retry));
    store.upsert_many(jobs).await.unwrap();
    let waits = join_all((1..=300).map(|n| other.finished(n.to_string())));
    let succeed_at = |attempt: u32, run: Run| async move {
        (run.attempt() == attempt.min(4))
            .then_some(attempt)
            .ok_or(HandlerError::from("not yet"))
    };
    let worker = store.worker(&Scheduler::new(64));
    let (records, worker) = tokio::join!(waits, worker.handler("work", succeed_at).start());
    for (n, record) in (1..).zip(records) {
        let record = record.unwrap().unwrap();
        let expected = match n {
            ..=3 => (n, Outcome::Succeeded, Some(json!(n))),
            _ => (3, Outcome::Failed("not yet".into()), None),
        };
        assert_eq!((record.attempt, record.outcome, record.value), expected);
    }
    worker.unwrap().shutdown().await;
    assert_eq!(other.finished("2").await.unwrap().unwrap().attempt, 2);
}

async fn finished_is_none_for_a_job_that_is_unknown_or_removed(site: Site) {
    let store = site.open().await;
    assert_eq!(store.finished("a").await.unwrap(), None);
    assert!(store.finished("").await.unwrap_err().is_invalid());
    store.upsert(later("a")).await.unwrap();
    let mut wait = Box::pin(store.finished("a"));
    // Looks are served in order, so the first has seen the job once the second has its reply.
    assert!(poll_immediate(&mut wait).await.is_none());
    store.finished("b").await.unwrap();
    store.remove("a").await.unwrap();
    store.upsert(later("a")).await.unwrap();
    assert_eq!(wait.await.unwrap(), None);
}
