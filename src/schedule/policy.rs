//! The options that shape what a schedule's slots lead to.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::time::{Deadline, Time, nanos};

/// What happens to a slot that falls due while an earlier run is in flight.
///
/// A run is in flight from the moment it is due until it ends, including any wait for a permit
/// or a retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// The slot runs when the earlier run has ended.
    #[default]
    Wait,
    /// The slot is dropped and counted as skipped.
    Skip,
    /// The slot runs alongside the earlier run. With 4,096 in flight, it waits.
    Allow,
    /// The earlier run is aborted, and the slot runs once it has stopped.
    Replace,
}

/// What happens to slots that passed while the job could not start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missed {
    /// The latest of them runs, and the rest are counted as skipped.
    #[default]
    RunOnce,
    /// Each of them runs, in order.
    RunAll,
    /// A slot that cannot start within this long is counted as skipped; the others each run.
    ///
    /// Anything under 5 ms counts as 5 ms, since no timer is exact.
    SkipAfter(Duration),
}

/// How a run that fails, panics or times out is tried again.
///
/// A run holds no permit while it waits for its next attempt.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Retry;
///
/// // Waits 1, 2, 4, 5 and 5 seconds between six attempts.
/// let retry = Retry::exponential(Duration::from_secs(1))
///     .attempts(6)
///     .max_delay(Duration::from_secs(5));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) first_delay: Duration,
    pub(crate) max_delay: Duration,
    pub(crate) attempts: u32,
    pub(crate) exponential: bool,
}

impl Retry {
    /// After this many attempts the delay is at least a millisecond, so that a job that keeps
    /// failing cannot spin.
    const HASTY_ATTEMPTS: u32 = 16;

    /// Waits `first_delay` after the first failure, and twice as long after each further one.
    /// Makes three attempts unless told otherwise.
    pub const fn exponential(first_delay: Duration) -> Retry {
        Retry {
            exponential: true,
            ..Retry::fixed(first_delay)
        }
    }

    /// Waits `delay` after each failure. Makes three attempts unless told otherwise.
    pub const fn fixed(delay: Duration) -> Retry {
        Retry {
            first_delay: delay,
            max_delay: Duration::MAX,
            attempts: 3,
            exponential: false,
        }
    }

    /// Sets the most attempts for one run, the first included. Both 0 and 1 mean no retry.
    pub const fn attempts(self, attempts: u32) -> Retry {
        Retry { attempts, ..self }
    }

    /// Caps the delay between attempts. There is no cap by default.
    pub const fn max_delay(self, max_delay: Duration) -> Retry {
        Retry { max_delay, ..self }
    }

    /// How long to wait after attempt number `attempt` has failed, if another is allowed.
    pub(crate) fn delay_after(&self, attempt: u32) -> Option<Duration> {
        if attempt >= self.attempts {
            return None;
        }
        // Any delay above zero has saturated after 96 doublings.
        let doublings = if self.exponential { attempt.min(97) } else { 1 };
        let delay = (1..doublings).fold(self.first_delay, |delay, _| delay.saturating_mul(2));
        let floor = Duration::from_millis((attempt >= Retry::HASTY_ATTEMPTS).into());
        Some(delay.min(self.max_delay).max(floor))
    }
}

/// A random delay for each slot that is the same whenever it is asked for, so it needs no
/// storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Jitter {
    pub(crate) max: Duration,
    pub(crate) seed: u64,
}

impl Jitter {
    pub(crate) fn random(max: Duration) -> Jitter {
        let seed = RandomState::new().hash_one(());
        Jitter { max, seed }
    }

    /// When `slot` is due, which is always before `limit`.
    pub(super) fn apply(self, slot: Time, limit: Time) -> Time {
        let bound = nanos(self.max).min(limit - slot);
        // The SplitMix64 finalizer.
        let mut bits = (slot.nanos() as u64 ^ self.seed).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        slot.shifted((bound * i128::from(bits >> 32)) >> 32)
    }
}

/// Every option of a job but its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) times: Option<u64>,
    pub(crate) immediately: bool,
    pub(crate) start_at: Option<Deadline>,
    pub(crate) until: Option<Deadline>,
    pub(crate) jitter: Option<Jitter>,
    pub(crate) overlap: Overlap,
    pub(crate) missed: Missed,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retry: Option<Retry>,
}

impl Policy {
    pub(crate) const DEFAULT: Policy = Policy {
        times: None,
        immediately: false,
        start_at: None,
        until: None,
        jitter: None,
        overlap: Overlap::Wait,
        missed: Missed::RunOnce,
        timeout: None,
        retry: None,
    };
}
