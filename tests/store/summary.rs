//! The reads over all jobs: the summary, groups, workers, and what ran or will run.

use std::time::Duration;

use tickwheel::store::{Backlog, StoredJob};
use tickwheel::{Limits, Outcome, Schedule, Scheduler};

use crate::selections::populate;
use crate::support::{DAY, HOUR, Probe, Site, due, finished, job, now, status, until};

on_both! {
    an_empty_store_has_nothing_to_show,
    the_summary_counts_each_handler_and_group,
    a_long_backlog_is_capped_and_hides_no_other,
    due_jobs_are_found_among_many_idle_groups,
    groups_show_the_limits_in_force,
    workers_are_listed_while_they_run,
    recent_runs_and_activity_cover_all_jobs,
    upcoming_jobs_are_listed_or_sketched,
}

fn counts(backlogs: &[Backlog]) -> Vec<(&str, [u64; 4])> {
    let counts = |it: &Backlog| [it.due, it.running, it.failed, it.unreadable];
    Vec::from_iter(backlogs.iter().map(|it| (it.name.as_str(), counts(it))))
}

async fn an_empty_store_has_nothing_to_show(site: Site) {
    let store = site.open().await;
    assert_eq!(store.summary().await.unwrap(), Default::default());
    assert_eq!(store.groups(None, 10).await.unwrap(), []);
    assert_eq!(store.workers().await.unwrap(), []);
    assert_eq!(store.recent_runs(10).await.unwrap(), []);
    assert_eq!(store.upcoming(now(), HOUR, 24).await.unwrap(), []);
    assert_eq!(
        store.activity(now(), HOUR, 1).await.unwrap(),
        [Default::default()]
    );
    let refused = store.activity(now(), Duration::ZERO, 1).await;
    assert!(refused.unwrap_err().is_invalid());
}

async fn the_summary_counts_each_handler_and_group(site: Site) {
    let store = site.open().await;
    let _running = populate(&store, &[""]).await;
    let summary = store.summary().await.unwrap();
    let handlers = [("other", [6, 0, 0, 0]), ("work", [0, 3, 6, 3])];
    assert_eq!(counts(&summary.handlers), handlers);
    assert_eq!(counts(&summary.groups), [("g", [2, 1, 2, 1])]);
    let wait = summary.handlers[0].oldest_wait.unwrap();
    assert!((HOUR * 3 / 2..HOUR * 2).contains(&wait), "{wait:?}");
    assert_eq!(summary.handlers[1].oldest_wait, None);
    assert!(!summary.is_capped && !summary.handlers[0].is_due_capped);

    let failed = status(&store, "grouped/fails").await;
    assert_eq!(
        (failed.has_failed, failed.last_error.as_deref()),
        (true, Some("broken"))
    );
    let waits = status(&store, "urgent/fails and waits").await;
    assert_eq!(
        (waits.has_failed, waits.last_error.as_deref()),
        (false, Some("broken"))
    );
    assert_eq!((failed.group.as_deref(), waits.priority), (Some("g"), 5));
}

async fn a_long_backlog_is_capped_and_hides_no_other(site: Site) {
    let store = site.open().await;
    let of = |group, count| (0..count).map(move |n| due(&format!("{group}/{n}")).group(group));
    store
        .upsert_many(of("a", 1_860).chain(of("z", 3)))
        .await
        .unwrap();
    let groups = store.summary().await.unwrap().groups;
    assert_eq!(
        counts(&groups),
        [("a", [1_860, 0, 0, 0]), ("z", [3, 0, 0, 0])]
    );

    store.upsert_many(of("m", 12_000)).await.unwrap();
    let summary = store.summary().await.unwrap();
    let due = Vec::from_iter(summary.groups.iter().map(|it| (it.due, it.is_due_capped)));
    assert_eq!(due, [(1_860, false), (9_000, true), (3, false)]);
    assert!(summary.handlers[0].is_due_capped);
}

async fn due_jobs_are_found_among_many_idle_groups(site: Site) {
    let store = site.open().await;
    let idle = |n| job(&format!("{n}"), Schedule::every(DAY)).group(format!("idle/{n}"));
    store.upsert_many((0..1_100).map(idle)).await.unwrap();
    store.upsert(due("last").group("z")).await.unwrap();
    let summary = store.summary().await.unwrap();
    assert_eq!(counts(&summary.groups), [("z", [1, 0, 0, 0])]);
    assert!(!summary.is_capped);

    site.pass(DAY).await;
    let summary = store.summary().await.unwrap();
    assert!(summary.is_capped && summary.handlers[0].is_due_capped);
    assert_eq!(summary.handlers[0].due, 1_000);
}

async fn groups_show_the_limits_in_force(site: Site) {
    let store = site.open().await;
    let (five, slow) = (Limits::new().concurrency(5), Limits::new().rate(10, HOUR));
    store.set_limits("tenant/*", five).await.unwrap();
    store.set_limits("mail", slow).await.unwrap();
    store.pause_group("held").await.unwrap();
    let jobs = [
        due("a").group("tenant/1"),
        due("b").group("tenant/1").priority(3),
        due("c").group("tenant/2").enabled(false),
        due("d").priority(1),
    ];
    store.upsert_many(jobs).await.unwrap();

    let mut groups = store.groups(None, 3).await.unwrap();
    groups.extend(store.groups(Some("tenant/1"), 3).await.unwrap());
    let seen = groups
        .iter()
        .map(|it| (&*it.backlog.name, it.limits, it.is_paused, it.backlog.due));
    let expected = [
        ("held", Limits::new(), true, 0),
        ("mail", slow, false, 0),
        ("tenant/1", five, false, 2),
        ("tenant/2", five, false, 0),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
    let settings = [("mail".to_owned(), slow), ("tenant/*".to_owned(), five)];
    assert_eq!(store.limits().await.unwrap(), settings);
}

async fn workers_are_listed_while_they_run(site: Site) {
    let store = site.open().await;
    let worker = Probe::new().on(&store, &Scheduler::new(7));
    let worker = worker.handler("more", |(): (), _| async { Ok(()) });
    let worker = worker.start().await.unwrap();
    until(async || store.workers().await.unwrap().len() == 1).await;
    let seen = store.workers().await.unwrap().remove(0);
    assert_eq!(seen.handlers, ["more", "work"]);
    assert_eq!(seen.concurrency, Some(7));
    assert!(
        seen.name.ends_with(&format!(":{}", std::process::id())),
        "{}",
        seen.name
    );
    worker.shutdown().await;
    assert_eq!(store.workers().await.unwrap(), []);
}

async fn recent_runs_and_activity_cover_all_jobs(site: Site) {
    let store = site.open().await;
    let worker = Probe::new().on(&store, &Scheduler::new(8));
    let worker = worker.handler("fail", |(): (), _| async { Err::<(), _>("broken".into()) });
    let _worker = worker.start().await.unwrap();
    let jobs = [
        job("first", Schedule::once(now() - HOUR)),
        StoredJob::new("second", "fail", Schedule::once(now())),
        due("third"),
    ];
    for job in jobs {
        let name = job.name().to_owned();
        store.upsert(job).await.unwrap();
        finished(&store, &name).await;
    }

    let recent = store.recent_runs(2).await.unwrap();
    let recent = Vec::from_iter(recent.iter().map(|run| (&*run.job, run.outcome.clone())));
    let failed = Outcome::Failed("broken".into());
    assert_eq!(recent, [("third", Outcome::Succeeded), ("second", failed)]);

    let steps = store.activity(now() - HOUR * 3 / 2, HOUR, 3).await.unwrap();
    let seen = Vec::from_iter(
        steps
            .iter()
            .map(|it| (it.attempts, it.failures, it.is_partial)),
    );
    assert_eq!(seen, [(0, 0, false), (3, 1, false), (0, 0, false)]);
    assert!(
        (HOUR..HOUR * 11 / 10).contains(&steps[1].max_late),
        "{steps:?}"
    );
    assert!(
        (HOUR / 3..HOUR / 2).contains(&steps[1].mean_late),
        "{steps:?}"
    );
}

async fn upcoming_jobs_are_listed_or_sketched(site: Site) {
    let (store, start) = (site.open().await, now());
    let at = |name: String, handler, minutes: u64| {
        let once = Schedule::once(start + Duration::from_secs(minutes * 60));
        StoredJob::new(name, handler, once)
    };
    let crowd = (1..=60).map(|n| {
        at(
            format!("crowd/{n:02}"),
            "crowd",
            if n > 55 { 150 } else { n },
        )
    });
    let few = [
        at("few/grouped".into(), "few", 5).group("g"),
        at("few/plain".into(), "few", 5),
        at("few/disabled".into(), "few", 5).enabled(false),
        at("few/too late".into(), "few", 181),
    ];
    store.upsert_many(crowd.chain(few)).await.unwrap();

    let [crowd, few] = &store.upcoming(start, HOUR, 3).await.unwrap()[..] else {
        panic!("there are two handlers");
    };
    assert_eq!((crowd.jobs.len(), crowd.is_capped), (50, true));
    assert_eq!(crowd.jobs[49].name, "crowd/50");
    assert_eq!(crowd.further, [5, 0, 5]);
    let names = Vec::from_iter(few.jobs.iter().map(|job| job.name.as_str()));
    assert_eq!(
        (names, few.is_capped),
        (vec!["few/grouped", "few/plain"], false)
    );
}
