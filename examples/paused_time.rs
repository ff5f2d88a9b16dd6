//! A test of code that schedules, on Tokio's paused time. A day passes in no time.
//!
//! ```text
//! cargo test --example paused_time
//! cargo run --example paused_time
//! ```

use std::time::Duration;

use tickwheel::Scheduler;
use tokio::sync::mpsc;

const HOUR: Duration = Duration::from_secs(3600);

/// The code under test. It needs no special clock.
fn remind(scheduler: &Scheduler, outbox: mpsc::UnboundedSender<&'static str>) {
    for (hours, text) in [(1, "your basket is waiting"), (24, "last chance")] {
        let outbox = outbox.clone();
        scheduler.spawn_after(hours * HOUR, async move { outbox.send(text) });
    }
}

#[cfg_attr(test, tokio::test(start_paused = true))]
#[cfg_attr(not(test), tokio::main(flavor = "current_thread", start_paused = true))]
async fn main() {
    let scheduler = Scheduler::new(4);
    let (outbox, mut sent) = mpsc::unbounded_channel();
    let start = tokio::time::Instant::now();
    remind(&scheduler, outbox);

    // Move time by hand, and let what came due finish.
    tokio::time::advance(HOUR).await;
    scheduler.idle().await;
    assert_eq!(sent.try_recv(), Ok("your basket is waiting"));
    assert!(sent.is_empty());

    // Or just wait: time leaps to the next job.
    assert_eq!(sent.recv().await, Some("last chance"));
    assert_eq!(start.elapsed(), 24 * HOUR);
    println!("both reminders went out on time");
}
