//! A transaction on either database, whether it is the store's own or part of the application's.

use std::time::Duration;

use super::{Answer, Batch, Database, Dialect, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Access {
    Read,
    Write,
}

/// A transaction. Dropping it rolls it back.
///
/// Each of its calls has the time limit that it was begun with. After an error it is good only for
/// dropping.
pub(in crate::store) struct Tx<'a> {
    database: &'a Database,
    session: Session<'a>,
    start_time: Micros,
}

pub(super) enum Session<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Session<'a>),
    #[cfg(feature = "postgres")]
    Postgres(super::postgres::Session<'a>),
}

impl Database {
    pub(in crate::store) async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        self.begin_with_limit(access, super::DEFAULT_LIMIT).await
    }

    /// `limit` bounds the wait for a connection, and then each round trip.
    pub(in crate::store) async fn begin_with_limit(
        &self,
        access: Access,
        limit: Duration,
    ) -> Result<Tx<'_>> {
        use super::Backend;
        let session = either!(&self.backend, Backend(it) => it.begin(access, limit).await?);
        Ok(self.transaction(session))
    }

    fn transaction<'a>(&'a self, session: Session<'a>) -> Tx<'a> {
        let own_time = || either!(&session, Session(session) => session.start_time());
        Tx {
            start_time: self.read_clock().unwrap_or_else(own_time),
            database: self,
            session,
        }
    }
}

impl Tx<'_> {
    /// The store's clock as the transaction began, which costs no round trip.
    #[allow(dead_code)]
    pub(in crate::store) fn start_time(&self) -> Micros {
        self.start_time
    }

    /// A new reading of the store's clock.
    pub(in crate::store) async fn now(&mut self) -> Result<Micros> {
        match self.database.read_clock() {
            Some(now) => Ok(now),
            None => either!(&mut self.session, Session(session) => session.now().await),
        }
    }

    pub(in crate::store) async fn commit(self) -> Result<()> {
        either!(self.session, Session(session) => session.commit().await)
    }

    pub(in crate::store) async fn commit_and_wake(self) -> Result<()> {
        let database = self.database;
        self.commit().await?;
        database.wake();
        Ok(())
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        self.database.dialect()
    }

    pub(super) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        either!(&mut self.session, Session(session) => session.run(sql, values).await)
    }

    /// Runs `sql` with a table `batch` that has these `columns`. `values` holds its rows, one
    /// after another. They may be split over several statements.
    pub(super) async fn run_with(
        &mut self,
        columns: &[&str],
        values: &[Value<'_>],
        sql: &str,
    ) -> Result<Answer> {
        if values.is_empty() {
            return Ok(Answer::default());
        }
        let batch = Batch { columns, values };
        either!(&mut self.session, Session(session) => session.run_with(batch, sql).await)
    }

    /// Runs any number of statements that have no parameters, in one round trip.
    pub(super) async fn run_script(&mut self, sql: &str) -> Result<()> {
        either!(&mut self.session, Session(session) => session.run_script(sql).await)
    }
}
