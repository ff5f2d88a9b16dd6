//! Storage with small stable ids that grows without copying and gives memory back.

use std::ops::{Index, IndexMut};

use crate::cache::Region;

/// Entries in a chunk: enough to make allocation rare, few enough to visit under a lock.
const CHUNK: usize = 1024;

/// Marks the end of a chunk's list of vacancies.
const NONE: u16 = u16::MAX;

/// Names a value in a `Slab`. Ids are reused, so a holder that may outlive the value also
/// checks the sequence number in its `Key`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(super) u32);

impl Id {
    /// The id of the first value in a new slab, and the least of all.
    pub(crate) const FIRST: Id = Id(0);

    /// The next greater id, for the end of a range.
    pub(crate) fn next(self) -> Id {
        Id(self.0 + 1)
    }

    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        self.0.into()
    }

    /// `None` from 2^32 on.
    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Option<Id> {
        u32::try_from(bits).ok().map(Id)
    }

    #[inline]
    fn join(chunk: usize, offset: usize) -> Id {
        Id(u32::try_from(chunk * CHUNK + offset).expect("over 2^32 jobs from one thread"))
    }

    #[inline]
    fn split(self) -> (usize, usize) {
        (self.0 as usize / CHUNK, self.0 as usize % CHUNK)
    }
}

enum Cell<T> {
    Full(T),
    Vacant { next: u16 },
}

struct Chunk<T> {
    cells: Vec<Cell<T>>,
    first_vacant: u16,
    len: u16,
}

impl<T> Chunk<T> {
    const EMPTY: Chunk<T> = Chunk {
        cells: Vec::new(),
        first_vacant: NONE,
        len: 0,
    };
}

pub(crate) struct Slab<T> {
    chunks: Vec<Chunk<T>>,
    /// The chunks that are not full. The last takes the next value.
    open: Vec<u32>,
    /// The one chunk that may keep its memory while empty, so that a length hovering at a
    /// chunk's edge does not allocate each time.
    spare: usize,
    len: usize,
}

impl<T> Slab<T> {
    pub(crate) const fn new() -> Slab<T> {
        Slab {
            chunks: Vec::new(),
            open: Vec::new(),
            spare: 0,
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Always inlined, like `remove`, so that the value is built in place and not copied.
    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> Id {
        let index = match self.open.last() {
            Some(&index) => index as usize,
            None => self.add_chunk(),
        };
        let chunk = &mut self.chunks[index];
        let mut offset = usize::from(chunk.first_vacant);
        if offset >= chunk.cells.len() {
            offset = chunk.cells.len();
            // The first chunk grows by doubling, so that a few jobs take little room.
            if offset == 0 && index > 0 {
                chunk.cells.reserve_exact(CHUNK);
            }
            chunk.cells.push(Cell::Vacant { next: NONE });
        }
        chunk.len += 1;
        if usize::from(chunk.len) == CHUNK {
            self.open.pop();
        }
        self.len += 1;
        match std::mem::replace(&mut chunk.cells[offset], Cell::Full(value)) {
            Cell::Vacant { next } => chunk.first_vacant = next,
            Cell::Full(_) => unreachable!("filled twice"),
        }
        Id::join(index, offset)
    }

    #[cold]
    fn add_chunk(&mut self) -> usize {
        let index = self.chunks.len();
        self.chunks.push(Chunk::EMPTY);
        self.open.push(index as u32);
        index
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: Id) -> T {
        let (index, offset) = id.split();
        let chunk = &mut self.chunks[index];
        let next = std::mem::replace(&mut chunk.first_vacant, offset as u16);
        let Cell::Full(value) = std::mem::replace(&mut chunk.cells[offset], Cell::Vacant { next })
        else {
            unreachable!("removed twice");
        };
        if usize::from(chunk.len) == CHUNK {
            self.open.push(index as u32);
        }
        chunk.len -= 1;
        if chunk.len == 0 {
            self.make_spare(index);
        }
        self.len -= 1;
        value
    }

    fn make_spare(&mut self, index: usize) {
        let previous = std::mem::replace(&mut self.spare, index);
        if previous != index && self.chunks[previous].len == 0 {
            self.chunks[previous] = Chunk::EMPTY;
        }
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        let (index, offset) = id.split();
        match self.chunks.get(index)?.cells.get(offset)? {
            Cell::Full(value) => Some(value),
            Cell::Vacant { .. } => None,
        }
    }

    /// Where the value is, found without reading it.
    #[inline(always)]
    pub(crate) fn region(&self, id: Id) -> Region {
        let (index, offset) = id.split();
        let cell = self
            .chunks
            .get(index)
            .and_then(|chunk| chunk.cells.get(offset));
        cell.map_or(Region::NONE, Region::of)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let (index, offset) = id.split();
        match self.chunks.get_mut(index)?.cells.get_mut(offset)? {
            Cell::Full(value) => Some(value),
            Cell::Vacant { .. } => None,
        }
    }

    /// The values of one chunk, or `None` past the last. Walking chunk by chunk lets a caller
    /// release its lock in between, and still meets every value that stays for the whole walk.
    pub(crate) fn chunk(&self, index: usize) -> Option<impl Iterator<Item = (Id, &T)>> {
        let cells = self.chunks.get(index)?.cells.iter().enumerate();
        Some(cells.filter_map(move |(offset, cell)| match cell {
            Cell::Full(value) => Some((Id::join(index, offset), value)),
            Cell::Vacant { .. } => None,
        }))
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.cells.capacity()).sum()
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        self.get(id).expect("used after removal")
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.get_mut(id).expect("used after removal")
    }
}
