//! The limits and pauses of groups, which hold across all workers.

use super::db::{Access, Tx};
use super::job::check_name;
use super::{Store, StoreError};
use crate::Limits;
use crate::schedule::limits::prefix_of;

impl Store {
    /// Limits the [group](super::StoredJob::group) of this name, across all workers.
    ///
    /// A name that ends in `*`, such as `tenant/*`, gives the limits to each group with that
    /// prefix, on its own. An exact name beats a pattern, and a longer pattern a shorter. So
    /// `Limits::new()` exempts a group from a pattern.
    ///
    /// Workers follow the change within a second, and runs in progress go on. The limits stay
    /// until they are [removed](Store::remove_limits), and are apart from a scheduler's.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Limits;
    ///
    /// # async fn set(store: tickwheel::store::Store) -> Result<(), tickwheel::store::StoreError> {
    /// store.set_limits("tenant/*", Limits::new().concurrency(5)).await?;
    /// store.set_limits("mail", Limits::new().rate(10, Duration::from_secs(1))).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn set_limits(
        &self,
        name: impl AsRef<str>,
        limits: Limits,
    ) -> Result<(), StoreError> {
        let name = name.as_ref();
        let mut tx = self.release_groups(name, prefix_of(name)).await?;
        tx.put_limits(name, limits).await?;
        tx.commit_and_wake().await
    }

    /// Forgets what [`set_limits`](Store::set_limits) was given for this name or pattern.
    pub async fn remove_limits(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        let name = name.as_ref();
        let mut tx = self.release_groups(name, prefix_of(name)).await?;
        tx.delete_limits(name).await?;
        tx.commit_and_wake().await
    }

    /// Keeps all workers from claiming the jobs of this group, until it is resumed.
    ///
    /// Runs in progress go on. The jobs wait as they would for a permit, so the missed policy
    /// applies afterwards. The group need not have a job yet.
    ///
    /// # Errors
    ///
    /// A pattern such as `tenant/*` [`is_invalid`](StoreError::is_invalid) here.
    pub async fn pause_group(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        self.set_paused(name.as_ref(), true).await
    }

    /// Ends the pause of this group, if it has one.
    ///
    /// # Errors
    ///
    /// As for [`pause_group`](Store::pause_group).
    pub async fn resume_group(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        self.set_paused(name.as_ref(), false).await
    }

    async fn set_paused(&self, name: &str, is_paused: bool) -> Result<(), StoreError> {
        if prefix_of(name).is_some() {
            check_name("group", name)?;
            let why = format!("{name:?} is a pattern, and a pause takes the name of one group");
            return Err(StoreError::invalid(why));
        }
        let mut tx = self.release_groups(name, None).await?;
        tx.set_paused(name, is_paused).await?;
        tx.commit_and_wake().await
    }

    /// Begins a change to one group, or to all with `prefix`, after which workers decide anew on
    /// the jobs that wait for them.
    async fn release_groups(&self, name: &str, prefix: Option<&str>) -> Result<Tx<'_>, StoreError> {
        check_name("group", name)?;
        let mut tx = self.database.begin(Access::Write).await?;
        tx.lock_groups(prefix.is_none().then_some(name)).await?;
        let now = tx.now().await?;
        match prefix {
            None => tx.release_held(name, name, now).await?,
            Some(prefix) => {
                // No name with the prefix is long enough to come after this.
                let last = char::MAX.to_string().repeat(super::MAX_NAME_BYTES / 4);
                tx.release_held(prefix, &format!("{prefix}{last}"), now)
                    .await?;
            }
        }
        Ok(tx)
    }
}
