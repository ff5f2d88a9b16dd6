//! What is particular to PostgreSQL.

mod clock;
mod notify;
mod pool;
mod queue;
mod session;
mod time;
mod url;

use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, Row};
use tokio::sync::{Semaphore, watch};

use super::session::AnySession;
use super::time_limit::{DEFAULT_LIMIT, limited};
use super::{Begin, Dialect, Namespace, Settings};
use crate::WallClock;
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;
use clock::ServerClock;
use notify::Notifier;
use pool::Pool;
use session::On;
pub(super) use session::Session;

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    find_text: "strpos",
    has_brief_claims: true,
    // A query sees a table made while it waited for the lock. `to_regclass` may not.
    find_schema: "SELECT 1 FROM pg_catalog.pg_tables
                  WHERE schemaname = 'tickwheel' AND tablename = 'version'",
    // The key spells "tickwhel".
    lock_schema: "SELECT pg_advisory_xact_lock(x'7469636b7768656c'::bigint)",
    lock_set: "SELECT pg_advisory_xact_lock(hashtext('tickwheel'), hashtext($1))",
    migrations: &[
        include_str!("../migrations/postgres-1.sql"),
        include_str!("../migrations/postgres-2.sql"),
        include_str!("../migrations/postgres-3.sql"),
    ],
    queue: queue::STATEMENTS,
};

/// The settings under which the store's statements are planned.
///
/// Every statement is written to follow an index. The planner would think otherwise while its
/// statistics are from before the table grew, which for a job queue is common. With no choice left
/// to make, a statement's plan is the same for any parameters, and is made only once.
const PLANNER: [(&str, &str); 6] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
];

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
    clock: Arc<ServerClock>,
    /// For one of a worker's loops, the right to use one connection.
    turn: Option<Arc<Semaphore>>,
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
            clock: Arc::new(ServerClock::new()),
            turn: None,
            is_linux: survey.try_get(1)?,
            is_direct: survey.try_get(2)?,
        })
    }

    /// The loops share a pool of their own, with one connection for each.
    pub(super) fn for_worker<const LOOPS: usize>(&self) -> [super::Backend; LOOPS] {
        // Behind a pooler, settings would stay on a connection that other clients get.
        let set_up = self.is_direct.then(|| self.settings(Begin::WRITE, false));
        let pool = Arc::new(self.pool.for_worker(LOOPS, set_up));
        std::array::from_fn(|_| {
            super::Backend::Postgres(Backend {
                pool: Arc::clone(&pool),
                turn: Some(Arc::new(Semaphore::new(1))),
                ..self.clone()
            })
        })
    }

    pub(super) fn namespace(&self) -> &str {
        self.namespace.as_str()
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

    pub(super) fn now(&self) -> Micros {
        self.clock.now()
    }

    pub(super) async fn begin(&self, begin: Begin) -> Result<AnySession<'_>> {
        let turn = match &self.turn {
            Some(turn) => turn.acquire().await.ok(),
            None => None,
        };
        let mut link = self.pool.acquire(begin.time_limit).await?;
        // A pooler may send the preparing and the running of a statement to different connections,
        // unless a transaction is open.
        if !begin.is_atomic && self.is_direct {
            let on = On::Autocommit(link, begin.lock_wait);
            return Ok(AnySession::Postgres(Session::new(self, on, turn)));
        }
        let settings = self.settings(begin, true);
        let sql = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}, {CLOCK}");
        let asked = Instant::now();
        let rows = link.call(|on| on.fetch_all(AssertSqlSafe(sql))).await?;
        let last = rows.last().ok_or(sqlx::Error::RowNotFound)?;
        self.clock.observe(Micros::new(last.try_get(1)?), asked);
        let on = On::Transaction(link);
        Ok(AnySession::Postgres(Session::new(self, on, turn)))
    }

    pub(super) fn join<'a>(&'a self, connection: &'a mut PgConnection) -> AnySession<'a> {
        AnySession::Postgres(Session::new(self, On::Application(connection), None))
    }

    /// The statements that set up a transaction if `is_local`, and otherwise a whole connection.
    /// The last is a `SELECT` of one column.
    ///
    /// The timeouts are the server's side of the time limit. They end the work and free the locks
    /// of a client that has given up. A slow statement is cancelled a little early, which saves its
    /// connection.
    fn settings(&self, begin: Begin, is_local: bool) -> String {
        let idle = MAX_IDLE.min(begin.time_limit.saturating_add(Duration::from_secs(1)));
        let timeouts = [
            ("statement_timeout", Some(begin.time_limit / 10 * 9)),
            ("idle_in_transaction_session_timeout", Some(idle)),
            ("tcp_user_timeout", self.is_linux.then_some(idle)),
            ("lock_timeout", begin.lock_wait),
        ];
        let set = if is_local { "SET LOCAL" } else { "SET" };
        let mut sql =
            String::from_iter(PLANNER.map(|(name, value)| format!("{set} {name} = {value};")));
        for (name, time) in timeouts {
            let millis = time.map(|time| time.as_millis().clamp(1, i32::MAX as u128));
            sql.extend(millis.map(|millis| format!("{set} {name} = {millis};")));
        }
        // A commit must wait for the disk. Any level above `on` is left as it is. A cache of
        // lookups, which servers have from version 14 on, only costs time here, since no key comes
        // twice.
        sql + &format!(
            "{set} default_transaction_isolation = 'read committed';
             SELECT set_config('enable_memoize', 'off', {is_local})
             WHERE current_setting('enable_memoize', true) = 'on';
             SELECT CASE current_setting('synchronous_commit')
                 WHEN 'off' THEN set_config('synchronous_commit', 'on', {is_local}) END"
        )
    }
}
