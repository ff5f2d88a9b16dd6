//! A transaction on either database, whether it is the store's own or part of the application's.

use std::time::Duration;

use sqlx::Connection;

use super::{Answer, Backend, Batch, DEFAULT_LIMIT, Database, Dialect, VIRTUAL_COMMITS, Value};
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Access {
    Read,
    Write,
}

/// A transaction. Dropping one of the store's own rolls it back.
///
/// Each of its calls has the time limit that it was begun with. After an error it is good only for
/// dropping.
pub(in crate::store) struct Tx<'a> {
    database: &'a Database,
    session: Session<'a>,
    access: Access,
    start_time: Micros,
    /// It may fail if another client inserts one of its jobs, as its owner would try again.
    pub(in crate::store) may_lose_races: bool,
}

pub(super) enum Session<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Session<'a>),
    #[cfg(feature = "postgres")]
    Postgres(super::postgres::Session<'a>),
}

/// A connection on which the application has a transaction open.
pub(in crate::store) enum AppConnection<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut sqlx::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
}

impl Database {
    pub(in crate::store) async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        self.begin_with_limit(access, DEFAULT_LIMIT).await
    }

    /// `limit` bounds the wait for a connection, and then each round trip.
    pub(in crate::store) async fn begin_with_limit(
        &self,
        access: Access,
        limit: Duration,
    ) -> Result<Tx<'_>> {
        let session = either!(&self.backend, Backend(it) => it.begin(access, limit, None).await?);
        Ok(self.transaction(session, access))
    }

    /// Begins a write that fails if it has to wait longer than `lock_wait` for a row.
    pub(in crate::store) async fn begin_impatient(&self, lock_wait: Duration) -> Result<Tx<'_>> {
        let (access, wait) = (Access::Write, Some(lock_wait));
        let session =
            either!(&self.backend, Backend(it) => it.begin(access, DEFAULT_LIMIT, wait).await?);
        Ok(self.transaction(session, access))
    }

    /// Takes a connection for one statement, which commits by itself. That saves two round trips.
    /// `None` where the store cannot do without `BEGIN`.
    pub(in crate::store) async fn begin_implicit(&self) -> Result<Option<Tx<'_>>> {
        let session = either!(&self.backend, Backend(it) => it.begin_implicit().await?);
        Ok(session.map(|session| self.transaction(session, Access::Write)))
    }

    /// Works inside the application's transaction, which neither `commit` nor dropping ends. Its
    /// start time is only an estimate until [`Tx::prepare_to_edit`].
    ///
    /// There is no savepoint: if one of sqlx's is dropped as it begins, it rolls back the whole
    /// transaction, and the application is not told.
    pub(in crate::store) fn join<'a>(
        &'a self,
        connection: &'a mut AppConnection<'_>,
    ) -> Result<Tx<'a>> {
        if !either!(&*connection, AppConnection(on) => on.is_in_transaction()) {
            let why = "`within` needs a transaction that was opened with sqlx's `begin`";
            return Err(StoreError::invalid(why));
        }
        let session = match (&self.backend, connection) {
            #[cfg(feature = "sqlite")]
            (Backend::Sqlite(backend), AppConnection::Sqlite(on)) => backend.join(on),
            #[cfg(feature = "postgres")]
            (Backend::Postgres(backend), AppConnection::Postgres(on)) => backend.join(on),
            #[allow(unreachable_patterns)]
            _ => {
                let why = format!("`within` needs a transaction on {}", self.dialect().name);
                return Err(StoreError::invalid(why));
            }
        };
        Ok(self.transaction(session, Access::Write))
    }

    fn transaction<'a>(&'a self, session: Session<'a>, access: Access) -> Tx<'a> {
        let own_time = || either!(&session, Session(session) => session.start_time());
        Tx {
            start_time: self.read_clock().unwrap_or_else(own_time),
            database: self,
            session,
            access,
            may_lose_races: false,
        }
    }
}

impl Tx<'_> {
    /// The store's clock as the transaction began, which costs no round trip.
    pub(in crate::store) fn start_time(&self) -> Micros {
        self.start_time
    }

    /// Does for the application's transaction what `BEGIN` does for the store's own.
    pub(in crate::store) async fn prepare_to_edit(&mut self) -> Result<()> {
        if !self.dialect().has_row_locks() {
            // This takes SQLite's write lock, which a transaction that has read cannot wait for.
            let lock = "UPDATE tickwheel.version SET version = version WHERE false";
            self.run(lock, &[]).await?;
        }
        self.start_time = self.now().await?;
        Ok(())
    }

    /// A new reading of the store's clock.
    pub(in crate::store) async fn now(&mut self) -> Result<Micros> {
        match self.database.read_clock() {
            Some(now) => Ok(now),
            None => either!(&mut self.session, Session(session) => session.now().await),
        }
    }

    pub(in crate::store) async fn commit(self) -> Result<()> {
        either!(self.session, Session(session) => session.commit().await)?;
        if self.access == Access::Write && self.database.has_virtual_clock() {
            VIRTUAL_COMMITS.with(|commits| commits.send_replace(()));
        }
        Ok(())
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

    pub(super) fn follows_server_clock(&self) -> bool {
        self.database.clock.is_none()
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
