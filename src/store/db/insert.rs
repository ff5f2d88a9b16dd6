//! The statement that adds jobs.

use super::Value;
use super::columns::NAMES;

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

    /// Inserts the rows whose names are free. `selected` and `rest` make a `SELECT` of `values`.
    pub(super) fn sql(&self, selected: &str, rest: &str) -> String {
        let (mut columns, mut selected) = (self.columns(), vec![selected]);
        for (&name, blank) in NAMES.iter().zip(self.blanks) {
            if let Some(blank) = blank.filter(|&blank| blank != "NULL") {
                columns.push(name);
                selected.push(blank);
            }
        }
        format!(
            "INSERT INTO tickwheel.job_data ({}) SELECT {} {rest} ON CONFLICT (name) DO NOTHING",
            columns.join(", "),
            selected.join(", "),
        )
    }
}
