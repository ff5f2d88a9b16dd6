//! A worker's chores: pruning, and mending what a wrong clock or an edit by hand has left.
//!
//! Each chore takes on one page of rows at a time. It opens a transaction only if a read has found
//! some, since results wait for the connection meanwhile.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Context;
use super::access::{Access, Duty};
use crate::schedule::CORRECTION;
use crate::store::backend::columns::{queue_row, read_queue_id};
use crate::store::backend::queue::{self, GroupWait, NextWakeup};
use crate::store::backend::{Begin, DEFAULT_LIMIT, POLL, Rows};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Job, QueueId};
use crate::store::tables::{self, Change};

const INTERVAL: Duration = Duration::from_secs(20);

/// The jobs, groups or queues in one page.
const PAGE: usize = 512;

pub(super) struct Upkeep<'a> {
    context: &'a Context,
    access: Access<'a>,
    /// The queue after which the sweep of the wake-ups goes on.
    swept_to: QueueId,
    /// The time from the last pass to the next.
    wait: Duration,
}

fn before_all_queues() -> QueueId {
    QueueId {
        priority: i64::MIN,
        ..QueueId::plain("")
    }
}

impl<'a> Upkeep<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Upkeep {
            context,
            access: Access::new(context, Duty::Upkeep),
            swept_to: before_all_queues(),
            wait: Duration::ZERO,
        }
    }

    /// Makes a pass whenever one is due, and never ends.
    pub(super) async fn run(&mut self) {
        loop {
            _ = timeout(self.wait, self.context.upkeep_now.notified()).await;
            self.run_once().await;
        }
    }

    /// Makes a pass, and decides on the wait until the next.
    pub(super) async fn run_once(&mut self) {
        let (context, began) = (self.context, Instant::now());
        let usual = context.setup.keep_finished.clamp(POLL, INTERVAL);
        let result = self.pass().await;
        if result.is_ok() {
            self.access.on_success();
        }
        self.wait = match result {
            // While chores are left they get a third of the time, and results the rest.
            Ok(true) => 2 * began.elapsed(),
            // A virtual month must not take a hundred thousand passes.
            Ok(false) if context.database().has_virtual_clock() => {
                usual.max(context.setup.keep_finished / 100)
            }
            Ok(false) => usual,
            Err(error) if error.is_newer_schema() => {
                tracing::error!(%error, "a stored-job worker stops");
                context.monitor.on_fatal_error(error.to_string());
                context.stop.send_replace(true);
                INTERVAL
            }
            Err(error) => self.access.on_failure(&error).max(POLL),
        };
    }

    /// Fails if a later release has changed the schema.
    pub(super) async fn check_schema(&self) -> Result<()> {
        let mut session = self.access.begin(Begin::READ_AUTOCOMMIT).await?;
        session.migrations_made().await?;
        session.commit().await
    }

    /// Does a page of each chore. Returns whether any has more.
    async fn pass(&mut self) -> Result<bool> {
        self.check_schema().await?;
        // One job can have a gigabyte of history, so the page shrinks if it fails.
        let page = self.access.batch_size(PAGE);
        let full_pages = [
            self.prune_jobs(page).await? >= page,
            self.prune_group_states(page).await? >= page,
            self.correct_clocks(page).await? >= page,
            self.sweep_wakeups().await?,
        ];
        Ok(full_pages.contains(&true))
    }

    /// Locks the jobs and lets `change` have each. Returns how many it has changed.
    async fn change_jobs(
        &self,
        keys: Vec<i64>,
        change: impl Fn(&mut Job, Micros),
    ) -> Result<usize> {
        if keys.is_empty() {
            return Ok(0);
        }
        let mut session = self.access.begin(Begin::WRITE).await?;
        let (jobs, now) = (tables::try_lock(&mut session, &keys).await?, session.now());
        let mut changes = Vec::from_iter(jobs.iter().map(Change::of));
        changes.iter_mut().for_each(|it| change(&mut it.new, now));
        changes.retain(|it| it.new != it.old.job);
        tables::save(&mut session, &changes).await?;
        session.commit().await.map(|()| changes.len())
    }

    /// Deletes jobs of this worker's handlers that finished long enough ago. Returns how many.
    async fn prune_jobs(&self, limit: usize) -> Result<usize> {
        let succeeded = "SELECT key FROM tickwheel.history INDEXED BY tickwheel.history_finished
                         WHERE finished_handler IN ($list) AND ended_at <= $1 LIMIT $2";
        let others = "
            SELECT key FROM tickwheel.queue AS queue INDEXED BY tickwheel.queue_inactive
            WHERE (NOT enabled OR due_at IS NULL) AND handler IN ($list) AND finished_at <= $1
                AND claim IS NULL
                AND (SELECT declared_set FROM tickwheel.definitions WHERE key = queue.key) IS NULL
            LIMIT $2";
        let (setup, mut keys) = (&self.context.setup, Vec::new());
        let cutoff = self.context.database().now().before(setup.keep_finished);
        let handlers = Rows::list(setup.handlers.keys());
        let values = [cutoff.into(), limit.into()];
        let mut session = self.access.begin(Begin::READ_AUTOCOMMIT).await?;
        for sql in [succeeded, others] {
            keys.append(&mut session.run_on(sql, &values, &handlers).await?.column()?);
        }
        session.commit().await?;
        keys.truncate(limit);
        let prune = |job: &mut Job, _| {
            // The job may have been edited before it was locked.
            let is_old = job.progress.finished_at.is_some_and(|at| at <= cutoff);
            if is_old && job.set.is_none() && job.claim.is_none() {
                job.remove();
            }
        };
        self.change_jobs(keys, prune).await
    }

    /// Forgets groups that have no claim, and whose rate has made up for all their starts.
    async fn prune_group_states(&self, limit: usize) -> Result<usize> {
        let idle = "
            SELECT group_name FROM tickwheel.group_states AS idle WHERE paid_until <= $1 AND (
                SELECT 1 FROM tickwheel.queue INDEXED BY tickwheel.queue_claimed
                WHERE claimed_group = idle.group_name LIMIT 1
            ) IS NULL
            LIMIT $2";
        // A claim that commits between the two statements moves `paid_until` to its own time at the
        // least. `$1` is from before any claim that can still be under way, so the row then stays.
        let delete = "DELETE FROM tickwheel.group_states INDEXED BY tickwheel.group_states_pkey
                      WHERE group_name IN ($list) AND paid_until <= $1";
        let before = self.context.database().now().before(2 * DEFAULT_LIMIT);
        let values = [before.into(), limit.into()];
        let found = self
            .access
            .run(Begin::READ_AUTOCOMMIT, idle, &values)
            .await?;
        let groups: Vec<String> = found.column()?;
        if !groups.is_empty() {
            let mut session = self.access.begin(Begin::WRITE_AUTOCOMMIT).await?;
            let rows = Rows::list(&groups);
            session.run_on(delete, &values[..1], &rows).await?;
            session.commit().await?;
        }
        Ok(groups.len())
    }

    /// Plans anew the jobs that were planned under a clock that was far ahead. Returns how many.
    async fn correct_clocks(&self, limit: usize) -> Result<usize> {
        let sql = "SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_planned
                   WHERE planned_at >= $1 AND claimed_group IS NULL LIMIT $2";
        let wrong = self.context.database().now() + CORRECTION;
        let values = [wrong.into(), limit.into()];
        let found = self
            .access
            .run(Begin::READ_AUTOCOMMIT, sql, &values)
            .await?;
        let correct = |job: &mut Job, now| match job.timing() {
            Ok(timing) => job.correct_clock(&timing, now),
            Err(_) => job.progress.planned_at = None,
        };
        self.change_jobs(found.column()?, correct).await
    }

    /// Works out a page of wake-ups anew from their queues. That deletes those of queues whose jobs
    /// were removed. It also ends every wait for a group, so that no lost wake-up and no wrong
    /// clock can stop a group for good. Returns whether the next page is worth reading at once.
    async fn sweep_wakeups(&mut self) -> Result<bool> {
        let sql = "
            SELECT group_name, handler, priority, min(wake_at)
            FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_queue
            WHERE (group_name, priority, handler) > ($1, $3, $2)
            GROUP BY group_name, priority, handler ORDER BY group_name, priority, handler LIMIT $4";
        let values = Vec::from_iter(queue_row(&self.swept_to, [PAGE.into()]));
        let found = self
            .access
            .run(Begin::READ_AUTOCOMMIT, sql, &values)
            .await?;
        let now = self.context.database().now();
        let mut page: Vec<NextWakeup> = found.read(|row| {
            let (queue, wake_at): (_, Option<Micros>) = (read_queue_id(row)?, row.take()?);
            // A queue that is due keeps its place in line.
            let wait = GroupWait::until(wake_at.map_or(now, |at| at.min(now)));
            Ok(NextWakeup { queue, wait })
        })?;
        let mut kept = 0;
        if !page.is_empty() {
            let mut session = self.access.begin(Begin::WRITE_AUTOCOMMIT).await?;
            kept = queue::replace_wakeups(&mut session, &page, None).await?;
            session.commit().await?;
        }
        let is_full = page.len() == PAGE;
        let last = page.pop().filter(|_| is_full);
        self.swept_to = last.map_or_else(before_all_queues, |last| last.queue);
        Ok(is_full && kept < PAGE as u64 / 2)
    }
}
