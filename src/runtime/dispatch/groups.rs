//! The groups: their limits, their queues and whose turn it is. Pure: time is an argument.
//!
//! A group is in `line` exactly while it has a job that it may start. So a group that is full,
//! paused or over its rate costs the others nothing, however many jobs wait for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::ticket::{GroupId, Lane, Ticket};
use crate::observe::Stats;
use crate::schedule::limits::{Limits, limits_for, prefix_of};
use crate::sync::Mutex;
use crate::time::Time;
use crate::wheel::Slab;

/// Where a group's name comes from. The kinds do not share names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupKind {
    /// From `Scheduler::group`.
    Named,
    /// It only takes turns. Whoever made its jobs has applied their limits already.
    Unlimited,
}

/// A place in the line of groups: by priority, and then by how long the group has waited.
pub(super) type Place = (Reverse<i16>, u64);

/// Whether a group may start a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Open,
    /// Only its concurrency is in the way.
    Full,
    /// It is paused, or must wait for its rate.
    Closed,
}

/// A named group as its user sees it.
pub(crate) struct GroupSnapshot {
    pub(crate) name: Arc<str>,
    pub(crate) limits: Limits,
    pub(crate) is_paused: bool,
    pub(crate) stats: Stats,
}

struct Group {
    name: Arc<str>,
    kind: GroupKind,
    stats: Arc<Mutex<Stats>>,
    /// Its `GroupRef`s.
    refs: usize,
    limits: Limits,
    /// Its limits were set under its exact name.
    has_own_limits: bool,
    is_paused: bool,
    /// How many calls are busy aborting its jobs.
    holds: usize,
    /// Attempts that count against its concurrency.
    running: usize,
    /// The state of its `Rate`.
    paid_until: Time,
    is_throttled: bool,
    queue: BTreeSet<(Reverse<i16>, Ticket)>,
    /// Its keys in `line` and in `timers`.
    place: Option<Place>,
    timer: Option<Time>,
}

impl Group {
    fn admission(&self) -> Admission {
        match self.limits.max_concurrency() {
            _ if self.is_paused || self.is_throttled || self.holds > 0 => Admission::Closed,
            Some(limit) if self.running >= limit => Admission::Full,
            _ => Admission::Open,
        }
    }

    /// Whether a new group of this name would behave just as this one does.
    fn is_unused(&self) -> bool {
        let has_jobs = self.refs > 0 || self.running > 0 || !self.queue.is_empty();
        !(has_jobs || self.has_own_limits || self.is_paused || self.timer.is_some())
    }
}

pub(crate) struct Groups {
    /// The first is for the jobs that have no group.
    groups: Slab<Group>,
    /// For each `GroupKind`.
    by_name: [HashMap<Arc<str>, GroupId>; 2],
    patterns: BTreeMap<Box<str>, Limits>,
    line: BTreeMap<Place, GroupId>,
    places_given: u64,
    /// When a rate next allows a start, or else when it no longer matters.
    timers: BTreeSet<(Time, GroupId)>,
    /// The tickets of all groups that are not paused.
    unpaused: usize,
}

impl Groups {
    pub(super) fn new() -> Groups {
        let mut groups = Groups {
            groups: Slab::new(),
            by_name: Default::default(),
            patterns: BTreeMap::new(),
            line: BTreeMap::new(),
            places_given: 0,
            timers: BTreeSet::new(),
            unpaused: 0,
        };
        let ungrouped = groups.create(GroupKind::Unlimited, "".into());
        debug_assert_eq!(ungrouped, { Lane::DEFAULT.group });
        groups.groups[ungrouped].refs = 1;
        groups
    }

    fn create(&mut self, kind: GroupKind, name: Arc<str>) -> GroupId {
        self.groups.insert(Group {
            limits: match kind {
                GroupKind::Named => self.pattern_limits(&name),
                GroupKind::Unlimited => Limits::new(),
            },
            name,
            kind,
            stats: Arc::default(),
            refs: 0,
            has_own_limits: false,
            is_paused: false,
            holds: 0,
            running: 0,
            paid_until: Time::MIN,
            is_throttled: false,
            queue: BTreeSet::new(),
            place: None,
            timer: None,
        })
    }

    fn find_or_create(&mut self, kind: GroupKind, name: &str) -> GroupId {
        if let Some(&id) = self.by_name[kind as usize].get(name) {
            return id;
        }
        let name = Arc::<str>::from(name);
        let id = self.create(kind, Arc::clone(&name));
        self.by_name[kind as usize].insert(name, id);
        id
    }

    fn pattern_limits(&self, name: &str) -> Limits {
        let patterns = self.patterns.iter();
        limits_for(
            name,
            patterns.map(|(pattern, &limits)| (&**pattern, limits)),
        )
    }

    /// Keeps the group until `release`. Returns its id, its name and its counts.
    pub(crate) fn acquire(
        &mut self,
        kind: GroupKind,
        name: &str,
    ) -> (GroupId, Arc<str>, Arc<Mutex<Stats>>) {
        let id = self.find_or_create(kind, name);
        let group = &mut self.groups[id];
        group.refs += 1;
        (id, Arc::clone(&group.name), Arc::clone(&group.stats))
    }

    pub(crate) fn release(&mut self, id: GroupId) {
        self.groups[id].refs -= 1;
        self.refresh(id);
    }

    /// Sets the limits under a name or a pattern, or with `None` removes them.
    pub(super) fn set_limits(&mut self, pattern: &str, limits: Option<Limits>, now: Time) {
        let Some(prefix) = prefix_of(pattern) else {
            let id = self.find_or_create(GroupKind::Named, pattern);
            self.groups[id].has_own_limits = limits.is_some();
            let limits = limits.unwrap_or_else(|| self.pattern_limits(pattern));
            return self.apply_limits(id, limits, now);
        };
        match limits {
            Some(limits) => self.patterns.insert(pattern.into(), limits),
            None => self.patterns.remove(pattern),
        };
        for id in self.named() {
            let group = &self.groups[id];
            if group.name.starts_with(prefix) && !group.has_own_limits {
                self.apply_limits(id, self.pattern_limits(&group.name), now);
            }
        }
    }

    /// In the order of their ids, so that the turns do not depend on how names hash.
    fn named(&self) -> Vec<GroupId> {
        let mut ids = Vec::from_iter(self.by_name[GroupKind::Named as usize].values().copied());
        ids.sort_unstable();
        ids
    }

    fn apply_limits(&mut self, id: GroupId, limits: Limits, now: Time) {
        let group = &mut self.groups[id];
        group.limits = limits;
        group.paid_until =
            (limits.rate).map_or(Time::MIN, |rate| rate.adopt(group.paid_until, now));
        self.set_timer(id, now);
        self.refresh(id);
    }

    pub(crate) fn is_paused(&self, id: GroupId) -> bool {
        self.groups[id].is_paused
    }

    pub(super) fn set_paused(&mut self, id: GroupId, paused: bool) {
        let group = &mut self.groups[id];
        match (std::mem::replace(&mut group.is_paused, paused), paused) {
            (false, true) => self.unpaused -= group.queue.len(),
            (true, false) => self.unpaused += group.queue.len(),
            _ => {}
        }
        self.refresh(id);
    }

    /// Keeps the group from starting anything, from a call with `true` until one with `false`.
    pub(super) fn set_held(&mut self, id: GroupId, is_held: bool) {
        let holds = &mut self.groups[id].holds;
        *holds = if is_held { *holds + 1 } else { *holds - 1 };
        self.refresh(id);
    }

    /// Returns whether any group was paused.
    pub(super) fn resume_all(&mut self) -> bool {
        let mut paused = self.named();
        paused.retain(|&id| self.groups[id].is_paused);
        paused.iter().for_each(|&id| self.set_paused(id, false));
        !paused.is_empty()
    }

    pub(crate) fn snapshots(&self) -> Vec<GroupSnapshot> {
        let named = self.by_name[GroupKind::Named as usize].values();
        let groups = named.map(|&id| &self.groups[id]);
        Vec::from_iter(groups.map(|group| GroupSnapshot {
            name: Arc::clone(&group.name),
            limits: group.limits,
            is_paused: group.is_paused,
            stats: *group.stats.lock(),
        }))
    }

    /// How many jobs are due and not paused. Some may be waiting for a limit.
    pub(super) fn len(&self) -> usize {
        self.unpaused
    }

    pub(super) fn push(&mut self, ticket: Ticket) {
        let group = &mut self.groups[ticket.lane.group];
        let is_new = group.queue.insert((Reverse(ticket.lane.priority), ticket));
        self.unpaused += usize::from(is_new && !group.is_paused);
        self.refresh(ticket.lane.group);
    }

    /// Returns whether the ticket was there.
    pub(super) fn remove(&mut self, ticket: &Ticket) -> bool {
        let group = &mut self.groups[ticket.lane.group];
        let was_there = (group.queue).remove(&(Reverse(ticket.lane.priority), *ticket));
        self.unpaused -= usize::from(was_there && !group.is_paused);
        self.refresh(ticket.lane.group);
        was_there
    }

    /// The ticket that goes next among the groups, and the place of its group.
    #[inline(always)]
    pub(super) fn first(&self) -> Option<(Place, &Ticket)> {
        if self.line.is_empty() {
            return None;
        }
        let (&place, &id) = self.line.first_key_value()?;
        Some((place, &self.groups[id].queue.first()?.1))
    }

    /// A place at the back of the line.
    pub(super) fn last_place(&mut self, priority: i16) -> Place {
        self.places_given += 1;
        (Reverse(priority), self.places_given)
    }

    pub(super) fn has_rate(&self, id: GroupId) -> bool {
        self.groups[id].limits.rate.is_some()
    }

    pub(super) fn admission(&self, id: GroupId) -> Admission {
        self.groups[id].admission()
    }

    /// Takes a ticket out of its queue to start it, and sends the group to the back of the line.
    /// If the group is full, the job runs on a borrowed share. The clock is read only for a group
    /// that has a rate.
    pub(super) fn start(&mut self, ticket: &Ticket, now: impl FnOnce() -> Time) {
        let id = ticket.lane.group;
        let group = &mut self.groups[id];
        debug_assert_ne!(group.admission(), Admission::Closed);
        group.running +=
            usize::from(ticket.group().is_some() && group.admission() == Admission::Open);
        if let Some(place) = group.place.take() {
            self.line.remove(&place);
        }
        if let Some(rate) = group.limits.rate {
            let now = now();
            group.paid_until = rate.after_start(group.paid_until, now);
            self.set_timer(id, now);
        }
        let was_there = self.remove(ticket);
        debug_assert!(was_there);
    }

    pub(super) fn contains(&self, ticket: &Ticket) -> bool {
        let queue = &self.groups[ticket.lane.group].queue;
        queue.contains(&(Reverse(ticket.lane.priority), *ticket))
    }

    /// Takes back the share that `start` took.
    pub(super) fn finish(&mut self, id: GroupId) {
        self.groups[id].running -= 1;
        self.refresh(id);
    }

    /// When `expire` next has something to do.
    pub(super) fn next_timer(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Opens the groups whose rate allows a start again.
    pub(super) fn expire(&mut self, now: Time) {
        while let Some(&(_, id)) = self.timers.first().filter(|&&(time, _)| time <= now) {
            self.set_timer(id, now);
            self.refresh(id);
        }
    }

    fn set_timer(&mut self, id: GroupId, now: Time) {
        let group = &mut self.groups[id];
        let next_start = (group.limits.rate).map(|rate| rate.next_start(group.paid_until));
        let next_start = next_start.filter(|&time| time > now);
        group.is_throttled = next_start.is_some();
        // Forgetting the group before `paid_until` would let its next job start too soon.
        let timer = next_start.or(Some(group.paid_until).filter(|&time| time > now));
        if let Some(old) = std::mem::replace(&mut group.timer, timer) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(timer.map(|time| (time, id)));
    }

    /// After any change: puts the group in line, takes it out, or forgets it.
    fn refresh(&mut self, id: GroupId) {
        let group = &mut self.groups[id];
        let first = (group.admission() == Admission::Open).then(|| group.queue.first());
        let wanted = first.flatten().map(|&(priority, _)| priority);
        if wanted != group.place.map(|(priority, _)| priority) {
            if let Some(old) = group.place.take() {
                self.line.remove(&old);
            }
            if let Some(Reverse(priority)) = wanted {
                let place = self.last_place(priority);
                self.line.insert(place, id);
                self.groups[id].place = Some(place);
            }
        }
        if self.groups[id].is_unused() {
            let group = self.groups.remove(id);
            let names = &mut self.by_name[group.kind as usize];
            names.remove(&group.name);
            if names.capacity() > 8 * names.len().max(8) {
                names.shrink_to(2 * names.len());
            }
        }
    }
}
