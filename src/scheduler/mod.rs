//! The public interface: the scheduler, its builders and its handles.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod attempts;
mod builder;
mod group;
mod handle;
mod job_builder;
mod schedule_handle;
mod shutdown;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;

pub use builder::Builder;
pub use group::{Group, GroupStatus};
pub use handle::{AbortHandle, AbortOnDrop, JobHandle};
pub use job_builder::JobBuilder;
pub use schedule_handle::ScheduleHandle;
pub use shutdown::ShutdownReport;

use crate::job::{Job, JobOutput, Registry, Status};
use crate::observe::{Event, Stats};
use crate::runtime::{Engine, Membership, RawJoinHandle};
use crate::schedule::Schedule;
use crate::time::{Deadline, Time};

/// Runs futures at their time, under a limit on how many run at once.
///
/// Clones are cheap and share one scheduler. Every method that schedules is synchronous, and works
/// from any thread, from inside a job and from a destructor.
///
/// Dropping every clone cancels nothing: the jobs still run, as Tokio's tasks do. To stop them,
/// call [`shutdown`](Scheduler::shutdown).
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Scheduler;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let scheduler = Scheduler::new(16);
/// let reminder = scheduler.spawn_after(Duration::from_secs(60), async { "time is up" });
/// assert_eq!(reminder.await.unwrap(), "time is up");
/// # }
/// ```
#[derive(Clone)]
pub struct Scheduler(Arc<Inner>);

/// What the clones share. The driver does not hold it, and so learns when they are all gone.
struct Inner {
    engine: Engine,
    registry: Arc<Registry>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    sources: attempts::Sources,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.engine.orphan();
    }
}

impl Scheduler {
    /// Starts a scheduler on the current runtime that runs at most `max_concurrency` jobs at once.
    /// `usize::MAX` means no limit.
    ///
    /// # Panics
    ///
    /// If `max_concurrency` is zero, or for the reasons that [`Builder::build`] does.
    #[track_caller]
    pub fn new(max_concurrency: usize) -> Scheduler {
        Scheduler::builder()
            .max_concurrency(max_concurrency)
            .build()
    }

    /// Configures a scheduler.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs `future` as soon as the limit allows.
    pub fn spawn<F>(&self, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.spawn_after(Duration::ZERO, future)
    }

    /// Runs `future` once `delay` has passed. Any delay is accepted.
    pub fn spawn_after<F>(&self, delay: Duration, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.spawn_after_in(None, delay, future)
    }

    fn spawn_after_in<F>(
        &self,
        membership: Option<Membership>,
        delay: Duration,
        future: F,
    ) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let shard = self.0.engine.local_shard();
        let now = shard.shared.runtime().now();
        let when = Deadline::steady(now + delay);
        JobHandle::new(RawJoinHandle::spawn(shard, future, membership, when, now))
    }

    /// Runs `future` at `when`, and never earlier. A time in the past means now.
    ///
    /// `when` is an `Instant`, or a time on the wall clock: see [`Deadline`]. Jobs that are due
    /// start in the order of their deadlines, and ties in the order of these calls.
    pub fn spawn_at<F>(&self, when: impl Into<Deadline>, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.spawn_at_in(None, when.into(), future)
    }

    fn spawn_at_in<F>(
        &self,
        membership: Option<Membership>,
        when: Deadline,
        future: F,
    ) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let shard = self.0.engine.local_shard();
        JobHandle::new(RawJoinHandle::spawn(
            shard,
            future,
            membership,
            when,
            Time::MIN,
        ))
    }

    /// Calls `job` and runs its future once in every `period`, the first time one period from now.
    ///
    /// The slots lie on a grid that does not drift, and runs never overlap. However many slots
    /// pass during a stall or a long run, one late run follows. An `Err` or a panic is logged, and
    /// the schedule goes on. For other behaviour, use [`job`](Scheduler::job).
    ///
    /// An `async` block that uses `?` must name its error type, as in `Ok::<_, io::Error>(())`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let scheduler = tickwheel::Scheduler::new(16);
    /// let heartbeat = scheduler.spawn_every(Duration::from_secs(10), || async {
    ///     println!("still here");
    /// });
    ///
    /// tokio::time::sleep(Duration::from_secs(35)).await;
    /// assert_eq!(heartbeat.status().runs, 3);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn spawn_every<F, Fut>(&self, period: Duration, job: F) -> ScheduleHandle
    where
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output: JobOutput> + Send + 'static,
    {
        self.job(Schedule::every(period)).spawn(job)
    }

    /// Like [`spawn_every`](Scheduler::spawn_every), at the times of a [cron](crate::Cron)
    /// expression.
    ///
    /// An expression that names no time zone is read in the scheduler's, which is UTC unless
    /// [set](Builder::time_zone).
    ///
    /// ```
    /// use tickwheel::jiff::Timestamp;
    /// use tickwheel::{Scheduler, WallClock};
    /// # use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let first_of_march: Timestamp = "2027-03-01T00:00Z".parse()?;
    /// let clock = WallClock::starting_at(first_of_march);
    /// let scheduler = Scheduler::builder().wall_clock(clock).build();
    /// let report = scheduler.spawn_cron("TZ=Europe/Berlin 30 9 * * *", || async {})?;
    ///
    /// // On paused time a month takes no time. The clocks go forward on the 28th.
    /// tokio::time::sleep(Duration::from_secs(31 * 24 * 3600)).await;
    /// let status = report.status();
    /// assert_eq!(status.runs, 31);
    /// let next_run = Timestamp::try_from(status.next_run.unwrap())?;
    /// assert_eq!(next_run.to_string(), "2027-04-01T07:30:00Z");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Cron::parse`](crate::Cron::parse).
    #[cfg(feature = "cron")]
    pub fn spawn_cron<F, Fut>(
        &self,
        expression: &str,
        job: F,
    ) -> Result<ScheduleHandle, crate::CronError>
    where
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output: JobOutput> + Send + 'static,
    {
        Ok(self.job(Schedule::cron(expression)?).spawn(job))
    }

    /// Begins a job with a schedule, and perhaps a name, bounds, a timeout or retries.
    pub fn job(&self, schedule: impl Into<Schedule>) -> JobBuilder<'_> {
        JobBuilder::new(self, schedule.into(), Membership::default())
    }

    /// The job with this name, unless it has ended or been cancelled.
    pub fn get(&self, name: &str) -> Option<ScheduleHandle> {
        self.0.registry.get(name).map(ScheduleHandle)
    }

    /// The job with this [`Status::id`], unless it has ended. This looks at every job.
    pub fn get_by_id(&self, id: u64) -> Option<ScheduleHandle> {
        Job::find(&self.0.engine, id).map(ScheduleHandle)
    }

    /// [Cancels](ScheduleHandle::cancel) the job with this name. `false` if there is none.
    pub fn remove(&self, name: &str) -> bool {
        self.0.registry.remove(name)
    }

    /// The status of every job that has a [`ScheduleHandle`] and has neither ended nor been
    /// replaced, oldest first.
    pub fn jobs(&self) -> Vec<Status> {
        Job::list(&self.0.engine)
    }

    /// Starts nothing until [`resume`](Scheduler::resume). Running jobs go on.
    ///
    /// Slots that pass meanwhile are not replayed, but a one-shot that came due runs afterwards.
    /// A [`drain`](Scheduler::drain) ends the pause, and so does dropping the last `Scheduler`.
    pub fn pause(&self) {
        self.0.engine.set_paused(true);
    }

    /// Ends a [`pause`](Scheduler::pause). Jobs that were paused one by one stay so.
    pub fn resume(&self) {
        self.0.engine.set_paused(false);
    }

    /// Whether it is [paused](Scheduler::pause).
    pub fn is_paused(&self) -> bool {
        self.0.engine.shared.is_paused()
    }

    /// The most jobs that it runs at once. `usize::MAX` means no limit.
    pub fn max_concurrency(&self) -> usize {
        self.0.engine.shared.settings.limit
    }

    /// Counts over all jobs.
    pub fn stats(&self) -> Stats {
        self.0.engine.stats()
    }

    /// What happens to every job from now on. The stream ends when the scheduler has.
    ///
    /// Jobs never wait for a listener. One that falls more than 4,096 events behind loses the
    /// oldest, and receives [`Event::Lagged`] in their place.
    pub fn events(&self) -> impl Stream<Item = Event> + Send + Unpin + use<> {
        self.0.engine.shared.observers.subscribe()
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
