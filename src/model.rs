//! The real scheduler under loom, which tries every interleaving within a bound on preemptions.
//!
//! The driver and the runners become loom's threads, and a lost wake-up shows as a deadlock. Tokio's
//! clock stands still, so a test moves the wall clock to make a timer due. The scheduler takes
//! itself to be on two workers: it has two shards, and wakes a second runner and the watch.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use loom::future::block_on;
use loom::thread;

use crate::sync::Mutex;
use crate::{Limits, Schedule, Scheduler, WallClock};

fn wall(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// Every model must also let the driver and the runners end, or loom reports them as stuck.
fn model(limit: usize, test: impl Fn(Scheduler, WallClock) + Send + Sync + 'static) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _context = runtime.enter();
    let mut checker = loom::model::Builder::new();
    // A second runner multiplies the interleavings, to more than a run of the tests can afford.
    let preemptions = if limit == 1 { 2 } else { 1 };
    checker.preemption_bound.get_or_insert(preemptions);
    checker.max_branches = 5000;
    checker.check(move || {
        let clock = WallClock::starting_at(wall(1));
        let builder = Scheduler::builder().max_concurrency(limit);
        test(builder.wall_clock(clock.clone()).build(), clock);
    });
}

#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    fn job(&self) -> impl Future<Output = ()> + use<> {
        let count = self.clone();
        async move { _ = count.0.fetch_add(1, SeqCst) }
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Something that a job can await, and any thread can set.
#[derive(Clone, Default)]
struct Flag(Arc<Mutex<(bool, Option<Waker>)>>);

impl Flag {
    fn set(&self) {
        let waker = std::mem::replace(&mut *self.0.lock(), (true, None)).1;
        waker.into_iter().for_each(Waker::wake);
    }

    fn wait(&self) -> impl Future<Output = ()> + use<> {
        let flag = self.clone();
        poll_fn(move |cx| match &mut *flag.0.lock() {
            (true, _) => Poll::Ready(()),
            (false, waker) => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
        })
    }
}

#[test]
fn a_wake_that_races_a_poll_is_not_lost() {
    model(1, |scheduler, _| {
        let flag = Flag::default();
        let job = scheduler.spawn(flag.wait());
        flag.set();
        block_on(job).unwrap();
    });
}

#[test]
fn a_wake_that_races_an_abort_ends_the_job_once() {
    model(1, |scheduler, _| {
        let (flag, started) = (Flag::default(), Flag::default());
        let (wait, has_started) = (flag.wait(), started.wait());
        let job = scheduler.spawn(async move {
            started.set();
            wait.await;
        });
        block_on(has_started);
        flag.set();
        job.abort();
        let is_done = block_on(job).is_ok();
        let stats = scheduler.stats();
        assert_eq!(
            (stats.succeeded, stats.aborted),
            (is_done.into(), (!is_done).into())
        );
    });
}

#[test]
fn a_wake_that_races_a_shutdown_lets_both_end() {
    model(1, |scheduler, _| {
        let flag = Flag::default();
        let job = scheduler.spawn(flag.wait());
        let mut shutdown = Box::pin(scheduler.shutdown());
        let has_ended = futures::FutureExt::now_or_never(&mut shutdown).is_some();
        flag.set();
        if !has_ended {
            block_on(shutdown);
        }
        assert!(job.is_finished());
    });
}

#[test]
fn a_job_that_holds_its_runner_leaves_the_next_to_a_second_one() {
    model(2, |scheduler, _| {
        let (flag, started) = (Flag::default(), Flag::default());
        let (wait, has_started) = (flag.wait(), started.wait());
        let blocked = scheduler.spawn(async move {
            started.set();
            block_on(wait);
        });
        block_on(has_started);
        drop(scheduler.spawn(async move { flag.set() }));
        block_on(blocked).unwrap();
    });
}

#[test]
fn jobs_in_two_shards_start_in_the_order_of_their_deadlines() {
    model(1, |scheduler, clock| {
        let (count, other) = (Count::default(), scheduler.clone());
        let first = count.job();
        // Each thread schedules into a shard of its own.
        let second = scheduler.spawn_at(wall(6), async move { count.get() });
        thread::spawn(move || drop(other.spawn_at(wall(5), first)))
            .join()
            .unwrap();
        clock.set(wall(6));
        assert_eq!(block_on(second).unwrap(), 1);
    });
}

#[test]
fn an_awaited_job_gets_the_permit_and_the_share_of_its_waiter() {
    model(1, |scheduler, _| {
        scheduler.set_limits("group", Limits::new().concurrency(1));
        let group = scheduler.group("group");
        let parent = group
            .clone()
            .spawn(async move { group.spawn_at(wall(0), async {}).await });
        block_on(parent).unwrap().unwrap();
    });
}

#[test]
fn a_timer_set_during_a_turn_is_not_missed() {
    model(1, |scheduler, clock| {
        let later = scheduler.spawn_at(wall(9), async {});
        let job = scheduler.spawn_at(wall(5), async {});
        clock.set(wall(5));
        block_on(job).unwrap();
        drop(scheduler);
        later.abort();
    });
}

#[test]
fn a_job_queued_while_the_runner_leaves_still_runs_and_in_order() {
    model(1, |scheduler, _| {
        let count = Count::default();
        drop(scheduler.spawn_at(wall(0), count.job()));
        assert_eq!(
            block_on(scheduler.spawn(async move { count.get() })).unwrap(),
            1
        );
    });
}

#[test]
fn cancel_and_start_have_one_winner() {
    model(1, |scheduler, _| {
        let starts = Count::default();
        let job = scheduler.spawn(starts.job());
        let remote = job.abort_handle();
        let rival = thread::spawn(move || remote.cancel());
        let wins = usize::from(job.cancel());
        let result = block_on(job);
        assert_eq!(wins + usize::from(rival.join().unwrap()) + starts.get(), 1);
        assert_eq!(result.is_ok(), starts.get() == 1);
    });
}

#[test]
fn an_abort_reaches_a_job_that_is_about_to_suspend() {
    model(1, |scheduler, _| {
        let held = Arc::new(());
        let captured = Arc::clone(&held);
        let job = scheduler.spawn(async move {
            std::future::pending::<()>().await;
            drop(captured);
        });
        job.abort();
        assert!(block_on(job).unwrap_err().is_cancelled());
        assert_eq!(Arc::strong_count(&held), 1);
    });
}

#[test]
fn a_reset_never_starts_a_job_twice_or_at_its_old_time() {
    model(2, |scheduler, clock| {
        let starts = Count::default();
        let job = scheduler.spawn_at(wall(0), starts.job());
        if job.reset(wall(5)) {
            block_on(scheduler.idle());
            assert_eq!(starts.get(), 0);
            clock.set(wall(5));
        }
        block_on(job).unwrap();
        assert_eq!(starts.get(), 1);
    });
}

#[test]
fn idle_waits_for_a_job_on_its_way_to_a_runner() {
    model(1, |scheduler, _| {
        let starts = Count::default();
        drop(scheduler.spawn_at(wall(0), starts.job()));
        block_on(scheduler.idle());
        assert_eq!(starts.get(), 1);
    });
}

#[test]
fn a_job_that_races_a_shutdown_has_run_by_then_or_never_does() {
    model(1, |scheduler, _| {
        let (starts, other) = (Count::default(), scheduler.clone());
        let job = starts.job();
        let caller = thread::spawn(move || block_on(other.spawn(job)));
        block_on(scheduler.shutdown());
        let by_then = starts.get();
        match caller.join().unwrap() {
            Ok(()) => assert_eq!(by_then, 1),
            Err(error) => assert!(error.is_shutdown() && starts.get() == 0),
        }
    });
}

#[test]
fn a_drain_loses_no_job() {
    model(1, |scheduler, clock| {
        let starts = Count::default();
        drop(scheduler.spawn_at(wall(5), starts.job()));
        let stepper = thread::spawn(move || clock.set(wall(5)));
        block_on(scheduler.drain());
        assert_eq!(starts.get(), 1);
        stepper.join().unwrap();
    });
}

#[test]
fn a_slot_runs_once_though_a_handle_gets_to_it_before_its_runner() {
    model(2, |scheduler, clock| {
        let starts = Count::default();
        let job = scheduler.job(Schedule::once(wall(5)));
        let job = job.spawn_with(starts.clone(), |starts, _| starts.job());
        clock.set(wall(5));
        job.status();
        block_on(job.finished());
        assert_eq!(starts.get(), 1);
    });
}

#[test]
fn a_cancelled_schedule_ends_whoever_holds_its_run() {
    model(1, |scheduler, _| {
        let job = scheduler.job(Schedule::once(wall(0)));
        let job = job.spawn_with((), |(), run| async move { run.stopping().await });
        job.cancel();
        block_on(job.finished());
    });
}

#[test]
fn a_replacement_starts_after_the_old_run_and_is_not_left_waiting() {
    model(2, |scheduler, _| {
        let starts = Count::default();
        let daily = || scheduler.job(Schedule::every(Duration::from_secs(86_400)));
        let job = || daily().name("job").immediately().times(1);
        job().spawn_with(starts.clone(), |starts, _| starts.job());
        let new = job().spawn_with(
            starts,
            |starts, _| async move { assert_eq!(starts.get(), 1) },
        );
        block_on(new.finished());
        assert_eq!((new.status().runs, new.status().failures), (1, 0));
    });
}

#[test]
fn a_resume_releases_a_job_that_the_pause_caught() {
    model(1, |scheduler, _| {
        let job = scheduler.job(Schedule::once(wall(0))).spawn(|| async {});
        scheduler.pause();
        scheduler.resume();
        block_on(job.finished());
        assert_eq!(job.status().runs, 1);
    });
}
