//! Jobs by name.

use std::collections::HashMap;
use std::collections::hash_map::RandomState;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use super::Job;
use super::state::JobState;
use crate::runtime::StopMode;
use crate::schedule::Edit;
use crate::sync::{MODEL_CHECKED, Mutex};

/// Splitting the names keeps threads apart, and bounds the pause when a table grows.
const BUCKETS: usize = if MODEL_CHECKED { 1 } else { 64 };

type Bucket = Mutex<HashMap<Arc<str>, Holders>>;

#[derive(Default)]
pub(crate) struct Registry {
    /// Made for the first name.
    buckets: OnceLock<Box<[Bucket]>>,
    hasher: RandomState,
}

/// Who holds a name. While there is a `retiring` job, the `current` one starts nothing. So however
/// often a name changes hands, there is at most one of each.
#[derive(Default)]
struct Holders {
    current: Option<Arc<Job>>,
    /// A job that was replaced with a run in flight.
    retiring: Option<Arc<Job>>,
}

fn is(holder: Option<&Arc<Job>>, job: &Arc<Job>) -> bool {
    holder.is_some_and(|holder| Arc::ptr_eq(holder, job))
}

impl Registry {
    fn bucket(&self, name: &str) -> &Bucket {
        let buckets = self
            .buckets
            .get_or_init(|| (0..BUCKETS).map(|_| Bucket::default()).collect());
        &buckets[self.hasher.hash_one(name) as usize % BUCKETS]
    }

    /// The job under `name`, unless it has been told to stop.
    pub(crate) fn get(&self, name: &str) -> Option<Arc<Job>> {
        let bucket = self.bucket(name).lock();
        let job = bucket.get(name)?.current.as_ref()?;
        let state = job.state.lock();
        (state.is_live() && !state.stopping).then(|| Arc::clone(job))
    }

    /// Cancels the job under `name`. Of several callers, one gets `true`.
    pub(crate) fn remove(&self, name: &str) -> bool {
        let bucket = self.bucket(name).lock();
        let Some(holders) = bucket.get(name) else {
            return false;
        };
        // Stopped under the name's lock, so that a replacement comes wholly before or after.
        let stop = |job: &Arc<Job>| {
            let stop = |state: &mut JobState, now| job.begin_stop(state, StopMode::Cancel, now);
            (
                Arc::clone(job),
                job.apply(&mut job.state.lock(), None, stop),
            )
        };
        let [current, retiring] =
            [&holders.current, &holders.retiring].map(|job| job.as_ref().map(stop));
        drop(bucket);
        let found = current.as_ref().is_some_and(|(_, (stop, _))| stop.is_first);
        for (job, (stop, report)) in current.into_iter().chain(retiring) {
            job.deliver(report);
            stop.notify();
        }
        found
    }

    /// Gives `name` to a job that has not started yet.
    pub(super) fn install(&self, name: &Arc<str>, job: &Arc<Job>) {
        let mut bucket = self.bucket(name).lock();
        // A job that will be refused must not displace one that a drain lets run.
        if !job.shard.is_open() {
            return;
        }
        let holders = bucket.entry(Arc::clone(name)).or_default();
        let replaced = holders.current.replace(Arc::clone(job));
        if replaced.is_none() && holders.retiring.is_none() {
            return;
        }
        let now = Some(job.shard.shared.now());
        let mut new = job.state.lock();
        let is_paused = |state: &JobState| state.paused && !state.stopping;
        let moves = |old: &Arc<Job>| old.state.lock().plan.is_moved_by(new.plan.schedule());
        let is_moved = replaced.as_ref().is_some_and(moves);
        let retiring = holders.retiring.clone().map(|old| {
            let edit = |state: &mut JobState, now| {
                // Only this job's handle could end the pause of a run that it has to wait for.
                new.paused = is_paused(state);
                is_moved && old.edit_runs(state, Edit::Move, now)
            };
            let (_, report) = old.apply(&mut old.state.lock(), now, edit);
            (old, report)
        });
        let replaced = replaced.map(|old| {
            let retire = |state: &mut JobState, now| {
                new.paused |= is_paused(state);
                old.retire(state, &mut new, now);
                state.plan.in_flight()
            };
            let (in_flight, report) = old.apply(&mut old.state.lock(), now, retire);
            if in_flight {
                holders.retiring = Some(Arc::clone(&old));
            }
            (old, report)
        });
        new.plan.set_blocked(holders.retiring.is_some());
        drop(new);
        drop(bucket);
        for (old, report) in retiring.into_iter().chain(replaced) {
            old.deliver(report);
        }
    }

    /// Forgets a job that has ended, and lets its replacement go ahead.
    pub(super) fn leave(&self, name: &str, job: &Arc<Job>) {
        let mut bucket = self.bucket(name).lock();
        let Some(holders) = bucket.get_mut(name) else {
            return;
        };
        let mut successor = None;
        if is(holders.current.as_ref(), job) {
            holders.current = None;
        } else if is(holders.retiring.as_ref(), job) {
            holders.retiring = None;
            successor = holders.current.clone();
            if let Some(next) = &successor {
                // Two jobs are locked at once only under their name's lock, the newer first.
                let mut next = next.state.lock();
                job.hand_over(&mut job.state.lock(), &mut next);
                next.plan.set_blocked(false);
            }
        }
        if holders.current.is_none() && holders.retiring.is_none() {
            bucket.remove(name);
            if bucket.len() < bucket.capacity() / 8 {
                let room = 2 * bucket.len();
                bucket.shrink_to(room);
            }
        }
        drop(bucket);
        successor.inspect(|next| next.update(|_, _| ()));
    }

    /// The retiring job that `job` is waiting for.
    pub(super) fn predecessor(&self, name: &str, job: &Arc<Job>) -> Option<Arc<Job>> {
        let bucket = self.bucket(name).lock();
        let holders = bucket
            .get(name)
            .filter(|holders| is(holders.current.as_ref(), job))?;
        holders.retiring.clone()
    }
}
