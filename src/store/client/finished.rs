//! Waiting for a job to finish.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::sleep;

use super::Store;
use super::batcher::Request;
use crate::store::backend::{Begin, Database, POLL};
use crate::store::error::Result;
use crate::store::job::check_name;
use crate::store::{RunRecord, StoreError, tables};

/// The time between the first two looks. It doubles until it is that of a worker's polls.
const FIRST_WAIT: Duration = Duration::from_millis(2);

/// A check on the job of this name. Any number of waiters share one query.
pub(super) struct Check(String);

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Standing {
    id: i64,
    /// How many entries its history has ever had.
    entries: i64,
    is_finished: bool,
}

impl Request for Check {
    type Reply = Option<Standing>;

    fn bytes(&self) -> usize {
        self.0.len()
    }

    async fn serve(database: &Database, batch: &[Check]) -> Result<Vec<Option<Standing>>> {
        let names = Vec::from_iter(batch.iter().map(|check| check.0.as_str()));
        let mut session = database.begin(Begin::READ).await?;
        let stored = tables::read_by_name(&mut session, &names).await?;
        session.commit().await?;
        let jobs = stored.iter().map(|it| &it.job).filter(|job| !job.removed);
        let standings = HashMap::<&str, Standing>::from_iter(jobs.map(|job| {
            let standing = Standing {
                id: job.id,
                entries: job.progress.entries,
                is_finished: job.progress.due_at.is_none() && !job.is_leased(),
            };
            (job.name.as_str(), standing)
        }));
        let standing = |name| standings.get(name).copied();
        Ok(names.into_iter().map(standing).collect())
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
        let check = async || self.checks.submit(Check(name.to_owned())).await?.1;
        let (mut first_id, mut wait, mut poller) = (None, FIRST_WAIT, self.database.poller(POLL));
        loop {
            // A job with another id has only the name of the one that was removed.
            let is_same = |job: &Standing| job.id == *first_id.get_or_insert(job.id);
            let Some(job) = check().await?.filter(is_same) else {
                return Ok(None);
            };
            if job.is_finished {
                let last = self.runs(name, 1).await?.pop();
                // If the job was edited meanwhile, that attempt may be one of a later run.
                if check().await? == Some(job) {
                    return Ok(last);
                }
            }
            tokio::select! {
                () = poller.tick() => {}
                () = sleep(wait), if wait < POLL => wait *= 2,
            }
        }
    }
}
