//! The limits, pauses and rates of groups.
//!
//! On PostgreSQL, whoever serves a group or changes its settings first takes one of a few advisory
//! locks, chosen by the group's name. So a count of its leases stays true until the commit. No row
//! is locked, and no counter is kept that could drift.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::jobs::read_names;
use super::value::Reader;
use super::{Tx, Value};
use crate::Limits;
use crate::schedule::limits::{limits_for, prefix_of};
use crate::store::error::Result;
use crate::store::micros::Micros;

/// How many locks the groups share. A lock for each could fill the server's table of locks.
const LOCKS: usize = 64;

/// The first half of each lock's key, which keeps namespaces apart.
const LOCK_CLASS: &str = "hashtext('tickwheel.groups')";

/// What decides whether a group may start a job.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::store) struct GroupState {
    pub(in crate::store) limits: Limits,
    pub(in crate::store) is_paused: bool,
    /// Its leases that have not ended.
    pub(in crate::store) running: usize,
    /// When its rate will have made up for the starts so far.
    pub(in crate::store) paid_until: Option<Micros>,
}

fn lock_of(group: &str) -> String {
    format!("hashtext({group}) & {}", LOCKS - 1)
}

/// Reads `concurrency`, `rate_count` and `rate_micros`, which plain SQL may have set to anything.
pub(super) fn read_limits(cells: &mut Reader<'_>) -> Result<Limits> {
    let mut take =
        || Ok::<_, crate::store::StoreError>(cells.take::<Option<i64>>()?.map(|n| n.max(1) as u64));
    let (concurrency, count, micros) = (take()?, take()?, take()?);
    let mut limits = Limits::new();
    if let Some(concurrency) = concurrency {
        limits = limits.concurrency(concurrency.try_into().unwrap_or(usize::MAX));
    }
    if let Some((count, micros)) = count.zip(micros) {
        let count = count.try_into().unwrap_or(u32::MAX);
        limits = limits.rate(count, Duration::from_micros(micros));
    }
    Ok(limits)
}

impl Tx<'_> {
    /// Takes the locks of those groups that no other transaction is serving, and returns them.
    pub(in crate::store) async fn try_lock_groups(
        &mut self,
        groups: &[&str],
    ) -> Result<HashSet<String>> {
        if !self.dialect().has_row_locks() {
            return Ok(groups.iter().map(|&group| group.to_owned()).collect());
        }
        let batch = Vec::from_iter(groups.iter().map(|&group| Value::from(group)));
        let sql = format!(
            "SELECT wanted FROM batch WHERE pg_try_advisory_xact_lock({LOCK_CLASS}, {})",
            lock_of("wanted"),
        );
        read_names(&self.run_with(&["wanted"], &batch, &sql).await?.rows)
    }

    /// Waits for the lock of one group, or with `None` for those of all.
    pub(in crate::store) async fn lock_groups(&mut self, group: Option<&str>) -> Result<()> {
        if self.dialect().has_row_locks() {
            let sql = format!(
                "SELECT pg_advisory_xact_lock({LOCK_CLASS}, n) FROM generate_series(0, {}) AS n
                 WHERE $1 IS NULL OR n = {}",
                LOCKS - 1,
                lock_of("$1"),
            );
            self.run(&sql, &[group.into()]).await?;
        }
        Ok(())
    }

    pub(in crate::store) async fn group_states(
        &mut self,
        groups: &[&str],
        now: Micros,
    ) -> Result<HashMap<String, GroupState>> {
        let mut states = HashMap::with_capacity(groups.len());
        if groups.is_empty() {
            return Ok(states);
        }
        let sql = "SELECT pattern, concurrency, rate_count, rate_micros FROM tickwheel.limits
                   WHERE is_prefix";
        let mut patterns = Vec::<(String, Limits)>::new();
        for row in self.run(sql, &[]).await?.rows {
            let mut cells = row.reader();
            patterns.push((cells.take()?, read_limits(&mut cells)?));
        }
        let batch = Vec::from_iter(groups.iter().flat_map(|&group| [group.into(), now.into()]));
        let sql = "SELECT wanted,
                       (SELECT 1 FROM tickwheel.pauses WHERE group_name = wanted) IS NOT NULL,
                       (SELECT count(*) FROM tickwheel.job_data
                        WHERE lease_group = wanted AND lease_until > batch.now),
                       (SELECT paid_until FROM tickwheel.rates WHERE group_name = wanted),
                       pattern IS NOT NULL, concurrency, rate_count, rate_micros
                   FROM batch LEFT JOIN tickwheel.limits ON pattern = wanted AND NOT is_prefix";
        for row in self.run_with(&["wanted", "now"], &batch, sql).await?.rows {
            let mut cells = row.reader();
            let group: String = cells.take()?;
            let patterns = patterns
                .iter()
                .map(|(pattern, limits)| (&**pattern, *limits));
            let state = GroupState {
                is_paused: cells.take()?,
                running: cells.take::<i64>()? as usize,
                paid_until: cells.take()?,
                limits: match cells.take()? {
                    true => read_limits(&mut cells)?,
                    false => limits_for(&group, patterns),
                },
            };
            states.insert(group, state);
        }
        Ok(states)
    }

    pub(in crate::store) async fn put_rates(&mut self, rates: &[(&str, Micros)]) -> Result<()> {
        let batch = Vec::from_iter(
            rates
                .iter()
                .flat_map(|&(group, paid)| [group.into(), paid.into()]),
        );
        let sql =
            "INSERT INTO tickwheel.rates (group_name, paid_until) SELECT * FROM batch WHERE true
                   ON CONFLICT (group_name) DO UPDATE SET paid_until = excluded.paid_until";
        let columns = ["group_name", "paid_until"];
        self.run_with(&columns, &batch, sql).await.map(drop)
    }

    pub(in crate::store) async fn put_limits(
        &mut self,
        pattern: &str,
        limits: Limits,
    ) -> Result<()> {
        let number = |n: u128| i64::try_from(n).unwrap_or(i64::MAX);
        let rate = limits.max_rate();
        let values = [
            pattern.into(),
            prefix_of(pattern).is_some().into(),
            limits.max_concurrency().map(|n| number(n as u128)).into(),
            rate.map(|(count, _)| i64::from(count)).into(),
            rate.map(|(_, per)| number(per.as_nanos().div_ceil(1000)))
                .into(),
        ];
        let sql = "INSERT INTO tickwheel.limits
                       (pattern, is_prefix, concurrency, rate_count, rate_micros)
                   VALUES ($1, $2, $3, $4, $5) ON CONFLICT (pattern)
                   DO UPDATE SET concurrency = $3, rate_count = $4, rate_micros = $5";
        self.run(sql, &values).await.map(drop)
    }

    pub(in crate::store) async fn delete_limits(&mut self, pattern: &str) -> Result<()> {
        let sql = "DELETE FROM tickwheel.limits WHERE pattern = $1";
        self.run(sql, &[pattern.into()]).await.map(drop)
    }

    pub(in crate::store) async fn set_paused(
        &mut self,
        group: &str,
        is_paused: bool,
    ) -> Result<()> {
        let sql = match is_paused {
            true => "INSERT INTO tickwheel.pauses (group_name) VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM tickwheel.pauses WHERE group_name = $1",
        };
        self.run(sql, &[group.into()]).await.map(drop)
    }
}
