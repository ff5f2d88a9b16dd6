//! Overlap, missed slots, timeouts, retries and blocking jobs.

use std::future::pending;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use tickwheel::{Missed, Overlap, Retry, Schedule, Scheduler, State};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn overlap_with_a_period_of_10_and_runs_of_15() {
    let cases: [(_, &[u64], &[u64], _); 4] = [
        (Overlap::Wait, &[0, 15, 30], &[15, 30], 1),
        (Overlap::Skip, &[0, 20, 40], &[15, 35], 2),
        (Overlap::Allow, &[0, 10, 20, 30, 40], &[15, 25, 35], 0),
        (Overlap::Replace, &[0, 10, 20, 30, 40], &[10, 20, 30, 40], 0),
    ];
    for (overlap, expected_starts, expected_ends, skipped) in cases {
        let (scheduler, starts, ends) = (Scheduler::new(9), Log::new(), Log::new());
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .start_at(starts.start)
            .overlap(overlap);
        let job = job.spawn_with((starts.clone(), ends.clone()), |(starts, ends), _| {
            holding(OnDrop(move || ends.push(())), starts.slow_job((), secs(15)))
        });
        starts.until(41).await;
        assert_eq!(starts.seconds(), expected_starts, "{overlap:?}");
        assert_eq!(ends.seconds(), expected_ends, "{overlap:?}");
        assert_eq!(
            (job.status().skipped, job.status().failures),
            (skipped, 0),
            "{overlap:?}"
        );
        job.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_in_flight_while_it_waits_for_a_permit_or_a_retry() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler.spawn(sleep(secs(25)));
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .overlap(Overlap::Skip);
    let job = job
        .retry(Retry::fixed(secs(18)))
        .spawn_with(log.clone(), |log, run| async move {
            log.push((run.number(), run.attempt()));
            if run.attempt() == 1 {
                Err("again")
            } else {
                Ok(())
            }
        });
    log.past(50).await;
    assert_eq!(log.entries(), [(25, (1, 1)), (43, (1, 2)), (50, (2, 1))]);
    assert_eq!(job.status().skipped, 3);
}

#[tokio::test(start_paused = true)]
async fn replace_also_ends_a_run_that_is_backing_off() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .overlap(Overlap::Replace);
    job.retry(Retry::fixed(secs(7)))
        .spawn_with(log.clone(), |log, run| async move {
            log.push(run.number());
            Err::<(), _>("again")
        });
    log.past(30).await;
    assert_eq!(log.entries(), [(10, 1), (17, 1), (20, 2), (27, 2), (30, 3)]);
}

#[tokio::test(start_paused = true)]
async fn no_policy_lets_a_backlog_grow() {
    for overlap in [
        Overlap::Wait,
        Overlap::Skip,
        Overlap::Allow,
        Overlap::Replace,
    ] {
        let scheduler = Scheduler::new(1);
        scheduler.spawn(pending::<()>());
        let job = scheduler
            .job(Schedule::every(secs(1)))
            .overlap(overlap)
            .missed(Missed::RunAll);
        let job = job.spawn(|| async {});
        sleep(secs(1000)).await;
        (0..1000).for_each(|_| job.run_now());
        assert_eq!(scheduler.stats().queued, 1, "{overlap:?}");
        job.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn missed_slots_after_a_stall_of_45_with_a_period_of_10() {
    let cases: [(_, &[(u64, u64)], _); 4] = [
        (Missed::RunOnce, &[(45, 40), (50, 50)], 3),
        (
            Missed::RunAll,
            &[(45, 10), (45, 20), (45, 30), (45, 40), (50, 50)],
            0,
        ),
        (
            Missed::SkipAfter(secs(15)),
            &[(45, 30), (45, 40), (50, 50)],
            2,
        ),
        (Missed::SkipAfter(Duration::ZERO), &[(50, 50)], 4),
    ];
    for overlap in [
        Overlap::Wait,
        Overlap::Skip,
        Overlap::Allow,
        Overlap::Replace,
    ] {
        for (missed, expected, skipped) in cases {
            let (scheduler, log) = (Scheduler::new(1), Log::new());
            let job = scheduler
                .job(Schedule::every(secs(10)))
                .overlap(overlap)
                .missed(missed);
            let job = job.spawn_with(log.clone(), |log, run| {
                log.job((run.slot_instant() - log.start).as_secs())
            });
            advance(secs(45)).await;
            log.past(50).await;
            assert_eq!(log.entries(), expected, "{overlap:?} {missed:?}");
            assert_eq!(job.status().skipped, skipped, "{overlap:?} {missed:?}");
            job.abort();
            log.until(51).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn skip_after_counts_the_wait_for_a_permit() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    scheduler.spawn(sleep(secs(14)));
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .missed(Missed::SkipAfter(secs(3)));
    let job = job.times(2).spawn(log.runs(0));
    job.finished().await;
    assert_eq!((log.seconds(), job.status().skipped), (vec![20, 30], 1));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_one_attempt_from_its_start() {
    let (scheduler, starts, ends) = (Scheduler::new(1), Log::new(), Log::new());
    scheduler.spawn(sleep(secs(9)));
    let job = scheduler.job(Schedule::once(starts.start)).timeout(secs(5));
    let job = job.retry(Retry::fixed(secs(1)).attempts(2));
    let job = job.spawn_with((starts.clone(), ends.clone()), |(starts, ends), _| {
        holding(OnDrop(move || ends.push(())), starts.slow_job((), secs(6)))
    });
    job.finished().await;
    assert_eq!(
        (starts.seconds(), ends.seconds()),
        (vec![9, 15], vec![14, 20])
    );
    let status = job.status();
    assert_eq!((status.runs, status.failures), (1, 1));
    assert_eq!(status.last_error.as_deref(), Some("timed out"));
}

#[tokio::test(start_paused = true)]
async fn a_zero_timeout_allows_one_poll() {
    for (length, failures) in [(0, 0), (1, 1)] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let job = scheduler
            .job(Schedule::once(log.start))
            .timeout(Duration::ZERO);
        let job = job.spawn(log.runs(length));
        job.finished().await;
        assert_eq!(
            (job.status().failures, log.start.elapsed()),
            (failures, secs(0))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_timeouts_are_retried_and_are_one_run() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(100)))
        .times(2)
        .timeout(secs(1));
    let job = job.retry(Retry::fixed(secs(2)).attempts(9)).spawn_with(
        log.clone(),
        |log, run| async move {
            log.push((
                run.number(),
                run.attempt(),
                (run.slot_instant() - log.start).as_secs(),
            ));
            match (run.number(), run.attempt()) {
                (1, 1) => Err("error"),
                (1, 2) => panic!("panic"),
                (1, 3) => pending().await,
                _ => Ok(()),
            }
        },
    );
    job.finished().await;
    assert_eq!(log.seconds(), [100, 102, 104, 107, 200]);
    assert_eq!(
        log.values(),
        [
            (1, 1, 100),
            (1, 2, 100),
            (1, 3, 100),
            (1, 4, 100),
            (2, 1, 200)
        ]
    );
    assert_eq!((job.status().runs, job.status().failures), (2, 0));
}

async fn attempt_times(retry: Retry, horizon: Duration) -> Vec<Duration> {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler.job(Schedule::once(log.start)).retry(retry);
    let job = job.spawn_with(log.clone(), |log, _| async move {
        log.push(());
        Err::<(), _>("down")
    });
    sleep(horizon).await;
    job.abort();
    log.times()
}

#[tokio::test(start_paused = true)]
async fn back_off_follows_the_retry() {
    let cases: [(_, &[u64]); 6] = [
        (Retry::fixed(secs(2)), &[0, 2, 4]),
        (Retry::fixed(secs(2)).attempts(0), &[0]),
        (Retry::fixed(secs(2)).attempts(1), &[0]),
        (Retry::exponential(secs(1)).attempts(5), &[0, 1, 3, 7, 15]),
        (
            Retry::exponential(secs(1)).attempts(5).max_delay(secs(3)),
            &[0, 1, 3, 6, 9],
        ),
        (Retry::exponential(Duration::MAX).attempts(u32::MAX), &[0]),
    ];
    for (retry, expected) in cases {
        let expected = Vec::from_iter(expected.iter().map(|&second| secs(second)));
        assert_eq!(attempt_times(retry, YEAR).await, expected, "{retry:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn back_off_neither_overflows_nor_spins() {
    let capped = Retry::exponential(secs(1)).attempts(200).max_delay(secs(1));
    assert_eq!(attempt_times(capped, DAY).await.last(), Some(&secs(199)));
    let endless = Retry::fixed(Duration::ZERO).attempts(u32::MAX);
    assert!((115..=116).contains(&attempt_times(endless, ms(100)).await.len()));
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_held_during_the_back_off() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::once(log.start))
        .retry(Retry::fixed(DAY));
    let job = job.spawn(|| async { Err::<(), _>("down") });
    scheduler.spawn_after(secs(1), log.job(())).await.unwrap();
    assert_eq!(
        (log.seconds(), job.status().state),
        (vec![1], State::Queued)
    );
    job.cancel();
    assert!(job.is_finished());
}

#[tokio::test(start_paused = true)]
async fn blocking_jobs_run_off_the_runtime_and_are_retried() {
    let (scheduler, log, calls) = (Scheduler::new(1), Log::new(), Counter::default());
    let (inner, runtime_thread) = (log.clone(), std::thread::current().id());
    let job = scheduler
        .job(Schedule::once(log.start))
        .retry(Retry::fixed(secs(1)));
    let job = job.spawn_blocking(move || {
        inner.push(std::thread::current().id() != runtime_thread);
        match calls.add() {
            1 => Err("error"),
            2 => panic!("blocked panic"),
            _ => Ok(()),
        }
    });
    job.finished().await;
    assert_eq!(log.entries(), [(0, true), (1, true), (2, true)]);
    assert_eq!(
        job.status().last_error.as_deref(),
        Some("panicked: blocked panic")
    );
}

#[tokio::test(start_paused = true)]
async fn a_blocking_job_keeps_its_permit_past_a_timeout_or_an_abort() {
    for abort in [false, true] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let job = scheduler.job(Schedule::once(log.start)).timeout(secs(1));
        let job = job.spawn_blocking(move || released.lock().unwrap().recv());
        let next = scheduler.spawn(log.job(()));
        settle().await;
        if abort {
            job.abort();
        }
        advance(secs(5)).await;
        settle().await;
        assert!(!job.is_finished() && !next.is_finished());

        release.send(()).unwrap();
        next.await.unwrap();
        let stats = scheduler.stats();
        assert_eq!(
            (stats.aborted, stats.timed_out),
            (abort.into(), (!abort).into())
        );
        assert!(job.is_finished());
    }
}

#[tokio::test(start_paused = true)]
async fn the_overlap_policy_applies_to_slots_that_come_during_a_backlog() {
    let cases: [(_, &[(u64, u64)]); 2] = [
        (Overlap::Skip, &[(25, 10), (40, 20), (60, 60)]),
        (
            Overlap::Replace,
            &[(25, 10), (30, 30), (40, 40), (50, 50), (60, 60)],
        ),
    ];
    for (overlap, expected) in cases {
        let (scheduler, log) = (Scheduler::new(9), Log::new());
        let job = scheduler
            .job(Schedule::every(secs(10)))
            .overlap(overlap)
            .missed(Missed::RunAll);
        let job = job.spawn_with(log.clone(), |log, run| {
            log.slow_job((run.slot_instant() - log.start).as_secs(), secs(15))
        });
        advance(secs(25)).await;
        log.until(61).await;
        assert_eq!(log.entries(), expected, "{overlap:?}");
        job.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn runs_alongside_each_other_are_bounded_even_if_they_never_end() {
    let scheduler = Scheduler::new(1);
    let job = scheduler
        .job(Schedule::every(secs(1)))
        .overlap(Overlap::Allow);
    let job = job
        .retry(Retry::fixed(YEAR))
        .spawn(|| async { Err::<(), _>("down") });
    sleep(secs(10_000)).await;
    assert_eq!((job.status().runs, scheduler.stats().waiting), (4096, 4096));
    job.cancel();
    assert_eq!((job.status().failures, job.is_finished()), (4096, true));
}

#[test]
fn a_blocking_job_that_is_aborted_before_it_has_a_thread_never_starts() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .max_blocking_threads(1)
        .enable_time()
        .build()
        .unwrap();
    for by_shutdown in [false, true] {
        runtime.block_on(async {
            let (release, held) = mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || held.recv());
            let (scheduler, calls) = (Scheduler::new(1), Counter::default());
            let counted = calls.clone();
            let job = scheduler.job(Schedule::every(DAY)).immediately();
            let job = job.spawn_blocking(move || _ = counted.add());
            settle().await;
            assert_eq!(job.status().state, State::Running);
            match by_shutdown {
                true => assert_eq!(scheduler.shutdown_timeout(Duration::ZERO).await.aborted, 1),
                false => job.abort(),
            }
            drop(release);
            soon(job.finished()).await;
            assert_eq!(calls.get(), 0);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn replace_needs_no_free_permit_to_abort_and_does_not_retry_what_it_aborts() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .overlap(Overlap::Replace);
    job.retry(Retry::fixed(secs(1))).spawn(log.runs(99));
    log.past(30).await;
    assert_eq!(
        (log.seconds(), scheduler.stats().aborted),
        (vec![10, 20, 30], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_that_fails_after_a_cancel_is_not_retried() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(1)))
        .timeout(secs(5))
        .retry(Retry::fixed(DAY));
    let job = job.spawn(log.runs(99));
    log.until(2).await;
    job.cancel();
    job.finished().await;
    assert_eq!((log.start.elapsed(), job.status().failures), (secs(6), 1));
    assert_eq!(scheduler.stats().cancelled, 0);
}
