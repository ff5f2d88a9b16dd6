//! The statements with which a worker finds the jobs that are due.

use std::collections::{BTreeMap, HashMap};

use super::columns::{PARKED, PLAIN, QUEUED};
use super::rewrite::read_short_rows;
use super::wakeups::Queue;
use super::{Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// What a handler has waiting.
#[derive(Debug)]
pub(in crate::store) struct Outlook {
    pub(in crate::store) handler: String,
    /// When its first job with neither a group nor a priority is due.
    pub(in crate::store) plain: Option<Micros>,
    /// When its first job that could not be read is to be looked at again.
    pub(in crate::store) parked: Option<Micros>,
    pub(in crate::store) has_wakeups: bool,
}

/// A request for the jobs of one queue that are due.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Fetch<'a> {
    pub(in crate::store) queue: &'a Queue,
    /// Jobs that were due earlier are passed over.
    pub(in crate::store) from: Micros,
    pub(in crate::store) count: usize,
}

/// Which end of a queue to take jobs from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum End {
    Oldest,
    Newest,
}

/// What the jobs that are due are likely to be. Either guess gives the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Kind {
    /// They have never been claimed.
    New,
    Any,
}

/// The condition on a row of `job_data` that nobody holds at `batch.now`.
const UNLEASED: &str = "(lease_until IS NULL OR lease_until <= batch.now)";

/// The condition on a row that is in the queue of a row of `batch`.
pub(super) const IN_QUEUE: &str =
    "group_name = batch.in_group AND handler = batch.of_handler AND priority = batch.at_priority";

impl Tx<'_> {
    /// Looks at each handler, given with the time from which to look for its plain jobs.
    pub(in crate::store) async fn outlooks(
        &mut self,
        handlers: &[(&str, Micros)],
        now: Micros,
    ) -> Result<Vec<Outlook>> {
        let row =
            |&(handler, from): &(_, Micros)| [Value::Text(Some(handler)), from.into(), now.into()];
        let batch = Vec::from_iter(handlers.iter().flat_map(row));
        let first = "SELECT due_at FROM tickwheel.job_data WHERE handler = batch.wanted";
        let sql = format!(
            "SELECT wanted,
                 ({first} AND {PLAIN} AND due_at >= batch.since AND {UNLEASED}
                  ORDER BY due_at LIMIT 1),
                 ({first} AND {PARKED} ORDER BY due_at LIMIT 1),
                 (SELECT max(priority) FROM tickwheel.wakeups WHERE handler = wanted) IS NOT NULL
             FROM batch"
        );
        let rows = self.run_with(&["wanted", "since", "now"], &batch, &sql);
        let mut outlooks = Vec::new();
        for row in rows.await?.rows {
            let mut cells = row.reader();
            outlooks.push(Outlook {
                handler: cells.take()?,
                plain: cells.take()?,
                parked: cells.take()?,
                has_wakeups: cells.take()?,
            });
        }
        Ok(outlooks)
    }

    /// When the first lease ends that has not ended by `now`.
    pub(in crate::store) async fn next_lease_end(&mut self, now: Micros) -> Result<Option<Micros>> {
        let sql = "SELECT min(lease_until) FROM tickwheel.job_data
                   WHERE lease_group IS NOT NULL AND lease_until > $1";
        self.run(sql, &[now.into()]).await?.rows[0].first()
    }

    /// Locks jobs that are due and that nobody holds. Long arguments are left empty.
    pub(in crate::store) async fn lock_due(
        &mut self,
        fetches: &[Fetch<'_>],
        end: End,
        kind: Kind,
        now: Micros,
    ) -> Result<Vec<Row>> {
        // SQLite cannot take a limit from each row of a batch, so equal limits go together.
        let has_lateral = self.dialect().has_row_locks();
        let mut batches = BTreeMap::<_, Vec<Value<'_>>>::new();
        for fetch in fetches {
            let key = (
                fetch.queue.is_plain(),
                (!has_lateral).then_some(fetch.count),
            );
            let batch = batches.entry(key).or_default();
            batch.extend(fetch.queue.values());
            batch.extend([fetch.from.into(), now.into(), Value::from(fetch.count)]);
        }
        let columns = [&Queue::COLUMNS[..], &["since", "now", "quota"]].concat();
        let selected = if kind == Kind::New {
            self.new_row()
        } else {
            self.short_row()
        };
        let mut rows = Vec::new();
        for ((is_plain, _), batch) in batches {
            let queue = match is_plain {
                true => format!("handler = batch.of_handler AND {PLAIN}"),
                false => format!("{IN_QUEUE} AND {QUEUED}"),
            };
            let due = format!(
                "FROM tickwheel.job_data AS job
                 WHERE {queue} AND due_at BETWEEN batch.since AND batch.now AND {UNLEASED}
                 ORDER BY due_at {}",
                if end == End::Oldest { "ASC" } else { "DESC" },
            );
            let sql = match has_lateral {
                true => format!(
                    "SELECT job.* FROM batch CROSS JOIN LATERAL (
                         SELECT {selected} {due} LIMIT batch.quota FOR UPDATE SKIP LOCKED
                     ) AS job"
                ),
                false => format!(
                    "SELECT {selected} FROM batch CROSS JOIN tickwheel.job_data AS job
                     WHERE job.rowid IN (SELECT rowid {due} LIMIT (SELECT quota FROM batch))"
                ),
            };
            let found = self.run_with(&columns, &batch, &sql).await?.rows;
            rows.append(&mut match kind {
                Kind::New => self.read_new_rows(found).await?,
                Kind::Any => read_short_rows(&found)?,
            });
        }
        Ok(rows)
    }

    /// Locks the handler's jobs that could not be read, and are due for another look.
    pub(in crate::store) async fn lock_parked(
        &mut self,
        handler: &str,
        limit: usize,
        now: Micros,
    ) -> Result<Vec<Row>> {
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data AS job
             WHERE handler = $1 AND {PARKED} AND due_at <= $2
             ORDER BY due_at LIMIT $3 {}",
            self.short_row(),
            self.dialect().lock_free,
        );
        let values = [handler.into(), now.into(), limit.into()];
        read_short_rows(&self.run(&sql, &values).await?.rows)
    }

    /// Reads the arguments of the first of these jobs, until they come to `most_bytes`.
    pub(in crate::store) async fn long_args(
        &mut self,
        names: &[&str],
        most_bytes: usize,
    ) -> Result<HashMap<String, String>> {
        let batch = Vec::from_iter(names.iter().map(|&name| Value::from(name)));
        let sql = format!(
            "SELECT name, {} FROM batch CROSS JOIN tickwheel.job_data WHERE name = wanted",
            self.args_length(),
        );
        let mut lengths = HashMap::<String, i64>::new();
        for row in self.run_with(&["wanted"], &batch, &sql).await?.rows {
            let mut cells = row.reader();
            lengths.insert(cells.take()?, cells.take()?);
        }
        let mut bytes = 0;
        let fits = |name: &&&str| {
            let has_room = bytes < most_bytes;
            bytes += lengths.get(**name).map_or(0, |&length| length as usize);
            has_room
        };
        let count = names.iter().take_while(fits).count();
        let sql = format!(
            "SELECT name, {} FROM batch CROSS JOIN tickwheel.job_data WHERE name = wanted",
            self.args_column(),
        );
        let mut args = HashMap::new();
        for row in self
            .run_with(&["wanted"], &batch[..count], &sql)
            .await?
            .rows
        {
            let mut cells = row.reader();
            args.insert(cells.take()?, cells.take()?);
        }
        Ok(args)
    }

    /// For each queue that has a job, the earliest time at which one is due and nobody holds it.
    pub(in crate::store) async fn heads(
        &mut self,
        queues: &[&Queue],
        now: Micros,
    ) -> Result<HashMap<Queue, Micros>> {
        let times = [now.into(), Micros::MAX.into()];
        let row = |queue| Queue::values(queue).into_iter().chain(times);
        let batch = Vec::from_iter(queues.iter().copied().flat_map(row));
        // Leased jobs were due when they were claimed, so they come before the first free one.
        let jobs = format!("FROM tickwheel.job_data WHERE {IN_QUEUE} AND {QUEUED}");
        let sql = format!(
            "SELECT in_group, of_handler, at_priority, free, CASE WHEN free <= now THEN NULL ELSE (
                 SELECT min(lease_until) {jobs} AND NOT {UNLEASED}
                 AND due_at < coalesce(free, batch.never)
             ) END
             FROM (
                 SELECT *, (SELECT due_at {jobs} AND {UNLEASED} ORDER BY due_at LIMIT 1) AS free
                 FROM batch LIMIT {}
             ) AS batch",
            // The limit keeps the planner from working `free` out once for each use.
            i64::MAX,
        );
        let columns = [&Queue::COLUMNS[..], &["now", "never"]].concat();
        let mut heads = HashMap::new();
        for row in self.run_with(&columns, &batch, &sql).await?.rows {
            let mut cells = row.reader();
            let queue = Queue::read(&mut cells)?;
            let times: [Option<Micros>; 2] = [cells.take()?, cells.take()?];
            heads.extend(times.into_iter().flatten().min().map(|at| (queue, at)));
        }
        Ok(heads)
    }
}
