//! What is particular to PostgreSQL.

mod notify;
mod pool;
mod time;
mod url;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::postgres::{PgArguments, PgQueryResult, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Either, Executor, PgPool, Postgres, Row};
use tokio::sync::watch;

use super::limit::{DEFAULT_LIMIT, limited};
use super::{Access, Answer, Batch, Cells, Dialect, Namespace, Settings, Value, tx};
use crate::WallClock;
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;
use notify::Notifier;
use pool::{Link, Pool};

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    lock: "FOR UPDATE",
    lock_free: "FOR UPDATE SKIP LOCKED",
    // A query sees a table made while it waited for the lock. `to_regclass` may not.
    find_schema: "SELECT 1 FROM pg_catalog.pg_tables
                  WHERE schemaname = 'tickwheel' AND tablename = 'version'",
    // The key spells "tickwhel".
    lock_schema: Some("SELECT pg_advisory_xact_lock(x'7469636b7768656c'::bigint)"),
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
}

pub(super) struct Session<'a> {
    backend: &'a Backend,
    link: Link<'a>,
    start_time: Micros,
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

    pub(super) async fn begin(&self, _: Access, limit: Duration) -> Result<tx::Session<'_>> {
        let sql = format!(
            "{BEGIN}; {}; SELECT {CLOCK}, {DURABLE}",
            self.timeouts(limit)
        );
        let mut link = self.pool.acquire(limit).await?;
        let begin = sqlx::raw_sql(AssertSqlSafe(sql));
        let row = link.call(|connection| connection.fetch_one(begin)).await?;
        Ok(tx::Session::Postgres(Session {
            backend: self,
            link,
            start_time: Micros::new(row.try_get(0)?),
        }))
    }

    /// The server's side of the time limit, which ends the work and frees the locks of a client
    /// that has given up. A slow statement is cancelled a little early, which saves its connection.
    fn timeouts(&self, limit: Duration) -> String {
        let set = |name, time: Duration| {
            let millis = time.as_millis().clamp(1, i32::MAX as u128);
            format!("SET LOCAL {name} = {millis};")
        };
        let idle = MAX_IDLE.min(limit.saturating_add(Duration::from_secs(1)));
        let mut sql = set("statement_timeout", limit / 10 * 9);
        sql += &set("idle_in_transaction_session_timeout", idle);
        sql.extend(self.is_linux.then(|| set("tcp_user_timeout", idle)));
        sql
    }
}

type PgQuery<'q> = Query<'q, Postgres, PgArguments>;

fn bind<'q>(query: PgQuery<'q>, value: Value<'_>) -> PgQuery<'q> {
    match value {
        Value::Bool(value) => query.bind(value),
        Value::Int(value) => query.bind(value),
        Value::Time(value) => query.bind(value),
        Value::Text(value) => query.bind(value),
    }
}

impl Session<'_> {
    pub(super) fn start_time(&self) -> Micros {
        self.start_time
    }

    pub(super) async fn now(&mut self) -> Result<Micros> {
        self.run("SELECT clock_timestamp()", &[]).await?.rows[0].first()
    }

    pub(super) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        let query = values.iter().copied().fold(self.query(sql), bind);
        self.answer(query).await
    }

    /// Sends each column as one array, so the number of rows has no limit.
    pub(super) async fn run_with(&mut self, batch: Batch<'_>, sql: &str) -> Result<Answer> {
        let constants = Vec::from_iter((0..batch.columns.len()).map(|index| batch.constant(index)));
        let selected = (1..).zip(&constants).map(|(n, constant)| match constant {
            Some(_) => format!("${n}"),
            None => format!("unnest(${n})"),
        });
        let mut query = self.query(&format!(
            "WITH batch ({}) AS (SELECT {}) {sql}",
            batch.columns.join(", "),
            Vec::from_iter(selected).join(", "),
        ));
        for (index, constant) in constants.into_iter().enumerate() {
            macro_rules! array {
                ($variant:ident) => {
                    query.bind(Vec::from_iter(batch.column(index).map(
                        |value| match value {
                            Value::$variant(value) => value,
                            _ => unreachable!("a column has one type"),
                        },
                    )))
                };
            }
            query = match (constant, batch.values[index]) {
                (Some(value), _) => bind(query, value),
                (None, Value::Bool(_)) => array!(Bool),
                (None, Value::Int(_)) => array!(Int),
                (None, Value::Time(_)) => array!(Time),
                (None, Value::Text(_)) => array!(Text),
            };
        }
        self.answer(query).await
    }

    /// Behind a pooler the statement is left unnamed, so it lasts only until the next one.
    fn query(&self, sql: &str) -> PgQuery<'static> {
        let sql = self.backend.namespace.as_schema_in(sql);
        sqlx::query(AssertSqlSafe(sql)).persistent(self.backend.is_direct)
    }

    async fn answer(&mut self, query: PgQuery<'static>) -> Result<Answer> {
        let add = |mut answer: Answer, step: Either<PgQueryResult, PgRow>| {
            match step {
                Either::Left(done) => answer.changed += done.rows_affected(),
                Either::Right(row) => answer.rows.push(Cells::Postgres(row)),
            }
            std::future::ready(Ok(answer))
        };
        let link = &mut self.link;
        link.call(|connection| {
            connection
                .fetch_many(query)
                .try_fold(Answer::default(), add)
        })
        .await
    }

    pub(super) async fn run_script(&mut self, sql: &str) -> Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(self.backend.namespace.as_schema_in(sql)));
        let link = &mut self.link;
        link.call(|connection| connection.execute(script)).await?;
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        self.run_script("COMMIT").await?;
        self.link.finish();
        Ok(())
    }
}
