//! A job behaves as a Tokio task would: its budget, its independence, and awaiting other jobs.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::Poll;

use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tickwheel::{AbortOnDrop, JobHandle, Schedule, ScheduleHandle, Scheduler};
use tokio::task::coop;
use tokio::time::{Instant, timeout};

use crate::support::*;

/// Uses up the budget, and says how large it was.
async fn spend_budget() -> usize {
    let mut units = 0;
    while coop::has_budget_remaining() {
        coop::consume_budget().await;
        units += 1;
    }
    units
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_poll_has_a_full_budget_whoever_ran_before() {
    let scheduler = Scheduler::new(64);
    let full = tokio::spawn(spend_budget()).await.unwrap();
    let job = async || {
        let first = spend_budget().await;
        tokio::task::yield_now().await;
        [first, spend_budget().await]
    };
    for _ in 0..20 {
        let scheduler = scheduler.clone();
        // The runner follows this task on its thread, and Tokio hands it the rest of this budget.
        let spawner = tokio::spawn(async move {
            for _ in 0..100 {
                coop::consume_budget().await;
            }
            scheduler.spawn(job()).await
        });
        assert_eq!(spawner.await.unwrap().unwrap(), [full - 1; 2]);
    }
    for budgets in join_all((0..500).map(|_| scheduler.spawn(job()))).await {
        assert_eq!(budgets.unwrap(), [full - 1; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_that_are_due_together_each_see_all_their_messages() {
    let scheduler = Scheduler::new(64);
    let jobs = (0..10_000).map(|_| {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..3).for_each(|message| sender.send(message).unwrap());
        scheduler.spawn_after(ms(1), async move {
            [(); 3].map(|()| receiver.recv().now_or_never().flatten())
        })
    });
    for messages in join_all(jobs).await {
        assert_eq!(messages.unwrap(), [0, 1, 2].map(Some));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn jobs_can_block_on_a_free_mutex() {
    let scheduler = Scheduler::new(64);
    let jobs = (0..1000).map(|_| {
        scheduler.spawn(async {
            let mutex = tokio::sync::Mutex::new(0);
            (0..3).for_each(|_| *futures::executor::block_on(mutex.lock()) += 1);
            mutex.into_inner()
        })
    });
    let counts = soon(join_all(jobs)).await;
    assert!(counts.into_iter().all(|count| count.unwrap() == 3));
}

#[tokio::test]
async fn a_busy_job_yields_to_other_jobs_and_to_tasks() {
    let scheduler = Scheduler::new(3);
    let spenders = scheduler.spawn(async {
        loop {
            coop::consume_budget().await;
        }
    });
    let spinner = scheduler.spawn(poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::<()>::Pending
    }));
    soon(scheduler.spawn_after(ms(2), tokio::spawn(sleep(ms(2)))))
        .await
        .unwrap()
        .unwrap();
    spenders.abort();
    spinner.abort();
    assert!(spinner.await.unwrap_err().is_cancelled());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn jobs_that_are_woken_together_and_block_spread_over_the_workers() {
    let scheduler = Scheduler::builder().build();
    for _ in 0..20 {
        let (barrier, wake) = (Arc::new(Barrier::new(4)), Instant::now() + ms(10));
        let meet = |barrier: Arc<Barrier>| {
            scheduler.spawn(async move {
                tokio::time::sleep_until(wake).await;
                barrier.wait();
            })
        };
        let results = soon(join_all(std::iter::repeat_n(barrier, 4).map(meet))).await;
        assert!(results.iter().all(Result::is_ok));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_number_of_jobs_can_be_in_block_in_place() {
    let (scheduler, barrier) = (Scheduler::new(40), Arc::new(Barrier::new(40)));
    let meet = |barrier: Arc<Barrier>| {
        scheduler.spawn(async move { tokio::task::block_in_place(|| barrier.wait()) })
    };
    let results = soon(join_all(std::iter::repeat_n(barrier, 40).map(meet))).await;
    assert!(results.iter().all(Result::is_ok));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_can_wake_another_and_block_in_place_on_its_reply() {
    let scheduler = Scheduler::new(2);
    for _ in 0..20 {
        let (ask, asked) = tokio::sync::oneshot::channel::<mpsc::Sender<u8>>();
        scheduler.spawn(async move { asked.await.unwrap().send(7) });
        let client = scheduler.spawn(async move {
            sleep(ms(3)).await;
            let (sender, reply) = mpsc::channel();
            ask.send(sender).unwrap();
            tokio::task::block_in_place(|| reply.recv_timeout(secs(20)))
        });
        assert_eq!(client.await.unwrap(), Ok(7));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_first_job_to_block_on_a_busy_scheduler_holds_up_no_job_that_is_due_with_it() {
    let scheduler = Scheduler::new(4);
    let busy = scheduler.job(Schedule::every(ms(1))).times(200);
    busy.spawn(|| async {}).finished().await;
    let ((release, released), due) = (mpsc::channel(), Instant::now() + ms(2));
    let hog = scheduler.spawn_at(due, async move { released.recv_timeout(secs(20)) });
    scheduler.spawn_at(due, async move {
        sleep(ms(5)).await;
        release.send(())
    });
    assert_eq!(hog.await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn jobs_that_fill_the_limit_can_each_await_a_child() {
    let (scheduler, log) = (Scheduler::new(8), Log::new());
    let parents = (0..8).map(|index| {
        let (inner, log) = (scheduler.clone(), log.clone());
        scheduler.spawn(async move {
            let child = inner.spawn_after(secs(index % 2), log.slow_job("child", secs(2)));
            child.await.unwrap();
        })
    });
    let parents = Vec::from_iter(parents);
    let unrelated = scheduler.spawn(log.job("unrelated"));
    assert!(join_all(parents).await.iter().all(Result::is_ok));
    unrelated.await.unwrap();
    assert_eq!(log.seconds(), [0, 0, 0, 0, 1, 1, 1, 1, 2]);
    assert_eq!(log.values()[8], "unrelated");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_lends_its_permit_to_one_job_at_a_time() {
    for way in ["in turn", "join_all", "unordered"] {
        let (scheduler, log) = (Scheduler::new(1), Log::new());
        let (inner, own_log) = (scheduler.clone(), log.clone());
        let parent = scheduler.spawn(async move {
            let children =
                Vec::from_iter((0..5).map(|_| inner.spawn(own_log.slow_job((), secs(1)))));
            match way {
                "join_all" => _ = join_all(children).await,
                "unordered" => _ = FuturesUnordered::from_iter(children).count().await,
                _ => {
                    for child in children.into_iter().rev() {
                        child.await.unwrap();
                    }
                }
            }
        });
        parent.await.unwrap();
        assert_eq!(log.seconds(), [0, 1, 2, 3, 4], "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn awaiting_works_to_any_depth() {
    fn nest(scheduler: Scheduler, depth: u32) -> BoxFuture<'static, u32> {
        Box::pin(async move {
            match depth {
                0 => 0,
                _ => {
                    1 + scheduler
                        .spawn(nest(scheduler.clone(), depth - 1))
                        .await
                        .unwrap()
                }
            }
        })
    }
    assert_eq!(nest(Scheduler::new(1), 5000).await, 5000);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_stopped_waiting_lends_nothing() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let mut child = scheduler.spawn_after(secs(2), log.job(()));
    scheduler.spawn(async move {
        timeout(secs(1), &mut child).await.unwrap_err();
        sleep(secs(4)).await;
    });
    log.past(9).await;
    assert_eq!(log.seconds(), [5]);
}

#[tokio::test(start_paused = true)]
async fn one_look_at_a_handle_lends_nothing() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let (inner, child) = (scheduler.clone(), log.job(()));
    scheduler.spawn(async move {
        let mut child = inner.spawn(child);
        tokio::select!(biased; _ = &mut child => {}, () = async {} => {});
        sleep(secs(4)).await;
    });
    log.past(9).await;
    assert_eq!(log.seconds(), [4]);
}

#[tokio::test]
async fn a_loan_is_made_while_other_jobs_keep_the_runner_busy() {
    let scheduler = Scheduler::new(2);
    let _spinner = scheduler.spawn(poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::<()>::Pending
    }));
    let inner = scheduler.clone();
    soon(scheduler.spawn(async move { inner.spawn(async {}).await }))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn awaiting_a_replacement_lends_to_the_run_that_it_waits_for() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let old = scheduler.job(Schedule::every(DAY)).name("x").immediately();
    (old.retry(tickwheel::Retry::fixed(secs(5)).attempts(2)))
        .spawn(|| async { Err::<(), _>("down") });
    let (inner, runs) = (scheduler.clone(), log.runs(0));
    let waiter = scheduler.spawn_after(secs(1), async move {
        let new = inner.job(Schedule::every(secs(1))).name("x").times(1);
        new.spawn(runs).finished().await;
    });
    waiter.await.unwrap();
    assert_eq!(log.seconds(), [5]);
}

#[tokio::test(start_paused = true)]
async fn a_lent_permit_stays_in_use_when_the_waiter_ends_first() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let (inner, child) = (scheduler.clone(), log.slow_job("child", secs(5)));
    scheduler.spawn(async move { timeout(secs(1), inner.spawn(child)).await });
    log.past(0).await;
    (0..2).for_each(|_| drop(scheduler.spawn(log.slow_job("next", secs(1)))));
    log.past(9).await;
    assert_eq!(log.entries(), [(0, "child"), (5, "next"), (6, "next")]);
}

#[tokio::test(start_paused = true)]
async fn a_job_can_await_the_end_of_a_schedule() {
    let (scheduler, log) = (Scheduler::new(1), Log::new());
    let every = scheduler
        .job(Schedule::every(secs(2)))
        .times(3)
        .spawn(log.runs(1));
    scheduler
        .spawn(async move { every.finished().await })
        .await
        .unwrap();
    assert_eq!(log.seconds(), [2, 4, 6]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_blocks_on_a_handle_lends_its_permit_too() {
    let scheduler = Scheduler::new(1);
    let (inner, is_done) = (scheduler.clone(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&is_done);
    let job = scheduler
        .job(Schedule::once(Instant::now()))
        .spawn_blocking(move || {
            flag.store(
                futures::executor::block_on(inner.spawn(async { true })).unwrap(),
                SeqCst,
            );
        });
    soon(job.finished()).await;
    assert!(is_done.load(SeqCst));

    let inner = scheduler.clone();
    let job = scheduler.spawn(async move { futures::executor::block_on(inner.spawn(async { 7 })) });
    assert_eq!(soon(job).await.unwrap().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_chain_of_jobs_that_own_each_other_is_dropped_without_recursion() {
    const LINKS: u64 = 10_000;
    let scheduler = Scheduler::new(4);
    let mut first: Option<AbortOnDrop<JobHandle<()>>> = None;
    for _ in 0..LINKS {
        first = Some(
            scheduler
                .spawn_after(DAY, holding(first, pending()))
                .abort_on_drop(),
        );
    }
    drop(first);
    assert_eq!(scheduler.stats().cancelled, LINKS);

    let mut first: Option<AbortOnDrop<ScheduleHandle>> = None;
    for _ in 0..LINKS {
        let job = move || {
            let _next = &first;
            async {}
        };
        first = Some(scheduler.spawn_every(DAY, job).abort_on_drop());
    }
    drop(first);
    assert_eq!(
        (scheduler.stats().cancelled, scheduler.jobs().len()),
        (2 * LINKS, 0)
    );

    // Each result holds the handle of the job before it.
    struct Link(
        #[expect(dead_code)] Option<JobHandle<Link>>,
        #[expect(dead_code)] Box<dyn Send>,
    );
    let (mut last, drops) = (None, Counter::default());
    for _ in 0..LINKS {
        let link = Link(last, Box::new(drops.on_drop()));
        last = Some(scheduler.spawn(async { link }));
    }
    scheduler.idle().await;
    drop(last);
    assert_eq!(drops.get() as u64, LINKS);
}

#[cfg(feature = "cron")]
#[tokio::test(start_paused = true)]
async fn jobs_that_a_step_of_the_clock_makes_due_take_turns_with_the_others() {
    use std::time::UNIX_EPOCH;

    let (clock, runs) = (
        tickwheel::WallClock::starting_at(UNIX_EPOCH),
        Counter::default(),
    );
    let scheduler = Scheduler::builder().wall_clock(clock.clone()).build();
    for _ in 0..5000 {
        let job = scheduler.job(Schedule::cron("* * * * *").unwrap());
        job.spawn_with(runs.clone(), |runs, _| async move { _ = runs.add() });
    }
    scheduler.idle().await;
    clock.set(UNIX_EPOCH + DAY);
    let so_far = runs.clone();
    let runs_before = scheduler.spawn(async move { so_far.get() }).await.unwrap();
    assert!(runs_before <= 1, "{runs_before}");
    scheduler.idle().await;
    assert_eq!(runs.get(), 5000);
}
