//! How the store's work stands: for each handler, each group and each worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::client::check_text;
use super::db::{Access, Head, MAX_QUEUES, Stretch, Trouble, Tx, Walk};
use super::micros::Micros;
use super::{Store, StoreError};
use crate::Limits;
use crate::schedule::limits::{limits_for, prefix_of};

/// About how many jobs a summary counts as due, as failed and as unreadable.
const DUE_BUDGET: usize = 20_000;
const FAILED_BUDGET: usize = 10_000;
const UNREADABLE_BUDGET: usize = 2_000;

/// Each queue is first counted this far. Only the longer ones need share the budget.
const FIRST_CAP: usize = 10;

/// The work that waits in a store, from [`Store::summary`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Summary {
    /// Each handler that has jobs, by name.
    pub handlers: Vec<Backlog>,
    /// Each group that has jobs which are due, running, failed or unreadable, by name.
    pub groups: Vec<Backlog>,
    /// Whether over 1,000 groups have due jobs, so that only the first of them are counted.
    pub is_capped: bool,
}

/// The jobs of one handler or group that need a worker or a person.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Backlog {
    /// The name of the handler or the group.
    pub name: String,
    /// Enabled jobs whose time has come, and that no worker has started.
    pub due: u64,
    /// Attempts in progress.
    pub running: u64,
    /// Jobs whose latest run failed or was aborted.
    pub failed: u64,
    /// Jobs that a worker has set aside because it could not read them. Of very many, only some
    /// are counted.
    pub unreadable: u64,
    /// How long the first of the due jobs has been due.
    pub oldest_wait: Option<Duration>,
    /// Whether counting stopped early, so that `due` is only the least that there are.
    pub is_due_capped: bool,
    /// The same for `failed`.
    pub is_failed_capped: bool,
}

/// A group of stored jobs, from [`Store::groups`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StoredGroup {
    /// Its name and its counts.
    pub backlog: Backlog,
    /// The limits in force, whether its own or a pattern's.
    pub limits: Limits,
    /// Whether it is paused.
    pub is_paused: bool,
}

/// A running worker, in any process, from [`Store::workers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct WorkerStatus {
    /// A random number, for as long as it runs.
    pub id: u64,
    /// Its host and process.
    pub name: String,
    /// The names of its handlers.
    pub handlers: Vec<String>,
    /// The limit of its scheduler, if that has one.
    pub concurrency: Option<u64>,
    /// When it started.
    pub started_at: Timestamp,
    /// When it last said that it was running.
    pub seen_at: Timestamp,
}

impl Store {
    /// What is due, running and failed, for each handler and each group.
    ///
    /// It is quick enough to call every few seconds, whatever the size of the store. To be so, it
    /// counts about 20,000 due jobs and 10,000 failed ones in all, and marks the counts that it
    /// cut short. [`Selection::count`](super::Selection::count) is exact.
    pub async fn summary(&self) -> Result<Summary, StoreError> {
        let mut tx = self.database.begin(Access::Read).await?;
        let now = tx.start_time();
        let (heads, is_capped) = heads_due_by(&mut tx, now).await?;
        let mut counts = Counts::default();
        let inactive = tx.inactive_handlers().await?;
        for handler in (heads.iter().map(|head| &head.queue.handler)).chain(&inactive) {
            counts.add(handler, "", |_| {});
        }
        counts.add_all(&mut tx, &heads, now).await?;
        tx.commit().await?;

        let mut handlers = Vec::from_iter(counts.handlers.into_values());
        (handlers.iter_mut()).for_each(|handler| handler.is_due_capped |= is_capped);
        Ok(Summary {
            handlers,
            groups: counts.groups.into_values().collect(),
            is_capped,
        })
    }

    /// Up to `limit` of the groups that have jobs, a pause or limits of their own, in the byte
    /// order of their names. For the next page, pass the last name as `after`.
    ///
    /// The counts are capped as those of [`summary`](Store::summary) are.
    pub async fn groups(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredGroup>, StoreError> {
        let after = after.unwrap_or_default();
        check_text("group", after)?;
        let mut tx = self.database.begin(Access::Read).await?;
        let now = tx.start_time();
        let settings = tx.limits_after(after, limit).await?;
        let paused = tx.paused_groups_after(after, limit).await?;
        let mut names = BTreeSet::from_iter(tx.groups_with_jobs(after, limit).await?);
        let limited = settings.iter().map(|(name, _)| name);
        names.extend(limited.filter(|name| prefix_of(name).is_none()).cloned());
        names.extend(paused.iter().cloned());
        let names = Vec::from_iter(names.into_iter().take(limit));

        let mut heads = Vec::new();
        // So that each walk has room for the many queues that a group may have.
        for names in names.chunks(50) {
            let groups = Some((names[0].as_str(), names[names.len() - 1].as_str()));
            let due_by = None;
            heads.extend(tx.queued_heads(Walk { groups, due_by }).await?);
        }
        let mut counts = Counts::default();
        counts.add_all(&mut tx, &heads, now).await?;
        tx.commit().await?;

        let group = |name: String| StoredGroup {
            limits: limits_for(
                &name,
                settings
                    .iter()
                    .map(|(pattern, limits)| (&**pattern, *limits)),
            ),
            is_paused: paused.binary_search(&name).is_ok(),
            backlog: (counts.groups.remove(&name)).unwrap_or_else(|| counts.empty(&name)),
        };
        Ok(names.into_iter().map(group).collect())
    }

    /// What [`set_limits`](Store::set_limits) has stored: each name or pattern, with its limits.
    pub async fn limits(&self) -> Result<Vec<(String, Limits)>, StoreError> {
        let mut tx = self.database.begin(Access::Read).await?;
        let settings = tx.limits_after("", usize::MAX).await?;
        tx.commit().await?;
        Ok(settings)
    }

    /// The groups that are [paused](Store::pause_group), in the byte order of their names.
    pub async fn paused_groups(&self) -> Result<Vec<String>, StoreError> {
        let mut tx = self.database.begin(Access::Read).await?;
        let names = tx.paused_groups_after("", usize::MAX).await?;
        tx.commit().await?;
        Ok(names)
    }

    /// The workers that are running, oldest first. One that has died is listed until about a
    /// lease has passed.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, StoreError> {
        let mut tx = self.database.begin(Access::Read).await?;
        let workers = tx.workers(tx.start_time()).await?;
        tx.commit().await?;
        Ok(workers)
    }
}

/// Queues, among them all that have a job due by `time` unless the flag says that some are missing.
pub(super) async fn heads_due_by(
    tx: &mut Tx<'_>,
    time: Micros,
) -> Result<(Vec<Head>, bool), StoreError> {
    let mut heads = tx.queued_heads(Walk::default()).await?;
    if heads.len() == MAX_QUEUES {
        let (groups, due_by) = (None, Some(time));
        let due = tx.queued_heads(Walk { groups, due_by }).await?;
        // Those that are left still tell of their handlers.
        heads.retain(|head| head.due_at > time && due.len() < MAX_QUEUES);
        heads.extend(due);
    }
    let is_capped = heads.iter().filter(|head| head.due_at <= time).count() == MAX_QUEUES;
    heads.extend(tx.plain_heads().await?);
    Ok((heads, is_capped))
}

#[derive(Default)]
struct Counts {
    handlers: BTreeMap<String, Backlog>,
    groups: BTreeMap<String, Backlog>,
    /// Some failed jobs were not counted, and they may be in any group.
    misses_failures: bool,
}

impl Counts {
    fn empty(&self, name: &str) -> Backlog {
        Backlog {
            name: name.to_owned(),
            is_failed_capped: self.misses_failures,
            ..Backlog::default()
        }
    }

    /// Makes the same change to a handler's counts and to a group's.
    fn add(&mut self, handler: &str, group: &str, change: impl Fn(&mut Backlog)) {
        for (name, all) in [(handler, &mut self.handlers), (group, &mut self.groups)] {
            if !name.is_empty() {
                let backlog = all.entry(name.to_owned()).or_default();
                name.clone_into(&mut backlog.name);
                change(backlog);
            }
        }
    }

    async fn add_all(
        &mut self,
        tx: &mut Tx<'_>,
        heads: &[Head],
        now: Micros,
    ) -> Result<(), StoreError> {
        self.add_due(tx, heads, now).await?;
        for tally in tx.count_running(now).await? {
            self.add(&tally.handler, &tally.group, |it| it.running += tally.jobs);
        }
        for tally in tx
            .count_trouble(Trouble::Unreadable, UNREADABLE_BUDGET)
            .await?
            .0
        {
            self.add(&tally.handler, &tally.group, |it| {
                it.unreadable += tally.jobs
            });
        }
        let (failed, capped) = tx.count_trouble(Trouble::Failed, FAILED_BUDGET).await?;
        for tally in failed {
            self.add(&tally.handler, &tally.group, |it| it.failed += tally.jobs);
        }
        for handler in &capped {
            self.add(handler, "", |it| it.is_failed_capped = true);
        }
        self.misses_failures = !capped.is_empty();
        (self.groups.values_mut()).for_each(|group| group.is_failed_capped = self.misses_failures);
        Ok(())
    }

    async fn add_due(
        &mut self,
        tx: &mut Tx<'_>,
        heads: &[Head],
        now: Micros,
    ) -> Result<(), StoreError> {
        let due = heads.iter().filter(|head| head.due_at <= now);
        let mut stretches = Vec::from_iter(due.map(|head| head.until(now)));
        let (mut cap, mut budget) = (FIRST_CAP, DUE_BUDGET);
        while !stretches.is_empty() {
            let counts = tx.count_stretches(&stretches, cap).await?;
            let full = counts
                .iter()
                .filter(|(jobs, _)| *jobs >= cap as u64)
                .count();
            budget = budget.saturating_sub(counts.iter().map(|(jobs, _)| *jobs as usize).sum());
            let next_cap = round_down(budget / full.max(1));
            let mut longer = Vec::<Stretch<'_>>::new();
            for (stretch, (jobs, first)) in stretches.into_iter().zip(counts) {
                let is_full = jobs >= cap as u64;
                if is_full && next_cap > cap {
                    longer.push(stretch);
                } else if jobs > 0 {
                    self.add(&stretch.queue.handler, &stretch.queue.group, |it| {
                        it.due += jobs;
                        it.is_due_capped |= is_full;
                        it.oldest_wait = it.oldest_wait.max(first.map(|due| now.since(due)));
                    });
                }
            }
            (stretches, cap) = (longer, next_cap);
        }
        Ok(())
    }
}

/// Keeps the first digit, so that a count that was cut short looks it.
fn round_down(number: usize) -> usize {
    number - number % 10_usize.pow(number.max(1).ilog10())
}
