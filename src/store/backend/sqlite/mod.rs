//! What is particular to SQLite. One writer locks the whole file, so rows need no locks.

mod link;
mod queue;
mod session;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Executor, Sqlite, SqliteConnection, SqlitePool};
use tokio::sync::Semaphore;

use super::session::AnySession;
use super::spare::Spare;
use super::time_limit::{DEFAULT_LIMIT, NO_POOL_LIMIT, limited, sleep_in_real_time};
use super::{Begin, Dialect, Namespace, Settings, round_down};
use crate::WallClock;
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;
use link::Link;
pub(super) use session::Session;
use session::{MAX_ROWS, On};
use writer::Writer;

const DIALECT: Dialect = Dialect {
    name: "SQLite",
    find_text: "instr",
    has_brief_claims: false,
    find_schema: "SELECT 1 FROM sqlite_schema WHERE name = 'tickwheel_version'",
    // A transaction that writes has locked everything already.
    lock_schema: "SELECT 1",
    lock_set: "SELECT $1",
    migrations: &[
        include_str!("../migrations/sqlite-1.sql"),
        include_str!("../migrations/sqlite-2.sql"),
        include_str!("../migrations/sqlite-3.sql"),
    ],
    queue: queue::STATEMENTS,
};

/// How long a call waits for another process's write. SQLite gives up a little before our own
/// limit does, so that the error says that the database is locked.
const BUSY_TIMEOUT: Duration = DEFAULT_LIMIT.saturating_sub(Duration::from_millis(500));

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
    /// Lets writers into that queue. Each of a worker's loops has one to itself.
    admission: Arc<Semaphore>,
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
            .row_buffer_size(MAX_ROWS)
            // A statement with a batch is prepared once for each size of batch.
            .statement_cache_capacity(256);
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
            spare: (!is_in_memory).then(|| Arc::new(Spare::new(1))),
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
    pub(super) fn for_worker<const LOOPS: usize>(&self) -> [super::Backend; LOOPS] {
        std::array::from_fn(|_| {
            super::Backend::Sqlite(Backend {
                admission: Arc::new(Semaphore::new(1)),
                ..self.clone()
            })
        })
    }

    pub(super) fn namespace(&self) -> &str {
        self.namespace.as_str()
    }

    /// Lets readers and the writer work side by side. The file remembers this.
    pub(super) async fn use_write_ahead_log(&self) -> Result<()> {
        let give_up = Instant::now() + BUSY_TIMEOUT;
        loop {
            // When two processes switch at once, SQLite fails one without waiting.
            let switch = self.pool.execute("PRAGMA journal_mode = WAL");
            match limited(DEFAULT_LIMIT, switch).await {
                Err(error) if error.is_locked() && Instant::now() < give_up => {
                    sleep_in_real_time(Duration::from_millis(5)).await;
                }
                result => return result.map(drop),
            }
        }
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

    pub(super) fn now(&self) -> Micros {
        round_down(SystemTime::now())
    }

    pub(super) async fn begin(&self, begin: Begin) -> Result<AnySession<'_>> {
        // A short limit is for noticing a connection that has gone silent, which one to a file
        // cannot. Here a call that takes long is waiting for another writer.
        let limit = begin.time_limit.max(DEFAULT_LIMIT);
        let mut link = limited(limit, self.acquire(begin.writes)).await?;
        limited(limit, link.begin(begin, self.is_shared)).await?;
        Ok(self.session(On::Own(link), limit))
    }

    pub(super) fn join<'a>(&'a self, connection: &'a mut SqliteConnection) -> AnySession<'a> {
        self.session(On::Application(connection), DEFAULT_LIMIT)
    }

    fn session<'a>(&'a self, on: On<'a>, limit: Duration) -> AnySession<'a> {
        let namespace = &self.namespace;
        AnySession::Sqlite(Session {
            namespace,
            on,
            limit,
        })
    }

    async fn acquire(&self, writes: bool) -> sqlx::Result<Link> {
        let (mut write_lock, mut spare) = (None, None);
        if writes || self.is_in_memory {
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
