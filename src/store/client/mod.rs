//! The store, and its calls that change jobs.
//!
//! Each call that writes makes one or more `edit`s. A lone edit goes through the `batcher`, so that
//! calls made at the same time share a commit. Many edits form a `changeset`, with a transaction of
//! its own or `within` the application's. All of them are stored by `write`.

mod batcher;
mod builder;
mod bulk;
mod changeset;
mod edit;
mod finished;
mod groups;
mod within;
mod write;

use std::fmt;
use std::sync::Arc;

pub use builder::StoreBuilder;
pub use within::{AppTransaction, Within};

use super::backend::Database;
use super::{StoreError, StoredJob, WorkerBuilder};
use crate::{Schedule, Scheduler};
use batcher::Batcher;
use changeset::Changeset;
use edit::{Action, Edit};
use finished::Check;

/// A database of jobs. Clones are cheap and share its connections.
///
/// Any process may edit, with or without a worker. A change is on disk when its call returns, and
/// workers notice it within a second. Edits that are made at the same time share a commit. If the
/// call's future is dropped, the change is made either whole or not at all.
///
/// Every call fails with an error that [`is_database`](StoreError::is_database) if the database
/// does, or leaves it without an answer for ten seconds. It fails with one that
/// [`is_invalid`](StoreError::is_invalid) for a name that is empty, holds a NUL or is over 512
/// bytes long.
#[derive(Clone)]
pub struct Store {
    pub(super) database: Arc<Database>,
    edits: Arc<Batcher<Edit>>,
    checks: Arc<Batcher<Check>>,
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
    /// A worker needs a connection to keep its lease. If the application holds the whole pool for
    /// most of a lease, runs are stopped and repeated.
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
    /// A worker opens up to four connections outside the pool, so that it keeps its lease
    /// however busy the pool is. The three that run its queries get the pool's options and hooks.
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

    fn new(database: Database) -> Store {
        let database = Arc::new(database);
        Store {
            edits: Batcher::new(&database),
            checks: Batcher::new(&database),
            database,
        }
    }

    /// Makes the set of this name exactly these jobs. Call it at each start, for the jobs that are
    /// written in the application's code.
    ///
    /// Each job is written as by [`upsert`](Store::upsert), and joins the set whether it was in
    /// another or in none. It is all or nothing.
    ///
    /// * A job in a set is never pruned, so a finished one-shot never runs twice. For the same
    ///   reason, a delay from [`Schedule::after`] counts from the first declaration only.
    /// * A job that has left the set starts nothing more, and shows as finished. It keeps its
    ///   history for [`keep_finished`](WorkerBuilder::keep_finished), and carries on if it is
    ///   declared or upserted again by then. An attempt in progress goes on.
    ///
    /// ```
    /// use tickwheel::Schedule;
    /// use tickwheel::store::{Store, StoredJob};
    ///
    /// # async fn boot(store: Store) -> Result<(), Box<dyn std::error::Error>> {
    /// let jobs = [
    ///     StoredJob::new("backup", "backup", Schedule::cron("TZ=UTC 0 4 * * *")?),
    ///     StoredJob::new("digest", "mail", Schedule::cron("TZ=Europe/Oslo 0 8 * * MON")?),
    /// ];
    /// store.declare("housekeeping", jobs).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`upsert_many`](Store::upsert_many), and if two of the jobs have the same name.
    pub fn declare(
        &self,
        set: impl AsRef<str>,
        jobs: impl IntoIterator<Item = StoredJob>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        // Reading the jobs first keeps the iterator out of the future. The compiler cannot prove
        // that a future is `Send` if it holds one with a closure over references.
        let changes = Changeset::declaration(set.as_ref(), jobs);
        async move { changes?.commit(&self.database).await.map(drop) }
    }

    /// Creates the job, or updates the one of its name.
    ///
    /// An unchanged schedule keeps its next run, even an overdue one, and a finished one-shot stays
    /// finished. A changed schedule or zone counts from now. So does [`Schedule::after`] each time,
    /// which makes a debounce.
    ///
    /// An attempt in progress goes on. If it fails, the new retry policy decides what follows, and
    /// the next attempt gets the new arguments.
    ///
    /// # Errors
    ///
    /// The job [`is_invalid`](StoreError::is_invalid) if its arguments are over 1 MiB or have no
    /// JSON form, or if it has a custom rule, an `Instant`, or a time zone with no IANA name.
    pub async fn upsert(&self, job: StoredJob) -> Result<(), StoreError> {
        let edit = Edit::of_job(job, Action::Upsert)?;
        self.edit(edit).await.map(drop)
    }

    /// Creates the job. `false` if its name is taken, and then nothing has changed.
    ///
    /// A finished job keeps its name until it is removed or
    /// [pruned](WorkerBuilder::keep_finished).
    ///
    /// # Errors
    ///
    /// As for [`upsert`](Store::upsert).
    pub async fn insert(&self, job: StoredJob) -> Result<bool, StoreError> {
        self.edit(Edit::of_job(job, Action::Insert)?).await
    }

    /// Upserts all of the jobs or none, in one transaction. Of jobs that have the same name, only
    /// the last counts.
    ///
    /// The jobs are held in memory meanwhile. On SQLite other writers wait for the transaction, so
    /// give millions of jobs in several calls.
    ///
    /// # Errors
    ///
    /// As for [`upsert`](Store::upsert). The error names a job that was refused.
    pub fn upsert_many(
        &self,
        jobs: impl IntoIterator<Item = StoredJob>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        let changes = Changeset::upserts(jobs);
        async move { changes?.commit(&self.database).await.map(drop) }
    }

    /// Makes edits inside the application's own transaction, so that they commit or roll back with
    /// its other writes. The transaction must be on the store's database.
    ///
    /// This takes no other connection, and leaves the transaction's settings as they were, so the
    /// edits are as durable as the application's. Workers notice them within a second of the
    /// commit. Until then they hold up no other job on PostgreSQL. SQLite has only one writer at a
    /// time.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # mod example {
    /// use std::time::Duration;
    /// use tickwheel::Schedule;
    /// use tickwheel::store::{Store, StoredJob, sqlx};
    ///
    /// async fn sign_up(
    ///     pool: &sqlx::SqlitePool,
    ///     store: &Store,
    ///     email: &str,
    /// ) -> Result<(), Box<dyn std::error::Error>> {
    ///     let mut tx = pool.begin().await?;
    ///     sqlx::query("INSERT INTO users VALUES ($1)").bind(email).execute(&mut *tx).await?;
    ///     let welcome = StoredJob::unnamed("welcome", Schedule::after(Duration::ZERO));
    ///     store.within(&mut tx).upsert(welcome.args(email)).await?;
    ///     Ok(tx.commit().await?)
    /// }
    /// # }
    /// ```
    pub fn within<'a>(&'a self, transaction: &'a mut impl AppTransaction) -> Within<'a> {
        Within {
            database: &self.database,
            connection: transaction.connection().0,
        }
    }

    /// Changes only the job's schedule, as an [`upsert`](Store::upsert) would. `false` if there is
    /// no such job, or it has left its [set](Store::declare).
    ///
    /// A declared job gets the schedule in the code back at its next declaration.
    ///
    /// # Errors
    ///
    /// If the schedule cannot be stored, as for [`upsert`](Store::upsert).
    pub async fn reschedule(
        &self,
        name: impl AsRef<str>,
        schedule: impl Into<Schedule>,
    ) -> Result<bool, StoreError> {
        let edit = Edit::reschedule(name.as_ref(), schedule.into())?;
        self.edit(edit).await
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
        let edit = Edit::new(name.as_ref(), Action::SetEnabled(enabled))?;
        self.edit(edit).await
    }

    /// Asks for one extra run, even of a finished job. `false` if there is no such job, or it has
    /// left its [set](Store::declare).
    ///
    /// The run waits for one in progress, and the slots stay as they are. While a run waits for a
    /// retry or a snooze, and on a one-shot that failed, this means [`retry`](Store::retry).
    pub async fn run_now(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::RunNow)?).await
    }

    /// Makes the job's latest run again, with the same slot, number and idempotency key.
    ///
    /// A run that waits for a retry or a snooze starts now. One that failed or was aborted gets
    /// fresh attempts. `false` if there is neither.
    pub async fn retry(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Retry)?).await
    }

    /// Stops the job's run in progress, on whichever worker has it, within about a second. `false`
    /// if there is none. It works even after a [`remove`](Store::remove), and also ends a run that
    /// waits for a retry.
    ///
    /// The run is recorded and is not repeated, unless it is [retried](Store::retry). The schedule
    /// goes on.
    pub async fn abort(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Abort)?).await
    }

    /// Deletes the job and its history. `false` if there is no such job.
    ///
    /// A run in progress goes on, and is told through [`Run::stopping`](crate::Run::stopping). A
    /// new job of the same name waits for it.
    pub async fn remove(&self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Remove)?).await
    }

    /// Begins a worker that runs this store's jobs on `scheduler`.
    pub fn worker(&self, scheduler: &Scheduler) -> WorkerBuilder {
        WorkerBuilder::new(self, scheduler)
    }

    async fn edit(&self, edit: Edit) -> Result<bool, StoreError> {
        match self.edits.submit(edit).await? {
            // The batch was rolled back, and perhaps only because of another of its edits.
            (edit, Err(error)) if error.is_invalid() || error.is_about_a_row() => {
                let changes = Changeset::single(edit);
                // Boxed, or this rare path would make the future of every edit large.
                Ok(Box::pin(changes.commit(&self.database)).await?[0])
            }
            (_, reply) => reply,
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
