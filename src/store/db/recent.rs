//! The latest attempts over all jobs.
//!
//! They are in the history, by the time of their end, or else in the rows of finished one-shots,
//! by handler and then by that time. Each of those is a feed that can be read from its newest end.

use std::time::Duration;

use super::columns::INACTIVE;
use super::history::read_entry;
use super::{Cells, Tx, Value};
use crate::store::Activity;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::{Entry, count};

/// The history, or the finished one-shots of a handler.
pub(in crate::store) struct Feed(Option<String>);

impl Feed {
    /// A query for its attempts that ended after `$2`, newest first, with the columns of the
    /// history and no values. It takes the handler as `$1`.
    fn sql(&self, tx: &Tx<'_>) -> String {
        match self.0 {
            None => "SELECT job, entry, number, attempt, slot, coalesce(due_at, slot) AS due_at,
                         started_at, ended_at, outcome, error, NULL AS value
                     FROM tickwheel.history WHERE ended_at > $2 ORDER BY ended_at DESC"
                .to_owned(),
            Some(_) => format!(
                "SELECT name, entries, CAST(1 AS bigint), CAST(1 AS bigint), first_slot,
                     first_slot AS due_at, first_started_at AS started_at,
                     first_ended_at AS ended_at, 'succeeded' AS outcome, NULL, NULL
                 FROM {} WHERE {INACTIVE} AND handler = $1 AND finished_at > $2
                 AND first_slot IS NOT NULL AND first_ended_at > $2 AND NOT removed
                 ORDER BY finished_at DESC",
                tx.jobs_by("inactive"),
            ),
        }
    }

    fn values(&self, after: Micros, limit: usize) -> [Value<'_>; 3] {
        [self.0.as_deref().into(), after.into(), limit.into()]
    }
}

impl Tx<'_> {
    pub(in crate::store) async fn feeds(&mut self) -> Result<Vec<Feed>> {
        let handlers = self.inactive_handlers().await?.into_iter().map(Some);
        Ok([None].into_iter().chain(handlers).map(Feed).collect())
    }

    pub(in crate::store) async fn latest(
        &mut self,
        feed: &Feed,
        after: Micros,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let sql = format!("{} LIMIT $3", feed.sql(self));
        let rows = self.run(&sql, &feed.values(after, limit)).await?.rows;
        rows.iter().map(read_entry).collect()
    }

    /// Sums up the feed's latest `limit` attempts that ended from `start` on, by the number of
    /// whole `step`s from `start` to their end.
    pub(in crate::store) async fn sum_up(
        &mut self,
        feed: &Feed,
        start: Micros,
        step: Duration,
        limit: usize,
    ) -> Result<Vec<(u64, Activity)>> {
        let micros = |time: &str| self.dialect().micros.replace("{}", time);
        let sql = format!(
            "SELECT (ended - $4) / $5, count(*),
                 count(*) FILTER (WHERE outcome IN ('failed', 'panicked', 'timed_out')),
                 CAST(avg(late) AS bigint), max(late)
             FROM (
                 SELECT {} AS ended, outcome,
                     CASE WHEN started_at > due_at THEN {} - {} ELSE 0 END AS late
                 FROM ({} LIMIT $3) AS feed
             ) AS attempts GROUP BY 1",
            micros("ended_at"),
            micros("started_at"),
            micros("due_at"),
            feed.sql(self),
        );
        let after = start.before(Duration::from_micros(1));
        let step = [
            start.count().into(),
            (step.as_micros() as usize).max(1).into(),
        ];
        let values = [&feed.values(after, limit)[..], &step].concat();
        let read = |row: &Cells| {
            let mut cells = row.reader();
            let mut number = || cells.take().map(count);
            let place = number()?;
            let activity = Activity {
                attempts: number()?,
                failures: number()?,
                mean_late: Duration::from_micros(number()?),
                max_late: Duration::from_micros(number()?),
                is_partial: false,
            };
            Ok((place, activity))
        };
        self.run(&sql, &values)
            .await?
            .rows
            .iter()
            .map(read)
            .collect()
    }
}
