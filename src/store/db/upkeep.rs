//! Which workers are running, and pruning.

use super::columns::INACTIVE;
use super::{Cells, Tx};
use crate::store::error::Result;
use crate::store::micros::Micros;

impl Tx<'_> {
    /// Says that `worker` has these handlers until `until`, and forgets workers that are gone.
    pub(in crate::store) async fn announce(
        &mut self,
        worker: i64,
        handlers: &[&str],
        now: Micros,
        until: Micros,
    ) -> Result<()> {
        let sql = format!(
            "DELETE FROM tickwheel.workers WHERE (handler, worker) IN (
                 SELECT handler, worker FROM tickwheel.workers
                 WHERE worker = $1 OR alive_until <= $2 {}
             )",
            self.dialect().lock_free,
        );
        self.run(&sql, &[worker.into(), now.into()]).await?;
        let rows = handlers
            .iter()
            .flat_map(|&name| [name.into(), worker.into(), until.into()]);
        let rows = Vec::from_iter(rows);
        let sql =
            "INSERT INTO tickwheel.workers SELECT *, '', alive_until, alive_until, 0 FROM batch";
        let columns = ["handler", "worker", "alive_until"];
        self.run_with(&columns, &rows, sql).await.map(drop)
    }

    /// Deletes up to `limit` of the handler's one-shots that had finished by `cutoff`, and returns
    /// how many.
    pub(in crate::store) async fn prune_finished(
        &mut self,
        handler: &str,
        cutoff: Micros,
        limit: usize,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data
             WHERE handler = $1 AND finished_at <= $2 AND lease IS NULL
             AND declared_set IS NULL AND {INACTIVE}
             ORDER BY finished_at LIMIT $3 {}",
            self.dialect().lock_free,
        );
        let rows = self
            .run(&sql, &[handler.into(), cutoff.into(), limit.into()])
            .await?
            .rows;
        self.delete_all(&rows).await
    }

    /// Deletes what is left of removed jobs whose runs are over.
    pub(in crate::store) async fn prune_removed(&mut self, now: Micros) -> Result<()> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data
             WHERE removed AND (lease_until IS NULL OR lease_until <= $1) {}",
            self.dialect().lock_free,
        );
        let rows = self.run(&sql, &[now.into()]).await?.rows;
        self.delete_all(&rows).await.map(drop)
    }

    async fn delete_all(&mut self, rows: &[Cells]) -> Result<usize> {
        let names = Result::<Vec<String>>::from_iter(rows.iter().map(Cells::first))?;
        let names = Vec::from_iter(names.iter().map(String::as_str));
        self.delete_history(&names).await?;
        self.delete_jobs(&names).await?;
        Ok(names.len())
    }
}
