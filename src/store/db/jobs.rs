//! Reading and writing whole jobs. Every write of a row goes through here, since it may also need
//! a wake-up, or a place for long arguments.

use std::collections::HashSet;

use super::columns::{ARGS, LONG_ARGS_BYTES, NAMES, REVISION, mark_differences, read_rows, values};
use super::insert::{IF_FREE, Insert};
use super::wakeups::Wakeup;
use super::{Answer, Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::Row;

pub(super) fn read_names<C: FromIterator<String>>(rows: &[Cells]) -> Result<C> {
    rows.iter().map(Cells::first).collect()
}

/// The positions in `NAMES` of the columns that differ in any of the pairs.
fn changed_columns(changes: &[(&Row, &Row)]) -> Vec<usize> {
    let mut differs = [false; NAMES.len()];
    for (old, new) in changes {
        mark_differences(old, new, &mut differs);
    }
    Vec::from_iter((REVISION + 1..NAMES.len()).filter(|&index| differs[index]))
}

impl Tx<'_> {
    /// Locks those of the jobs that exist, in the order of their names.
    pub(in crate::store) async fn lock_jobs(&mut self, names: &[&str]) -> Result<Vec<Row>> {
        let mut names = names.to_vec();
        names.sort_unstable();
        let names = Vec::from_iter(names.into_iter().map(Value::from));
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data WHERE name IN (SELECT wanted FROM batch)
             ORDER BY name {}",
            self.row_columns(),
            self.dialect().lock,
        );
        read_rows(&self.run_with(&["wanted"], &names, &sql).await?.rows)
    }

    /// Inserts the rows whose names are free, and returns the other names.
    pub(in crate::store) async fn insert_jobs(
        &mut self,
        rows: &[&Row],
        now: Micros,
    ) -> Result<HashSet<String>> {
        let revision = random();
        let insert = Insert::of(rows.iter().map(|row| self.values_to_write(row, revision)));
        let rest = match self.can_insert_unchecked(rows).await? {
            true => "FROM batch".to_owned(),
            false => format!("FROM batch WHERE true {IF_FREE}"),
        };
        let (columns, sql) = (insert.columns(), insert.sql("*", &rest));
        let written = self.run_with(&columns, &insert.values, &sql).await?.changed;
        let taken = self.not_written(rows, revision, written).await?;

        let inserted = rows.iter().filter(|row| !taken.contains(&row.name));
        let inserted = Vec::from_iter(inserted.map(|&row| (None, row)));
        self.follow_writes(&inserted, now).await?;
        Ok(taken)
    }

    /// Turns each old row into the new one, stamped with `revision`, unless it has been written
    /// since it was read. Returns the names of those that have.
    pub(in crate::store) async fn update_jobs<'r>(
        &mut self,
        changes: &[(&'r Row, &'r Row)],
        revision: i64,
        now: Micros,
    ) -> Result<HashSet<String>> {
        let key = |old: &'r Row| [old.name.as_str().into(), old.revision.into()];
        let target = "job.name = batch.wanted AND job.revision = batch.known";
        let answer = self.update(changes, ["wanted", "known"], key, target, revision);
        let written = answer.await?.changed;
        self.finish_update(changes, written, revision, now).await
    }

    /// Writes the columns that differ. `target` follows `WHERE`, and finds each row by its `key`,
    /// whose columns in `batch` are `key_columns`.
    pub(super) async fn update<'r, const N: usize>(
        &mut self,
        changes: &[(&'r Row, &'r Row)],
        key_columns: [&str; N],
        key: impl Fn(&'r Row) -> [Value<'r>; N],
        target: &str,
        revision: i64,
    ) -> Result<Answer> {
        let written = [&[REVISION], &changed_columns(changes)[..]].concat();
        let mut batch = Vec::with_capacity(changes.len() * (written.len() + N));
        for (old, new) in changes {
            let values = self.values_to_write(new, revision);
            batch.extend(key(old));
            batch.extend(written.iter().map(|&index| values[index]));
        }
        let written = Vec::from_iter(written.iter().map(|&index| NAMES[index]));
        let assign = |column| format!("{column} = batch.{column}");
        let sql = format!(
            "UPDATE tickwheel.job_data AS job SET {} FROM batch WHERE {target}",
            Vec::from_iter(written.iter().map(assign)).join(", "),
        );
        let columns = [&key_columns[..], &written[..]].concat();
        self.run_with(&columns, &batch, &sql).await
    }

    /// Follows an [`update`](Tx::update) of `written` rows, and returns the names of the others.
    pub(super) async fn finish_update(
        &mut self,
        changes: &[(&Row, &Row)],
        written: u64,
        revision: i64,
        now: Micros,
    ) -> Result<HashSet<String>> {
        let rows = Vec::from_iter(changes.iter().map(|&(_, new)| new));
        let refused = self.not_written(&rows, revision, written).await?;
        let updated = (changes.iter()).filter(|(_, new)| !refused.contains(&new.name));
        let updated = Vec::from_iter(updated.map(|&(old, new)| (Some(old), new)));
        self.follow_writes(&updated, now).await?;
        Ok(refused)
    }

    pub(super) fn values_to_write<'a>(
        &self,
        row: &'a Row,
        revision: i64,
    ) -> [Value<'a>; NAMES.len()] {
        let mut values = values(row);
        values[REVISION] = revision.into();
        if self.has_args_apart(row) {
            values[ARGS] = Value::Text(None);
        }
        values
    }

    fn has_args_apart(&self, row: &Row) -> bool {
        row.definition.args.len() > LONG_ARGS_BYTES && self.keeps_long_args_apart()
    }

    /// The names of the `rows` that a statement has not stamped with `revision`.
    async fn not_written(
        &mut self,
        rows: &[&Row],
        revision: i64,
        written: u64,
    ) -> Result<HashSet<String>> {
        if written == rows.len() as u64 {
            return Ok(HashSet::new());
        } else if written == 0 {
            return Ok(rows.iter().map(|row| row.name.clone()).collect());
        }
        let batch = (rows.iter()).flat_map(|row| [row.name.as_str().into(), revision.into()]);
        let batch = Vec::from_iter(batch);
        let sql = "SELECT wanted FROM batch
                   WHERE (SELECT revision FROM tickwheel.job_data WHERE name = wanted)
                   IS DISTINCT FROM stamp";
        read_names(&self.run_with(&["wanted", "stamp"], &batch, sql).await?.rows)
    }

    /// Brings the other tables in line with rows that were written, each given with its old self.
    async fn follow_writes(&mut self, writes: &[(Option<&Row>, &Row)], now: Micros) -> Result<()> {
        let (mut long_args, mut shortened) = (Vec::new(), Vec::new());
        for &(old, new) in writes {
            let (name, args) = (new.name.as_str(), new.definition.args.as_str());
            if !self.has_args_apart(new) {
                let was_long = old.is_some_and(|old| self.has_args_apart(old));
                shortened.extend(was_long.then_some(Value::from(name)));
            } else if old.is_none_or(|old| old.definition.args != args) {
                long_args.extend([Value::from(name), args.into()]);
            }
        }
        let sql = "REPLACE INTO tickwheel.long_args (job, json) SELECT * FROM batch";
        self.run_with(&["job", "json"], &long_args, sql).await?;
        let sql = "DELETE FROM tickwheel.long_args WHERE job IN (SELECT name FROM batch)";
        self.run_with(&["name"], &shortened, sql).await?;

        self.add_wakeups(&Wakeup::for_writes(writes, now)).await
    }

    pub(in crate::store) async fn delete_jobs(&mut self, names: &[&str]) -> Result<()> {
        let names = Vec::from_iter(names.iter().map(|&name| name.into()));
        let sql = "DELETE FROM tickwheel.job_data WHERE name IN (SELECT wanted FROM batch)";
        self.run_with(&["wanted"], &names, sql).await.map(drop)
    }
}
