//! Names, and steering a job or the whole scheduler.

use std::sync::{Arc, OnceLock};

use tickwheel::{Overlap, Retry, Schedule, ScheduleHandle, Scheduler, State};

use crate::support::*;

/// A job named "job" whose runs record `tag` and take `length` seconds.
fn named(
    scheduler: &Scheduler,
    log: &Log<char>,
    tag: char,
    period: u64,
    length: u64,
) -> ScheduleHandle {
    let job = scheduler.job(Schedule::every(secs(period))).name("job");
    job.spawn_with(log.clone(), move |log, _| log.slow_job(tag, secs(length)))
}

#[tokio::test(start_paused = true)]
async fn the_same_name_five_times_is_one_job() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let jobs = ['a', 'b', 'c', 'd', 'e'].map(|tag| named(&scheduler, &log, tag, 10, 0));
    assert_eq!(
        jobs.each_ref().map(|job| job.is_finished()),
        [true, true, true, true, false]
    );
    jobs[0].abort();
    jobs[1].run_now();
    log.past(20).await;
    assert_eq!(log.entries(), [(10, 'e'), (20, 'e')]);
    assert_eq!(
        (
            scheduler.jobs().len(),
            scheduler.get("job").unwrap().status().runs
        ),
        (1, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn replacements_wait_for_the_run_in_flight() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let old = named(&scheduler, &log, 'a', 10, 15);
    log.until(11).await;
    named(&scheduler, &log, 'b', 1, 0);
    log.until(14).await;
    assert!(scheduler.remove("job"));
    named(&scheduler, &log, 'c', 7, 0);
    assert_eq!((old.is_finished(), scheduler.jobs().len()), (false, 1));
    log.past(28).await;
    assert_eq!(log.entries(), [(10, 'a'), (25, 'c'), (28, 'c')]);
    assert!(old.is_finished());
}

#[tokio::test(start_paused = true)]
async fn the_new_handle_controls_the_replaced_run_too() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let old = named(&scheduler, &log, 'a', 10, 1000);
    log.until(11).await;
    named(&scheduler, &log, 'b', 1, 0).abort();
    old.finished().await;
    assert_eq!(
        (log.start.elapsed(), scheduler.stats().aborted),
        (secs(11), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn remove_cancels_by_name() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let job = named(&scheduler, &log, 'a', 10, 5);
    log.until(11).await;
    assert!(!scheduler.remove("other") && scheduler.get("other").is_none());
    assert!(scheduler.remove("job") && !scheduler.remove("job") && scheduler.get("job").is_none());
    job.finished().await;
    assert_eq!(
        (log.start.elapsed(), scheduler.stats().succeeded),
        (secs(15), 1)
    );
    assert!(scheduler.jobs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_after_cancel_in_any_state() {
    for (second, due) in [(5, false), (10, true), (15, false)] {
        let (scheduler, log, drops) = (Scheduler::new(1), Log::new(), Counter::default());
        scheduler.spawn(sleep(secs(20)));
        let state = (log.clone(), Arc::new(drops.on_drop()));
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .spawn_with(state, |(log, _), _| log.job(()));
        settle().await;
        if due {
            advance(secs(second)).await
        } else {
            log.until(second).await
        }
        assert_eq!(job.status().state == State::Queued, second >= 10);
        job.cancel();
        assert_eq!((job.is_finished(), drops.get()), (true, 1));
        job.run_now();
        job.reschedule(Schedule::every(secs(1)));
        log.until(99).await;
        assert_eq!((log.times().len(), job.status().skipped), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_can_use_its_own_handle() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let own = Arc::new(OnceLock::<ScheduleHandle>::new());
    let job = scheduler.job(Schedule::every(secs(1)));
    let job = job.spawn_with((own.clone(), log.clone()), |(own, log), run| {
        let own = own.get().unwrap();
        if own.status().runs == 2 {
            own.cancel();
        }
        log.job(run.is_stopping())
    });
    own.set(job.clone()).unwrap();
    job.finished().await;
    assert_eq!(log.entries(), [(1, false), (2, true)]);
}

#[tokio::test(start_paused = true)]
async fn cancel_asks_a_run_to_stop_and_abort_drops_it() {
    for abort in [false, true] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = scheduler.job(Schedule::every(secs(1)));
        let job = job.spawn_with(log.clone(), |log, run| async move {
            run.stopping().await;
            log.slow_job((), secs(2)).await;
        });
        log.until(5).await;
        if abort {
            drop(job.clone().abort_on_drop())
        } else {
            job.cancel()
        }
        job.finished().await;
        let expected = if abort {
            (vec![], secs(5))
        } else {
            (vec![5], secs(7))
        };
        assert_eq!((log.seconds(), log.start.elapsed()), expected);
    }
}

/// Pauses or resumes one job, or else the scheduler.
fn set_paused(whole: bool, scheduler: &Scheduler, jobs: &[&ScheduleHandle], paused: bool) {
    match (whole, paused) {
        (true, true) => scheduler.pause(),
        (true, false) => scheduler.resume(),
        (false, true) => jobs.iter().for_each(|job| job.pause()),
        (false, false) => jobs.iter().for_each(|job| job.resume()),
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_drops_slots_but_keeps_one_shots_and_retries() {
    for whole in [false, true] {
        let scheduler = Scheduler::new(9);
        let logs: [Log; 4] = std::array::from_fn(|_| Log::new());
        let at = |second| logs[0].start + secs(second);
        let every = scheduler.spawn_every(secs(10), logs[0].runs(0));
        let delay = scheduler
            .job(Schedule::fixed_delay(secs(10)))
            .spawn(logs[1].runs(4));
        let once = scheduler.job(Schedule::once(at(20))).spawn(logs[2].runs(0));
        let retried = scheduler
            .job(Schedule::once(at(10)))
            .retry(Retry::fixed(secs(5)).attempts(2));
        let retried = retried.spawn_with(logs[3].clone(), |log, _| async move {
            log.push(());
            Err::<(), _>("down")
        });
        let jobs = [&every, &delay, &once, &retried];

        logs[0].until(12).await;
        set_paused(whole, &scheduler, &jobs, true);
        logs[0].until(45).await;
        scheduler.idle().await;
        for status in jobs.map(ScheduleHandle::status) {
            assert_eq!((status.state, status.next_run), (State::Paused, None));
        }
        set_paused(whole, &scheduler, &jobs, false);
        logs[0].until(56).await;
        assert_eq!(
            logs.map(|log| log.seconds()),
            [&[10, 50][..], &[10, 55], &[45], &[10, 45]]
        );
        assert_eq!(every.status().skipped, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_a_run_that_is_already_queued() {
    for whole in [false, true] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        scheduler.spawn(sleep(secs(10)));
        let once = scheduler
            .job(Schedule::once(log.start + secs(1)))
            .spawn(log.runs(0));
        let extra = scheduler
            .job(Schedule::every(DAY))
            .immediately()
            .spawn(log.runs(0));
        log.until(5).await;
        set_paused(whole, &scheduler, &[&once, &extra], true);
        log.until(20).await;
        set_paused(whole, &scheduler, &[&once, &extra], false);
        log.until(30).await;
        assert_eq!(log.seconds(), [20, 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_scheduler_holds_plain_and_new_jobs_and_keeps_single_pauses() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let single = named(&scheduler, &log, 's', 1, 0);
    single.pause();
    scheduler.spawn_after(secs(3), log.job('a'));
    scheduler.pause();
    scheduler.spawn(log.job('b'));
    scheduler
        .job(Schedule::every(secs(4)))
        .spawn_with(log.clone(), |log, _| log.job('c'));
    log.until(9).await;
    scheduler.resume();
    log.past(12).await;
    assert_eq!(log.entries(), [(9, 'b'), (9, 'a'), (12, 'c')]);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_paused_scheduler_leaves_no_handle_hanging() {
    let scheduler = Scheduler::new(1);
    scheduler.pause();
    let job = scheduler.spawn(async { 1 });
    drop(scheduler);
    assert_eq!(job.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_stays_paused_through_reschedule_and_replacement() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = named(&scheduler, &log, 'a', 10, 0);
    job.pause();
    job.reschedule(Schedule::every(secs(1)));
    log.until(5).await;
    let job = named(&scheduler, &log, 'b', 4, 0);
    job.run_now();
    log.until(14).await;
    job.resume();
    log.past(17).await;
    assert_eq!(log.entries(), [(14, 'b'), (17, 'b')]);
}

#[tokio::test(start_paused = true)]
async fn run_now_obeys_the_overlap_policy_and_leaves_the_grid() {
    let cases: [(_, &[u64]); 4] = [
        (Overlap::Wait, &[3, 10, 14, 20]),
        (Overlap::Skip, &[3, 10, 20]),
        (Overlap::Allow, &[3, 10, 11, 20]),
        (Overlap::Replace, &[3, 10, 11, 20]),
    ];
    for (overlap, expected) in cases {
        let (scheduler, log) = (Scheduler::new(9), Log::new());
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .overlap(overlap)
            .spawn(log.runs(4));
        for second in [3, 11] {
            log.until(second).await;
            job.run_now();
        }
        log.until(21).await;
        assert_eq!(log.seconds(), expected, "{overlap:?}");
        job.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn reschedule_counts_from_now_and_keeps_the_run_and_the_options() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .start_at(log.start + secs(2))
        .times(4);
    let job = job.spawn(log.runs(2));
    log.until(3).await;
    job.reschedule(Schedule::every(secs(4)));
    log.until(12).await;
    job.reschedule(Schedule::fixed_delay(secs(20)));
    job.finished().await;
    assert_eq!(log.seconds(), [2, 7, 11, 33]);
    assert_eq!(job.status().schedule.to_string(), "delay 20s");
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_keeps_a_run_that_waits_for_a_permit() {
    for whole in [false, true] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        scheduler.spawn(sleep(secs(110)));
        let job = scheduler.spawn_every(secs(100), log.runs(0));
        log.until(105).await;
        set_paused(whole, &scheduler, &[&job], true);
        set_paused(whole, &scheduler, &[&job], false);
        log.until(120).await;
        assert_eq!(log.seconds(), [110]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_does_not_bring_back_a_slot_from_before_a_reschedule() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler.spawn(sleep(secs(20)));
    let job = scheduler.spawn_every(secs(10), log.runs(0));
    log.until(15).await;
    job.reschedule(Schedule::once(log.start + secs(1000)));
    job.pause();
    log.until(30).await;
    job.resume();
    job.finished().await;
    assert_eq!((log.seconds(), job.status().skipped), (vec![1000], 1));
}

#[tokio::test(start_paused = true)]
async fn a_name_stays_paused_while_its_old_job_holds_a_retry() {
    let (scheduler, log) = (Scheduler::new(9), Log::new());
    let job = || scheduler.job(Schedule::every(secs(10))).name("job");
    let old = job()
        .retry(Retry::fixed(secs(5)).attempts(2))
        .spawn(|| async { Err::<(), _>("down") });
    log.until(11).await;
    old.pause();
    log.until(20).await;
    job().times(0).spawn(|| async {});
    let new = named(&scheduler, &log, 'a', 10, 0);
    assert_eq!(new.status().state, State::Paused);
    new.resume();
    log.past(30).await;
    assert_eq!((log.entries(), old.is_finished()), (vec![(30, 'a')], true));
}
