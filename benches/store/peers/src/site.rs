//! A fresh database for each measurement.

use std::env;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, PgPool, SqlitePool};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

/// An empty database that syncs every commit to disk.
pub struct Site {
    pub url: String,
    pub pool: Pool,
    _folder: Option<TempDir>,
}

#[derive(Clone)]
pub enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Site {
    pub async fn new(engine: Engine) -> Self {
        // Not the system's temporary folder, which may be in memory and sync for free.
        let folder = TempDir::new_in(env::current_exe().unwrap().parent().unwrap()).unwrap();
        let url = match engine {
            Engine::Sqlite => format!("sqlite://{}", folder.path().join("jobs.db").display()),
            Engine::Postgres => {
                on_server(format!("CREATE DATABASE {}", database())).await;
                format!("{}/{}", server().rsplit_once('/').unwrap().0, database())
            }
        };
        Self {
            _folder: Some(folder),
            ..Self::connect(url).await
        }
    }

    /// Reaches an existing site through a new pool.
    pub async fn connect(url: String) -> Self {
        let pool = match url.starts_with("sqlite") {
            true => Pool::Sqlite(sqlite_pool(&url).await),
            false => Pool::Postgres(PgPool::connect(&url).await.unwrap()),
        };
        Self {
            url,
            pool,
            _folder: None,
        }
    }

    pub async fn execute(&self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match &self.pool {
            Pool::Sqlite(pool) => drop(sql.execute(pool).await.unwrap()),
            Pool::Postgres(pool) => drop(sql.execute(pool).await.unwrap()),
        }
    }

    /// Whether `rows`, which follows a `FROM`, gives none.
    pub async fn has_no(&self, rows: &str) -> bool {
        let sql = AssertSqlSafe(format!("SELECT NOT EXISTS (SELECT 1 FROM {rows})"));
        match &self.pool {
            Pool::Sqlite(pool) => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap(),
            Pool::Postgres(pool) => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap(),
        }
    }

    /// The snapshot lasts as long as the transaction.
    pub async fn hold_snapshot(&self) -> sqlx::Transaction<'static, sqlx::Postgres> {
        let pool = PgPool::connect(&self.url).await.unwrap();
        pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            .await
            .unwrap()
    }

    /// Does the upkeep that loading has made due, so that it falls in nobody's measurement.
    pub async fn settle(&self) {
        match self.pool {
            // A connection that has yet to read the new schema would wait for its own lock.
            Pool::Sqlite(_) => {
                self.execute("SELECT count(*) FROM sqlite_schema; PRAGMA wal_checkpoint(TRUNCATE)")
                    .await;
            }
            Pool::Postgres(_) => {
                self.execute("VACUUM ANALYZE").await;
                self.execute("CHECKPOINT").await;
            }
        }
    }

    pub async fn remove(engine: Engine) {
        if engine == Engine::Postgres {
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
    let options = options.busy_timeout(std::time::Duration::from_secs(60));
    SqlitePoolOptions::new()
        .test_before_acquire(false)
        .connect_with(options)
        .await
        .unwrap()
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
