//! Everything that is due, and who goes next. Pure: time is an argument.
//!
//! The highest priority that may start goes first. At equal priority, groups take turns, and the
//! jobs with no group count as one. Within a group it is deadline order.

use std::cmp::Reverse;

use super::groups::{Groups, Place};
use super::queue::DeadlineQueue;
use super::ticket::{Lane, Ticket};
use crate::time::Time;

pub(super) struct ReadyQueue {
    /// `Lane::DEFAULT` has a cheaper queue of its own, and nothing else is touched for it.
    default: DeadlineQueue,
    default_place: Place,
    pub(super) groups: Groups,
}

impl ReadyQueue {
    pub(super) fn new() -> ReadyQueue {
        ReadyQueue {
            default: DeadlineQueue::default(),
            default_place: (Reverse(0), 0),
            groups: Groups::new(),
        }
    }

    /// How many jobs are due and not in a paused group.
    pub(super) fn len(&self) -> usize {
        self.default.len() + self.groups.len()
    }

    pub(super) fn push(&mut self, ticket: Ticket) {
        match ticket.lane == Lane::DEFAULT {
            true => self.default.push(ticket),
            false => self.groups.push(ticket),
        }
    }

    /// Takes all of `sorted`.
    pub(super) fn append(&mut self, sorted: &mut Vec<Ticket>) {
        for ticket in sorted.extract_if(.., |ticket| ticket.lane != Lane::DEFAULT) {
            self.groups.push(ticket);
        }
        self.default.append(sorted);
    }

    /// Queues a ticket that a step of the clock has made overdue. There may be a great many, all
    /// with early deadlines, so they take turns with the other jobs as a group would.
    pub(super) fn push_overdue(&mut self, ticket: Ticket) {
        self.groups.push(ticket);
    }

    /// Returns whether the ticket was there.
    pub(super) fn remove(&mut self, ticket: &Ticket) -> bool {
        (ticket.lane == Lane::DEFAULT && self.default.remove(ticket)) || self.groups.remove(ticket)
    }

    /// The ticket that goes next.
    #[inline(always)]
    pub(super) fn first(&self) -> Option<&Ticket> {
        self.first_of_groups().or_else(|| self.default.first())
    }

    #[inline(always)]
    fn first_of_groups(&self) -> Option<&Ticket> {
        let (place, ticket) = self.groups.first()?;
        (place < self.default_place || self.default.len() == 0).then_some(ticket)
    }

    /// Takes the ticket that goes next.
    #[inline(always)]
    pub(super) fn pop(&mut self, now: impl FnOnce() -> Time) -> Option<Ticket> {
        if let Some(&ticket) = self.first_of_groups() {
            self.groups.start(&ticket, now);
            return Some(ticket);
        }
        self.default_place = self.groups.last_place(0);
        self.default.pop()
    }

    /// Takes a ticket ahead of its turn, for a job that is awaited. Returns whether it was there.
    pub(super) fn take(&mut self, ticket: &Ticket, now: impl FnOnce() -> Time) -> bool {
        if !self.groups.contains(ticket) {
            return self.default.remove(ticket);
        }
        self.groups.start(ticket, now);
        true
    }

    pub(super) fn shrink(&mut self) {
        self.default.shrink();
    }
}
