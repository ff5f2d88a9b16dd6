//! The table of attempts that have ended.

use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::row::{Ending, Entry};
use crate::store::status::{outcome_name, outcome_named};

const COLUMNS: [&str; 11] = [
    "job",
    "entry",
    "number",
    "attempt",
    "slot",
    "due_at",
    "started_at",
    "ended_at",
    "outcome",
    "error",
    "value",
];

fn values(entry: &Entry) -> [Value<'_>; COLUMNS.len()] {
    let ending = &entry.ending;
    [
        entry.job.as_str().into(),
        entry.position.into(),
        entry.number.into(),
        entry.attempt.into(),
        entry.slot.into(),
        entry.due_at.into(),
        ending.started_at.into(),
        ending.ended_at.into(),
        outcome_name(&ending.outcome).into(),
        ending.error().into(),
        ending.value.as_deref().into(),
    ]
}

pub(super) fn read_entry(row: &Cells) -> Result<Entry> {
    let mut cells = row.reader();
    Ok(Entry {
        job: cells.take()?,
        position: cells.take()?,
        number: cells.take()?,
        attempt: cells.take()?,
        slot: cells.take()?,
        due_at: cells.take()?,
        ending: {
            let (started_at, ended_at) = (cells.take()?, cells.take()?);
            let (outcome, note): (String, Option<String>) = (cells.take()?, cells.take()?);
            Ending {
                started_at,
                ended_at,
                outcome: outcome_named(&outcome, note.as_deref().unwrap_or_default()),
                note,
                value: cells.take()?,
            }
        },
    })
}

impl Tx<'_> {
    /// Adds the entries, and leaves each of their jobs its latest `keep`.
    pub(in crate::store) async fn add_history(
        &mut self,
        entries: &[Entry],
        keep: i64,
    ) -> Result<()> {
        let rows = Vec::from_iter(entries.iter().flat_map(values));
        // Plain SQL can make two entries clash, which must not fail the batch for good.
        let sql = format!(
            "INSERT INTO tickwheel.history ({}) SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING",
            COLUMNS.join(", ")
        );
        self.run_with(&COLUMNS, &rows, &sql).await?;

        let full = entries.iter().filter(|entry| entry.position > keep);
        let cuts =
            full.flat_map(|entry| [entry.job.as_str().into(), (entry.position - keep).into()]);
        let cuts = Vec::from_iter(cuts);
        let sql = format!(
            "DELETE FROM tickwheel.history WHERE (job, entry) IN (
                 SELECT job, entry FROM batch CROSS JOIN tickwheel.history
                 WHERE job = batch.name AND entry <= batch.cut {}
             )",
            self.dialect().lock_free,
        );
        self.run_with(&["name", "cut"], &cuts, &sql).await.map(drop)
    }

    pub(in crate::store) async fn history(
        &mut self,
        job: &str,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let sql = format!(
            "SELECT {} FROM tickwheel.runs WHERE job = $1 ORDER BY entry DESC LIMIT $2",
            COLUMNS.join(", ")
        );
        let rows = self.run(&sql, &[job.into(), limit.into()]).await?.rows;
        rows.iter().map(read_entry).collect()
    }

    pub(in crate::store) async fn delete_history(&mut self, jobs: &[&str]) -> Result<()> {
        let jobs = Vec::from_iter(jobs.iter().map(|&job| job.into()));
        let sql = "DELETE FROM tickwheel.history WHERE job IN (SELECT name FROM batch)";
        self.run_with(&["name"], &jobs, sql).await.map(drop)
    }
}
