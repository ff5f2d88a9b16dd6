//! What is particular to PostgreSQL.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{
    PgArgumentBuffer, PgArguments, PgConnectOptions, PgHasArrayType, PgListener, PgPoolOptions,
    PgTypeInfo, PgValueRef,
};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Decode, Either, Encode, Executor, PgPool, Postgres,
    Transaction, Type,
};
use tokio::sync::watch;

use super::{Access, Answer, Batch, Cells, Dialect, Hold, Value};
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;

const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    lock: "FOR UPDATE",
    lock_free: "FOR UPDATE SKIP LOCKED",
    // A query sees a table made while it waited for the lock. `to_regclass` may not.
    find_schema: "SELECT 1 FROM pg_catalog.pg_tables
                  WHERE schemaname = 'tickwheel' AND tablename = 'version'",
    // The key spells "tickwhel".
    lock_schema: Some("SELECT pg_advisory_xact_lock(x'7469636b7768656c'::bigint)"),
    migrations: &[include_str!("migrations/postgres-1.sql")],
};

/// Every setting is local, so the application's pool is left as it was.
///
/// * The two timeouts free the rows that a frozen or vanished process has locked.
/// * Every statement here should follow an index. The planner may think otherwise while its
///   statistics are from before the table grew, which for a job queue is common.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL tcp_user_timeout = '10s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off;
    SET LOCAL plan_cache_mode = force_custom_plan;
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'";

const CHANNEL: &str = "tickwheel";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The wait before listening again after a failure.
const RELISTEN: Duration = Duration::from_secs(1);

/// The URL parameters that sqlx reads. It logs any other with its value, which may be a secret.
const PARAMETERS: &str = "application_name dbname host hostaddr options password port ssl-ca \
    ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
    statement-cache-capacity user";

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH: i64 = 946_684_800_000_000;

pub(super) struct Backend {
    pool: PgPool,
    /// A worker's connections, made like those of `pool`.
    own: Option<PgPool>,
}

pub(super) struct Session<'a> {
    tx: Transaction<'static, Postgres>,
    backend: PhantomData<&'a Backend>,
}

/// `location` is the URL after `postgres:`.
pub(super) async fn connect(location: &str) -> Result<PgPool> {
    let options = parse(location)?;
    // A pool would retry a refusal until its timeout, and then not name the cause.
    let first = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
    let first = first.map_err(|elapsed| sqlx::Error::Io(elapsed.into()))?;
    first?.close().await?;
    let pool = PgPoolOptions::new().acquire_timeout(CONNECT_TIMEOUT);
    Ok(pool.connect_lazy_with(options))
}

fn parse(location: &str) -> Result<PgConnectOptions> {
    const ADVICE: &str = "in a password, write `/` as %2F, `?` as %3F, `#` as %23 and `@` as %40";
    let wrong = |why| StoreError::invalid(format!("the PostgreSQL URL is wrong: {why}; {ADVICE}"));
    let (address, query) = location.split_once('?').unwrap_or((location, ""));
    let Some(authority) = address.strip_prefix("//") else {
        return Err(wrong("it must start with `postgres://`".to_owned()));
    };
    // Part of the password would be taken for the database's name, which errors quote.
    if (authority.split_once(['/', '#'])).is_some_and(|(_, path)| path.contains('@')) {
        return Err(wrong("it has an `@` after the host".to_owned()));
    }
    let (mut kept, mut unknown) = (Vec::new(), Vec::new());
    for pair in query.split_terminator('&') {
        let (key, _) = pair.split_once('=').unwrap_or((pair, ""));
        if PARAMETERS.split(' ').any(|known| known == key) || key.starts_with("options") {
            kept.push(pair);
        } else if pair.contains('@') {
            return Err(wrong("it has an `@` after the host".to_owned()));
        } else {
            unknown.push(key);
        }
    }
    let options = format!("postgres:{address}?{}", kept.join("&")).parse();
    let options = options.map_err(|error: sqlx::Error| wrong(error.to_string()))?;
    // Only now is it known that these are no pieces of a password with a `?` in it.
    for key in unknown {
        tracing::warn!(key, "ignoring an unknown parameter in the PostgreSQL URL");
    }
    Ok(options)
}

impl Backend {
    pub(super) async fn new(pool: PgPool) -> Result<Backend> {
        // In another encoding, one error text could make a whole batch of results fail for good.
        let encoding = sqlx::query_scalar("SELECT current_setting('server_encoding')");
        let encoding: String = encoding.fetch_one(&pool).await?;
        if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
            let why = format!("the database's encoding is {encoding}, and a job store needs UTF8");
            return Err(StoreError::invalid(why));
        }
        Ok(Backend { pool, own: None })
    }

    pub(super) fn for_worker(&self) -> super::Backend {
        // The options bring the application's hooks, such as one that sets a role.
        let options = self.pool.options().clone();
        let options = options.min_connections(0).max_connections(2);
        super::Backend::Postgres(Backend {
            pool: self.pool.clone(),
            own: Some(options.connect_lazy_with(self.connect_options())),
        })
    }

    /// They can change, as when the application rotates its password.
    fn connect_options(&self) -> PgConnectOptions {
        PgConnectOptions::clone(&self.pool.connect_options())
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    pub(super) async fn begin(&self, _: Access) -> Result<super::Session<'_>> {
        let own = self.own.as_ref().filter(|_| !self.pool.is_closed());
        own.inspect(|own| own.set_connect_options(self.connect_options()));
        Ok(super::Session::Postgres(Session {
            tx: own.unwrap_or(&self.pool).begin_with(BEGIN).await?,
            backend: PhantomData,
        }))
    }

    pub(super) async fn listen(&self, wake: &watch::Sender<()>) {
        // A pool of its own, so that listening never takes a small pool's last connection.
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(CONNECT_TIMEOUT)
            .connect_lazy_with(self.connect_options());
        loop {
            pool.set_connect_options(self.connect_options());
            let Err(error) = relay(&pool, wake).await;
            tracing::debug!(%error, "not listening for stored jobs; polling goes on");
            tokio::time::sleep(RELISTEN).await;
        }
    }
}

async fn relay(pool: &PgPool, wake: &watch::Sender<()>) -> sqlx::Result<Infallible> {
    let hold = Hold::if_paused();
    let mut listener = PgListener::connect_with(pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await?;
    drop(hold);
    loop {
        // Also first, for what was sent while nobody listened.
        wake.send_replace(());
        let notification = listener.try_recv().await?;
        notification.ok_or(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()))?;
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
    pub(super) async fn now(&mut self) -> Result<Micros> {
        let now = sqlx::query_scalar("SELECT clock_timestamp()");
        Ok(now.fetch_one(&mut *self.tx).await?)
    }

    pub(super) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        let query = sqlx::query(AssertSqlSafe(sql));
        self.answer(values.iter().copied().fold(query, bind)).await
    }

    /// Sends each column as one array, so the number of rows has no limit.
    pub(super) async fn run_with(&mut self, batch: Batch<'_>, sql: &str) -> Result<Answer> {
        let constants = Vec::from_iter((0..batch.columns.len()).map(|index| batch.constant(index)));
        let selected = (1..).zip(&constants).map(|(n, constant)| match constant {
            Some(_) => format!("${n}"),
            None => format!("unnest(${n})"),
        });
        let mut query = sqlx::query(AssertSqlSafe(format!(
            "WITH batch ({}) AS (SELECT {}) {sql}",
            batch.columns.join(", "),
            Vec::from_iter(selected).join(", "),
        )));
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

    async fn answer(&mut self, query: PgQuery<'_>) -> Result<Answer> {
        let (mut steps, mut answer) = (self.tx.fetch_many(query), Answer::default());
        while let Some(step) = steps.try_next().await? {
            match step {
                Either::Left(done) => answer.changed += done.rows_affected(),
                Either::Right(row) => answer.rows.push(Cells::Postgres(row)),
            }
        }
        Ok(answer)
    }

    pub(super) async fn run_script(&mut self, sql: &'static str) -> Result<()> {
        sqlx::raw_sql(sql).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(super) async fn commit(self) -> Result<()> {
        Ok(self.tx.commit().await?)
    }

    pub(super) async fn commit_and_notify(mut self) -> Result<()> {
        self.run("SELECT pg_notify($1, '')", &[CHANNEL.into()])
            .await?;
        self.commit().await
    }
}

/// `timestamptz`, which sqlx itself maps only to the types of chrono and time.
impl Type<Postgres> for Micros {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl PgHasArrayType for Micros {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1185))
    }
}

impl Encode<'_, Postgres> for Micros {
    fn encode_by_ref(&self, to: &mut PgArgumentBuffer) -> std::result::Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(self.count() - EPOCH, to)
    }
}

impl Decode<'_, Postgres> for Micros {
    fn decode(value: PgValueRef<'_>) -> std::result::Result<Micros, BoxDynError> {
        let count = <i64 as Decode<Postgres>>::decode(value)?;
        Ok(Micros::new(count.saturating_add(EPOCH)))
    }
}
