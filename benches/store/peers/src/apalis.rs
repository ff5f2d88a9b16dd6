//! apalis, with large batches and without its optional write when a job starts.

use std::ops::Range;
use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;

use crate::contender::{CONCURRENCY, Contender};
use crate::job::{self, Args, Mixed};
use crate::site::{Pool, Site};

const POLL: Duration = Duration::from_millis(5);

/// Fetches up to `BATCH` jobs at a time.
pub struct Apalis<const BATCH: usize>(Pool);

async fn run(args: Args) -> Result<(), BoxDynError> {
    Ok(job::work(args).await?)
}

/// The two storages share no trait that covers their settings.
macro_rules! with_storage {
    ($pool:expr, |$storage:pat_param| $code:expr) => {
        match $pool {
            Pool::Sqlite(pool) => {
                let config = apalis_sqlite::Config::default().batch_size(BATCH);
                let $storage = SqliteStorage::new(pool).with_config(config.lock_tasks(false));
                $code
            }
            Pool::Postgres(pool) => {
                let config = apalis_postgres::Config::default().batch_size(BATCH);
                let $storage = PostgresStorage::new(pool).with_config(config.lock_tasks(false));
                $code
            }
        }
    };
}

impl<const BATCH: usize> Contender for Apalis<BATCH> {
    async fn open(site: &Site) -> Self {
        match &site.pool {
            Pool::Sqlite(pool) => {
                // Not `setup`, which turns syncing off.
                SqliteStorage::migrations().run(pool).await.unwrap();
                // SQLite picks this index to record results, which makes a drain quadratic.
                site.execute("DROP INDEX IF EXISTS LIdx").await;
            }
            Pool::Postgres(pool) => PostgresStorage::setup(pool).await.unwrap(),
        }
        Apalis(site.pool.clone())
    }

    async fn add(&self, customer: usize) {
        with_storage!(&self.0, |mut storage| storage
            .push(Args::small(customer))
            .await
            .unwrap());
    }

    async fn add_many(&self, customers: Range<usize>) {
        let all = Vec::from_iter(customers.map(Args::small));
        with_storage!(&self.0, |mut storage| storage.push_bulk(all).await.unwrap());
    }

    async fn add_mixed(&self, jobs: Vec<Mixed>) {
        let task = |job: Mixed| TaskBuilder::new(job.args).run_at_time(job.due).build();
        let tasks = futures::stream::iter(jobs.into_iter().map(task));
        with_storage!(&self.0, |mut storage| storage
            .push_all(tasks)
            .await
            .unwrap());
    }

    async fn start(&self) {
        with_storage!(&self.0, |storage| {
            let worker = WorkerBuilder::new(format!("worker-{}", fastrand::u32(..)))
                .backend(storage.poll_with_interval(POLL))
                .concurrency(CONCURRENCY)
                .build(run);
            tokio::spawn(async { worker.run().await.unwrap() });
        });
    }

    async fn is_done(&self, site: &Site) -> bool {
        let table = match self.0 {
            Pool::Sqlite(_) => "Jobs",
            Pool::Postgres(_) => "apalis.jobs",
        };
        site.has_no(&format!("{table} WHERE status IN ('Pending', 'Queued')"))
            .await
    }
}
