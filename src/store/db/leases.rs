//! The statements with which a worker keeps the jobs that it has claimed.

use std::collections::{HashMap, HashSet};

use super::jobs::read_names;
use super::rewrite::read_short_rows;
use super::{Tx, Value};
use crate::schedule::CORRECTION;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Row;

/// The part of a row that matters to whoever holds it.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Standing {
    pub(in crate::store) lease: Option<i64>,
    pub(in crate::store) lease_until: Option<Micros>,
    pub(in crate::store) id: i64,
    pub(in crate::store) revision: i64,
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
        let mut batch = Vec::with_capacity(5 * leases.len());
        for &(name, lease) in leases {
            batch.extend([Value::from(name), lease.into()]);
            batch.extend([now, until, until + CORRECTION].map(Value::from));
        }
        // A long edit may have extended it further. Beyond `wrong`, a wrong clock has.
        let sql = format!(
            "UPDATE tickwheel.job_data AS job
             SET lease_group = coalesce(lease_group, ''), lease_until = CASE
                 WHEN lease_until BETWEEN batch.until AND batch.wrong THEN lease_until
                 ELSE batch.until
             END
             FROM batch WHERE {} RETURNING name",
            self.unless_locked("name = wanted AND lease = batch.held AND lease_until > batch.now"),
        );
        let columns = ["wanted", "held", "now", "until", "wrong"];
        read_names(&self.run_with(&columns, &batch, &sql).await?.rows)
    }

    /// Of jobs that are given with a revision and the end of a lease, finds those that now have
    /// another revision or a later end, by their positions. One that is deleted has no standing.
    pub(in crate::store) async fn changed_since(
        &mut self,
        jobs: &[(&str, i64, Micros)],
    ) -> Result<HashMap<usize, Option<Standing>>> {
        let mut batch = Vec::with_capacity(4 * jobs.len());
        for (place, &(name, revision, until)) in jobs.iter().enumerate() {
            batch.extend([
                Value::from(place),
                name.into(),
                revision.into(),
                until.into(),
            ]);
        }
        let sql = "SELECT place, id, revision, lease, lease_until, removed, aborting
                   FROM batch LEFT JOIN tickwheel.job_data ON name = wanted
                   WHERE revision IS DISTINCT FROM known OR lease_until > batch.until";
        let columns = ["place", "wanted", "known", "until"];
        let mut changed = HashMap::new();
        for row in self.run_with(&columns, &batch, sql).await?.rows {
            let mut cells = row.reader();
            let place = cells.take::<i64>()? as usize;
            let standing = match cells.take()? {
                None => None,
                Some(id) => Some(Standing {
                    id,
                    revision: cells.take()?,
                    lease: cells.take()?,
                    lease_until: cells.take()?,
                    removed: cells.take()?,
                    aborting: cells.take()?,
                }),
            };
            changed.insert(place, standing);
        }
        Ok(changed)
    }

    /// Locks those of the jobs that exist and are not locked. Long arguments are left empty.
    pub(in crate::store) async fn try_lock_jobs(&mut self, names: &[&str]) -> Result<Vec<Row>> {
        let batch = Vec::from_iter(names.iter().map(|&name| Value::from(name)));
        let sql = format!(
            "SELECT {} FROM tickwheel.job_data AS job WHERE name IN (SELECT wanted FROM batch) {}",
            self.short_row(),
            self.dialect().lock_free,
        );
        read_short_rows(&self.run_with(&["wanted"], &batch, &sql).await?.rows)
    }
}
