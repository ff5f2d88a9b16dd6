//! What is particular to SQLite. One writer locks the whole file, so rows need no locks.

mod link;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::TryStreamExt;
use sqlx::error::BoxDynError;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous, SqliteValueRef};
use sqlx::{AssertSqlSafe, Decode, Either, Executor, Sqlite, SqliteConnection, SqlitePool};
use tokio::sync::Semaphore;

use super::limit::{DEFAULT_LIMIT, NO_POOL_LIMIT, limited};
use super::spare::Spare;
use super::{Access, Answer, Batch, Cells, Dialect, Namespace, Settings, Value, round_down, tx};
use crate::WallClock;
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;
use crate::store::row::Address;
use link::{Link, script};
use writer::{Writer, sleep_in_real_time};

const DIALECT: Dialect = Dialect {
    name: "SQLite",
    address: "rowid",
    lock: "",
    lock_free: "",
    find_text: "instr",
    micros: "{}",
    find_schema: "SELECT 1 FROM sqlite_schema WHERE name = 'tickwheel_version'",
    lock_schema: None,
    inline_settings: |_| "true".to_owned(),
    migrations: &[
        include_str!("../migrations/sqlite-1.sql"),
        include_str!("../migrations/sqlite-2.sql"),
    ],
};

/// How long a call waits for another process's write. SQLite gives up a little before our own
/// limit does, so that the error says that the database is locked.
const BUSY_TIMEOUT: Duration = DEFAULT_LIMIT.saturating_sub(Duration::from_millis(500));

/// The primary result code `SQLITE_BUSY`.
const BUSY: i32 = 5;

/// The most rows in one statement, which keeps it far below the limit of 32,766 parameters.
const MAX_ROWS: usize = Batch::LARGE;

/// The most edits that a worker finds ahead of it in the queue of writers.
const MAX_AHEAD: usize = 16;

#[derive(Clone)]
pub(super) struct Backend {
    pool: SqlitePool,
    namespace: Namespace,
    /// The pool is the application's, so its connections may have any settings.
    is_shared: bool,
    /// Connections to such a database lock each other's tables, and a reader and a writer can
    /// deadlock. So readers queue with the writers.
    is_in_memory: bool,
    /// The connection that writes, if the store can afford to keep one for that. SQLite drops a
    /// connection's cache of pages whenever another connection has written.
    spare: Option<Arc<Spare<Sqlite>>>,
    /// Queues this process's writers. SQLite's own waiting is by sleeps, and in no order.
    writer: Writer,
    /// Lets writers into that queue. Each worker has one to itself.
    admission: Arc<Semaphore>,
}

pub(super) struct Session<'a> {
    backend: &'a Backend,
    on: On<'a>,
    limit: Duration,
}

enum On<'a> {
    Own(Link),
    Application(&'a mut SqliteConnection),
}

impl Backend {
    /// `location` is the URL after `sqlite:`.
    pub(super) async fn connect(location: &str, settings: &Settings) -> Result<Backend> {
        let (options, is_in_memory) = parse(location, settings.may_migrate)?;
        let options = options
            .busy_timeout(BUSY_TIMEOUT)
            .synchronous(SqliteSynchronous::Extra)
            // Without this, macOS leaves a commit in the drive's cache.
            .pragma("fullfsync", "ON")
            .pragma("temp_store", "MEMORY")
            // Up to 16 MiB, so that the pages of a batch are still there for its results.
            .pragma("cache_size", "-16384")
            .row_buffer_size(MAX_ROWS);
        // A database in memory lasts as long as its connection.
        let pool = SqlitePoolOptions::new()
            .max_connections(if is_in_memory { 1 } else { 4 })
            .test_before_acquire(false)
            .acquire_timeout(NO_POOL_LIMIT)
            .idle_timeout(None)
            .max_lifetime(None);
        let pool = limited(DEFAULT_LIMIT, pool.connect_with(options)).await?;
        Ok(Backend {
            is_shared: false,
            spare: (!is_in_memory).then(|| Arc::new(Spare::new())),
            ..Backend::new(pool, is_in_memory, settings)
        })
    }

    /// Works on the application's pool.
    pub(super) async fn share(pool: SqlitePool, settings: &Settings) -> Result<Backend> {
        let mode = sqlx::query_scalar("PRAGMA journal_mode").fetch_one(&pool);
        let mode: String = limited(DEFAULT_LIMIT, mode).await?;
        Ok(Backend::new(pool, mode == "memory", settings))
    }

    fn new(pool: SqlitePool, is_in_memory: bool, settings: &Settings) -> Backend {
        Backend {
            pool,
            namespace: settings.namespace.clone(),
            is_shared: true,
            is_in_memory,
            spare: None,
            writer: Writer::new(),
            admission: Arc::new(Semaphore::new(MAX_AHEAD)),
        }
    }

    /// It stays in the pool: an application may rely on a pool of one to have only one writer.
    pub(super) fn for_worker(&self) -> super::Backend {
        super::Backend::Sqlite(Backend {
            admission: Arc::new(Semaphore::new(1)),
            ..self.clone()
        })
    }

    /// Lets readers and the writer work side by side. The file remembers this.
    pub(super) async fn use_write_ahead_log(&self) -> Result<()> {
        let give_up = Instant::now() + BUSY_TIMEOUT;
        let switch = async {
            loop {
                // When two processes switch at once, SQLite fails one without waiting.
                match self.pool.execute("PRAGMA journal_mode = WAL").await {
                    Err(error) if is_busy(&error) && Instant::now() < give_up => {
                        sleep_in_real_time(Duration::from_millis(5)).await;
                    }
                    result => return result.map(drop),
                }
            }
        };
        limited(DEFAULT_LIMIT, switch).await
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    /// SQLite runs in this process, so its clock is the system's, and pauses with Tokio's.
    pub(super) fn default_clock(&self) -> Option<WallClock> {
        Some(WallClock::system())
    }

    /// SQLite cannot notify. Other processes learn of a change when they poll.
    pub(super) fn notify(&self) {}

    pub(super) fn estimated_time(&self) -> Micros {
        round_down(SystemTime::now())
    }

    /// No row is ever locked, so there is no such wait to limit.
    pub(super) async fn begin(
        &self,
        access: Access,
        limit: Duration,
        _lock_wait: Option<Duration>,
    ) -> Result<tx::Session<'_>> {
        let mut link = limited(limit, self.acquire(access)).await?;
        limited(limit, link.begin(access, self.is_shared)).await?;
        Ok(self.session(On::Own(link), limit))
    }

    /// The application's connections may need `synchronous` raised and put back.
    pub(super) async fn begin_implicit(&self) -> Result<Option<tx::Session<'_>>> {
        if self.is_shared {
            return Ok(None);
        }
        let link = limited(DEFAULT_LIMIT, self.acquire(Access::Write)).await?;
        Ok(Some(self.session(On::Own(link), DEFAULT_LIMIT)))
    }

    pub(super) fn join<'a>(&'a self, connection: &'a mut SqliteConnection) -> tx::Session<'a> {
        self.session(On::Application(connection), DEFAULT_LIMIT)
    }

    fn session<'a>(&'a self, on: On<'a>, limit: Duration) -> tx::Session<'a> {
        let backend = self;
        tx::Session::Sqlite(Session { backend, on, limit })
    }

    async fn acquire(&self, access: Access) -> sqlx::Result<Link> {
        let (mut write_lock, mut spare) = (None, None);
        if access != Access::Read || self.is_in_memory {
            let place = Arc::clone(&self.admission).acquire_owned().await;
            let place = place.expect("it is never closed");
            write_lock = Some((place, self.writer.turn().await));
            spare.clone_from(&self.spare);
        }
        let connection = match spare.as_ref().and_then(|spare| spare.take()) {
            Some((connection, _)) => connection,
            None => Box::pin(self.pool.acquire()).await?,
        };
        Ok(Link::new(connection, spare, write_lock))
    }
}

/// The options, and whether the database is in memory.
fn parse(location: &str, may_create: bool) -> Result<(SqliteConnectOptions, bool)> {
    let options: SqliteConnectOptions = format!("sqlite:{location}")
        .parse()
        .map_err(|error| StoreError::invalid(format!("the SQLite URL is wrong: {error}")))?;
    let (file, query) = location.split_once('?').unwrap_or((location, ""));
    let mode = query
        .rsplit('&')
        .find_map(|pair| pair.strip_prefix("mode="));
    if file.ends_with(":memory:") || mode == Some("memory") {
        return Ok((options, true));
    }
    let may_create = may_create && matches!(mode, None | Some("rwc"));
    let path = options.get_filename();
    let folder = (path.parent()).filter(|folder| !folder.as_os_str().is_empty());
    // SQLite reads a name that starts with `file:` as a URI.
    let is_missing = !path.exists() && !path.to_string_lossy().starts_with("file:");
    if path.as_os_str().is_empty() {
        Err(StoreError::invalid("the SQLite URL names no file"))
    } else if let Some(folder) = folder.filter(|folder| is_missing && !folder.is_dir()) {
        let why = format!("the SQLite file's folder {folder:?} does not exist");
        Err(StoreError::invalid(why))
    } else if is_missing && !may_create {
        let why = format!("the SQLite file {path:?} does not exist");
        Err(StoreError::not_set_up(why))
    } else {
        Ok((options.create_if_missing(may_create), false))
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
    fn connection(&mut self) -> &mut SqliteConnection {
        match &mut self.on {
            On::Own(link) => link.connection(),
            On::Application(connection) => connection,
        }
    }

    pub(super) fn start_time(&self) -> Micros {
        self.backend.estimated_time()
    }

    pub(super) async fn now(&mut self) -> Result<Micros> {
        Ok(self.start_time())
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
        let query = sqlx::query(AssertSqlSafe(self.backend.namespace.as_prefix_in(sql)));
        let query = values.iter().fold(query, |query, value| match *value {
            Value::Bool(value) => query.bind(value),
            Value::Int(value) => query.bind(value),
            Value::Time(value) => query.bind(value.map(Micros::count)),
            Value::Text(value) => query.bind(value),
            Value::Address(Address(rowid)) => query.bind(rowid),
        });
        let limit = self.limit;
        let mut steps = self.connection().fetch_many(query);
        let read = async {
            while let Some(step) = steps.try_next().await? {
                match step {
                    Either::Left(done) => answer.changed += done.rows_affected(),
                    Either::Right(row) => answer.rows.push(Cells::Sqlite(row)),
                }
            }
            Ok(())
        };
        limited(limit, read).await
    }

    pub(super) async fn run_script(&mut self, sql: &str) -> Result<()> {
        let sql = self.backend.namespace.as_prefix_in(sql);
        limited(self.limit, script(self.connection(), sql)).await
    }

    pub(super) async fn commit(self) -> Result<()> {
        match self.on {
            On::Own(mut link) => limited(self.limit, link.commit()).await,
            On::Application(_) => Ok(()),
        }
    }
}

impl Decode<'_, Sqlite> for Address {
    fn decode(value: SqliteValueRef<'_>) -> std::result::Result<Address, BoxDynError> {
        <i64 as Decode<Sqlite>>::decode(value).map(Address)
    }
}

impl Decode<'_, Sqlite> for Micros {
    fn decode(value: SqliteValueRef<'_>) -> std::result::Result<Micros, BoxDynError> {
        <i64 as Decode<Sqlite>>::decode(value).map(Micros::new)
    }
}
