//! awa, on its append-only queue storage, with no deadline so that it claims in compact batches.

use std::ops::Range;
use std::time::Duration;

use awa::{Client, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use sqlx_for_awa::PgPool;

use crate::contender::{CONCURRENCY, Contender};
use crate::job::{self, Args, Mixed};
use crate::site::Site;

const QUEUE: &str = "default";

pub struct Awa {
    pool: PgPool,
    storage: QueueStorage,
    client: Client,
}

impl JobArgs for Args {
    fn kind() -> &'static str {
        "job"
    }
}

fn params(customers: Range<usize>) -> Vec<awa::InsertParams> {
    let params = |customer| awa::model::insert::params(&Args::small(customer)).unwrap();
    customers.map(params).collect()
}

impl Contender for Awa {
    async fn open(site: &Site) -> Self {
        let pool = PgPool::connect(&site.url).await.unwrap();
        awa::migrations::run(&pool).await.unwrap();
        let storage = QueueStorage::new(QueueStorageConfig::default()).unwrap();
        storage.install(&pool).await.unwrap();
        let queue = QueueConfig {
            max_workers: CONCURRENCY as u32,
            claim_batch_size: CONCURRENCY,
            poll_interval: Duration::from_millis(5),
            deadline_duration: Duration::ZERO,
            ..QueueConfig::default()
        };
        let client = Client::builder(pool.clone()).queue(QUEUE, queue);
        let client = client.register(|args: Args, _| async {
            job::work(args).await.map_err(awa::JobError::retryable)?;
            Ok(JobResult::Completed)
        });
        Awa {
            pool,
            storage,
            client: client.build().unwrap(),
        }
    }

    async fn add(&self, customer: usize) {
        awa::insert(&self.pool, &Args::small(customer))
            .await
            .unwrap();
    }

    async fn add_many(&self, customers: Range<usize>) {
        self.storage
            .enqueue_params_copy(&self.pool, &params(customers))
            .await
            .unwrap();
    }

    async fn add_mixed(&self, jobs: Vec<Mixed>) {
        let params = |job: Mixed| {
            let options = awa::InsertOpts {
                run_at: Some(job.due.into()),
                ..awa::InsertOpts::default()
            };
            awa::model::insert::params_with(&job.args, options).unwrap()
        };
        let all = Vec::from_iter(jobs.into_iter().map(params));
        let added = self.storage.enqueue_params_copy(&self.pool, &all);
        added.await.unwrap();
    }

    async fn start(&self) {
        self.client.start().await.unwrap();
    }

    async fn is_done(&self, _: &Site) -> bool {
        let counts = self.storage.queue_counts(&self.pool, QUEUE).await.unwrap();
        counts.available + counts.running == 0
    }
}
