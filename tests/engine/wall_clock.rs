//! Deadlines on the wall clock, which needs no feature.

use std::time::{SystemTime, UNIX_EPOCH};

use tickwheel::{Schedule, Scheduler, WallClock};

use crate::support::*;

fn wall(second: u64) -> SystemTime {
    UNIX_EPOCH + 50 * YEAR + secs(second)
}

fn start() -> (Scheduler, WallClock) {
    let clock = WallClock::starting_at(wall(0));
    (
        Scheduler::builder()
            .max_concurrency(1)
            .wall_clock(clock.clone())
            .build(),
        clock,
    )
}

#[tokio::test(start_paused = true)]
async fn the_system_clock_moves_with_paused_time() {
    let (scheduler, clock) = (Scheduler::new(1), WallClock::system());
    let start = tokio::time::Instant::now();
    let deadline = clock.now() + YEAR;
    scheduler.spawn_at(deadline, async {}).await.unwrap();
    assert!(start.elapsed().abs_diff(YEAR) < ms(100));
    assert!(clock.now() + ms(1) >= deadline);
}

#[tokio::test]
async fn on_real_time_a_job_waits_for_the_system_clock() {
    let scheduler = Scheduler::new(1);
    for delay in [0, 1, 3, 10] {
        let deadline = SystemTime::now() + ms(delay);
        let started = soon(scheduler.spawn_at(deadline, async { SystemTime::now() })).await;
        assert!(started.unwrap() >= deadline);
    }
}

#[tokio::test(start_paused = true)]
async fn wall_deadlines_follow_steps_and_instants_do_not() {
    for (step_to, wall_at) in [(1000, 10), (90, 20), (0, 110)] {
        let ((scheduler, clock), log) = (start(), Log::new());
        scheduler.spawn_at(wall(100), log.job("wall"));
        scheduler.spawn_after(secs(200), log.job("steady"));
        let every = scheduler.job(Schedule::every(secs(150))).times(1);
        every.spawn_with(log.clone(), |log, _| log.job("every"));
        log.until(10).await;
        clock.set(wall(step_to));
        assert_eq!(clock.now(), wall(step_to));
        log.until(300).await;
        assert_eq!(
            log.entries(),
            [(wall_at, "wall"), (150, "every"), (200, "steady")]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn deadlines_on_both_clocks_share_one_order_and_reset_crosses_them() {
    let ((scheduler, _), log) = (start(), Log::new());
    scheduler.spawn_after(secs(3), log.job(2));
    scheduler.spawn_at(wall(3), log.job(3));
    scheduler.spawn_after(secs(3), log.job(4));
    assert!(scheduler.spawn_after(secs(1), log.job(5)).reset(wall(4)));
    assert!(
        scheduler
            .spawn_at(wall(9), log.job(1))
            .reset(log.start + secs(2))
    );
    scheduler.spawn_at(UNIX_EPOCH - 300 * YEAR, log.job(0));
    advance(secs(5)).await;
    scheduler.idle().await;
    assert_eq!(log.values(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_start_centuries_ago_finds_the_next_slot_at_once() {
    let ((scheduler, _), log) = (start(), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(1)))
        .start_at(wall(0) - 300 * YEAR);
    let job = job.spawn(log.runs(0));
    log.past(2).await;
    assert_eq!(
        (log.seconds(), job.status().skipped),
        (vec![0, 1, 2], 300 * YEAR.as_secs())
    );
}

#[tokio::test(start_paused = true)]
async fn an_interval_follows_the_wall_clock_only_for_its_bounds() {
    let ((scheduler, clock), log) = (start(), Log::new());
    let job = scheduler
        .job(Schedule::every(secs(10)))
        .start_at(wall(100))
        .until(wall(1000));
    let job = job.spawn(log.runs(0));
    for (second, step_to) in [(1, 96), (16, 500), (26, 985)] {
        log.until(second).await;
        clock.set(wall(step_to));
    }
    job.finished().await;
    assert_eq!(log.seconds(), [5, 15, 25, 35]);
}

#[tokio::test(start_paused = true)]
async fn a_wall_rule_gets_its_slots_exactly() {
    let ((scheduler, clock), log) = (start(), Log::new());
    let rule = Schedule::from_wall_fn(|after| [7, 60].map(wall).into_iter().find(|&at| at > after));
    let job = scheduler
        .job(rule)
        .spawn_with(log.clone(), |log, run| log.job(run.slot()));
    log.until(10).await;
    clock.set(wall(0));
    job.finished().await;
    assert_eq!(log.entries(), [(7, wall(7)), (70, wall(60))]);
}

#[test]
fn a_clock_made_before_the_runtime_moves_with_its_scheduler() {
    let clock = WallClock::starting_at(wall(0));
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(async {
            sleep(YEAR).await;
            let _scheduler = Scheduler::builder().wall_clock(clock.clone()).build();
            sleep(DAY).await;
        });
    assert!((wall(0) + DAY..wall(60) + DAY).contains(&clock.now()));
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_a_step_back_takes_from_the_queue_comes_again() {
    let ((scheduler, clock), log) = (start(), Log::new());
    scheduler.spawn(sleep(secs(20)));
    let job = scheduler.job(Schedule::once(wall(100))).spawn(log.runs(0));
    clock.set(wall(100));
    log.until(5).await;
    clock.set(wall(0));
    job.finished().await;
    assert_eq!(log.seconds(), [105]);
}
