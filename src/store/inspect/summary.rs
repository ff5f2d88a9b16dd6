//! How the store's work stands: for each handler, each group and each worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::queues::{self, MAX_QUEUES, Stretch};
use super::search::FAILED;
use crate::Limits;
use crate::schedule::limits::{limits_for, prefix_of};
use crate::store::backend::queue::{self, ListedClaim};
use crate::store::backend::{Begin, Rows, Session};
use crate::store::job::check_text;
use crate::store::micros::Micros;
use crate::store::model::count;
use crate::store::tables::read_limits;
use crate::store::{Store, StoreError};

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
    /// The longest that one of the due jobs has waited. For a run that was handed back or cut off,
    /// that counts from then.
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
    /// A random number. A worker that has lost its lease goes on under a new one.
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
        let mut session = self.database.begin(Begin::READ).await?;
        let (handlers, now) = (queues::handlers(&mut session).await?, session.now());
        let mut due = queues::others_due_by(&mut session, "", now).await?;
        let is_capped = due.len() == MAX_QUEUES;
        due.extend(queues::plain_due_by(&mut session, &handlers, now).await?);
        let counts = Counts::read(&mut session, &handlers, due, now).await?;
        session.commit().await?;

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
        let mut session = self.database.begin(Begin::READ).await?;
        let settings = limits_after(&mut session, after, limit).await?;
        let paused = paused_after(&mut session, after, limit).await?;
        let mut names =
            BTreeSet::from_iter(queues::groups_after(&mut session, after, limit).await?);
        let limited = settings.iter().map(|(name, _)| name);
        names.extend(limited.filter(|name| prefix_of(name).is_none()).cloned());
        names.extend(paused.iter().cloned());
        let names = Vec::from_iter(names.into_iter().take(limit));

        let (mut due, mut rest, now) = (Vec::new(), &names[..], session.now());
        while let Some(first) = rest.first() {
            let mut found = queues::others_due_by(&mut session, first, now).await?;
            // If the answer is full, its last group may be cut short, and is read again as the
            // first.
            let cut = found.get(MAX_QUEUES - 1).map(|last| &last.queue.group);
            let whole = rest.partition_point(|it| cut.is_none_or(|cut| it < cut || it == first));
            found.retain(|stretch| stretch.queue.group <= rest[whole - 1]);
            due.extend(found);
            rest = &rest[whole..];
        }
        let handlers = queues::handlers(&mut session).await?;
        let mut counts = Counts::read(&mut session, &handlers, due, now).await?;
        session.commit().await?;

        let settings = || settings.iter().map(|(it, limits)| (&**it, *limits));
        let group = |name: String| StoredGroup {
            limits: limits_for(&name, settings()),
            is_paused: paused.binary_search(&name).is_ok(),
            backlog: (counts.groups.remove(&name)).unwrap_or_else(|| counts.empty(&name)),
        };
        Ok(names.into_iter().map(group).collect())
    }

    /// What [`set_limits`](Store::set_limits) has stored: each name or pattern, with its limits.
    pub async fn limits(&self) -> Result<Vec<(String, Limits)>, StoreError> {
        let mut session = self.database.begin(Begin::READ).await?;
        let settings = limits_after(&mut session, "", usize::MAX).await?;
        session.commit().await?;
        Ok(settings)
    }

    /// The groups that are [paused](Store::pause_group), in the byte order of their names.
    pub async fn paused_groups(&self) -> Result<Vec<String>, StoreError> {
        let mut session = self.database.begin(Begin::READ).await?;
        let names = paused_after(&mut session, "", usize::MAX).await?;
        session.commit().await?;
        Ok(names)
    }

    /// The workers that are running, oldest first. One that has died is listed until about a
    /// lease has passed.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, StoreError> {
        let mut session = self.database.begin(Begin::READ).await?;
        let sql =
            "SELECT worker, name, handlers, concurrency, started_at, seen_at FROM tickwheel.leases
                   WHERE alive_until > $1 AND handlers <> '[]' ORDER BY started_at, worker";
        let found = session.run(sql, &[session.now().into()]).await?;
        session.commit().await?;
        found.read(|row| {
            Ok(WorkerStatus {
                id: count(row.take()?),
                name: row.take()?,
                handlers: serde_json::from_str(&row.take::<String>()?).unwrap_or_default(),
                concurrency: Some(row.take()?).filter(|&it| it < i64::MAX).map(count),
                started_at: row.take::<Micros>()?.timestamp(),
                seen_at: row.take::<Micros>()?.timestamp(),
            })
        })
    }
}

/// The first `limit` settings after `after` that are for one group, and all the patterns.
async fn limits_after(
    session: &mut Session<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<(String, Limits)>, StoreError> {
    let sql = "
        SELECT pattern, concurrency, rate_count, rate_micros
        FROM tickwheel.limits INDEXED BY tickwheel.limits_prefixes WHERE is_prefix
        UNION ALL SELECT * FROM (
            SELECT pattern, concurrency, rate_count, rate_micros FROM tickwheel.limits
            WHERE NOT is_prefix AND pattern > $1 ORDER BY pattern LIMIT $2
        ) AS named
        ORDER BY 1";
    let found = session.run(sql, &[after.into(), limit.into()]).await?;
    found.read(|row| Ok((row.take()?, read_limits(row)?)))
}

async fn paused_after(
    session: &mut Session<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<String>, StoreError> {
    let sql = "SELECT group_name FROM tickwheel.pauses WHERE group_name > $1 ORDER BY 1 LIMIT $2";
    let values = [after.into(), limit.into()];
    session.run(sql, &values).await?.column()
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

    /// Counts the `due` jobs, and the other jobs of the `handlers`.
    async fn read(
        session: &mut Session<'_>,
        handlers: &[String],
        due: Vec<Stretch>,
        now: Micros,
    ) -> Result<Counts, StoreError> {
        let mut counts = Counts::default();
        handlers.iter().for_each(|it| counts.add(it, "", |_| {}));
        counts.add_due(session, due, now).await?;
        for claim in queue::list_claims(session).await? {
            counts.add_claim(&claim, now);
        }

        let parked = ("queue_parked", "problem IS NOT NULL AND enabled");
        for (handler, group, jobs) in tally(session, handlers, parked, UNREADABLE_BUDGET).await?.0 {
            counts.add(&handler, &group, |it| it.unreadable += jobs);
        }
        let (failed, capped) =
            tally(session, handlers, ("queue_failed", FAILED), FAILED_BUDGET).await?;
        for (handler, group, jobs) in failed {
            counts.add(&handler, &group, |it| it.failed += jobs);
        }
        for handler in &capped {
            counts.add(handler, "", |it| it.is_failed_capped = true);
        }
        counts.misses_failures = !capped.is_empty();
        (counts.groups.values_mut()).for_each(|group| group.is_failed_capped = !capped.is_empty());
        Ok(counts)
    }

    /// A claim counts for the group whose limit it uses. One whose worker has died counts as due.
    fn add_claim(&mut self, claim: &ListedClaim, now: Micros) {
        let is_running = claim.has_run && claim.lease_until > Some(now);
        self.add(&claim.handler, &claim.group, |it| {
            it.running += u64::from(is_running);
            it.due += u64::from(!is_running);
        });
    }

    async fn add_due(
        &mut self,
        session: &mut Session<'_>,
        mut stretches: Vec<Stretch>,
        now: Micros,
    ) -> Result<(), StoreError> {
        let (mut cap, mut budget) = (FIRST_CAP, DUE_BUDGET);
        while !stretches.is_empty() {
            let counts = queues::count_stretches(session, &stretches, cap).await?;
            let full = counts.iter().filter(|(jobs, _)| *jobs >= cap).count();
            budget = budget.saturating_sub(counts.iter().map(|(jobs, _)| *jobs).sum());
            let next_cap = round_down(budget / full.max(1));
            let mut longer = Vec::new();
            for (stretch, (jobs, first)) in stretches.into_iter().zip(counts) {
                let is_full = jobs >= cap;
                if is_full && next_cap > cap {
                    longer.push(stretch);
                } else if jobs > 0 {
                    self.add(&stretch.queue.handler, &stretch.queue.group, |it| {
                        it.due += jobs as u64;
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

/// Counts about `budget` of the jobs in an index of the queue that starts with the handler, for
/// each handler and group. Also returns the handlers that have more.
async fn tally(
    session: &mut Session<'_>,
    handlers: &[String],
    (index, condition): (&str, &str),
    budget: usize,
) -> Result<(Vec<(String, String, u64)>, Vec<String>), StoreError> {
    let jobs = format!("FROM tickwheel.queue INDEXED BY tickwheel.{index} WHERE {condition}");
    let sql = format!(
        "WITH batch (name) AS ($rows)
         SELECT name FROM batch WHERE (SELECT 1 {jobs} AND handler = name LIMIT 1) = 1"
    );
    let found = session.run_on(&sql, &[], &Rows::list(handlers)).await?;
    let handlers: Vec<String> = found.column()?;
    let sql = format!(
        "SELECT group_name, count(*) FROM (SELECT group_name {jobs} AND handler = $1 LIMIT $2) AS found
         GROUP BY group_name"
    );
    let (mut tallies, mut capped, cap) = (Vec::new(), Vec::new(), budget / handlers.len().max(1));
    for handler in handlers {
        let found = session.run(&sql, &[(&handler).into(), cap.into()]).await?;
        let own: Vec<_> =
            found.read(|row| Ok((handler.clone(), row.take()?, count(row.take()?))))?;
        if own.iter().map(|&(.., jobs)| jobs).sum::<u64>() >= cap as u64 {
            capped.push(handler);
        }
        tallies.extend(own);
    }
    Ok((tallies, capped))
}

/// Keeps the first digit, so that a count that was cut short looks it.
fn round_down(number: usize) -> usize {
    number - number % 10_usize.pow(number.max(1).ilog10())
}
