//! The counts behind a summary, and the settings of groups.

use super::columns::{INACTIVE, PARKED, QUEUED};
use super::filter::{RUNNING, UNQUEUED};
use super::jobs::read_names;
use super::queues::MAX_QUEUES;
use super::{Cells, Tx, Value};
use crate::Limits;
use crate::store::WorkerStatus;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::count;

/// How many jobs of one handler and group there are.
pub(in crate::store) struct Tally {
    pub(in crate::store) handler: String,
    pub(in crate::store) group: String,
    pub(in crate::store) jobs: u64,
}

/// Jobs that need attention. Each kind has an index that starts with the handler.
#[derive(Clone, Copy)]
pub(in crate::store) enum Trouble {
    Failed,
    Unreadable,
}

fn read_tally(row: &Cells) -> Result<Tally> {
    let mut cells = row.reader();
    Ok(Tally {
        handler: cells.take()?,
        group: cells.take()?,
        jobs: count(cells.take()?),
    })
}

impl Tx<'_> {
    /// The handlers that have jobs which are finished or disabled.
    pub(in crate::store) async fn inactive_handlers(&mut self) -> Result<Vec<String>> {
        self.distinct(("inactive", INACTIVE), "handler", "", MAX_QUEUES)
            .await
    }

    /// The attempts in progress, by the group whose limit they count against.
    pub(in crate::store) async fn count_running(&mut self, now: Micros) -> Result<Vec<Tally>> {
        let sql = format!(
            "SELECT handler, lease_group, count(*) FROM {}
             WHERE lease_group IS NOT NULL AND {RUNNING} GROUP BY handler, lease_group",
            self.jobs_by("leased"),
        );
        self.run(&sql, &[now.into()])
            .await?
            .rows
            .iter()
            .map(read_tally)
            .collect()
    }

    /// Counts about `budget` of such jobs in all. Also returns the handlers that have more.
    pub(in crate::store) async fn count_trouble(
        &mut self,
        trouble: Trouble,
        budget: usize,
    ) -> Result<(Vec<Tally>, Vec<String>)> {
        let index = match trouble {
            Trouble::Failed => ("failed", "failed_slot IS NOT NULL"),
            Trouble::Unreadable => ("parked", PARKED),
        };
        let sql = format!(
            "SELECT handler, group_name, count(*) FROM (
                 SELECT handler, group_name FROM {} WHERE {} AND handler = $1 AND NOT removed LIMIT $2
             ) AS found GROUP BY handler, group_name",
            self.jobs_by(index.0),
            index.1,
        );
        let (mut tallies, mut capped) = (Vec::new(), Vec::new());
        let handlers = self.distinct(index, "handler", "", MAX_QUEUES).await?;
        let cap = budget / handlers.len().max(1);
        for handler in handlers {
            let rows = self
                .run(&sql, &[handler.as_str().into(), cap.into()])
                .await?
                .rows;
            let own = Result::<Vec<_>>::from_iter(rows.iter().map(read_tally))?;
            if own.iter().map(|tally| tally.jobs).sum::<u64>() >= cap as u64 {
                capped.push(handler);
            }
            tallies.extend(own);
        }
        Ok((tallies, capped))
    }

    /// The first `limit` groups after `after` that have jobs, and perhaps more.
    pub(in crate::store) async fn groups_with_jobs(
        &mut self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let mut groups = Vec::new();
        for index in [("queued", QUEUED), ("unqueued", UNQUEUED)] {
            groups.extend(self.distinct(index, "group_name", after, limit).await?);
        }
        Ok(groups)
    }

    pub(in crate::store) async fn paused_groups_after(
        &mut self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let sql =
            "SELECT group_name FROM tickwheel.pauses WHERE group_name > $1 ORDER BY 1 LIMIT $2";
        read_names(&self.run(sql, &[after.into(), limit.into()]).await?.rows)
    }

    /// The first `limit` settings after `after` that are for one group, and all the patterns.
    pub(in crate::store) async fn limits_after(
        &mut self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Limits)>> {
        let select = "SELECT pattern, concurrency, rate_count, rate_micros FROM tickwheel.limits";
        let sql = format!(
            "{select} WHERE is_prefix UNION ALL SELECT * FROM (
                 {select} WHERE NOT is_prefix AND pattern > $1 ORDER BY 1 LIMIT $2
             ) AS named ORDER BY 1"
        );
        let read = |row: &Cells| {
            let mut cells = row.reader();
            Ok((cells.take()?, super::groups::read_limits(&mut cells)?))
        };
        let rows = self.run(&sql, &[after.into(), limit.into()]).await?.rows;
        rows.iter().map(read).collect()
    }

    pub(in crate::store) async fn workers(&mut self, now: Micros) -> Result<Vec<WorkerStatus>> {
        let sql = "SELECT worker, name, started_at, seen_at, concurrency, handler
                   FROM tickwheel.workers WHERE alive_until > $1 ORDER BY started_at, worker, handler";
        let mut workers = Vec::<WorkerStatus>::new();
        for row in self.run(sql, &[Value::from(now)]).await?.rows {
            let mut cells = row.reader();
            let worker = WorkerStatus {
                id: count(cells.take()?),
                name: cells.take()?,
                started_at: cells.take::<Micros>()?.timestamp(),
                seen_at: cells.take::<Micros>()?.timestamp(),
                concurrency: Some(cells.take()?).filter(|&n| n < i64::MAX).map(count),
                handlers: vec![cells.take()?],
            };
            match workers.last_mut().filter(|last| last.id == worker.id) {
                Some(last) => last.handlers.extend(worker.handlers),
                None => workers.push(worker),
            }
        }
        Ok(workers)
    }
}
