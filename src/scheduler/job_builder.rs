//! A job's options.

use std::sync::Arc;

use super::{ScheduleHandle, Scheduler};
use crate::job::{self, Job, JobOutput, Name, Run, StateMut, Work};
use crate::runtime::Membership;
use crate::schedule::{Overlap, Policy, Schedule, job_options};

/// A job's options, from [`Scheduler::job`].
///
/// ```
/// use std::time::Duration;
/// use tickwheel::{Overlap, Retry, Schedule, Scheduler};
///
/// # async fn sync_inventory() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// # let scheduler = Scheduler::new(16);
/// let sync = scheduler
///     .job(Schedule::every(Duration::from_secs(300)))
///     .name("sync-inventory")
///     .times(3)
///     .overlap(Overlap::Skip)
///     .timeout(Duration::from_secs(30))
///     .retry(Retry::exponential(Duration::from_secs(1)).attempts(5))
///     .spawn(sync_inventory);
///
/// sync.finished().await;
/// assert_eq!(sync.status().runs, 3);
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until one of the `spawn` methods is called"]
pub struct JobBuilder<'a> {
    scheduler: &'a Scheduler,
    name: Option<Arc<str>>,
    schedule: Schedule,
    policy: Policy,
    membership: Membership,
}

impl<'a> JobBuilder<'a> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        schedule: Schedule,
        membership: Membership,
    ) -> JobBuilder<'a> {
        JobBuilder {
            scheduler,
            name: None,
            schedule,
            policy: Policy::DEFAULT,
            membership,
        }
    }

    /// Names the job, for [`Scheduler::get`], logs and events.
    ///
    /// It replaces any job of that name. A run of the old job that is in flight finishes, and the
    /// new job starts nothing until then.
    ///
    /// With the same recurring schedule the new job keeps the next slot, and with the same single
    /// time it makes any further attempts at that run. Otherwise the slots go as for
    /// [`reschedule`](ScheduleHandle::reschedule).
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().into());
        self
    }

    /// Puts the job in a [group](Scheduler::group), under that group's limits.
    pub fn group(mut self, name: impl AsRef<str>) -> Self {
        self.membership.group = Some(self.scheduler.group_ref(name.as_ref()));
        self
    }

    /// Sets which of the jobs that are due goes first. The default is 0, and higher goes first.
    pub fn priority(mut self, priority: i16) -> Self {
        self.membership.priority = priority;
        self
    }

    job_options!(policy);

    /// Adds one run now, before the schedule's first slot.
    pub fn immediately(mut self) -> Self {
        self.policy.immediately = true;
        self
    }

    /// Sets what happens to a slot while an earlier run is in flight. The default is
    /// [`Overlap::Wait`].
    pub fn overlap(mut self, overlap: Overlap) -> Self {
        self.policy.overlap = overlap;
        self
    }

    /// Starts the schedule. Each attempt calls `job` and runs its future.
    pub fn spawn<F, Fut>(self, mut job: F) -> ScheduleHandle
    where
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output: JobOutput> + Send + 'static,
    {
        self.start(Work::new::<false, _, _>(move |_| job()))
    }

    /// Like [`spawn`](JobBuilder::spawn), but hands each attempt a clone of `state` and its
    /// [`Run`].
    ///
    /// ```
    /// use std::sync::{Arc, Mutex};
    /// use std::time::Duration;
    /// use tickwheel::{Schedule, Scheduler};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// # let scheduler = Scheduler::new(16);
    /// let seen = Arc::new(Mutex::new(Vec::new()));
    /// let job = scheduler
    ///     .job(Schedule::every(Duration::from_secs(1)))
    ///     .times(3)
    ///     .spawn_with(seen.clone(), |seen, run| async move {
    ///         seen.lock().unwrap().push(run.number());
    ///     });
    ///
    /// job.finished().await;
    /// assert_eq!(*seen.lock().unwrap(), [1, 2, 3]);
    /// # }
    /// ```
    pub fn spawn_with<S, F, Fut>(self, state: S, mut job: F) -> ScheduleHandle
    where
        S: Clone + Send + 'static,
        F: FnMut(S, Run) -> Fut + Send + 'static,
        Fut: Future<Output: JobOutput> + Send + 'static,
    {
        self.start(Work::new::<false, _, _>(move |run| {
            job(state.clone(), run())
        }))
    }

    /// Like [`spawn_with`](JobBuilder::spawn_with), for state that the job owns and changes.
    ///
    /// The state keeps its changes when an attempt fails, panics or is dropped. Attempts that
    /// overlap take turns at it.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::{Schedule, Scheduler};
    ///
    /// # async fn fetch_after(cursor: u64) -> std::io::Result<u64> { Ok(cursor + 10) }
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// # let scheduler = Scheduler::new(16);
    /// scheduler
    ///     .job(Schedule::every(Duration::from_secs(60)))
    ///     .spawn_mut(0, |mut cursor, _run| async move {
    ///         *cursor = fetch_after(*cursor).await?;
    ///         Ok::<_, std::io::Error>(())
    ///     });
    /// # }
    /// ```
    pub fn spawn_mut<S, F, Fut>(self, state: S, job: F) -> ScheduleHandle
    where
        S: Send + 'static,
        F: Fn(StateMut<S>, Run) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: JobOutput> + Send + 'static,
    {
        let shared = (Arc::new(tokio::sync::Mutex::new(state)), Arc::new(job));
        self.spawn_with(shared, async |(state, job), run| {
            job(StateMut::lock(state).await, run).await
        })
    }

    /// Like [`spawn`](JobBuilder::spawn), for code that blocks. It runs on Tokio's blocking pool,
    /// under the same limit.
    ///
    /// A closure cannot be interrupted. After a timeout or an abort, the attempt ends and frees its
    /// permit only when the closure returns.
    pub fn spawn_blocking<F, R>(self, job: F) -> ScheduleHandle
    where
        F: Fn() -> R + Send + Sync + 'static,
        R: JobOutput + 'static,
    {
        let job = Arc::new(job);
        self.start(Work::new::<true, _, _>(move |run| {
            job::blocking(run(), Arc::clone(&job))
        }))
    }

    fn start(self, work: Work) -> ScheduleHandle {
        let inner = &self.scheduler.0;
        let name = self.name.map(|text| Name {
            text,
            registry: Arc::clone(&inner.registry),
        });
        let shard = inner.engine.local_shard();
        let membership = self.membership.unless_default();
        ScheduleHandle(Job::spawn(
            shard,
            name,
            membership,
            self.schedule,
            self.policy,
            work,
        ))
    }
}
