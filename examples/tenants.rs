//! One tenant floods a service, and the others stay on time.
//!
//! ```text
//! cargo run --example tenants --features sqlite
//! ```

use std::time::Duration;

use tickwheel::store::{Store, StoreError, StoredJob};
use tickwheel::{Limits, Run, Schedule, Scheduler, State};
use tokio::time::sleep;

const NOW: Duration = Duration::ZERO;

fn check(tenant: &str) -> StoredJob {
    StoredJob::unnamed("check", Schedule::after(NOW)).group(format!("tenant/{tenant}"))
}

fn mail(subject: &str) -> StoredJob {
    StoredJob::unnamed("mail", Schedule::after(NOW))
        .group("mail")
        .args(subject)
}

/// Waits for a job, and says how long after its slot it started.
async fn lateness(store: &Store, job: StoredJob) -> Result<Duration, StoreError> {
    let name = job.name().to_owned();
    store.insert(job).await?;
    let run = store.finished(name).await?.expect("nothing removes it");
    Ok(run.started_at.duration_since(run.slot).unsigned_abs())
}

/// Returns the longest that anyone but the flood has waited.
async fn serve(store: &Store) -> Result<Duration, StoreError> {
    // These hold across all workers, and each tenant has five of its own.
    store
        .set_limits("tenant/*", Limits::new().concurrency(5))
        .await?;
    store
        .set_limits("mail", Limits::new().rate(10, Duration::from_secs(1)))
        .await?;

    // Two replicas of the service.
    let mut workers = Vec::new();
    for _ in 0..2 {
        let worker = store
            .worker(&Scheduler::new(16))
            .handler("check", |(), _: Run| async {
                sleep(Duration::from_millis(500)).await;
                Ok(())
            })
            .handler("mail", |subject: String, _: Run| async move {
                Ok(format!("sent {subject:?}"))
            });
        workers.push(worker.start().await?);
    }

    store.upsert_many((0..5000).map(|_| check("flood"))).await?;
    store
        .upsert_many((0..5000).map(|_| mail("A reminder")))
        .await?;
    sleep(Duration::from_secs(1)).await;

    let mut longest = Duration::ZERO;
    for (what, job) in [
        ("acme's check", check("acme")),
        ("globex's check", check("globex")),
        ("the welcome mail", mail("Welcome").priority(1)),
    ] {
        let late = lateness(store, job).await?;
        println!("{what} started after {} ms", late.as_millis());
        longest = longest.max(late);
    }
    for group in ["tenant/flood", "mail"] {
        let count = |state| async move { store.select().group(group).state(state).count().await };
        let (done, waiting) = (count(State::Finished).await?, count(State::Queued).await?);
        println!("{group}: {done} done, {waiting} waiting");
    }
    for worker in workers {
        worker.shutdown().await;
    }
    Ok(longest)
}

#[tokio::main]
async fn main() -> Result<(), StoreError> {
    serve(&Store::open("sqlite::memory:").await?)
        .await
        .map(drop)
}

#[tokio::test(start_paused = true)]
async fn the_flood_delays_nobody_else() {
    let store = Store::open("sqlite::memory:").await.unwrap();
    // The welcome mail waits for the next start that the rate allows, and no longer.
    assert!(serve(&store).await.unwrap() <= Duration::from_millis(110));
}
