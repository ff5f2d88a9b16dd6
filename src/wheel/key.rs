//! A timer's place in the order of firing.

use crate::time::Time;
use crate::wide::Wide;

const SEQUENCE_BITS: u32 = 48;

/// A tick is 2^20 ns, about a millisecond. Ticks pick slots; they never round a deadline.
const TICK_BITS: u32 = 20;

/// The deadline takes the other 80 bits, which span 19 million years either way.
const LIMIT: i128 = 1 << (127 - SEQUENCE_BITS);

/// An exact deadline and a sequence number that breaks ties, compared as one integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Wide);

impl Key {
    pub(crate) const MIN: Key = Key::from_bits(i128::MIN);
    pub(crate) const MAX: Key = Key::from_bits(i128::MAX);

    #[inline]
    const fn from_bits(bits: i128) -> Key {
        Key(Wide::new(bits))
    }

    #[inline]
    fn bits(self) -> i128 {
        self.0.get()
    }

    #[inline]
    pub(crate) fn new(deadline: Time, sequence: u64) -> Key {
        let sequence = Key::from_bits(sequence.into()).sequence();
        Key::from_bits(
            deadline.nanos().clamp(-LIMIT, LIMIT - 1) << SEQUENCE_BITS | i128::from(sequence),
        )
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

    #[inline]
    pub(crate) fn deadline(self) -> Time {
        if self.is_never() {
            return Time::NEVER;
        }
        Time::from_nanos(self.bits() >> SEQUENCE_BITS)
    }

    #[inline]
    pub(crate) fn sequence(self) -> u64 {
        self.bits() as u64 & ((1 << SEQUENCE_BITS) - 1)
    }

    /// Counted from the earliest deadline, so that it has no sign.
    #[inline]
    pub(super) fn tick(self) -> u64 {
        ((self.bits() ^ i128::MIN) as u128 >> (SEQUENCE_BITS + TICK_BITS)) as u64
    }

    pub(super) fn start_of(tick: u64) -> Key {
        Key::from_bits(i128::from(tick) << (SEQUENCE_BITS + TICK_BITS) ^ i128::MIN)
    }
}
