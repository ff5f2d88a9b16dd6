//! Shutdown, drain and the end of the runtime.

use std::future::pending;

use futures::executor::block_on;
use tickwheel::{JobError, Retry, Schedule, Scheduler, ShutdownReport};
use tokio::runtime;

use crate::support::*;

fn counts(report: ShutdownReport) -> (usize, usize) {
    (report.cancelled, report.aborted)
}

#[track_caller]
fn assert_shut_down<T: std::fmt::Debug>(result: Result<T, JobError>) {
    let error = result.unwrap_err();
    assert!(error.is_cancelled() && error.is_shutdown(), "{error}");
}

#[tokio::test(start_paused = true)]
async fn shutdown_cancels_the_unstarted_and_waits_for_the_running() {
    let scheduler = Scheduler::new(1);
    let (log, drops) = (Log::new(), Counter::default());
    let running = scheduler.spawn(log.slow_job((), secs(5)));
    let queued = scheduler.spawn(holding(drops.on_drop(), log.job(())));
    let waiting = scheduler.spawn_after(secs(3), holding(drops.on_drop(), log.job(())));
    let queued_every = scheduler.spawn_every(secs(1), log.runs(0));
    let waiting_every = scheduler.spawn_every(DAY, log.runs(0));
    log.until(2).await;

    assert_eq!(counts(scheduler.shutdown().await), (4, 0));
    assert_eq!(scheduler.stats().cancelled, 4);
    assert_eq!((log.start.elapsed(), drops.get()), (secs(5), 2));
    assert!(running.is_finished() && queued_every.is_finished() && waiting_every.is_finished());
    running.await.unwrap();
    assert_shut_down(queued.await);
    assert_shut_down(waiting.await);
    assert_eq!(log.seconds(), [0]);
    settle().await;
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn jobs_after_a_shutdown_are_refused_at_once() {
    let scheduler = Scheduler::new(1);
    scheduler.shutdown().await;
    let drops = Counter::default();
    let job = scheduler.spawn(holding(drops.on_drop(), async {}));
    let captured = drops.on_drop();
    let every = scheduler
        .job(Schedule::every(DAY))
        .name("late")
        .spawn(move || {
            let _captured = &captured;
            async {}
        });
    assert!(job.is_finished() && every.is_finished() && scheduler.get("late").is_none());
    assert_eq!(drops.get(), 2);
    assert_shut_down(job.await);
    scheduler.idle().await;
    assert_eq!(counts(scheduler.drain().await), (0, 0));
    assert_eq!(counts(scheduler.shutdown().await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_aborts_what_still_runs() {
    let scheduler = Scheduler::new(3);
    let (log, drops) = (Log::new(), Counter::default());
    let quick = scheduler.spawn(log.slow_job((), secs(3)));
    let stuck = scheduler.spawn(holding(drops.on_drop(), pending::<()>()));
    let every = scheduler.spawn_every(secs(1), pending::<()>);
    scheduler.spawn_after(DAY, async {});
    log.until(2).await;

    assert_eq!(counts(scheduler.shutdown_timeout(secs(5)).await), (1, 2));
    assert_eq!((log.start.elapsed(), drops.get()), (secs(7), 1));
    assert!(every.is_finished());
    quick.await.unwrap();
    assert_shut_down(stuck.await);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_is_not_needed_is_not_waited_for() {
    for timeout in [DAY, std::time::Duration::MAX] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        scheduler.spawn(log.slow_job((), secs(3)));
        settle().await;
        assert_eq!(counts(scheduler.shutdown_timeout(timeout).await), (0, 0));
        assert_eq!(log.start.elapsed(), secs(3));
    }
}

#[tokio::test(start_paused = true)]
async fn drain_lets_one_shots_run_and_stops_the_rest() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    let job = |name| {
        let log = log.clone();
        move || log.slow_job(name, secs(1))
    };
    scheduler.spawn_after(secs(10), job("plain")());
    scheduler
        .job(Schedule::once(log.start + secs(20)))
        .name("once")
        .spawn(job("once"));
    scheduler
        .job(Schedule::once(log.start + secs(5)))
        .spawn(job("paused"))
        .pause();
    scheduler.spawn_every(secs(3), job("every"));
    scheduler.pause();
    let (report, refused) = tokio::join!(scheduler.drain(), async {
        scheduler.pause();
        scheduler
            .job(Schedule::every(secs(1)))
            .name("once")
            .spawn(job("usurper"));
        scheduler.spawn(async {}).await
    });
    assert_eq!((counts(report), log.start.elapsed()), ((2, 0), secs(21)));
    assert_eq!(log.entries(), [(10, "plain"), (20, "once")]);
    assert_shut_down(refused);
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_when_its_last_job_is_cancelled_or_a_shutdown_comes() {
    for shut_down in [false, true] {
        let (scheduler, log) = (Scheduler::new(1), Log::<()>::new());
        let job = scheduler.spawn_after(std::time::Duration::MAX, async {});
        tokio::join!(scheduler.drain(), async {
            log.until(4).await;
            match shut_down {
                true => assert_eq!(counts(scheduler.shutdown().await), (1, 0)),
                false => job.abort(),
            }
        });
        assert_eq!(log.start.elapsed(), secs(4));
    }
}

#[tokio::test(start_paused = true)]
async fn two_shutdowns_both_wait_and_nothing_starts_afterwards() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    scheduler.spawn(log.slow_job("job", secs(3)));
    scheduler.spawn(log.job("never"));
    settle().await;
    let stop = || async {
        let report = scheduler.shutdown().await;
        log.push("stopped");
        report.cancelled
    };
    assert_eq!(tokio::join!(stop(), stop()), (1, 0));
    log.until(9).await;
    assert_eq!(log.entries(), [(0, "job"), (3, "stopped"), (3, "stopped")]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_stops_the_scheduler_waits_for_the_others_but_not_for_itself() {
    for (way, ends, aborted) in [("shutdown", 5, 0), ("timeout", 2, 1), ("drain", 9, 0)] {
        let (scheduler, log) = (Scheduler::new(3), Log::new());
        scheduler.spawn(log.slow_job((), secs(5)));
        scheduler.spawn_after(secs(9), log.job(()));
        let inner = scheduler.clone();
        let job = scheduler.spawn(async move {
            match way {
                "shutdown" => inner.shutdown().await,
                "timeout" => inner.shutdown_timeout(secs(2)).await,
                _ => inner.drain().await,
            }
        });
        assert_eq!(job.await.unwrap().aborted, aborted, "{way}");
        assert_eq!(log.start.elapsed(), secs(ends), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_jobs_that_shut_down_do_not_wait_for_each_other_but_an_outsider_does() {
    let scheduler = Scheduler::new(2);
    let log = Log::new();
    for _ in 0..2 {
        let (inner, log) = (scheduler.clone(), log.clone());
        scheduler.spawn_after(secs(0), async move {
            sleep(secs(1)).await;
            tokio::join!(inner.shutdown(), inner.shutdown());
            log.slow_job((), secs(2)).await;
        });
    }
    settle().await;
    scheduler.shutdown().await;
    assert_eq!((log.seconds(), log.start.elapsed()), (vec![1, 1], secs(3)));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_drains_while_it_holds_the_only_permit_does_not_deadlock() {
    let scheduler = Scheduler::new(1);
    let inner = scheduler.clone();
    let drain = scheduler.spawn(async move { inner.drain().await });
    let later = scheduler.spawn_after(secs(5), async { 5 });
    assert_eq!(counts(drain.await.unwrap()), (0, 0));
    assert_eq!(later.await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_job_of_another_scheduler_is_an_outsider() {
    let (first, second, log) = (Scheduler::new(1), Scheduler::new(1), Log::new());
    second.spawn(log.slow_job((), secs(4)));
    first
        .spawn_after(secs(1), async move { second.shutdown().await })
        .await
        .unwrap();
    assert_eq!(log.start.elapsed(), secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_tells_runs_to_stop_and_cancels_retries() {
    let scheduler = Scheduler::new(2);
    let log = Log::new();
    let every = || {
        scheduler
            .job(Schedule::every(secs(1)))
            .retry(Retry::fixed(DAY))
    };
    every().spawn_with(log.clone(), |log, run| async move {
        run.stopping().await;
        log.push(());
        Err::<(), _>("stopped")
    });
    let backing_off = every().spawn(|| async { Err::<(), _>("down") });
    log.until(3).await;
    assert_eq!(counts(scheduler.shutdown().await), (1, 0));
    assert_eq!((log.seconds(), log.start.elapsed()), (vec![3], secs(3)));
    assert_eq!(backing_off.status().failures, 1);
}

#[test]
fn the_end_of_the_runtime_resolves_every_handle() {
    for mut builder in [
        runtime::Builder::new_current_thread(),
        runtime::Builder::new_multi_thread(),
    ] {
        let runtime = builder.enable_time().build().unwrap();
        let build = || Scheduler::builder().runtime(runtime.handle().clone());
        let scheduler = build().max_concurrency(1).build();
        let (started, has_started) = tokio::sync::oneshot::channel();
        let drops = Counter::default();
        let running = scheduler.spawn(holding(drops.on_drop(), async {
            started.send(()).unwrap();
            pending::<()>().await;
        }));
        let queued = scheduler.spawn(holding(drops.on_drop(), async {}));
        let waiting = scheduler.spawn_after(DAY, holding(drops.on_drop(), async {}));
        let every = scheduler.spawn_every(ms(1), || async {});
        runtime.block_on(has_started).unwrap();
        let too_late = build();
        drop(runtime);

        assert_eq!(drops.get(), 3);
        let afterwards = [scheduler.spawn(async {}), too_late.build().spawn(async {})];
        for handle in [running, queued, waiting].into_iter().chain(afterwards) {
            assert_shut_down(block_on(handle));
        }
        block_on(every.finished());
        assert_eq!(counts(block_on(scheduler.shutdown_timeout(DAY))), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_cannot_prolong_a_drain() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let job = scheduler
        .job(Schedule::once(log.start + secs(5)))
        .spawn(log.runs(0));
    tokio::join!(scheduler.drain(), async {
        job.run_now();
        job.reschedule(Schedule::every(secs(1)));
    });
    assert_eq!(log.seconds(), [5]);
}
