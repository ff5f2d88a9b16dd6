//! A timer's place in the order of firing.

use crate::time::Time;

const SEQUENCE_BITS: u32 = 48;

/// A tick is 2^20 ns, about a millisecond. Ticks pick slots; they never round a deadline.
const TICK_BITS: u32 = 20;

/// Makes deadlines unsigned. The 80 bits span 19 million years either way.
const BIAS: i128 = 1 << (127 - SEQUENCE_BITS);

/// An exact deadline and a sequence number that breaks ties, compared as one integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(2))]
pub(crate) struct Key(u128);

impl Key {
    pub(crate) const MAX: Key = Key(u128::MAX);

    #[inline]
    pub(crate) fn new(deadline: Time, sequence: u64) -> Key {
        let biased = (deadline.nanos() + BIAS).clamp(0, 2 * BIAS - 1) as u128;
        Key(biased << SEQUENCE_BITS | u128::from(Key(sequence.into()).sequence()))
    }

    /// The greatest key that is due at `now`.
    pub(crate) fn due_at(now: Time) -> Key {
        Key::new(now, u64::MAX)
    }

    /// Whether the deadline lies beyond the end of the range.
    #[inline]
    pub(crate) fn is_never(self) -> bool {
        self >= Key::new(Time::NEVER, 0)
    }

    pub(crate) fn deadline(self) -> Time {
        if self.is_never() {
            return Time::NEVER;
        }
        Time::from_nanos((self.0 >> SEQUENCE_BITS) as i128 - BIAS)
    }

    #[inline]
    pub(crate) fn sequence(self) -> u64 {
        self.0 as u64 & ((1 << SEQUENCE_BITS) - 1)
    }

    #[inline]
    pub(super) fn tick(self) -> u64 {
        (self.0 >> (SEQUENCE_BITS + TICK_BITS)) as u64
    }

    pub(super) fn start_of(tick: u64) -> Key {
        Key(u128::from(tick) << (SEQUENCE_BITS + TICK_BITS))
    }
}
