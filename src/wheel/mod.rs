//! A hierarchical hashed timing wheel. Pure: time is an argument, and what is due is a result.
//!
//! A slot of level `n` spans 64^n ticks, and ten levels cover every `Key`. A timer goes into
//! the lowest level whose ring reaches its deadline, and moves down as time approaches.
//!
//! Each ring has 128 slots where the textbook wheel has 64. So the *next* slot of any level
//! already fits into the level below, and a crowded one can be moved there in small steps
//! before anything in it is due.
//!
//! The timers live in a `Slab` that the caller owns. Each embeds a `Link`, and keeps its `Id`
//! while it enters and leaves wheels.

mod key;
mod level;
mod slab;
#[cfg(test)]
mod tests;

pub(crate) use key::Key;
pub(crate) use slab::{Id, Slab};

use crate::cache;
use crate::time::Time;
use level::{CROWD, Level, SLOTS, index_of};

/// Each level's slots are 2^6 times as wide as those below.
const LEVEL_BITS: usize = 6;

/// A clock that is back by more ticks than this has stepped, and the wheel is rebuilt. Less is
/// jitter, and timers that land behind the cursor just share its slot.
const REWIND_TICKS: u64 = 64;

/// How many timers are prefetched at a time.
const BATCH: usize = 128;

/// The `level` of a link that is in no wheel.
const UNLINKED: u8 = u8::MAX;

/// A timer's key and its place in a wheel.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(2))]
pub(crate) struct Link {
    key: Key,
    position: u32,
    level: u8,
    index: u8,
}

impl Link {
    #[inline]
    pub(crate) fn new(key: Key) -> Link {
        Link {
            key,
            position: 0,
            level: UNLINKED,
            index: 0,
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> Key {
        self.key
    }

    /// Only for a link that is in no wheel.
    #[inline]
    pub(crate) fn set_key(&mut self, key: Key) {
        self.key = key;
    }

    /// Keeps an id in the room that a link needs only while it is in a wheel.
    pub(crate) fn stash(&mut self, id: Id) {
        debug_assert_eq!(self.level, UNLINKED);
        self.position = id.0;
    }

    pub(crate) fn stashed(&self) -> Id {
        Id(self.position)
    }
}

pub(crate) struct Wheel {
    levels: Vec<Level>,
    /// The tick that time has reached. No slot in use lies wholly before it.
    cursor: u64,
    len: usize,
}

impl Wheel {
    pub(crate) fn new(now: Time) -> Wheel {
        Wheel {
            levels: Vec::new(),
            cursor: Key::due_at(now).tick(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Links a timer that is in no wheel, and returns when the wheel needs a visit on its
    /// account. A timer that is never due stays out.
    #[inline(always)]
    pub(crate) fn insert<T: AsMut<Link>>(&mut self, timers: &mut Slab<T>, id: Id) -> Key {
        let link = timers[id].as_mut();
        if link.key().is_never() {
            return Key::MAX;
        }
        self.len += 1;
        self.place(link, id)
    }

    #[inline(always)]
    fn place(&mut self, link: &mut Link, id: Id) -> Key {
        let tick = link.key().tick().max(self.cursor);
        let level = self.level_for(tick);
        if level >= self.levels.len() {
            self.levels.resize_with(level + 1, Level::default);
        }
        let number = slot_number(tick, level);
        let position = self.levels[level].push(index_of(number), id, link.key());
        (link.level, link.index, link.position) = (level as u8, index_of(number), position as u32);
        if position == CROWD && level > 0 {
            cascade_time(number, level)
        } else {
            link.key()
        }
    }

    /// The lowest level whose ring reaches `tick`.
    #[inline]
    fn level_for(&self, tick: u64) -> usize {
        let rings_away = (tick - self.cursor) / SLOTS;
        let level = rings_away
            .checked_ilog2()
            .map_or(0, |bit| bit as usize / LEVEL_BITS + 1);
        // The cursor's own slot is partly spent, which can leave the ring one slot short.
        level + usize::from(slot_number(tick, level) - slot_number(self.cursor, level) >= SLOTS)
    }

    /// Unlinks a timer, if it is linked.
    #[inline(always)]
    pub(crate) fn remove<T: AsMut<Link>>(&mut self, timers: &mut Slab<T>, id: Id) {
        let link = timers[id].as_mut();
        let Link {
            level,
            index,
            position,
            ..
        } = *link;
        if level == UNLINKED {
            return;
        }
        link.level = UNLINKED;
        self.len -= 1;
        if let Some(moved) = self.levels[usize::from(level)].swap_remove(index, position as usize) {
            timers[moved].as_mut().position = position;
        }
    }

    /// Moves time to `now`, and unlinks and reports every timer that is due, in no order.
    pub(crate) fn expire<T: AsMut<Link>>(
        &mut self,
        timers: &mut Slab<T>,
        now: Time,
        mut on_due: impl FnMut(Id, &mut T),
    ) {
        let due = Key::due_at(now);
        if due.tick() + REWIND_TICKS < self.cursor {
            self.rewind(timers, due.tick());
        }
        let target = due.tick().max(self.cursor);
        while let Some((start, level)) = self.first_slot().filter(|&(start, _)| start <= target) {
            let index = index_of(slot_number(start, level));
            // Time is inside this slot, and what is left in it is not due yet.
            if level == 0 && start == target && self.levels[0].earliest(index) > due {
                break;
            }
            self.cursor = self.cursor.max(start);
            let ids = self.levels[level].take(index);
            for batch in ids.chunks(BATCH) {
                prefetch(timers, batch);
                for &id in batch {
                    let timer = &mut timers[id];
                    let link = timer.as_mut();
                    if link.key() <= due {
                        link.level = UNLINKED;
                        self.len -= 1;
                        on_due(id, timer);
                    } else {
                        self.place(link, id);
                    }
                }
            }
            self.levels[level].recycle(index, ids);
        }
        self.cursor = target;
    }

    /// The start and level of the slot in use that starts first. Of equals the highest wins,
    /// since it may feed the others.
    fn first_slot(&self) -> Option<(u64, usize)> {
        let levels = self.levels.iter().enumerate().rev();
        levels
            .filter_map(|(level, ring)| {
                let number = ring.first_occupied(slot_number(self.cursor, level))?;
                Some((slot_start(number, level), level))
            })
            .min_by_key(|&(start, _)| start)
    }

    #[cold]
    fn rewind<T: AsMut<Link>>(&mut self, timers: &mut Slab<T>, tick: u64) {
        self.cursor = tick;
        for mut ring in std::mem::take(&mut self.levels) {
            while let Some(number) = ring.first_occupied(0) {
                for id in ring.take(index_of(number)) {
                    self.place(timers[id].as_mut(), id);
                }
            }
        }
    }

    /// Moves up to `budget` timers down from crowded slots that are next in their level.
    pub(crate) fn cascade_ahead<T: AsMut<Link>>(
        &mut self,
        timers: &mut Slab<T>,
        mut budget: usize,
    ) {
        for level in 1..self.levels.len() {
            let current = slot_number(self.cursor, level);
            if budget == 0 || self.levels[level].first_crowded(current) != Some(current + 1) {
                continue;
            }
            let ids = self.levels[level].take_last(index_of(current + 1), budget);
            budget -= ids.len();
            // Wholly backwards, so that timers that came in order are still one run for a sort.
            for batch in ids.rchunks(BATCH) {
                prefetch(timers, batch);
                for &id in batch.iter().rev() {
                    self.place(timers[id].as_mut(), id);
                }
            }
        }
    }

    /// When `expire` or `cascade_ahead` next has work: never after the earliest deadline, and
    /// exactly at it unless that timer was removed or a crowd is waiting.
    pub(crate) fn next_visit(&self) -> Key {
        let mut next = Key::MAX;
        for (level, ring) in self.levels.iter().enumerate() {
            let current = slot_number(self.cursor, level);
            if let Some(number) = ring.first_occupied(current) {
                next = next.min(ring.earliest(index_of(number)));
            }
            if let Some(number) = ring.first_crowded(current).filter(|_| level > 0) {
                next = next.min(cascade_time(number, level));
            }
        }
        next
    }
}

fn prefetch<T>(timers: &Slab<T>, ids: &[Id]) {
    cache::prefetch_all(ids.iter().map(|&id| timers.region(id)));
}

#[inline]
fn slot_number(tick: u64, level: usize) -> u64 {
    tick >> (LEVEL_BITS * level)
}

fn slot_start(number: u64, level: usize) -> u64 {
    number << (LEVEL_BITS * level)
}

/// When a slot becomes the next in its level, and so fits into the level below.
fn cascade_time(number: u64, level: usize) -> Key {
    Key::start_of(slot_start(number - 1, level))
}
