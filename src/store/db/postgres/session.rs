//! Running statements on one connection.

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgQueryResult, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Either, Executor, PgConnection, Postgres};

use super::Backend;
use super::pool::Link;
use crate::store::db::{Answer, Batch, Cells, DEFAULT_LIMIT, Value, limited};
use crate::store::error::Result;
use crate::store::micros::Micros;

pub(in crate::store::db) struct Session<'a> {
    pub(super) backend: &'a Backend,
    pub(super) on: On<'a>,
    pub(super) start_time: Micros,
}

pub(super) enum On<'a> {
    /// The store's own transaction.
    Own(Link<'a>),
    /// A connection of the store's with no transaction open.
    Implicit(Link<'a>),
    Application(&'a mut PgConnection),
}

type PgQuery<'q> = Query<'q, Postgres, PgArguments>;

fn bind<'q>(query: PgQuery<'q>, value: Value<'_>) -> PgQuery<'q> {
    match value {
        Value::Bool(value) => query.bind(value),
        Value::Int(value) => query.bind(value),
        Value::Time(value) => query.bind(value),
        Value::Text(value) => query.bind(value),
        Value::Address(value) => query.bind(value),
    }
}

impl Session<'_> {
    pub(in crate::store::db) fn start_time(&self) -> Micros {
        self.start_time
    }

    pub(in crate::store::db) async fn now(&mut self) -> Result<Micros> {
        self.run("SELECT clock_timestamp()", &[]).await?.rows[0].first()
    }

    pub(in crate::store::db) async fn run(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Answer> {
        let query = values.iter().copied().fold(self.query(sql), bind);
        self.answer(query).await
    }

    /// Sends each column as one array, so the number of rows has no limit.
    pub(in crate::store::db) async fn run_with(
        &mut self,
        batch: Batch<'_>,
        sql: &str,
    ) -> Result<Answer> {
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
                (None, Value::Address(_)) => array!(Address),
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
        self.call(|connection| {
            let steps = connection.fetch_many(query);
            steps.try_fold(Answer::default(), add).boxed()
        })
        .await
    }

    pub(in crate::store::db) async fn run_script(&mut self, sql: &str) -> Result<()> {
        let script = AssertSqlSafe(self.backend.namespace.as_schema_in(sql));
        self.call(|connection| connection.execute(script)).await?;
        Ok(())
    }

    async fn call<T>(
        &mut self,
        call: impl FnOnce(&mut PgConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> Result<T> {
        match &mut self.on {
            On::Own(link) | On::Implicit(link) => link.call(call).await,
            On::Application(connection) => limited(DEFAULT_LIMIT, call(connection)).await,
        }
    }

    pub(in crate::store::db) async fn commit(self) -> Result<()> {
        match self.on {
            On::Own(mut link) => {
                link.call(|connection| connection.execute("COMMIT")).await?;
                link.finish();
            }
            On::Implicit(link) => link.finish(),
            On::Application(_) => {}
        }
        Ok(())
    }
}
