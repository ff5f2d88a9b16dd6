//! A worker's chores: pruning, and mending what a wrong clock or an edit by hand has left.
//!
//! Each chore takes on one page of rows at a time, in a transaction of its own.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Context;
use super::backoff::Backoff;
use super::health::Duty;
use crate::schedule::CORRECTION;
use crate::store::backend::columns::{queue_id_values, read_queue_id};
use crate::store::backend::queue::{self, Hold, Requeue};
use crate::store::backend::{Begin, POLL, Rows, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::QueueId;
use crate::store::tables::{self, Change};

const INTERVAL: Duration = Duration::from_secs(20);

/// The jobs, groups or queues in one page.
const PAGE: usize = 512;

pub(super) struct Upkeep<'a> {
    context: &'a Context,
    backoff: Backoff<'a>,
    /// The queue after which the sweep of the wake-ups goes on.
    swept_to: QueueId,
    /// Whether the last pass has left work for the next.
    has_more: bool,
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
            backoff: Backoff::new(context, Duty::Upkeep),
            swept_to: before_all_queues(),
            has_more: false,
        }
    }

    /// Never ends.
    pub(super) async fn run(mut self) {
        let (context, mut took) = (self.context, Duration::ZERO);
        loop {
            let keep_finished = context.setup.keep_finished;
            let wait = match (self.has_more, context.database().has_virtual_clock()) {
                // While chores are left they get a third of the time, and results the rest.
                (true, _) => 2 * took,
                (false, false) => keep_finished.clamp(POLL, INTERVAL),
                // A virtual month must not take a hundred thousand passes.
                (false, true) => (keep_finished / 100).max(keep_finished.clamp(POLL, INTERVAL)),
            };
            _ = timeout(wait, context.upkeep_now.notified()).await;
            let began = Instant::now();
            let result = self.pass().await;
            took = began.elapsed();
            match result {
                Ok(()) => self.backoff.on_success(),
                Err(error) if error.is_newer_schema() => {
                    tracing::error!(%error, "a stored-job worker stops");
                    context.monitor.on_fatal_error(error.to_string());
                    context.stop.send_replace(true);
                    return std::future::pending().await;
                }
                Err(error) => {
                    sleep(self.backoff.on_failure(&error)).await;
                    (self.has_more, took) = (true, POLL);
                }
            }
        }
    }

    /// Does a page of each chore. It fails if a later release has changed the schema.
    pub(super) async fn pass(&mut self) -> Result<()> {
        let mut session = self.begin(Begin::READ).await?;
        session.migrations_made().await?;
        session.commit().await?;

        // One job can have a gigabyte of history, so the page shrinks if it fails.
        let page = self.backoff.batch_size(PAGE);
        let full_pages = [
            self.prune_jobs(page).await? >= page,
            self.prune_turns(page).await? >= page,
            self.correct_clocks(page).await? >= page,
            self.sweep_wakeups().await?,
        ];
        self.has_more = full_pages.contains(&true);
        Ok(())
    }

    async fn begin(&self, begin: Begin) -> Result<Session<'a>> {
        self.context.complete_database.begin(begin).await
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
        let (setup, mut session) = (&self.context.setup, self.begin(Begin::WRITE).await?);
        let (handlers, cutoff) = (
            Rows::list(setup.handlers.keys()),
            session.now().before(setup.keep_finished),
        );
        let mut keys = Vec::new();
        for sql in [succeeded, others] {
            keys.append(
                &mut session
                    .run_on(sql, &[cutoff.into(), limit.into()], &handlers)
                    .await?
                    .column()?,
            );
        }
        keys.truncate(limit);
        let jobs = tables::try_lock(&mut session, &keys).await?;
        let mut deletions = Vec::from_iter(jobs.iter().map(Change::of));
        // A job may have been edited before it was locked.
        deletions.retain(|Change { new: job, .. }| {
            job.progress.finished_at.is_some_and(|at| at <= cutoff)
                && job.set.is_none()
                && job.claim.is_none()
        });
        deletions.iter_mut().for_each(|change| change.new.remove());
        tables::save(&mut session, &deletions).await?;
        session.commit().await?;
        Ok(deletions.len())
    }

    /// Forgets groups that have no claim, and whose rate has made up for all their starts.
    async fn prune_turns(&self, limit: usize) -> Result<usize> {
        macro_rules! has_no_claim {
            () => {
                "(SELECT 1 FROM tickwheel.queue INDEXED BY tickwheel.queue_claimed
                  WHERE claimed_group = turns.group_name LIMIT 1) IS NULL"
            };
        }
        let lock = concat!(
            "SELECT group_name FROM tickwheel.turns AS turns WHERE paid_until <= $1 AND ",
            has_no_claim!(),
            " LIMIT $2 FOR UPDATE SKIP LOCKED"
        );
        // A claim may have committed just before the lock was taken. None can after it.
        let delete = concat!(
            "DELETE FROM tickwheel.turns AS turns INDEXED BY tickwheel.turns_pkey
             WHERE group_name IN ($list) AND ",
            has_no_claim!()
        );
        let mut session = self.begin(Begin::WRITE).await?;
        let groups: Vec<String> = session
            .run(lock, &[session.now().into(), limit.into()])
            .await?
            .column()?;
        session.run_on(delete, &[], &Rows::list(&groups)).await?;
        session.commit().await?;
        Ok(groups.len())
    }

    /// Plans anew the jobs that were planned under a clock that was far ahead. Returns how many.
    async fn correct_clocks(&self, limit: usize) -> Result<usize> {
        let sql = "SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_planned
                   WHERE planned_at >= $1 AND claim IS NULL LIMIT $2";
        let mut session = self.begin(Begin::WRITE).await?;
        let now = session.now();
        let keys: Vec<i64> = session
            .run(sql, &[(now + CORRECTION).into(), limit.into()])
            .await?
            .column()?;
        let jobs = tables::try_lock(&mut session, &keys).await?;
        let mut changes = Vec::from_iter(jobs.iter().map(Change::of));
        for Change { new: job, .. } in &mut changes {
            match job.timing() {
                Ok(timing) => job.correct_clock(&timing, now),
                Err(_) => job.progress.planned_at = None,
            }
        }
        changes.retain(|change| change.new != change.old.job);
        tables::save(&mut session, &changes).await?;
        session.commit().await?;
        Ok(changes.len())
    }

    /// Works out a page of wake-ups anew from their queues. That deletes those of queues whose jobs
    /// were removed. It also ends every hold, so that no lost wake-up and no wrong clock can stop a
    /// group for good. Returns whether the next page is worth reading at once.
    async fn sweep_wakeups(&mut self) -> Result<bool> {
        let sql = "
            SELECT group_name, handler, priority, min(wake_at)
            FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_queue
            WHERE (group_name, priority, handler) > ($1, $3, $2)
            GROUP BY group_name, priority, handler ORDER BY group_name, priority, handler LIMIT $4";
        let mut session = self.begin(Begin::WRITE).await?;
        let ([group, handler, priority], now) = (queue_id_values(&self.swept_to), session.now());
        let found = session
            .run(sql, &[group, handler, priority, PAGE.into()])
            .await?;
        let mut page: Vec<Requeue> = found.read(|row| {
            let (queue, wake_at): (_, Option<Micros>) = (read_queue_id(row)?, row.take()?);
            // A queue that is due keeps its place in line.
            let hold = Hold::until(wake_at.map_or(now, |at| at.min(now)));
            Ok(Requeue { queue, hold })
        })?;
        let kept = queue::requeue(&mut session, &page, None).await?;
        session.commit().await?;
        let is_full = page.len() == PAGE;
        self.swept_to = page
            .pop()
            .filter(|_| is_full)
            .map_or_else(before_all_queues, |last| last.queue);
        Ok(is_full && kept < PAGE as u64 / 2)
    }
}
