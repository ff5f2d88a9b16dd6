//! The table through which workers find the jobs that have a group or a priority.
//!
//! The jobs with one group, handler and priority form a queue. A queue that has a job always has a
//! wake-up no later than that job could start. Whoever writes a job adds a wake-up if need be, and
//! touches no other. A worker replaces all of a group's wake-ups with one for each queue when it
//! serves the group. So it never reads the jobs of a group that has to wait, however many they are.

use std::collections::BTreeMap;

use super::{Tx, Value};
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
        for Wakeup { queue, at, is_held } in wakeups {
            batch.extend([
                Value::from(queue.group.as_str()),
                queue.handler.as_str().into(),
                queue.priority.into(),
                (*at).into(),
                (*is_held).into(),
            ]);
        }
        let columns = ["group_name", "handler", "priority", "wake_at", "held"];
        let sql = "INSERT INTO tickwheel.wakeups SELECT * FROM batch";
        self.run_with(&columns, &batch, sql).await.map(drop)
    }
}
