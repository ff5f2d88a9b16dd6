//! A nightly job plans the day's start and stop jobs, which then survive a restart.
//!
//! ```text
//! cargo run --example stored_jobs --features sqlite
//! ```
//!
//! It starts itself twice, as two lives of one service. The "day" lasts two seconds.

use std::env;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwheel::store::{HandlerError, Store, StoredJob, Worker};
use tickwheel::{Run, Schedule, Scheduler};

const HALF_DAY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Switch {
    customer: String,
    on: bool,
}

async fn plan_day(store: Store, customers: Vec<String>, run: Run) -> Result<usize, HandlerError> {
    // Times that follow from the slot make a repeat of this run harmless.
    let (morning, evening) = (run.slot() + HALF_DAY, run.slot() + 2 * HALF_DAY);
    let mut jobs = Vec::new();
    for customer in &customers {
        for (action, on, when) in [("start", true, morning), ("stop", false, evening)] {
            let job = StoredJob::new(
                format!("{action}/{customer}"),
                "switch",
                Schedule::once(when),
            );
            let customer = customer.clone();
            jobs.push(job.args(Switch { customer, on }));
        }
    }
    store.upsert_many(jobs).await?;
    Ok(2 * customers.len())
}

/// What the service does at every start.
async fn boot(store: &Store) -> Result<Worker, HandlerError> {
    let nightly = Schedule::cron("TZ=Europe/Berlin 0 4 * * *")?;
    let plan = StoredJob::new("plan", "plan_day", nightly).args(["acme", "globex"]);
    store.declare("nightly", [plan]).await?;

    let worker = store
        .worker(&Scheduler::new(4))
        .handler_with("plan_day", store.clone(), plan_day)
        .handler("switch", |Switch { customer, on }, _run| async move {
            Ok(format!("{customer} is {}", if on { "on" } else { "off" }))
        });
    Ok(worker.start().await?)
}

async fn first_life(store: &Store) -> Result<(), HandlerError> {
    let worker = boot(store).await?;
    store.run_now("plan").await?;
    while store.runs("plan", 1).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    store.set_enabled("stop/globex", false).await?;
    worker.shutdown().await;
    println!("Planned the day, and disabled stop/globex. Restarting.\n");
    Ok(())
}

async fn second_life(store: &Store) -> Result<(), HandlerError> {
    let worker = boot(store).await?;
    store.finished("stop/acme").await?;
    worker.shutdown().await;

    for job in store.list(None, 100).await? {
        let next = job.next_run.map_or("-".into(), |next| next.to_string());
        println!("{:<13} {:<9} next {next}", job.name, job.state);
        for run in store.runs(&job.name, 10).await? {
            let value = run.value.unwrap_or_default();
            println!("    {:.0}  {}  {value}", run.started_at, run.outcome);
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    if let [life, url] = &Vec::from_iter(env::args().skip(1))[..] {
        let store = Store::open(url).await?;
        return match life.as_str() {
            "first" => first_life(&store).await,
            _ => second_life(&store).await,
        };
    }
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}", folder.path().join("jobs.db").display());
    for life in ["first", "second"] {
        if !Command::new(env::current_exe()?)
            .args([life, &url])
            .status()?
            .success()
        {
            return Err(format!("the {life} process failed").into());
        }
    }
    Ok(())
}
