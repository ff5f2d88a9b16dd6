//! Abort, cancel, reset and panics, in every state of a job.

use std::future::pending;

use tickwheel::Scheduler;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_test::{assert_pending, assert_ready, task};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Waiting,
    Due,
    Queued,
    Running,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Abort,
    Cancel,
    RemoteAbort,
    RemoteCancel,
    DropGuard,
}

#[tokio::test(start_paused = true)]
async fn every_way_to_stop_in_every_state() {
    use {Call::*, When::*};
    for when in [Waiting, Due, Queued, Running, Finished] {
        for call in [Abort, Cancel, RemoteAbort, RemoteCancel, DropGuard] {
            stop(when, call).await;
        }
    }
}

async fn stop(when: When, call: Call) {
    let case = format!("{call:?} when {when:?}");
    let scheduler = Scheduler::new(1);
    let (log, drops) = (Log::new(), Counter::default());
    scheduler.spawn(sleep(secs(20)));
    let job = holding(drops.on_drop(), log.slow_job((), secs(10)));
    let mut handle = Some(scheduler.spawn_after(secs(10), job));
    let remote = handle.as_ref().unwrap().abort_handle();
    settle().await;
    match when {
        When::Waiting => log.until(5).await,
        When::Due => advance(secs(10)).await,
        When::Queued => log.until(15).await,
        When::Running => log.until(25).await,
        When::Finished => log.until(35).await,
    }

    let had_started = matches!(when, When::Running | When::Finished);
    match call {
        Call::Abort => handle.as_ref().unwrap().abort(),
        Call::RemoteAbort => remote.abort(),
        Call::Cancel => assert_eq!(handle.as_ref().unwrap().cancel(), !had_started, "{case}"),
        Call::RemoteCancel => assert_eq!(remote.cancel(), !had_started, "{case}"),
        Call::DropGuard => drop(handle.take().unwrap().abort_on_drop()),
    }
    assert!(!remote.cancel(), "{case}: only one call wins");
    assert_eq!(drops.get(), usize::from(when != When::Running), "{case}");
    assert_eq!(remote.is_finished(), when != When::Running, "{case}");

    let completes = when == When::Finished
        || (when == When::Running && matches!(call, Call::Cancel | Call::RemoteCancel));
    if let Some(handle) = handle {
        assert!(!handle.reset(Instant::now()), "{case}");
        let result = handle
            .await
            .map_err(|error| (error.is_cancelled(), error.is_shutdown()));
        assert_eq!(
            result,
            if completes {
                Ok(())
            } else {
                Err((true, false))
            },
            "{case}"
        );
        assert_eq!(drops.get(), 1, "{case}");
    }
    settle().await;
    assert!(remote.is_finished(), "{case}");
    log.until(99).await;
    assert_eq!(
        (log.times().len(), drops.get()),
        (had_started.into(), 1),
        "{case}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_aborted_job_is_not_polled_again_though_it_was_woken() {
    let scheduler = Scheduler::new(1);
    let (go, wait) = oneshot::channel::<()>();
    let job = scheduler.spawn(async { panic!("resumed with {:?}", wait.await) });
    settle().await;
    go.send(()).unwrap();
    job.abort();
    assert!(job.await.unwrap_err().is_cancelled());
    let next = scheduler.spawn(sleep(secs(1)));
    assert!(next.await.is_ok(), "the abort does not carry over");
}

#[tokio::test(start_paused = true)]
async fn a_job_can_stop_itself() {
    let scheduler = Scheduler::new(1);
    let (send, receive) = oneshot::channel::<tickwheel::AbortHandle>();
    let log = Log::new();
    let inner = log.clone();
    let job = scheduler.spawn(async move {
        let own = receive.await.unwrap();
        inner.push(own.cancel());
        own.abort();
        pending::<()>().await;
    });
    send.send(job.abort_handle()).unwrap();
    assert!(job.await.unwrap_err().is_cancelled());
    assert_eq!(log.values(), [false]);
}

#[tokio::test(start_paused = true)]
async fn an_old_abort_handle_cannot_reach_a_newer_job() {
    let scheduler = Scheduler::new(1);
    let mut first = scheduler.spawn(async {});
    let old = first.abort_handle();
    (&mut first).await.unwrap();
    let second = scheduler.spawn_after(secs(1), async { 2 });
    old.abort();
    first.abort();
    first.abort_handle().abort();
    assert!(old.is_finished() && first.is_finished() && !first.reset(Instant::now()));
    assert_eq!(second.await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn reset_moves_a_waiting_or_queued_job_either_way() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    let at = |second| log.start + secs(second);
    scheduler.spawn_at(at(10), log.slow_job("busy", secs(10)));
    let earlier = scheduler.spawn_at(at(99), log.job("earlier"));
    let later = scheduler.spawn_at(at(1), log.job("later"));
    let unqueued = scheduler.spawn_at(at(11), log.job("unqueued"));
    let behind = scheduler.spawn_at(at(12), log.job("behind"));
    scheduler.spawn_at(at(13), log.job("unmoved"));
    let ahead = scheduler.spawn_at(at(14), log.job("ahead"));
    assert!(earlier.reset(at(2)) && later.reset(at(30)));
    log.until(15).await;
    assert!(unqueued.reset(at(40)) && behind.reset(at(15)) && ahead.reset(at(0)));
    scheduler.drain().await;
    let expected = [
        (2, "earlier"),
        (10, "busy"),
        (20, "ahead"),
        (20, "unmoved"),
        (20, "behind"),
        (30, "later"),
        (40, "unqueued"),
    ];
    assert_eq!(log.entries(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_handle_wakes_whoever_polled_it_last() {
    let scheduler = Scheduler::new(1);
    let mut handle = scheduler.spawn_after(secs(1), async { 5 });
    assert_pending!(task::spawn(&mut handle).poll());
    let mut waiter = task::spawn(handle.abort_on_drop());
    assert_pending!(waiter.poll());
    sleep(secs(2)).await;
    assert!(waiter.is_woken());
    assert_eq!(assert_ready!(waiter.poll()).unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn an_output_that_nobody_takes_is_dropped() {
    let scheduler = Scheduler::new(1);
    let drops = Counter::default();
    drop(scheduler.spawn(std::future::ready(drops.on_drop())));
    let kept = scheduler.spawn(std::future::ready(drops.on_drop()));
    scheduler.idle().await;
    assert_eq!((drops.get(), kept.is_finished()), (1, true));
    drop(kept);
    assert_eq!(drops.get(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_handle_and_the_log_and_frees_the_permit() {
    let (printed, _guard) = Printed::capture();
    let scheduler = Scheduler::new(1);
    let at_once = scheduler.spawn(async { panic!("at once") });
    drop(scheduler.spawn(async {
        sleep(secs(1)).await;
        panic!("unheard {}", 1 + 1)
    }));
    scheduler.spawn(async {}).await.unwrap();

    let error = at_once.await.unwrap_err();
    assert!(error.is_panic() && !error.is_cancelled() && !error.is_shutdown());
    assert_eq!(error.to_string(), r#"job panicked with message "at once""#);
    assert_eq!(error.into_panic().downcast_ref(), Some(&"at once"));
    printed.assert_has(r#"job panicked run=1 attempt=1 panic="at once""#);
    printed.assert_has("unheard 2");
}

/// Panics when it is dropped, and not while it is polled.
struct Bomb<const READY: bool>;

impl<const READY: bool> Future for Bomb<READY> {
    type Output = ();

    fn poll(self: std::pin::Pin<&mut Self>, _: &mut std::task::Context<'_>) -> std::task::Poll<()> {
        if READY {
            ().into()
        } else {
            std::task::Poll::Pending
        }
    }
}

impl<const READY: bool> Drop for Bomb<READY> {
    fn drop(&mut self) {
        panic!("bomb");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panicking_destructor_reaches_only_its_own_handle() {
    let (printed, _guard) = Printed::capture();
    let scheduler = Scheduler::new(1);
    let finished = scheduler.spawn(Bomb::<true>);
    drop(scheduler.spawn(async { Some(Bomb::<true>) }));
    drop(scheduler.spawn(async { std::panic::panic_any(Bomb::<true>) }));
    let running = scheduler.spawn(Bomb::<false>);
    let waiting = scheduler.spawn_after(DAY, Bomb::<false>);
    let shut_down = scheduler.spawn_after(DAY, Bomb::<false>);
    let bystander = scheduler.spawn_after(DAY, async {});
    settle().await;
    running.abort();
    assert!(waiting.cancel());
    scheduler.spawn(async {}).await.unwrap();
    assert_eq!(scheduler.shutdown().await.cancelled, 2);
    let refused = scheduler.spawn(Bomb::<false>);

    for handle in [finished, running, waiting, shut_down, refused] {
        assert!(handle.await.unwrap_err().is_panic());
    }
    assert!(bystander.await.unwrap_err().is_shutdown());
    assert_eq!(printed.text().matches(r#"panic="bomb""#).count(), 7);
}
