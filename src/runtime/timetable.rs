//! Timers on either clock.

use crate::time::{Clock, Deadline, Now, Time};
use crate::wheel::{Id, Key, Link, Slab, Wheel};

/// The most timers that one visit cascades ahead of time, which takes some tens of microseconds.
const CASCADE_BUDGET: usize = 2048;

const CLOCKS: [Clock; 2] = [Clock::Steady, Clock::Wall];

/// When a wheel needs the driver.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) key: Key,
    pub(super) clock: Clock,
}

impl Visit {
    #[inline]
    pub(super) fn on_steady_clock(self, now: Now) -> Key {
        let (time, clock) = (self.key.deadline(), self.clock);
        Key::new(
            now.convert(Deadline { time, clock }, Clock::Steady),
            self.key.sequence(),
        )
    }
}

/// A wheel for each clock, so that a step of the wall clock moves no timer.
pub(super) struct Timetable<T> {
    pub(super) timers: Slab<T>,
    wheels: [Wheel; 2],
    /// For each wheel, the next visit that the driver knows it needs.
    announced: [Key; 2],
}

impl<T: AsMut<Link>> Timetable<T> {
    pub(super) fn new(now: Now) -> Timetable<T> {
        Timetable {
            timers: Slab::new(),
            wheels: CLOCKS.map(|clock| Wheel::new(now.on(clock))),
            announced: [Key::MAX; 2],
        }
    }

    pub(super) fn set_on(&self, clock: Clock) -> usize {
        self.wheels[clock as usize].len()
    }

    /// Sets a timer for the time in its key. Returns the visit to announce, if it needs one.
    #[inline(always)]
    pub(super) fn set(&mut self, id: Id, clock: Clock) -> Option<Visit> {
        let visit = self.wheels[clock as usize].insert(&mut self.timers, id);
        let announced = &mut self.announced[clock as usize];
        (visit < *announced).then(|| {
            *announced = visit;
            Visit { key: visit, clock }
        })
    }

    #[inline]
    pub(super) fn unset(&mut self, id: Id, clock: Clock) {
        self.wheels[clock as usize].remove(&mut self.timers, id);
    }

    /// Unsets and reports the timers that are due, with their keys moved to the steady clock.
    /// Returns the steady time of the next visit.
    pub(super) fn visit(&mut self, now: Now, mut on_due: impl FnMut(Id, &mut T)) -> Time {
        let mut next = Time::NEVER;
        for clock in CLOCKS {
            let steady = |key| Visit { key, clock }.on_steady_clock(now);
            let wheel = &mut self.wheels[clock as usize];
            wheel.expire(&mut self.timers, now.on(clock), |id, timer| {
                if clock == Clock::Wall {
                    let link = timer.as_mut();
                    link.set_key(steady(link.key()));
                }
                on_due(id, timer);
            });
            wheel.cascade_ahead(&mut self.timers, CASCADE_BUDGET);
            self.announced[clock as usize] = wheel.next_visit();
            next = next.min(steady(self.announced[clock as usize]).deadline());
        }
        next
    }
}
