//! Running statements on either database, in a transaction of the store's or the application's.

use std::time::Duration;

use sqlx::Connection;

use super::value::Answer;
use super::{Backend, DEFAULT_LIMIT, Database, Dialect, Rows, Value};
use crate::store::error::{Result, StoreError};
use crate::store::micros::Micros;

/// What a session is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Begin {
    pub(super) writes: bool,
    pub(super) is_atomic: bool,
    pub(super) time_limit: Duration,
    pub(super) lock_wait: Option<Duration>,
}

impl Begin {
    pub(crate) const READ: Begin = Begin {
        writes: false,
        is_atomic: true,
        time_limit: DEFAULT_LIMIT,
        lock_wait: None,
    };

    pub(crate) const WRITE: Begin = Begin {
        writes: true,
        ..Begin::READ
    };

    /// For statements that need no transaction around them, which saves the round trips of `BEGIN`
    /// and `COMMIT`. A back end that cannot do without those opens a transaction anyway, so the
    /// caller must still commit.
    pub(crate) const READ_AUTOCOMMIT: Begin = Begin {
        is_atomic: false,
        ..Begin::READ
    };

    /// Like [`READ_AUTOCOMMIT`](Begin::READ_AUTOCOMMIT). Each statement may commit by itself.
    pub(crate) const WRITE_AUTOCOMMIT: Begin = Begin {
        is_atomic: false,
        ..Begin::WRITE
    };

    /// Bounds the wait for a connection, and then each round trip.
    pub(crate) const fn time_limit(mut self, time_limit: Duration) -> Begin {
        self.time_limit = time_limit;
        self
    }

    /// Fails a statement that has to wait this long for a row that another client has locked.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) const fn lock_wait(mut self, lock_wait: Duration) -> Begin {
        self.lock_wait = Some(lock_wait);
        self
    }
}

/// A connection in use. Dropping a session of the store's own rolls its transaction back.
///
/// After an error it is good only for dropping.
pub(crate) struct Session<'a> {
    pub(super) database: &'a Database,
    pub(super) connection: AnySession<'a>,
    writes: bool,
}

pub(super) enum AnySession<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Session<'a>),
    #[cfg(feature = "postgres")]
    Postgres(super::postgres::Session<'a>),
}

/// A connection on which the application has a transaction open.
pub(crate) enum AppConnection<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut sqlx::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
}

impl Database {
    pub(crate) async fn begin(&self, begin: Begin) -> Result<Session<'_>> {
        Ok(Session {
            database: self,
            connection: either!(&self.backend, Backend(backend) => backend.begin(begin).await?),
            writes: begin.writes,
        })
    }

    /// Runs one statement in a session of its own.
    pub(crate) async fn run(
        &self,
        begin: Begin,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Answer> {
        let mut session = self.begin(begin).await?;
        let answer = session.run(sql, values).await?;
        session.commit().await.map(|()| answer)
    }

    /// Works inside the application's transaction, which neither `commit` nor dropping ends. Any
    /// statement but an insert of new jobs needs [`Session::prepare`] first.
    ///
    /// There is no savepoint: if one of sqlx's is dropped as it begins, it rolls back the whole
    /// transaction, and the application is not told.
    pub(crate) fn join<'a>(&'a self, connection: &'a mut AppConnection<'_>) -> Result<Session<'a>> {
        if !either!(&*connection, AppConnection(on) => on.is_in_transaction()) {
            let why = "`within` needs a transaction that was opened with sqlx's `begin`";
            return Err(StoreError::invalid(why));
        }
        let connection = match (&self.backend, connection) {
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
        Ok(Session {
            database: self,
            connection,
            writes: true,
        })
    }
}

impl Session<'_> {
    /// Does for the application's transaction what `BEGIN` does for the store's own. `commit`
    /// undoes any setting that this changes.
    pub(crate) async fn prepare(&mut self) -> Result<()> {
        either!(&mut self.connection, AnySession(session) => session.prepare().await)
    }

    /// The store's clock.
    pub(crate) fn now(&self) -> Micros {
        self.database.now()
    }

    /// Takes a new reading of the server's clock, if there is a server.
    pub(crate) async fn read_clock(&mut self) -> Result<()> {
        either!(&mut self.connection, AnySession(session) => session.read_clock().await)
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        self.database.dialect()
    }

    /// Runs a statement whose parameters are `$1`, `$2` and so on.
    pub(crate) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        either!(&mut self.connection, AnySession(session) => session.run(sql, values).await)
    }

    /// Runs a statement that also has `$rows` or `$list`. With no rows it does nothing.
    ///
    /// SQLite may run the statement once for each of several parts of the rows.
    pub(crate) async fn run_on(
        &mut self,
        sql: &str,
        values: &[Value<'_>],
        rows: &Rows<'_>,
    ) -> Result<Answer> {
        either!(&mut self.connection, AnySession(session) => session.run_on(sql, values, rows).await)
    }

    /// Runs any number of statements that have no parameters, in one round trip.
    pub(super) async fn run_script(&mut self, sql: &str) -> Result<()> {
        either!(&mut self.connection, AnySession(session) => session.run_script(sql).await)
    }

    pub(crate) async fn commit(self) -> Result<()> {
        either!(self.connection, AnySession(session) => session.commit().await)?;
        if self.writes {
            self.database.note_write();
        }
        Ok(())
    }
}
