//! Opening a store.

use crate::WallClock;
use crate::store::backend::{Database, Namespace, Settings};
use crate::store::{Store, StoreError};

/// A store's settings, from [`Store::builder`].
///
/// ```no_run
/// use tickwheel::store::Store;
///
/// # async fn open() -> Result<(), tickwheel::store::StoreError> {
/// let store = Store::builder().namespace("billing").open("sqlite://jobs.db").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it opens a store"]
pub struct StoreBuilder {
    namespace: Option<String>,
    clock: Option<WallClock>,
    may_migrate: bool,
}

impl StoreBuilder {
    pub(super) fn new() -> StoreBuilder {
        StoreBuilder {
            namespace: None,
            clock: None,
            may_migrate: true,
        }
    }

    /// Keeps this store apart from others in the same database. The default is `tickwheel`.
    ///
    /// It is the tables' schema on PostgreSQL, and their prefix on SQLite. Stores in different
    /// namespaces share no job, handler, limit or wake-up.
    ///
    /// It must be a plain identifier: up to 63 ASCII letters, digits and `_`, with no digit first.
    /// Case does not matter. Opening refuses any other name.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.namespace = Some(name.into());
        self
    }

    /// Makes the store and its workers follow `clock`, to fix the date in a test.
    ///
    /// The default is the server's clock on PostgreSQL. On SQLite it is the system's, which follows
    /// paused time. Every store that is open on the same tables must have the same clock.
    pub fn wall_clock(mut self, clock: WallClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Sets whether opening may create the SQLite file, and create or migrate the tables. The
    /// default is `true`.
    ///
    /// With `false`, opening changes nothing, and a store that is missing or older than this
    /// release is an error that [`is_not_set_up`](StoreError::is_not_set_up).
    pub fn migrate(mut self, is_allowed: bool) -> Self {
        self.may_migrate = is_allowed;
        self
    }

    /// Like [`Store::open`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`], and if the namespace is refused.
    pub async fn open(self, url: impl AsRef<str>) -> Result<Store, StoreError> {
        let database = Database::open(url.as_ref(), self.settings()?).await?;
        Ok(Store::new(database))
    }

    /// Like [`Store::from_sqlite`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`open`](StoreBuilder::open).
    #[cfg(feature = "sqlite")]
    pub async fn from_sqlite(self, pool: sqlx::SqlitePool) -> Result<Store, StoreError> {
        let database = Database::from_sqlite(pool, self.settings()?).await?;
        Ok(Store::new(database))
    }

    /// Like [`Store::from_postgres`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`open`](StoreBuilder::open).
    #[cfg(feature = "postgres")]
    pub async fn from_postgres(self, pool: sqlx::PgPool) -> Result<Store, StoreError> {
        let database = Database::from_postgres(pool, self.settings()?).await?;
        Ok(Store::new(database))
    }

    fn settings(self) -> Result<Settings, StoreError> {
        let namespace = self.namespace.as_deref().map(Namespace::new);
        Ok(Settings {
            namespace: namespace.transpose()?.unwrap_or_default(),
            clock: self.clock,
            may_migrate: self.may_migrate,
        })
    }
}
