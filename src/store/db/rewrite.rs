//! How a worker reads and writes many rows at once. These statements are most of its cost, so they
//! find rows by their addresses, and carry no column that they can do without.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use super::columns::{LONG_ARGS_BYTES, NAMES, read_row, select_list, values};
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::{Address, Row};

/// The columns in which jobs that have never been claimed can differ, but for `args`.
const OF_NEW_JOB: [&str; 12] = [
    "name",
    "revision",
    "id",
    "due_at",
    "next_slot",
    "planned_at",
    "handler",
    "group_name",
    "priority",
    "schedule",
    "options",
    "metadata",
];

/// The condition that all the other columns are those of a new job.
static IS_NEW: LazyLock<String> = LazyLock::new(|| {
    let blank = blank_row();
    let others = (NAMES.iter().zip(values(&blank)))
        .filter(|(name, _)| !OF_NEW_JOB.contains(name) && **name != "args");
    let conditions = others.map(|(name, value)| match value {
        Value::Bool(true) => (*name).to_owned(),
        Value::Bool(false) => format!("NOT {name}"),
        Value::Int(Some(number)) => format!("{name} = {number}"),
        _ => format!("{name} IS NULL"),
    });
    Vec::from_iter(conditions).join(" AND ")
});

fn blank_row() -> Row {
    Row {
        enabled: true,
        ..Row::default()
    }
}

/// What a write does about a row that another client has locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Locks {
    /// It refuses that row.
    Skip,
    /// It fails after a moment, with an error that `is_locked`. That costs less while none is.
    Fail,
}

fn short_args() -> String {
    format!("CASE WHEN octet_length(args) <= {LONG_ARGS_BYTES} THEN args END")
}

/// Reads what [`Tx::short_row`] selects.
pub(super) fn read_short_rows(rows: &[Cells]) -> Result<Vec<Row>> {
    let mut read = Vec::with_capacity(rows.len());
    for row in rows {
        let mut cells = row.reader();
        let mut row = read_row(&mut cells)?;
        row.address = cells.take()?;
        read.push(row);
    }
    Ok(read)
}

impl Tx<'_> {
    /// The select list for whole rows of `job` with their addresses. Long arguments are left empty.
    pub(super) fn short_row(&self) -> String {
        format!(
            "{}, job.{}",
            select_list(&short_args()),
            self.dialect().address
        )
    }

    /// Like [`short_row`](Tx::short_row), for rows that are likely to be new jobs. It has a third
    /// of the columns.
    pub(super) fn new_row(&self) -> String {
        let (columns, address) = (OF_NEW_JOB.join(", "), self.dialect().address);
        format!("job.{address}, {}, {columns}, {}", *IS_NEW, short_args())
    }

    /// Reads what [`new_row`](Tx::new_row) selects, and goes back for the rows that are not new.
    pub(super) async fn read_new_rows(&mut self, rows: Vec<Cells>) -> Result<Vec<Row>> {
        let (mut read, mut others) = (Vec::with_capacity(rows.len()), Vec::new());
        for found in rows {
            let (mut cells, mut row) = (found.reader(), blank_row());
            row.address = cells.take()?;
            if !cells.take::<bool>()? {
                others.push(Value::from(row.address));
                continue;
            }
            let (definition, progress) = (&mut row.definition, &mut row.progress);
            (row.name, row.revision, row.id) = (cells.take()?, cells.take()?, cells.take()?);
            (progress.due_at, progress.next_slot) = (cells.take()?, cells.take()?);
            (progress.planned_at, definition.handler) = (cells.take()?, cells.take()?);
            (definition.group, definition.priority) = (cells.take()?, cells.take()?);
            (definition.schedule, definition.options) = (cells.take()?, cells.take()?);
            (definition.metadata, definition.args) = (cells.take()?, cells.take()?);
            read.push(row);
        }
        let sql = format!(
            "SELECT {} FROM batch CROSS JOIN tickwheel.job_data AS job WHERE job.{} = batch.address",
            self.short_row(),
            self.dialect().address,
        );
        read.extend(read_short_rows(
            &self.run_with(&["address"], &others, &sql).await?.rows,
        )?);
        Ok(read)
    }

    /// Like [`update_jobs`](Tx::update_jobs), for rows that it has locked and knows the addresses
    /// of. Returns the new address of each that has moved, by its old one.
    pub(in crate::store) async fn rewrite_locked(
        &mut self,
        changes: &[(&Row, &Row)],
        revision: i64,
        now: Micros,
    ) -> Result<HashMap<Address, Address>> {
        let target = match self.dialect().has_row_locks() {
            true => "job.ctid = batch.address RETURNING batch.address, job.ctid",
            false => "job.rowid = batch.address",
        };
        let key = |old: &Row| [old.address.into()];
        let answer = self
            .update(changes, ["address"], key, target, revision)
            .await?;
        let mut moves = HashMap::with_capacity(answer.rows.len());
        for row in answer.rows {
            let mut cells = row.reader();
            moves.insert(cells.take()?, cells.take()?);
        }
        self.finish_update(changes, changes.len() as u64, revision, now)
            .await?;
        Ok(moves)
    }

    /// Like [`update_jobs`](Tx::update_jobs), but it also refuses a row that has left its address.
    pub(in crate::store) async fn rewrite(
        &mut self,
        changes: &[(&Row, &Row)],
        locks: Locks,
        revision: i64,
        now: Micros,
    ) -> Result<HashSet<String>> {
        let mut target = format!(
            "job.{} = batch.address AND job.id = batch.known_id AND job.revision = batch.known",
            self.dialect().address,
        );
        match locks {
            _ if !self.dialect().has_row_locks() => {}
            Locks::Skip => target = self.unless_locked(&target),
            Locks::Fail => self.run_script("SET LOCAL lock_timeout = 20").await?,
        }
        let key = |old: &Row| [old.address.into(), old.id.into(), old.revision.into()];
        let columns = ["address", "known_id", "known"];
        let written = self
            .update(changes, columns, key, &target, revision)
            .await?
            .changed;
        self.finish_update(changes, written, revision, now).await
    }

    /// Narrows a condition on `job` to the rows that nobody else has locked.
    pub(super) fn unless_locked(&self, condition: &str) -> String {
        match self.dialect().has_row_locks() {
            true => format!(
                "job.ctid = (
                     SELECT ctid FROM tickwheel.job_data AS job WHERE {condition}
                     FOR UPDATE SKIP LOCKED
                 )"
            ),
            false => condition.to_owned(),
        }
    }
}
