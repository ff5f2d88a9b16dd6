//! An `i128` for hot and crowded places.

use std::cmp::Ordering;
use std::fmt;

/// An `i128` in two halves. It needs half the alignment, and unlike a packed struct it travels in
/// registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Wide {
    low: u64,
    high: i64,
}

impl Wide {
    #[inline]
    pub(crate) const fn new(value: i128) -> Wide {
        Wide {
            low: value as u64,
            high: (value >> 64) as i64,
        }
    }

    #[inline]
    pub(crate) const fn get(self) -> i128 {
        (self.high as i128) << 64 | self.low as i128
    }
}

impl Ord for Wide {
    #[inline]
    fn cmp(&self, other: &Wide) -> Ordering {
        self.get().cmp(&other.get())
    }
}

impl PartialOrd for Wide {
    #[inline]
    fn partial_cmp(&self, other: &Wide) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
