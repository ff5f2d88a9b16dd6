//! The statements that only clients need.

use std::collections::HashMap;
use std::time::Duration;

use super::columns::LONG_ARGS_BYTES;
use super::insert::{IF_FREE, Insert};
use super::jobs::read_names;
use super::{Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::Row;

/// The most names that one statement reads.
const PAGE: usize = 10_000;

/// How far a job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) struct JobStage {
    pub(in crate::store) id: i64,
    /// How many entries its history has ever had.
    entries: i64,
    pub(in crate::store) is_finished: bool,
}

impl Tx<'_> {
    /// Whether a new job needs nothing written but its own row.
    pub(in crate::store) fn is_one_row(row: &Row) -> bool {
        !row.is_queued() && row.definition.args.len() <= LONG_ARGS_BYTES
    }

    /// Inserts such a job with one statement, which needs no transaction around it. `false` if the
    /// name is taken, or if the store's clock is far from `assumed_time`.
    ///
    /// With a `lock_wait`, the statement is the store's own, and brings its settings with it.
    pub(in crate::store) async fn insert_one_row(
        &mut self,
        row: &Row,
        assumed_time: Micros,
        lock_wait: Option<Duration>,
    ) -> Result<bool> {
        let mut insert = Insert::of(std::iter::once(self.values_to_write(row, random())));
        let parameters = Vec::from_iter((1..=insert.values.len()).map(|n| format!("${n}")));
        let settings = lock_wait.map(self.dialect().inline_settings);
        let mut conditions = settings.unwrap_or_else(|| "true".to_owned());
        if self.follows_server_clock() {
            insert.values.push(assumed_time.into());
            let error = format!("clock_timestamp() - ${}", insert.values.len());
            conditions += &format!(" AND abs(date_part('epoch', {error})) < 0.25");
        }
        let sql = insert.sql(
            &parameters.join(", "),
            &format!("WHERE {conditions} {IF_FREE}"),
        );
        Ok(self.run(&sql, &insert.values).await?.changed == 1)
    }

    /// Waits for any other transaction that declares this set, and returns its members' names.
    pub(in crate::store) async fn lock_set(&mut self, set: &str) -> Result<Vec<String>> {
        if self.dialect().has_row_locks() {
            let sql = "SELECT pg_advisory_xact_lock(hashtext('tickwheel'), hashtext($1))";
            self.run(sql, &[set.into()]).await?;
        }
        let sql = "SELECT name FROM tickwheel.job_data
                   WHERE declared_set = $1 AND name > $2 ORDER BY name LIMIT $3";
        let mut names = Vec::<String>::new();
        loop {
            let after = names.last().map_or("", String::as_str);
            let page = self
                .run(sql, &[set.into(), after.into(), PAGE.into()])
                .await?;
            names.extend(read_names::<Vec<_>>(&page.rows)?);
            if page.rows.len() < PAGE {
                return Ok(names);
            }
        }
    }

    /// The stage of each of these jobs that exists.
    pub(in crate::store) async fn stages(
        &mut self,
        names: &[&str],
    ) -> Result<HashMap<String, JobStage>> {
        let now = self.start_time();
        let sql = "SELECT name, id, entries, due_at, lease_until FROM tickwheel.job_data
                   WHERE name IN (SELECT wanted FROM batch) AND NOT removed";
        let names = Vec::from_iter(names.iter().copied().map(Value::from));
        let mut stages = HashMap::new();
        for row in self.run_with(&["wanted"], &names, sql).await?.rows {
            let mut cells = row.reader();
            let (name, id, entries) = (cells.take()?, cells.take()?, cells.take()?);
            let [due_at, lease_until]: [Option<Micros>; 2] = [cells.take()?, cells.take()?];
            let is_finished = due_at.is_none() && lease_until.is_none_or(|until| until <= now);
            let stage = JobStage {
                id,
                entries,
                is_finished,
            };
            stages.insert(name, stage);
        }
        Ok(stages)
    }
}
