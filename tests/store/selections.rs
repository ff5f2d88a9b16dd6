//! Selections find the jobs that their statuses say, and edit each as a call by name would.

use std::time::Duration;

use tickwheel::jiff::Timestamp;
use tickwheel::store::{Selection, Store, StoredJob, StoredStatus, Worker};
use tickwheel::{Retry, Run, Schedule, Scheduler, Snooze, State};

use crate::support::{DAY, HOUR, LEASE, Probe, Site, due, finished, job, now, status, until};

on_both! {
    every_filter_agrees_with_the_statuses,
    a_bulk_edit_does_what_single_edits_do,
    a_prefix_is_plain_text,
    bad_conditions_are_refused_and_change_nothing,
    enabling_wakes_the_jobs_of_a_group,
    many_matches_are_listed_exactly_and_browsed_in_part,
    a_large_edit_is_whole_and_costs_no_lease,
}

const STATES: [State; 5] = [
    State::Idle,
    State::Queued,
    State::Running,
    State::Paused,
    State::Finished,
];

/// Puts a job of each kind in each state under `prefix`, with and without a group or a priority.
/// The worker is paused afterwards, so the states stay.
pub async fn populate(store: &Store, prefixes: &[&str]) -> (Scheduler, Worker) {
    let (later, past) = (now() + DAY, now() - HOUR);
    let mut jobs = Vec::new();
    for prefix in prefixes {
        for (place, group, priority) in [("plain", "", 0), ("urgent", "", 5), ("grouped", "g", 0)] {
            let of = |kind: &str, handler: &str, schedule: Schedule| {
                let name = format!("{prefix}{place}/{kind}");
                let job = StoredJob::new(name, handler, schedule)
                    .args(kind)
                    .priority(priority);
                if group.is_empty() {
                    job
                } else {
                    job.group(group)
                }
            };
            let hourly = || Schedule::every(HOUR);
            jobs.extend([
                of("succeeds", "work", Schedule::once(past)),
                of("fails", "work", Schedule::once(past)),
                of("fails hourly", "work", hourly()).start_at(past),
                of("fails and waits", "work", Schedule::once(past)).retry(Retry::fixed(DAY)),
                of("snoozes", "work", hourly()).start_at(past),
                of("hangs", "work", Schedule::once(past)),
                of("unreadable", "work", Schedule::once(past)).args(7),
                of("later", "work", Schedule::once(later)),
                of("hourly", "other", hourly()).start_at(later),
                of("overdue", "other", Schedule::once(past)),
                of("overdue hourly", "other", hourly()).start_at(past - HOUR / 2),
                of("disabled", "other", hourly())
                    .start_at(later)
                    .enabled(false),
                of("disabled once", "other", Schedule::once(past)).enabled(false),
            ]);
        }
    }
    store.upsert_many(jobs).await.unwrap();

    let scheduler = Scheduler::new(64);
    let work = |kind: String, _: Run| async move {
        match kind.as_str() {
            "succeeds" => Ok(()),
            "snoozes" => Err(Snooze::new(DAY).into()),
            "hangs" => std::future::pending().await,
            _ => Err("broken".into()),
        }
    };
    let worker = store.worker(&scheduler).handler("work", work);
    let worker = worker.start().await.unwrap();
    let is_settled = |job: &StoredStatus| match job.name.rsplit('/').next().unwrap() {
        "succeeds" => job.state == State::Finished,
        "fails" | "fails hourly" => job.has_failed,
        "fails and waits" | "snoozes" => job.next_run > Some(later) && job.state == State::Queued,
        "hangs" => job.state == State::Running,
        "unreadable" => job.problem.is_some(),
        _ => true,
    };
    let running = store.select().state(State::Running);
    until(async || {
        all(store).await.iter().all(is_settled)
            && running.count().await.unwrap() == 3 * prefixes.len() as u64
    })
    .await;
    scheduler.pause();
    (scheduler, worker)
}

async fn all(store: &Store) -> Vec<StoredStatus> {
    store.list(None, usize::MAX).await.unwrap()
}

fn names<'a>(jobs: impl IntoIterator<Item = &'a StoredStatus>) -> Vec<&'a str> {
    jobs.into_iter().map(|job| job.name.as_str()).collect()
}

async fn listed(selection: &Selection, page: usize) -> Vec<StoredStatus> {
    let mut jobs = Vec::<StoredStatus>::new();
    loop {
        let after = jobs.last().map(|job| job.name.as_str());
        let more = selection.list(after, page).await.unwrap();
        if more.is_empty() {
            return jobs;
        }
        jobs.extend(more);
    }
}

async fn every_filter_agrees_with_the_statuses(site: Site) {
    let store = site.open().await;
    let _running = populate(&store, &["a/", "b/"]).await;
    // These change state as workers look at them again. A removed one that runs must stay unseen.
    store
        .select()
        .containing("unreadable")
        .set_enabled(false)
        .await
        .unwrap();
    assert!(store.remove("b/plain/hangs").await.unwrap());
    let jobs = all(&store).await;
    assert_eq!(jobs.len(), 77);

    for state in [None].into_iter().chain(STATES.map(Some)) {
        for conditions in 0..32 {
            let has = |bit: u32| conditions >> bit & 1 == 1;
            let (mut selection, mut expected) = (store.select(), Vec::from_iter(&jobs));
            if let Some(state) = state {
                selection = selection.state(state);
                expected.retain(|job| job.state == state);
            }
            if has(0) {
                selection = selection.prefix("b/");
                expected.retain(|job| job.name.starts_with("b/"));
            }
            if has(1) {
                selection = selection.containing("ur");
                expected.retain(|job| job.name.contains("ur"));
            }
            if has(2) {
                selection = selection.handler("work");
                expected.retain(|job| job.handler == "work");
            }
            if has(3) {
                selection = selection.group("g");
                expected.retain(|job| job.group.as_deref() == Some("g"));
            }
            if has(4) {
                selection = selection.failed();
                expected.retain(|job| job.has_failed);
            }
            assert!(conditions > 0 || !expected.is_empty());
            let (expected, total) = (names(expected.iter().copied()), expected.len() as u64);
            assert_eq!(
                names(&listed(&selection, 20).await),
                expected,
                "{selection:?}"
            );
            assert_eq!(selection.count().await.unwrap(), total, "{selection:?}");
            let listing = selection
                .browse(expected.first().copied(), 3)
                .await
                .unwrap();
            let second_page = Vec::from_iter(expected.iter().copied().skip(1).take(3));
            assert_eq!(names(&listing.jobs), second_page, "{selection:?}");
            assert_eq!((listing.total, listing.is_capped), (total, false));
        }
    }
}

async fn a_bulk_edit_does_what_single_edits_do(site: Site) {
    let store = site.open().await;
    let (scheduler, worker) = populate(&store, &["bulk/", "each/"]).await;
    store
        .select()
        .containing("unreadable")
        .remove()
        .await
        .unwrap();
    let (bulk, each) = (
        store.select().prefix("bulk/"),
        store.select().prefix("each/"),
    );
    let look = async |selection: &Selection| {
        let jobs = listed(selection, 100).await.into_iter().map(|job| {
            // The two sides were edited a moment apart.
            let quarters =
                |run: Timestamp| (run.duration_since(now()).as_secs() + 450).div_euclid(900);
            let next_run = job.next_run.map(quarters);
            let counts = (job.runs, job.failures, job.skipped);
            (
                job.name[5..].to_owned(),
                job.enabled,
                job.state,
                next_run,
                job.has_failed,
                counts,
            )
        });
        Vec::from_iter(jobs)
    };
    let twins = listed(&each, 100).await;

    for (enabled, changed) in [(false, 30), (true, 36)] {
        assert_eq!(bulk.set_enabled(enabled).await.unwrap(), changed);
        assert_eq!(bulk.set_enabled(enabled).await.unwrap(), 0);
        for name in names(&twins) {
            store.set_enabled(name, enabled).await.unwrap();
        }
        assert_eq!(look(&bulk).await, look(&each).await);
    }

    let mut retried = 0;
    for name in names(&twins) {
        retried += u64::from(store.retry(name).await.unwrap());
    }
    assert_eq!((bulk.retry().await.unwrap(), retried), (12, 12));
    assert_eq!(look(&bulk).await, look(&each).await);

    assert_eq!(bulk.remove().await.unwrap(), 36);
    assert_eq!(names(&all(&store).await), names(&twins));
    let history = "SELECT count(*) FROM tickwheel.runs WHERE job LIKE 'bulk/%'";
    assert_eq!(site.number(history).await, 0);
    assert!(!store.runs("each/plain/fails", 1).await.unwrap().is_empty());
    // A new job waits for the run of its removed namesake.
    store.upsert(due("bulk/plain/hangs")).await.unwrap();
    let problem = status(&store, "bulk/plain/hangs").await.problem.unwrap();
    assert!(problem.contains("removed job"), "{problem}");
    scheduler.shutdown_timeout(Duration::ZERO).await;
    worker.shutdown().await;
}

async fn a_prefix_is_plain_text(site: Site) {
    let store = site.open().await;
    let all = [
        "%",
        "A/1",
        "_/1",
        "a'/1",
        "a/1",
        "a0",
        "a\\",
        "ü/1",
        "\u{10ffff}/1",
    ];
    store.upsert_many(all.map(due)).await.unwrap();
    for prefix in [
        "",
        "%",
        "_",
        "a",
        "a/",
        "a'",
        "a\\",
        "ü",
        "\u{10ffff}",
        "a/12",
    ] {
        let found = listed(&store.select().prefix(prefix), 2).await;
        let expected = all.into_iter().filter(|name| name.starts_with(prefix));
        assert_eq!(names(&found), Vec::from_iter(expected), "{prefix:?}");
        let found = listed(&store.select().containing(prefix), 2).await;
        let expected = all.into_iter().filter(|name| name.contains(prefix));
        assert_eq!(names(&found), Vec::from_iter(expected), "{prefix:?}");
    }
}

async fn bad_conditions_are_refused_and_change_nothing(site: Site) {
    let store = site.open().await;
    store.upsert(due("a")).await.unwrap();
    let bad = [
        store.select().prefix("a\0"),
        store.select().containing("a".repeat(513)),
        store.select().handler(""),
        store.select().group(""),
    ];
    for selection in bad {
        assert!(selection.list(None, 1).await.unwrap_err().is_invalid());
        assert!(selection.remove().await.unwrap_err().is_invalid());
    }
    assert_eq!(store.select().count().await.unwrap(), 1);
}

async fn enabling_wakes_the_jobs_of_a_group(site: Site) {
    let store = site.open().await;
    let jobs = [due("a").group("g"), due("b").priority(1), due("c")];
    store
        .upsert_many(jobs.map(|job| job.enabled(false)))
        .await
        .unwrap();
    let _worker = Probe::new().start(&store).await;
    let paused = store.select().state(State::Paused);
    assert_eq!(paused.set_enabled(true).await.unwrap(), 3);
    for name in ["a", "b", "c"] {
        assert_eq!(finished(&store, name).await.len(), 1);
    }
}

async fn many_matches_are_listed_exactly_and_browsed_in_part(site: Site) {
    const EACH: u64 = 10_100;
    let store = site.open().await;
    // The later a name, the earlier its job is due.
    let later = now() + DAY;
    let of = |handler: &'static str| {
        (0..EACH).map(move |n| {
            let once = Schedule::once(later - Duration::from_secs(n));
            StoredJob::new(format!("{handler}/{n:05}"), handler, once)
        })
    };
    store.upsert_many(of("a").chain(of("z"))).await.unwrap();

    for handler in ["a", "z"] {
        let selection = store.select().handler(handler);
        let first = [0, 1].map(|n| format!("{handler}/{n:05}"));
        assert_eq!(names(&selection.list(None, 2).await.unwrap()), first);
        assert_eq!(selection.count().await.unwrap(), EACH);
        assert_eq!(selection.count_up_to(7).await.unwrap(), 7);
        let listing = selection.browse(None, 2).await.unwrap();
        assert_eq!((listing.total, listing.is_capped), (10_000, true));
        assert_eq!((listing.jobs.len(), listing.is_sample), (2, false));
        assert!(listing.jobs.iter().all(|job| job.handler == handler));
    }
    // These matches all lie behind ten thousand other names.
    assert_eq!(
        store
            .select()
            .handler("z")
            .set_enabled(false)
            .await
            .unwrap(),
        EACH
    );
    let paused = store.select().state(State::Paused);
    assert_eq!(names(&paused.list(None, 1).await.unwrap()), ["z/00000"]);
    let listing = paused.browse(None, 2).await.unwrap();
    assert_eq!((listing.jobs.len(), listing.is_sample), (2, true));

    let wide = store.select().prefix("z/");
    assert_eq!(wide.clone().handler("a").count().await.unwrap(), 0);
    assert_eq!(wide.handler("z").remove().await.unwrap(), EACH);
    assert_eq!(store.select().count().await.unwrap(), EACH);
}

async fn a_large_edit_is_whole_and_costs_no_lease(site: Site) {
    const JOBS: u64 = 20_000;
    let (store, probe) = (site.open().await, Probe::new());
    let jobs = (0..JOBS).map(|n| job(&format!("tenant/{n}"), Schedule::every(DAY)));
    store.upsert_many(jobs).await.unwrap();
    let running = ["other", "tenant/running"];
    store
        .upsert_many(running.map(|name| due(name).args(true)))
        .await
        .unwrap();
    let worker = probe.on(&store, &Scheduler::new(8)).lease(LEASE);
    let _worker = worker.start().await.unwrap();
    until(async || probe.total() == 2).await;

    let (tenant, watcher) = (store.select().prefix("tenant/"), site.open().await);
    let watch = until(async || {
        let paused = watcher.select().state(State::Paused).count().await.unwrap();
        assert!(paused == 0 || paused == JOBS + 1, "{paused} are paused");
        paused > 0
    });
    let (paused, ()) = tokio::join!(tenant.set_enabled(false), watch);
    assert_eq!(paused.unwrap(), JOBS + 1);
    assert_eq!(tenant.set_enabled(true).await.unwrap(), JOBS + 1);

    probe.open_gate();
    for name in running {
        assert_eq!(finished(&store, name).await.len(), 1);
    }
    assert_eq!(probe.total(), 2);
}
