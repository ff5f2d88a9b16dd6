//! What has run lately, and what will run soon, over all of a store's jobs.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::queues::{self, MAX_QUEUES, Stretch};
use super::status::{WithArgs, statuses};
use crate::State;
use crate::store::backend::{Begin, queue};
use crate::store::micros::Micros;
use crate::store::{RunRecord, Store, StoreError, StoredStatus, tables};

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
        let sql = "
            SELECT (SELECT name FROM tickwheel.definitions WHERE key = history.key), entry, number,
                attempt, slot, due_since, started_at, ended_at, outcome, error, NULL
            FROM tickwheel.history AS history INDEXED BY tickwheel.history_ended
            ORDER BY ended_at DESC LIMIT $1";
        let found = self.database.run(Begin::READ, sql, &[limit.into()]).await?;
        found.read(RunRecord::read)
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
        let sql = "
            SELECT ended_at, outcome IN ('failed', 'panicked', 'timed_out'), due_since, started_at
            FROM tickwheel.history INDEXED BY tickwheel.history_ended
            WHERE ended_at >= $1 ORDER BY ended_at DESC LIMIT $2";
        let values = [start.into(), ATTEMPTS_BUDGET.into()];
        let found = self.database.run(Begin::READ, sql, &values).await?;

        let mut all = vec![Activity::default(); steps];
        let places: Vec<usize> = found.read(|row| {
            let place = row.take::<Micros>()?.since(start).as_nanos() / step.as_nanos();
            let place = place.try_into().unwrap_or(usize::MAX);
            let (is_failure, due_since) = (row.take()?, row.take()?);
            if let Some(step) = all.get_mut(place) {
                step.add(is_failure, row.take::<Micros>()?.since(due_since));
            }
            Ok(place)
        })?;
        // The oldest attempt that was read may not be the oldest of its step.
        if let Some(&oldest) = places.get(ATTEMPTS_BUDGET - 1) {
            (all.iter_mut().take(oldest.saturating_add(1))).for_each(|step| step.is_partial = true);
        }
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
        let mut session = self.database.begin(Begin::READ).await?;
        let handlers = queues::handlers(&mut session).await?;
        let mut stretches = queues::others_due_by(&mut session, "", edge(steps)).await?;
        let misses_groups = stretches.len() == MAX_QUEUES;
        stretches.extend(queues::plain_due_by(&mut session, &handlers, edge(steps)).await?);

        // Handlers take turns, so that one with many groups leaves room for the others.
        stretches.sort_by_key(|stretch| stretch.after);
        let mut turns = HashMap::<String, usize>::new();
        stretches.sort_by_cached_key(|stretch| {
            let turn = turns.entry(stretch.queue.handler.clone()).or_default();
            std::mem::replace(turn, *turn + 1)
        });
        let mut all = ByHandler(BTreeMap::new(), steps);
        for (place, Stretch { queue, .. }) in stretches.iter().enumerate() {
            all.of(&queue.handler).is_capped |=
                place >= JOBS_BUDGET || (misses_groups && !queue.group.is_empty());
        }
        stretches.truncate(JOBS_BUDGET);

        // One more than a queue's share is read, to tell whether it has further jobs.
        let share = (JOBS_BUDGET / stretches.len().max(1)).min(JOBS_OF_A_QUEUE);
        let queues = Vec::from_iter(stretches.iter().map(|stretch| &stretch.queue));
        let firsts = queue::first_jobs(&mut session, &queues, share + 1, edge(steps)).await?;
        let (mut keys, mut probes) = (Vec::new(), Vec::new());
        for (queue, jobs) in queues.into_iter().zip(firsts) {
            keys.extend(jobs.iter().take(share).map(|job| job.key));
            let Some(next) = jobs.get(share) else {
                continue;
            };
            all.of(&queue.handler).is_capped = true;
            if probes.len() < COUNTED_QUEUES * steps {
                probes.extend((0..steps).map(|step| {
                    let mut probe = Stretch::from_head(queue.clone(), next.due_at, edge(step + 1));
                    let start = if step == 0 { Micros::MIN } else { edge(step) };
                    probe.after = probe.after.max(start);
                    probe
                }));
            }
        }
        let counts = queues::count_stretches(&mut session, &probes, STEP_CAP).await?;
        for (place, (probe, (jobs, _))) in probes.iter().zip(counts).enumerate() {
            all.of(&probe.queue.handler).further[place % steps] += jobs as u64;
        }

        // A job that is claimed is in no queue, and may have further runs ahead.
        let claims = queue::list_claims(&mut session).await?;
        keys.extend(claims.iter().take(JOBS_OF_A_QUEUE).map(|claim| claim.key));
        keys.sort_unstable();
        keys.dedup();
        let jobs = tables::read_by_key(&mut session, &keys).await?;
        let mut jobs = statuses(&mut session, jobs, WithArgs::No).await?;
        jobs.retain(|job| !matches!(job.state, State::Paused | State::Finished));
        for job in jobs {
            all.of(&job.handler).jobs.push(job);
        }
        session.commit().await?;
        Ok(all.0.into_values().collect())
    }
}

/// What is upcoming for each handler, and the number of steps.
struct ByHandler(BTreeMap<String, Upcoming>, usize);

impl ByHandler {
    fn of(&mut self, handler: &str) -> &mut Upcoming {
        self.0
            .entry(handler.to_owned())
            .or_insert_with(|| Upcoming {
                handler: handler.to_owned(),
                further: vec![0; self.1],
                ..Upcoming::default()
            })
    }
}

impl Activity {
    fn add(&mut self, is_failure: bool, late: Duration) {
        self.attempts += 1;
        self.failures += u64::from(is_failure);
        let share = 1.0 / self.attempts as f64;
        self.mean_late = self.mean_late.mul_f64(1.0 - share) + late.mul_f64(share);
        self.max_late = self.max_late.max(late);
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
