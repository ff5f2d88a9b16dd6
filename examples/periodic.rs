//! Periodic work in an application, with a clean stop on Ctrl-C.
//!
//! ```text
//! cargo run --example periodic
//! ```

use std::time::Duration;

use tickwheel::{Retry, Schedule, Scheduler, Status};

#[tokio::main]
async fn main() -> std::io::Result<()> {
    // Failed runs are logged through `tracing`.
    tracing_subscriber::fmt::init();
    let scheduler = Scheduler::new(8);

    scheduler.spawn_every(Duration::from_secs(1), || async { println!("heartbeat") });

    scheduler
        .job(Schedule::fixed_delay(Duration::from_secs(3)))
        .name("export")
        .immediately()
        .timeout(Duration::from_secs(10))
        .retry(Retry::exponential(Duration::from_millis(100)))
        .spawn_with("orders", |table, run| async move {
            for batch in 1..=5 {
                // Between batches is a safe place to stop.
                if run.is_stopping() {
                    break;
                }
                export(table, batch).await?;
            }
            Ok::<_, std::io::Error>(())
        });

    tokio::signal::ctrl_c().await?;
    print!("\n{}", Status::table(&scheduler.jobs()));
    let report = scheduler.shutdown_timeout(Duration::from_secs(5)).await;
    println!(
        "stopped: {} cancelled, {} aborted",
        report.cancelled, report.aborted
    );
    Ok(())
}

async fn export(table: &str, batch: u32) -> std::io::Result<()> {
    tokio::time::sleep(Duration::from_millis(400)).await;
    println!("exported batch {batch} of {table}");
    Ok(())
}
