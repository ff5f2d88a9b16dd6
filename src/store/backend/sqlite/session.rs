//! Running statements on one connection.

use std::time::Duration;

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, SqliteConnection};

use super::link::{Link, script};
use crate::store::backend::value::{Answer, Cells};
use crate::store::backend::{Namespace, Rows, Value, limited};
use crate::store::error::Result;
use crate::store::micros::Micros;

/// The most rows in one statement, which keeps it far below the limit of 32,766 parameters.
pub(super) const MAX_ROWS: usize = 256;

/// SQLite makes up the name of a primary key's index. These are the names that statements use for
/// those, each with SQLite's.
const PRIMARY_KEYS: [(&str, &str); 3] = [
    ("tickwheel.queue_pkey", "sqlite_autoindex_tickwheel_queue_1"),
    (
        "tickwheel.group_states_pkey",
        "sqlite_autoindex_tickwheel_group_states_1",
    ),
    (
        "tickwheel.limits_pkey",
        "sqlite_autoindex_tickwheel_limits_1",
    ),
];

pub(crate) struct Session<'a> {
    pub(super) namespace: &'a Namespace,
    pub(super) on: On<'a>,
    pub(super) limit: Duration,
}

pub(super) enum On<'a> {
    Own(Link),
    Application(&'a mut SqliteConnection),
}

impl Session<'_> {
    fn connection(&mut self) -> &mut SqliteConnection {
        match &mut self.on {
            On::Own(link) => link.connection(),
            On::Application(connection) => connection,
        }
    }

    /// Takes the write lock, which a transaction that has read cannot wait for.
    pub(crate) async fn prepare(&mut self) -> Result<()> {
        let sql = "UPDATE tickwheel.version SET version = version WHERE false";
        self.run(sql, &[]).await.map(drop)
    }

    /// SQLite runs in this process, and has no clock of its own.
    pub(crate) async fn read_clock(&mut self) -> Result<()> {
        Ok(())
    }

    pub(crate) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        let mut answer = Answer::default();
        let sql = self.translate(sql);
        self.add(sql, values, &[], &mut answer).await?;
        Ok(answer)
    }

    pub(crate) async fn run_on(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        rows: &Rows<'_>,
    ) -> Result<Answer> {
        let (mut answer, mut left) = (Answer::default(), &rows.values[..]);
        while !left.is_empty() {
            // Powers of two make few enough statements for each to stay prepared.
            let count = 1 << (left.len() / rows.width).min(MAX_ROWS).ilog2();
            let part;
            (part, left) = left.split_at(count * rows.width);
            // sqlx numbers each `?` from the first parameter on, so the named ones have to move up.
            let sql = shift_parameters(&self.translate(sql), part.len());
            let row = format!("({})", vec!["?"; rows.width].join(","));
            let all = format!("VALUES {}", vec![row.as_str(); count].join(","));
            let sql = sql.replace("$rows", &all).replace("$list", &all);
            self.add(sql, values, part, &mut answer).await?;
        }
        Ok(answer)
    }

    fn translate(&self, sql: &str) -> String {
        let mut sql = sql.replace("FOR UPDATE", "").replace("SKIP LOCKED", "");
        for (name, real_name) in PRIMARY_KEYS {
            sql = sql.replace(name, real_name);
        }
        self.namespace.as_prefix_in(&sql)
    }

    async fn add(
        &mut self,
        sql: String,
        values: &[Value<'_>],
        rows: &[Value<'_>],
        answer: &mut Answer,
    ) -> Result<()> {
        let query = sqlx::query(AssertSqlSafe(sql));
        let all = rows.iter().chain(values);
        let query = all.fold(query, |query, value| match *value {
            Value::Bool(value) => query.bind(value),
            Value::Int(value) => query.bind(value),
            Value::Time(value) => query.bind(value.map(Micros::count)),
            Value::Text(value) => query.bind(value),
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

    pub(crate) async fn run_script(&mut self, sql: &str) -> Result<()> {
        let sql = self.namespace.as_prefix_in(sql);
        limited(self.limit, script(self.connection(), sql)).await
    }

    pub(crate) async fn commit(self) -> Result<()> {
        if let On::Own(mut link) = self.on {
            limited(self.limit, link.commit()).await?;
            drop(link);
            // That has woken the next writer, and Tokio would keep it waiting on this thread for as
            // long as the caller works through its rows.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

/// Adds `by` to the number of each parameter such as `$1`.
fn shift_parameters(sql: &str, by: usize) -> String {
    let mut pieces = sql.split('$');
    let mut out = String::from_iter(pieces.next());
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>();
        let number = number.map_or(String::new(), |number| (number + by).to_string());
        out.extend(["$", &number, rest]);
    }
    out
}
