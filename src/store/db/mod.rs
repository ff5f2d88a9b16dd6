//! The SQL.
//!
//! Statements are written once, with PostgreSQL's table names and `$1` parameters. `sqlite` and
//! `postgres` hold what differs: how to connect, lock, tell the time and pass many rows at once.
//! The word `tickwheel` in a statement stands for the store's namespace. Only that and the
//! constants in this module become SQL; all else is a parameter.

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

mod bulk;
mod claims;
mod columns;
mod edits;
mod filter;
mod groups;
mod history;
mod insert;
mod jobs;
mod leases;
mod limit;
mod namespace;
#[cfg(feature = "postgres")]
mod postgres;
mod queues;
mod recent;
mod rewrite;
mod schema;
mod select;
mod spare;
#[cfg(feature = "sqlite")]
mod sqlite;
mod summary;
mod tx;
mod upkeep;
mod value;
mod wakeups;

use std::cell::RefCell;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

pub(super) use bulk::BulkEdit;
pub(super) use claims::{End, Fetch, Kind};
pub(super) use edits::JobStage;
pub(super) use filter::Filter;
pub(super) use groups::GroupState;
pub(super) use leases::Standing;
pub(super) use limit::{DEFAULT_LIMIT, limited};
pub(super) use namespace::Namespace;
pub(super) use queues::{Head, MAX_QUEUES, Stretch, Walk};
pub(super) use rewrite::Locks;
pub(super) use select::Args;
pub(super) use summary::Trouble;
pub(super) use tx::{Access, AppConnection, Tx};
pub(super) use upkeep::Announcement;
pub(super) use wakeups::{Queue, Wakeup};

use super::error::{Result, StoreError};
use super::micros::Micros;
use crate::WallClock;
use limit::is_time_paused;
use value::{Answer, Batch, Cells, Value};

/// The SQL that differs between the databases.
pub(super) struct Dialect {
    pub(super) name: &'static str,
    /// The column that tells where a row is.
    address: &'static str,
    /// Ends a `SELECT` that locks its rows.
    lock: &'static str,
    /// Ends a `SELECT` that locks its rows, and passes over those that are locked.
    lock_free: &'static str,
    /// The function that gives the position of one text in another, from 1.
    find_text: &'static str,
    /// The time `{}` in microseconds since 1970.
    micros: &'static str,
    /// Returns a row if the store has been set up.
    find_schema: &'static str,
    /// Waits for any other process that is migrating.
    lock_schema: Option<&'static str>,
    /// A condition that holds, and gives a statement with no `BEGIN` the settings that it needs.
    /// The argument is how long it may wait for a row's lock.
    inline_settings: fn(Duration) -> String,
    /// The first leads to version 1. One that has been released never changes.
    migrations: &'static [&'static str],
}

impl Dialect {
    /// Whether two transactions can write at once.
    pub(super) fn has_row_locks(&self) -> bool {
        !self.lock.is_empty()
    }
}

/// What a [`StoreBuilder`](super::StoreBuilder) has been told.
pub(super) struct Settings {
    pub(super) namespace: Namespace,
    pub(super) clock: Option<WallClock>,
    /// Whether the file and the tables may be created or changed.
    pub(super) may_migrate: bool,
}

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

thread_local! {
    /// The wake-ups of the workers that run on this thread's paused time. They rarely poll, so an
    /// edit through any `Store` of the test has to wake them.
    static ON_PAUSED_TIME: RefCell<Vec<watch::Sender<()>>> = const { RefCell::new(Vec::new()) };

    /// Changes with each write that a store commits on this thread's paused time.
    static VIRTUAL_COMMITS: watch::Sender<()> = watch::Sender::new(());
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
                    database.version().await?;
                    backend.use_write_ahead_log().await?;
                }
                return database.prepare(&settings).await;
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                let backend = postgres::Backend::connect(rest, &settings).await?;
                let database = Database::new(Backend::Postgres(backend), &settings);
                return database.prepare(&settings).await;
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
        let backend = Backend::Sqlite(sqlite::Backend::share(pool, &settings).await?);
        Database::new(backend, &settings).prepare(&settings).await
    }

    #[cfg(feature = "postgres")]
    pub(super) async fn from_postgres(pool: sqlx::PgPool, settings: Settings) -> Result<Database> {
        let backend = Backend::Postgres(postgres::Backend::share(pool, &settings).await?);
        Database::new(backend, &settings).prepare(&settings).await
    }

    fn new(backend: Backend, settings: &Settings) -> Database {
        let own_clock = || either!(&backend, Backend(backend) => backend.default_clock());
        Database {
            clock: settings.clock.clone().or_else(own_clock),
            backend,
            wake: watch::Sender::new(()),
        }
    }

    /// Makes sure that the tables are those of this release.
    async fn prepare(self, settings: &Settings) -> Result<Database> {
        if settings.may_migrate {
            return self.migrate().await;
        }
        let (found, needed) = (self.version().await?, self.dialect().migrations.len());
        let namespace = settings.namespace.as_str();
        Err(StoreError::not_set_up(match found {
            0 => format!("the database has no job store in the namespace {namespace:?}"),
            _ if found < needed => {
                format!(
                    "the job store has schema version {found}, and must be migrated to {needed}"
                )
            }
            _ => return Ok(self),
        }))
    }

    /// The same database for a worker, whose renewals must not queue behind the application.
    pub(super) fn for_worker(&self) -> Database {
        Database {
            backend: either!(&self.backend, Backend(backend) => backend.for_worker()),
            clock: self.clock.clone(),
            wake: self.wake.clone(),
        }
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        either!(&self.backend, Backend(backend) => backend.dialect())
    }

    /// The time, unless only the server can tell it.
    pub(super) fn read_clock(&self) -> Option<Micros> {
        self.clock.as_ref().map(|clock| round_down(clock.now()))
    }

    /// The store's clock if it is in this process, and otherwise the system's.
    pub(super) fn local_time(&self) -> Micros {
        (self.read_clock()).unwrap_or_else(|| round_down(SystemTime::now()))
    }

    /// The store's clock, to within a round trip, and without asking the server.
    pub(super) fn estimated_time(&self) -> Micros {
        let estimate = || either!(&self.backend, Backend(backend) => backend.estimated_time());
        self.read_clock().unwrap_or_else(estimate)
    }

    /// Whether a test has paused Tokio's time, and the store's clock has stopped with it.
    pub(super) fn has_virtual_clock(&self) -> bool {
        self.clock.is_some() && is_time_paused()
    }

    /// Changes when a job may have become due. Workers poll as well, so a lost change only delays.
    pub(super) fn wake_ups(&self) -> watch::Receiver<()> {
        if is_time_paused() {
            ON_PAUSED_TIME.with_borrow_mut(|senders| {
                senders.retain(|sender| !sender.is_closed() && !sender.same_channel(&self.wake));
                senders.push(self.wake.clone());
            });
        }
        self.wake.subscribe()
    }

    /// Wakes the workers of this process, and those of others where the database can.
    pub(super) fn wake(&self) {
        self.wake_this_process();
        if !self.has_virtual_clock() {
            either!(&self.backend, Backend(backend) => backend.notify());
        }
    }

    /// Says that the application may soon commit an edit. Workers on real time will poll for it.
    pub(super) fn expect_commit(&self) {
        if self.has_virtual_clock() {
            self.wake_this_process();
        }
    }

    /// With a virtual clock, changes when any job may have changed.
    pub(super) fn virtual_commits(&self) -> Option<watch::Receiver<()>> {
        (self.has_virtual_clock()).then(|| VIRTUAL_COMMITS.with(watch::Sender::subscribe))
    }

    fn wake_this_process(&self) {
        self.wake.send_replace(());
        ON_PAUSED_TIME.with_borrow(|senders| {
            for sender in senders {
                sender.send_replace(());
            }
        });
    }

    /// Passes on the wake-ups from other processes, where the database has any, and never ends.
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
