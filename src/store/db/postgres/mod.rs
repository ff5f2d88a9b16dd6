//! What is particular to PostgreSQL.

mod address;
mod notify;
mod pool;
mod session;
mod time;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, Row};
use tokio::sync::watch;

use super::limit::{DEFAULT_LIMIT, limited};
use super::{Access, Dialect, Namespace, Settings, round_down, tx};
use crate::WallClock;
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;
use notify::Notifier;
use pool::Pool;
use session::On;
pub(super) use session::Session;

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    address: "ctid",
    lock: "FOR UPDATE",
    lock_free: "FOR UPDATE SKIP LOCKED",
    find_text: "strpos",
    micros: "(date_part('epoch', {}) * 1000000)::bigint",
    // A query sees a table made while it waited for the lock. `to_regclass` may not.
    find_schema: "SELECT 1 FROM pg_catalog.pg_tables
                  WHERE schemaname = 'tickwheel' AND tablename = 'version'",
    // The key spells "tickwhel".
    lock_schema: Some("SELECT pg_advisory_xact_lock(x'7469636b7768656c'::bigint)"),
    inline_settings: |lock_wait| {
        let millis = lock_wait.as_millis();
        format!("({DURABLE}) || set_config('lock_timeout', '{millis}', true) <> ''")
    },
    migrations: &[
        include_str!("../migrations/postgres-1.sql"),
        include_str!("../migrations/postgres-2.sql"),
    ],
};

/// Begins a transaction of the store's own. Every setting is local, so the connection is left as
/// it was.
///
/// Every statement here should follow an index. The planner may think otherwise while its
/// statistics are from before the table grew, which for a job queue is common.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off;
    SET LOCAL plan_cache_mode = force_custom_plan;
    SET LOCAL jit = off";

/// An expression that makes the coming commit wait for the disk.
const DURABLE: &str = "CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE 'on' END";

/// The server's clock, in microseconds since 1970.
const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// The longest that a frozen or vanished process keeps the rows that it has locked.
const MAX_IDLE: Duration = Duration::from_secs(5);

/// What the store needs to know of the server, and of the way there.
///
/// sqlx sends these three settings as it connects. The server shows them as the client's only if
/// it got that message itself, and a pooler passes them on with `SET` or not at all.
const SURVEY: &str = "SELECT current_setting('server_encoding'), version() LIKE '%linux%', (
    SELECT count(*) = 3 FROM pg_catalog.pg_settings
    WHERE name IN ('client_encoding', 'DateStyle', 'TimeZone') AND source = 'client'
)";

#[derive(Clone)]
pub(super) struct Backend {
    pool: Arc<Pool>,
    namespace: Namespace,
    notifier: Notifier,
    /// No pooler is in between, so a connection keeps its prepared statements and its `LISTEN`.
    is_direct: bool,
    /// Other systems log a line for each attempt to set `tcp_user_timeout`.
    is_linux: bool,
    /// How many microseconds the server's clock was ahead of the system's, at the least.
    skew: Arc<AtomicI64>,
}

impl Backend {
    /// `location` is the URL after `postgres:`.
    pub(super) async fn connect(location: &str, settings: &Settings) -> Result<Backend> {
        let options = url::parse(location, |name| std::env::var(name).ok())?;
        // A pool would retry a refusal until its timeout, and then not name the cause.
        let first = async { options.connect().await?.close().await };
        limited(DEFAULT_LIMIT, first).await?;
        Backend::new(Pool::own(options), settings).await
    }

    /// Works on the application's pool.
    pub(super) async fn share(pool: PgPool, settings: &Settings) -> Result<Backend> {
        Backend::new(Pool::shared(pool), settings).await
    }

    async fn new(pool: Pool, settings: &Settings) -> Result<Backend> {
        let mut link = pool.acquire(DEFAULT_LIMIT).await?;
        let survey = link.call(|connection| connection.fetch_one(SURVEY)).await?;
        link.finish();
        // In another encoding, one error text could make a whole batch of results fail for good.
        let encoding: &str = survey.try_get(0)?;
        if !["UTF8", "SQL_ASCII"].contains(&encoding) {
            let why = format!("the database's encoding is {encoding}, and a job store needs UTF8");
            return Err(StoreError::invalid(why));
        }
        Ok(Backend {
            pool: Arc::new(pool),
            namespace: settings.namespace.clone(),
            notifier: Notifier::default(),
            skew: Arc::default(),
            is_linux: survey.try_get(1)?,
            is_direct: survey.try_get(2)?,
        })
    }

    pub(super) fn for_worker(&self) -> super::Backend {
        super::Backend::Postgres(Backend {
            pool: Arc::new(self.pool.for_worker()),
            ..self.clone()
        })
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    /// Workers on many machines agree only on the server's clock.
    pub(super) fn default_clock(&self) -> Option<WallClock> {
        None
    }

    pub(super) fn notify(&self) {
        self.notifier.notify(&self.pool, &self.namespace);
    }

    /// Returns at once behind a pooler, where `LISTEN` would stay on a connection that others get.
    pub(super) async fn listen(&self, wake: &watch::Sender<()>) {
        if self.is_direct {
            notify::listen(&self.pool, &self.namespace, wake).await;
        }
    }

    pub(super) fn estimated_time(&self) -> Micros {
        Micros::new(round_down(SystemTime::now()).count() + self.skew.load(Relaxed))
    }

    pub(super) async fn begin(
        &self,
        _: Access,
        limit: Duration,
        lock_wait: Option<Duration>,
    ) -> Result<tx::Session<'_>> {
        let timeouts = self.timeouts(limit, lock_wait);
        let sql = AssertSqlSafe(format!("{BEGIN}; {timeouts} SELECT {CLOCK}, {DURABLE}"));
        let mut link = self.pool.acquire(limit).await?;
        let asked = round_down(SystemTime::now()).count();
        let row = link.call(|connection| connection.fetch_one(sql)).await?;
        let (told, answered): (i64, _) = (row.try_get(0)?, round_down(SystemTime::now()).count());
        // Clocks that may be equal are taken to be.
        self.skew
            .store(told - told.min(answered).max(asked), Relaxed);
        Ok(self.session(On::Own(link), Micros::new(told)))
    }

    /// A pooler may send the preparing and the running of a statement to different connections,
    /// unless a transaction is open.
    pub(super) async fn begin_implicit(&self) -> Result<Option<tx::Session<'_>>> {
        if !self.is_direct {
            return Ok(None);
        }
        let link = self.pool.acquire(DEFAULT_LIMIT).await?;
        Ok(Some(
            self.session(On::Implicit(link), self.estimated_time()),
        ))
    }

    pub(super) fn join<'a>(&'a self, connection: &'a mut PgConnection) -> tx::Session<'a> {
        self.session(On::Application(connection), self.estimated_time())
    }

    fn session<'a>(&'a self, on: On<'a>, start_time: Micros) -> tx::Session<'a> {
        tx::Session::Postgres(Session {
            backend: self,
            on,
            start_time,
        })
    }

    /// The server's side of the time limit, which ends the work and frees the locks of a client
    /// that has given up. A slow statement is cancelled a little early, which saves its connection.
    fn timeouts(&self, limit: Duration, lock_wait: Option<Duration>) -> String {
        let set = |name, time: Duration| {
            let millis = time.as_millis().clamp(1, i32::MAX as u128);
            format!("SET LOCAL {name} = {millis};")
        };
        let idle = MAX_IDLE.min(limit.saturating_add(Duration::from_secs(1)));
        let mut sql = set("statement_timeout", limit / 10 * 9);
        sql += &set("idle_in_transaction_session_timeout", idle);
        sql.extend(self.is_linux.then(|| set("tcp_user_timeout", idle)));
        sql.extend(lock_wait.map(|wait| set("lock_timeout", wait)));
        sql
    }
}
