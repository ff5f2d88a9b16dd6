//! Why a call to a store failed.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// Why a call to a [`Store`](super::Store) failed. It never holds a password.
#[derive(Debug)]
pub struct StoreError(Arc<Kind>);

#[derive(Debug)]
enum Kind {
    Invalid(String),
    NotSetUp(String),
    NewerSchema { found: i64, known: usize },
    Database(sqlx::Error),
}

impl StoreError {
    pub(super) fn invalid(why: impl Into<String>) -> StoreError {
        StoreError(Arc::new(Kind::Invalid(why.into())))
    }

    pub(super) fn not_set_up(why: String) -> StoreError {
        StoreError(Arc::new(Kind::NotSetUp(why)))
    }

    pub(super) fn newer_schema(found: i64, known: usize) -> StoreError {
        StoreError(Arc::new(Kind::NewerSchema { found, known }))
    }

    /// Whether a job, a name or a URL was refused. The same call would be refused again.
    pub fn is_invalid(&self) -> bool {
        matches!(*self.0, Kind::Invalid(_))
    }

    /// Whether the store would have had to be created or migrated, and was not allowed to. See
    /// [`StoreBuilder::migrate`](super::StoreBuilder::migrate).
    pub fn is_not_set_up(&self) -> bool {
        matches!(*self.0, Kind::NotSetUp(_))
    }

    /// Whether the database was set up by a later release of this crate.
    pub fn is_newer_schema(&self) -> bool {
        matches!(*self.0, Kind::NewerSchema { .. })
    }

    /// Whether the database failed or could not be reached. The [`source`](Error::source) is then
    /// a [`sqlx::Error`].
    ///
    /// If the connection broke during the commit, the change may have been saved all the same.
    pub fn is_database(&self) -> bool {
        matches!(*self.0, Kind::Database(_))
    }

    /// Whether the database took too long, because it did not answer or another client held a
    /// lock. Such an error [`is_database`](StoreError::is_database) too.
    pub fn is_timeout(&self) -> bool {
        // The code is PostgreSQL's `query_canceled`.
        self.is_silence()
            || self.is_locked()
            || self.has_code(|code| code == "57014")
            || matches!(*self.0, Kind::Database(sqlx::Error::PoolTimedOut))
    }

    /// Whether no answer came within the time limit.
    pub(super) fn is_silence(&self) -> bool {
        let Kind::Database(sqlx::Error::Io(error)) = &*self.0 else {
            return false;
        };
        error.kind() == std::io::ErrorKind::TimedOut
    }

    /// Whether the connection has gone silent or was cut.
    #[cfg(feature = "postgres")]
    pub(super) fn is_disconnect(&self) -> bool {
        // The codes are those with which the server ends a session, as at its shutdown.
        matches!(*self.0, Kind::Database(sqlx::Error::Io(_)))
            || self.has_code(|code| code.starts_with("57P"))
    }

    /// Whether PostgreSQL has rolled back to end a deadlock.
    pub(super) fn is_deadlock(&self) -> bool {
        self.has_code(|code| code == "40P01")
    }

    /// Whether PostgreSQL has rolled back because of some row's values or its lock.
    pub(super) fn is_about_a_row(&self) -> bool {
        let classes = ["22", "23", "40", "55P03"];
        self.has_code(|code| code.len() == 5 && classes.iter().any(|it| code.starts_with(it)))
    }

    /// The same error, for another of the calls that failed together.
    pub(super) fn share(&self) -> StoreError {
        StoreError(Arc::clone(&self.0))
    }

    /// Whether the database gave up waiting for another client's lock.
    pub(super) fn is_locked(&self) -> bool {
        // PostgreSQL's `lock_not_available`, and `SQLITE_BUSY` with its extended codes.
        self.has_code(|code| ["55P03", "5", "261", "517", "773"].contains(&code))
    }

    /// Whether the database answered with such an error code.
    fn has_code(&self, matches: impl Fn(&str) -> bool) -> bool {
        let Kind::Database(sqlx::Error::Database(error)) = &*self.0 else {
            return false;
        };
        error.code().is_some_and(|code| matches(&code))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> StoreError {
        StoreError(Arc::new(Kind::Database(error)))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Invalid(why) | Kind::NotSetUp(why) => f.write_str(why),
            Kind::NewerSchema { found, known } => write!(
                f,
                "the job store has schema version {found}, but this release of tickwheel knows \
                 only version {known}; upgrade it"
            ),
            Kind::Database(error) => write!(f, "the job store's database failed: {error}"),
        }
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &*self.0 {
            Kind::Database(error) => Some(error),
            _ => None,
        }
    }
}
