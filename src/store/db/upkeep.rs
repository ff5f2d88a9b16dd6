//! Which workers are running, and pruning.

use super::columns::INACTIVE;
use super::rewrite::read_short_rows;
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// What a worker says of itself.
pub(in crate::store) struct Announcement<'a> {
    pub(in crate::store) id: i64,
    pub(in crate::store) name: &'a str,
    pub(in crate::store) handlers: Vec<&'a str>,
    pub(in crate::store) concurrency: usize,
    pub(in crate::store) started_at: Micros,
    pub(in crate::store) alive_until: Micros,
}

impl Tx<'_> {
    /// Forgets `worker`, and all that have not been heard of in time.
    pub(in crate::store) async fn forget_workers(
        &mut self,
        worker: i64,
        now: Micros,
    ) -> Result<()> {
        let sql = format!(
            "DELETE FROM tickwheel.workers WHERE (handler, worker) IN (
                 SELECT handler, worker FROM tickwheel.workers
                 WHERE worker = $1 OR alive_until <= $2 {}
             )",
            self.dialect().lock_free,
        );
        self.run(&sql, &[worker.into(), now.into()]).await.map(drop)
    }

    pub(in crate::store) async fn announce(
        &mut self,
        worker: &Announcement<'_>,
        now: Micros,
    ) -> Result<()> {
        self.forget_workers(worker.id, now).await?;
        let mut batch = Vec::new();
        for &handler in &worker.handlers {
            batch.extend([
                Value::from(handler),
                worker.id.into(),
                worker.alive_until.into(),
                worker.name.into(),
                worker.started_at.into(),
                now.into(),
                worker.concurrency.into(),
            ]);
        }
        let columns = [
            "handler",
            "worker",
            "alive_until",
            "name",
            "started_at",
            "seen_at",
            "concurrency",
        ];
        let sql = format!(
            "INSERT INTO tickwheel.workers ({}) SELECT * FROM batch WHERE true
             ON CONFLICT DO NOTHING",
            columns.join(", "),
        );
        self.run_with(&columns, &batch, &sql).await.map(drop)
    }

    /// Deletes up to `limit` of the handler's jobs that had finished by `cutoff`, and returns how
    /// many.
    pub(in crate::store) async fn prune_finished(
        &mut self,
        handler: &str,
        cutoff: Micros,
        limit: usize,
        now: Micros,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data
             WHERE handler = $1 AND finished_at <= $2 AND {INACTIVE} AND declared_set IS NULL
             AND (lease_until IS NULL OR lease_until <= $4)
             ORDER BY finished_at LIMIT $3 {}",
            self.dialect().lock_free,
        );
        let values = [handler.into(), cutoff.into(), limit.into(), now.into()];
        let rows = self.run(&sql, &values).await?.rows;
        self.delete_all(&rows).await
    }

    /// When the first of the handler's jobs finished that is not yet due to be pruned.
    pub(in crate::store) async fn first_finished_after(
        &mut self,
        handler: &str,
        cutoff: Micros,
    ) -> Result<Option<Micros>> {
        let sql = format!(
            "SELECT min(finished_at) FROM tickwheel.job_data
             WHERE handler = $1 AND finished_at > $2 AND {INACTIVE}"
        );
        self.run(&sql, &[handler.into(), cutoff.into()]).await?.rows[0].first()
    }

    /// Deletes what is left of up to `limit` removed jobs whose runs are over.
    pub(in crate::store) async fn prune_removed(
        &mut self,
        limit: usize,
        now: Micros,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data
             WHERE removed AND (lease_until IS NULL OR lease_until <= $1) LIMIT $2 {}",
            self.dialect().lock_free,
        );
        let rows = self.run(&sql, &[now.into(), limit.into()]).await?.rows;
        self.delete_all(&rows).await
    }

    async fn delete_all(&mut self, rows: &[Cells]) -> Result<usize> {
        let names = Result::<Vec<String>>::from_iter(rows.iter().map(Cells::first))?;
        let names = Vec::from_iter(names.iter().map(String::as_str));
        self.delete_history(&names).await?;
        self.delete_jobs(&names).await?;
        Ok(names.len())
    }

    /// Forgets up to `limit` groups whose rate has made up for all their starts.
    pub(in crate::store) async fn prune_rates(
        &mut self,
        limit: usize,
        now: Micros,
    ) -> Result<usize> {
        let sql = format!(
            "DELETE FROM tickwheel.rates WHERE group_name IN (
                 SELECT group_name FROM tickwheel.rates WHERE paid_until <= $1 LIMIT $2 {}
             )",
            self.dialect().lock_free,
        );
        Ok(self.run(&sql, &[now.into(), limit.into()]).await?.changed as usize)
    }

    /// Locks up to `limit` jobs whose next run was worked out at `time` or later.
    pub(in crate::store) async fn lock_planned_from(
        &mut self,
        time: Micros,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data AS job WHERE planned_at >= $1 LIMIT $2 {}",
            self.short_row(),
            self.dialect().lock_free,
        );
        read_short_rows(&self.run(&sql, &[time.into(), limit.into()]).await?.rows)
    }
}
