//! tickwheel itself.

use std::time::Duration;

use tickwheel::{Group, JobHandle, Limits, ScheduleHandle, Scheduler};
use tokio::time::Instant;

use super::{Contender, Grouped, Periodic, Work};

pub struct Tickwheel<const PRECISE: bool>(pub Scheduler);

pub type Wheel = Tickwheel<false>;
pub type PreciseWheel = Tickwheel<true>;

impl<const PRECISE: bool> Contender for Tickwheel<PRECISE> {
    type Handle = JobHandle<()>;

    const NEEDS_CONTEXT: bool = false;

    fn new(limit: Option<usize>) -> Self {
        let mut builder = Scheduler::builder().max_concurrency(limit.unwrap_or(usize::MAX));
        if PRECISE {
            builder = builder.precise_timing();
        }
        Self(builder.build())
    }

    fn spawn(&self, job: impl Work) -> Self::Handle {
        self.0.spawn(job)
    }

    fn spawn_at(&self, when: Instant, job: impl Work) -> Self::Handle {
        self.0.spawn_at(when, job)
    }

    fn spawn_after(&self, delay: Duration, job: impl Work) -> Self::Handle {
        self.0.spawn_after(delay, job)
    }

    fn abort(&self, handle: Self::Handle) {
        handle.abort();
    }

    fn reset<F: Work>(&self, handle: &mut Self::Handle, when: Instant, _: impl FnOnce() -> F) {
        assert!(handle.reset(when), "a waiting job can be moved");
    }

    async fn join(handle: Self::Handle) -> bool {
        handle.await.is_ok()
    }

    async fn shutdown(&self, handles: Vec<Self::Handle>) {
        assert_eq!(self.0.shutdown().await.cancelled, handles.len());
        drop(handles);
    }
}

impl Grouped for Wheel {
    type Group = Group;

    fn groups(&self, count: usize, limit: usize) -> Vec<Group> {
        self.0
            .set_limits("tenant/*", Limits::new().concurrency(limit));
        (0..count)
            .map(|index| self.0.group(format!("tenant/{index}")))
            .collect()
    }

    fn spawn_in(&self, group: &Group, when: Instant, job: impl Work) {
        group.spawn_at(when, job);
    }
}

impl Periodic for Wheel {
    type Schedule = ScheduleHandle;

    fn spawn_every<F: Work>(
        &self,
        period: Duration,
        job: impl FnMut() -> F + Send + 'static,
    ) -> ScheduleHandle {
        self.0.spawn_every(period, job)
    }
}
