//! An empty database for one test.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tickwheel::store::Store;
use tickwheel::store::sqlx::{self, AssertSqlSafe, Connection};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The PostgreSQL tests share one server, which one of them restarts.
static SERVER: RwLock<()> = RwLock::const_new(());

#[derive(Clone)]
pub struct Site {
    pub url: String,
    folder: Arc<TempDir>,
    share: Arc<std::sync::Mutex<Option<RwLockReadGuard<'static, ()>>>>,
}

/// Runs the same code on a new connection to either database.
macro_rules! connected {
    ($url:expr, $connection:ident => $code:expr) => {
        match $url.starts_with("sqlite") {
            #[cfg(feature = "sqlite")]
            true => connected!(SqliteConnection, format!("{}?mode=rwc", $url), $connection => $code),
            #[cfg(feature = "postgres")]
            false => connected!(PgConnection, $url, $connection => $code),
            #[allow(unreachable_patterns)]
            _ => unreachable!("its feature is off"),
        }
    };
    ($type:ident, $url:expr, $connection:ident => $code:expr) => {{
        let mut $connection = sqlx::$type::connect(&$url).await.unwrap();
        let result = $code;
        $connection.close().await.unwrap();
        result
    }};
}

async fn try_sql(url: &str, sql: &str) -> sqlx::Result<()> {
    connected!(url, db => sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut db).await.map(drop))
}

#[cfg(feature = "postgres")]
fn server() -> String {
    std::env::var("TICKWHEEL_POSTGRES_URL")
        .expect("no server: run this under scripts/with-postgres")
}

impl Site {
    #[cfg(feature = "sqlite")]
    pub fn sqlite() -> Site {
        let folder = TempDir::new().unwrap();
        Site {
            url: format!("sqlite://{}", folder.path().join("jobs.db").display()),
            folder: Arc::new(folder),
            share: Arc::default(),
        }
    }

    #[cfg(feature = "postgres")]
    pub async fn postgres() -> Site {
        let share = SERVER.read().await;
        let name = format!("test_{:x}", fastrand::u64(..));
        try_sql(&server(), &format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        Site {
            url: format!("{}/{name}", server().rsplit_once('/').unwrap().0),
            folder: Arc::new(TempDir::new().unwrap()),
            share: Arc::new(Some(share).into()),
        }
    }

    pub async fn test(self, test: impl AsyncFnOnce(Site)) {
        let ended = tokio::time::timeout(Duration::from_secs(300), test(self.clone())).await;
        ended.expect("the test hangs");
    }

    /// Keeps every other test off the server.
    pub async fn take_server(&self) -> Option<RwLockWriteGuard<'static, ()>> {
        drop(self.share.lock().unwrap().take()?);
        Some(SERVER.write().await)
    }

    pub fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Opens the store as another process would, sharing nothing with earlier ones.
    pub async fn open(&self) -> Store {
        Store::open(&self.url).await.unwrap()
    }

    fn dialect(&self, sql: &str) -> String {
        match self.is_sqlite() {
            true => sql.replace("tickwheel.", "tickwheel_"),
            false => sql.to_owned(),
        }
    }

    pub async fn try_sql(&self, sql: &str) -> sqlx::Result<()> {
        try_sql(&self.url, &self.dialect(sql)).await
    }

    pub async fn sql(&self, sql: &str) {
        self.try_sql(sql).await.unwrap();
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let sql = AssertSqlSafe(self.dialect(sql));
        connected!(self.url, db => sqlx::query_scalar(sql).fetch_one(&mut db).await.unwrap())
    }

    /// Makes the database fail any statement that inserts a job of this name.
    pub async fn refuse_job(&self, name: &str) {
        self.sql(&match self.is_sqlite() {
            true => format!(
                "CREATE TRIGGER refuse BEFORE INSERT ON tickwheel.definitions WHEN NEW.name = '{name}'
                 BEGIN SELECT RAISE(ABORT, 'refused'); END"
            ),
            false => format!("ALTER TABLE tickwheel.definitions ADD CHECK (name <> '{name}')"),
        })
        .await;
    }

    /// The statements that make a store of schema version 1.
    pub fn version_1(&self) -> &'static str {
        match self.is_sqlite() {
            true => include_str!("../fixtures/sqlite-1.sql"),
            false => include_str!("../fixtures/postgres-1.sql"),
        }
    }

    /// The statements that make a store of schema version 2, and a line of JSON for each of its
    /// jobs with what that version read of it.
    pub fn version_2(&self) -> (&'static str, &'static str) {
        match self.is_sqlite() {
            true => (
                include_str!("../fixtures/sqlite-2.sql"),
                include_str!("../fixtures/sqlite-2.jsonl"),
            ),
            false => (
                include_str!("../fixtures/postgres-2.sql"),
                include_str!("../fixtures/postgres-2.jsonl"),
            ),
        }
    }

    /// Keeps others from writing the job while `meanwhile` lasts, and on SQLite all jobs.
    pub async fn lock_job(&self, name: &str, meanwhile: impl Future<Output = ()>) {
        let sql = match self.is_sqlite() {
            true => "BEGIN IMMEDIATE".to_owned(),
            false => format!(
                "BEGIN; SELECT 1 FROM tickwheel.definitions JOIN tickwheel.queue USING (key)
                 WHERE name = '{name}' FOR SHARE"
            ),
        };
        self.hold(&sql, meanwhile).await;
    }

    /// Runs `sql`, which begins a transaction, and rolls that back after `meanwhile`.
    pub async fn hold<T>(&self, sql: &str, meanwhile: impl Future<Output = T>) -> T {
        connected!(self.url, db => {
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut db).await.unwrap();
            meanwhile.await
        })
    }

    /// Acts out the passing of time, by moving every job's times back.
    pub async fn pass(&self, time: Duration) {
        let span = match self.is_sqlite() {
            true => time.as_micros().to_string(),
            false => format!("interval '{} microseconds'", time.as_micros()),
        };
        let columns = ["due_at", "next_slot", "finished_at"];
        let moves = columns.map(|column| format!("{column} = {column} - {span}"));
        self.sql(&format!("UPDATE tickwheel.jobs SET {}", moves.join(", ")))
            .await;
    }
}
