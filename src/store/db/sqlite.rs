//! What is particular to SQLite. One writer locks the whole file, so rows need no locks.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::TryStreamExt;
use sqlx::error::BoxDynError;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous, SqliteValueRef};
use sqlx::{AssertSqlSafe, Decode, Either, Executor, Sqlite, SqlitePool, Transaction};
use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

use super::{Access, Answer, Batch, Cells, Dialect, Value};
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;

const DIALECT: Dialect = Dialect {
    name: "SQLite",
    lock: "",
    lock_free: "",
    find_schema: "SELECT 1 FROM sqlite_schema WHERE name = 'tickwheel_version'",
    lock_schema: None,
    migrations: &[include_str!("migrations/sqlite-1.sql")],
};

/// How long a call waits for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// The primary result code `SQLITE_BUSY`.
const BUSY: i32 = 5;

/// The value of `PRAGMA synchronous` at which a commit survives power loss in every journal mode.
const EXTRA: i64 = 3;

/// The most rows in one statement, which keeps it far below the limit of 32,766 parameters.
const MAX_ROWS: usize = Batch::LARGE;

/// The most edits that a worker finds ahead of it in the queue of writers.
const MAX_AHEAD: usize = 16;

#[derive(Clone)]
pub(super) struct Backend {
    pool: SqlitePool,
    /// Queues this process's writers. SQLite's own waiting is by sleeps, and in no order.
    writer: Arc<Mutex<()>>,
    /// Lets writers into that queue. Each worker has one to itself.
    door: Arc<Semaphore>,
    /// The pool's `PRAGMA synchronous`.
    synchronous: i64,
}

pub(super) struct Session<'a> {
    tx: Transaction<'static, Sqlite>,
    /// The `PRAGMA synchronous` to go back to after the commit.
    lowered: Option<i64>,
    _writer: Option<(SemaphorePermit<'a>, MutexGuard<'a, ()>)>,
}

impl Backend {
    /// `location` is the URL after `sqlite:`.
    pub(super) async fn connect(location: &str) -> Result<Backend> {
        let options: SqliteConnectOptions = format!("sqlite:{location}")
            .parse()
            .map_err(|error| StoreError::invalid(format!("the SQLite URL is wrong: {error}")))?;
        let path = options.get_filename();
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        if path.as_os_str().is_empty() {
            return Err(StoreError::invalid("the SQLite URL names no file"));
        } else if let Some(folder) = folder.filter(|folder| !folder.is_dir()) {
            let why = format!("the SQLite file's folder {folder:?} does not exist");
            return Err(StoreError::invalid(why));
        }
        let options = options
            .create_if_missing(true)
            .busy_timeout(BUSY_TIMEOUT)
            .synchronous(SqliteSynchronous::Extra)
            // Without this, macOS leaves a commit in the drive's cache.
            .pragma("fullfsync", "ON")
            .pragma("temp_store", "MEMORY")
            .row_buffer_size(MAX_ROWS);
        // A database in memory lasts as long as its connection.
        let is_in_memory = location.contains(":memory:") || location.contains("mode=memory");
        let pool = SqlitePoolOptions::new()
            .max_connections(if is_in_memory { 1 } else { 4 })
            .test_before_acquire(false)
            .idle_timeout(None)
            .max_lifetime(None);
        Backend::new(pool.connect_with(options).await?).await
    }

    pub(super) async fn new(pool: SqlitePool) -> Result<Backend> {
        let synchronous = sqlx::query_scalar("PRAGMA synchronous");
        Ok(Backend {
            synchronous: synchronous.fetch_one(&pool).await?,
            writer: Arc::default(),
            door: Arc::new(Semaphore::new(MAX_AHEAD)),
            pool,
        })
    }

    /// It stays in the pool: an application may rely on a pool of one to have only one writer.
    pub(super) fn for_worker(&self) -> super::Backend {
        super::Backend::Sqlite(Backend {
            door: Arc::new(Semaphore::new(1)),
            ..self.clone()
        })
    }

    /// Lets readers and the writer work side by side. The file remembers this.
    pub(super) async fn use_write_ahead_log(&self) -> Result<()> {
        let give_up = Instant::now() + BUSY_TIMEOUT;
        loop {
            // When two processes switch at once, SQLite fails one without waiting.
            match sqlx::raw_sql("PRAGMA journal_mode = WAL")
                .execute(&self.pool)
                .await
            {
                Err(error) if is_busy(&error) && Instant::now() < give_up => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                result => return Ok(result.map(drop)?),
            }
        }
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    pub(super) async fn begin(&self, access: Access) -> Result<super::Session<'_>> {
        let writer = match access {
            Access::Read => None,
            Access::Write => {
                let place = self.door.acquire().await.expect("it is never closed");
                Some((place, self.writer.lock().await))
            }
        };
        let lowered = Some(self.synchronous).filter(|&level| level < EXTRA && writer.is_some());
        // A transaction that reads first cannot wait for the write lock later.
        let statement = match (access, lowered) {
            (Access::Read, _) => "BEGIN",
            (Access::Write, None) => "BEGIN IMMEDIATE",
            (Access::Write, Some(_)) => "PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE",
        };
        Ok(super::Session::Sqlite(Session {
            tx: self.pool.begin_with(statement).await?,
            lowered,
            _writer: writer,
        }))
    }
}

/// The `WITH` clause for a batch, and its parameters.
fn with_clause(batch: Batch<'_>) -> (String, Vec<Value<'_>>) {
    let (mut selected, mut varying, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..batch.columns.len() {
        if let Some(value) = batch.constant(index) {
            parameters.push(value);
            selected.push("?".to_owned());
        } else {
            varying.push(index);
            selected.push(format!("column{}", varying.len()));
        }
    }
    let row = format!("({})", vec!["?"; varying.len()].join(","));
    let clause = format!(
        "WITH batch ({}) AS (SELECT {} FROM (VALUES {}))",
        batch.columns.join(", "),
        selected.join(", "),
        vec![row.as_str(); batch.len()].join(","),
    );
    let rows = batch.values.chunks(batch.columns.len());
    parameters.extend(rows.flat_map(|row| varying.iter().map(|&index| row[index])));
    (clause, parameters)
}

fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.and_then(|code| code.parse::<i32>().ok())
        .is_some_and(|code| code & 0xff == BUSY)
}

impl Session<'_> {
    /// SQLite runs in this process, so its clock is the system's.
    pub(super) async fn now(&mut self) -> Result<Micros> {
        let now = crate::time::Time::from(SystemTime::now());
        Ok(Micros::nearest(now.shifted(-999)))
    }

    pub(super) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        let mut answer = Answer::default();
        self.add(sql, values, &mut answer).await?;
        Ok(answer)
    }

    pub(super) async fn run_with(&mut self, mut batch: Batch<'_>, sql: &str) -> Result<Answer> {
        let mut answer = Answer::default();
        while let Some(log) = batch.len().min(MAX_ROWS).checked_ilog2() {
            // Powers of two make few enough statements for each to stay prepared.
            let values;
            (values, batch.values) = batch.values.split_at(batch.columns.len() << log);
            let (clause, values) = with_clause(Batch { values, ..batch });
            self.add(&format!("{clause} {sql}"), &values, &mut answer)
                .await?;
        }
        Ok(answer)
    }

    async fn add(&mut self, sql: &str, values: &[Value<'_>], answer: &mut Answer) -> Result<()> {
        let query = sqlx::query(AssertSqlSafe(sql.replace("tickwheel.", "tickwheel_")));
        let query = values.iter().fold(query, |query, value| match *value {
            Value::Bool(value) => query.bind(value),
            Value::Int(value) => query.bind(value),
            Value::Time(value) => query.bind(value.map(Micros::count)),
            Value::Text(value) => query.bind(value),
        });
        let mut steps = self.tx.fetch_many(query);
        while let Some(step) = steps.try_next().await? {
            match step {
                Either::Left(done) => answer.changed += done.rows_affected(),
                Either::Right(row) => answer.rows.push(Cells::Sqlite(row)),
            }
        }
        Ok(())
    }

    pub(super) async fn run_script(&mut self, sql: impl sqlx::SqlSafeStr) -> Result<()> {
        sqlx::raw_sql(sql).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        if let Some(level) = self.lowered {
            // The setting cannot change in a transaction, and sqlx expects one to commit.
            let sql = format!("COMMIT; PRAGMA synchronous = {level}; BEGIN");
            self.run_script(AssertSqlSafe(sql)).await?;
        }
        Ok(self.tx.commit().await?)
    }

    /// SQLite cannot notify. Other processes learn of the change when they poll.
    pub(super) async fn commit_and_notify(self) -> Result<()> {
        self.commit().await
    }
}

impl Decode<'_, Sqlite> for Micros {
    fn decode(value: SqliteValueRef<'_>) -> std::result::Result<Micros, BoxDynError> {
        <i64 as Decode<Sqlite>>::decode(value).map(Micros::new)
    }
}
