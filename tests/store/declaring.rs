//! Sets of jobs that are written in the application's code.

use futures::future::try_join_all;
use tickwheel::store::{HandlerError, Store, StoredJob};
use tickwheel::{Retry, Run, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    a_job_that_leaves_its_set_stops_and_can_come_back,
    other_sets_and_jobs_in_none_are_untouched,
    a_job_can_move_between_sets_in_either_order,
    a_member_is_never_pruned_and_one_that_has_left_is,
    a_declared_delay_counts_from_the_first_declaration,
    an_attempt_in_progress_ends_and_is_not_retried,
    a_name_declared_twice_is_refused,
    declarations_at_once_leave_one_of_them,
);

fn hourly(name: &str) -> StoredJob {
    job(name, Schedule::every(HOUR))
}

/// The names of the jobs that have a run ahead.
async fn live(store: &Store) -> String {
    let jobs = store.list(None, 99).await.unwrap().into_iter();
    let live = jobs.filter(|job| job.state != State::Finished);
    Vec::from_iter(live.map(|job| job.name)).join(" ")
}

async fn a_job_that_leaves_its_set_stops_and_can_come_back(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let all = || [hourly("a"), hourly("b"), hourly("off")];
    store.declare("set", all()).await.unwrap();
    store.set_enabled("off", false).await.unwrap();
    probe.start(&store).await;
    store.run_now("a").await.unwrap();
    until(async || store.runs("a", 9).await.unwrap().len() == 1).await;
    let next_run = status(&store, "b").await.next_run;

    store.declare("set", [hourly("b")]).await.unwrap();
    assert_eq!(live(&store).await, "b");
    assert_eq!(status(&store, "b").await.next_run, next_run);
    assert!(!store.run_now("a").await.unwrap());
    assert!(!store.insert(hourly("a")).await.unwrap());
    site.pass(5 * HOUR).await;
    let_workers_look(&store).await;
    assert_eq!(probe.runs("a").len(), 1);

    // The slots of those five hours are not replayed.
    store.declare("set", all()).await.unwrap();
    let job = status(&store, "a").await;
    assert_eq!((job.state, job.runs), (State::Idle, 1));
    assert_eq!(store.runs("a", 9).await.unwrap().len(), 1);
    assert_eq!(status(&store, "off").await.state, State::Paused);
    site.pass(HOUR).await;
    until(async || probe.runs("a").len() == 2).await;
    assert_eq!(probe.runs("a")[1].number(), 2);
}

async fn other_sets_and_jobs_in_none_are_untouched(site: Site) {
    let store = site.open().await;
    store.upsert(hourly("free")).await.unwrap();
    store.declare("one", [hourly("a")]).await.unwrap();
    store.declare("two", [hourly("b")]).await.unwrap();
    // An upsert leaves a job in its set.
    store.upsert(hourly("a").args(1)).await.unwrap();
    store.declare("one", []).await.unwrap();
    assert_eq!(live(&store).await, "b free");
    // It also brings back one that has left, into no set.
    store.upsert(hourly("a")).await.unwrap();
    store.declare("one", []).await.unwrap();
    assert_eq!(live(&store).await, "a b free");
}

async fn a_job_can_move_between_sets_in_either_order(site: Site) {
    let store = site.open().await;
    store.upsert(hourly("a")).await.unwrap();
    let next_run = status(&store, "a").await.next_run;
    for (set, has_job) in [(1, true), (2, true), (1, false), (2, false), (3, true)] {
        let jobs = has_job.then(|| hourly("a"));
        store.declare(set.to_string(), jobs).await.unwrap();
        let expected = next_run.filter(|_| (set, has_job) != (2, false));
        assert_eq!(status(&store, "a").await.next_run, expected);
    }
}

async fn a_member_is_never_pruned_and_one_that_has_left_is(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let once = due("once");
    let jobs = [once.clone(), hourly("gone")];
    store.declare("set", jobs).await.unwrap();
    let worker = probe.on(&store, &Scheduler::new(4)).keep_finished(ms(1));
    worker.start().await.unwrap();
    finished(&store, "once").await;
    store.declare("set", [once.clone()]).await.unwrap();
    until(async || store.get("gone").await.unwrap().is_none()).await;

    store.declare("set", [once]).await.unwrap();
    store.upsert(due("marker")).await.unwrap();
    until(async || store.get("marker").await.unwrap().is_none()).await;
    assert_eq!(finished(&store, "once").await.len(), 1);
    assert_eq!(probe.runs("once").len(), 1);
}

async fn a_declared_delay_counts_from_the_first_declaration(site: Site) {
    let (store, probe) = (site.open().await, Probe::new());
    let jobs =
        || [("now", ms(0)), ("later", HOUR)].map(|(name, delay)| job(name, Schedule::after(delay)));
    store.declare("set", jobs()).await.unwrap();
    let next_run = status(&store, "later").await.next_run;
    probe.start(&store).await;
    finished(&store, "now").await;
    store.declare("set", jobs()).await.unwrap();
    assert_eq!(status(&store, "later").await.next_run, next_run);
    // Nor does a rollback and a new deploy run it again.
    store.declare("set", []).await.unwrap();
    store.declare("set", jobs()).await.unwrap();
    let_workers_look(&store).await;
    assert_eq!(probe.runs("now").len(), 1);
    assert_eq!(live(&store).await, "later");
}

async fn an_attempt_in_progress_ends_and_is_not_retried(site: Site) {
    let store = site.open().await;
    let failing = || due("a").retry(Retry::exponential(ms(1)).attempts(2));
    let (job, editor) = (failing(), store.clone());
    store.declare("set", [job.clone()]).await.unwrap();
    let leave_and_fail = move |(), run: Run| {
        let editor = editor.clone();
        async move {
            if run.name() == Some("a") && run.attempt() == 1 {
                editor.declare("set", []).await?;
                return Err(HandlerError::from("no luck"));
            }
            Ok(())
        }
    };
    let worker = store.worker(&Scheduler::new(4));
    worker
        .handler("work", leave_and_fail)
        .start()
        .await
        .unwrap();
    assert_eq!(store.finished("a").await.unwrap().unwrap().attempt, 1);
    let_workers_look(&store).await;
    assert_eq!(store.runs("a", 9).await.unwrap().len(), 1);

    store.declare("set", [job]).await.unwrap();
    let last = store.finished("a").await.unwrap().unwrap();
    assert_eq!((last.number, last.attempt), (1, 2));
}

async fn a_name_declared_twice_is_refused(site: Site) {
    let store = site.open().await;
    store.declare("set", [hourly("old")]).await.unwrap();
    let jobs = [hourly("a"), hourly("b"), hourly("a")];
    let error = store.declare("set", jobs).await.unwrap_err();
    assert!(error.is_invalid() && error.to_string().contains("\"a\" is declared twice"));
    assert!(store.declare("", []).await.unwrap_err().is_invalid());
    assert_eq!(live(&store).await, "old");
}

async fn declarations_at_once_leave_one_of_them(site: Site) {
    let stores = try_join_all((0..6).map(|_| Store::open(&site.url))).await;
    let stores = stores.unwrap();
    let declare = |n: usize| stores[n].declare("set", [hourly(&n.to_string())]);
    try_join_all((0..6).map(declare)).await.unwrap();
    assert_eq!(live(&stores[0]).await.len(), 1);
}
