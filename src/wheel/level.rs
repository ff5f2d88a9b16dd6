//! One ring of slots, with bitmaps of which are in use.

use super::{Id, Key};

/// A ring holds two slots' worth of the level above: the one that time is in, and the next.
pub(super) const SLOTS: u64 = 128;

/// A slot that reaches this many timers is cascaded ahead of time. A smaller one takes a few
/// microseconds, which is not worth a wake-up.
pub(super) const CROWD: usize = 256;

/// An emptied slot keeps a buffer of up to this many ids, so that light use never allocates.
const KEPT_CAPACITY: usize = 32;

/// The most ids that a slot makes room for on a guess.
const MAX_RESERVED: usize = 512;

#[derive(Clone)]
struct Slot {
    /// In no order. A vector, unlike a linked list, lets the processor overlap cache misses.
    ids: Vec<Id>,
    /// No timer here is earlier. Removals leave it too early, which costs one idle visit.
    earliest: Key,
}

#[derive(Default)]
pub(super) struct Level {
    /// Empty until the level is first used.
    slots: Vec<Slot>,
    occupied: u128,
    crowded: u128,
    /// How many timers the slot that was emptied last held. The next will probably get as many.
    usual_len: usize,
}

impl Level {
    /// Adds a timer and returns its position in the slot.
    #[inline]
    pub(super) fn push(&mut self, index: u8, id: Id, key: Key) -> usize {
        if self.slots.is_empty() {
            self.allocate();
        }
        let slot = &mut self.slots[usize::from(index)];
        let position = slot.ids.len();
        if position == slot.ids.capacity() && position <= KEPT_CAPACITY {
            slot.ids.reserve((self.usual_len * 5 / 4).min(MAX_RESERVED));
        }
        slot.ids.push(id);
        if key < slot.earliest {
            slot.earliest = key;
        }
        if position == 0 {
            self.occupied |= 1 << index;
        } else if position == CROWD {
            self.crowded |= 1 << index;
        }
        position
    }

    #[cold]
    fn allocate(&mut self) {
        let empty = Slot {
            ids: Vec::new(),
            earliest: Key::MAX,
        };
        self.slots = vec![empty; SLOTS as usize];
    }

    /// Removes the timer at `position`, and returns the one that was moved into its place.
    #[inline]
    pub(super) fn swap_remove(&mut self, index: u8, position: usize) -> Option<Id> {
        let ids = &mut self.slots[usize::from(index)].ids;
        ids.swap_remove(position);
        let moved = ids.get(position).copied();
        if ids.is_empty() {
            let ids = self.take(index);
            self.recycle(index, ids);
        } else if ids.len() > CROWD && ids.len() < ids.capacity() / 4 {
            ids.shrink_to(ids.len() * 2);
        }
        moved
    }

    /// Empties a slot.
    pub(super) fn take(&mut self, index: u8) -> Vec<Id> {
        self.occupied &= !(1 << index);
        self.crowded &= !(1 << index);
        let slot = &mut self.slots[usize::from(index)];
        slot.earliest = Key::MAX;
        self.usual_len = slot.ids.len();
        std::mem::take(&mut slot.ids)
    }

    /// Hands back the buffer that `take` returned.
    pub(super) fn recycle(&mut self, index: u8, mut ids: Vec<Id>) {
        let slot = &mut self.slots[usize::from(index)];
        if slot.ids.is_empty() && ids.capacity() <= KEPT_CAPACITY {
            ids.clear();
            slot.ids = ids;
        }
    }

    /// Takes up to `count` timers, and leaves the positions of the others as they are.
    pub(super) fn take_last(&mut self, index: u8, count: usize) -> Vec<Id> {
        let ids = &mut self.slots[usize::from(index)].ids;
        match ids.len().checked_sub(count) {
            Some(kept @ 1..) => ids.split_off(kept),
            _ => self.take(index),
        }
    }

    pub(super) fn earliest(&self, index: u8) -> Key {
        self.slots[usize::from(index)].earliest
    }

    /// The number of the first slot in use, given that of the slot that time is in.
    pub(super) fn first_occupied(&self, current: u64) -> Option<u64> {
        first(self.occupied, current)
    }

    /// Like `first_occupied`, for slots that have held a crowd since they were last empty.
    pub(super) fn first_crowded(&self, current: u64) -> Option<u64> {
        first(self.crowded, current)
    }
}

/// Where in the ring the slot with this number lies.
#[inline]
pub(super) fn index_of(number: u64) -> u8 {
    (number % SLOTS) as u8
}

fn first(bitmap: u128, current: u64) -> Option<u64> {
    let ahead = bitmap.rotate_right(index_of(current).into());
    (bitmap != 0).then(|| current + u64::from(ahead.trailing_zeros()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_keeps_a_small_buffer_and_gives_back_a_large_one() {
        let mut level = Level::default();
        for (count, kept) in [(20, 32), (10_000, 0)] {
            for len in 1..=count {
                level.push(0, Id::default(), Key::MAX);
                assert_eq!(level.first_crowded(0).is_some(), len > CROWD);
            }
            let mut shrinks = 0;
            for len in (0..count).rev() {
                let before = level.slots[0].ids.capacity();
                level.swap_remove(0, 0);
                let after = level.slots[0].ids.capacity();
                assert!(after <= 4 * len.max(CROWD) + 3);
                shrinks += usize::from(after < before);
            }
            assert_eq!(
                (level.slots[0].ids.capacity(), shrinks),
                (kept, if kept == 0 { 5 } else { 0 })
            );
        }
    }
}
