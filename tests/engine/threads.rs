//! Real time and several threads. These wait for conditions, and assert no speed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use futures::future::join_all;
use tickwheel::{Schedule, Scheduler};
use tokio::time::Instant;

use crate::support::*;

/// A job that holds its thread until the sender is used or dropped, and says whether that was in
/// time.
fn hog() -> (mpsc::Sender<()>, impl Future<Output = bool> + Send) {
    let (release, released) = mpsc::channel();
    (release, async move {
        released.recv_timeout(secs(20)) != Err(mpsc::RecvTimeoutError::Timeout)
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn jobs_that_fall_due_together_spread_over_the_workers() {
    let scheduler = Scheduler::builder().build();
    for delay in [0, 5].repeat(20) {
        let (barrier, due) = (Arc::new(Barrier::new(4)), Instant::now() + ms(delay));
        let meet = |barrier: Arc<Barrier>| scheduler.spawn_at(due, async move { barrier.wait() });
        let results = soon(join_all(std::iter::repeat_n(barrier, 4).map(meet))).await;
        assert!(results.iter().all(Result::is_ok));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_holds_its_thread_does_not_delay_later_ones() {
    for _ in 0..10 {
        let scheduler = Scheduler::new(2);
        let (release, hog) = hog();
        let hog = scheduler.spawn_after(ms(3), hog);
        scheduler.spawn_after(ms(10), async move { drop(release) });
        assert!(hog.await.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_holds_its_thread_after_a_long_calm_delays_no_other() {
    let scheduler = Scheduler::new(2);
    scheduler.spawn_after(DAY, async {});
    scheduler
        .job(Schedule::every(ms(2)))
        .times(30)
        .spawn(|| async {})
        .finished()
        .await;
    for delay in [60, 3, 3] {
        let (release, hog) = hog();
        let hog = scheduler.spawn_after(ms(delay), hog);
        scheduler.spawn_after(ms(delay + 40), async move { drop(release) });
        assert!(hog.await.unwrap());
        scheduler.idle().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_schedules_and_then_holds_its_thread_does_not_hold_the_driver() {
    for delay in [0, 3].repeat(10) {
        let scheduler = Scheduler::new(2);
        let inner = scheduler.clone();
        let outer = scheduler.spawn_after(ms(2), async move {
            let (release, hog) = hog();
            inner.spawn_after(ms(delay), async move { drop(release) });
            hog.await
        });
        assert!(outer.await.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_blocking_job_can_shut_down_and_one_that_is_stuck_is_left_behind() {
    let scheduler = Scheduler::new(2);
    let (barrier, now) = (Arc::new(Barrier::new(2)), Schedule::once(Instant::now()));
    let stuck_at = Arc::clone(&barrier);
    let stuck = scheduler
        .job(now.clone())
        .spawn_blocking(move || _ = [stuck_at.wait(), stuck_at.wait()]);
    let (inner, aborted) = (scheduler.clone(), Log::new());
    let log = aborted.clone();
    scheduler.job(now).spawn_blocking(move || {
        barrier.wait();
        log.push(futures::executor::block_on(inner.shutdown_timeout(ms(1))).aborted);
        barrier.wait();
    });
    soon(stuck.finished()).await;
    assert_eq!(aborted.values(), [1]);
}

/// What became of one job in the race.
#[derive(Default)]
struct Fate {
    starts: Counter,
    drops: Counter,
    cancel_wins: Counter,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_job_in_a_race_starts_at_most_once_and_is_dropped_once() {
    for seed in 0..30 {
        let limit = [1, 3, usize::MAX][seed as usize % 3];
        let scheduler = Scheduler::new(limit);
        let (running, over_limit) = (Counter::default(), Arc::new(AtomicBool::new(false)));
        let (to_rival, from_callers) = mpsc::channel::<(tickwheel::AbortHandle, Arc<Fate>)>();
        let rival = std::thread::spawn(move || {
            for (handle, fate) in from_callers {
                handle.cancel().then(|| fate.cancel_wins.add());
            }
        });
        let callers = (0..3).map(|caller| {
            let (scheduler, to_rival) = (scheduler.clone(), to_rival.clone());
            let (running, over_limit) = (running.clone(), Arc::clone(&over_limit));
            tokio::spawn(async move {
                let mut rng = fastrand::Rng::with_seed(seed * 3 + caller);
                let mut jobs = Vec::new();
                for index in 0..500 {
                    let fate = Arc::new(Fate::default());
                    let (starts, running, over_limit) =
                        (fate.starts.clone(), running.clone(), over_limit.clone());
                    let yields = rng.u8(..3);
                    let job = holding(fate.drops.on_drop(), async move {
                        starts.add();
                        over_limit.fetch_or(running.add() > limit, SeqCst);
                        let _running = OnDrop(|| running.sub());
                        for _ in 0..yields {
                            tokio::task::yield_now().await;
                        }
                    });
                    jobs.push((
                        scheduler.spawn_after(Duration::from_micros(rng.u64(..4) * 300), job),
                        fate,
                    ));
                    let (handle, fate) =
                        &jobs[rng.usize(jobs.len().saturating_sub(30)..jobs.len())];
                    match rng.u8(..12) {
                        0 => handle.abort(),
                        1 => _ = handle.cancel().then(|| fate.cancel_wins.add()),
                        2 => to_rival
                            .send((handle.abort_handle(), fate.clone()))
                            .unwrap(),
                        3 => {
                            _ = handle.reset(Instant::now() + Duration::from_micros(rng.u64(..900)))
                        }
                        4 if index % 4 == 0 => sleep(ms(1)).await,
                        5 if index > 450 && seed % 2 == 0 => {
                            _ = scheduler.shutdown_timeout(ms(0)).await
                        }
                        _ => {}
                    }
                }
                jobs
            })
        });
        let jobs = soon(join_all(callers))
            .await
            .into_iter()
            .flat_map(Result::unwrap);
        drop(to_rival);
        rival.join().unwrap();
        for (handle, fate) in jobs {
            let result = soon(handle).await;
            let (starts, wins) = (fate.starts.get(), fate.cancel_wins.get());
            assert!(starts + wins <= 1 && fate.drops.get() == 1, "seed {seed}");
            assert!(
                result.map_or_else(|error| error.is_cancelled(), |()| starts == 1),
                "seed {seed}"
            );
        }
        assert!(!over_limit.load(SeqCst), "seed {seed}");
        let stats = scheduler.stats();
        assert_eq!(
            stats.succeeded + stats.aborted + stats.cancelled,
            1500,
            "seed {seed}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn runs_under_one_name_never_overlap_however_it_is_fought_over() {
    let scheduler = Scheduler::builder().build();
    let (running, overlaps, runs) = (Counter::default(), Counter::default(), Counter::default());
    let callers = (0..3).map(|seed| {
        let (scheduler, state) = (
            scheduler.clone(),
            (running.clone(), overlaps.clone(), runs.clone()),
        );
        tokio::task::spawn_blocking(move || {
            let mut rng = fastrand::Rng::with_seed(seed);
            while state.2.get() < 2000 {
                let job = scheduler
                    .job(Schedule::every(ms(1)))
                    .name("job")
                    .immediately();
                let job =
                    job.spawn_with(state.clone(), |(running, overlaps, runs), _| async move {
                        (running.add() > 1).then(|| overlaps.add());
                        let _running = OnDrop(|| running.sub());
                        runs.add();
                        tokio::task::yield_now().await;
                    });
                std::thread::yield_now();
                match rng.u8(..8) {
                    0 => job.abort(),
                    1 => _ = scheduler.remove("job"),
                    2 => _ = [job.pause(), job.resume()],
                    3 => job.run_now(),
                    _ => {}
                }
            }
        })
    });
    assert!(soon(join_all(callers)).await.iter().all(Result::is_ok));
    assert!(scheduler.jobs().len() <= 1);
    soon(scheduler.shutdown()).await;
    assert_eq!(
        (overlaps.get(), running.get(), scheduler.jobs().len()),
        (0, 0, 0)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_holds_its_thread_does_not_hold_the_result_before_it() {
    let (scheduler, (release, hog)) = (Scheduler::new(1), hog());
    let due = Instant::now() + ms(20);
    let quick = scheduler.spawn_at(due, async {});
    tokio::spawn(holding(release, quick));
    assert!(scheduler.spawn_at(due, hog).await.unwrap());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_has_awaited_does_not_hold_the_job_that_it_spawns() {
    let (scheduler, (release, hog)) = (Scheduler::new(2), hog());
    let inner = scheduler.clone();
    let parent = scheduler.spawn(async move {
        sleep(ms(5)).await;
        inner.spawn(async { drop(release) });
        hog.await
    });
    assert!(parent.await.unwrap());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn block_in_place_on_the_only_worker_holds_back_no_job() {
    let (scheduler, (release, hog)) = (Scheduler::new(2), hog());
    let blocked = async { tokio::task::block_in_place(|| futures::executor::block_on(hog)) };
    let blocked = scheduler.spawn(blocked);
    scheduler.spawn_after(ms(10), async { drop(release) });
    assert!(blocked.await.unwrap());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn draining_a_paused_scheduler_runs_its_one_shots() {
    for _ in 0..10 {
        let scheduler = Scheduler::new(4);
        scheduler.pause();
        scheduler.spawn(async {});
        (0..1000).for_each(|_| {
            drop(
                scheduler
                    .job(Schedule::once(Instant::now()))
                    .spawn(|| async {}),
            )
        });
        soon(scheduler.drain()).await;
        assert_eq!(scheduler.stats().succeeded, 1001);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_waits_for_a_job_that_a_job_has_made_due() {
    fn chain(scheduler: Scheduler, links: Counter) {
        scheduler.clone().spawn_at(Instant::now(), async move {
            if links.add() < 50 {
                chain(scheduler, links);
            }
        });
    }
    for _ in 0..300 {
        let (scheduler, links) = (Scheduler::new(4), Counter::default());
        // With a timer to come, the driver takes another turn while a job runs.
        let _later = scheduler.spawn_after(DAY, async {}).abort_on_drop();
        chain(scheduler.clone(), links.clone());
        soon(scheduler.idle()).await;
        assert_eq!(links.get(), 50);
    }
}

/// Here the precise timer is the driver's only one.
#[cfg(feature = "precise-timing")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn precise_timing_wakes_for_every_deadline_and_never_early() {
    let scheduler = Scheduler::builder().precise_timing().build();
    let _far = scheduler.spawn_after(DAY, async {}).abort_on_drop();
    for micros in [0, 20, 300, 4000].repeat(10) {
        let deadline = Instant::now() + Duration::from_micros(micros);
        let job = scheduler.spawn_at(deadline, async { Instant::now() });
        assert!(soon(job).await.unwrap() >= deadline);
    }
}
