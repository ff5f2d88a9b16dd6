//! What has run lately, and what will run soon, over all of a store's jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::db::{Access, Args, Stretch};
use super::micros::Micros;
use super::row::Entry;
use super::summary::heads_due_by;
use super::{RunRecord, Store, StoreError, StoredStatus};

/// About how many attempts [`Store::activity`] counts.
const ATTEMPTS_BUDGET: usize = 10_000;

/// About how many jobs [`Store::upcoming`] returns, in all and from one queue.
const JOBS_BUDGET: usize = 300;
const JOBS_OF_A_QUEUE: usize = 50;

/// How many queues with further jobs are counted step by step, and how far in each step.
const COUNTED_QUEUES: usize = 6;
const STEP_CAP: usize = 20;

const MAX_STEPS: usize = 1_000;

/// The attempts that ended during one step of time, from [`Store::activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Activity {
    /// How many they were.
    pub attempts: u64,
    /// How many of them returned an error, panicked or timed out.
    pub failures: u64,
    /// How long they had been due when they started, on average.
    pub mean_late: Duration,
    /// The longest that any had been.
    pub max_late: Duration,
    /// Whether so many have ended since that not all of these were counted.
    pub is_partial: bool,
}

/// The jobs of one handler that are due soon, from [`Store::upcoming`].
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Upcoming {
    /// The name of the handler.
    pub handler: String,
    /// The first of the jobs, by name. Their `args` are left out, as null.
    pub jobs: Vec<StoredStatus>,
    /// Whether there may be more.
    pub is_capped: bool,
    /// For each step, some of the further jobs whose next run is in it: up to 20 for each of the
    /// first few groups.
    pub further: Vec<u64>,
}

impl Store {
    /// The latest `limit` attempts that have ended, over all jobs, newest first. Their `value`s
    /// are left out.
    pub async fn recent_runs(&self, limit: usize) -> Result<Vec<RunRecord>, StoreError> {
        let mut tx = self.database.begin(Access::Read).await?;
        let mut entries = Vec::<Entry>::new();
        for feed in tx.feeds().await? {
            // Once there are enough, only newer ones matter.
            let last = entries.last().filter(|_| entries.len() == limit);
            let after = last.map_or(Micros::new(i64::MIN), |last| last.ending.ended_at);
            entries.extend(tx.latest(&feed, after, limit).await?);
            entries.sort_by_key(|entry| Reverse(entry.ending.ended_at));
            entries.truncate(limit);
        }
        tx.commit().await?;
        Ok(entries.into_iter().map(RunRecord::new).collect())
    }

    /// The attempts that ended in each of `steps` spans of time, the first of which begins at
    /// `start`. For a chart of the recent past: it counts only about the latest 10,000.
    ///
    /// # Errors
    ///
    /// The call [`is_invalid`](StoreError::is_invalid) with a `step` of zero or over 1,000 steps.
    pub async fn activity(
        &self,
        start: Timestamp,
        step: Duration,
        steps: usize,
    ) -> Result<Vec<Activity>, StoreError> {
        check_steps(step, steps)?;
        let start = Micros::new(start.as_microsecond());
        let mut tx = self.database.begin(Access::Read).await?;
        let mut feeds = Vec::new();
        for feed in tx.feeds().await? {
            if !tx.latest(&feed, start.before(step), 1).await?.is_empty() {
                feeds.push(feed);
            }
        }
        let cap = ATTEMPTS_BUDGET / feeds.len().max(1);
        let mut all = vec![Activity::default(); steps];
        for feed in feeds {
            let parts = tx.sum_up(&feed, start, step, cap).await?;
            if parts.iter().map(|(_, part)| part.attempts).sum::<u64>() >= cap as u64 {
                let oldest = parts.iter().map(|&(place, _)| place).min().unwrap_or(0);
                (all.iter_mut().take(oldest as usize + 1)).for_each(|step| step.is_partial = true);
            }
            for (place, part) in parts.into_iter().filter(|&(place, _)| place < steps as u64) {
                all[place as usize].add(part);
            }
        }
        tx.commit().await?;
        Ok(all)
    }

    /// The jobs that are due by the end of `steps` spans of time, the first of which begins at
    /// `start`. For a timeline: it returns a few hundred jobs at most, and a sketch of the rest.
    ///
    /// # Errors
    ///
    /// As for [`activity`](Store::activity).
    pub async fn upcoming(
        &self,
        start: Timestamp,
        step: Duration,
        steps: usize,
    ) -> Result<Vec<Upcoming>, StoreError> {
        check_steps(step, steps)?;
        let edge = |steps| Micros::new(start.as_microsecond()) + step.saturating_mul(steps as u32);
        let mut tx = self.database.begin(Access::Read).await?;
        let (mut heads, is_capped) = heads_due_by(&mut tx, edge(steps)).await?;
        heads.retain(|head| head.due_at <= edge(steps));

        // Handlers take turns, so that one with many groups leaves room for the others.
        heads.sort_by_key(|head| head.due_at);
        let mut all = BTreeMap::<&str, Upcoming>::new();
        let mut turns = HashMap::<&str, usize>::new();
        let mut stretches = Vec::from_iter(heads.iter().map(|head| {
            let turn = turns.entry(&head.queue.handler).or_default();
            *turn += 1;
            (*turn, head.until(edge(steps)))
        }));
        stretches.sort_by_key(|&(turn, _)| turn);
        let mut stretches = Vec::from_iter(stretches.into_iter().map(|(_, stretch)| stretch));
        for (place, Stretch { queue, .. }) in stretches.iter().enumerate() {
            let upcoming = all.entry(&queue.handler).or_insert_with(|| Upcoming {
                handler: queue.handler.clone(),
                further: vec![0; steps],
                ..Upcoming::default()
            });
            upcoming.is_capped |= place >= JOBS_BUDGET || (is_capped && !queue.group.is_empty());
        }
        stretches.truncate(JOBS_BUDGET);

        let share = (JOBS_BUDGET / stretches.len().max(1)).min(JOBS_OF_A_QUEUE);
        let first = tx.first_of_stretches(&stretches, share + 1).await?;
        let mut taken = vec![Vec::new(); stretches.len()];
        (first.into_iter()).for_each(|(place, name, due_at)| taken[place].push((due_at, name)));
        let (mut names, mut probes) = (Vec::new(), Vec::new());
        for (Stretch { queue, .. }, mut jobs) in stretches.into_iter().zip(taken) {
            jobs.sort_unstable();
            if let Some((next, _)) = jobs.split_off(share.min(jobs.len())).pop() {
                (all.entry(&queue.handler)).and_modify(|upcoming| upcoming.is_capped = true);
                let after = next.before(Duration::from_micros(1));
                if probes.len() < COUNTED_QUEUES * steps {
                    probes.extend((0..steps).map(|step| Stretch {
                        queue,
                        after: if step == 0 {
                            after
                        } else {
                            after.max(edge(step))
                        },
                        by: edge(step + 1),
                    }));
                }
            }
            names.extend(jobs.into_iter().map(|(_, name)| name));
        }
        let counts = tx.count_stretches(&probes, STEP_CAP).await?;
        for (place, (probe, (jobs, _))) in probes.iter().zip(counts).enumerate() {
            (all.entry(&probe.queue.handler)).and_modify(|it| it.further[place % steps] += jobs);
        }
        for job in tx.statuses(&names, Args::Skip, tx.start_time()).await? {
            if let Some(upcoming) = all.get_mut(job.handler.as_str()) {
                upcoming.jobs.push(job);
            }
        }
        tx.commit().await?;
        Ok(all.into_values().collect())
    }
}

impl Activity {
    fn add(&mut self, other: Activity) {
        self.attempts += other.attempts;
        self.failures += other.failures;
        let share = other.attempts as f64 / self.attempts as f64;
        self.mean_late = self.mean_late.mul_f64(1.0 - share) + other.mean_late.mul_f64(share);
        self.max_late = self.max_late.max(other.max_late);
    }
}

fn check_steps(step: Duration, steps: usize) -> Result<(), StoreError> {
    match step.is_zero() || steps > MAX_STEPS {
        true => Err(StoreError::invalid(format!(
            "a step must be above zero, and there may be {MAX_STEPS} of them at most"
        ))),
        false => Ok(()),
    }
}
