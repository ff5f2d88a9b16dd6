//! What is known about a job.

use std::sync::Arc;

use tokio::sync::Notify;

use super::flights::Flights;
use super::{Identity, Registry, Work};
use crate::runtime::{Outcome, Shard};
use crate::schedule::{Plan, Policy, Schedule};
use crate::sync::Mutex;
use crate::time::{Now, Time};
use crate::wheel::Id;

pub(crate) struct Job {
    pub(super) shard: Arc<Shard>,
    /// Orders this job's runs among others that are due at the same time.
    pub(super) sequence: u64,
    pub(super) name: Option<Box<Name>>,
    pub(super) work: Work,
    pub(super) record: Mutex<Record>,
}

pub(crate) struct Name {
    pub(crate) text: Arc<str>,
    pub(crate) registry: Arc<Registry>,
    /// Set if the job is one attempt at a stored run.
    pub(crate) stored: Option<Box<Identity>>,
}

pub(super) struct Record {
    pub(super) plan: Plan,
    pub(super) flights: Flights,
    pub(super) life: Life,
    /// Means something only while the job is `Life::Live`.
    pub(super) alarm: Id,
    /// What the alarm is set for, on the plan's clock.
    pub(super) alarm_at: Time,
    /// By its handle. The plan is also paused while the scheduler is.
    pub(super) paused: bool,
    /// Another job has taken its name.
    pub(super) replaced: bool,
    /// It was cancelled or aborted, or the scheduler is shutting down.
    pub(super) stopping: bool,
    /// The steady time at which the last run started, in nanoseconds.
    pub(super) last_run: i64,
    pub(super) rare: Option<Box<Rare>>,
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
pub(super) struct Rare {
    pub(super) failures: u64,
    pub(super) last_failure: Option<Outcome>,
    /// Notified when the job is told to stop, and when it has ended.
    pub(super) changed: Option<Arc<Notify>>,
}

impl Record {
    /// An `alarm_at` that equals no other, so that the alarm is set anew.
    pub(super) const UNKNOWN: Time = Time::MIN;

    #[inline]
    pub(super) fn alarm_has_passed(&self, now: Now) -> bool {
        self.plan.at(self.alarm_at).has_passed(now)
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.life, Life::New | Life::Live)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    pub(super) fn changed(&self) -> Option<Arc<Notify>> {
        self.rare.as_ref()?.changed.clone()
    }

    pub(super) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

impl Job {
    /// Starts a job, in place of any other of that name.
    pub(crate) fn spawn(
        shard: &Arc<Shard>,
        name: Option<Name>,
        schedule: Schedule,
        policy: Policy,
        work: Work,
    ) -> Arc<Job> {
        let hub = &shard.hub;
        let now = hub.now_if(schedule.uses_wall_clock(&policy));
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&hub.time_zone);
        let job = Arc::new(Job {
            shard: Arc::clone(shard),
            sequence: hub.next_sequence(),
            name: name.map(Box::new),
            work,
            record: Mutex::new(Record {
                plan: Plan::new(schedule, policy, now),
                flights: Flights::default(),
                life: Life::New,
                alarm: Id::default(),
                alarm_at: Time::NEVER,
                paused: false,
                replaced: false,
                stopping: false,
                last_run: 0,
                rare: None,
            }),
        });
        if let Some(name) = &job.name {
            name.registry.install(&name.text, &job);
        }
        job.update_at(Some(now), |_, _| ());
        job
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref().map(|name| &name.text)
    }
}

// With the reference counts, that fills a 240-byte block of the usual allocators.
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(tickwheel_loom)))]
#[test]
fn a_job_stays_small() {
    assert!(size_of::<Job>() <= 216, "{}", size_of::<Job>());
}
