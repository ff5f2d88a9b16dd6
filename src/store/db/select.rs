//! Listing and counting jobs.

use super::columns::{read_row, select_list};
use super::filter::Search;
use super::jobs::read_names;
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::{Listing, StoredStatus};

/// Whether to read the jobs' arguments, which can be a MiB each.
#[derive(Clone, Copy)]
pub(in crate::store) enum Args {
    Read,
    Skip,
}

impl Tx<'_> {
    pub(in crate::store) async fn status(&mut self, name: &str) -> Result<Option<StoredStatus>> {
        let now = self.start_time();
        Ok(self.statuses(&[name], Args::Read, now).await?.pop())
    }

    /// Those of the jobs that exist, in the order of their names.
    pub(in crate::store) async fn statuses(
        &mut self,
        names: &[impl AsRef<str>],
        args: Args,
        now: Micros,
    ) -> Result<Vec<StoredStatus>> {
        let columns = match args {
            Args::Read => self.row_columns(),
            Args::Skip => select_list("'null'"),
        };
        let sql = format!(
            "SELECT {columns}, EXISTS (
                 SELECT 1 FROM tickwheel.workers
                 WHERE handler = job.handler AND alive_until > batch.now
             )
             FROM batch CROSS JOIN tickwheel.job_data AS job
             WHERE name = batch.wanted AND NOT removed"
        );
        let batch = (names.iter()).flat_map(|name| [Value::from(name.as_ref()), now.into()]);
        let batch = Vec::from_iter(batch);
        let rows = self.run_with(&["wanted", "now"], &batch, &sql).await?.rows;
        let read = |row: &Cells| {
            let mut cells = row.reader();
            Ok(StoredStatus::new(read_row(&mut cells)?, cells.take()?, now))
        };
        let mut statuses = Result::<Vec<_>>::from_iter(rows.iter().map(read))?;
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(statuses)
    }

    pub(in crate::store) async fn count(&mut self, search: &Search<'_>, cap: u64) -> Result<u64> {
        let sql = format!(
            "SELECT count(*) FROM ({} LIMIT $7) AS found",
            search.names(self)
        );
        let values = search.values(&[i64::try_from(cap).unwrap_or(i64::MAX).into()]);
        Ok(self.run(&sql, &values).await?.rows[0].first::<i64>()? as u64)
    }

    pub(in crate::store) async fn list(
        &mut self,
        search: Search<'_>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredStatus>> {
        let search = search.after(after);
        let names = match self.first_names_nearby(&search, limit).await? {
            Some(names) => names,
            None => self.first_names(&search, limit).await?,
        };
        self.statuses(&names, Args::Read, search.now()).await
    }

    /// A page and a count, from no more than `cap` matches.
    pub(in crate::store) async fn browse(
        &mut self,
        search: Search<'_>,
        after: Option<&str>,
        limit: usize,
        cap: usize,
    ) -> Result<Listing> {
        let sql = format!(
            "WITH found AS MATERIALIZED ({} LIMIT $7)
             SELECT NULL, count(*) FROM found UNION ALL SELECT name, -1 FROM (
                 SELECT name FROM found WHERE name > $8 ORDER BY name LIMIT $9
             ) AS page",
            search.names(self),
        );
        let values = [(cap + 1).into(), after.unwrap_or("").into(), limit.into()];
        let (mut names, mut total) = (Vec::new(), 0);
        for row in self.run(&sql, &search.values(&values)).await?.rows {
            let mut cells = row.reader();
            match cells.take()? {
                Some(name) => names.push(name),
                None => total = cells.take::<i64>()? as usize,
            }
        }
        let (search, mut is_sample) = (search.after(after), false);
        if total > cap {
            match self.first_names_nearby(&search, limit).await? {
                Some(first) => names = first,
                None => is_sample = true,
            }
        }
        Ok(Listing {
            jobs: self.statuses(&names, Args::Skip, search.now()).await?,
            total: total.min(cap) as u64,
            is_capped: total > cap,
            is_sample,
        })
    }

    /// The first matches, unless finding them means sorting all the others.
    async fn first_names_nearby(
        &mut self,
        search: &Search<'_>,
        limit: usize,
    ) -> Result<Option<Vec<String>>> {
        let end = match search.is_by_name() {
            true => None,
            false => self.end_of_short_walk(search).await?,
        };
        let is_whole = end.is_none();
        let names = self
            .first_names(&search.clone().walk_to(end), limit)
            .await?;
        Ok((is_whole || names.len() == limit).then_some(names))
    }

    async fn first_names(&mut self, search: &Search<'_>, limit: usize) -> Result<Vec<String>> {
        // The inner limit keeps PostgreSQL from choosing a walk through the names for their order.
        let fence = match !search.is_by_name() && self.dialect().has_row_locks() {
            true => "LIMIT ALL OFFSET 0",
            false => "",
        };
        let names = search.names(self);
        let sql = format!("SELECT name FROM ({names} {fence}) AS found ORDER BY name LIMIT $7");
        read_names(&self.run(&sql, &search.values(&[limit.into()])).await?.rows)
    }
}
