//! Sets of small numbers, in which bit `n` stands for the value `n`.

/// The values from `first` to `last`, which is under 63.
pub(super) const fn range(first: u32, last: u32) -> u64 {
    (2 << last) - (1 << first)
}

pub(super) fn has(mask: u64, value: i8) -> bool {
    mask >> value & 1 == 1
}

/// The lowest value that is at least `from`.
pub(super) fn first(mask: u64, from: i8) -> Option<i8> {
    let rest = mask >> from;
    (rest != 0).then(|| from + rest.trailing_zeros() as i8)
}

/// How many values are lower than `value`.
pub(super) fn count_below(mask: u64, value: i8) -> u64 {
    (mask & ((1 << value) - 1)).count_ones().into()
}

/// The values in rising order.
pub(super) fn values(mut mask: u64) -> impl Iterator<Item = i8> {
    std::iter::from_fn(move || {
        let value = first(mask, 0)?;
        mask &= mask - 1;
        Some(value)
    })
}
