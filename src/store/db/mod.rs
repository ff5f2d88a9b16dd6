//! The SQL.
//!
//! Statements are written once, with PostgreSQL's table names and `$1` parameters. `sqlite` and
//! `postgres` hold what differs: how to connect, lock, tell the time and pass many rows at once.
//! Only the constants in this module become SQL; all else is a parameter.

/// Runs the same code on whichever database's variant `$value` is.
macro_rules! either {
    ($value:expr, $kind:ident($inner:ident) => $code:expr) => {
        match $value {
            #[cfg(feature = "sqlite")]
            $kind::Sqlite($inner) => $code,
            #[cfg(feature = "postgres")]
            $kind::Postgres($inner) => $code,
        }
    };
}

mod history;
mod hold;
mod jobs;
#[cfg(feature = "postgres")]
mod postgres;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
mod upkeep;
mod value;

use tokio::sync::watch;

use super::error::{Result, StoreError};
use super::micros::Micros;
use hold::Hold;
use value::{Answer, Batch, Cells, Value};

/// The SQL that differs between the databases.
pub(super) struct Dialect {
    pub(super) name: &'static str,
    /// Ends a `SELECT` that locks its rows.
    lock: &'static str,
    /// Ends a `SELECT` that locks its rows, and passes over those that are locked.
    lock_free: &'static str,
    /// Returns a row if the store has been set up.
    find_schema: &'static str,
    /// Waits for any other process that is migrating.
    lock_schema: Option<&'static str>,
    /// The first leads to version 1. One that has been released never changes.
    migrations: &'static [&'static str],
}

impl Dialect {
    /// Whether two transactions can write at once.
    pub(super) fn has_row_locks(&self) -> bool {
        !self.lock.is_empty()
    }
}

pub(super) struct Database {
    backend: Backend,
    /// Wakes the workers of this process.
    wake: watch::Sender<()>,
}

enum Backend {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlite::Backend),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Backend),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

/// A transaction. Dropping it rolls it back.
pub(super) struct Tx<'a> {
    database: &'a Database,
    session: Session<'a>,
    _hold: Option<Hold>,
}

enum Session<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlite::Session<'a>),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Session<'a>),
}

impl Database {
    pub(super) async fn open(url: &str) -> Result<Database> {
        let _hold = Hold::if_paused();
        let url = url.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        // No message may quote the URL, which can hold a password.
        let fault = match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let backend = sqlite::Backend::connect(rest).await?;
                let database = Database::new(Backend::Sqlite(backend.clone()));
                // Even the journal mode of a newer schema is left alone.
                database.version().await?;
                backend.use_write_ahead_log().await?;
                return database.migrate().await;
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                return Database::from_postgres(postgres::connect(rest).await?).await;
            }
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => "an SQLite URL needs the `sqlite` feature of tickwheel",
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => {
                "a PostgreSQL URL needs the `postgres` feature of tickwheel"
            }
            _ => "a job store's URL must start with `sqlite://` or `postgres://`",
        };
        Err(StoreError::invalid(fault))
    }

    #[cfg(feature = "sqlite")]
    pub(super) async fn from_sqlite(pool: sqlx::SqlitePool) -> Result<Database> {
        let _hold = Hold::if_paused();
        let backend = Backend::Sqlite(sqlite::Backend::new(pool).await?);
        Database::new(backend).migrate().await
    }

    #[cfg(feature = "postgres")]
    pub(super) async fn from_postgres(pool: sqlx::PgPool) -> Result<Database> {
        let _hold = Hold::if_paused();
        let backend = Backend::Postgres(postgres::Backend::new(pool).await?);
        Database::new(backend).migrate().await
    }

    fn new(backend: Backend) -> Database {
        Database {
            backend,
            wake: watch::Sender::new(()),
        }
    }

    /// The same database for a worker, whose renewals must not queue behind the application.
    pub(super) fn for_worker(&self) -> Database {
        Database {
            backend: either!(&self.backend, Backend(backend) => backend.for_worker()),
            wake: self.wake.clone(),
        }
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        either!(&self.backend, Backend(backend) => backend.dialect())
    }

    pub(super) async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        let _hold = Hold::if_paused();
        let session = either!(&self.backend, Backend(backend) => backend.begin(access).await?);
        Ok(Tx {
            database: self,
            session,
            _hold,
        })
    }

    /// Changes when a job may have become due. Workers poll as well, so a lost change only delays.
    pub(super) fn wake_ups(&self) -> watch::Receiver<()> {
        self.wake.subscribe()
    }

    /// Passes on the wake-ups from other processes, where the database has any, and never ends.
    pub(super) async fn listen(&self) {
        match &self.backend {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite(_) => std::future::pending().await,
            #[cfg(feature = "postgres")]
            Backend::Postgres(backend) => backend.listen(&self.wake).await,
        }
    }
}

impl Tx<'_> {
    /// The database's clock.
    pub(super) async fn now(&mut self) -> Result<Micros> {
        either!(&mut self.session, Session(session) => session.now().await)
    }

    pub(super) async fn commit(self) -> Result<()> {
        either!(self.session, Session(session) => session.commit().await)
    }

    pub(super) async fn commit_and_wake(self) -> Result<()> {
        either!(self.session, Session(session) => session.commit_and_notify().await)?;
        self.database.wake.send_replace(());
        Ok(())
    }

    fn dialect(&self) -> &'static Dialect {
        self.database.dialect()
    }

    async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Answer> {
        either!(&mut self.session, Session(session) => session.run(sql, values).await)
    }

    /// Runs `sql` with a table `batch` that has these `columns`. `values` holds its rows, one
    /// after another. They may be split over several statements.
    async fn run_with(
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

    async fn run_script(&mut self, sql: &'static str) -> Result<()> {
        either!(&mut self.session, Session(session) => session.run_script(sql).await)
    }
}
