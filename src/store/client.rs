//! The store's own calls.

use std::fmt;
use std::sync::Arc;

use super::db::{Access, Database, Tx};

use super::job::{check_name, refusal};
use super::micros::Micros;
use super::row::Row;
use super::worker::POLL;
use super::{RunRecord, StoreBuilder, StoreError, StoredJob, StoredStatus, WorkerBuilder};
use crate::Scheduler;

/// A database of jobs. Clones are cheap and share its connections.
///
/// Any process may edit, with or without a worker. A change is on disk when its call returns, and
/// workers notice it within a second. If the call's future is dropped, the change is made either
/// whole or not at all.
///
/// Every call fails with an error that [`is_database`](StoreError::is_database) if the database
/// does, and with one that [`is_invalid`](StoreError::is_invalid) for a name that is empty, holds
/// a NUL or is over 512 bytes long.
#[derive(Clone)]
pub struct Store {
    pub(super) database: Arc<Database>,
}

impl Store {
    /// Opens `sqlite://path/to/jobs.db` or `postgres://user:password@host/database`.
    ///
    /// It creates the SQLite file and the store's tables if need be. Several processes may do so
    /// at once.
    ///
    /// # Errors
    ///
    /// If the URL is malformed or needs a feature that is off, if the database cannot be reached,
    /// or if a later release has set it up. Such a database is left as it is.
    pub async fn open(url: impl AsRef<str>) -> Result<Store, StoreError> {
        Store::builder().open(url).await
    }

    /// Keeps the jobs in the application's own SQLite database, in tables named `tickwheel_*`.
    ///
    /// The pool's journal mode and busy timeout stay as they are. The store's own commits are
    /// synced to disk whatever its `synchronous` setting.
    ///
    /// A worker needs a connection and the write lock to keep its leases. If the application holds
    /// the whole pool or a write transaction for most of a lease, runs are stopped and repeated.
    ///
    /// # Errors
    ///
    /// As for [`open`](Store::open).
    #[cfg(feature = "sqlite")]
    pub async fn from_sqlite(pool: sqlx::SqlitePool) -> Result<Store, StoreError> {
        Store::builder().from_sqlite(pool).await
    }

    /// Keeps the jobs in the application's own PostgreSQL database, in the schema `tickwheel`.
    ///
    /// A worker opens up to three connections outside the pool, so that it keeps its leases
    /// however busy the pool is. The two that run its queries get the pool's options and hooks.
    ///
    /// # Errors
    ///
    /// As for [`open`](Store::open).
    #[cfg(feature = "postgres")]
    pub async fn from_postgres(pool: sqlx::PgPool) -> Result<Store, StoreError> {
        Store::builder().from_postgres(pool).await
    }

    /// Begins a store with a namespace, a clock or other settings.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::new()
    }

    pub(super) fn new(database: Arc<Database>) -> Store {
        Store { database }
    }

    /// Creates the job, or updates the one of its name.
    ///
    /// It is safe to declare jobs at every start. An unchanged schedule keeps its next run, even
    /// an overdue one, and a finished one-shot stays finished. A changed schedule or zone counts
    /// from now. A run in flight goes on.
    ///
    /// # Errors
    ///
    /// The job [`is_invalid`](StoreError::is_invalid) if its arguments are over 1 MiB or have no
    /// JSON form, or if it has a custom rule, an `Instant`, or a time zone with no IANA name.
    pub async fn upsert(&self, job: StoredJob) -> Result<(), StoreError> {
        let definition = job.definition()?;
        loop {
            let mut tx = self.database.begin(Access::Write).await?;
            let old = tx.lock_job(&job.name).await?;
            let now = tx.now().await?;
            let mut row = Row::declare(old.clone(), &job.name, definition.clone(), now)
                .map_err(|why| refusal(&job.name, why))?;
            if let Some(enabled) = job.enabled {
                row.set_enabled(enabled, now);
            }
            // A job that is not there cannot be locked, so another call may have just created it.
            if old.as_ref() == Some(&row) || tx.put_job(old.as_ref(), &row, now).await? {
                return self.commit(tx, &row, now).await;
            }
        }
    }

    /// Lets the job run, or keeps it from starting anything. `false` if there is no such job.
    ///
    /// The slots that pass while it is disabled are not replayed, but a one-shot that came due
    /// runs when it is enabled, and so do retries and runs asked for with
    /// [`run_now`](Store::run_now).
    pub async fn set_enabled(
        &self,
        name: impl AsRef<str>,
        enabled: bool,
    ) -> Result<bool, StoreError> {
        let change = |row: &mut Row, now| row.set_enabled(enabled, now);
        self.edit(name.as_ref(), change).await
    }

    /// Asks for one extra run, even of a finished job. `false` if there is no such job.
    ///
    /// The run waits for one in flight, and the slots stay as they are.
    pub async fn run_now(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(name.as_ref(), Row::run_now).await
    }

    /// Deletes the job and its history. `false` if there is no such job.
    ///
    /// A run in progress goes on, and is told through [`Run::stopping`](crate::Run::stopping). A
    /// new job of the same name waits for it.
    pub async fn remove(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(name.as_ref(), |row, _| row.remove()).await
    }

    /// The job with this name.
    pub async fn get(&self, name: impl AsRef<str>) -> Result<Option<StoredStatus>, StoreError> {
        check_name("job", name.as_ref())?;
        let mut tx = self.database.begin(Access::Read).await?;
        let status = tx.status(name.as_ref()).await?;
        tx.commit().await?;
        Ok(status)
    }

    /// Up to `limit` jobs, in the byte order of their names. For the next page, pass the last name
    /// as `after`.
    pub async fn list(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredStatus>, StoreError> {
        let after = after.unwrap_or_default();
        if !after.is_empty() {
            check_name("job", after)?;
        }
        let mut tx = self.database.begin(Access::Read).await?;
        let page = tx.statuses_after(after, limit).await?;
        tx.commit().await?;
        Ok(page)
    }

    /// The job's latest `limit` attempts that have ended, newest first.
    pub async fn runs(
        &self,
        name: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<RunRecord>, StoreError> {
        check_name("job", name.as_ref())?;
        let mut tx = self.database.begin(Access::Read).await?;
        let entries = tx.history(name.as_ref(), limit).await?;
        tx.commit().await?;
        Ok(entries.into_iter().map(RunRecord::new).collect())
    }

    /// Begins a worker that runs this store's jobs on `scheduler`.
    pub fn worker(&self, scheduler: &Scheduler) -> WorkerBuilder {
        WorkerBuilder::new(self, scheduler)
    }

    async fn edit(
        &self,
        name: &str,
        change: impl FnOnce(&mut Row, Micros),
    ) -> Result<bool, StoreError> {
        check_name("job", name)?;
        let mut tx = self.database.begin(Access::Write).await?;
        let Some(mut row) = tx.lock_job(name).await?.filter(|row| !row.removed) else {
            tx.commit().await?;
            return Ok(false);
        };
        let now = tx.now().await?;
        let old = row.clone();
        change(&mut row, now);
        if row.removed {
            tx.delete_history(&[name]).await?;
        }
        if row.removed && !row.is_leased(now) {
            tx.delete_jobs(&[name]).await?;
        } else {
            tx.put_job(Some(&old), &row, now).await?;
        }
        self.commit(tx, &row, now).await?;
        Ok(true)
    }

    /// Wakes the workers too, unless their polls will come soon enough.
    async fn commit(&self, tx: Tx<'_>, row: &Row, now: Micros) -> Result<(), StoreError> {
        match row.progress.due_at {
            Some(due) if row.enabled && due <= now + 2 * POLL => tx.commit_and_wake().await,
            _ => tx.commit().await,
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("database", &self.database.dialect().name)
            .finish_non_exhaustive()
    }
}
