//! What a worker for stored jobs needs of its scheduler.

use std::time::Duration;

use tokio::runtime::Handle;

use super::{ScheduleHandle, Scheduler};
use crate::job::{Job, Name, Work};
use crate::runtime::Event;
use crate::schedule::{Policy, Schedule};
use crate::time::{Deadline, nanos};

impl Scheduler {
    /// Runs `work` once, in its place among the jobs that fell due `late` ago.
    pub(crate) fn spawn_stored(
        &self,
        name: Name,
        late: Duration,
        timeout: Option<Duration>,
        work: Work,
    ) -> ScheduleHandle {
        let shard = self.0.engine.local_shard();
        let due = Deadline::steady(shard.hub.host.now().shifted(-nanos(late)));
        let policy = Policy {
            timeout,
            ..Policy::DEFAULT
        };
        let job = Job::spawn(shard, Some(name), Schedule::once(due), policy, work);
        ScheduleHandle(job)
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.engine.hub.limit()
    }

    /// The zone of its own cron expressions that name none.
    pub(crate) fn time_zone(&self) -> &jiff::tz::TimeZone {
        &self.0.engine.hub.time_zone
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.0.engine.hub.is_paused()
    }

    /// Whether it takes new jobs.
    pub(crate) fn is_open(&self) -> bool {
        self.0.engine.local_shard().is_open()
    }

    pub(crate) fn emit(&self, event: Event) {
        self.0.engine.hub.events.emit(|| event);
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.engine.hub.host.handle
    }
}
