//! Editing all the jobs of a selection.

use super::changeset::write_pages;
use super::edit::{Action, Edit};
use super::write::Writer;
use crate::store::backend::Begin;
use crate::store::inspect::{LONG_LIMIT, Only, Search};
use crate::store::model::Job;
use crate::store::{Selection, StoreError};

impl Selection {
    /// Enables or disables the jobs. Returns how many were not so already.
    pub async fn set_enabled(&self, enabled: bool) -> Result<u64, StoreError> {
        let action = || Action::SetEnabled(enabled);
        self.edit(Only::Enabled(!enabled), action).await
    }

    /// Retries each job whose run has failed or waits for its next attempt, and returns how many.
    pub async fn retry(&self) -> Result<u64, StoreError> {
        self.edit(Only::Retryable, || Action::Retry).await
    }

    /// Deletes the jobs and their history, and returns how many.
    pub async fn remove(&self) -> Result<u64, StoreError> {
        self.edit(Only::Any, || Action::Remove).await
    }

    async fn edit(&self, only: Only, action: impl Fn() -> Action) -> Result<u64, StoreError> {
        // This shows, within the usual time limit, that the database answers.
        self.count_up_to(0).await?;
        let filter = self.filter.clone().only(only);
        let mut session = self.begin(Begin::WRITE.time_limit(LONG_LIMIT)).await?;
        let search = Search::new(&mut session, &filter).await?;
        let names = search.first_names(&mut session, usize::MAX).await?;

        // A job may have changed between that search and its lock.
        let still_matches = |job: &Job, now| filter.matches(job, now);
        let mut writer = Writer::new(&session);
        writer.condition = &still_matches;
        let edit = |name| Edit::of_stored(name, action());
        let edits = Vec::from_iter(names.into_iter().map(edit));
        let replies = write_pages(&mut session, &mut writer, &edits).await?;
        writer.commit(session, &self.store.database).await?;
        Ok(replies.into_iter().filter(|&is_done| is_done).count() as u64)
    }
}
