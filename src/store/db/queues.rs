//! Looking at each queue of jobs without reading all its jobs.
//!
//! A queue is one stretch of an index, in the order in which its jobs are due. So its first job
//! takes one lookup, and so does the step to the next queue.

use super::columns::{PLAIN, QUEUED};
use super::filter::RUNNING;
use super::jobs::read_names;
use super::wakeups::Queue;
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;

/// The most queues that one walk finds.
pub(in crate::store) const MAX_QUEUES: usize = 1_000;

/// A queue, and when its first job is due.
#[derive(Clone, Debug)]
pub(in crate::store) struct Head {
    pub(in crate::store) queue: Queue,
    pub(in crate::store) due_at: Micros,
}

/// The jobs of a queue that are due after one time and by another.
pub(in crate::store) struct Stretch<'a> {
    pub(in crate::store) queue: &'a Queue,
    pub(in crate::store) after: Micros,
    pub(in crate::store) by: Micros,
}

/// Which queues of groups and priorities a walk finds.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Walk<'a> {
    /// Only those of this group, that one, and the groups between.
    pub(in crate::store) groups: Option<(&'a str, &'a str)>,
    /// Only those with a job that is due by then. The walk reads the index entries of the others.
    pub(in crate::store) due_by: Option<Micros>,
}

fn read_head(row: &Cells) -> Result<Head> {
    let mut cells = row.reader();
    let queue = Queue {
        group: cells.take()?,
        handler: cells.take()?,
        priority: cells.take()?,
    };
    let due_at = cells.take()?;
    Ok(Head { queue, due_at })
}

fn is_plain(queue: &Queue) -> bool {
    queue.group.is_empty() && queue.priority == 0
}

impl Tx<'_> {
    /// The values of the first `column` of an index, in order, from after `after`.
    pub(super) async fn distinct(
        &mut self,
        (index, condition): (&str, &str),
        column: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let jobs = self.jobs_by(index);
        let next = |last| {
            format!(
                "SELECT {column} FROM {jobs} WHERE {condition} AND {column} > {last} ORDER BY 1 LIMIT 1"
            )
        };
        let sql = format!(
            "WITH RECURSIVE walk (found) AS (
                 SELECT ({}) UNION ALL SELECT ({}) FROM walk WHERE found IS NOT NULL
             )
             SELECT found FROM walk WHERE found IS NOT NULL LIMIT $2",
            next("$1"),
            next("walk.found"),
        );
        read_names(&self.run(&sql, &[after.into(), limit.into()]).await?.rows)
    }

    /// The queues of the jobs with no group or priority: one for each handler.
    pub(in crate::store) async fn plain_heads(&mut self) -> Result<Vec<Head>> {
        let first = |more| format!("{PLAIN} {more} ORDER BY handler, due_at");
        let steps = [first(""), first("AND handler > last.handler")];
        self.walk("plain", steps, &[]).await
    }

    /// The queues of the other jobs.
    pub(in crate::store) async fn queued_heads(&mut self, walk: Walk<'_>) -> Result<Vec<Head>> {
        let (first, last) = walk.groups.unzip();
        let step = |start| {
            let end = last.map_or("", |_| "AND group_name <= $2");
            let due = walk.due_by.map_or("", |_| "AND due_at <= $3");
            format!(
                "{QUEUED} AND {start} {end} {due} ORDER BY group_name, handler, priority, due_at"
            )
        };
        // With `>`, or with a bare column for the handler, SQLite would seek by the group alone and
        // read through all the jobs of the last queue.
        let next = "(group_name, handler, priority) >= \
                    (last.group_name, last.handler || '', last.priority + 1)";
        let values = [first.unwrap_or("").into(), last.into(), walk.due_by.into()];
        self.walk("queued", [step("group_name >= $1"), step(next)], &values)
            .await
    }

    /// Goes from the first job of one queue to that of the next.
    async fn walk(
        &mut self,
        index: &str,
        [first, next]: [String; 2],
        values: &[Value<'_>],
    ) -> Result<Vec<Head>> {
        let jobs = self.jobs_by(index);
        let sql = format!(
            "WITH RECURSIVE walk (group_name, handler, priority, due_at) AS (
                 SELECT group_name, handler, priority, due_at FROM tickwheel.job_data
                 WHERE name = (SELECT name FROM {jobs} WHERE {first} LIMIT 1)
                 UNION ALL
                 SELECT job.group_name, job.handler, job.priority, job.due_at
                 FROM walk AS last CROSS JOIN tickwheel.job_data AS job
                 WHERE job.name = (SELECT name FROM {jobs} WHERE {next} LIMIT 1)
             )
             SELECT * FROM walk LIMIT {MAX_QUEUES}"
        );
        self.run(&sql, values)
            .await?
            .rows
            .iter()
            .map(read_head)
            .collect()
    }

    /// For each stretch, how many of its first `cap` jobs there are and when the first is due.
    /// Jobs that are running at the stretch's end do not count.
    pub(in crate::store) async fn count_stretches(
        &mut self,
        stretches: &[Stretch<'_>],
        cap: usize,
    ) -> Result<Vec<(u64, Option<Micros>)>> {
        let waiting = format!("NOT {}", RUNNING.replace("$1", "batch.until"));
        let sql = |jobs: &str| {
            let first = format!("SELECT due_at FROM {jobs} AND {waiting} ORDER BY due_at LIMIT");
            format!(
                "SELECT place, (SELECT count(*) FROM ({first} {cap}) AS found), ({first} 1) FROM batch"
            )
        };
        let mut counts = vec![(0, None); stretches.len()];
        for row in self.over_stretches(stretches, sql).await? {
            let mut cells = row.reader();
            let place = cells.take::<i64>()? as usize;
            counts[place] = (cells.take::<i64>()? as u64, cells.take()?);
        }
        Ok(counts)
    }

    /// The first `limit` jobs of each stretch, each with its stretch's place and its time.
    pub(in crate::store) async fn first_of_stretches(
        &mut self,
        stretches: &[Stretch<'_>],
        limit: usize,
    ) -> Result<Vec<(usize, String, Micros)>> {
        let is_postgres = self.dialect().has_row_locks();
        let sql = |jobs: &str| {
            let first = format!("SELECT name FROM {jobs} ORDER BY due_at LIMIT {limit}");
            // PostgreSQL would test each job against `IN`, rather than look the names up.
            let is_first = match is_postgres {
                true => format!("= ANY (ARRAY({first}))"),
                false => format!("IN ({first})"),
            };
            format!(
                "SELECT place, job.name, job.due_at FROM batch CROSS JOIN tickwheel.job_data AS job
                 WHERE job.name {is_first}"
            )
        };
        let read = |row: &Cells| {
            let mut cells = row.reader();
            Ok((cells.take::<i64>()? as usize, cells.take()?, cells.take()?))
        };
        self.over_stretches(stretches, sql)
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// Runs a query over a batch of stretches. `sql` is given the table and the condition that
    /// find the jobs of one.
    async fn over_stretches(
        &mut self,
        stretches: &[Stretch<'_>],
        sql: impl Fn(&str) -> String,
    ) -> Result<Vec<Cells>> {
        let columns = [
            "place",
            "of_group",
            "of_handler",
            "of_priority",
            "since",
            "until",
        ];
        let queued = format!("{QUEUED} AND group_name = of_group AND priority = of_priority");
        let mut rows = Vec::new();
        for (index, condition) in [("plain", PLAIN), ("queued", &queued)] {
            let mut batch = Vec::new();
            for (place, Stretch { queue, after, by }) in stretches.iter().enumerate() {
                if is_plain(queue) == (index == "plain") {
                    let (group, handler) = (queue.group.as_str(), queue.handler.as_str());
                    batch.extend([Value::from(place), group.into(), handler.into()]);
                    batch.extend([Value::from(queue.priority), (*after).into(), (*by).into()]);
                }
            }
            let jobs = format!(
                "{} WHERE {condition} AND handler = of_handler AND due_at > since AND due_at <= until",
                self.jobs_by(index),
            );
            rows.extend(self.run_with(&columns, &batch, &sql(&jobs)).await?.rows);
        }
        Ok(rows)
    }
}

impl Head {
    /// All the queue's jobs that are due by `time`.
    pub(in crate::store) fn until(&self, time: Micros) -> Stretch<'_> {
        Stretch {
            queue: &self.queue,
            after: self.due_at.before(std::time::Duration::from_micros(1)),
            by: time,
        }
    }
}
