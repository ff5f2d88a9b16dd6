//! The statement that adds jobs.

use super::columns::NAMES;
use super::{Batch, Tx, Value};
use crate::store::error::Result;
use crate::store::row::Row;

/// Ends an insert that passes over the names that are taken.
pub(super) const IF_FREE: &str = "ON CONFLICT (name) DO NOTHING";

/// New rows, without the columns that are blank in all of them.
///
/// Most of a new job's columns are, and each parameter costs time to send, bind and plan.
pub(super) struct Insert<'a> {
    /// The rows, one after another, with the columns that are not blank.
    pub(super) values: Vec<Value<'a>>,
    /// For each of `NAMES`, its SQL if it is blank.
    blanks: [Option<&'static str>; NAMES.len()],
}

fn blank(value: Value<'_>) -> Option<&'static str> {
    match value {
        Value::Int(None) | Value::Time(None) | Value::Text(None) => Some("NULL"),
        Value::Int(Some(0)) => Some("0"),
        Value::Bool(false) => Some("false"),
        _ => None,
    }
}

impl<'a> Insert<'a> {
    pub(super) fn of(rows: impl Iterator<Item = [Value<'a>; NAMES.len()]> + Clone) -> Insert<'a> {
        let first = rows.clone().next();
        let mut blanks = first.map_or([None; NAMES.len()], |row| row.map(blank));
        if let Some(first) = first {
            for row in rows.clone().skip(1) {
                for (index, blank) in blanks.iter_mut().enumerate() {
                    *blank = blank.filter(|_| row[index] == first[index]);
                }
            }
        }
        let sent = Vec::from_iter((0..NAMES.len()).filter(|&index| blanks[index].is_none()));
        let mut values = Vec::with_capacity(rows.size_hint().0 * sent.len());
        for row in rows {
            values.extend(sent.iter().map(|&index| row[index]));
        }
        Insert { values, blanks }
    }

    /// The columns of `values`.
    pub(super) fn columns(&self) -> Vec<&'static str> {
        let all = NAMES.iter().zip(&self.blanks);
        Vec::from_iter(all.filter_map(|(&name, blank)| blank.is_none().then_some(name)))
    }

    /// The statement, in which `selected` and `rest` make a `SELECT` of `values`.
    pub(super) fn sql(&self, selected: &str, rest: &str) -> String {
        let (mut columns, mut selected) = (self.columns(), vec![selected]);
        for (&name, blank) in NAMES.iter().zip(self.blanks) {
            if let Some(blank) = blank.filter(|&blank| blank != "NULL") {
                columns.push(name);
                selected.push(blank);
            }
        }
        format!(
            "INSERT INTO tickwheel.job_data ({}) SELECT {} {rest}",
            columns.join(", "),
            selected.join(", "),
        )
    }
}

impl Tx<'_> {
    /// Whether these rows can do without [`IF_FREE`], which takes over a quarter of PostgreSQL's
    /// time for an insert. New names are often neighbours, and then one look shows that all are free.
    pub(super) async fn can_insert_unchecked(&mut self, rows: &[&Row]) -> Result<bool> {
        if !(self.may_lose_races && self.dialect().has_row_locks() && rows.len() >= Batch::LARGE) {
            return Ok(false);
        }
        let names = rows.iter().map(|row| row.name.as_str());
        let range = [names.clone().min().into(), names.max().into()];
        let sql = "SELECT 1 FROM tickwheel.job_data WHERE name BETWEEN $1 AND $2 LIMIT 1";
        Ok(self.run(sql, &range).await?.rows.is_empty())
    }
}
