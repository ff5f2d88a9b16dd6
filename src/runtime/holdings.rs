//! What a shard holds, in the little detail that the driver needs.

/// A set of kinds of things.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Holdings(u8);

impl Holdings {
    pub(super) const NONE: Holdings = Holdings(0);
    pub(super) const STEADY_TIMERS: Holdings = Holdings(1);
    pub(super) const WALL_TIMERS: Holdings = Holdings(2);
    /// Tasks that wait for their time, even one that never comes.
    pub(super) const WAITING_TASKS: Holdings = Holdings(4);
    /// Alarms, set or not.
    pub(super) const ALARMS: Holdings = Holdings(8);

    pub(super) const TIMERS: Holdings = Holdings::STEADY_TIMERS.and(Holdings::WALL_TIMERS);
    pub(super) const WORK_TO_COME: Holdings = Holdings::TIMERS.and(Holdings::WAITING_TASKS);
    pub(super) const ALL: Holdings = Holdings::WORK_TO_COME.and(Holdings::ALARMS);

    pub(super) const fn and(self, other: Holdings) -> Holdings {
        Holdings(self.0 | other.0)
    }

    pub(super) fn among(self, other: Holdings) -> Holdings {
        Holdings(self.0 & other.0)
    }

    pub(super) fn any_of(self, other: Holdings) -> bool {
        self.among(other) != Holdings::NONE
    }

    pub(super) fn when(self, condition: bool) -> Holdings {
        if condition { self } else { Holdings::NONE }
    }
}
