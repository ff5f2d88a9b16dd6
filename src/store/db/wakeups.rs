//! The table through which workers find the jobs that have a group or a priority.
//!
//! The jobs with one group, handler and priority form a queue. A queue that has a job always has a
//! wake-up no later than that job could start. Whoever writes a job adds a wake-up if need be, and
//! touches no other. A worker replaces all of a group's wake-ups with one for each queue when it
//! serves the group. So it never reads the jobs of a group that has to wait, however many they are.

use std::collections::BTreeMap;

use super::claims::IN_QUEUE;
use super::columns::QUEUED;
use super::value::Reader;
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// The jobs that have the same group, handler and priority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::store) struct Queue {
    /// Empty for none.
    pub(in crate::store) group: String,
    pub(in crate::store) handler: String,
    pub(in crate::store) priority: i64,
}

/// A time at which workers should look at a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::store) struct Wakeup {
    pub(in crate::store) queue: Queue,
    pub(in crate::store) at: Micros,
    /// The queue waits for its group, so it may have jobs that are due earlier.
    pub(in crate::store) is_held: bool,
}

impl Queue {
    /// Its columns in a batch. Their names differ from those in the tables.
    pub(super) const COLUMNS: [&str; 3] = ["in_group", "of_handler", "at_priority"];

    /// The handler's jobs that have neither a group nor a priority. They need no wake-up.
    pub(in crate::store) fn plain(handler: &str) -> Queue {
        Queue {
            group: String::new(),
            handler: handler.to_owned(),
            priority: 0,
        }
    }

    pub(in crate::store) fn is_plain(&self) -> bool {
        self.group.is_empty() && self.priority == 0
    }

    /// Makes it the row's queue, with no new allocation.
    pub(in crate::store) fn set_to(&mut self, row: &Row) {
        self.group.clone_from(&row.definition.group);
        self.handler.clone_from(&row.definition.handler);
        self.priority = row.definition.priority;
    }

    pub(super) fn values(&self) -> [Value<'_>; 3] {
        [
            self.group.as_str().into(),
            self.handler.as_str().into(),
            self.priority.into(),
        ]
    }

    pub(super) fn read(cells: &mut Reader<'_>) -> Result<Queue> {
        Ok(Queue {
            group: cells.take()?,
            handler: cells.take()?,
            priority: cells.take()?,
        })
    }
}

/// Sums up the wake-ups of each queue in `source`, for `read_wakeups`.
fn merged(source: &str) -> String {
    format!(
        "SELECT group_name, handler, priority, min(wake_at), count(*) FILTER (WHERE held) > 0
         FROM {source} GROUP BY group_name, handler, priority"
    )
}

fn read_wakeups(rows: &[Cells]) -> Result<Vec<Wakeup>> {
    let read = |row: &Cells| {
        let mut cells = row.reader();
        Ok(Wakeup {
            queue: Queue::read(&mut cells)?,
            at: cells.take()?,
            is_held: cells.take()?,
        })
    };
    rows.iter().map(read).collect()
}

fn queue_of(row: &Row) -> (&str, &str, i64) {
    let definition = &row.definition;
    (&definition.group, &definition.handler, definition.priority)
}

impl Wakeup {
    /// The wake-ups that these writes call for. Each row is given with its old self.
    pub(super) fn for_writes(writes: &[(Option<&Row>, &Row)], now: Micros) -> Vec<Wakeup> {
        let mut earliest = BTreeMap::new();
        let mut wake = |row, at: Micros| {
            // A job with a time in the past must not move its group to the front of the line.
            let at = at.max(now);
            let first = earliest.entry(queue_of(row)).or_insert(at);
            *first = at.min(*first);
        };
        for &(old, new) in writes {
            let is_released =
                |old: &&Row| old.progress.lease.is_some() && new.progress.lease.is_none();
            let released = old.filter(is_released);
            // Its group has room for another job.
            if let Some(old) = released.filter(|old| !old.definition.group.is_empty()) {
                wake(old, now);
            }
            let is_covered = released.is_none()
                && old.is_some_and(|old| {
                    old.is_queued()
                        && queue_of(old) == queue_of(new)
                        && old.progress.due_at <= new.progress.due_at
                });
            if let Some(due) = new
                .progress
                .due_at
                .filter(|_| new.is_queued() && !is_covered)
            {
                wake(new, due);
            }
        }
        let wakeup = |((group, handler, priority), at): ((&str, &str, i64), Micros)| Wakeup {
            queue: Queue {
                group: group.to_owned(),
                handler: handler.to_owned(),
                priority,
            },
            at,
            is_held: false,
        };
        earliest.into_iter().map(wakeup).collect()
    }
}

impl Tx<'_> {
    pub(in crate::store) async fn add_wakeups(&mut self, wakeups: &[Wakeup]) -> Result<()> {
        let mut batch = Vec::with_capacity(wakeups.len() * 5);
        for wakeup in wakeups {
            batch.extend(wakeup.queue.values());
            batch.extend([Value::from(wakeup.at), wakeup.is_held.into()]);
        }
        let columns = ["group_name", "handler", "priority", "wake_at", "held"];
        let sql = format!(
            "INSERT INTO tickwheel.wakeups ({}) SELECT * FROM batch",
            columns.join(", ")
        );
        self.run_with(&columns, &batch, &sql).await.map(drop)
    }

    /// The first wake-up that each of these handlers has at each priority: the handler, the
    /// priority and the time.
    pub(in crate::store) async fn first_wakeups(
        &mut self,
        handlers: &[&str],
    ) -> Result<Vec<(String, i64, Micros)>> {
        let batch = Vec::from_iter(handlers.iter().map(|&handler| Value::from(handler)));
        // It steps from one priority to the next in the index, and reads nothing in between.
        let sql = "SELECT * FROM (
            WITH RECURSIVE levels (name, level) AS (
                SELECT wanted, (SELECT max(priority) FROM tickwheel.wakeups WHERE handler = wanted)
                FROM batch
                UNION ALL
                SELECT name, (
                    SELECT max(priority) FROM tickwheel.wakeups
                    WHERE handler = name AND priority < level
                ) FROM levels WHERE level IS NOT NULL
            )
            SELECT name, level, (
                SELECT min(wake_at) FROM tickwheel.wakeups WHERE handler = name AND priority = level
            ) FROM levels WHERE level IS NOT NULL
        ) AS firsts";
        let mut firsts = Vec::new();
        for row in self.run_with(&["wanted"], &batch, sql).await?.rows {
            let mut cells = row.reader();
            firsts.push((cells.take()?, cells.take()?, cells.take()?));
        }
        Ok(firsts)
    }

    /// The time and the group of the first `limit` wake-ups that have come for one handler and
    /// priority.
    pub(in crate::store) async fn due_wakeups(
        &mut self,
        handler: &str,
        priority: i64,
        limit: usize,
        now: Micros,
    ) -> Result<Vec<(Micros, String)>> {
        let sql = "SELECT wake_at, group_name FROM tickwheel.wakeups
                   WHERE handler = $1 AND priority = $2 AND wake_at <= $3
                   ORDER BY wake_at LIMIT $4";
        let values = [handler.into(), priority.into(), now.into(), limit.into()];
        let mut due = Vec::new();
        for row in self.run(sql, &values).await?.rows {
            let mut cells = row.reader();
            due.push((cells.take()?, cells.take()?));
        }
        Ok(due)
    }

    /// Deletes the wake-ups of these groups, whose locks it must hold, and returns one for each
    /// queue. A job that is committed meanwhile brings a wake-up that is not deleted.
    pub(in crate::store) async fn take_wakeups(&mut self, groups: &[&str]) -> Result<Vec<Wakeup>> {
        let batch = Vec::from_iter(groups.iter().map(|&group| Value::from(group)));
        let theirs = "tickwheel.wakeups WHERE group_name IN (SELECT wanted FROM batch)";
        if self.dialect().has_row_locks() {
            let sql = format!(
                ", taken AS (
                     DELETE FROM tickwheel.wakeups
                     WHERE ctid = ANY (ARRAY (SELECT ctid FROM {theirs} FOR UPDATE SKIP LOCKED))
                     RETURNING *
                 ) {}",
                merged("taken"),
            );
            return read_wakeups(&self.run_with(&["wanted"], &batch, &sql).await?.rows);
        }
        let taken = self.run_with(&["wanted"], &batch, &merged(theirs)).await?;
        let sql = format!("DELETE FROM {theirs}");
        self.run_with(&["wanted"], &batch, &sql).await?;
        read_wakeups(&taken.rows)
    }

    /// Wakes the queues that wait for the groups from `first` to `last`, whose locks it must hold.
    pub(in crate::store) async fn release_held(
        &mut self,
        first: &str,
        last: &str,
        now: Micros,
    ) -> Result<()> {
        let sql = "UPDATE tickwheel.wakeups SET wake_at = $3
                   WHERE group_name BETWEEN $1 AND $2 AND held AND wake_at > $3";
        let values = [first.into(), last.into(), now.into()];
        self.run(sql, &values).await.map(drop)
    }

    /// Reads up to `limit` wake-ups in the order of their groups, and returns one for each queue.
    pub(in crate::store) async fn wakeups_from(
        &mut self,
        group: &str,
        limit: usize,
    ) -> Result<Vec<Wakeup>> {
        let sql = merged(
            "(SELECT * FROM tickwheel.wakeups WHERE group_name >= $1 ORDER BY group_name LIMIT $2)
             AS page",
        );
        read_wakeups(&self.run(&sql, &[group.into(), limit.into()]).await?.rows)
    }

    /// Deletes the wake-ups of those of the queues that have no job.
    pub(in crate::store) async fn prune_wakeups(&mut self, queues: &[&Queue]) -> Result<()> {
        let batch = Vec::from_iter(queues.iter().flat_map(|queue| queue.values()));
        let address = self.dialect().address;
        let lock = self
            .dialect()
            .lock_free
            .replace("UPDATE", "UPDATE OF wakeup");
        // One statement, so that it sees a wake-up only together with the job that brought it.
        let sql = format!(
            "DELETE FROM tickwheel.wakeups WHERE {address} IN (
                 SELECT wakeup.{address} FROM batch CROSS JOIN tickwheel.wakeups AS wakeup
                 WHERE {IN_QUEUE}
                 AND NOT EXISTS (SELECT 1 FROM tickwheel.job_data WHERE {IN_QUEUE} AND {QUEUED})
                 {lock}
             )"
        );
        self.run_with(&Queue::COLUMNS, &batch, &sql).await.map(drop)
    }
}
