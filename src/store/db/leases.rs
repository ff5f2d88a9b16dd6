//! The statements with which a worker keeps the jobs that it has claimed.

use std::collections::{HashMap, HashSet};

use super::claims::short_row;
use super::columns::read_rows;
use super::jobs::read_names;
use super::{Tx, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// The part of a row that matters to whoever holds it.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Standing {
    pub(in crate::store) lease: Option<i64>,
    pub(in crate::store) id: i64,
    pub(in crate::store) removed: bool,
    pub(in crate::store) aborting: bool,
}

impl Tx<'_> {
    /// Extends each lease, given with its job's name, and returns the names. It passes over a row
    /// that is locked, and a lease that has ended, whose place in a group may be taken.
    pub(in crate::store) async fn renew(
        &mut self,
        leases: &[(&str, i64)],
        now: Micros,
        until: Micros,
    ) -> Result<HashSet<String>> {
        let mut batch = Vec::with_capacity(4 * leases.len());
        for &(name, lease) in leases {
            batch.extend([Value::from(name), lease.into(), now.into(), until.into()]);
        }
        let sql = format!(
            "UPDATE tickwheel.job_data
             SET lease_until = batch.until, lease_group = coalesce(lease_group, '')
             FROM batch WHERE name = {} RETURNING name",
            self.unless_locked("lease = batch.held AND lease_until > batch.now"),
        );
        let columns = ["wanted", "held", "now", "until"];
        read_names(&self.run_with(&columns, &batch, &sql).await?.rows)
    }

    /// Finds those jobs, each given with a revision, that have another now. A job that has been
    /// deleted has no standing.
    pub(in crate::store) async fn edited_since(
        &mut self,
        jobs: &[(&str, i64)],
    ) -> Result<HashMap<(String, i64), Option<Standing>>> {
        let batch = Vec::from_iter(
            jobs.iter()
                .flat_map(|&(name, known)| [name.into(), known.into()]),
        );
        let sql = "SELECT wanted, known, id, lease, removed, aborting
                   FROM batch LEFT JOIN tickwheel.job_data ON name = wanted
                   WHERE revision IS DISTINCT FROM known";
        let mut edited = HashMap::new();
        for row in self.run_with(&["wanted", "known"], &batch, sql).await?.rows {
            let mut cells = row.reader();
            let job = (cells.take()?, cells.take()?);
            let standing = match cells.take()? {
                None => None,
                Some(id) => Some(Standing {
                    id,
                    lease: cells.take()?,
                    removed: cells.take()?,
                    aborting: cells.take()?,
                }),
            };
            edited.insert(job, standing);
        }
        Ok(edited)
    }

    /// Locks those of the jobs that exist and are not locked. Long arguments are left empty.
    pub(in crate::store) async fn try_lock_jobs(&mut self, names: &[&str]) -> Result<Vec<Row>> {
        let batch = Vec::from_iter(names.iter().map(|&name| Value::from(name)));
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data WHERE name IN (SELECT wanted FROM batch) {}",
            short_row(),
            self.dialect().lock_free,
        );
        read_rows(&self.run_with(&["wanted"], &batch, &sql).await?.rows)
    }
}
