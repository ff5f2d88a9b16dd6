//! graphile_worker, with its local queue and batched completions.
//!
//! It deletes a job that succeeds and keeps no result, so it writes less than the others.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerUtils,
};

use crate::contender::{CONCURRENCY, Contender};
use crate::job::{self, Args, Mixed};
use crate::site::{Pool, Site};

pub struct Graphile {
    worker: Arc<Worker>,
    utils: WorkerUtils,
}

impl TaskHandler for Args {
    const IDENTIFIER: &'static str = "job";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        job::work(self).await
    }
}

impl Contender for Graphile {
    async fn open(site: &Site) -> Self {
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
        let worker = Arc::new(worker.init().await.unwrap());
        let utils = worker.create_utils();
        Graphile { worker, utils }
    }

    async fn add(&self, customer: usize) {
        self.utils
            .add_job(Args::small(customer), JobSpec::default())
            .await
            .unwrap();
    }

    async fn add_many(&self, customers: Range<usize>) {
        let spec = JobSpec::default();
        let all = Vec::from_iter(customers.map(|customer| (Args::small(customer), &spec)));
        self.utils.add_jobs(&all).await.unwrap();
    }

    async fn add_mixed(&self, jobs: Vec<Mixed>) {
        let specs = Vec::from_iter(jobs.iter().map(|job| JobSpec {
            run_at: Some(job.due.into()),
            ..JobSpec::default()
        }));
        let all = Vec::from_iter(jobs.into_iter().map(|job| job.args).zip(&specs));
        self.utils.add_jobs(&all).await.unwrap();
    }

    async fn start(&self) {
        let worker = Arc::clone(&self.worker);
        tokio::spawn(async move { worker.run().await.unwrap() });
    }

    async fn is_done(&self, site: &Site) -> bool {
        site.has_no("graphile_worker._private_jobs WHERE last_error IS NULL")
            .await
    }
}
