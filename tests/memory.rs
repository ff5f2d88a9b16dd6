//! Memory follows the jobs that are alive. A binary of its own, because it counts allocations.

use std::alloc::System;
use std::future::pending;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tickwheel::{Limits, Schedule, Scheduler};
use tokio::time::sleep;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const JOBS: usize = 100_000;
const DAY: Duration = Duration::from_secs(86_400);

fn live_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// Runs `spike` a few times, and checks that less than five bytes for each job stay behind.
async fn assert_given_back(name: &str, limit: usize, spike: impl AsyncFn(&Scheduler)) {
    let scheduler = Scheduler::new(limit);
    let before = live_bytes();
    for round in 0..3 {
        spike(&scheduler).await;
        sleep(Duration::from_secs(1)).await;
        let kept = live_bytes().saturating_sub(before);
        assert!(kept < 5 * JOBS, "{name}, round {round}: {kept} bytes");
    }
    scheduler.shutdown_timeout(Duration::ZERO).await;
}

#[tokio::test(start_paused = true)]
async fn memory_is_given_back_after_a_spike() {
    assert_given_back("aborted", 1, async |scheduler| {
        let add = |index| {
            let capture = vec![0_u8; 200];
            scheduler.spawn_after(DAY + Duration::from_millis(index), async { drop(capture) })
        };
        let jobs = Vec::from_iter((0..JOBS as u64).map(add));
        let peak = live_bytes();
        jobs.iter().for_each(|job| job.abort());
        assert!(
            peak - live_bytes() > 200 * JOBS,
            "captures are freed at once"
        );
    })
    .await;

    assert_given_back("run side by side", usize::MAX, async |scheduler| {
        let job = || async { sleep(Duration::from_millis(5)).await };
        (0..JOBS / 4).for_each(|_| drop(scheduler.spawn_after(Duration::from_millis(1), job())));
    })
    .await;

    assert_given_back(
        "aborted in a queue that never moves",
        1,
        async |scheduler| {
            scheduler.spawn(pending::<()>());
            for index in 0..JOBS {
                scheduler.spawn(async {}).abort();
                if index % 1000 == 0 {
                    tokio::task::yield_now().await;
                }
            }
        },
    )
    .await;

    assert_given_back("moved in a queue that never moves", 1, async |scheduler| {
        scheduler.spawn(pending::<()>());
        let (job, now) = (scheduler.spawn(async {}), tokio::time::Instant::now());
        let before = live_bytes();
        for index in 0..JOBS as u64 {
            assert!(job.reset(now - Duration::from_nanos(index % 3)));
        }
        assert!(live_bytes() < before + 10_000, "even with no yield");
    })
    .await;

    assert_given_back("a group each", 64, async |scheduler| {
        let limits = Limits::new()
            .concurrency(1)
            .rate(1, Duration::from_millis(100));
        scheduler.set_limits("tenant/*", limits);
        for index in 0..JOBS / 4 {
            scheduler.group(format!("tenant/{index}")).spawn(async {});
        }
    })
    .await;

    assert_given_back("named", 1, async |scheduler| {
        for index in 0..JOBS / 2 {
            let job = scheduler
                .job(Schedule::every(Duration::from_millis(1)))
                .times(1);
            job.name(index.to_string()).spawn(|| async {});
        }
    })
    .await;
}
