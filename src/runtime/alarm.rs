//! How the engine calls on a recurring job, or on anything else that makes attempts.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::{BoxedTask, CellId, Membership};
use crate::time::Time;

/// Who acts on an alarm that has come due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FiredBy {
    /// A runner, through `Alarm::start`. The alarm queues for a permit, as a task does.
    Runner,
    /// The driver, on time and with no permit, through `Alarm::ring`.
    Driver,
}

/// The owner of an alarm. Each call finds the alarm unset, and may set it again.
pub(crate) trait Alarm: Any + Send + Sync {
    /// The one way in which an attempt starts. The runner has a permit, and will run the task in
    /// `cell`. An owner that has nothing to start calls `Shard::end_attempt` with no outcome.
    fn start(self: Arc<Self>, cell: CellId, now: Time) -> Option<BoxedTask>;

    /// An alarm that is `FiredBy::Driver` has come due.
    fn ring(self: Arc<Self>) {}

    /// Returns whether the change kept a run from starting.
    fn notify(self: Arc<Self>, change: SchedulerChange) -> bool;

    /// Its group and priority, which never change. `None` for the defaults.
    fn membership(&self) -> Option<&Membership>;
}

/// A change to the whole scheduler or to a group, which the owners of alarms are told of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SchedulerChange {
    PausedOrResumed,
    ClockSteppedBack(Duration),
    GroupAborted,
    Draining,
    Closing,
}
