//! What every entrant shares: a fresh database, the job, and the way that a drain is timed.

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use harness::{Params, Sample};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, PgPool, SqlitePool};
use tempfile::TempDir;
use tokio::sync::Notify;

/// How many jobs each entrant may run at once.
pub const CONCURRENCY: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

/// The arguments of every job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Args {
    pub customer: usize,
}

/// An empty database that syncs every commit to disk.
pub struct Site {
    pub url: String,
    pub pool: Pool,
    _folder: TempDir,
}

pub enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Site {
    pub async fn new(engine: Engine) -> Self {
        // Not the system's temporary folder, which may be in memory and sync for free.
        let folder = TempDir::new_in(env::current_exe().unwrap().parent().unwrap()).unwrap();
        let (url, pool) = match engine {
            Engine::Sqlite => {
                let url = format!("sqlite://{}", folder.path().join("jobs.db").display());
                let pool = sqlite_pool(&url).await;
                (url, Pool::Sqlite(pool))
            }
            Engine::Postgres => {
                on_server(format!("CREATE DATABASE {}", database())).await;
                let url = format!("{}/{}", server().rsplit_once('/').unwrap().0, database());
                let pool = PgPool::connect(&url).await.unwrap();
                (url, Pool::Postgres(pool))
            }
        };
        Self {
            url,
            pool,
            _folder: folder,
        }
    }

    pub async fn execute(&self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match &self.pool {
            Pool::Sqlite(pool) => drop(sql.execute(pool).await.unwrap()),
            Pool::Postgres(pool) => drop(sql.execute(pool).await.unwrap()),
        }
    }

    pub async fn count(&self, sql: &str) -> usize {
        let sql = AssertSqlSafe(sql);
        let count: i64 = match &self.pool {
            Pool::Sqlite(pool) => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap(),
            Pool::Postgres(pool) => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap(),
        };
        count as usize
    }

    /// Does the upkeep that loading has made due, so that it falls in nobody's measurement.
    pub async fn settle(&self) {
        match self.pool {
            Pool::Sqlite(_) => self.execute("PRAGMA wal_checkpoint(TRUNCATE)").await,
            Pool::Postgres(_) => {
                self.execute("VACUUM ANALYZE").await;
                self.execute("CHECKPOINT").await;
            }
        }
    }

    /// Times `worker` until `jobs` have run and the query `unfinished` counts none.
    pub async fn time(&self, jobs: usize, unfinished: &str, worker: impl Future) -> Sample {
        let all_have_run = runs_reach(jobs);
        let start = Instant::now();
        let finished = async {
            all_have_run.await;
            while self.count(unfinished).await > 0 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::select! {
            () = finished => {}
            _ = worker => panic!("the worker ended early"),
        }
        assert_eq!(RUNS.load(Ordering::Relaxed), jobs, "each job runs once");
        Sample::of("time", start.elapsed().as_nanos() as f64 / jobs as f64)
    }

    pub async fn remove(self) {
        if let Pool::Postgres(_) = self.pool {
            on_server(format!("DROP DATABASE {} WITH (FORCE)", database())).await;
        }
    }
}

/// Opens a pool with the durability that tickwheel gives its own connections.
async fn sqlite_pool(url: &str) -> SqlitePool {
    let options = url.parse::<SqliteConnectOptions>().unwrap();
    let options = options
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Extra)
        .pragma("fullfsync", "ON")
        // The speed settings from apalis's own set-up, here on every connection.
        .pragma("temp_store", "MEMORY")
        .pragma("cache_size", "64000");
    SqlitePool::connect_with(options).await.unwrap()
}

/// Times calls to `add`, one after another.
pub async fn time_each(params: Params, mut add: impl AsyncFnMut(usize)) -> Sample {
    let (start, calls) = (Instant::now(), params.size(1000));
    for call in 0..calls {
        add(call).await;
    }
    Sample::of("time", start.elapsed().as_nanos() as f64 / calls as f64)
}

static RUNS: AtomicUsize = AtomicUsize::new(0);
static TARGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static REACHED: Notify = Notify::const_new();

/// Call it before the first run.
pub fn runs_reach(count: usize) -> impl Future {
    TARGET.store(count, Ordering::Relaxed);
    REACHED.notified()
}

/// The body of every job.
pub fn work(args: Args) {
    std::hint::black_box(args.customer);
    if RUNS.fetch_add(1, Ordering::Relaxed) + 1 == TARGET.load(Ordering::Relaxed) {
        REACHED.notify_one();
    }
}

fn server() -> String {
    env::var("TICKWHEEL_POSTGRES_URL").expect("no server; run this under scripts/with-postgres")
}

fn database() -> String {
    format!("bench_{}", std::process::id())
}

async fn on_server(sql: String) {
    let pool = PgPool::connect(&server()).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(&pool)
        .await
        .unwrap();
}
