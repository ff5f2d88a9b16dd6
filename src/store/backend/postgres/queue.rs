//! The operations on the queue, for PostgreSQL. `backend::queue` says what each one does.
//!
//! Two habits recur here. `LATERAL` makes a subquery run once for each row on its left, which fixes
//! the plan whatever the statistics say. And a row is first locked in a subquery, and then changed
//! by its address, the `ctid`. The subquery skips rows that are locked, so that no worker ever waits
//! for another client.

use super::Session;
use crate::store::backend::columns::{
    batch_progress_columns, definition_columns, entry_columns, entry_values, progress_columns,
    progress_values, queue_row,
};
use crate::store::backend::queue::{Completion, Share, Statements, new_definition, new_progress};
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

/// Writers add a row each, since they would wait for each other if they shared one. To keep the
/// table from growing with the number of writes, a writer also merges into its own row those of
/// the queue beyond the first four.
///
/// It leaves the first ones alone because a row that an open transaction has deleted is locked,
/// and no worker can put it off meanwhile. Above `READ COMMITTED` it merges none, since that
/// could fail the application's transaction with a serialization error.
const ADD_WAKEUPS: &str = "
    WITH batch (group_name, handler, priority, wake_at) AS ($rows),
    merged AS (
        DELETE FROM tickwheel.wakeups WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM tickwheel.wakeups WHERE ctid = ANY (ARRAY (
                SELECT surplus.ctid FROM batch, LATERAL (
                    SELECT ctid FROM tickwheel.wakeups
                    WHERE group_name = batch.group_name AND priority = batch.priority
                        AND handler = batch.handler AND NOT is_held
                    ORDER BY wake_at OFFSET 4
                ) AS surplus
                WHERE current_setting('transaction_isolation') = 'read committed'
            ))
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING group_name, handler, priority, wake_at
    )
    INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at)
    SELECT group_name, handler, priority, min(wake_at)
    FROM (SELECT * FROM batch UNION ALL SELECT * FROM merged) AS all_wakeups
    GROUP BY group_name, handler, priority";

/// `$1` is the time, `$2` the revision of the settings, and `$3` the time of a recheck.
const REPLACE_WAKEUPS: &[&str] = &["
    WITH batch (group_name, handler, priority, held_until, max_claims) AS ($rows),
    replaced AS (
        DELETE FROM tickwheel.wakeups WHERE ctid = ANY (ARRAY (
            SELECT old.ctid FROM batch, LATERAL (
                SELECT ctid FROM tickwheel.wakeups
                WHERE group_name = batch.group_name AND priority = batch.priority
                    AND handler = batch.handler
                FOR UPDATE SKIP LOCKED
            ) AS old
        ))
    )
    INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at, is_held)
    SELECT group_name, handler, priority, wake_at,
        due_at <= $1 AND coalesce(wake_at > $1, true)
    FROM batch, LATERAL (
        SELECT due_at FROM tickwheel.queue
        WHERE is_in_line AND claim IS NULL
            AND group_name = batch.group_name AND handler = batch.handler
            AND priority = batch.priority
        ORDER BY due_at LIMIT 1
    ) AS head, LATERAL (
        SELECT CASE
            WHEN due_at > $1 THEN due_at
            WHEN (SELECT revision FROM tickwheel.settings) <> $2 THEN $1
            WHEN max_claims IS NULL THEN held_until
            WHEN max_claims > (
                SELECT count(*) FROM tickwheel.queue WHERE claimed_group = batch.group_name
            ) THEN held_until
            WHEN max_claims > 0 AND (
                SELECT 1 FROM tickwheel.queue
                WHERE claimed_group = batch.group_name
                    AND (handler <> batch.handler OR priority <> batch.priority) LIMIT 1
            ) = 1 THEN $3
        END AS wake_at OFFSET 0
    ) AS decided"];

/// `$1` is the time, `$2` the limit on wake-ups, and `$3` the cap on each count.
///
/// `level` steps down through the priorities at which a handler has wake-ups, with one lookup for
/// each, until it has found enough that are due. So it never reads the many wake-ups of a high
/// priority that lie in the future.
const FIND_DUE: &str = "
    WITH RECURSIVE batch (handler, since) AS ($rows),
    level (handler, priority, wake_at, due_levels) AS (
        SELECT handler, 9223372036854775807, NULL::timestamptz, 0 FROM batch
        UNION ALL
        SELECT level.handler, below.priority, below.wake_at,
            due_levels + (below.wake_at <= $1)::int
        FROM level, LATERAL (
            SELECT priority, wake_at FROM tickwheel.wakeups
            WHERE handler = level.handler AND priority < level.priority AND wake_at IS NOT NULL
            ORDER BY priority DESC, wake_at LIMIT 1
        ) AS below
        WHERE due_levels < $2
    ),
    woken AS (
        SELECT group_name, level.handler, level.priority, wakeup.wake_at
        FROM level, LATERAL (
            SELECT group_name, wake_at FROM tickwheel.wakeups
            WHERE handler = level.handler AND priority = level.priority AND wake_at <= $1
            ORDER BY wake_at LIMIT $2
        ) AS wakeup
        WHERE level.wake_at <= $1
        ORDER BY level.priority DESC, wakeup.wake_at LIMIT $2
    ),
    found (group_name, handler, priority, since, jobs_since) AS (
        SELECT *, '-infinity'::timestamptz FROM woken
        UNION ALL
        SELECT '', handler, 0, due_at, due_at FROM batch, LATERAL (
            SELECT due_at FROM tickwheel.queue
            WHERE is_in_line AND claim IS NULL
                AND group_name = '' AND handler = batch.handler
                AND priority = 0 AND due_at >= batch.since
            ORDER BY due_at LIMIT 1
        ) AS head
    )
    SELECT false, group_name, handler, priority, since, (
        SELECT count(*) FROM (
            SELECT FROM tickwheel.queue
            WHERE is_in_line AND claim IS NULL
                AND group_name = found.group_name AND handler = found.handler
                AND priority = found.priority AND due_at BETWEEN jobs_since AND $1
            LIMIT $3
        ) AS due
    ) FROM found
    UNION ALL
    SELECT false, '', '', 0, min(wake_at), 0 FROM level WHERE wake_at > $1
    UNION ALL
    SELECT true, '', handler, 0, due_at, 0 FROM batch, LATERAL (
        SELECT due_at FROM tickwheel.queue
        WHERE problem IS NOT NULL AND enabled AND handler = batch.handler
        ORDER BY due_at LIMIT 1
    ) AS parked";

/// `$1` is the time, and `$2` the limit.
const FIRST_JOBS: &str = "
    WITH batch (group_name, handler, priority, nth) AS ($rows)
    SELECT nth, job.* FROM batch, LATERAL (
        SELECT due_at, write_order, key FROM tickwheel.queue
        WHERE is_in_line AND claim IS NULL
            AND group_name = batch.group_name AND handler = batch.handler
            AND priority = batch.priority AND due_at <= $1
        ORDER BY due_at, write_order LIMIT $2
    ) AS job";

/// `$1` is the time. `plain` steps from one handler's plain queue to the next, with one lookup for
/// each.
const LIST_CLAIMS: &str = "
    WITH RECURSIVE plain (handler) AS (
        SELECT '' COLLATE \"C\"
        UNION ALL
        SELECT (
            SELECT handler FROM tickwheel.queue
            WHERE is_in_line AND group_name = '' AND handler > plain.handler
            ORDER BY handler LIMIT 1
        ) FROM plain WHERE handler IS NOT NULL
    )
    SELECT key, claim, worker,
        (SELECT alive_until FROM tickwheel.leases WHERE worker = claimed.worker),
        handler, coalesce(claimed_group, ''), run_slot IS NOT NULL OR revision = claim
    FROM (
        SELECT * FROM tickwheel.queue WHERE claimed_group IS NOT NULL
        UNION ALL
        SELECT front.* FROM plain, LATERAL (
            SELECT * FROM tickwheel.queue
            WHERE is_in_line AND group_name = '' AND handler = plain.handler AND priority = 0
                AND due_at <= $1
            ORDER BY due_at LIMIT 10000
        ) AS front
        WHERE claim IS NOT NULL
    ) AS claimed";

impl Session<'_> {
    pub(crate) async fn insert(
        &mut self,
        jobs: &[(&Job, &str)],
        assumed_time: Option<Micros>,
    ) -> Result<Vec<i64>> {
        // A client's statement that commits by itself has had no `BEGIN` to set it up. So if `$2`
        // is given, it limits its own wait for a lock and makes its own commit durable.
        let sql = "
            WITH batch (
                key, name, id, handler, group_name, priority, schedule, options, metadata,
                declared_set, args, enabled, due_at, next_slot, planned_at, finished_at, skipped
            ) AS ($rows),
            defined AS (
                INSERT INTO tickwheel.definitions (
                    key, name, id, handler, group_name, priority, schedule, options, metadata,
                    declared_set, args
                )
                SELECT key, name, id, handler, group_name, priority, schedule, options, metadata,
                    declared_set, args
                FROM batch
                WHERE (SELECT $1 IS NULL OR abs(date_part('epoch', clock_timestamp() - $1)) < 0.25)
                AND (SELECT $2 IS NULL OR set_config('lock_timeout', $2::text, true)
                    || CASE current_setting('synchronous_commit')
                        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END <> '')
                ON CONFLICT DO NOTHING
                RETURNING key
            ),
            taken AS (
                SELECT key FROM batch
                WHERE (SELECT count(*) FROM defined) < (SELECT count(*) FROM batch)
                    AND key NOT IN (SELECT key FROM defined)
            ),
            queued AS (
                INSERT INTO tickwheel.queue (
                    key, revision, handler, group_name, priority, write_order, is_in_line, enabled,
                    due_at, next_slot, planned_at, finished_at, skipped
                )
                SELECT key, id, handler, group_name, priority, key, enabled AND due_at IS NOT NULL,
                    enabled, due_at, next_slot, planned_at, finished_at, skipped
                FROM batch WHERE key NOT IN (SELECT key FROM taken)
            )
            SELECT key FROM taken";
        let mut rows = Rows::default();
        for &(job, args) in jobs {
            let definition = new_definition(job, Some(args));
            rows.push(definition.into_iter().chain(new_progress(job)));
        }
        let lock_wait = self.lock_wait().map(|wait| wait.as_millis() as i64);
        let values = [assumed_time.into(), lock_wait.into()];
        self.run_on(sql, &values, &rows).await?.column()
    }

    /// `$1` is the claim, `$2` the worker, `$3` the time, and `$4` whether the claim is brief.
    ///
    /// A row that an edit has changed since this statement began is locked in its new version,
    /// which the `UPDATE` cannot see. So it is passed over, and no job is returned with an old
    /// definition. The groups' versions are changed in the order of their names, so that two claims
    /// cannot deadlock.
    pub(crate) async fn claim(&mut self, values: &[Value<'_>], shares: &[Share]) -> Result<Answer> {
        let sql = concat!(
            "WITH share (group_name, handler, priority, jobs, since, seen_version, paid_until) AS ($rows),
            won AS (
                INSERT INTO tickwheel.group_states AS old (group_name, version, paid_until)
                SELECT DISTINCT group_name, $1, paid_until FROM share
                WHERE seen_version IS NOT NULL ORDER BY group_name
                ON CONFLICT (group_name) DO UPDATE
                SET version = excluded.version, paid_until = excluded.paid_until
                WHERE coalesce(
                    (old.group_name, old.version) IN (SELECT group_name, seen_version FROM share), false
                )
                RETURNING group_name
            ),
            claimed AS (
                UPDATE tickwheel.queue
                SET revision = $1, claim = $1, worker = $2, claimed_at = $3,
                    is_in_line = $4 AND group_name = '' AND priority = 0,
                    claimed_group = CASE
                        WHEN NOT ($4 AND group_name = '' AND priority = 0) THEN group_name
                    END
                WHERE ctid = ANY (ARRAY (
                    SELECT due.ctid FROM share, LATERAL (
                        SELECT ctid FROM tickwheel.queue
                        WHERE is_in_line AND claim IS NULL
                            AND group_name = share.group_name
                            AND handler = share.handler AND priority = share.priority
                            AND due_at BETWEEN share.since AND $3
                        ORDER BY due_at, write_order LIMIT share.jobs
                        FOR UPDATE SKIP LOCKED
                    ) AS due
                    WHERE seen_version IS NULL OR share.group_name IN (SELECT group_name FROM won)
                ))
                RETURNING key, write_order, ", progress_columns!(), "
            )
            SELECT ", definition_columns!(), ", write_order, ", progress_columns!(), "
            FROM claimed, LATERAL (
                SELECT * FROM tickwheel.definitions WHERE key = claimed.key OFFSET 0
            ) AS job"
        );
        let rows = Rows::from_iter(shares.iter().map(|share| {
            let (seen, paid_until) = share
                .version
                .map(|version| (version.seen, version.paid_until))
                .unzip();
            let (jobs, since) = (share.jobs.into(), share.from.into());
            queue_row(&share.queue, [jobs, since, seen.into(), paid_until.into()])
        }));
        self.run_on(sql, values, &rows).await
    }

    /// Locking each row before it is written would take a quarter of the time. So these statements
    /// only look at `xmax`, which names the last transaction to have locked the row. They pass the
    /// row over unless that is none or the claim's own, and the caller then goes the slow way, with
    /// locks.
    ///
    /// `$1` is the time, `$2` the entries to keep, `$3` whether the session has locked the rows,
    /// and `$4` their new revision. Each statement returns the positions of the jobs that it has
    /// not written. It first compares the counts, which is quicker and usually shows that there are
    /// none.
    pub(crate) async fn complete(
        &mut self,
        completions: &[Completion<'_>],
        keep_runs: i64,
        are_locked: bool,
        now: Micros,
    ) -> Result<Vec<usize>> {
        // One-shots that have succeeded leave the queue. `$6` is the batch's column of keys, and
        // the `coalesce` keeps the planner from making a join of the condition inside it.
        let finish = concat!(
            "WITH batch (nth, key, expected, finished_handler, ", entry_columns!(), ") AS ($rows),
            written AS (
                DELETE FROM tickwheel.queue WHERE key = ANY ($6) AND coalesce(
                    (key, revision) IN (SELECT key, expected FROM batch)
                        AND ($3 OR NOT is_edited AND xmax IN ('0', xmin)),
                    false
                )
                RETURNING key, revision, group_name, handler, priority
            ),
            refused AS (
                SELECT nth FROM batch
                WHERE (SELECT count(*) FROM written) < (SELECT count(*) FROM batch)
                    AND (key, expected) NOT IN (SELECT key, revision FROM written)
            ),
            recorded AS (
                INSERT INTO tickwheel.history (key, finished_handler, ", entry_columns!(), ")
                SELECT key, finished_handler, ", entry_columns!(), " FROM batch
                WHERE nth NOT IN (SELECT nth FROM refused)
            ),
            woken AS (
                INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at)
                SELECT DISTINCT group_name, handler, priority, $1 FROM written WHERE group_name <> ''
            )
            SELECT nth FROM refused"
        );
        // All other jobs get their new row.
        #[rustfmt::skip]
        let advance = concat!(
            "WITH batch (
                nth, key, expected, freed_group, is_in_line,
                ", progress_columns!(), ", ", entry_columns!(), "
            ) AS ($rows),
            written AS (
                UPDATE tickwheel.queue
                SET revision = $4, is_in_line = batch.is_in_line, is_edited = false, claim = NULL,
                    worker = NULL, claimed_at = NULL, claimed_group = NULL,
                    (", progress_columns!(), ") = (", batch_progress_columns!(), ")
                FROM batch, LATERAL (
                    SELECT ctid FROM tickwheel.queue
                    WHERE key = batch.key AND revision = expected
                        AND ($3 OR NOT is_edited AND xmax IN ('0', xmin))
                    OFFSET 0
                ) AS held
                WHERE queue.ctid = held.ctid
                RETURNING nth, freed_group, queue.key, group_name, handler, priority,
                    queue.is_in_line, queue.due_at, ", entry_columns!(), "
            ),
            recorded AS (
                INSERT INTO tickwheel.history (key, ", entry_columns!(), ")
                SELECT key, ", entry_columns!(), " FROM written WHERE entry IS NOT NULL AND $2 > 0
            ),
            trimmed AS (
                DELETE FROM tickwheel.history WHERE ctid = ANY (ARRAY (
                    SELECT old.ctid FROM written, LATERAL (
                        SELECT ctid FROM tickwheel.history
                        WHERE key = written.key AND entry <= written.entry - $2 OFFSET 0
                    ) AS old
                    WHERE written.entry > $2
                ))
            ),
            woken AS (
                INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at)
                SELECT group_name, handler, priority, min(wake_at) FROM (
                    SELECT freed_group, handler, priority, $1 FROM written WHERE freed_group <> ''
                    UNION ALL
                    SELECT group_name, handler, priority, greatest(due_at, $1) FROM written
                    WHERE is_in_line AND (group_name <> '' OR priority <> 0)
                ) AS needed (group_name, handler, priority, wake_at)
                GROUP BY group_name, handler, priority
            )
            SELECT nth FROM batch
            WHERE (SELECT count(*) FROM written) < (SELECT count(*) FROM batch)
                AND nth NOT IN (SELECT nth FROM written)"
        );
        let (mut finishing, mut advancing) = (Rows::default(), Rows::default());
        for (nth, completion) in completions.iter().enumerate() {
            let (job, entry) = (completion.job, entry_values(completion.entry));
            let (nth, expected) = (Value::from(nth), Value::from(completion.revision));
            if completion.drops_queue_row(keep_runs) {
                let first = [
                    nth,
                    job.key.into(),
                    expected,
                    (&job.definition.handler).into(),
                ];
                finishing.push(first.into_iter().chain(entry));
            } else {
                let (group, is_in_line) = (completion.group.into(), job.is_claimable().into());
                let first = [nth, job.key.into(), expected, group, is_in_line].into_iter();
                advancing.push(first.chain(progress_values(&job.progress)).chain(entry));
            }
        }
        let values = [
            now.into(),
            keep_runs.into(),
            are_locked.into(),
            random().into(),
        ];
        let mut refused = Vec::new();
        for (sql, rows) in [(finish, finishing), (advance, advancing)] {
            refused.append(&mut self.run_on(sql, &values, &rows).await?.column()?);
        }
        Ok(refused)
    }
}
