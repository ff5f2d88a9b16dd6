//! What stands in the ready queue for a job that is due.

use crate::cache::Region;
use crate::wheel::{Id, Key};

/// Names a group in `Groups`.
pub(crate) type GroupId = Id;

/// The group and the priority under which a job queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(2))]
pub(crate) struct Lane {
    pub(crate) group: GroupId,
    pub(crate) priority: i16,
}

impl Lane {
    /// For a job with no group and no priority.
    pub(crate) const DEFAULT: Lane = Lane {
        group: Id::FIRST,
        priority: 0,
    };
}

/// Which of a shard's two tables an entry is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EntryKind {
    OneShot,
    Alarm,
}

/// Points to a shard's entry that is due. Tickets are ordered by deadline, and then by age.
///
/// Stopping or moving the entry takes its ticket out of the queue. If a runner has just taken the
/// ticket, the runner finds that it no longer matches the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    /// On the steady clock. Its sequence number identifies the job.
    pub(crate) key: Key,
    pub(crate) id: Id,
    pub(crate) shard: u8,
    pub(crate) kind: EntryKind,
    pub(crate) lane: Lane,
    /// Where the entry is, and the task or job that it points to.
    pub(crate) regions: [Region; 2],
}

impl Ticket {
    /// Comes before every real ticket, for the start of a range.
    pub(super) const MIN: Ticket = Ticket {
        key: Key::MIN,
        id: Id::FIRST,
        shard: 0,
        kind: EntryKind::OneShot,
        lane: Lane::DEFAULT,
        regions: [Region::NONE; 2],
    };

    /// The group whose share it needs.
    pub(super) fn group(&self) -> Option<GroupId> {
        Some(self.lane.group).filter(|&group| group != { Lane::DEFAULT.group })
    }

    pub(super) fn job(&self) -> u64 {
        self.key.sequence()
    }
}

#[cfg(test)]
impl Ticket {
    pub(super) fn due_at(nanos: u64, lane: Lane) -> Ticket {
        let key = Key::new(crate::time::Time::from_nanos(nanos.into()), nanos);
        Ticket {
            key,
            lane,
            ..Ticket::MIN
        }
    }
}
