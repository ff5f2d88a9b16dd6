//! The operations on the queue, for SQLite. `backend::queue` says what each one does.
//!
//! A write has the whole file to itself and a statement costs no round trip, so an operation here
//! may be several plain statements. SQLite has no `LATERAL`. The first rows of each of many queues
//! are found with a subquery that gives their keys instead.

use std::collections::{BTreeMap, HashSet};

use super::Session;
use crate::store::backend::columns::{
    definition_columns, entry_columns, entry_values, progress_columns, queue_columns, queue_row,
    queue_values,
};
use crate::store::backend::queue::{
    Completion, Share, Statements, Wakeups, new_definition, new_progress,
};
use crate::store::backend::{Answer, Rows, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::Job;
use crate::store::random;

pub(super) const STATEMENTS: Statements = Statements {
    add_wakeups: ADD_WAKEUPS,
    replace_wakeups: REPLACE_WAKEUPS,
    find_due: FIND_DUE,
    first_jobs: FIRST_JOBS,
    list_claims: LIST_CLAIMS,
};

/// A queue has one row here, which keeps the earliest time.
const ADD_WAKEUPS: &str = "
    INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at) $rows
    ON CONFLICT DO UPDATE SET wake_at = excluded.wake_at
    WHERE wake_at IS NULL OR wake_at > excluded.wake_at";

/// `$1` is the time, `$2` the revision of the settings, and `$3` the time of a recheck.
const REPLACE_WAKEUPS: &[&str] = &[
    "
    WITH batch (group_name, handler, priority, held_until, max_claims) AS ($rows)
    DELETE FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_queue
    WHERE (group_name, priority, handler) IN (SELECT group_name, priority, handler FROM batch)",
    "
    WITH batch (group_name, handler, priority, held_until, max_claims) AS ($rows),
    head AS MATERIALIZED (
        SELECT *, (
            SELECT min(due_at) FROM tickwheel.queue INDEXED BY tickwheel.queue_due
            WHERE is_in_line AND group_name = batch.group_name AND handler = batch.handler
                AND priority = batch.priority
        ) AS due_at FROM batch
    ),
    decided AS MATERIALIZED (
        SELECT *, CASE
            WHEN due_at > $1 THEN due_at
            WHEN (SELECT revision FROM tickwheel.settings) <> $2 THEN $1
            WHEN max_claims IS NULL THEN held_until
            WHEN max_claims > (
                SELECT count(*) FROM tickwheel.queue INDEXED BY tickwheel.queue_claimed
                WHERE claimed_group = head.group_name
            ) THEN held_until
            WHEN max_claims > 0 AND (
                SELECT 1 FROM tickwheel.queue INDEXED BY tickwheel.queue_claimed
                WHERE claimed_group = head.group_name
                    AND (handler <> head.handler OR priority <> head.priority) LIMIT 1
            ) = 1 THEN $3
        END AS wake_at FROM head WHERE due_at IS NOT NULL
    )
    INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at, is_held)
    SELECT group_name, handler, priority, wake_at,
        due_at <= $1 AND coalesce(wake_at > $1, true)
    FROM decided",
];

/// `$1` is the time, `$2` the limit on wake-ups, and `$3` the cap on each count.
///
/// `level` steps down through the priorities at which a handler has wake-ups, with one lookup for
/// each, until it has found enough that are due. So it never reads the many wake-ups of a high
/// priority that lie in the future.
const FIND_DUE: &str = "
    WITH RECURSIVE batch (handler, since) AS MATERIALIZED ($rows),
    level (handler, priority, wake_at, due_levels) AS (
        SELECT handler, 9223372036854775807, NULL, 0 FROM batch
        UNION ALL
        SELECT level.handler, below.priority, below.wake_at, due_levels + (below.wake_at <= $1)
        FROM level CROSS JOIN tickwheel.wakeups AS below INDEXED BY tickwheel.wakeups_queue
        ON (below.group_name, below.priority, below.handler) = (
            SELECT group_name, priority, handler
            FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_order
            WHERE handler = level.handler AND priority < level.priority AND wake_at IS NOT NULL
            ORDER BY priority DESC, wake_at LIMIT 1
        )
        WHERE due_levels < $2
    ),
    woken AS (
        SELECT wakeup.group_name, level.handler, level.priority, wakeup.wake_at
        FROM level CROSS JOIN tickwheel.wakeups AS wakeup INDEXED BY tickwheel.wakeups_queue
        ON wakeup.priority = level.priority AND wakeup.handler = level.handler
        AND wakeup.group_name IN (
            SELECT group_name FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_order
            WHERE handler = level.handler AND priority = level.priority AND wake_at <= $1
            ORDER BY wake_at LIMIT $2
        )
        WHERE level.wake_at <= $1
        ORDER BY level.priority DESC, wakeup.wake_at, wakeup.rowid LIMIT $2
    ),
    found (group_name, handler, priority, since, jobs_since) AS MATERIALIZED (
        SELECT *, -9223372036854775807 FROM woken
        UNION ALL
        SELECT '', handler, 0, (
            SELECT min(due_at) FROM tickwheel.queue INDEXED BY tickwheel.queue_due
            WHERE is_in_line AND group_name = '' AND handler = batch.handler
                AND priority = 0 AND due_at >= batch.since
        ), since FROM batch
    )
    SELECT false, group_name, handler, priority, since, (
        SELECT count(*) FROM (
            SELECT 1 FROM tickwheel.queue INDEXED BY tickwheel.queue_due
            WHERE is_in_line AND group_name = found.group_name AND handler = found.handler
                AND priority = found.priority AND due_at BETWEEN jobs_since AND $1
            LIMIT $3
        )
    ) FROM found WHERE since IS NOT NULL
    UNION ALL
    SELECT false, '', '', 0, min(wake_at), 0 FROM level WHERE wake_at > $1
    UNION ALL
    SELECT true, '', handler, 0, (
        SELECT min(due_at) FROM tickwheel.queue INDEXED BY tickwheel.queue_parked
        WHERE problem IS NOT NULL AND enabled AND handler = batch.handler
    ), 0 FROM batch";

/// `$1` is the time, and `$2` the limit.
const FIRST_JOBS: &str = "
    WITH batch (group_name, handler, priority, nth) AS ($rows)
    SELECT nth, job.due_at, job.write_order, job.key
    FROM batch CROSS JOIN tickwheel.queue AS job INDEXED BY tickwheel.queue_pkey ON job.key IN (
        SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_due
        WHERE is_in_line AND group_name = batch.group_name AND handler = batch.handler
            AND priority = batch.priority AND due_at <= $1
        ORDER BY due_at, write_order LIMIT $2
    )";

/// Every claim takes its job out of the line here.
const LIST_CLAIMS: &str = "
    SELECT key, claim, worker,
        (SELECT alive_until FROM tickwheel.leases WHERE worker = queue.worker),
        handler, claimed_group, run_slot IS NOT NULL OR revision = claim
    FROM tickwheel.queue AS queue INDEXED BY tickwheel.queue_claimed
    WHERE claimed_group IS NOT NULL";

impl Session<'_> {
    /// The store's clock is in this process, so no estimate of it can be wrong.
    pub(crate) async fn insert(
        &mut self,
        jobs: &[(&Job, &str)],
        _assumed_time: Option<Micros>,
    ) -> Result<Vec<i64>> {
        let define = "
            INSERT INTO tickwheel.definitions (
                key, name, id, handler, group_name, priority, schedule, options, metadata,
                declared_set, args
            ) $rows ON CONFLICT DO NOTHING";
        let find_taken = "
            WITH batch (key, id) AS ($rows)
            SELECT key FROM batch
            WHERE id IS NOT (SELECT id FROM tickwheel.definitions WHERE key = batch.key)";
        let enqueue = "
            WITH batch (
                key, id, handler, group_name, priority, enabled, due_at, next_slot, planned_at,
                finished_at, skipped
            ) AS ($rows)
            INSERT INTO tickwheel.queue (
                key, revision, handler, group_name, priority, write_order, is_in_line, enabled,
                due_at, next_slot, planned_at, finished_at, skipped
            )
            SELECT key, id, handler, group_name, priority, key, enabled AND due_at IS NOT NULL,
                enabled, due_at, next_slot, planned_at, finished_at, skipped
            FROM batch";
        let row = |&(job, args)| new_definition(job, Some(args));
        let rows = Rows::from_iter(jobs.iter().map(row));
        let mut taken = HashSet::new();
        if self.run_on(define, &[], &rows).await?.changed < jobs.len() as u64 {
            let rows = Rows::from_iter(jobs.iter().map(|(job, _)| [job.key.into(), job.id.into()]));
            taken = self.run_on(find_taken, &[], &rows).await?.column()?;
        }
        let added = jobs.iter().filter(|(job, _)| !taken.contains(&job.key));
        let rows = Rows::from_iter(added.map(|(job, _)| {
            let [key, _, id, handler, group, priority, ..] = new_definition(job, None);
            let copied = [key, id, handler, group, priority];
            copied.into_iter().chain(new_progress(job))
        }));
        self.run_on(enqueue, &[], &rows).await?;
        Ok(taken.into_iter().collect())
    }

    /// `$1` is the claim, `$2` the worker and `$3` the time. `$4` says whether the claim is brief,
    /// which makes no difference here.
    pub(crate) async fn claim(&mut self, values: &[Value<'_>], shares: &[Share]) -> Result<Answer> {
        let take_versions = "
            WITH batch (name, seen, paid_until) AS ($rows)
            REPLACE INTO tickwheel.group_states (group_name, version, paid_until)
            SELECT name, $1, paid_until FROM batch
            WHERE seen = coalesce((SELECT version FROM tickwheel.group_states WHERE group_name = name), seen)
            RETURNING group_name";
        let mark = "
            WITH share (group_name, handler, priority, since) AS ($rows)
            UPDATE tickwheel.queue INDEXED BY tickwheel.queue_pkey
            SET is_in_line = false, revision = $1, claim = $1, worker = $2, claimed_at = $3,
                claimed_group = group_name
            WHERE key IN (
                SELECT value FROM share, json_each((
                    SELECT json_group_array(key) FROM (
                        SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_due
                        WHERE is_in_line AND group_name = share.group_name AND handler = share.handler
                            AND priority = share.priority AND due_at BETWEEN share.since AND $3
                        ORDER BY due_at, write_order LIMIT $5
                    )
                ))
            )";
        // sqlx copies each column of each row by itself, and sends each row to another thread. That
        // would be half of a claim's time, so the jobs come back as one text instead.
        #[rustfmt::skip]
        let read = concat!(
            "WITH batch (group_name, claim) AS ($rows)
            SELECT group_concat((
                SELECT json_array(", definition_columns!(), ", write_order, ", progress_columns!(), ")
                FROM tickwheel.definitions AS job WHERE job.key = queue.key
            ))
            FROM batch CROSS JOIN tickwheel.queue AS queue INDEXED BY tickwheel.queue_claimed
                ON claimed_group = batch.group_name AND queue.claim = batch.claim"
        );
        let versions = BTreeMap::from_iter(
            shares
                .iter()
                .map(|share| (&share.queue.group, share.version)),
        );
        let rows = Rows::from_iter(versions.iter().filter_map(|(&group, version)| {
            version.map(|version| [group.into(), version.seen.into(), version.paid_until.into()])
        }));
        let won: HashSet<String> = self.run_on(take_versions, values, &rows).await?.column()?;

        // SQLite cannot take a `LIMIT` from each row of a batch, so equal shares go together.
        let mut by_size = BTreeMap::<usize, Rows<'_>>::new();
        for share in shares {
            if share.version.is_none() || won.contains(&share.queue.group) {
                let row = queue_row(&share.queue, [share.from.into()]);
                by_size.entry(share.jobs).or_default().push(row);
            }
        }
        for (size, rows) in by_size {
            let values = [values, &[size.into()]].concat();
            self.run_on(mark, &values, &rows).await?;
        }
        let groups = Rows::from_iter(versions.into_keys().map(|group| [group.into(), values[0]]));
        let mut jobs = self.run_on(read, &[], &groups).await?;
        jobs.is_packed = true;
        Ok(jobs)
    }

    pub(crate) async fn complete(
        &mut self,
        completions: &[Completion<'_>],
        keep_runs: i64,
        are_locked: bool,
        now: Micros,
    ) -> Result<Vec<usize>> {
        let find_changed = "
            WITH batch (nth, key, expected) AS ($rows)
            SELECT nth FROM batch WHERE expected IS NOT (
                SELECT revision FROM tickwheel.queue WHERE key = batch.key AND ($1 OR NOT is_edited)
            )";
        let delete =
            "DELETE FROM tickwheel.queue INDEXED BY tickwheel.queue_pkey WHERE key IN ($list)";
        let replace = concat!(
            "REPLACE INTO tickwheel.queue (",
            queue_columns!(),
            ") $rows"
        );
        let record = concat!(
            "INSERT INTO tickwheel.history (key, finished_handler, ",
            entry_columns!(),
            ") $rows"
        );
        let trim = "
            WITH batch (key, last) AS ($rows)
            DELETE FROM tickwheel.history INDEXED BY tickwheel.history_key WHERE (key, entry) IN (
                SELECT old.key, old.entry
                FROM batch CROSS JOIN tickwheel.history AS old INDEXED BY tickwheel.history_key
                ON old.key = batch.key AND old.entry <= batch.last
            )";
        let mut rows = Rows::default();
        for (nth, it) in completions.iter().enumerate() {
            rows.push([nth.into(), it.job.key.into(), it.revision.into()]);
        }
        let changed = self
            .run_on(find_changed, &[are_locked.into()], &rows)
            .await?;
        let missed: HashSet<usize> = changed.column()?;

        let [mut finished, mut advanced, mut entries, mut surplus] =
            [(); 4].map(|()| Rows::default());
        let (mut wakeups, revision) = (Wakeups::default(), random());
        for (nth, completion) in completions.iter().enumerate() {
            if missed.contains(&nth) {
                continue;
            }
            let (job, drops_queue_row) = (completion.job, completion.drops_queue_row(keep_runs));
            let (key, definition) = (Value::from(job.key), &job.definition);
            match drops_queue_row {
                true => finished.push([key]),
                false => advanced.push(queue_values(job, revision)),
            }
            if let Some(entry) = completion.entry {
                let finished_handler = drops_queue_row.then_some(definition.handler.as_str());
                let first = [key, finished_handler.into()];
                entries.push(first.into_iter().chain(entry_values(Some(entry))));
                if entry.position > keep_runs {
                    surplus.push([key, (entry.position - keep_runs).into()]);
                }
            }
            wakeups.add_for(job, Some(completion.group), now);
        }
        for (sql, rows) in [
            (delete, finished),
            (replace, advanced),
            (record, entries),
            (trim, surplus),
            (ADD_WAKEUPS, wakeups.rows()),
        ] {
            self.run_on(sql, &[], &rows).await?;
        }
        Ok(missed.into_iter().collect())
    }
}
