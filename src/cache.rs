//! Asks the processor for memory shortly before it is needed.
//!
//! Jobs come due in no order, so each is far from the last in memory. Without this, waiting for
//! their cache lines is about half of the cost of a run.

use std::cmp::Ordering;
use std::ops::Range;

const LINE: usize = 64;

/// The most lines that a `Region` covers. It takes the low bits of the address.
const MAX_LINES: usize = 8;

/// Where a value was, in six bytes. It is only a hint: the value may be gone, and an address of
/// over 48 bits is cut short. All regions compare equal, so that one can ride along in a key.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(2))]
pub(crate) struct Region {
    low: u32,
    high: u16,
}

impl Region {
    pub(crate) const NONE: Region = Region { low: 0, high: 0 };

    #[inline(always)]
    pub(crate) fn of<T: ?Sized>(value: &T) -> Region {
        Region::with_header(value, 0)
    }

    /// Also covers `header` bytes before the value, such as the counts of an `Arc`.
    #[inline(always)]
    pub(crate) fn with_header<T: ?Sized>(value: &T, header: usize) -> Region {
        let start = std::ptr::from_ref(value).addr().wrapping_sub(header);
        let lines = (start % LINE + header + size_of_val(value)).div_ceil(LINE);
        let bits = (start - start % LINE + lines.min(MAX_LINES)) as u64;
        Region {
            low: bits as u32,
            high: (bits >> 32) as u16,
        }
    }

    #[inline(always)]
    fn prefetch(self, lines: Range<usize>) {
        let bits = (u64::from(self.high) << 32 | u64::from(self.low)) as usize;
        let (start, count) = (bits - bits % LINE, bits % LINE);
        for line in lines.start..lines.end.min(count) {
            let address = std::ptr::without_provenance::<u8>(start.wrapping_add(line * LINE));
            branches::prefetch_write_data::<u8, 0>(address);
        }
    }
}

/// Starts to fetch the regions for writing.
///
/// The processor does not wait for the data, but it does wait to find each page. So all the first
/// lines go first, in a loop that is short enough for those waits to overlap.
#[inline(always)]
pub(crate) fn prefetch_all(regions: impl Iterator<Item = Region> + Clone) {
    regions.clone().for_each(|region| region.prefetch(0..1));
    regions.for_each(|region| region.prefetch(1..MAX_LINES));
}

impl Ord for Region {
    fn cmp(&self, _: &Region) -> Ordering {
        Ordering::Equal
    }
}

impl PartialOrd for Region {
    fn partial_cmp(&self, other: &Region) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Region {
    fn eq(&self, _: &Region) -> bool {
        true
    }
}

impl Eq for Region {}
