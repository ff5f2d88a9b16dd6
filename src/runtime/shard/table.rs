//! One shard's entries of one kind, and their way from a wheel to a runner.
//!
//! ```text
//!         schedule            due             start
//! Unset ───────────▶ Waiting ─────▶ Queued ──────────▶ Running
//!   ▲    └────────already due───────▶ │
//!   └────────────unschedule───────────┘
//! ```

use crate::cache::Region;
use crate::observe::Stats;
use crate::runtime::dispatch::{EntryKind, Ticket};
use crate::runtime::{Membership, Shared};
use crate::time::{Clock, Deadline, Now, Time};
use crate::wheel::{Id, Key, Link, Slab, Wheel};

/// The most timers that one visit cascades ahead of time, which takes some tens of microseconds.
const CASCADE_BUDGET: usize = 2048;

/// What has become of an entry. An alarm is only ever in one of the first three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Unset,
    Waiting(Clock),
    Queued,
    Running,
    /// A thread is dropping the future, which never started.
    Dropping,
    Done,
    Panicked,
    Cancelled,
    ShutDown,
}

impl Stage {
    pub(super) fn is_scheduled(self) -> bool {
        matches!(self, Stage::Waiting(_) | Stage::Queued)
    }

    pub(super) fn has_ended(self) -> bool {
        use Stage::{Cancelled, Done, Panicked, ShutDown};
        matches!(self, Done | Panicked | Cancelled | ShutDown)
    }
}

/// A set of facts about an entry, in the one byte that it has to spare.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flags(u8);

impl Flags {
    /// A one-shot whose `JobHandle` will remove the entry. Otherwise the task's end does.
    pub(super) const HAS_HANDLE: Flags = Flags(1);
    /// An alarm that is `FiredBy::Driver`.
    pub(super) const FOR_DRIVER: Flags = Flags(2);
    /// An alarm whose owner a job has awaited.
    pub(super) const AWAITED: Flags = Flags(8);
    /// The payload has a `Membership`. Without this, the payload is not even read.
    const HAS_MEMBERSHIP: Flags = Flags(4);

    pub(super) fn has(self, flag: Flags) -> bool {
        self.0 & flag.0 != 0
    }

    pub(super) fn insert(&mut self, flag: Flags) {
        self.0 |= flag.0;
    }

    pub(super) fn remove(&mut self, flag: Flags) {
        self.0 &= !flag.0;
    }
}

pub(super) struct Entry<P> {
    pub(super) link: Link,
    pub(super) stage: Stage,
    pub(super) flags: Flags,
    pub(super) payload: P,
}

impl<P: Payload> Entry<P> {
    #[inline(always)]
    pub(super) fn new(sequence: u64, mut flags: Flags, payload: P) -> Entry<P> {
        if payload.membership().is_some() {
            flags.insert(Flags::HAS_MEMBERSHIP);
        }
        Entry {
            link: Link::new(Key::new(Time::NEVER, sequence)),
            stage: Stage::Unset,
            flags,
            payload,
        }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.link.key().sequence()
    }

    #[inline(always)]
    pub(super) fn membership(&self) -> Option<&Membership> {
        match self.flags.has(Flags::HAS_MEMBERSHIP) {
            true => self.payload.membership(),
            false => None,
        }
    }

    /// Makes the same change to the shard's counts and to those of the entry's group.
    #[inline(always)]
    pub(super) fn count(&self, stats: &mut Stats, change: impl Fn(&mut Stats)) {
        Membership::count(self.membership(), stats, change);
    }

    #[inline(always)]
    fn ticket(&self, id: Id, shard: u8) -> Ticket {
        Ticket {
            key: self.link.key(),
            id,
            shard,
            kind: P::KIND,
            lane: Membership::lane(self.membership()),
            regions: [Region::of(self), self.payload.region()],
        }
    }
}

impl<P> AsMut<Link> for Entry<P> {
    fn as_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

pub(super) trait Payload {
    const KIND: EntryKind;

    fn membership(&self) -> Option<&Membership>;

    /// The memory that it points to.
    fn region(&self) -> Region;
}

/// What the driver takes from the shards in one turn.
pub(crate) struct DueBatch {
    pub(crate) tickets: Vec<Ticket>,
    /// The alarms that are `FiredBy::Driver`.
    pub(crate) to_ring: Vec<Ticket>,
    pub(crate) next_visit: Time,
    pub(crate) has_wall_timers: bool,
    pub(crate) has_read_wall_clock: bool,
    /// Entries that wait for their time, even one that never comes.
    pub(crate) waiting: usize,
    pub(crate) alarms: usize,
}

impl DueBatch {
    pub(crate) fn new(tickets: Vec<Ticket>) -> DueBatch {
        DueBatch {
            tickets,
            to_ring: Vec::new(),
            next_visit: Time::NEVER,
            has_wall_timers: false,
            has_read_wall_clock: false,
            waiting: 0,
            alarms: 0,
        }
    }
}

pub(super) struct Table<P> {
    pub(super) entries: Slab<Entry<P>>,
    pub(super) stats: Stats,
    shard: u8,
    /// One for each clock, so that a step of the wall clock moves no timer.
    wheels: [Wheel; 2],
    /// For each wheel, the next visit that the driver knows it needs.
    announced: [Key; 2],
    /// A steady time that is known to have passed. What is due by then needs no timer.
    passed: Time,
    /// The driver's turn at its last visit.
    visited_in: u64,
    /// The driver wants to hear when a wheel becomes empty.
    reports_empty: bool,
}

impl<P: Payload> Table<P> {
    pub(super) fn new(shard: u8, now: Now) -> Table<P> {
        Table {
            entries: Slab::new(),
            stats: Stats::default(),
            shard,
            wheels: [Clock::Steady, Clock::Wall].map(|clock| Wheel::new(now.on(clock))),
            announced: [Key::MAX; 2],
            passed: now.steady,
            visited_in: u64::MAX,
            reports_empty: false,
        }
    }

    /// Lets entries that are due by `now` skip the wheel.
    pub(super) fn note_time(&mut self, now: Time) {
        self.passed = self.passed.max(now);
    }

    /// The entry's ticket, if it is queued.
    pub(super) fn ticket(&self, id: Id) -> Option<Ticket> {
        let entry = self.entries.get(id)?;
        (entry.stage == Stage::Queued).then(|| entry.ticket(id, self.shard))
    }

    /// Sets an entry that is `Unset`.
    #[inline(always)]
    pub(super) fn schedule(&mut self, id: Id, mut when: Deadline, shared: &Shared) {
        if when.clock == Clock::Wall {
            when = self.steady_if_passed(when, shared);
        }
        let entry = &mut self.entries[id];
        debug_assert_eq!(entry.stage, Stage::Unset);
        entry.link.set_key(Key::new(when.time, entry.sequence()));
        let is_due = when.clock == Clock::Steady && when.time <= self.passed;
        if is_due && !entry.flags.has(Flags::FOR_DRIVER) {
            entry.stage = Stage::Queued;
            entry.count(&mut self.stats, |stats| stats.queued += 1);
            let ticket = entry.ticket(id, self.shard);
            return shared.dispatch(|dispatch| dispatch.push(ticket));
        }
        entry.stage = Stage::Waiting(when.clock);
        entry.count(&mut self.stats, |stats| stats.waiting += 1);
        let visit = self.wheels[when.clock as usize].insert(&mut self.entries, id);
        if visit < self.announced[when.clock as usize] {
            self.announce(visit, when.clock, shared);
        } else if visit == Key::MAX {
            // It is never due, and so is in no wheel.
            self.report_empty(shared);
        }
    }

    /// A deadline that is long past would hold up all later jobs until the driver had collected it.
    /// One that is later than an announced visit holds up no more than that does already.
    fn steady_if_passed(&mut self, when: Deadline, shared: &Shared) -> Deadline {
        if when.time >= self.announced[Clock::Wall as usize].deadline() {
            return when;
        }
        let now = shared.now();
        self.note_time(now.steady);
        match when.has_passed(now) {
            true => Deadline::steady(now.convert(when, Clock::Steady)),
            false => when,
        }
    }

    fn announce(&mut self, mut visit: Key, clock: Clock, shared: &Shared) {
        self.announced[clock as usize] = visit;
        if clock == Clock::Wall {
            let (now, wall_clock) = (shared.now(), &shared.settings.wall_clock);
            let check = wall_clock.next_check(shared.runtime(), now.steady);
            visit = on_steady_clock(visit, clock, now).min(Key::new(check, 0));
        }
        shared.dispatch(|dispatch| dispatch.announce(visit));
    }

    /// Takes an entry off its wheel or out of the ready queue. `false` if it is in neither.
    #[inline(always)]
    pub(super) fn unschedule(&mut self, id: Id, shared: &Shared) -> bool {
        let entry = &mut self.entries[id];
        match entry.stage {
            Stage::Waiting(clock) => {
                entry.stage = Stage::Unset;
                entry.count(&mut self.stats, |stats| stats.waiting -= 1);
                self.wheels[clock as usize].remove(&mut self.entries, id);
                if self.wheels[clock as usize].len() == 0 {
                    self.report_empty(shared);
                }
            }
            Stage::Queued => {
                entry.stage = Stage::Unset;
                entry.count(&mut self.stats, |stats| stats.queued -= 1);
                let ticket = entry.ticket(id, self.shard);
                shared.dispatch(|dispatch| dispatch.withdraw(ticket, self.visited_in));
            }
            _ => return false,
        }
        true
    }

    pub(super) fn report_empty(&mut self, shared: &Shared) {
        if std::mem::take(&mut self.reports_empty) {
            shared.dispatch(|dispatch| dispatch.wake_driver());
        }
    }

    /// Counts the ticket's entry as running and returns it, unless the ticket is out of date.
    #[inline(always)]
    pub(super) fn start(&mut self, ticket: &Ticket) -> Option<&mut Entry<P>> {
        let entry = self.entries.get_mut(ticket.id)?;
        if entry.stage != Stage::Queued || entry.link.key() != ticket.key {
            return None;
        }
        entry.count(&mut self.stats, |stats| {
            stats.queued -= 1;
            stats.running += 1;
        });
        Some(entry)
    }

    pub(super) fn has_wall_timers(&self) -> bool {
        self.wheels[Clock::Wall as usize].len() > 0
    }

    /// Adds what is due to the batch, with its keys moved to the steady clock.
    pub(super) fn visit(&mut self, now: Now, turn: u64, reports_empty: bool, batch: &mut DueBatch) {
        self.note_time(now.steady);
        (self.visited_in, self.reports_empty) = (turn, reports_empty);
        for clock in [Clock::Steady, Clock::Wall] {
            let wheel = &mut self.wheels[clock as usize];
            self.announced[clock as usize] = Key::MAX;
            if wheel.len() == 0 {
                continue;
            }
            wheel.expire(&mut self.entries, now.on(clock), |id, entry| {
                if clock == Clock::Wall {
                    let key = on_steady_clock(entry.link.key(), clock, now);
                    entry.link.set_key(key);
                }
                let ticket = entry.ticket(id, self.shard);
                if entry.flags.has(Flags::FOR_DRIVER) {
                    entry.stage = Stage::Unset;
                    entry.count(&mut self.stats, |stats| stats.waiting -= 1);
                    batch.to_ring.push(ticket);
                } else {
                    entry.stage = Stage::Queued;
                    entry.count(&mut self.stats, |stats| {
                        stats.waiting -= 1;
                        stats.queued += 1;
                    });
                    batch.tickets.push(ticket);
                }
            });
            wheel.cascade_ahead(&mut self.entries, CASCADE_BUDGET);
            let next = wheel.next_visit();
            self.announced[clock as usize] = next;
            batch.next_visit = (batch.next_visit).min(on_steady_clock(next, clock, now).deadline());
        }
        batch.has_wall_timers |= self.has_wall_timers();
        batch.waiting += self.stats.waiting;
    }
}

fn on_steady_clock(key: Key, clock: Clock, now: Now) -> Key {
    let time = key.deadline();
    let steady = now.convert(Deadline { time, clock }, Clock::Steady);
    Key::new(steady, key.sequence())
}
