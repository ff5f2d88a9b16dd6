//! The queue of what is due, in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::wheel::{Id, Key};

/// An emptied queue keeps room for this many, so that steady load never allocates.
const KEPT_CAPACITY: usize = 2048;

/// Points to a task or an alarm that is due. Stopping or moving that leaves the ticket behind, to be
/// recognized by its key and thrown away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    /// On the steady clock.
    pub(super) key: Key,
    pub(super) id: Id,
    pub(super) shard: u16,
    pub(super) is_alarm: bool,
}

impl Ticket {
    #[inline]
    pub(super) fn for_task(key: Key, id: Id, shard: u16) -> Ticket {
        Ticket {
            key,
            id,
            shard,
            is_alarm: false,
        }
    }

    #[inline]
    pub(super) fn for_alarm(key: Key, id: Id, shard: u16) -> Ticket {
        Ticket {
            key,
            id,
            shard,
            is_alarm: true,
        }
    }
}

/// A priority queue that costs O(1) for tickets that arrive in order, as nearly all do.
#[derive(Default)]
pub(super) struct ReadyQueue {
    in_order: VecDeque<Ticket>,
    stragglers: BinaryHeap<Reverse<Ticket>>,
}

impl ReadyQueue {
    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.stragglers.len()
    }

    #[inline]
    pub(super) fn push(&mut self, ticket: Ticket) {
        if self
            .in_order
            .back()
            .is_none_or(|last| last.key <= ticket.key)
        {
            self.in_order.push_back(ticket);
        } else {
            self.stragglers.push(Reverse(ticket));
        }
    }

    /// Takes all of `sorted`, and leaves it some spare buffer.
    pub(super) fn append(&mut self, sorted: &mut Vec<Ticket>) {
        if sorted.len() > self.in_order.len() {
            let shorter = std::mem::replace(&mut self.in_order, std::mem::take(sorted).into());
            *sorted = shorter.into();
        }
        sorted.drain(..).for_each(|ticket| self.push(ticket));
        sorted.shrink_to(KEPT_CAPACITY);
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<&Ticket> {
        match self.first_straggler() {
            None => self.in_order.front(),
            straggler => straggler,
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Ticket> {
        match self.first_straggler() {
            None => self.in_order.pop_front(),
            Some(_) => self.stragglers.pop().map(|Reverse(ticket)| ticket),
        }
    }

    /// The straggler that comes before everything else, if one does.
    #[inline]
    fn first_straggler(&self) -> Option<&Ticket> {
        let Reverse(straggler) = self.stragglers.peek()?;
        let is_first = self.in_order.front().is_none_or(|first| straggler < first);
        is_first.then_some(straggler)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Ticket) -> bool) {
        self.in_order.retain(&mut keep);
        self.stragglers.retain(|Reverse(ticket)| keep(ticket));
        self.shrink();
    }

    /// Gives back the memory of a spike that has passed.
    pub(super) fn shrink(&mut self) {
        let room = KEPT_CAPACITY.max(4 * self.len());
        self.in_order.shrink_to(room);
        self.stragglers.shrink_to(room);
    }
}
