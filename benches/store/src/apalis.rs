//! apalis, with large batches and without its optional write when a job starts.

use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use harness::{Params, Sample};

use crate::site::{self, Args, CONCURRENCY, Pool, Site};

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Schema {
    Shipped,
    /// Without the index that SQLite picks to record results, which makes a drain quadratic.
    Tuned,
}

async fn job(args: Args) -> Result<(), BoxDynError> {
    site::work(args);
    Ok(())
}

/// The two storages share no trait that covers their settings.
macro_rules! with_storage {
    ($site:expr, $batch:expr, |$storage:ident, $table:ident| $code:expr) => {
        match &$site.pool {
            Pool::Sqlite(pool) => {
                // Not `setup`, which turns syncing off.
                SqliteStorage::migrations().run(pool).await.unwrap();
                let config = apalis_sqlite::Config::default().batch_size($batch);
                let mut $storage = SqliteStorage::new(pool).with_config(config.lock_tasks(false));
                let $table = "Jobs";
                $code
            }
            Pool::Postgres(pool) => {
                PostgresStorage::setup(pool).await.unwrap();
                let config = apalis_postgres::Config::default().batch_size($batch);
                let mut $storage = PostgresStorage::new(pool).with_config(config.lock_tasks(false));
                let $table = "apalis.jobs";
                $code
            }
        }
    };
}

pub async fn drain(site: &Site, jobs: usize, batch: usize, schema: Schema) -> Sample {
    let all = Vec::from_iter((0..jobs).map(|customer| Args { customer }));
    with_storage!(site, batch, |storage, table| {
        if let (Schema::Tuned, Pool::Sqlite(_)) = (schema, &site.pool) {
            site.execute("DROP INDEX LIdx").await;
        }
        for chunk in all.chunks(1000) {
            storage.push_bulk(chunk.to_vec()).await.unwrap();
        }
        site.settle().await;
        let worker = WorkerBuilder::new("worker")
            .backend(storage.poll_with_interval(POLL))
            .concurrency(CONCURRENCY)
            .build(job);
        let unfinished =
            format!("SELECT count(*) FROM {table} WHERE status IN ('Pending', 'Queued')");
        site.time(all.len(), &unfinished, worker.run()).await
    })
}

pub async fn add(site: &Site, params: Params) -> Sample {
    with_storage!(site, 1, |storage, _table| {
        let add = async |customer| storage.push(Args { customer }).await.unwrap();
        site::time_each(params, add).await
    })
}
