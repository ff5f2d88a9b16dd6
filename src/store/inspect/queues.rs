//! Looking at each queue of jobs without reading all its jobs.
//!
//! A queue is one stretch of an index, in the order in which its jobs are due. So its first job
//! takes one lookup, and counting stops wherever the caller's budget does.

use std::time::Duration;

use crate::store::backend::columns::{queue_row, read_queue_id};
use crate::store::backend::{Rows, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::QueueId;

/// The most queues, and the most handlers, that one call finds.
pub(super) const MAX_QUEUES: usize = 1_000;

/// The claimable jobs of a queue that are due after one time and by another.
#[derive(Clone)]
pub(super) struct Stretch {
    pub(super) queue: QueueId,
    pub(super) after: Micros,
    pub(super) by: Micros,
}

/// The handlers that have jobs, by name. Each step of the recursion is one lookup.
pub(super) async fn handlers(session: &mut Session<'_>) -> Result<Vec<String>> {
    let sql = "
        WITH RECURSIVE walk (found) AS (
            SELECT (SELECT min(handler) FROM tickwheel.definitions INDEXED BY tickwheel.definitions_handler
                    WHERE NOT removed)
            UNION ALL
            SELECT (SELECT handler FROM tickwheel.definitions INDEXED BY tickwheel.definitions_handler
                    WHERE NOT removed AND handler > found ORDER BY handler LIMIT 1)
            FROM walk WHERE found IS NOT NULL
        )
        SELECT found FROM walk WHERE found IS NOT NULL LIMIT $1";
    session.run(sql, &[MAX_QUEUES.into()]).await?.column()
}

/// The first `limit` groups after `after` that have jobs.
pub(super) async fn groups_after(
    session: &mut Session<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<String>> {
    let sql = "
        WITH RECURSIVE walk (found) AS (
            SELECT (SELECT group_name FROM tickwheel.definitions INDEXED BY tickwheel.definitions_group
                    WHERE group_name <> '' AND NOT removed AND group_name > $1 ORDER BY group_name LIMIT 1)
            UNION ALL
            SELECT (SELECT group_name FROM tickwheel.definitions INDEXED BY tickwheel.definitions_group
                    WHERE group_name <> '' AND NOT removed AND group_name > found ORDER BY group_name LIMIT 1)
            FROM walk WHERE found IS NOT NULL
        )
        SELECT found FROM walk WHERE found IS NOT NULL LIMIT $2";
    let values = [after.into(), limit.into()];
    session.run(sql, &values).await?.column()
}

/// The jobs that are due by `time` in the plain queue of each handler that has any.
pub(super) async fn plain_due_by(
    session: &mut Session<'_>,
    handlers: &[String],
    time: Micros,
) -> Result<Vec<Stretch>> {
    let sql = "
        WITH batch (handler) AS ($rows),
        queues AS MATERIALIZED (
            SELECT handler, (
                SELECT due_at FROM tickwheel.queue INDEXED BY tickwheel.queue_due
                WHERE is_in_line AND claim IS NULL
                    AND group_name = '' AND handler = batch.handler AND priority = 0
                ORDER BY due_at LIMIT 1
            ) AS head FROM batch
        )
        SELECT handler, head FROM queues WHERE head <= $1";
    let handlers = Rows::list(handlers);
    session
        .run_on(sql, &[time.into()], &handlers)
        .await?
        .read(|row| {
            let queue = QueueId::plain(&row.take::<String>()?);
            Ok(Stretch::from_head(queue, row.take()?, time))
        })
}

/// The jobs that are due by `time` in the first [`MAX_QUEUES`] other queues that have any, from the
/// group `first` on. A queue with such a job has a wake-up by then, or is held back by its group.
pub(super) async fn others_due_by(
    session: &mut Session<'_>,
    first: &str,
    time: Micros,
) -> Result<Vec<Stretch>> {
    let sql = "
        SELECT group_name, handler, priority, head FROM (
            SELECT DISTINCT group_name, priority, handler, (
                SELECT due_at FROM tickwheel.queue INDEXED BY tickwheel.queue_due
                WHERE is_in_line AND claim IS NULL
                    AND group_name = wakeup.group_name AND handler = wakeup.handler
                    AND priority = wakeup.priority
                ORDER BY due_at LIMIT 1
            ) AS head
            FROM tickwheel.wakeups AS wakeup INDEXED BY tickwheel.wakeups_queue
            WHERE group_name >= $1 AND (is_held OR wake_at <= $2)
        ) AS queues
        WHERE head <= $2 ORDER BY group_name, priority, handler LIMIT $3";
    let values = [first.into(), time.into(), MAX_QUEUES.into()];
    let found = session.run(sql, &values).await?;
    found.read(|row| Ok(Stretch::from_head(read_queue_id(row)?, row.take()?, time)))
}

impl Stretch {
    /// The jobs from the one that is due at `head` on.
    pub(super) fn from_head(queue: QueueId, head: Micros, by: Micros) -> Stretch {
        let after = head.before(Duration::from_micros(1));
        Stretch { queue, after, by }
    }
}

/// For each stretch, how many of its first `cap` jobs there are, and since when the one of those
/// has waited that has done so longest.
pub(super) async fn count_stretches(
    session: &mut Session<'_>,
    stretches: &[Stretch],
    cap: usize,
) -> Result<Vec<(usize, Option<Micros>)>> {
    // Only a run that was handed back has a `ready_at`, and such runs are at the front.
    let sql = "
        WITH batch (group_name, handler, priority, since, until, nth) AS ($rows)
        SELECT nth, (
            SELECT count(*) FROM (
                SELECT 1 FROM tickwheel.queue INDEXED BY tickwheel.queue_due
                WHERE is_in_line AND claim IS NULL
                    AND group_name = batch.group_name AND handler = batch.handler
                    AND priority = batch.priority AND due_at > since AND due_at <= until
                LIMIT $1
            ) AS due
        ), (
            SELECT min(coalesce(ready_at, due_at)) FROM (
                SELECT ready_at, due_at FROM tickwheel.queue INDEXED BY tickwheel.queue_due
                WHERE is_in_line AND claim IS NULL
                    AND group_name = batch.group_name AND handler = batch.handler
                    AND priority = batch.priority AND due_at > since AND due_at <= until
                ORDER BY due_at LIMIT $1
            ) AS due
        ) FROM batch";
    let rows = Rows::from_iter(
        stretches
            .iter()
            .enumerate()
            .map(|(nth, it)| queue_row(&it.queue, [it.after.into(), it.by.into(), nth.into()])),
    );
    let found = session.run_on(sql, &[cap.into()], &rows).await?;
    let mut counts = vec![(0, None); stretches.len()];
    found.for_each(|row| {
        let nth: usize = row.take()?;
        counts[nth] = (row.take()?, row.take()?);
        Ok(())
    })?;
    Ok(counts)
}
