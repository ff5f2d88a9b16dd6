//! What each library is asked to do, and the workloads that all of them run.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use harness::Sample;
use tokio::time::sleep;

use crate::job::{self, Mixed};
use crate::site::Site;

/// How many jobs each contender may run at once.
pub const CONCURRENCY: usize = 1000;

/// A job queue. Each job that it is given is due at once.
pub trait Contender: Send + Sync + 'static {
    async fn open(site: &Site) -> Self;

    fn add(&self, customer: usize) -> impl Future<Output = ()> + Send;

    /// Adds them in one transaction, the quickest way that it has.
    fn add_many(&self, customers: Range<usize>) -> impl Future<Output = ()> + Send;

    /// Adds jobs that differ in size and in the time at which they came due.
    async fn add_mixed(&self, jobs: Vec<Mixed>);

    /// Starts one worker, in a task of its own.
    async fn start(&self);

    /// Whether the database shows no job as waiting or running.
    async fn is_done(&self, site: &Site) -> bool;
}

pub fn per_job(time: Duration, jobs: usize) -> f64 {
    time.as_nanos() as f64 / jobs as f64
}

/// Times a worker from its start until `jobs` have run and are recorded.
pub async fn time_drain(contender: &impl Contender, site: &Site, jobs: usize) -> Sample {
    site.settle().await;
    let (all_have_run, start) = (job::runs_reach(jobs), Instant::now());
    contender.start().await;
    all_have_run.await;
    // The question that finds it done is not timed, since some take long to answer.
    let mut time = start.elapsed();
    while !contender.is_done(site).await {
        sleep(Duration::from_millis(2)).await;
        time = start.elapsed();
    }
    assert_eq!(job::runs(), jobs, "each job runs once");
    Sample::of("time", per_job(time, jobs))
}

pub async fn drain<C: Contender>(site: &Site, jobs: usize) -> Sample {
    let contender = C::open(site).await;
    contender.add_many(0..jobs).await;
    time_drain(&contender, site, jobs).await
}

/// Drains a mixed backlog from a database in which ten times as many jobs have already run.
pub async fn drain_mixed<C: Contender>(site: &Site, jobs: usize) -> Sample {
    // The first worker ends with its runtime, which is the one way to stop that all contenders share.
    let url = site.url.clone();
    let run_earlier_jobs = move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let site = Site::connect(url).await;
            let contender = C::open(&site).await;
            for part in 0..10 {
                contender.add_many(part * jobs..(part + 1) * jobs).await;
            }
            time_drain(&contender, &site, 10 * jobs).await;
        });
    };
    tokio::task::spawn_blocking(run_earlier_jobs).await.unwrap();

    let contender = C::open(site).await;
    let backlog = (0..jobs).map(Mixed::new).collect();
    contender.add_mixed(backlog).await;
    time_drain(&contender, site, jobs).await
}

/// Adds `jobs` from `tasks` tasks, each of which waits for one before it adds the next.
pub async fn add<C: Contender>(site: &Site, jobs: usize, tasks: usize) -> Sample {
    let contender = Arc::new(C::open(site).await);
    let add_all = async |jobs: Range<usize>| {
        let spawn = |task| {
            let (contender, own) = (
                Arc::clone(&contender),
                jobs.clone().skip(task).step_by(tasks),
            );
            tokio::spawn(async move {
                for customer in own {
                    contender.add(customer).await;
                }
            })
        };
        futures::future::try_join_all((0..tasks).map(spawn))
            .await
            .unwrap();
    };
    // Opens the connections, and prepares the statements.
    add_all(jobs..jobs + 8 * tasks).await;
    let start = Instant::now();
    add_all(0..jobs).await;
    Sample::of("time", per_job(start.elapsed(), jobs))
}

pub async fn add_in_bulk<C: Contender>(site: &Site, jobs: usize) -> Sample {
    let contender = C::open(site).await;
    let start = Instant::now();
    contender.add_many(0..jobs).await;
    Sample::of("time", per_job(start.elapsed(), jobs))
}

/// Adds jobs as fast as the worker runs them, while another client holds a snapshot and so keeps
/// PostgreSQL from cleaning up. Reports the first and the last sixth of the time.
pub async fn under_snapshot<C: Contender>(site: &Site, length: Duration) -> Sample {
    const BACKLOG: usize = 10_000;
    const BATCH: usize = 1000;

    let contender = Arc::new(C::open(site).await);
    contender.add_many(0..BACKLOG).await;
    site.settle().await;
    contender.start().await;
    let _snapshot = site.hold_snapshot().await;
    let producer = tokio::spawn(async move {
        for added in (BACKLOG..).step_by(BATCH) {
            while added - job::runs() > BACKLOG {
                sleep(Duration::from_millis(1)).await;
            }
            contender.add_many(added..added + BATCH).await;
        }
    });
    let mut costs = Vec::new();
    for _ in 0..6 {
        let (before, start) = (job::runs(), Instant::now());
        sleep(length / 6).await;
        costs.push(per_job(start.elapsed(), (job::runs() - before).max(1)));
    }
    assert!(!producer.is_finished(), "jobs are added until the end");
    producer.abort();
    Sample::of("first", costs[0]).and("last", costs[5])
}
