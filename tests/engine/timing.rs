//! When jobs start, and in which order.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use tickwheel::{AbortHandle, JobError, JobHandle, Run, ScheduleHandle, Scheduler};
use tokio::time::{Instant, sleep_until};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_way_to_spawn_starts_on_time_and_gives_its_result() {
    let scheduler = Scheduler::new(4);
    let start = Instant::now();
    let job = |value| async move { (value, start.elapsed()) };
    let results = [
        scheduler.spawn(job(0)).await,
        scheduler.spawn_after(secs(1), job(1)).await,
        scheduler.spawn_at(start + secs(5), job(2)).await,
        scheduler
            .spawn_at((start + secs(9)).into_std(), job(3))
            .await,
        scheduler.spawn_at(start, job(4)).await,
    ];
    let expected = [(0, 0), (1, 1), (2, 5), (3, 9), (4, 9)];
    assert_eq!(
        results.map(Result::unwrap),
        expected.map(|(value, at)| (value, secs(at)))
    );
}

#[tokio::test(start_paused = true)]
async fn starts_exactly_when_a_sleep_would_wake_though_built_off_the_millisecond() {
    advance(Duration::from_micros(300)).await;
    let scheduler = Scheduler::builder().build();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let delay = Duration::from_nanos(rng.u64(..) >> rng.u32(12..64));
        let deadline = Instant::now() + delay;
        let job = scheduler.spawn_at(deadline, async { Instant::now() });
        sleep_until(deadline).await;
        let (woke, started) = (Instant::now(), job.await.unwrap());
        assert!(deadline <= started && started <= woke, "{delay:?}");
        advance(Duration::from_micros(rng.u64(..2000))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_three_idle_years_near_and_far_jobs_are_on_time() {
    let scheduler = Scheduler::new(1);
    sleep(3 * YEAR).await;
    let log = Log::new();
    let far = scheduler.spawn_after(10 * YEAR, log.job("far"));
    scheduler.spawn_after(secs(10), log.job("near"));
    far.await.unwrap();
    assert_eq!(log.entries(), [(10, "near"), (10 * YEAR.as_secs(), "far")]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_delay_is_accepted_and_never_comes() {
    let scheduler = Scheduler::new(1);
    sleep(YEAR).await;
    let job = scheduler.spawn_after(Duration::MAX, async { 7 });
    let recurring = scheduler.spawn_every(Duration::MAX, || async {});
    assert!(!time_leaps().await);
    sleep(100 * YEAR).await;
    assert!(!job.is_finished());
    assert_eq!(
        (recurring.status().runs, recurring.is_finished()),
        (0, false)
    );
    assert!(job.reset(Instant::now()));
    assert_eq!(job.await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn jobs_run_by_deadline_and_ties_by_submission() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut jobs = Vec::from_iter((0..5000).map(|index| (rng.u64(..40) * 137_000_100, index)));
    for &(nanos, index) in &jobs {
        scheduler.spawn_after(
            Duration::from_nanos(nanos),
            log.slow_job((nanos, index), ms(2)),
        );
    }
    scheduler.drain().await;
    jobs.sort_unstable();
    assert_eq!(log.values(), jobs);
}

#[tokio::test(start_paused = true)]
async fn a_job_for_now_does_not_overtake_what_is_already_due() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    scheduler.spawn_after(secs(2), log.job("timer"));
    let every = log.clone();
    scheduler.spawn_every(secs(3), move || every.job("every"));
    settle().await;
    advance(secs(4)).await;
    scheduler.spawn(log.job("now"));
    scheduler.spawn_at(log.start + secs(1), log.job("past"));
    scheduler.idle().await;
    assert_eq!(log.values(), ["past", "timer", "every", "now"]);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_recurring_jobs_keeps_its_order_among_one_shots() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    for index in 0..2000 {
        let log = log.clone();
        match index % 3 {
            0 => drop(scheduler.spawn_after(secs(1), log.job(index))),
            _ => drop(scheduler.spawn_every(secs(1), move || log.job(index))),
        }
    }
    log.past(1).await;
    assert_eq!(log.values(), Vec::from_iter(0..2000));
}

#[tokio::test(start_paused = true)]
async fn no_more_than_the_limit_run_and_the_queued_cost_no_task() {
    let scheduler = Scheduler::new(3);
    let log = Log::new();
    let jobs = Vec::from_iter((0..999).map(|_| scheduler.spawn(log.slow_job((), secs(3)))));
    log.past(0).await;
    assert_eq!(alive_tasks(), 2, "the driver and one runner");
    join_all(jobs).await;
    assert_eq!(
        log.seconds(),
        Vec::from_iter((0..999).map(|index| index / 3 * 3))
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_is_polled_only_when_it_can_make_progress() {
    let scheduler = Scheduler::new(1);
    let polls = Log::new();
    let job = |index| {
        let (polls, mut work) = (polls.clone(), Box::pin(async { sleep(secs(3)).await }));
        std::future::poll_fn(move |cx| {
            polls.push(index);
            work.as_mut().poll(cx)
        })
    };
    join_all([scheduler.spawn(job(0)), scheduler.spawn(job(1))]).await;
    assert_eq!(polls.entries(), [(0, 0), (3, 0), (3, 1), (6, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_job_holds_back_only_its_permit() {
    let scheduler = Scheduler::new(2);
    let log = Log::new();
    scheduler.spawn(sleep(YEAR));
    join_all([0, 0, 1, 2].map(|second| scheduler.spawn_after(secs(second), log.job(())))).await;
    assert_eq!(log.seconds(), [0, 0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_leaves_room_for_other_tasks() {
    let scheduler = Scheduler::builder().build();
    let done = Counter::default();
    for _ in 0..20_000 {
        let done = done.clone();
        scheduler.spawn_after(secs(1), async move { done.add() });
    }
    let longest_wait = tokio::spawn(async move {
        sleep(secs(1)).await;
        let (mut seen, mut longest) = (0, 0);
        while seen < 20_000 {
            tokio::task::yield_now().await;
            longest = longest.max(done.get() - seen);
            seen = done.get();
        }
        longest
    });
    assert!(longest_wait.await.unwrap() <= 256);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_scheduled_paused_time_does_not_leap() {
    let scheduler = Scheduler::new(1);
    assert!(!time_leaps().await);

    scheduler.spawn_after(secs(1), async {}).await.unwrap();
    assert!(!time_leaps().await, "after a run");

    let job = scheduler.spawn_after(DAY, async {});
    let every = scheduler.spawn_every(DAY, || async {});
    settle().await;
    job.abort();
    every.pause();
    assert!(!time_leaps().await, "after an abort and a pause");

    scheduler.spawn_after(DAY, async {});
    assert!(time_leaps().await);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_due_the_driver_does_not_tick() {
    let scheduler = Scheduler::new(1);
    let metrics = tokio::runtime::Handle::current().metrics();
    let before = metrics.worker_park_count(0);
    scheduler.spawn_after(100 * DAY, async {}).await.unwrap();
    // Tokio's own wheel stops once on each of its levels.
    assert!(metrics.worker_park_count(0) - before < 20);
}

#[tokio::test(start_paused = true)]
async fn the_driver_ends_with_the_last_job_and_the_last_scheduler() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    drop(scheduler.spawn_after(secs(5), log.slow_job((), secs(1))));
    let never = scheduler.spawn_after(Duration::MAX, async {});
    let every = scheduler.spawn_every(secs(4), log.runs(0));
    drop(scheduler);
    log.past(8).await;
    assert_eq!(log.seconds(), [4, 5, 8]);

    every.pause();
    never.abort();
    settle().await;
    assert_eq!(alive_tasks(), 1, "the paused job can be resumed");
    every.cancel();
    settle().await;
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn spare_runners_leave_after_a_spike() {
    let scheduler = Scheduler::builder().build();
    scheduler.spawn_every(ms(10), || async {});
    join_all((0..1000).map(|_| scheduler.spawn(sleep(ms(5))))).await;
    sleep(secs(2)).await;
    assert!(alive_tasks() <= 2, "{}", alive_tasks());
}

#[tokio::test(start_paused = true)]
async fn a_thread_outside_the_runtime_schedules_on_its_paused_time() {
    let scheduler = Scheduler::new(1);
    advance(DAY).await;
    let log = Log::new();
    let job = log.job(());
    let outside = std::thread::spawn(move || scheduler.spawn_after(secs(7), job));
    outside.join().unwrap().await.unwrap();
    assert_eq!(log.seconds(), [7]);
}

#[tokio::test(start_paused = true)]
async fn jobs_and_their_destructors_can_schedule() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    let follow_up = |name| {
        let (scheduler, log) = (scheduler.clone(), log.clone());
        move || drop(scheduler.spawn_after(secs(1), log.job(name)))
    };
    let from_job = follow_up("job");
    scheduler.spawn_after(secs(1), async move { from_job() });
    scheduler.spawn_after(secs(2), holding(OnDrop(follow_up("finished")), async {}));
    scheduler
        .spawn_after(DAY, holding(OnDrop(follow_up("aborted")), async {}))
        .abort();
    log.past(9).await;
    assert_eq!(log.entries(), [(1, "aborted"), (2, "job"), (3, "finished")]);
}

#[tokio::test(start_paused = true)]
async fn futures_need_not_be_sync_and_handles_are() {
    fn shareable<T: Send + Sync + Unpin + std::fmt::Debug>() {}
    shareable::<(
        Scheduler,
        JobHandle<Cell<u8>>,
        AbortHandle,
        ScheduleHandle,
        JobError,
        Run,
    )>();

    let scheduler = Scheduler::new(1);
    let count = Cell::new(0);
    let job = scheduler.spawn_every(ms(50), move || {
        count.set(count.get() + 1);
        holding(count.clone(), sleep(ms(1)))
    });
    let result = scheduler.spawn_after(ms(520), async { Cell::new(1) }).await;
    assert_eq!((result.unwrap().get(), job.status().runs), (1, 10));
}

#[tokio::test(start_paused = true)]
async fn idle_waits_for_what_is_due_and_for_nothing_later() {
    let scheduler = Scheduler::new(1);
    let log = Log::new();
    scheduler.idle().await;
    for second in [1, 1, 60] {
        scheduler.spawn_after(secs(second), log.slow_job((), secs(2)));
    }
    advance(secs(1)).await;
    scheduler.idle().await;
    assert_eq!((log.seconds(), log.start.elapsed()), (vec![1, 3], secs(5)));

    let inner = scheduler.clone();
    scheduler
        .spawn(async move { inner.idle().await })
        .await
        .unwrap();
    assert_eq!(log.start.elapsed(), secs(5));
}

#[cfg(feature = "precise-timing")]
#[tokio::test]
async fn precise_timing_follows_real_and_then_paused_time() {
    let scheduler = Scheduler::builder().precise_timing().build();
    for micros in [0, 50, 700, 3000] {
        let deadline = Instant::now() + Duration::from_micros(micros);
        let job = scheduler.spawn_at(deadline, async { Instant::now() });
        assert!(soon(job).await.unwrap() >= deadline);
    }
    let deadline = Instant::now() + DAY;
    let job = scheduler.spawn_at(deadline, async { Instant::now() });
    settle().await;
    tokio::time::pause();
    assert!((deadline..deadline + ms(2)).contains(&job.await.unwrap()));
}
