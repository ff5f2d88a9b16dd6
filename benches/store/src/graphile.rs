//! graphile_worker, with its local queue and batched completions.
//!
//! It deletes a job that succeeds and keeps no result, so it writes less than the others.

use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use harness::{Params, Sample};

use crate::BACKLOG;
use crate::site::{self, Args, CONCURRENCY, Pool, Site};

impl TaskHandler for Args {
    const IDENTIFIER: &'static str = "job";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        site::work(self);
    }
}

pub async fn drain(site: &Site, params: Params) -> Sample {
    let jobs = params.size(BACKLOG);
    let Pool::Postgres(pool) = &site.pool else {
        panic!("graphile_worker needs PostgreSQL");
    };
    let worker = WorkerOptions::default()
        .pg_pool(pool.clone())
        .concurrency(CONCURRENCY)
        .local_queue(LocalQueueConfig::default().with_size(CONCURRENCY))
        .complete_job_batch_delay(Duration::from_millis(5))
        .listen_os_shutdown_signals(false)
        .define_job::<Args>();
    let worker = worker.init().await.unwrap();

    let spec = JobSpec::default();
    let all: Vec<_> = (0..jobs)
        .map(|customer| (Args { customer }, &spec))
        .collect();
    worker.create_utils().add_jobs(&all).await.unwrap();
    site.settle().await;

    let unfinished = "SELECT count(*) FROM graphile_worker._private_jobs";
    site.time(jobs, unfinished, worker.run()).await
}
