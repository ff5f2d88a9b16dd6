//! Running statements on one connection.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgQueryResult, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Either, Executor, PgConnection, Postgres};
use tokio::sync::SemaphorePermit;

use super::pool::Link;
use super::{Backend, PLANNER};
use crate::store::backend::value::{Answer, Cells};
use crate::store::backend::{DEFAULT_LIMIT, Rows, Value, limited};
use crate::store::error::Result;

pub(crate) struct Session<'a> {
    backend: &'a Backend,
    on: On<'a>,
    /// The application's settings that `prepare` has replaced, each with its value.
    replaced: Vec<(String, String)>,
    _turn: Option<SemaphorePermit<'a>>,
}

pub(super) enum On<'a> {
    Transaction(Link<'a>),
    /// With how long its statement may wait for a row's lock.
    Autocommit(Link<'a>, Option<Duration>),
    Application(&'a mut PgConnection),
}

type PgQuery = Query<'static, Postgres, PgArguments>;

impl<'a> Session<'a> {
    pub(super) fn new(backend: &'a Backend, on: On<'a>, turn: Option<SemaphorePermit<'a>>) -> Self {
        Session {
            backend,
            on,
            replaced: Vec::new(),
            _turn: turn,
        }
    }

    /// How long a statement that commits by itself may wait for a lock, if that is limited.
    pub(super) fn lock_wait(&self) -> Option<Duration> {
        match self.on {
            On::Autocommit(_, lock_wait) => lock_wait,
            _ => None,
        }
    }

    pub(crate) async fn prepare(&mut self) -> Result<()> {
        let rows = PLANNER.map(|(name, value)| [name.into(), value.into()]);
        self.replaced = self.replace_settings(Rows::from_iter(rows)).await?;
        self.read_clock().await
    }

    /// Changes settings for the rest of the transaction, and returns what they were.
    async fn replace_settings(&mut self, rows: Rows<'_>) -> Result<Vec<(String, String)>> {
        let sql = "WITH batch (name, value) AS ($rows)
                   SELECT name, current_setting(name), set_config(name, value, true) FROM batch";
        let old = self.run_on(sql, &[], &rows).await?;
        old.read(|row| Ok((row.take()?, row.take()?)))
    }

    /// It fails on a standby, whose tables may be out of date. A worker that trusted its lease
    /// there would go on with jobs that others have taken over.
    pub(crate) async fn read_clock(&mut self) -> Result<()> {
        let sql = "SELECT clock_timestamp() WHERE NOT pg_is_in_recovery()";
        let asked = Instant::now();
        let standby = || sqlx::Error::Protocol("the server is a read-only standby".into());
        let told = self.run(sql, &[]).await?.first()?.ok_or_else(standby)?;
        self.backend.clock.observe(told, asked);
        Ok(())
    }

    pub(crate) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        self.answer(self.query(sql, values)).await
    }

    /// Sends each column as one array, so the number of rows has no limit.
    pub(crate) async fn run_on(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        rows: &Rows<'_>,
    ) -> Result<Answer> {
        if rows.values.is_empty() {
            return Ok(Answer::default());
        }
        let first = values.len() + 1;
        let columns = Vec::from_iter((first..first + rows.width).map(|n| format!("unnest(${n})")));
        let sql = sql
            .replace("$rows", &format!("SELECT {}", columns.join(", ")))
            .replace("IN ($list)", &format!("= ANY (${first})"));
        let mut query = self.query(&sql, values);
        for index in 0..rows.width {
            let column = rows.values[index..].iter().step_by(rows.width);
            macro_rules! array {
                ($variant:ident) => {
                    query.bind(Vec::from_iter(column.map(|value| match *value {
                        Value::$variant(value) => value,
                        _ => unreachable!("a column has one type"),
                    })))
                };
            }
            query = match rows.values[index] {
                Value::Bool(_) => array!(Bool),
                Value::Int(_) => array!(Int),
                Value::Time(_) => array!(Time),
                Value::Text(_) => array!(Text),
            };
        }
        self.answer(query).await
    }

    /// Behind a pooler the statement is left unnamed, so it lasts only until the next one.
    fn query(&self, sql: &str, values: &[Value<'_>]) -> PgQuery {
        let sql = self.backend.namespace.as_schema_in(&pin_joins(sql));
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(self.backend.is_direct);
        values.iter().fold(query, |query, value| match *value {
            Value::Bool(value) => query.bind(value),
            Value::Int(value) => query.bind(value),
            Value::Time(value) => query.bind(value),
            Value::Text(value) => query.bind(value),
        })
    }

    async fn answer(&mut self, query: PgQuery) -> Result<Answer> {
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

    pub(crate) async fn run_script(&mut self, sql: &str) -> Result<()> {
        let script = AssertSqlSafe(self.backend.namespace.as_schema_in(sql));
        self.call(|connection| connection.execute(script)).await?;
        Ok(())
    }

    async fn call<T>(
        &mut self,
        call: impl FnOnce(&mut PgConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> Result<T> {
        match &mut self.on {
            On::Transaction(link) | On::Autocommit(link, _) => link.call(call).await,
            On::Application(connection) => limited(DEFAULT_LIMIT, call(connection)).await,
        }
    }

    pub(crate) async fn commit(mut self) -> Result<()> {
        let replaced = std::mem::take(&mut self.replaced);
        let rows = Rows::from_iter(replaced.iter().map(|(name, old)| [name.into(), old.into()]));
        self.replace_settings(rows).await?;
        match self.on {
            On::Transaction(mut link) => {
                link.call(|connection| connection.execute("COMMIT")).await?;
                link.finish();
            }
            On::Autocommit(link, _) => link.finish(),
            On::Application(_) => {}
        }
        Ok(())
    }
}

/// Removes each `INDEXED BY`, and turns a join that had one into a lookup for each row on its left.
///
/// If the planner believes that a table is tiny, it may put that table on the outside of a plain
/// join, or read all of it for each row. `OFFSET 0` keeps it from merging the subquery back into
/// the join, so that neither can happen.
fn pin_joins(mut sql: &str) -> String {
    let mut out = String::with_capacity(sql.len() + 128);
    while let Some((before, after)) = sql.split_once(" INDEXED BY ") {
        sql = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "._".contains(c));
        let condition = sql.trim_start().strip_prefix("ON (");
        let Some(((before, table), rest)) = before.rsplit_once(" JOIN ").zip(condition) else {
            out += before;
            continue;
        };
        let mut depth = 1;
        let is_end = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        };
        let (condition, rest) = rest.split_once(is_end).expect("brackets are paired");
        let condition = pin_joins(condition);
        let alias = table.rsplit([' ', '.']).next().unwrap_or(table);
        // A `CROSS JOIN` cannot have the `ON` that a `LEFT JOIN` must.
        let on = if before.ends_with("LEFT") {
            " ON true"
        } else {
            ""
        };
        out += &format!(
            "{before} JOIN LATERAL (SELECT * FROM {table} WHERE {condition} OFFSET 0) AS {alias}{on}"
        );
        sql = rest;
    }
    out + sql
}

#[cfg(test)]
mod tests {
    use super::pin_joins;

    #[test]
    fn a_join_with_an_index_becomes_a_lookup() {
        let sql = "SELECT 1 FROM s.a INDEXED BY s.a_key
            CROSS JOIN s.b AS x INDEXED BY s.b_key ON (x.k = (a.k))
            LEFT JOIN s.c INDEXED BY s.c_key
                ON (c.k = a.k)
            WHERE EXISTS (SELECT 1 FROM s.d INDEXED BY s.d_key)";
        let expected = "SELECT 1 FROM s.a
            CROSS JOIN LATERAL (SELECT * FROM s.b AS x WHERE x.k = (a.k) OFFSET 0) AS x
            LEFT JOIN LATERAL (SELECT * FROM s.c WHERE c.k = a.k OFFSET 0) AS c ON true
            WHERE EXISTS (SELECT 1 FROM s.d)";
        assert_eq!(pin_joins(sql), expected);
    }
}
