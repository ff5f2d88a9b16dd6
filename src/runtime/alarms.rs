//! One shard's alarms.

use std::sync::Arc;

use super::Alarm;
use super::ready::Ticket;
use super::timetable::{Timetable, Visit};
use crate::time::{Clock, Now, Time};
use crate::wheel::{Id, Key, Link};

/// Who answers an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The driver, on time, through `Alarm::ring`.
    Driver,
    /// A runner with a permit, through `Alarm::run`. The alarm queues like a task, which saves
    /// making one in advance.
    Runner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Set(Answer),
    Queued,
}

pub(super) struct AlarmEntry {
    link: Link,
    clock: Clock,
    setting: Setting,
    alarm: Arc<dyn Alarm>,
}

impl AsMut<Link> for AlarmEntry {
    #[inline]
    fn as_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

pub(super) struct Alarms {
    pub(super) table: Timetable<AlarmEntry>,
    pub(super) queued: usize,
    shard: u16,
}

impl Alarms {
    pub(super) fn new(shard: u16, now: Now) -> Alarms {
        Alarms {
            table: Timetable::new(now),
            queued: 0,
            shard,
        }
    }

    pub(super) fn add(&mut self, alarm: Arc<dyn Alarm>) -> Id {
        self.table.timers.insert(AlarmEntry {
            link: Link::new(Key::MAX),
            clock: Clock::Steady,
            setting: Setting::Set(Answer::Driver),
            alarm,
        })
    }

    /// Returns the visit to announce, if it needs one.
    #[inline]
    pub(super) fn set(&mut self, id: Id, key: Key, clock: Clock, answer: Answer) -> Option<Visit> {
        self.unset(id);
        let entry = &mut self.table.timers[id];
        entry.link.set_key(key);
        (entry.clock, entry.setting) = (clock, Setting::Set(answer));
        self.table.set(id, clock)
    }

    #[inline]
    fn unset(&mut self, id: Id) {
        let AlarmEntry { clock, setting, .. } = self.table.timers[id];
        self.queued -= usize::from(setting == Setting::Queued);
        self.table.unset(id, clock);
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.unset(id);
        self.table.timers.remove(id);
    }

    /// Sorts what is due by who answers it, and returns the time of the next visit.
    pub(super) fn visit(
        &mut self,
        now: Now,
        tickets: &mut Vec<Ticket>,
        to_ring: &mut Vec<(Key, Arc<dyn Alarm>)>,
    ) -> Time {
        self.table.visit(now, |id, entry| {
            let key = entry.link.key();
            if entry.setting == Setting::Set(Answer::Runner) {
                entry.setting = Setting::Queued;
                self.queued += 1;
                tickets.push(Ticket::for_alarm(key, id, self.shard));
            } else {
                to_ring.push((key, Arc::clone(&entry.alarm)));
            }
        })
    }

    #[inline]
    pub(super) fn honours(&self, ticket: &Ticket) -> bool {
        let entry = self.table.timers.get(ticket.id);
        entry
            .is_some_and(|entry| entry.setting == Setting::Queued && entry.link.key() == ticket.key)
    }

    #[inline]
    pub(super) fn start(&mut self, ticket: &Ticket) -> Option<Arc<dyn Alarm>> {
        self.honours(ticket).then(|| {
            self.queued -= 1;
            let entry = &mut self.table.timers[ticket.id];
            entry.setting = Setting::Set(Answer::Runner);
            Arc::clone(&entry.alarm)
        })
    }

    /// One chunk of the alarms, or `None` past the last.
    pub(super) fn chunk(&self, index: usize) -> Option<Vec<Arc<dyn Alarm>>> {
        let entries = self.table.timers.chunk(index)?;
        Some(entries.map(|(_, entry)| Arc::clone(&entry.alarm)).collect())
    }
}
