//! How a stored run ends, and what edits do to it.

use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use tickwheel::jiff::Timestamp;
use tickwheel::store::{Store, StoredJob, Worker};
use tickwheel::{
    Missed, Outcome, Permanent, Retry, Run, Schedule, Scheduler, Snooze, State, WallClock,
};

use crate::support::*;

on_both!(
    a_permanent_error_is_not_retried,
    a_snooze_keeps_the_run_and_leaves_no_trace,
    a_job_that_is_removed_stays_removed_when_it_snoozes,
    an_error_at_a_deploy_hands_the_run_back,
    other_endings_at_a_deploy_stand,
    run_now_and_retry_end_a_wait,
    run_now_adds_no_run_to_a_retry_that_waits_for_a_permit,
    a_failed_one_shot_is_made_again_under_its_key,
    run_now_on_a_failed_recurring_job_is_an_extra_run,
    an_abort_ends_a_hung_run_on_another_worker,
    an_abort_ends_a_run_that_waits,
    an_abort_reaches_a_removed_job_that_holds_up_its_namesake,
    a_one_shot_that_is_moved_runs_once_at_its_new_time,
    a_one_shot_that_is_moved_during_an_attempt_is_not_retried,
    a_failed_one_shot_that_is_moved_cannot_be_retried,
    new_arguments_go_to_the_next_attempt,
    an_overdue_slot_outlives_a_change_of_zone,
    a_new_start_adds_no_slot_in_the_past,
    a_job_that_is_made_after_its_until_never_runs,
    jobs_follow_a_clock_that_is_corrected,
    a_stored_run_is_not_listed_among_the_schedulers_jobs,
);

/// What one call of the handler does. A job's arguments list one for each call, and the last
/// is repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Step {
    Succeed,
    Fail,
    GiveUp,
    Snooze(u64),
    Hang,
    /// Waits for `stopping`, and then goes on with another step.
    OnStop(Box<Step>),
}

fn on_stop(step: Step) -> Step {
    Step::OnStop(step.into())
}

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<Run>>>);

impl Calls {
    async fn handle(self, steps: Vec<Step>, run: Run) -> anyhow::Result<()> {
        let earlier = self.of(run.name().unwrap()).len();
        self.0.lock().unwrap().push(run.clone());
        let mut step = steps[earlier.min(steps.len() - 1)].clone();
        loop {
            step = match step {
                Step::Succeed => return Ok(()),
                Step::Fail => return Err(anyhow!("not yet")),
                Step::GiveUp => return Err(Permanent::new("declined")).context("charge"),
                Step::Snooze(millis) => return Err(Snooze::new(ms(millis)).into()),
                Step::Hang => std::future::pending().await,
                Step::OnStop(step) => {
                    run.stopping().await;
                    *step
                }
            }
        }
    }

    async fn start_on(&self, store: &Store, scheduler: &Scheduler) -> Worker {
        let worker = store.worker(scheduler);
        let worker = worker.handler_with("steps", self.clone(), Calls::handle);
        // For `let_workers_look`.
        let worker = worker.handler_fn("work", async |(): (), _| anyhow::Ok(()));
        worker.start().await.unwrap()
    }

    async fn start(&self, store: &Store) -> Worker {
        self.start_on(store, &Scheduler::new(8)).await
    }

    fn of(&self, name: &str) -> Vec<Run> {
        let runs = self.0.lock().unwrap();
        Vec::from_iter(runs.iter().filter(|run| run.name() == Some(name)).cloned())
    }

    async fn reach(&self, name: &str, calls: usize) {
        until(async || self.of(name).len() >= calls).await;
    }

    /// The run and the attempt of each call. Checks that just those of one run share a key.
    fn attempts(&self, name: &str) -> Vec<(u64, u32)> {
        let runs = self.of(name);
        for (a, b) in runs.iter().flat_map(|a| runs.iter().map(move |b| (a, b))) {
            let is_same_run = a.number() == b.number();
            assert_eq!(a.idempotency_key() == b.idempotency_key(), is_same_run);
            assert!(!is_same_run || a.slot() == b.slot());
        }
        Vec::from_iter(runs.iter().map(|run| (run.number(), run.attempt())))
    }

    /// Waits until the job's first call has ended, and its run waits for the next.
    async fn waiting(&self, store: &Store, name: &str) {
        self.reach(name, 1).await;
        until(async || status(store, name).await.state == State::Queued).await;
    }
}

fn steps(name: &str, schedule: Schedule, steps: &[Step]) -> StoredJob {
    StoredJob::new(name, "steps", schedule).args(steps)
}

/// A one-shot that is due, and that waits a day for each of its two retries.
fn retrying(name: &str, plan: &[Step]) -> StoredJob {
    steps(name, Schedule::once(Timestamp::UNIX_EPOCH), plan).retry(Retry::fixed(DAY))
}

async fn outcomes(store: &Store, name: &str) -> Vec<Outcome> {
    let history = finished(store, name).await;
    history.into_iter().map(|record| record.outcome).collect()
}

async fn failure(store: &Store, name: &str) -> (bool, u64, Option<String>) {
    let job = status(store, name).await;
    (job.has_failed, job.failures, job.last_error)
}

async fn begin(site: &Site, job: StoredJob) -> (Store, Calls, Worker) {
    let (store, calls) = (site.open().await, Calls::default());
    store.upsert(job).await.unwrap();
    let worker = calls.start(&store).await;
    (store, calls, worker)
}

async fn a_permanent_error_is_not_retried(site: Site) {
    let (store, ..) = begin(&site, retrying("a", &[Step::GiveUp])).await;
    let error = "charge: declined";
    assert_eq!(outcomes(&store, "a").await, [Outcome::Failed(error.into())]);
    assert_eq!(failure(&store, "a").await, (true, 1, Some(error.into())));
}

async fn a_snooze_keeps_the_run_and_leaves_no_trace(site: Site) {
    logs();
    let mut plan = vec![Step::Snooze(0); 20];
    plan.extend([Step::Snooze(DAY.as_millis() as u64), Step::Succeed]);
    let before = now();
    let (store, calls, _) = begin(&site, steps("napper", Schedule::once(before), &plan)).await;
    calls.reach("napper", 21).await;
    until(async || status(&store, "napper").await.next_run >= Some(before + DAY)).await;
    assert!(now() >= before + 20 * ms(10));
    let leases = "SELECT count(lease) FROM tickwheel.jobs";
    assert_eq!(site.number(leases).await, 0);
    assert_eq!(failure(&store, "napper").await, (false, 0, None));

    assert!(store.retry("napper").await.unwrap());
    assert_eq!(outcomes(&store, "napper").await, [Outcome::Succeeded]);
    assert_eq!(calls.attempts("napper"), [(1, 1); 22]);
    assert!(!logs().contains("napper"));
}

async fn a_job_that_is_removed_stays_removed_when_it_snoozes(site: Site) {
    let (store, calls, _) = begin(&site, retrying("a", &[on_stop(Step::Snooze(0))])).await;
    calls.reach("a", 1).await;
    assert!(store.remove("a").await.unwrap());
    until(async || site.number("SELECT count(*) FROM tickwheel.jobs").await == 0).await;
    let_workers_look(&store).await;
    assert_eq!(calls.attempts("a"), [(1, 1)]);
}

async fn an_error_at_a_deploy_hands_the_run_back(site: Site) {
    let (store, calls) = (site.open().await, Calls::default());
    let plan = [on_stop(Step::Fail), on_stop(Step::Fail), Step::Succeed];
    let job = steps("a", Schedule::once(now()), &plan);
    store.upsert(job).await.unwrap();
    for call in [1, 2] {
        let scheduler = Scheduler::new(1);
        let worker = calls.start_on(&store, &scheduler).await;
        calls.reach("a", call).await;
        if call == 2 {
            scheduler.shutdown().await;
        }
        worker.shutdown().await;
        assert_eq!(failure(&store, "a").await, (false, 0, None));
        assert_eq!(scheduler.stats().failed, 0);
    }
    calls.start(&store).await;
    let expected = [Outcome::Aborted, Outcome::Aborted, Outcome::Succeeded];
    assert_eq!(outcomes(&store, "a").await, expected);
    assert_eq!(calls.attempts("a"), [(1, 1); 3]);
}

async fn other_endings_at_a_deploy_stand(site: Site) {
    let (store, calls, worker) = begin(&site, retrying("done", &[on_stop(Step::Succeed)])).await;
    let snooze = Step::Snooze(HOUR.as_millis() as u64);
    for (name, step) in [("failed", Step::GiveUp), ("snoozed", snooze)] {
        store
            .upsert(retrying(name, &[on_stop(step)]))
            .await
            .unwrap();
        calls.reach(name, 1).await;
    }
    calls.reach("done", 1).await;
    let before = now();
    worker.shutdown().await;
    assert_eq!(outcomes(&store, "done").await, [Outcome::Succeeded]);
    assert!(status(&store, "failed").await.has_failed);
    assert!(status(&store, "snoozed").await.next_run > Some(before + HOUR / 2));
}

async fn run_now_and_retry_end_a_wait(site: Site) {
    let plan = [Step::Fail, Step::Succeed];
    let (store, calls, worker) = begin(&site, retrying("run_now", &plan)).await;
    store.upsert(retrying("retry", &plan)).await.unwrap();
    calls.waiting(&store, "run_now").await;
    calls.waiting(&store, "retry").await;
    assert_eq!(
        failure(&store, "retry").await,
        (false, 0, Some("not yet".into()))
    );
    worker.shutdown().await;
    for _ in 0..2 {
        assert!(store.run_now("run_now").await.unwrap() && store.retry("retry").await.unwrap());
    }
    calls.start(&store).await;
    for name in ["run_now", "retry"] {
        finished(&store, name).await;
        assert_eq!(calls.attempts(name), [(1, 1), (1, 2)]);
        assert_eq!(failure(&store, name).await, (false, 0, None));
        assert!(!store.retry(name).await.unwrap());
    }
    assert!(!store.retry("missing").await.unwrap());
}

async fn run_now_adds_no_run_to_a_retry_that_waits_for_a_permit(site: Site) {
    let (store, calls, scheduler) = (site.open().await, Calls::default(), Scheduler::new(1));
    let job = retrying("a", &[Step::Fail, Step::Succeed]);
    store.upsert(job).await.unwrap();
    let _worker = calls.start_on(&store, &scheduler).await;
    calls.waiting(&store, "a").await;
    let holder = scheduler.spawn(std::future::pending::<()>());
    until(async || scheduler.stats().running == 1).await;

    store.run_now("a").await.unwrap();
    // The worker queues for a permit, and claims the job only once it has one.
    until(async || scheduler.stats().queued == 1).await;
    assert_eq!(status(&store, "a").await.state, State::Queued);
    store.run_now("a").await.unwrap();
    holder.abort();
    finished(&store, "a").await;
    assert_eq!(calls.attempts("a"), [(1, 1), (1, 2)]);
}

async fn a_failed_one_shot_is_made_again_under_its_key(site: Site) {
    let mut plan = vec![Step::Fail; 5];
    plan.push(Step::Succeed);
    let job = retrying("a", &plan).retry(Retry::fixed(ms(1)).attempts(2));
    let (store, calls, _) = begin(&site, job).await;
    assert_eq!(finished(&store, "a").await.len(), 2);
    assert!(store.run_now("a").await.unwrap());
    assert_eq!(finished(&store, "a").await.len(), 4);
    assert_eq!(
        failure(&store, "a").await,
        (true, 1, Some("not yet".into()))
    );
    assert!(store.retry("a").await.unwrap());
    assert_eq!(finished(&store, "a").await.len(), 6);
    assert_eq!(calls.attempts("a"), Vec::from_iter((1..=6).map(|n| (1, n))));
    assert_eq!(failure(&store, "a").await, (false, 0, None));
}

async fn run_now_on_a_failed_recurring_job_is_an_extra_run(site: Site) {
    let (start, plan) = (now(), [Step::Fail, Step::Fail, Step::Succeed]);
    let job = steps("a", Schedule::every(DAY), &plan).start_at(start);
    let (store, calls, _) = begin(&site, job).await;
    until(async || status(&store, "a").await.failures == 1).await;
    store.run_now("a").await.unwrap();
    until(async || status(&store, "a").await.failures == 2).await;
    assert!(store.retry("a").await.unwrap());
    until(async || status(&store, "a").await.state == State::Idle).await;
    assert_eq!(calls.attempts("a"), [(1, 1), (2, 1), (2, 2)]);
    assert_eq!(status(&store, "a").await.next_run, Some(start + DAY));
}

async fn an_abort_ends_a_hung_run_on_another_worker(site: Site) {
    let start = now();
    let job = steps("a", Schedule::every(DAY), &[Step::Hang, Step::Succeed]);
    let job = job.start_at(start).retry(Retry::fixed(ms(1)));
    let (_, calls, _) = begin(&site, job).await;
    let store = site.open().await;
    calls.reach("a", 1).await;
    assert!(store.abort("a").await.unwrap());
    until(async || status(&store, "a").await.state == State::Idle).await;
    let aborted = Some("it was aborted".to_owned());
    assert_eq!(failure(&store, "a").await, (true, 1, aborted.clone()));
    assert_eq!(status(&store, "a").await.next_run, Some(start + DAY));
    let record = store.runs("a", 9).await.unwrap().remove(0);
    assert_eq!((record.outcome, record.error), (Outcome::Aborted, aborted));
    assert!(!store.abort("a").await.unwrap() && !store.abort("missing").await.unwrap());

    assert!(store.retry("a").await.unwrap());
    until(async || status(&store, "a").await.state == State::Idle).await;
    assert_eq!(calls.attempts("a"), [(1, 1), (1, 2)]);
}

async fn an_abort_ends_a_run_that_waits(site: Site) {
    let (store, calls, _) = begin(&site, retrying("a", &[Step::Fail, Step::Succeed])).await;
    calls.waiting(&store, "a").await;
    assert!(store.abort("a").await.unwrap());
    assert_eq!(outcomes(&store, "a").await[1], Outcome::Aborted);
    assert!(store.retry("a").await.unwrap());
    assert_eq!(outcomes(&store, "a").await[2], Outcome::Succeeded);
    assert_eq!(calls.attempts("a"), [(1, 1), (1, 3)]);
}

async fn an_abort_reaches_a_removed_job_that_holds_up_its_namesake(site: Site) {
    let (store, calls, scheduler) = (site.open().await, Calls::default(), Scheduler::new(2));
    calls.start_on(&store, &scheduler).await;
    let job = |name| retrying(name, &[Step::Hang, Step::Succeed]);
    for name in ["gone", "again"] {
        store.upsert(job(name)).await.unwrap();
        calls.reach(name, 1).await;
        store.upsert(job(name).timeout(ms(1))).await.unwrap();
        store.set_enabled(name, false).await.unwrap();
        store.remove(name).await.unwrap();
    }
    store.upsert(job("again")).await.unwrap();
    let problem = status(&store, "again").await.problem.unwrap();
    assert!(problem.contains("removed"), "{problem}");

    assert!(store.abort("gone").await.unwrap() && store.abort("again").await.unwrap());
    assert_eq!(outcomes(&store, "again").await, [Outcome::Succeeded]);
    until(async || scheduler.stats().aborted == 2).await;
    assert_eq!(store.get("gone").await.unwrap(), None);
}

async fn a_one_shot_that_is_moved_runs_once_at_its_new_time(site: Site) {
    let (store, calls, _) = begin(&site, retrying("a", &[Step::Fail])).await;
    calls.waiting(&store, "a").await;
    let later = now() + ms(300);
    let moved = steps("a", Schedule::once(later), &[Step::Succeed]);
    store.upsert(moved).await.unwrap();
    let last = finished(&store, "a").await.pop().unwrap();
    assert!(last.slot == later && last.started_at >= later);
    assert_eq!(calls.attempts("a"), [(1, 1), (2, 1)]);
}

async fn a_one_shot_that_is_moved_during_an_attempt_is_not_retried(site: Site) {
    let job = retrying("a", &[on_stop(Step::Fail)]);
    let (store, calls, worker) = begin(&site, job).await;
    calls.reach("a", 1).await;
    let later = now() + HOUR;
    let moved = steps("a", Schedule::once(later), &[Step::Succeed]);
    store
        .upsert(moved.retry(Retry::fixed(ms(1))))
        .await
        .unwrap();
    worker.shutdown().await;
    let a = status(&store, "a").await;
    assert_eq!((a.state, a.next_run), (State::Idle, Some(later)));
    assert!(!store.retry("a").await.unwrap());
}

async fn a_failed_one_shot_that_is_moved_cannot_be_retried(site: Site) {
    let (store, ..) = begin(&site, retrying("a", &[Step::GiveUp])).await;
    finished(&store, "a").await;
    let moved = steps("a", Schedule::after(HOUR), &[Step::Succeed]);
    store.upsert(moved).await.unwrap();
    assert!(!store.retry("a").await.unwrap());
    assert!(!status(&store, "a").await.has_failed);
}

async fn new_arguments_go_to_the_next_attempt(site: Site) {
    let (store, calls, _) = begin(&site, retrying("a", &[Step::Fail])).await;
    calls.waiting(&store, "a").await;
    let retry_at = status(&store, "a").await.next_run;
    store.upsert(retrying("a", &[Step::Succeed])).await.unwrap();
    assert_eq!(status(&store, "a").await.next_run, retry_at);
    store.retry("a").await.unwrap();
    assert_eq!(outcomes(&store, "a").await[1], Outcome::Succeeded);
    assert_eq!(calls.attempts("a"), [(1, 1), (1, 2)]);
}

async fn open_at(site: &Site, time: &str) -> (Store, WallClock) {
    let clock = WallClock::starting_at(time.parse::<Timestamp>().unwrap());
    let store = Store::builder().wall_clock(clock.clone()).open(&site.url);
    (store.await.unwrap(), clock)
}

fn nightly(name: &str, zone: &str) -> StoredJob {
    let schedule = Schedule::cron(&format!("TZ={zone} 0 4 * * *")).unwrap();
    steps(name, schedule, &[Step::Succeed])
}

async fn next_run(store: &Store, name: &str) -> String {
    status(store, name).await.next_run.unwrap().to_string()
}

async fn an_overdue_slot_outlives_a_change_of_zone(site: Site) {
    let policies = [
        ("all", Missed::RunAll, 1),
        ("once", Missed::RunOnce, 1),
        ("none", Missed::SkipAfter(HOUR), 0),
    ];
    let (earlier, _) = open_at(&site, "2030-01-01T00:00Z").await;
    let (store, _) = open_at(&site, "2030-01-03T12:00Z").await;
    for (name, missed, _) in policies {
        earlier
            .upsert(nightly(name, "UTC").missed(missed))
            .await
            .unwrap();
        for zone in ["America/Lima", "Asia/Tokyo"] {
            store
                .upsert(nightly(name, zone).missed(missed))
                .await
                .unwrap();
        }
    }
    let calls = Calls::default();
    calls.start(&store).await;
    for (name, _, runs) in policies {
        until(async || status(&store, name).await.state == State::Idle).await;
        let job = status(&store, name).await;
        assert_eq!((job.runs, job.skipped), (runs, 3 - runs));
        assert_eq!(next_run(&store, name).await, "2030-01-03T19:00:00Z");
    }
    let slot = store.runs("all", 9).await.unwrap()[0].slot;
    assert_eq!(slot.to_string(), "2030-01-03T04:00:00Z");
}

async fn a_new_start_adds_no_slot_in_the_past(site: Site) {
    let (store, start) = (site.open().await, now() - 10 * DAY - HOUR);
    let daily = job("a", Schedule::every(DAY));
    store.upsert(daily.clone()).await.unwrap();
    store.upsert(daily.start_at(start)).await.unwrap();
    let a = status(&store, "a").await;
    assert_eq!((a.next_run, a.skipped), (Some(start + 11 * DAY), 0));
}

async fn a_job_that_is_made_after_its_until_never_runs(site: Site) {
    let start = now() - 1000 * DAY;
    let job = steps("a", Schedule::every(DAY), &[Step::Succeed]);
    let (store, ..) = begin(&site, job.start_at(start).until(start + 200 * DAY)).await;
    assert_eq!(finished(&store, "a").await, []);
}

async fn jobs_follow_a_clock_that_is_corrected(site: Site) {
    let (ahead, _) = open_at(&site, "2031-01-01T00:00Z").await;
    let (right, _) = open_at(&site, "2030-01-01T00:00Z").await;
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    let succeeding = |name, schedule| steps(name, schedule, &[Step::Succeed]);
    let grid = succeeding("grid", Schedule::every(DAY)).start_at(time("2020-01-01T06:00Z"));
    let jobs = [
        (nightly("cron", "UTC"), "2030-01-01T04:00Z"),
        (
            succeeding("every", Schedule::every(HOUR)),
            "2030-01-01T01:00Z",
        ),
        (
            succeeding("delay", Schedule::fixed_delay(HOUR)),
            "2030-01-01T01:00Z",
        ),
        (
            succeeding("after", Schedule::after(HOUR)),
            "2030-01-01T01:00Z",
        ),
        (grid, "2030-01-01T06:00Z"),
        (retrying("retry", &[Step::Fail]), "2030-01-02T00:00Z"),
        // This time is the user's own.
        (
            succeeding("once", Schedule::once(time("2031-06-01T00:00Z"))),
            "2031-06-01T00:00Z",
        ),
    ];
    for (job, _) in &jobs {
        ahead.upsert(job.clone()).await.unwrap();
    }
    let calls = Calls::default();
    let worker = calls.start(&ahead).await;
    calls.waiting(&ahead, "retry").await;
    calls.reach("grid", 1).await;
    worker.shutdown().await;

    calls.start(&right).await;
    for (job, expected) in jobs {
        let expected = time(expected)..time(expected) + HOUR / 4;
        let is_right =
            async || expected.contains(&status(&right, job.name()).await.next_run.unwrap());
        until(is_right).await;
    }
}

async fn a_stored_run_is_not_listed_among_the_schedulers_jobs(site: Site) {
    let (store, calls, scheduler) = (site.open().await, Calls::default(), Scheduler::new(1));
    store.upsert(retrying("a", &[Step::Hang])).await.unwrap();
    calls.start_on(&store, &scheduler).await;
    calls.reach("a", 1).await;
    assert!(scheduler.jobs().is_empty());
    assert_eq!(scheduler.stats().running, 1);
}
