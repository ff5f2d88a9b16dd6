//! Changing all the jobs of a selection.
//!
//! `Row` decides what each edit does. For most jobs that is only to set a flag or to delete the
//! row, which one statement does several times faster than reading and writing each.

use super::columns::{QUEUED, read_rows, select_list};
use super::filter::Search;
use super::jobs::read_names;
use super::{Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::Row;

/// Nobody is running the job.
const FREE: &str = "(lease_until IS NULL OR lease_until <= $1)";

/// A pause or its end leaves the job's slots as they are.
const HAS_NOTHING_TO_SKIP: &str = "problem IS NULL AND NOT retired AND carried_slot IS NULL
    AND (planned_at IS NULL OR planned_at <= $1) AND (next_slot > $1 OR schedule LIKE 'once %')";

/// A one-shot's only attempt is kept in its row.
const HAS_NO_HISTORY: &str = "(entries = 0 OR entries = 1 AND first_slot IS NOT NULL)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum BulkEdit {
    SetEnabled(bool),
    Retry,
    Remove,
}

impl BulkEdit {
    /// The condition on the jobs that it may change.
    fn applies(self) -> &'static str {
        match self {
            BulkEdit::SetEnabled(true) => "NOT enabled",
            BulkEdit::SetEnabled(false) => "enabled",
            BulkEdit::Retry => "(failed_slot IS NOT NULL OR run_slot IS NOT NULL)",
            BulkEdit::Remove => "true",
        }
    }
}

impl Tx<'_> {
    /// The condition on the jobs that are selected and that `edit` may change. It is repeated
    /// outside the subquery, so that PostgreSQL checks it again for a row that it had to wait for.
    fn affected(&self, search: &Search<'_>, edit: BulkEdit) -> String {
        let matches = format!("{} AND {}", search.matches(self), edit.applies());
        match search.is_by_name() {
            true => matches,
            false => format!("name IN ({}) AND ({matches}) IS TRUE", search.names(self)),
        }
    }

    /// Edits the jobs for which `Row` has nothing to decide, and returns how many they were.
    pub(in crate::store) async fn edit_simple_jobs(
        &mut self,
        search: &Search<'_>,
        edit: BulkEdit,
    ) -> Result<u64> {
        let affected = format!("{} AND {FREE}", self.affected(search, edit));
        match edit {
            BulkEdit::SetEnabled(enabled) => {
                let affected = format!("{affected} AND {HAS_NOTHING_TO_SKIP}");
                self.set_enabled_where(search, &affected, enabled).await
            }
            BulkEdit::Remove => self.delete_where(search, &affected).await,
            BulkEdit::Retry => Ok(0),
        }
    }

    async fn set_enabled_where(
        &mut self,
        search: &Search<'_>,
        condition: &str,
        enabled: bool,
    ) -> Result<u64> {
        let values = search.values(&[enabled.into(), random().into()]);
        let sql =
            format!("UPDATE tickwheel.job_data SET enabled = $7, revision = $8 WHERE {condition}");
        let changed = self.run(&sql, &values).await?.changed;
        if enabled && changed > 0 {
            let sql = format!(
                "INSERT INTO tickwheel.wakeups
                 SELECT group_name, handler, priority,
                     CASE WHEN min(due_at) > $1 THEN min(due_at) ELSE $1 END, false
                 FROM tickwheel.job_data WHERE {} AND {QUEUED} AND revision = $8
                 GROUP BY group_name, handler, priority",
                search.matches_in_any_state(self),
            );
            self.run(&sql, &values).await?;
        }
        Ok(changed)
    }

    async fn delete_where(&mut self, search: &Search<'_>, condition: &str) -> Result<u64> {
        let values = search.values(&[]);
        let sql = format!("DELETE FROM tickwheel.job_data WHERE {condition}");
        let simple = format!("{sql} AND {HAS_NO_HISTORY}");
        let deleted = self.run(&simple, &values).await?.changed;
        let others = self.run(&format!("{sql} RETURNING name"), &values).await?;
        let others: Vec<String> = read_names(&others.rows)?;
        for names in others.chunks(1024) {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            self.delete_history(&names).await?;
        }
        Ok(deleted + others.len() as u64)
    }

    /// The jobs that `edit` may still change. Those that are running come last, so that their rows
    /// are locked only briefly and their leases can be renewed meanwhile.
    pub(in crate::store) async fn names_to_edit(
        &mut self,
        search: &Search<'_>,
        edit: BulkEdit,
    ) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data WHERE {} ORDER BY NOT {FREE}, name",
            self.affected(search, edit),
        );
        read_names(&self.run(&sql, &search.values(&[])).await?.rows)
    }

    /// Locks those of the jobs that are still selected. Arguments are left out, as no edit reads
    /// them.
    pub(in crate::store) async fn lock_matches(
        &mut self,
        search: &Search<'_>,
        names: &[String],
    ) -> Result<Vec<Row>> {
        let names = Vec::from_iter(names.iter().map(|name| Value::from(name.as_str())));
        let values = search.values(&names);
        let places =
            (values.len() - names.len()..values.len()).map(|index| format!("${}", index + 1));
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data WHERE name IN ({}) AND ({}) IS TRUE ORDER BY name {}",
            select_list("'null'"),
            Vec::from_iter(places).join(", "),
            search.matches(self),
            self.dialect().lock,
        );
        read_rows(&self.run(&sql, &values).await?.rows)
    }

    /// Makes each lease that was in force as the transaction began last until `until` at least.
    pub(in crate::store) async fn extend_leases(&mut self, until: Micros) -> Result<()> {
        let sql = "UPDATE tickwheel.job_data SET lease_until = $2
                   WHERE lease_group IS NOT NULL AND lease_until > $1 AND lease_until < $2";
        let values = [Value::from(self.start_time()), until.into()];
        self.run(sql, &values).await.map(drop)
    }
}
