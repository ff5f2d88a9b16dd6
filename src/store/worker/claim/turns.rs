//! Whose turn it is, among the queues that a look has found. Pure.
//!
//! The highest priority goes first. At equal priority the groups get one job each in turn,
//! beginning with the one that has waited longest. A group's place in that line is the time of its
//! wake-up, so all workers see the same line. A queue with no group takes its turns as if it were a
//! group.
//!
//! A group's queues may belong to different workers. A *rival* is one of them whose handler this
//! worker lacks, and whose first job should start before this worker's next.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::time::Duration;

use super::allowance::{Allowance, Window};
use crate::store::backend::POLL;
use crate::store::backend::queue::{
    COUNT_CAP, DueQueue, GroupVersion, GroupWait, NextWakeup, Share, SortKey,
};
use crate::store::micros::Micros;
use crate::store::model::QueueId;

/// A rival gets this long to take its turn, and no longer, since its handler may have no worker.
const RIVAL_GRACE: Duration = Duration::from_secs(1);

/// How many jobs a claim has got from each queue.
pub(super) type Served = HashMap<QueueId, usize>;

/// A queue that is due, or that waits for a group of which another queue is.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) queue: QueueId,
    /// The time of its wake-up, or `None` if it waits for its group.
    pub(super) since: Option<Micros>,
    /// Whether this worker has its handler.
    pub(super) is_own: bool,
}

impl Member {
    pub(super) fn own(due: DueQueue) -> Member {
        Member {
            queue: due.queue,
            since: Some(due.since),
            is_own: true,
        }
    }
}

/// A group, or a queue that has none.
#[derive(Debug)]
pub(super) struct Contender {
    members: Vec<Member>,
    place: Micros,
    /// What its limits allow, less what it has been dealt.
    allowance: Allowance,
    /// The same before it was dealt anything.
    whole_allowance: Allowance,
    /// The group's version in the database, as it was read with its limits.
    seen_version: i64,
    /// The jobs that it would start, in order, as stretches of one member's jobs: the member's
    /// position and the number of jobs.
    lineup: VecDeque<(usize, usize)>,
    /// The rival for which the line-up has left the last place.
    yields_to: Option<usize>,
    /// How many jobs each member has been dealt.
    dealt: Vec<usize>,
    /// When each of the jobs that were dealt may start, if the group has a rate.
    pub(super) windows: VecDeque<Window>,
}

impl Contender {
    /// One queue, with no limits. `place` is its place in line.
    pub(super) fn new(due: DueQueue, place: Micros) -> Contender {
        let jobs = match due.jobs {
            COUNT_CAP.. => usize::MAX,
            jobs => jobs,
        };
        Contender {
            members: vec![Member::own(due)],
            place,
            allowance: Allowance::UNLIMITED,
            whole_allowance: Allowance::UNLIMITED,
            seen_version: 0,
            lineup: VecDeque::from_iter((jobs > 0).then_some((0, jobs))),
            yields_to: None,
            dealt: vec![0],
            windows: VecDeque::new(),
        }
    }

    pub(super) fn group(&self) -> &str {
        &self.members[0].queue.group
    }

    pub(super) fn queues(&self) -> impl ExactSizeIterator<Item = &QueueId> {
        self.members.iter().map(|member| &member.queue)
    }

    /// Adds another wake-up of the same group, which may be for a queue that it has already.
    pub(super) fn add(&mut self, member: Member) {
        if let Some(since) = member.since.filter(|_| member.is_own) {
            self.place = self.place.min(since);
        }
        match self.members.iter_mut().find(|it| it.queue == member.queue) {
            Some(known) => known.since = known.since.into_iter().chain(member.since).min(),
            None => {
                self.members.push(member);
                self.dealt.push(0);
            }
        }
    }

    pub(super) fn set_limits(&mut self, allowance: Allowance, seen_version: i64) {
        (self.allowance, self.whole_allowance) = (allowance, allowance);
        self.seen_version = seen_version;
    }

    /// Whether it may start a job, and it takes the jobs' own times to tell from which queue.
    pub(super) fn needs_lineup(&self) -> bool {
        self.members.len() > 1 && self.allowance.available(1) > 0
    }

    /// Merges the members' first jobs into one order. Each member has at most `limit` in `firsts`.
    pub(super) fn line_up(&mut self, firsts: &[Vec<SortKey>], limit: usize, now: Micros) {
        let mut jobs = Vec::new();
        for (at, (member, jobs_of_member)) in self.members.iter().zip(firsts).enumerate() {
            // Behind the last of a full list there may be more, so no later job is known to be
            // next.
            let is_last_known = |nth| member.is_own && nth + 1 == limit;
            let priority = Reverse(member.queue.priority);
            let rank = |(nth, &place)| (priority, place, at, is_last_known(nth));
            jobs.extend(jobs_of_member.iter().enumerate().map(rank));
        }
        jobs.sort_unstable();

        self.lineup.clear();
        let (available, mut rival) = (self.allowance.available(jobs.len() + 1), None);
        for (_, _, at, is_last_known) in jobs {
            let member = &self.members[at];
            if !member.is_own {
                let is_awake = member.since.is_none_or(|since| since + RIVAL_GRACE > now);
                rival = rival.or((is_awake && self.allowance.is_limited()).then_some(at));
                continue;
            }
            // The group's last place is left to another worker's job that comes first. That worker
            // would otherwise never get one, since this one learns first when its own runs end.
            if rival.is_some() && self.lineup.len() + 1 == available {
                self.yields_to = rival;
                break;
            }
            self.lineup.push_back((at, 1));
            if is_last_known {
                break;
            }
        }
    }

    /// The priority of the job that it would start next, if it may start one.
    fn next_priority(&self) -> Option<i64> {
        let &(at, _) = self.lineup.front()?;
        (self.allowance.available(1) > 0).then(|| self.members[at].queue.priority)
    }

    fn take(&mut self) {
        let (at, jobs) = self.lineup.front_mut().expect("it has a next priority");
        self.dealt[*at] += 1;
        *jobs -= 1;
        if *jobs == 0 {
            self.lineup.pop_front();
        }
        self.windows.extend(self.allowance.take());
    }

    /// What to claim for it.
    pub(super) fn shares(&self, now: Micros) -> impl Iterator<Item = Share> {
        let version = self.allowance.is_limited().then(|| GroupVersion {
            seen: self.seen_version,
            paid_until: self.allowance.paid_until().unwrap_or(now),
        });
        let dealt = self.members.iter().zip(&self.dealt);
        let dealt = dealt.filter(|(_, jobs)| **jobs > 0 || self.allowance.must_be_stored());
        dealt.map(move |(member, &jobs)| Share {
            queue: member.queue.clone(),
            jobs,
            from: match member.since {
                // A plain queue was found by its first job, so nothing before that is worth
                // reading.
                Some(head) if member.queue.is_plain() => head,
                _ => Micros::MIN,
            },
            version,
        })
    }

    /// If the claim has got fewer jobs than the group's rate was charged for, takes the rest back.
    /// Returns the group and the state that its rate should then have.
    pub(super) fn refund(&mut self, served: &Served) -> Option<(&str, Micros)> {
        self.allowance.paid_until()?;
        let claimed: usize = self.queues().filter_map(|queue| served.get(queue)).sum();
        if claimed == self.dealt.iter().sum::<usize>() {
            return None;
        }
        self.allowance = self.whole_allowance;
        (0..claimed).for_each(|_| _ = self.allowance.take());
        Some((self.group(), self.allowance.paid_until()?))
    }

    /// The wake-ups to replace after the claim. `lowest` is what [`deal`] was given.
    pub(super) fn next_wakeups(&self, lowest: i64, now: Micros) -> Vec<NextWakeup> {
        let is_served = self.dealt.iter().any(|&jobs| jobs > 0);
        // A contender that could have had a job, and only found no room, keeps its wake-ups and so
        // its place in line. That does not go for a contender that was outranked, because its
        // wake-ups may be for queues that are empty by now, and those would fill every look.
        let has_found_no_room = !is_served && self.next_priority() >= Some(lowest);
        if self.members[0].queue.is_plain() || has_found_no_room {
            return Vec::new();
        }
        let rival = self.yields_to.filter(|_| self.lineup.is_empty());
        let place = if is_served { now } else { self.place.min(now) };
        let wait = self.allowance.wait(place);
        let wakeup = |(at, member): (usize, &Member)| {
            let wait = match (member.is_own, member.since) {
                // An own queue that has yielded. The rival's worker wakes it after its turn, but
                // that worker may never come.
                (true, _) if rival.is_some() => GroupWait {
                    until: now + POLL,
                    ..wait
                },
                (true, _) => wait,
                // Another worker's queue that is due. Its time shows how long it has waited, and
                // stays.
                (false, Some(since)) => GroupWait::until(since),
                // Another worker's queue that waits for the group. If there is a rival, only that
                // is woken, since two workers that both yield would wake each other for ever.
                (false, None) if rival.is_some_and(|rival| rival != at) => return None,
                (false, None) => self.allowance.wait(now),
            };
            let queue = member.queue.clone();
            Some(NextWakeup { queue, wait })
        };
        let members = self.members.iter().enumerate();
        members.filter_map(wakeup).collect()
    }

    /// Whether the group has room left for a queue of another worker that has been waiting for it.
    pub(super) fn frees_others(&self) -> bool {
        let is_held_abroad = |member: &Member| !member.is_own && member.since.is_none();
        self.members.iter().any(is_held_abroad) && self.allowance.available(1) > 0
    }
}

/// Shares `room` among the contenders, one job at a time. No job below the priority `lowest` is
/// dealt.
pub(super) fn deal(contenders: &mut [Contender], room: usize, lowest: i64) {
    let entry = |contender: &Contender, at: usize, laps: usize| {
        let priority = contender.next_priority().filter(|&it| it >= lowest)?;
        Some((priority, Reverse((laps, contender.place, at))))
    };
    let all = contenders.iter().enumerate();
    let mut line = BinaryHeap::from_iter(all.filter_map(|(at, contender)| entry(contender, at, 0)));
    for _ in 0..room {
        let Some((_, Reverse((laps, _, at)))) = line.pop() else {
            return;
        };
        contenders[at].take();
        line.extend(entry(&contenders[at], at, laps + 1));
    }
}

#[cfg(test)]
mod tests;
