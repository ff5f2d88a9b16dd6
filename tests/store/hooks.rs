//! Hooks around attempts, and what events say of stored jobs.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use tickwheel::store::{Attempt, HandlerError, Returned};
use tickwheel::{Event, Outcome, Permanent, Retry, Run, Schedule, Scheduler, Snooze};

use crate::support::*;

on_both!(
    hooks_nest_around_every_attempt_and_see_its_metadata,
    a_hook_can_put_an_attempt_off_change_its_error_or_panic,
    events_name_the_group_and_the_handler,
);

tokio::task_local! {
    static TRACE: String;
}

async fn hooks_nest_around_every_attempt_and_see_its_metadata(site: Site) {
    let store = site.open().await;
    let job = due("a").metadata("trace", "abc").retry(Retry::fixed(ms(1)));
    store.upsert(job).await.unwrap();
    let log = Arc::new(Mutex::new(Vec::new()));
    let logging = |name: &'static str| {
        let log = log.clone();
        move |run: Run, attempt: Attempt| {
            let log = log.clone();
            async move {
                log.lock()
                    .unwrap()
                    .push(format!("{name} {}", run.attempt()));
                let result = attempt.await;
                log.lock()
                    .unwrap()
                    .push(format!("{name} {}", result.is_ok()));
                result
            }
        }
    };
    let worker = store.worker(&Scheduler::new(1)).around(logging("outer"));
    let worker = worker.handler("work", |(): (), run: Run| {
        // Even the call that makes the future is inside the hooks.
        let trace = TRACE.get();
        async move { (run.attempt() == 2).then_some(trace).ok_or("no".into()) }
    });
    let worker =
        worker.around(|run, attempt| TRACE.scope(run.metadata("trace").unwrap().into(), attempt));
    worker.around(logging("inner")).start().await.unwrap();

    assert_eq!(finished(&store, "a").await[1].value, Some("abc".into()));
    assert_eq!(
        log.lock().unwrap().join(", "),
        "outer 1, inner 1, inner false, outer false, outer 2, inner 2, inner true, outer true"
    );
}

async fn a_hook_can_put_an_attempt_off_change_its_error_or_panic(site: Site) {
    async fn hook(run: Run, attempt: Attempt) -> Result<Returned, HandlerError> {
        match run.name() {
            Some("snoozed") => Err(Snooze::new(DAY).into()),
            Some("panics") => panic!("on purpose"),
            _ => attempt.await.map_err(|error| Permanent::new(error).into()),
        }
    }
    let store = site.open().await;
    let jobs = [
        due("snoozed"),
        due("panics"),
        due("fails").retry(Retry::fixed(DAY)),
    ];
    store.upsert_many(jobs).await.unwrap();
    let worker = store.worker(&Scheduler::new(1)).around(hook);
    let worker = worker.handler_fn("work", async |(): (), _| Err::<(), _>("no"));
    worker.start().await.unwrap();

    let outcome = async |name| finished(&store, name).await.remove(0).outcome;
    assert_eq!(outcome("fails").await, Outcome::Failed("no".into()));
    assert_eq!(
        outcome("panics").await,
        Outcome::Panicked("on purpose".into())
    );
    until(async || status(&store, "snoozed").await.next_run > Some(now() + HOUR)).await;
    assert_eq!(status(&store, "snoozed").await.last_error, None);
}

async fn events_name_the_group_and_the_handler(site: Site) {
    let (store, scheduler) = (site.open().await, Scheduler::new(1));
    let events = scheduler.events();
    let late = job("a", Schedule::every(DAY)).start_at(now() - DAY);
    store
        .upsert(late.group("mail").retry(Retry::fixed(DAY)))
        .await
        .unwrap();
    let worker = store.worker(&scheduler).handler("work", |(): (), _| async {
        tokio::time::sleep(ms(20)).await;
        Err::<(), _>("no".into())
    });
    worker.start().await.unwrap();

    let mut kinds = Vec::new();
    for event in events.take(4).collect::<Vec<_>>().await {
        let (kind, group, handler) = match event {
            Event::Skipped { group, handler, .. } => ("skipped", group, handler),
            Event::Started { group, handler, .. } => ("started", group, handler),
            Event::Retrying { group, handler, .. } => ("retrying", group, handler),
            Event::Ended {
                group,
                handler,
                duration,
                ..
            } if duration >= ms(20) => ("ended", group, handler),
            event => panic!("{event:?}"),
        };
        assert_eq!(
            (group.as_deref(), handler.as_deref()),
            (Some("mail"), Some("work"))
        );
        kinds.push(kind);
    }
    kinds.sort_unstable();
    assert_eq!(kinds, ["ended", "retrying", "skipped", "started"]);
}
