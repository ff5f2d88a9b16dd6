//! One shard's entries of one kind, and their way from a wheel to a runner.
//!
//! ```text
//!         schedule            due             start
//! Unset ───────────▶ Waiting ─────▶ Queued ──────────▶ Running
//!   ▲    └────────already due───────▶ │
//!   └────────────unschedule───────────┘
//! ```

use std::hint::black_box;

use crate::observe::Stats;
use crate::runtime::dispatch::{EntryKind, Ticket};
use crate::runtime::{FiredBy, Membership, Shared};
use crate::time::{Clock, Deadline, Now, Time};
use crate::wheel::{Id, Key, Link, Slab, Wheel};

/// The most timers that one visit cascades ahead of time, which takes some tens of microseconds.
const CASCADE_BUDGET: usize = 2048;

/// The most entries worth reading ahead: more would not stay in the cache.
const PREFETCHED: usize = 2048;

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

/// Who holds on to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A `JobHandle`, which removes the entry when it has the result or is dropped.
    Handle,
    /// The entry is removed when its task ends.
    Nobody,
    Alarm(FiredBy),
}

pub(super) struct Entry<P> {
    pub(super) link: Link,
    pub(super) stage: Stage,
    pub(super) owner: Owner,
    pub(super) payload: P,
}

impl<P> Entry<P> {
    pub(super) fn new(sequence: u64, owner: Owner, payload: P) -> Entry<P> {
        Entry {
            link: Link::new(Key::new(Time::NEVER, sequence)),
            stage: Stage::Unset,
            owner,
            payload,
        }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.link.key().sequence()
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

    /// Reads what a start will need into the cache.
    fn prefetch(&self) -> usize;
}

/// What the driver takes from the shards in one turn.
pub(crate) struct DueBatch {
    pub(crate) tickets: Vec<Ticket>,
    /// The alarms that are `FiredBy::Driver`.
    pub(crate) to_ring: Vec<Ticket>,
    pub(crate) next_visit: Time,
    pub(crate) has_wall_timers: bool,
    /// Some shard had timers on the wall clock before its visit.
    pub(crate) read_wall_clock: bool,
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
            read_wall_clock: false,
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
    is_watched: bool,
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
            is_watched: false,
        }
    }

    /// Lets entries that are due by `now` skip the wheel.
    pub(super) fn note_time(&mut self, now: Time) {
        self.passed = self.passed.max(now);
    }

    /// The entry's ticket, if it is queued.
    pub(super) fn ticket(&self, id: Id) -> Option<Ticket> {
        let entry = self.entries.get(id)?;
        (entry.stage == Stage::Queued).then(|| ticket_of(entry, id, self.shard))
    }

    /// Sets an entry that is `Unset`.
    #[inline(always)]
    pub(super) fn schedule(&mut self, id: Id, when: Deadline, shared: &Shared) {
        let entry = &mut self.entries[id];
        debug_assert_eq!(entry.stage, Stage::Unset);
        entry.link.set_key(Key::new(when.time, entry.sequence()));
        let is_due = when.clock == Clock::Steady && when.time <= self.passed;
        if is_due && entry.owner != Owner::Alarm(FiredBy::Driver) {
            entry.stage = Stage::Queued;
            count(entry, &mut self.stats, |stats| stats.queued += 1);
            let ticket = ticket_of(entry, id, self.shard);
            return shared.dispatch(|dispatch| dispatch.push(ticket));
        }
        entry.stage = Stage::Waiting(when.clock);
        count(entry, &mut self.stats, |stats| stats.waiting += 1);
        let visit = self.wheels[when.clock as usize].insert(&mut self.entries, id);
        if visit < self.announced[when.clock as usize] {
            self.announce(visit, when.clock, shared);
        } else if visit == Key::MAX {
            // It is never due, and so is in no wheel.
            self.tell_watcher(shared);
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
                count(entry, &mut self.stats, |stats| stats.waiting -= 1);
                self.wheels[clock as usize].remove(&mut self.entries, id);
                if self.wheels[clock as usize].len() == 0 {
                    self.tell_watcher(shared);
                }
            }
            Stage::Queued => {
                entry.stage = Stage::Unset;
                count(entry, &mut self.stats, |stats| stats.queued -= 1);
                let ticket = ticket_of(entry, id, self.shard);
                shared.dispatch(|dispatch| dispatch.withdraw(ticket, self.visited_in));
            }
            _ => return false,
        }
        true
    }

    pub(super) fn tell_watcher(&mut self, shared: &Shared) {
        if std::mem::take(&mut self.is_watched) {
            shared.dispatch(|dispatch| dispatch.wake_driver());
        }
    }

    /// Counts the ticket's entry as running and returns it, unless the ticket is out of date.
    pub(super) fn start(&mut self, ticket: &Ticket) -> Option<&mut Entry<P>> {
        let entry = self.entries.get_mut(ticket.id)?;
        if entry.stage != Stage::Queued || entry.link.key() != ticket.key {
            return None;
        }
        count(entry, &mut self.stats, |stats| {
            stats.queued -= 1;
            stats.running += 1;
        });
        Some(entry)
    }

    pub(super) fn has_wall_timers(&self) -> bool {
        self.wheels[Clock::Wall as usize].len() > 0
    }

    /// Adds what is due to the batch, with its keys moved to the steady clock.
    pub(super) fn visit(&mut self, now: Now, turn: u64, is_watched: bool, batch: &mut DueBatch) {
        self.note_time(now.steady);
        (self.visited_in, self.is_watched) = (turn, is_watched);
        let before = batch.tickets.len();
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
                let ticket = bare_ticket(entry, id, self.shard);
                if entry.owner == Owner::Alarm(FiredBy::Driver) {
                    entry.stage = Stage::Unset;
                    count(entry, &mut self.stats, |stats| stats.waiting -= 1);
                    batch.to_ring.push(ticket);
                } else {
                    entry.stage = Stage::Queued;
                    batch.tickets.push(ticket);
                }
            });
            wheel.cascade_ahead(&mut self.entries, CASCADE_BUDGET);
            let next = wheel.next_visit();
            self.announced[clock as usize] = next;
            batch.next_visit = (batch.next_visit).min(on_steady_clock(next, clock, now).deadline());
        }
        self.queue(&mut batch.tickets[before..]);
        batch.has_wall_timers |= self.has_wall_timers();
        batch.waiting += self.stats.waiting;
    }

    fn queue(&mut self, tickets: &mut [Ticket]) {
        // In so short a loop the cache misses overlap. A runner would meet them one by one.
        let first = tickets.iter().take(PREFETCHED);
        black_box(first.fold(0, |bits, ticket| {
            bits | self.entries[ticket.id].payload.prefetch()
        }));
        for ticket in tickets {
            let membership = self.entries[ticket.id].payload.membership();
            ticket.lane = Membership::lane(membership);
            Membership::count(membership, &mut self.stats, |stats| {
                stats.waiting -= 1;
                stats.queued += 1;
            });
        }
    }
}

pub(super) fn count<P: Payload>(entry: &Entry<P>, stats: &mut Stats, change: impl Fn(&mut Stats)) {
    Membership::count(entry.payload.membership(), stats, change);
}

fn ticket_of<P: Payload>(entry: &Entry<P>, id: Id, shard: u8) -> Ticket {
    Ticket {
        lane: Membership::lane(entry.payload.membership()),
        ..bare_ticket(entry, id, shard)
    }
}

/// The ticket but for its lane, which for an alarm takes a read of the job.
fn bare_ticket<P: Payload>(entry: &Entry<P>, id: Id, shard: u8) -> Ticket {
    Ticket {
        key: entry.link.key(),
        id,
        shard,
        kind: P::KIND,
        lane: Membership::lane(None),
    }
}

fn on_steady_clock(key: Key, clock: Clock, now: Now) -> Key {
    let time = key.deadline();
    let steady = now.convert(Deadline { time, clock }, Clock::Steady);
    Key::new(steady, key.sequence())
}
