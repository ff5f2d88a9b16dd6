//! Whose turn it is, among the queues that one round has found. Pure.
//!
//! The highest priority goes first. At equal priority the room is shared evenly, and what cannot be
//! shared goes to the groups that have waited longest. A group's place in that line is the time of
//! its wake-up, so all workers see the same line. A queue with no group counts as a group of its own.

use std::cmp::Reverse;
use std::time::Duration;

use super::POLL;
use super::allowance::{Allowance, Window};
use crate::store::db::{Queue, Wakeup};
use crate::store::micros::Micros;

/// A queue of another worker's handler gets this long to take its turn. It may have no worker.
const GRACE: Duration = Duration::from_secs(1);

/// A place in the line. The number breaks ties, which on paused time are the rule.
pub(super) type Place = (Micros, u64);

/// The order of jobs within a group.
type Rank = (Reverse<i64>, Micros);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// It may have jobs that are due.
    Open,
    /// Its due jobs have all been taken, or are locked.
    Drained,
    /// Its next job has to wait for one that only another worker can run.
    Yielded,
    /// Its time has not come.
    Later,
    /// This worker does not have its handler.
    Foreign,
}

#[derive(Debug)]
struct Entry {
    wakeup: Wakeup,
    stage: Stage,
}

#[derive(Debug)]
struct Group {
    entries: Vec<Entry>,
    allowance: Allowance,
    place: Place,
    taken: usize,
    /// The first job of its foreign queues, and the position of that queue.
    rival: Option<(Rank, usize)>,
}

/// A group's share of the room, to be filled from its open queues of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Share {
    pub(super) group: usize,
    pub(super) priority: i64,
    pub(super) count: usize,
}

#[derive(Debug)]
pub(super) struct Turns {
    groups: Vec<Group>,
    now: Micros,
}

impl Group {
    fn open(&self) -> impl Iterator<Item = &Queue> {
        let open = self
            .entries
            .iter()
            .filter(|entry| entry.stage == Stage::Open);
        open.map(|entry| &entry.wakeup.queue)
    }

    /// Whether a queue of another worker should stop waiting, if the group has allowance left. If
    /// that is kept for a rival it wakes no others, or they would wake each other without end.
    fn releases(&self, entry: &Entry) -> bool {
        let has_yielded = self
            .entries
            .iter()
            .any(|entry| entry.stage == Stage::Yielded);
        let is_rival = self
            .rival
            .is_some_and(|(_, at)| std::ptr::eq(&self.entries[at], entry));
        entry.stage == Stage::Foreign && entry.wakeup.is_held && (is_rival || !has_yielded)
    }

    fn first_priority(&self) -> Option<i64> {
        let first = self.open().map(|queue| queue.priority).max();
        first.filter(|_| self.allowance.available(1) > 0)
    }
}

impl Turns {
    pub(super) fn new(now: Micros) -> Turns {
        Turns {
            groups: Vec::new(),
            now,
        }
    }

    /// Adds a group, given by the wake-ups of its queues. It is placed by the first of its own,
    /// and `tie_break`.
    pub(super) fn add(
        &mut self,
        wakeups: impl IntoIterator<Item = Wakeup>,
        allowance: Allowance,
        tie_break: u64,
        is_own: impl Fn(&str) -> bool,
    ) {
        let entry = |wakeup: Wakeup| Entry {
            stage: match wakeup.at <= self.now || wakeup.is_held {
                _ if !is_own(&wakeup.queue.handler) => Stage::Foreign,
                true => Stage::Open,
                false => Stage::Later,
            },
            wakeup,
        };
        let entries = Vec::from_iter(wakeups.into_iter().map(entry));
        let open = entries.iter().filter(|entry| entry.stage == Stage::Open);
        let first = open.map(|entry| entry.wakeup.at).min();
        self.groups.push(Group {
            place: (first.unwrap_or(Micros::MAX), tie_break),
            entries,
            allowance,
            taken: 0,
            rival: None,
        });
    }

    /// The foreign queues that compete with this worker's for a limit.
    pub(super) fn rivals(&self) -> Vec<&Queue> {
        let contested =
            |group: &&Group| group.allowance.is_limited() && group.first_priority().is_some();
        let entries = self
            .groups
            .iter()
            .filter(contested)
            .flat_map(|group| &group.entries);
        let is_rival =
            |entry: &&Entry| entry.stage == Stage::Foreign && entry.wakeup.at + GRACE > self.now;
        entries
            .filter(is_rival)
            .map(|entry| &entry.wakeup.queue)
            .collect()
    }

    /// Notes when the first job of each of the [`rivals`](Turns::rivals) is due.
    pub(super) fn set_rivals(&mut self, head: impl Fn(&Queue) -> Option<Micros>) {
        for group in &mut self.groups {
            let rank = |(at, entry): (usize, &Entry)| {
                let queue = &entry.wakeup.queue;
                let due = head(queue).filter(|&due| due <= self.now)?;
                Some(((Reverse(queue.priority), due), at))
            };
            group.rival = group.entries.iter().enumerate().filter_map(rank).min();
        }
    }

    /// Shares `room` among the groups that may start a job of the highest priority, unless that is
    /// below `lowest`. The shares are in the order of the line.
    pub(super) fn deal(&self, mut room: usize, lowest: i64) -> Vec<Share> {
        let firsts = Vec::from_iter(self.groups.iter().map(Group::first_priority));
        let Some(priority) = firsts
            .iter()
            .flatten()
            .copied()
            .max()
            .filter(|&first| first >= lowest)
        else {
            return Vec::new();
        };
        let mut line = Vec::from_iter((0..firsts.len()).filter(|&at| firsts[at] == Some(priority)));
        line.sort_by_key(|&at| (self.groups[at].taken, self.groups[at].place));
        let mut shares = Vec::new();
        for (ahead, &group) in line.iter().enumerate() {
            let even = room.div_ceil(line.len() - ahead);
            let count = self.groups[group].allowance.available(even);
            room -= count;
            shares.extend((count > 0).then_some(Share {
                group,
                priority,
                count,
            }));
        }
        shares
    }

    /// The queues from which a share is filled.
    pub(super) fn queues(&self, share: Share) -> impl Iterator<Item = &Queue> {
        let open = self.groups[share.group].open();
        open.filter(move |queue| queue.priority == share.priority)
    }

    /// Whether the share's group may start a job that was due at `due`. The last of its allowance is
    /// left to another worker's job that comes first, or that worker would never get any.
    pub(super) fn admits(&mut self, share: Share, due: Micros) -> bool {
        let group = &mut self.groups[share.group];
        let is_behind = group
            .rival
            .is_some_and(|(rival, _)| rival < (Reverse(share.priority), due));
        if is_behind && group.allowance.available(2) < 2 {
            let open = group
                .entries
                .iter_mut()
                .filter(|entry| entry.stage == Stage::Open);
            open.for_each(|entry| entry.stage = Stage::Yielded);
            return false;
        }
        true
    }

    /// Counts a claim, and returns when it may start if its group has a rate.
    pub(super) fn take(&mut self, share: Share) -> Option<Window> {
        let group = &mut self.groups[share.group];
        group.taken += 1;
        group.allowance.take()
    }

    /// Notes that those of the share's queues that have no more jobs to give are drained.
    pub(super) fn drain(&mut self, share: Share, has_more: impl Fn(&Queue) -> bool) {
        for entry in &mut self.groups[share.group].entries {
            let queue = &entry.wakeup.queue;
            if entry.stage == Stage::Open && queue.priority == share.priority && !has_more(queue) {
                entry.stage = Stage::Drained;
            }
        }
    }

    /// Whether the groups may start this many jobs between them.
    pub(super) fn allows(&self, jobs: usize) -> bool {
        let open = self
            .groups
            .iter()
            .filter(|group| group.open().next().is_some());
        open.map(|group| group.allowance.available(jobs))
            .sum::<usize>()
            >= jobs
    }

    /// Whether some job could still be claimed.
    pub(super) fn has_more(&self) -> bool {
        self.groups
            .iter()
            .any(|group| group.first_priority().is_some())
    }

    fn entries(&self) -> impl Iterator<Item = (&Group, &Entry)> {
        let all = self
            .groups
            .iter()
            .flat_map(|group| group.entries.iter().map(move |entry| (group, entry)));
        all.filter(|(_, entry)| !entry.wakeup.queue.is_plain())
    }

    /// The queues whose next wake-up depends on their next job.
    pub(super) fn drained(&self) -> Vec<&Queue> {
        let drained = self
            .entries()
            .filter(|(_, entry)| entry.stage == Stage::Drained);
        drained.map(|(_, entry)| &entry.wakeup.queue).collect()
    }

    /// Whether a queue of another worker is to be woken at once.
    pub(super) fn wakes_others(&self) -> bool {
        let mut free = (self.entries()).filter(|(group, _)| group.allowance.available(1) > 0);
        free.any(|(group, entry)| group.releases(entry))
    }

    /// The new state of each rate that has changed.
    pub(super) fn rates(&self) -> Vec<(&str, Micros)> {
        let rate = |group: &Group| group.allowance.paid_until();
        let rates = self
            .groups
            .iter()
            .filter_map(|group| Some((group.entries.first()?, rate(group)?)));
        rates
            .map(|(entry, paid_until)| (&*entry.wakeup.queue.group, paid_until))
            .collect()
    }

    /// The wake-ups to leave behind. `head` gives the time of the next job in a
    /// [`drained`](Turns::drained) queue, and `recheck` when to come back to a full group.
    pub(super) fn wakeups(
        &self,
        head: impl Fn(&Queue) -> Option<Micros>,
        recheck: Micros,
    ) -> Vec<Wakeup> {
        let now = self.now;
        let next = |(group, entry): (&Group, &Entry)| {
            let Entry { wakeup, stage } = entry;
            let (at, is_held) = match (stage, group.allowance.blocked_until(recheck)) {
                (Stage::Drained, _) => match head(&wakeup.queue)? {
                    // Another client has locked that job.
                    at if at <= now => (now + POLL, false),
                    at => (at, false),
                },
                (Stage::Open | Stage::Yielded, Some(until)) => (until, true),
                (Stage::Yielded, None) => (now + POLL, true),
                (Stage::Open, None) if group.taken > 0 => (now, false),
                (Stage::Open, None) => (wakeup.at.min(now), false),
                (Stage::Foreign, None) if group.releases(entry) => (wakeup.at.min(now), false),
                (Stage::Foreign | Stage::Later, _) => (wakeup.at, wakeup.is_held),
            };
            let queue = wakeup.queue.clone();
            Some((group.taken > 0, group.place, Wakeup { queue, at, is_held }))
        };
        // Wake-ups with equal times are read in the order in which they were written.
        let mut wakeups = Vec::from_iter(self.entries().filter_map(next));
        wakeups.sort_by_key(|&(is_served, place, _)| (is_served, place));
        wakeups.into_iter().map(|(.., wakeup)| wakeup).collect()
    }
}

#[cfg(test)]
mod tests;
