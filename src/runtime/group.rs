//! A job's hold on its group.

use std::sync::Arc;

use super::Shared;
use super::dispatch::{GroupId, GroupKind, Lane};
use crate::observe::Stats;
use crate::sync::Mutex;

/// Keeps a group in memory. It takes the dispatch lock when it is dropped.
pub(crate) struct GroupRef {
    shared: Arc<Shared>,
    pub(super) id: GroupId,
    pub(crate) name: Arc<str>,
    stats: Arc<Mutex<Stats>>,
}

impl GroupRef {
    /// Finds the group, or makes it.
    pub(crate) fn new(shared: &Arc<Shared>, kind: GroupKind, name: &str) -> Arc<GroupRef> {
        let (id, name, stats) = shared.dispatch(|dispatch| dispatch.groups().acquire(kind, name));
        let shared = Arc::clone(shared);
        Arc::new(GroupRef {
            shared,
            id,
            name,
            stats,
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        *self.stats.lock()
    }

    fn count(&self, change: &dyn Fn(&mut Stats)) {
        change(&mut self.stats.lock());
    }

    pub(crate) fn is_paused(&self) -> bool {
        (self.shared).dispatch(|dispatch| dispatch.groups().is_paused(self.id))
    }
}

impl Drop for GroupRef {
    fn drop(&mut self) {
        (self.shared).dispatch(|dispatch| dispatch.groups().release(self.id));
    }
}

/// A job's group and priority. A job that has neither has none of these, and pays nothing.
#[derive(Clone, Default)]
pub(crate) struct Membership {
    pub(crate) group: Option<Arc<GroupRef>>,
    pub(crate) priority: i16,
}

impl std::fmt::Debug for Membership {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Membership")
            .field("group", &self.group_name())
            .field("priority", &self.priority)
            .finish()
    }
}

impl Membership {
    /// `None` if it says no more than the defaults.
    pub(crate) fn unless_default(self) -> Option<Membership> {
        (self.group.is_some() || self.priority != 0).then_some(self)
    }

    pub(crate) fn group_name(&self) -> Option<&Arc<str>> {
        self.group.as_ref().map(|group| &group.name)
    }

    #[inline(always)]
    pub(super) fn lane(membership: Option<&Membership>) -> Lane {
        membership.map_or(Lane::DEFAULT, |membership| Lane {
            group: (membership.group.as_ref()).map_or(Lane::DEFAULT.group, |group| group.id),
            priority: membership.priority,
        })
    }

    /// Makes the same change to a shard's counts and to those of the job's group.
    #[inline(always)]
    pub(super) fn count(
        membership: Option<&Membership>,
        stats: &mut Stats,
        change: impl Fn(&mut Stats),
    ) {
        change(stats);
        if let Some(group) = membership.and_then(|membership| membership.group.as_ref()) {
            group.count(&change);
        }
    }
}
