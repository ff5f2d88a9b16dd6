//! Numbers that put submissions from all threads in one order.

use std::ops::Range;

use crate::sync::{AtomicU64, Ordering, Padded};

/// How many numbers a shard takes at once while no other is taking any.
const BLOCK: u64 = 64;

/// Relaxed throughout: one counter has one order of changes, and that agrees with whatever else
/// orders two submissions.
#[derive(Default)]
pub(crate) struct Sequence(Padded<AtomicU64>);

impl Sequence {
    pub(crate) fn take(&self, count: u64) -> Range<u64> {
        let start = self.0.0.fetch_add(count, Ordering::Relaxed);
        start..start + count
    }

    /// The next number, from `block` as long as nobody has taken a later one.
    #[inline]
    pub(crate) fn next(&self, block: &mut Range<u64>) -> u64 {
        let is_latest = self.0.0.load(Ordering::Relaxed) == block.end;
        if !is_latest || block.is_empty() {
            *block = self.take(if is_latest { BLOCK } else { 1 });
        }
        block.start += 1;
        block.start - 1
    }
}
