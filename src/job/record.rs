//! What is known about a job.

use std::sync::Arc;

use tokio::sync::Notify;

use super::flights::Flights;
use super::{Registry, Work};
use crate::runtime::{Outcome, Shard};
use crate::schedule::{Plan, Policy, Schedule};
use crate::sync::Mutex;
use crate::time::{Deadline, Time};
use crate::wheel::Id;

pub(crate) struct Job {
    pub(super) shard: Arc<Shard>,
    /// Orders this job's runs among others that are due at the same time.
    pub(super) sequence: u64,
    pub(super) name: Option<Box<Name>>,
    pub(super) work: Work,
    pub(super) record: Mutex<Record>,
}

pub(super) struct Name {
    pub(super) text: Arc<str>,
    pub(super) registry: Arc<Registry>,
}

pub(super) struct Record {
    pub(super) plan: Plan,
    pub(super) flights: Flights,
    pub(super) life: Life,
    /// What the alarm is set for.
    pub(super) alarm_at: Deadline,
    /// By its handle. The plan is also paused while the scheduler is.
    pub(super) paused: bool,
    /// Another job has taken its name.
    pub(super) replaced: bool,
    /// It was cancelled or aborted, or the scheduler is shutting down.
    pub(super) stopping: bool,
    /// The steady time at which the last run started.
    pub(super) last_run: Time,
    pub(super) rare: Option<Box<Rare>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    New,
    Live {
        alarm: Id,
    },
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
    pub(super) fn is_live(&self) -> bool {
        matches!(self.life, Life::New | Life::Live { .. })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    pub(super) fn changed(&self) -> Option<Arc<Notify>> {
        self.rare.as_ref()?.changed.clone()
    }

    pub(super) fn count_failure(&mut self, outcome: Option<Outcome>) {
        let rare = self.rare.get_or_insert_default();
        rare.failures += 1;
        rare.last_failure = outcome.or(rare.last_failure.take());
    }
}

impl Job {
    /// Starts a job, in place of any other of that name.
    pub(crate) fn spawn(
        shard: &Arc<Shard>,
        name: Option<(Arc<str>, &Arc<Registry>)>,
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
            name: name.map(|(text, registry)| {
                let registry = Arc::clone(registry);
                Box::new(Name { text, registry })
            }),
            work,
            record: Mutex::new(Record {
                plan: Plan::new(schedule, policy, now),
                flights: Flights::default(),
                life: Life::New,
                alarm_at: Deadline::NEVER,
                paused: false,
                replaced: false,
                stopping: false,
                last_run: Time::NEVER,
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
