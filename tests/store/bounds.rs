//! Limits, refusals and pruning.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tickwheel::jiff::tz::{Offset, TimeZone};
use tickwheel::store::StoredJob;
use tickwheel::{Cron, Missed, Outcome, Retry, Schedule, Scheduler, State};

use crate::support::*;

const MIB: usize = 1 << 20;

on_both!(
    what_cannot_be_stored_is_refused_with_its_reason,
    names_and_arguments_stay_data,
    the_largest_arguments_and_results_pass,
    results_and_errors_that_cannot_be_kept_are_recorded_as_such,
    huge_durations_are_accepted,
    history_is_pruned,
    finished_one_shots_are_pruned,
);

async fn what_cannot_be_stored_is_refused_with_its_reason(site: Site) {
    let store = site.open().await;
    let offset = TimeZone::fixed(Offset::from_hours(2).unwrap());
    for (job, reason) in [
        (due(""), "empty"),
        (
            due(&"é".repeat(257)),
            "514 bytes long, over the limit of 512",
        ),
        (due("a\0b"), "NUL"),
        (
            StoredJob::new("a", "", Schedule::every(DAY)),
            "handler's name",
        ),
        (
            due("a").args("x".repeat(MIB - 1)),
            "over the limit of 1 MiB",
        ),
        (due("a").args(HashMap::from([((1, 2), 3)])), "no JSON form"),
        (job("a", Schedule::from_wall_fn(|_| None)), "custom rule"),
        (job("a", Schedule::once(Instant::now())), "`Instant`"),
        (due("a").until(Instant::now()), "`Instant`"),
        (
            job("a", Cron::parse("@daily").unwrap().in_zone(offset)),
            "IANA name",
        ),
    ] {
        let error = store.upsert(job).await.unwrap_err();
        assert!(
            error.is_invalid() && error.to_string().contains(reason),
            "{error}"
        );
    }
    assert_eq!(store.list(None, 9).await.unwrap(), []);
    assert!(store.get("a\0b").await.unwrap_err().is_invalid());
    let worker = store
        .worker(&Scheduler::new(1))
        .handler("", |(), _| async { Ok(()) });
    assert!(worker.start().await.unwrap_err().is_invalid());
}

async fn names_and_arguments_stay_data(site: Site) {
    let store = site.open().await;
    let longest = "é".repeat(256);
    let texts = [
        "'; DROP TABLE tickwheel.jobs; --",
        "$1 ? %_\\",
        "{\"a\",NULL}\n",
        &longest,
    ];
    let mut worker = store.worker(&Scheduler::new(4));
    for text in texts {
        let echo = StoredJob::new(text, text, Schedule::once(now()));
        store.upsert(echo.args(format!("{text}\0"))).await.unwrap();
        worker = worker.handler(text, |text: String, _| async { Ok(text) });
    }
    worker.start().await.unwrap();
    for text in texts {
        let value = finished(&store, text).await.remove(0).value;
        assert_eq!(value, Some(format!("{text}\0").into()));
    }
}

async fn the_largest_arguments_and_results_pass(site: Site) {
    let (store, text) = (site.open().await, "x".repeat(MIB - 2));
    // More than one transaction carries.
    let names = Vec::from_iter((0..18).map(|n| n.to_string()));
    for name in &names {
        store.upsert(due(name).args(&text)).await.unwrap();
    }
    let worker = store.worker(&Scheduler::new(32));
    worker
        .handler("work", |text: String, _| async { Ok(text) })
        .start()
        .await
        .unwrap();
    for name in &names {
        assert!(finished(&store, name).await[0].value.as_ref().unwrap() == &text);
    }
}

async fn results_and_errors_that_cannot_be_kept_are_recorded_as_such(site: Site) {
    let store = site.open().await;
    let worker = store
        .worker(&Scheduler::new(4))
        .handler("large", |(), _| async { Ok("x".repeat(MIB)) })
        .handler("odd", |(), _| async { Ok(HashMap::from([((1, 2), 3)])) })
        .handler("loud", |(), _| async {
            Err::<(), _>("é\0".repeat(MIB).into())
        });
    worker.start().await.unwrap();
    for (name, reason) in [
        ("large", "too large"),
        ("odd", "no JSON form"),
        ("loud", "é\u{fffd}é"),
    ] {
        store
            .upsert(StoredJob::new(name, name, Schedule::once(now())))
            .await
            .unwrap();
        let run = finished(&store, name).await.remove(0);
        assert_eq!(
            (run.outcome == Outcome::Succeeded, run.value),
            (name != "loud", None)
        );
        let error = run.error.unwrap();
        assert!(error.contains(reason) && error.len() < 20_000);
    }
}

async fn huge_durations_are_accepted(site: Site) {
    let (store, max) = (site.open().await, Duration::MAX);
    let worker = store
        .worker(&Scheduler::new(usize::MAX))
        .lease(max)
        .keep_finished(max);
    let worker = worker.handler("work", |(), _| async { Err::<(), _>("no".into()) });
    worker.keep_runs(usize::MAX).start().await.unwrap();
    let patient = due("a")
        .timeout(max)
        .missed(Missed::SkipAfter(max))
        .times(u64::MAX);
    store
        .upsert(patient.retry(Retry::exponential(max)))
        .await
        .unwrap();
    until(async || store.runs("a", 9).await.unwrap().len() == 1).await;
    assert!(status(&store, "a").await.next_run.unwrap() > now() + 365_000 * DAY);
    store
        .upsert(job("b", Schedule::every(max)).jitter(max))
        .await
        .unwrap();
    assert_eq!(status(&store, "b").await.state, State::Finished);
}

async fn history_is_pruned(site: Site) {
    let store = site.open().await;
    store
        .upsert(job("a", Schedule::every(ms(1))).times(10))
        .await
        .unwrap();
    Probe::new()
        .on(&store, &Scheduler::new(1))
        .keep_runs(3)
        .start()
        .await
        .unwrap();
    let numbers = finished(&store, "a")
        .await
        .into_iter()
        .map(|run| run.number);
    assert_eq!(Vec::from_iter(numbers), [8, 9, 10]);
    assert_eq!(store.runs("a", 1).await.unwrap()[0].number, 10);
}

async fn finished_one_shots_are_pruned(site: Site) {
    let (store, probe, declared) = (site.open().await, Probe::new(), due("declared"));
    let worker = probe.start(&store).await;
    let recurring = job("recurring", Schedule::every(ms(1))).times(1);
    for job in [due("once"), declared.clone(), recurring] {
        store.upsert(job).await.unwrap();
    }
    until(async || probe.total() == 3).await;
    worker.shutdown().await;

    let names_after = async |time| {
        site.pass(time).await;
        store.upsert(declared.clone()).await.unwrap();
        probe.start(&store).await.shutdown().await;
        Vec::from_iter(
            store
                .list(None, 9)
                .await
                .unwrap()
                .into_iter()
                .map(|job| job.name),
        )
    };
    assert_eq!(
        names_after(29 * DAY).await,
        ["declared", "once", "recurring"]
    );
    assert_eq!(names_after(2 * DAY).await, ["declared", "recurring"]);
    assert_eq!(store.runs("once", 9).await.unwrap(), []);

    probe
        .on(&store, &Scheduler::new(1))
        .keep_finished(ms(300))
        .start()
        .await
        .unwrap();
    until(async || store.get("declared").await.unwrap().is_none()).await;
}
