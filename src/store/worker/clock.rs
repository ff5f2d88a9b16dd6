//! Between the database's clock and this process's.

use std::ops::Add;
use std::time::Duration;

use tokio::time::Instant;

use super::planner::YEAR;
use crate::store::db::Database;
use crate::store::micros::Micros;

/// A time on both of this process's clocks. The steady one stands still while the machine is
/// suspended, and the wall clock can be set back, so a lease trusts neither alone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) steady: Instant,
    wall: Micros,
}

impl Moment {
    pub(super) fn now(database: &Database) -> Moment {
        Moment {
            steady: Instant::now(),
            wall: database.local_time(),
        }
    }

    /// Whether `deadline` has come by either clock.
    pub(super) fn has_reached(self, deadline: Moment) -> bool {
        self.steady >= deadline.steady || self.wall >= deadline.wall
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment {
            steady: self.steady + span,
            wall: self.wall + span,
        }
    }
}

/// One reading of the database's clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) now: Micros,
    /// No later than the reading. Leases count from here.
    pub(super) asked: Moment,
    /// The best guess at when it was taken.
    taken: Instant,
}

impl Reading {
    pub(super) fn new(now: Micros, asked: Moment, answered: Moment) -> Reading {
        // If the two wall clocks agree, as they do on one machine, this is exact.
        let age = answered.wall.since(now).min(answered.steady - asked.steady);
        Reading {
            now,
            asked,
            taken: answered.steady - age,
        }
    }

    /// A reading that takes no call, if the store's clock is in this process.
    pub(super) fn local(database: &Database) -> Option<Reading> {
        let moment = Moment::now(database);
        Some(Reading::new(database.read_clock()?, moment, moment))
    }

    /// A time in the past gives that of the reading.
    pub(super) fn to_instant(self, time: Micros) -> Instant {
        self.taken + time.since(self.now).min(YEAR)
    }

    /// An instant after the reading gives its time.
    pub(super) fn to_micros(self, instant: Instant) -> Micros {
        self.now.before(self.taken - instant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_by_whichever_clock_gets_there_first() {
        let (lease, steady, wall) = (Duration::from_secs(30), Instant::now(), Micros::new(0));
        let end = Moment { steady, wall } + lease;
        let suspended = Moment {
            steady,
            wall: wall + lease,
        };
        let set_back = Moment {
            steady: steady + lease,
            wall,
        };
        assert!(suspended.has_reached(end) && set_back.has_reached(end));
        assert!(!(Moment { steady, wall } + lease / 2).has_reached(end));
    }

    #[test]
    fn a_reading_is_placed_within_its_round_trip() {
        let asked = Moment {
            steady: Instant::now(),
            wall: Micros::new(0),
        };
        let answered = asked + Duration::from_micros(900);
        let delays = [-5000, 300, 5000].map(|micros| {
            let now = Micros::new(micros);
            (Reading::new(now, asked, answered).to_instant(now) - asked.steady).as_micros()
        });
        assert_eq!(delays, [0, 300, 900]);
    }
}
