//! The statements with which a worker finds jobs and keeps them.

use std::collections::HashSet;

use super::columns::{read_rows, select_list};
use super::jobs::read_names;
use super::{Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// The condition on a job that a worker with `handler` could claim, now or later.
fn claimable(handler: &str, now: &str) -> String {
    format!(
        "handler = {handler} AND enabled AND due_at IS NOT NULL
         AND (lease_until IS NULL OR lease_until <= {now})"
    )
}

impl Tx<'_> {
    /// Writes the progress of each row that nobody has written since it was read.
    pub(in crate::store) async fn put_progress(
        &mut self,
        rows: &[&Row],
        revision: i64,
        now: Micros,
    ) -> Result<HashSet<String>> {
        let names = Vec::from_iter(rows.iter().map(|row| row.name.as_str()));
        let stored = self.lock_jobs(&names).await?;
        let olds = Vec::from_iter(rows.iter().map(|&row| {
            let stored = stored
                .binary_search_by(|old| old.name.cmp(&row.name))
                .map(|at| &stored[at]);
            let progress = stored.map(|old| old.progress.clone()).unwrap_or_default();
            Row {
                progress,
                ..row.clone()
            }
        }));
        let changes = Vec::from_iter(olds.iter().zip(rows.iter().copied()));
        self.update_jobs(&changes, revision, now).await
    }

    /// When each of the handlers that has a job to claim has its first.
    pub(in crate::store) async fn first_due(
        &mut self,
        handlers: &[&str],
        now: Micros,
    ) -> Result<Vec<(Micros, String)>> {
        let values = Vec::from_iter(
            handlers
                .iter()
                .flat_map(|&handler| [handler.into(), now.into()]),
        );
        let sql = format!(
            "SELECT (SELECT due_at FROM tickwheel.job_data WHERE {} ORDER BY due_at LIMIT 1), wanted
             FROM batch",
            claimable("batch.wanted", "batch.now"),
        );
        let mut firsts = Vec::new();
        for row in self.run_with(&["wanted", "now"], &values, &sql).await?.rows {
            let mut cells = row.reader();
            if let Some(due) = cells.take()? {
                firsts.push((due, cells.take()?));
            }
        }
        Ok(firsts)
    }

    /// Locks the handler's earliest jobs that are due. Long arguments are left empty.
    pub(in crate::store) async fn lock_due(
        &mut self,
        handler: &str,
        now: Micros,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let sql = format!(
            "SELECT {}
             FROM tickwheel.job_data WHERE {} AND due_at <= $2 ORDER BY due_at LIMIT $3 {}",
            select_list("CASE WHEN octet_length(args) <= 2048 THEN args END"),
            claimable("$1", "$2"),
            self.dialect().lock_free,
        );
        let values = [handler.into(), now.into(), limit.into()];
        read_rows(&self.run(&sql, &values).await?.rows)
    }

    /// Extends each lease, given with its job's name, that nobody has taken. Returns their names.
    pub(in crate::store) async fn renew(
        &mut self,
        leases: &[(&str, i64)],
        until: Micros,
    ) -> Result<HashSet<String>> {
        let row = |&(name, lease)| {
            [
                Value::Text(Some(name)),
                Value::Int(Some(lease)),
                until.into(),
            ]
        };
        let values = Vec::from_iter(leases.iter().flat_map(row));
        let sql = "UPDATE tickwheel.job_data SET lease_until = batch.until FROM batch
                   WHERE name = batch.job AND lease = batch.held RETURNING name";
        let columns = ["job", "held", "until"];
        read_names(&self.run_with(&columns, &values, sql).await?.rows)
    }

    /// Which of these jobs, given by name and id, have been removed. A new one may have the name.
    pub(in crate::store) async fn removed_jobs(
        &mut self,
        jobs: &[(&str, i64)],
    ) -> Result<Vec<String>> {
        let values = Vec::from_iter(jobs.iter().flat_map(|&(name, id)| [name.into(), id.into()]));
        let sql = "SELECT job FROM batch
                   WHERE (SELECT id FROM tickwheel.job_data WHERE name = job AND NOT removed)
                   IS DISTINCT FROM wanted";
        read_names(&self.run_with(&["job", "wanted"], &values, sql).await?.rows)
    }
}
