//! Connections, transactions and migrations, and all else that differs between the two databases.
//!
//! The rest of the store gets a [`Session`] from the [`Database`], and runs SQL that is the same
//! for both. The few statements that cannot be are functions of [`queue`], which each back end
//! writes in its own way.
//!
//! # How statements are written
//!
//! A back end makes these changes to a statement, and no others:
//!
//! * `tickwheel.` stands for the store's namespace.
//! * `$rows` stands for a table of parameters, as in `WITH batch (a, b) AS ($rows)`, and
//!   `IN ($list)` for a list of them.
//! * `FOR UPDATE` and `SKIP LOCKED` are left out on SQLite, where a writer has the whole file.
//! * `INDEXED BY` names the index through which a table is read. SQLite obeys it. PostgreSQL has no
//!   such clause, so there a join that has one becomes a lookup for each row on its left. The
//!   condition of such a join must be in brackets, as in `ON (a = b)`.
//!
//! The last rule is there because a queue's size changes a thousandfold within seconds, so a
//! planner's statistics are usually wrong. No statement leaves the planner a choice that matters.
//!
//! Only the namespace and the constants in this crate become SQL. All else is a parameter.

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

pub(super) mod columns;
mod namespace;
mod poller;
#[cfg(feature = "postgres")]
mod postgres;
pub(super) mod queue;
mod schema;
mod session;
mod spare;
#[cfg(feature = "sqlite")]
mod sqlite;
mod time_limit;
mod value;

use std::time::SystemTime;

use tokio::sync::watch;

pub(super) use namespace::Namespace;
pub(super) use poller::POLL;
pub(super) use session::{AppConnection, Begin, Session};
pub(super) use time_limit::{DEFAULT_LIMIT, limited};
pub(super) use value::{Answer, Reader, Rows, Value};

use super::error::{Result, StoreError};
use super::micros::Micros;
use crate::WallClock;
use time_limit::is_time_paused;

/// The pieces of SQL that differ between the databases.
pub(crate) struct Dialect {
    pub(super) name: &'static str,
    /// The function that gives the position of one text in another, from 1.
    pub(super) find_text: &'static str,
    /// Whether a claim may leave its job in line: see [`queue::list_claims`].
    pub(super) has_brief_claims: bool,
    /// Returns a row if the store has been set up.
    find_schema: &'static str,
    /// Waits for any other process that is migrating.
    lock_schema: &'static str,
    /// Waits for any other transaction that declares the set `$1`.
    pub(super) lock_set: &'static str,
    /// The first leads to version 1. One that has been released never changes.
    migrations: &'static [&'static str],
    queue: queue::Statements,
}

/// What a [`StoreBuilder`](super::StoreBuilder) has been told.
pub(super) struct Settings {
    pub(super) namespace: Namespace,
    pub(super) clock: Option<WallClock>,
    /// Whether the file and the tables may be created or changed.
    pub(super) may_migrate: bool,
}

/// The way to a store's tables.
pub(super) struct Database {
    backend: Backend,
    /// `None` stands for the PostgreSQL server's.
    clock: Option<WallClock>,
    /// Wakes the workers of this process.
    wake: watch::Sender<()>,
}

enum Backend {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlite::Backend),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Backend),
}

impl Database {
    pub(super) async fn open(url: &str, settings: Settings) -> Result<Database> {
        let url = url.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        // No message may quote the URL, which can hold a password.
        let fault = match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let backend = sqlite::Backend::connect(rest, &settings).await?;
                let database = Database::new(Backend::Sqlite(backend.clone()), &settings);
                if settings.may_migrate {
                    // Even the journal mode of a newer schema is left alone.
                    database.migrations_made().await?;
                    backend.use_write_ahead_log().await?;
                }
                return database.prepare(settings.may_migrate).await;
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                let backend = postgres::Backend::connect(rest, &settings).await?;
                let database = Database::new(Backend::Postgres(backend), &settings);
                return database.prepare(settings.may_migrate).await;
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
    pub(super) async fn from_sqlite(
        pool: sqlx::SqlitePool,
        settings: Settings,
    ) -> Result<Database> {
        let backend = sqlite::Backend::share(pool, &settings).await?;
        let database = Database::new(Backend::Sqlite(backend), &settings);
        database.prepare(settings.may_migrate).await
    }

    #[cfg(feature = "postgres")]
    pub(super) async fn from_postgres(pool: sqlx::PgPool, settings: Settings) -> Result<Database> {
        let backend = postgres::Backend::share(pool, &settings).await?;
        let database = Database::new(Backend::Postgres(backend), &settings);
        database.prepare(settings.may_migrate).await
    }

    fn new(backend: Backend, settings: &Settings) -> Database {
        let own_clock = || either!(&backend, Backend(backend) => backend.default_clock());
        Database {
            clock: settings.clock.clone().or_else(own_clock),
            backend,
            wake: watch::Sender::new(()),
        }
    }

    /// The same database once for each of a worker's loops. None of them has to queue behind the
    /// application's calls, or for a connection that another loop is using.
    pub(super) fn for_worker<const LOOPS: usize>(&self) -> [Database; LOOPS] {
        let backends = either!(&self.backend, Backend(backend) => backend.for_worker());
        backends.map(|backend| Database {
            backend,
            clock: self.clock.clone(),
            wake: self.wake.clone(),
        })
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        either!(&self.backend, Backend(backend) => backend.dialect())
    }

    /// The store's clock. It takes no round trip: a server's clock is followed from its last
    /// reading, which each transaction takes as it begins.
    pub(super) fn now(&self) -> Micros {
        match &self.clock {
            Some(clock) => round_down(clock.now()),
            None => either!(&self.backend, Backend(backend) => backend.now()),
        }
    }

    /// The store's clock if it is in this process, and otherwise the system's.
    pub(super) fn local_time(&self) -> Micros {
        round_down((self.clock.as_ref()).map_or_else(SystemTime::now, WallClock::now))
    }

    /// Whether a test has paused Tokio's time, and the store's clock has stopped with it.
    pub(super) fn has_virtual_clock(&self) -> bool {
        self.clock.is_some() && is_time_paused()
    }

    /// Says that a job may have become due, to the workers of this process and to those of others
    /// where the database can. Unlike a wake-up this is not stored, and may be lost. Workers poll
    /// as well, so that only delays them.
    pub(super) fn notify_workers(&self) {
        self.wake.send_replace(());
        if !self.has_virtual_clock() {
            either!(&self.backend, Backend(backend) => backend.notify());
        }
    }

    /// Passes on the calls of [`notify_workers`](Database::notify_workers) in other processes, and
    /// never ends.
    pub(super) async fn listen(&self) {
        match &self.backend {
            #[cfg(feature = "postgres")]
            Backend::Postgres(backend) if !self.has_virtual_clock() => {
                backend.listen(&self.wake).await;
            }
            _ => {}
        }
        std::future::pending().await
    }
}

/// A clock's reading. Rounding up could start a job early.
fn round_down(time: SystemTime) -> Micros {
    Micros::nearest(crate::time::Time::from(time).shifted(-999))
}
