//! Points in time, on the steady clock and on the wall clock.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::wide::Wide;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// The last moment that every platform and date library can show: December of 9999.
const LAST_SHOWN: Time = Time::from_nanos(253_402_000_000 * NANOS_PER_SECOND);

/// The first moment that every platform can show: the start of 1601.
const FIRST_SHOWN: Time = Time::from_nanos(-11_644_473_600 * NANOS_PER_SECOND);

/// Zero on the steady clock. Any instant would do, since earlier ones are negative.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds from the zero of one of the two clocks.
///
/// The width lets any `Duration` be added many times over without a check for overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(Wide);

impl Time {
    pub(crate) const ZERO: Time = Time::from_nanos(0);
    /// Earlier than any real time.
    pub(crate) const MIN: Time = Time::from_nanos(i128::MIN >> 2);
    /// Later than any real time.
    pub(crate) const NEVER: Time = Time::from_nanos(i128::MAX >> 2);

    #[inline]
    pub(crate) const fn from_nanos(nanos: i128) -> Time {
        Time(Wide::new(nanos))
    }

    #[inline]
    pub(crate) const fn nanos(self) -> i128 {
        self.0.get()
    }

    /// Moves by a signed number of nanoseconds. `NEVER` stays where it is.
    #[inline]
    pub(crate) fn shifted(self, nanos: i128) -> Time {
        if self == Time::NEVER {
            self
        } else {
            Time::from_nanos(self.nanos() + nanos)
        }
    }

    /// The time from `earlier` to `self`, saturating at both ends.
    pub(crate) fn since(self, earlier: Time) -> Duration {
        let nanos = (self - earlier).max(0);
        if let Ok(nanos) = u64::try_from(nanos) {
            return Duration::from_nanos(nanos);
        }
        u64::try_from(nanos / NANOS_PER_SECOND).map_or(Duration::MAX, |seconds| {
            Duration::new(seconds, (nanos % NANOS_PER_SECOND) as u32)
        })
    }

    /// Reads `self` as a steady time. `None` if the platform cannot express it.
    pub(crate) fn to_instant(self) -> Option<Instant> {
        if self >= Time::ZERO {
            ORIGIN.checked_add(self.since(Time::ZERO))
        } else {
            ORIGIN.checked_sub(Time::ZERO.since(self))
        }
    }

    /// Reads `self` as a wall time, held within the years 1601 to 9999.
    pub(crate) fn to_system_time(self) -> SystemTime {
        let shown = self.clamp(FIRST_SHOWN, LAST_SHOWN);
        UNIX_EPOCH + shown.since(Time::ZERO) - Time::ZERO.since(shown)
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: Duration) -> Time {
        self.shifted(nanos(duration))
    }
}

impl Sub for Time {
    type Output = i128;

    #[inline]
    fn sub(self, other: Time) -> i128 {
        self.nanos() - other.nanos()
    }
}

impl From<Instant> for Time {
    #[inline]
    fn from(instant: Instant) -> Time {
        match instant.checked_duration_since(*ORIGIN) {
            Some(after) => Time::from_nanos(nanos(after)),
            None => Time::from_nanos(-nanos(*ORIGIN - instant)),
        }
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Time::from_nanos(nanos(after)),
            Err(before) => Time::from_nanos(-nanos(before.duration())),
        }
    }
}

/// A duration in the signed unit of `Time`, which holds every one of them.
#[inline]
pub(crate) const fn nanos(duration: Duration) -> i128 {
    duration.as_nanos() as i128
}

/// Which clock a `Time` is read on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// Tokio's clock, which never steps.
    Steady,
    /// The calendar's clock, whose zero is the Unix epoch.
    Wall,
}

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) steady: Time,
    /// Wall time minus steady time.
    pub(crate) offset: i128,
}

impl Now {
    #[inline]
    pub(crate) fn on(self, clock: Clock) -> Time {
        self.convert(Deadline::steady(self.steady), clock)
    }

    /// What `clock` will show at `deadline`, unless the wall clock steps first.
    #[inline]
    pub(crate) fn convert(self, deadline: Deadline, clock: Clock) -> Time {
        match (deadline.clock, clock) {
            (Clock::Steady, Clock::Wall) => deadline.time.shifted(self.offset),
            (Clock::Wall, Clock::Steady) => deadline.time.shifted(-self.offset),
            _ => deadline.time,
        }
    }
}

/// When something is due.
///
/// You rarely name this type: methods take `impl Into<Deadline>`.
///
/// * An `Instant`, Tokio's or the standard library's, ignores the wall clock.
/// * A [`SystemTime`], a `jiff::Timestamp` or a `jiff::ZonedDateTime` follows the
///   [wall clock](crate::WallClock) through steps and suspends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub(crate) time: Time,
    pub(crate) clock: Clock,
}

impl Deadline {
    pub(crate) const NEVER: Deadline = Deadline::steady(Time::NEVER);

    #[inline]
    pub(crate) const fn steady(time: Time) -> Deadline {
        Deadline {
            time,
            clock: Clock::Steady,
        }
    }

    #[inline]
    pub(crate) fn has_passed(self, now: Now) -> bool {
        self.time <= now.on(self.clock)
    }

    pub(crate) const fn wall(time: Time) -> Deadline {
        Deadline {
            time,
            clock: Clock::Wall,
        }
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(instant: Instant) -> Deadline {
        Deadline::steady(instant.into())
    }
}

impl From<tokio::time::Instant> for Deadline {
    #[inline]
    fn from(instant: tokio::time::Instant) -> Deadline {
        instant.into_std().into()
    }
}

impl From<SystemTime> for Deadline {
    fn from(time: SystemTime) -> Deadline {
        Deadline::wall(time.into())
    }
}

#[cfg(feature = "cron")]
mod calendar {
    use super::{Deadline, Time};
    use jiff::{Timestamp, ZonedDateTime};

    impl Time {
        /// Reads `self` as a wall time. `None` outside the years -9999 to 9999.
        pub(crate) fn to_timestamp(self) -> Option<Timestamp> {
            Timestamp::from_nanosecond(self.nanos()).ok()
        }
    }

    impl From<Timestamp> for Time {
        fn from(time: Timestamp) -> Time {
            Time::from_nanos(time.as_nanosecond())
        }
    }

    impl From<Timestamp> for Deadline {
        fn from(time: Timestamp) -> Deadline {
            Deadline::wall(time.into())
        }
    }

    impl From<&ZonedDateTime> for Deadline {
        fn from(time: &ZonedDateTime) -> Deadline {
            time.timestamp().into()
        }
    }

    impl From<ZonedDateTime> for Deadline {
        fn from(time: ZonedDateTime) -> Deadline {
            time.timestamp().into()
        }
    }
}
