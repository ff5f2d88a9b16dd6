//! Edits inside the application's own transaction.

use std::fmt;

use super::changeset::Changeset;
use super::edit::{Action, Edit};
use super::write::Writer;
use crate::Schedule;
use crate::store::backend::{AppConnection, Database};
use crate::store::{StoreError, StoredJob};

/// A transaction that [`Store::within`](super::Store::within) can join: a [`sqlx::Transaction`],
/// or the connection that one derefs to.
///
/// This trait is sealed.
pub trait AppTransaction: sealed::Sealed {}

pub(super) mod sealed {
    pub trait Sealed {
        fn connection(&mut self) -> Connection<'_>;
    }

    #[expect(missing_debug_implementations, reason = "users never see one")]
    pub struct Connection<'a>(pub(crate) super::AppConnection<'a>);
}

macro_rules! app_transaction {
    ($feature:literal, $variant:ident, $connection:ident) => {
        app_transaction!($feature, $variant, for sqlx::$connection);
        app_transaction!($feature, $variant, for sqlx::Transaction<'_, sqlx::$variant>);
    };
    ($feature:literal, $variant:ident, for $type:ty) => {
        #[cfg(feature = $feature)]
        impl AppTransaction for $type {}

        #[cfg(feature = $feature)]
        impl sealed::Sealed for $type {
            fn connection(&mut self) -> sealed::Connection<'_> {
                sealed::Connection(AppConnection::$variant(self))
            }
        }
    };
}

app_transaction!("sqlite", Sqlite, SqliteConnection);
app_transaction!("postgres", Postgres, PgConnection);

/// The store's edits, made inside the application's transaction. From
/// [`Store::within`](super::Store::within).
///
/// Each call does what its namesake on [`Store`](super::Store) does, and takes effect if and when
/// the transaction commits.
///
/// # Errors
///
/// After an error that [`is_invalid`](StoreError::is_invalid), nothing was written and the
/// transaction can go on. That is also the error if the transaction is on the other kind of
/// database, or if a connection has none open. After one that
/// [`is_database`](StoreError::is_database), roll the transaction back, as after any failed query.
/// Above `READ COMMITTED` that may be PostgreSQL's serialization failure, which asks for a new try.
///
/// # Cancel safety
///
/// A call that is dropped before its end may have written a part of its edit. Roll the transaction
/// back then, as dropping it does.
#[must_use = "this does nothing until one of its edits is awaited"]
pub struct Within<'a> {
    pub(super) database: &'a Database,
    pub(super) connection: AppConnection<'a>,
}

impl Within<'_> {
    /// Like [`Store::upsert`](super::Store::upsert).
    pub async fn upsert(&mut self, job: StoredJob) -> Result<(), StoreError> {
        let edit = Edit::of_job(job, Action::Upsert)?;
        self.edit(edit).await.map(drop)
    }

    /// Like [`Store::insert`](super::Store::insert).
    pub async fn insert(&mut self, job: StoredJob) -> Result<bool, StoreError> {
        self.edit(Edit::of_job(job, Action::Insert)?).await
    }

    /// Like [`Store::upsert_many`](super::Store::upsert_many).
    pub fn upsert_many(
        &mut self,
        jobs: impl IntoIterator<Item = StoredJob>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        let changes = Changeset::upserts(jobs);
        async move { self.write(changes?).await.map(drop) }
    }

    /// Like [`Store::declare`](super::Store::declare).
    pub fn declare(
        &mut self,
        set: impl AsRef<str>,
        jobs: impl IntoIterator<Item = StoredJob>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        let changes = Changeset::declaration(set.as_ref(), jobs);
        async move { self.write(changes?).await.map(drop) }
    }

    /// Like [`Store::reschedule`](super::Store::reschedule).
    pub async fn reschedule(
        &mut self,
        name: impl AsRef<str>,
        schedule: impl Into<Schedule>,
    ) -> Result<bool, StoreError> {
        let edit = Edit::reschedule(name.as_ref(), schedule.into())?;
        self.edit(edit).await
    }

    /// Like [`Store::set_enabled`](super::Store::set_enabled).
    pub async fn set_enabled(
        &mut self,
        name: impl AsRef<str>,
        enabled: bool,
    ) -> Result<bool, StoreError> {
        let edit = Edit::new(name.as_ref(), Action::SetEnabled(enabled))?;
        self.edit(edit).await
    }

    /// Like [`Store::run_now`](super::Store::run_now).
    pub async fn run_now(&mut self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::RunNow)?).await
    }

    /// Like [`Store::retry`](super::Store::retry).
    pub async fn retry(&mut self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Retry)?).await
    }

    /// Like [`Store::abort`](super::Store::abort).
    pub async fn abort(&mut self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Abort)?).await
    }

    /// Like [`Store::remove`](super::Store::remove).
    pub async fn remove(&mut self, name: impl AsRef<str>) -> Result<bool, StoreError> {
        self.edit(Edit::new(name.as_ref(), Action::Remove)?).await
    }

    async fn edit(&mut self, edit: Edit) -> Result<bool, StoreError> {
        if edit.writes_plain_job() {
            let mut session = self.database.join(&mut self.connection)?;
            if edit.insert_alone(&mut session).await?.is_some() {
                return session.commit().await.map(|()| true);
            }
        }
        Ok(self.write(Changeset::single(edit)).await? == [true])
    }

    async fn write(&mut self, changes: Changeset) -> Result<Vec<bool>, StoreError> {
        // Nothing here can undo a write, so any refusal has to come before the first.
        changes.check(self.database.now())?;
        let mut session = self.database.join(&mut self.connection)?;
        session.prepare().await?;
        let mut writer = Writer::new(&session);
        let write = async {
            match changes.is_unchanged(&mut session, &mut writer).await? {
                true => Ok(vec![true]),
                false => changes.write(&mut session, &mut writer).await,
            }
        };
        match write.await {
            Err(error) if error.is_database() => Err(error),
            // After a refusal the transaction goes on, so it gets its settings back too. Workers
            // are not notified, since the application has yet to commit. Their polls find the jobs.
            result => session.commit().await.and(result),
        }
    }
}

impl fmt::Debug for Within<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Within").finish_non_exhaustive()
    }
}
