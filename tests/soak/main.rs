//! Seeded mixed operations from several threads, ending in a shutdown under load.
//!
//! ```text
//! SOAK_OPERATIONS=50000000 SOAK_SEED=1 cargo test --release --test soak -- --nocapture
//! ```

mod caller;
mod ledger;

use std::alloc::System;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tickwheel::{Limits, Scheduler};

use caller::Caller;
use ledger::{GROUP_LIMIT, LIMIT, Ledger, Planned};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn live_bytes() -> usize {
    let stats = HEAP.stats();
    stats
        .bytes_allocated
        .saturating_sub(stats.bytes_deallocated)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn soak() {
    let (operations, seed) = (setting("SOAK_OPERATIONS", 400_000), setting("SOAK_SEED", 1));
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<Planned>() {
            report_panic(panic);
        }
    }));

    let ledger = Arc::new(Ledger::new());
    let builder = Scheduler::builder().max_concurrency(LIMIT);
    let scheduler = builder.wall_clock(ledger.clock.clone()).build();
    scheduler.set_limits("*", Limits::new().concurrency(GROUP_LIMIT));
    let caller = |index| Caller::new(&scheduler, &ledger, seed << 8 | index).run();
    let outside = caller(0);
    let callers = [
        tokio::task::spawn_blocking(|| futures::executor::block_on(outside)),
        tokio::spawn(caller(1)),
        tokio::spawn(caller(2)),
    ];

    // The least that the heap holds in each tenth of the run. A leak raises it; a burst does not.
    let mut floors = [usize::MAX; 10];
    while let done = ledger.operations.load(SeqCst)
        && done < operations
    {
        assert!(
            !callers.iter().any(|caller| caller.is_finished()),
            "a caller has failed"
        );
        let floor = &mut floors[(done * 10 / operations) as usize];
        *floor = live_bytes().min(*floor);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let report = scheduler.shutdown_timeout(Duration::from_millis(1)).await;
    ledger.is_over.store(true, SeqCst);
    for caller in callers {
        caller.await.unwrap();
    }
    scheduler.shutdown().await;

    let stats = scheduler.stats();
    println!("{operations} operations\n{report:?}\n{stats:?}\nheap floors: {floors:?}");
    assert_eq!(*ledger.faults.lock().unwrap(), [""; 0]);
    assert_eq!(ledger.alive.load(SeqCst), 0, "jobs that were never dropped");
    assert_eq!((stats.waiting, stats.queued, stats.running), (0, 0, 0));
    let ended = [
        stats.succeeded,
        stats.failed,
        stats.panicked,
        stats.timed_out,
        stats.aborted,
    ];
    assert_eq!(ended.iter().sum::<u64>(), ledger.starts.load(SeqCst));
    assert!(ended.iter().all(|&count| count > 0) && report.cancelled > 0);

    let measured = Vec::from_iter(floors[1..].iter().filter(|&&floor| floor != usize::MAX));
    assert!(
        *measured[measured.len() - 1] < 2 * measured[0] + (1 << 20),
        "memory grows"
    );
}
