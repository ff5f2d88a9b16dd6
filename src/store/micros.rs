//! Times as the databases keep them.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;

use crate::time::{Now, Time};

/// Microseconds since 1970, from the year 1 to the year 9999. Both databases and jiff hold each
/// such time exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Micros(i64);

impl Micros {
    pub(super) const MIN: Micros = Micros(-62_135_596_800_000_000);
    pub(super) const MAX: Micros = Micros(253_402_000_000_000_000);

    /// Saturates, since a row may hold any number.
    pub(super) fn new(count: i64) -> Micros {
        Micros(count).clamp(Micros::MIN, Micros::MAX)
    }

    pub(super) fn count(self) -> i64 {
        self.0
    }

    /// Rounds up, so that nothing runs early. `None` after the year 9999.
    pub(super) fn at(time: Time) -> Option<Micros> {
        (time <= Micros::MAX.time()).then(|| Micros::nearest(time))
    }

    /// Like [`at`](Micros::at), but saturates.
    pub(super) fn nearest(time: Time) -> Micros {
        let time = time.clamp(Micros::MIN.time(), Micros::MAX.time());
        Micros((time.nanos() + 999).div_euclid(1000) as i64)
    }

    pub(super) fn time(self) -> Time {
        Time::from_nanos(i128::from(self.0) * 1000)
    }

    /// This time on both of a plan's clocks, since a database has only the one.
    pub(super) fn as_now(self) -> Now {
        Now {
            steady: self.time(),
            offset: 0,
        }
    }

    pub(super) fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).expect("jiff's range is wider")
    }

    /// Zero if `earlier` is later.
    pub(super) fn since(self, earlier: Micros) -> Duration {
        self.time().since(earlier.time())
    }

    pub(super) fn before(self, span: Duration) -> Micros {
        Micros::nearest(self.time().shifted(-crate::time::nanos(span)))
    }
}

impl Add<Duration> for Micros {
    type Output = Micros;

    fn add(self, span: Duration) -> Micros {
        Micros::nearest(self.time() + span)
    }
}
