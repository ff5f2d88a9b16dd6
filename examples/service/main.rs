//! A web service with orders that time out, a cron report, and trials and reminders that survive
//! restarts.
//!
//! ```text
//! cargo run --example service --features sqlite,serde
//!
//! curl -X POST localhost:3000/orders
//! curl -X POST localhost:3000/orders/0/pay
//! curl localhost:3000/reminders --json '{"name": "tea", "at": "2030-01-01T16:00Z", "text": "Tea!"}'
//! curl -X POST localhost:3000/trials/ada@example.com
//! curl -X POST localhost:3000/trials/ada@example.com/subscribe
//! curl -X POST localhost:3000/jobs/report/run
//! curl localhost:3000/jobs
//! ```
//!
//! The users and the stored jobs are kept in `service.db`. SIGTERM or Ctrl-C stops it gracefully.

mod jobs;
mod orders;
mod reminders;
#[cfg(all(test, unix))]
mod tests;
mod trials;

use std::error::Error;
use std::time::Duration;

use tickwheel::store::sqlx::SqlitePool;
use tickwheel::store::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tickwheel::store::{Store, Worker};
use tickwheel::{Retry, Schedule, Scheduler};
use tokio::net::TcpListener;

use orders::Orders;
use trials::Trials;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    serve(listener, "sqlite://service.db", Duration::from_secs(30)).await
}

async fn serve(
    listener: TcpListener,
    database: &str,
    time_to_pay: Duration,
) -> Result<(), Box<dyn Error>> {
    let stop = stop_signal()?;
    let scheduler = Scheduler::new(64);
    let orders = Orders::new(&scheduler, time_to_pay);

    scheduler
        .job(Schedule::cron("TZ=Europe/Berlin 30 9 * * MON-FRI")?)
        .name("report")
        .timeout(Duration::from_secs(60))
        .retry(Retry::exponential(Duration::from_secs(5)))
        .spawn_with(orders.clone(), |orders, _run| async move {
            tracing::info!(paid = orders.count_paid(), "report");
        });

    let (trials, worker) = start_stored_jobs(database, &scheduler).await?;

    let app = orders::routes(orders)
        .merge(reminders::routes(trials.store.clone()))
        .merge(trials::routes(trials))
        .merge(jobs::routes(scheduler.clone()));
    tracing::info!(address = %listener.local_addr()?, "listening");
    axum::serve(listener, app)
        .with_graceful_shutdown(stop)
        .await?;

    // Requests first, since they schedule jobs. The worker last, to record how its runs ended.
    let report = scheduler.shutdown_timeout(Duration::from_secs(10)).await;
    worker.shutdown().await;
    tracing::info!(report.cancelled, report.aborted, "stopped");
    Ok(())
}

/// The users and the jobs share one database, so that one transaction can write both.
async fn start_stored_jobs(
    database: &str,
    scheduler: &Scheduler,
) -> Result<(Trials, Worker), Box<dyn Error>> {
    let options: SqliteConnectOptions = database.parse()?;
    let options = options
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let pool = SqlitePool::connect_with(options).await?;
    let store = Store::from_sqlite(pool.clone()).await?;
    let trials = Trials::new(pool, store.clone()).await?;

    store.declare("service", [trials::weekly_digest()?]).await?;
    let worker = store
        .worker(scheduler)
        .handler(reminders::HANDLER, reminders::send)
        .handler(trials::MAIL, trials::mail)
        .start()
        .await?;
    Ok((trials, worker))
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
