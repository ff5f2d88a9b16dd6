//! Waiting for a job to finish.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Store;
use super::batcher::Request;
use crate::store::db::{Access, Database, JobStage};
use crate::store::error::Result;
use crate::store::job::check_name;
use crate::store::{RunRecord, StoreError};

/// The least and the most time between two looks. It doubles from the one to the other.
const POLL: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(250));

/// A look at the job of this name. Any number of waiters share one query.
pub(super) struct Look(String);

impl Request for Look {
    type Reply = Option<JobStage>;

    fn bytes(&self) -> usize {
        self.0.len()
    }

    async fn serve(database: &Database, batch: &[Look]) -> Result<Vec<Option<JobStage>>> {
        let names = Vec::from_iter(batch.iter().map(|look| look.0.as_str()));
        let mut tx = database.begin(Access::Read).await?;
        let stages = tx.stages(&names).await?;
        tx.commit().await?;
        Ok(names
            .iter()
            .map(|&name| stages.get(name).copied())
            .collect())
    }
}

impl Store {
    /// Waits until the job has [finished](crate::State::Finished), and returns its last attempt.
    ///
    /// The job may run in any process. It has finished once it has no run or retry left, so the
    /// attempt may be one that failed. A job that repeats without end, or is disabled, keeps this
    /// waiting: use [`tokio::time::timeout`] to give up. It is cancel safe.
    ///
    /// `None` if there is no such job, if it is removed meanwhile, or if it ends with no attempt in
    /// its history. The end is noticed within about a quarter of a second.
    ///
    /// ```
    /// # use tickwheel::store::{Store, StoreError, StoredJob};
    /// # async fn export(store: Store) -> Result<(), StoreError> {
    /// let now = tickwheel::Schedule::after(std::time::Duration::ZERO);
    /// let job = StoredJob::unnamed("export", now).args("2030-01");
    /// let name = job.name().to_owned();
    /// store.upsert(job).await?;
    /// if let Some(attempt) = store.finished(name).await? {
    ///     println!("{:?}: {:?}", attempt.outcome, attempt.value);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn finished(
        &self,
        name: impl AsRef<str>,
    ) -> std::result::Result<Option<RunRecord>, StoreError> {
        let name = name.as_ref();
        check_name("job", name)?;
        let mut commits = self.database.virtual_commits();
        let (mut first_id, mut wait) = (None, POLL.0);
        loop {
            let (_, stage) = self.looks.submit(Look(name.to_owned())).await?;
            // A job with another id has only the name of the one that was removed.
            let Some(stage) = stage?.filter(|now| now.id == *first_id.get_or_insert(now.id)) else {
                return Ok(None);
            };
            if stage.is_finished {
                let mut tx = self.database.begin(Access::Read).await?;
                let last = tx.history(name, 1).await?.pop();
                // The job may have been edited, and the history be that of a later run.
                let is_unchanged = tx.stages(&[name]).await?.get(name) == Some(&stage);
                tx.commit().await?;
                if is_unchanged {
                    return Ok(last.map(RunRecord::new));
                }
            }
            match &mut commits {
                // Polls on paused time would cost real time for each virtual second.
                Some(commits) => drop(timeout(wait, commits.changed()).await),
                None => sleep(wait.min(POLL.1)).await,
            }
            wait = wait.saturating_mul(2);
        }
    }
}
