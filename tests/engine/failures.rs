//! How a run ends in memory, and what edits do to it.

use std::io;
use std::time::SystemTime;

use anyhow::Context;
use futures::{FutureExt, StreamExt};
use tickwheel::{
    Event, Missed, Outcome, Overlap, Permanent, Retry, Run, Schedule, ScheduleHandle, Scheduler,
    Snooze, State,
};
use tokio::time::Instant;

use crate::support::*;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a job returns, given the number of its calls so far.
type Behaviour = fn(usize) -> Result<(), BoxError>;

/// What tells one attempt from another.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    tag: &'static str,
    key: String,
    slot: Instant,
    number: u64,
    attempt: u32,
}

impl Log<Seen> {
    /// Spawns a job that takes `length`, and then returns what `result` makes of the calls so far.
    fn spawn(
        &self,
        job: tickwheel::JobBuilder<'_>,
        tag: &'static str,
        length: u64,
        result: Behaviour,
    ) -> ScheduleHandle {
        job.spawn_with(self.clone(), move |log, run: Run| async move {
            let seen = Seen {
                tag,
                key: run.idempotency_key(),
                slot: run.slot_instant(),
                number: run.number(),
                attempt: run.attempt(),
            };
            let calls = log.values().len() + 1;
            log.slow_job(seen, secs(length)).await;
            result(calls)
        })
    }

    fn each<T>(&self, part: impl Fn(Seen) -> T) -> Vec<T> {
        self.values().into_iter().map(part).collect()
    }

    fn slots(&self) -> Vec<u64> {
        self.each(|seen| (seen.slot - self.start).as_secs())
    }

    /// For each attempt, the position of the first one with its key.
    fn keys(&self) -> Vec<usize> {
        let keys = self.each(|seen| seen.key);
        self.each(|seen| keys.iter().position(|key| *key == seen.key).unwrap())
    }

    fn at(&self, second: u64) -> Schedule {
        Schedule::once(self.start + secs(second))
    }
}

fn succeeds(_: usize) -> Result<(), BoxError> {
    Ok(())
}

fn fails_once(calls: usize) -> Result<(), BoxError> {
    match calls {
        1 => Err("not yet".into()),
        _ => Ok(()),
    }
}

fn snoozes_once(calls: usize) -> Result<(), BoxError> {
    match calls {
        1 => Err(Snooze::new(secs(100)).into()),
        _ => Ok(()),
    }
}

const AFTER_100: Retry = Retry::fixed(secs(100));

#[derive(Debug, thiserror::Error)]
enum AppError<E: std::error::Error + 'static> {
    #[error(transparent)]
    Transparent(E),
    #[error("billing")]
    Source(#[source] E),
}

/// `error` as applications pass it up.
fn wrapped<E: std::error::Error + Send + Sync + 'static>(error: fn() -> E) -> Vec<BoxError> {
    let deep = (0..40).fold(anyhow::Error::new(error()), |error, n| error.context(n));
    vec![
        error().into(),
        Box::new(Box::new(error())),
        anyhow::Error::new(error()).into(),
        Err::<(), _>(error()).context("billing").unwrap_err().into(),
        anyhow::Error::from_boxed(error().into()).into(),
        deep.into(),
        io::Error::other(error()).into(),
        AppError::Transparent(error()).into(),
        anyhow::Error::new(AppError::Source(error())).into(),
    ]
}

/// When the attempts of a job start whose first returns `error`.
async fn starts_after(error: BoxError) -> Vec<u64> {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let (mut error, seen) = (Some(error), log.clone());
    let job = scheduler.job(Schedule::after(secs(0))).retry(AFTER_100);
    let job = job.spawn(move || {
        seen.push(());
        std::future::ready(error.take().map_or(Ok(()), Err))
    });
    job.finished().await;
    log.seconds()
}

#[tokio::test(start_paused = true)]
async fn permanent_and_snooze_are_found_however_they_are_wrapped() {
    for error in wrapped(|| Permanent::new("declined")) {
        assert_eq!(starts_after(error).await, [0]);
    }
    for error in wrapped(|| Snooze::new(secs(7))) {
        assert_eq!(starts_after(error).await, [0, 7]);
    }
    for error in wrapped(|| io::Error::other("plain")) {
        assert_eq!(starts_after(error).await, [0, 100]);
    }
    let both = Permanent::new(Snooze::new(secs(7)));
    assert_eq!(starts_after(both.into()).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_is_a_failure_with_its_own_text() {
    let scheduler = Scheduler::new(1);
    let mut events = scheduler.events();
    let job = scheduler.job(Schedule::every(secs(10))).times(2);
    let job = job
        .retry(AFTER_100)
        .spawn_blocking(|| Err::<(), _>(Permanent::new("declined")).context("charge"));
    job.finished().await;
    let status = job.status();
    assert_eq!((status.runs, status.failures), (2, 2));
    assert_eq!(status.last_error.unwrap(), "failed: charge: declined");
    let failed = Outcome::Failed("charge: declined".into());
    let ended = events.by_ref().skip(1).next().await;
    assert!(matches!(ended, Some(Event::Ended { outcome, .. }) if outcome == failed));
}

#[tokio::test(start_paused = true)]
async fn a_snooze_is_the_same_attempt_later_and_no_failure() {
    let (printed, _guard) = Printed::capture();
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = log.spawn(scheduler.job(log.at(5)), "", 0, |calls| match calls {
        ..=3 => Err(Snooze::new(secs(30)).into()),
        _ => Ok(()),
    });
    log.past(5).await;
    assert_eq!(job.status().state, State::Queued);
    // The only permit is free.
    scheduler.spawn(async {}).await.unwrap();
    job.finished().await;
    assert_eq!(log.seconds(), [5, 35, 65, 95]);
    assert!(log.values().iter().all(|seen| *seen == log.values()[0]));
    let status = job.status();
    assert_eq!((status.runs, status.failures), (1, 0));
    assert_eq!((status.last_error, scheduler.stats().failed), (None, 0));
    assert_eq!(printed.text(), "");
}

#[tokio::test(start_paused = true)]
async fn snoozes_use_none_of_the_retries() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.job(log.at(0)).retry(AFTER_100.attempts(2));
    let job = log.spawn(job, "", 0, |calls| match calls {
        3 | 6 => Err("no".into()),
        _ => Err(Snooze::new(secs(1)).into()),
    });
    job.finished().await;
    assert_eq!(log.each(|seen| seen.attempt), [1, 1, 1, 2, 2, 2]);
    assert_eq!(job.status().failures, 1);
}

#[tokio::test(start_paused = true)]
async fn a_snooze_of_zero_cannot_spin_and_a_huge_one_waits() {
    let (scheduler, eager, patient) = (Scheduler::new(1), Log::new(), Log::new());
    eager.spawn(scheduler.job(eager.at(0)), "", 0, |_| {
        Err(Snooze::new(secs(0)).into())
    });
    patient.spawn(scheduler.job(patient.at(0)), "", 0, |_| {
        Err(Snooze::new(std::time::Duration::MAX).into())
    });
    sleep(ms(995)).await;
    assert_eq!((eager.values().len(), patient.values().len()), (100, 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_removed_stays_removed_whenever_it_snoozes() {
    for removed_at in [2, 50] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = log.spawn(scheduler.job(log.at(0)).name("a"), "", 5, snoozes_once);
        log.until(removed_at).await;
        assert!(scheduler.remove("a"));
        log.past(200).await;
        assert!(job.is_finished());
        assert_eq!((log.seconds(), job.status().failures), (vec![0], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn run_now_ends_the_wait_for_a_retry_or_a_snooze() {
    for result in [fails_once, snoozes_once] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = log.spawn(scheduler.job(log.at(0)).retry(AFTER_100), "", 0, result);
        log.until(10).await;
        job.run_now();
        job.run_now();
        job.finished().await;
        assert_eq!((log.seconds(), log.keys()), (vec![0, 10], vec![0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_asked_for_in_a_pause_waits_for_its_end() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = log.spawn(scheduler.job(log.at(0)), "", 0, snoozes_once);
    log.until(10).await;
    job.pause();
    assert!(job.retry());
    log.until(20).await;
    job.resume();
    job.finished().await;
    assert_eq!(log.seconds(), [0, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_of_a_recurring_job_is_retried_under_its_key() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.job(Schedule::every(secs(100)));
    let job = log.spawn(job, "", 1, fails_once);
    assert!(!job.retry());
    log.until(110).await;
    assert_eq!(job.status().failures, 1);
    assert!(job.retry());
    log.past(110).await;
    assert!(!job.retry());
    log.past(201).await;
    assert!(!job.retry());
    assert_eq!(log.seconds(), [100, 110, 200]);
    assert_eq!(
        (log.keys(), log.slots()),
        (vec![0, 0, 2], vec![100, 100, 200])
    );
    let numbers = log.each(|seen| (seen.number, seen.attempt));
    assert_eq!(numbers, [(1, 1), (1, 2), (2, 1)]);
    assert_eq!(job.status().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn an_aborted_run_is_not_repeated_and_the_schedule_goes_on() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.job(Schedule::every(secs(100)));
    let job = log.spawn(job.retry(Retry::fixed(secs(1))), "", 50, succeeds);
    assert!(!job.abort_run());
    log.until(110).await;
    assert!(job.abort_run());
    log.until(120).await;
    assert_eq!((job.status().failures, scheduler.stats().aborted), (1, 1));
    assert!(job.retry());
    log.past(200).await;
    assert_eq!(
        (log.seconds(), log.keys()),
        (vec![100, 120, 200], vec![0, 0, 2])
    );
}

type Edit = fn(&Scheduler, &Log<Seen>, Schedule, u64, Behaviour);

/// Gives the job `a` a schedule in each of the two ways.
const EDITS: [Edit; 2] = [
    |scheduler, _, schedule, _, _| scheduler.get("a").unwrap().reschedule(schedule),
    |scheduler, log, schedule, length, result| {
        let job = scheduler.job(schedule).name("a").retry(AFTER_100);
        log.spawn(job, "new", length, result);
    },
];

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_is_moved_runs_once_at_its_new_time() {
    for edit in EDITS {
        // While its attempt runs, and while it waits.
        for (moved_at, result) in [
            (2, fails_once as fn(_) -> _),
            (10, fails_once),
            (10, snoozes_once),
        ] {
            let (scheduler, log) = (Scheduler::new(1), Log::new());
            let job = scheduler.job(log.at(0)).name("a").retry(AFTER_100);
            log.spawn(job, "old", 5, result);
            log.until(moved_at).await;
            edit(&scheduler, &log, log.at(500), 5, result);
            log.past(1000).await;
            assert_eq!((log.seconds(), log.keys()), (vec![0, 500], vec![0, 1]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_is_moved_while_it_waits_for_a_permit_runs_once() {
    for edit in EDITS {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        scheduler.spawn(sleep(secs(20)));
        let job = log.spawn(scheduler.job(log.at(5)).name("a"), "old", 0, succeeds);
        log.until(10).await;
        assert_eq!(job.status().state, State::Queued);
        edit(&scheduler, &log, log.at(500), 0, succeeds);
        log.past(1000).await;
        assert_eq!(log.seconds(), [500]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_that_keeps_its_time_keeps_its_run() {
    for (edit, tag) in EDITS.into_iter().zip(["old", "new"]) {
        for edited_at in [2, 10] {
            let (scheduler, log) = (Scheduler::new(1), Log::new());
            let job = scheduler.job(log.at(0)).name("a").retry(AFTER_100);
            log.spawn(job, "old", 5, fails_once);
            log.until(edited_at).await;
            edit(&scheduler, &log, log.at(0), 5, fails_once);
            edit(&scheduler, &log, log.at(0), 5, fails_once);
            log.past(1000).await;
            assert_eq!((log.seconds(), log.keys()), (vec![0, 105], vec![0, 0]));
            assert_eq!(
                log.each(|seen| (seen.tag, seen.attempt)),
                [("old", 1), (tag, 2)]
            );
            assert!(scheduler.jobs().is_empty());
        }
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        log.spawn(scheduler.job(log.at(0)).name("a"), "old", 5, succeeds);
        log.until(2).await;
        edit(&scheduler, &log, log.at(0), 5, succeeds);
        log.past(1000).await;
        assert_eq!(log.seconds(), [0]);
        assert!(scheduler.jobs().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn slots_that_were_due_outlive_a_new_schedule() {
    for edit in EDITS {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = scheduler.job(Schedule::every(secs(10))).name("a");
        log.spawn(job.missed(Missed::RunAll), "old", 38, succeeds);
        // The slots 20, 30 and 40 wait for the first run.
        log.until(45).await;
        edit(&scheduler, &log, Schedule::every(secs(1000)), 38, succeeds);
        log.past(1045).await;
        assert_eq!(
            (log.seconds(), log.slots()),
            (vec![10, 48, 1045], vec![10, 40, 1045])
        );
        assert_eq!(scheduler.get("a").unwrap().status().skipped, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn the_missed_policy_still_judges_a_slot_that_was_kept() {
    for (missed, slots, skipped) in [
        (Missed::SkipAfter(secs(5)), vec![10, 75], 2),
        (Missed::RunOnce, vec![10, 75], 2),
        (Missed::RunAll, vec![10, 20], 0),
    ] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = scheduler.job(Schedule::every(secs(10))).missed(missed);
        let job = log.spawn(job, "", 67, succeeds);
        log.until(25).await;
        job.reschedule(Schedule::every(secs(25)));
        log.past(77).await;
        assert_eq!((log.slots(), job.status().skipped), (slots, skipped));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_schedule_adds_no_slot_in_the_past() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    log.spawn(
        scheduler.job(Schedule::every(DAY)).name("a"),
        "",
        0,
        succeeds,
    );
    log.until(95).await;
    let job = scheduler.job(Schedule::every(secs(30))).name("a");
    log.spawn(
        job.start_at(log.start).missed(Missed::RunAll),
        "",
        0,
        succeeds,
    );
    log.past(150).await;
    assert_eq!(log.seconds(), [120, 150]);
}

#[tokio::test(start_paused = true)]
async fn declaring_a_job_again_keeps_its_next_slot() {
    for schedule in [Schedule::every, Schedule::fixed_delay] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        for tens_of_minutes in 0..36 {
            log.until(600 * tens_of_minutes).await;
            let job = scheduler.job(schedule(secs(900))).name("a");
            log.spawn(job, "", 0, succeeds);
        }
        log.past(6 * 3600).await;
        assert_eq!(log.seconds(), Vec::from_iter((1..=24).map(|n| n * 900)));
    }
}

#[tokio::test(start_paused = true)]
async fn declaring_again_keeps_the_jitter_and_the_end_of_a_fixed_delay() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let jittered = || scheduler.job(Schedule::every(DAY)).name("j").jitter(DAY);
    let next_run = |job: ScheduleHandle| job.status().next_run.unwrap();
    let first = next_run(jittered().spawn(|| async {}));
    assert_eq!(next_run(jittered().spawn(|| async {})), first);

    let delayed = || scheduler.job(Schedule::fixed_delay(secs(10))).name("d");
    log.spawn(delayed(), "", 30, succeeds);
    log.until(15).await;
    log.spawn(delayed(), "", 30, succeeds);
    log.past(50).await;
    assert_eq!(log.seconds(), [10, 50]);
}

#[tokio::test(start_paused = true)]
async fn reschedule_counts_from_now_even_if_nothing_changed() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.spawn_every(secs(10), log.runs(0));
    log.until(7).await;
    job.reschedule(Schedule::every(secs(10)));
    log.past(20).await;
    assert_eq!(log.seconds(), [17]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_made_after_its_until_never_runs() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let start = SystemTime::now() - 3 * YEAR;
    for schedule in [
        Schedule::every(DAY),
        Schedule::fixed_delay(DAY),
        Schedule::once(start),
    ] {
        let job = scheduler.job(schedule).start_at(start).until(start + YEAR);
        job.immediately().spawn(log.runs(0)).finished().await;
    }
    assert!(log.values().is_empty());
}

#[tokio::test(start_paused = true)]
async fn jitter_never_carries_a_start_past_until() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    for _ in 0..100 {
        for schedule in [Schedule::every(secs(100)), Schedule::after(secs(100))] {
            let job = scheduler.job(schedule).jitter(secs(100));
            job.until(log.start + secs(110)).spawn(log.runs(0));
        }
    }
    log.past(300).await;
    let times = log.times();
    assert_eq!(times.len(), 200);
    assert!(times[0] < secs(103) && secs(107) < times[199] && times[199] <= secs(110));
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_its_own_state_through_panics_and_timeouts() {
    let (scheduler, log) = (Scheduler::new(4), Log::new());
    let (dropped, seen) = (Counter::default(), log.clone());
    let job = scheduler.job(Schedule::every(secs(1))).times(4);
    let job = job.overlap(Overlap::Allow).timeout(ms(1500));
    let job = job.spawn_mut((0, dropped.on_drop()), move |mut state, run| {
        let seen = seen.clone();
        async move {
            state.0 += 1;
            seen.push(state.0);
            match run.number() {
                1 => panic!("on purpose"),
                2 => sleep(DAY).await,
                _ => {}
            }
        }
    });
    job.finished().await;
    assert_eq!(log.values(), [1, 2, 3, 4]);
    assert_eq!(log.times(), [ms(1000), ms(2000), ms(3500), ms(4000)]);
    assert_eq!(dropped.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_error_is_logged_only_if_the_job_has_a_schedule() {
    let (printed, _guard) = Printed::capture();
    let scheduler = Scheduler::new(1);
    let plain = scheduler.spawn_after(secs(1), async { Err::<(), _>("plain") });
    let scheduled = scheduler.job(Schedule::after(secs(1)));
    let scheduled = scheduled.spawn(|| async { Err::<(), _>("scheduled") });
    scheduled.finished().await;
    assert_eq!(plain.now_or_never().unwrap().unwrap(), Err("plain"));
    printed.assert_has("scheduled");
    assert!(!printed.text().contains("plain"));
}
