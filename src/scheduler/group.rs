//! Groups of jobs, with limits of their own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{JobBuilder, JobHandle, ScheduleHandle, Scheduler};
use crate::job::JobOutput;
use crate::observe::Stats;
use crate::runtime::{GroupKind, GroupRef, Membership};
use crate::schedule::Schedule;
use crate::schedule::limits::Limits;
use crate::time::Deadline;

/// Spawns and controls the jobs of one group. From [`Scheduler::group`].
///
/// The highest priority that may start goes first. At equal priority groups take turns, and the
/// jobs with no group count as one. Within a group it is deadline order. A job that waits for its
/// group holds no permit, and delays no other group.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::{Limits, Scheduler};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let scheduler = Scheduler::new(64);
/// scheduler.set_limits("tenant/*", Limits::new().concurrency(5));
///
/// let tenant = scheduler.group("tenant/7");
/// for _ in 0..100 {
///     tenant.spawn(tokio::time::sleep(Duration::from_secs(1)));
/// }
/// let urgent = tenant.priority(10).spawn(async { "first" });
///
/// assert_eq!(urgent.await.unwrap(), "first");
/// assert_eq!(tenant.stats().running, 5);
/// # }
/// ```
#[derive(Clone)]
pub struct Group {
    scheduler: Scheduler,
    group: Arc<GroupRef>,
    priority: i16,
}

/// A snapshot of one group, from [`Scheduler::groups`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// The limits in force: its own, or else those of its longest pattern.
    pub limits: Limits,
    /// Whether it is [paused](Group::pause).
    pub is_paused: bool,
    /// Its counts.
    pub stats: Stats,
}

impl Scheduler {
    /// The group with this name. It needs no declaring, and takes no memory once it has no job, no
    /// `Group`, no limits of its own and no pause.
    pub fn group(&self, name: impl AsRef<str>) -> Group {
        Group {
            scheduler: self.clone(),
            group: self.group_ref(name.as_ref()),
            priority: 0,
        }
    }

    pub(super) fn group_ref(&self, name: &str) -> Arc<GroupRef> {
        GroupRef::new(&self.0.engine.shared, GroupKind::Named, name)
    }

    /// Limits the group with this name. A name that ends in `*` is a pattern, and limits each group
    /// with that prefix on its own.
    ///
    /// An exact name beats a pattern and a longer pattern a shorter, so `Limits::new()` exempts a
    /// group. The change applies at once. Attempts that are running go on, and count against it.
    /// The scheduler's own limit holds on top.
    pub fn set_limits(&self, name: impl AsRef<str>, limits: Limits) {
        self.0.engine.set_limits(name.as_ref(), Some(limits));
    }

    /// Undoes [`set_limits`](Scheduler::set_limits) for this name or pattern.
    pub fn remove_limits(&self, name: impl AsRef<str>) {
        self.0.engine.set_limits(name.as_ref(), None);
    }

    /// Every group that is in use, in the order of their names.
    pub fn groups(&self) -> Vec<GroupStatus> {
        let snapshots = self.0.engine.groups().into_iter();
        let mut groups = Vec::from_iter(snapshots.map(|group| GroupStatus {
            name: group.name.to_string(),
            limits: group.limits,
            is_paused: group.is_paused,
            stats: group.stats,
        }));
        groups.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        groups
    }
}

impl Group {
    /// The group's name.
    pub fn name(&self) -> &str {
        &self.group.name
    }

    /// The same group, for jobs of this priority. The default is 0, and higher goes first.
    #[must_use = "only the `Group` that is returned has the priority"]
    pub fn priority(&self, priority: i16) -> Group {
        Group {
            priority,
            ..self.clone()
        }
    }

    fn membership(&self) -> Membership {
        Membership {
            group: Some(Arc::clone(&self.group)),
            priority: self.priority,
        }
    }

    /// [`Scheduler::spawn`], in this group.
    pub fn spawn<F>(&self, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.spawn_after(Duration::ZERO, future)
    }

    /// [`Scheduler::spawn_after`], in this group.
    pub fn spawn_after<F>(&self, delay: Duration, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        (self.scheduler).spawn_after_in(Some(self.membership()), delay, future)
    }

    /// [`Scheduler::spawn_at`], in this group.
    pub fn spawn_at<F>(&self, when: impl Into<Deadline>, future: F) -> JobHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        (self.scheduler).spawn_at_in(Some(self.membership()), when.into(), future)
    }

    /// [`Scheduler::spawn_every`], in this group.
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

    /// [`Scheduler::job`], in this group.
    pub fn job(&self, schedule: impl Into<Schedule>) -> JobBuilder<'_> {
        JobBuilder::new(&self.scheduler, schedule.into(), self.membership())
    }

    /// Starts none of the group's jobs until [`resume`](Group::resume). Running jobs go on.
    ///
    /// Jobs that come due wait as they would for a permit, so the [missed](JobBuilder::missed)
    /// policy applies afterwards. A [`drain`](Scheduler::drain) ends the pause, and so does
    /// dropping the last `Scheduler` and `Group`.
    pub fn pause(&self) {
        self.scheduler.0.engine.set_group_paused(&self.group, true);
    }

    /// Ends a [`pause`](Group::pause).
    pub fn resume(&self) {
        self.scheduler.0.engine.set_group_paused(&self.group, false);
    }

    /// Aborts every job of the group, of any priority, as its handle would. The group can be used
    /// again. This looks at all the jobs of the scheduler.
    pub fn abort_all(&self) {
        self.scheduler.0.engine.abort_group(&self.group);
    }

    /// Counts over the group's jobs. The totals start again once the group has been out of use.
    pub fn stats(&self) -> Stats {
        self.group.stats()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("name", &self.name())
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
