//! What is known about a recurring job.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use tokio::sync::Notify;

use super::context::{RunId, RunSource};
use super::{Registry, Work};
use crate::observe::{Label, Outcome};
use crate::runtime::{AlarmId, CellId, Membership, Shard};
use crate::schedule::{Plan, Policy, Schedule};
use crate::sync::Mutex;
use crate::time::{Now, Time};

pub(crate) struct Job {
    pub(super) shard: Arc<Shard>,
    /// Unique in its scheduler. It orders this job's runs among others that are due with them.
    pub(super) sequence: u64,
    pub(super) name: Option<Box<Name>>,
    pub(super) state: Mutex<JobState>,
    pub(super) membership: Option<Box<Membership>>,
    pub(super) work: Work,
}

pub(crate) struct Name {
    pub(crate) text: Arc<str>,
    pub(crate) registry: Arc<Registry>,
}

pub(super) struct JobState {
    pub(super) plan: Plan,
    pub(super) running: RunningAttempts,
    pub(super) life: Life,
    /// Set for the next attempt. It means something only while the job is `Life::Live`.
    pub(super) alarm: AlarmId,
    /// False if the alarm is known not to be set, which saves taking the shard's lock.
    pub(super) is_alarm_set: bool,
    /// By its handle. The plan is also paused while the scheduler is.
    pub(super) paused: bool,
    /// Another job has taken its name.
    pub(super) replaced: bool,
    /// It was cancelled or aborted, or the scheduler is shutting down.
    pub(super) stopping: bool,
    /// The steady time at which the last run started, in nanoseconds.
    pub(super) last_run: i64,
    pub(super) cold: Option<Box<ColdState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    New,
    Live,
    /// One thread is letting go of the closure and the name.
    Ending,
    Ended,
}

/// What most jobs never need.
#[derive(Default)]
pub(super) struct ColdState {
    pub(super) pending: Vec<PendingAttempt>,
    /// How many of those the shard counts as waiting, apart from the one that the alarm is set for.
    pub(super) counted: usize,
    /// Set for the next slot, if the overlap policy must see each slot on time, permit or not.
    pub(super) slot_alarm: Option<AlarmId>,
    pub(super) failures: u64,
    pub(super) last_failure: Option<Outcome>,
    /// Its latest run to end has failed.
    pub(super) has_failed: bool,
    /// That run, while it can be retried.
    pub(super) failed: Option<RunId>,
    /// A one-shot that was declared again: the pending attempts are left to the new job.
    pub(super) is_handing_over: bool,
    /// It is that new job, so it may well end without a run of its own.
    pub(super) has_taken_over: bool,
    /// Notified when the job is told to stop, and when it has ended.
    pub(super) changed: Option<Arc<Notify>>,
}

/// An attempt that waits for its time or for a permit.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingAttempt {
    /// On the steady clock.
    pub(super) due: Time,
    /// `None` for the first attempt at the plan's queued run, whose slot is settled at its start.
    pub(super) run: Option<RunId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RunningAttempt {
    /// The [`RunId::tag`] of its run.
    pub(super) run: u64,
    pub(super) cell: CellId,
    pub(super) is_aborting: bool,
    /// The user has aborted this run alone, which makes it a failure that can be retried.
    pub(super) is_aborted_by_hand: bool,
    /// The job was cancelled or moved, so nothing may follow the attempt.
    pub(super) is_last: bool,
}

/// A list that needs no allocation for one attempt. Only `Overlap::Allow` has more.
#[derive(Default)]
pub(super) enum RunningAttempts {
    #[default]
    None,
    One(RunningAttempt),
    #[expect(clippy::box_collection, reason = "it keeps every job a word smaller")]
    Many(Box<Vec<RunningAttempt>>),
}

impl RunningAttempts {
    pub(super) fn all(&mut self) -> &mut [RunningAttempt] {
        match self {
            RunningAttempts::None => &mut [],
            RunningAttempts::One(attempt) => std::slice::from_mut(attempt),
            RunningAttempts::Many(attempts) => attempts,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, RunningAttempts::None)
    }

    pub(super) fn get(&mut self, run: &RunId) -> Option<&mut RunningAttempt> {
        self.all()
            .iter_mut()
            .find(|attempt| attempt.run == run.tag())
    }

    #[inline]
    pub(super) fn add(&mut self, attempt: RunningAttempt) {
        match self {
            RunningAttempts::None => *self = RunningAttempts::One(attempt),
            RunningAttempts::One(first) => {
                *self = RunningAttempts::Many(vec![*first, attempt].into())
            }
            RunningAttempts::Many(attempts) => attempts.push(attempt),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, run: &RunId) -> RunningAttempt {
        if let RunningAttempts::One(only) = *self {
            *self = RunningAttempts::None;
            return only;
        }
        let removed = *self.get(run).expect("an attempt ends once");
        match self {
            RunningAttempts::Many(all) if all.len() > 1 => {
                all.retain(|other| other.run != removed.run)
            }
            _ => *self = RunningAttempts::None,
        }
        removed
    }
}

impl JobState {
    pub(super) fn is_live(&self) -> bool {
        matches!(self.life, Life::New | Life::Live)
    }

    pub(super) fn pending(&self) -> &[PendingAttempt] {
        self.cold.as_ref().map_or(&[], |cold| &cold.pending)
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.cold.as_ref().is_some_and(|cold| cold.is_handing_over)
    }

    /// Whoever waits for a change, to be notified once no lock is held.
    pub(super) fn listeners(&self) -> Option<Arc<Notify>> {
        self.cold.as_ref()?.changed.clone()
    }

    pub(super) fn cold(&mut self) -> &mut ColdState {
        self.cold.get_or_insert_default()
    }
}

impl Job {
    /// Starts a job, in place of any other of that name.
    pub(crate) fn spawn(
        shard: &Arc<Shard>,
        name: Option<Name>,
        membership: Option<Membership>,
        schedule: Schedule,
        policy: Policy,
        work: Work,
    ) -> Arc<Job> {
        let shared = &shard.shared;
        let now = shared.now_if(schedule.uses_wall_clock(&policy));
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&shared.settings.time_zone);
        let job = Arc::new(Job {
            shard: Arc::clone(shard),
            sequence: shared.next_sequence(),
            name: name.map(Box::new),
            membership: membership.map(Box::new),
            work,
            state: Mutex::new(JobState {
                plan: Plan::new(schedule, policy, now),
                running: RunningAttempts::None,
                life: Life::New,
                alarm: AlarmId::default(),
                is_alarm_set: false,
                paused: false,
                replaced: false,
                stopping: false,
                last_run: 0,
                cold: None,
            }),
        });
        if let Some(name) = &job.name {
            name.registry.install(&name.text, &job);
        }
        job.update_at(Some(now), |_, _| ());
        job
    }

    pub(super) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref().map(|name| &name.text)
    }
}

impl RunSource for Job {
    fn label(&self) -> Label<'_> {
        Label {
            id: Some(self.sequence),
            name: self.name(),
            group: self.membership.as_deref().and_then(Membership::group_name),
            ..Label::ONE_SHOT
        }
    }

    fn key_id(&self) -> u64 {
        static PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        PROCESS.hash_one((self.shard.shared.address(), self.sequence))
    }

    fn now(&self) -> Now {
        self.shard.shared.now()
    }

    fn is_stopping(&self) -> bool {
        self.state.lock().stopping
    }

    fn changed(&self) -> Arc<Notify> {
        Arc::clone(self.state.lock().cold().changed.get_or_insert_default())
    }

    fn is_aborting(&self, run: &RunId) -> bool {
        let mut state = self.state.lock();
        (state.running.get(run)).is_none_or(|attempt| attempt.is_aborting)
    }
}

// With the reference counts, that fits a 240-byte block of the usual allocators.
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(tickwheel_loom)))]
#[test]
fn a_job_stays_small() {
    assert!(size_of::<Job>() <= 216, "{}", size_of::<Job>());
}
