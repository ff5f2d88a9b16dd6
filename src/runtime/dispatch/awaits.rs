//! Jobs that await other jobs.
//!
//! If every permit belongs to a job that awaits one that needs a permit, nothing ever runs again.
//! So an awaited job that is due may start on the permit of its *waiter*, one at a time for each
//! waiter. If its group is full, it also borrows the share of a job that is waiting for it.

use std::collections::{BTreeMap, BTreeSet};

use super::cells::{CellState, Cells, Resource};
use super::groups::{Admission, Groups};
use super::ticket::{GroupId, Ticket};
use crate::runtime::CellId;
use crate::runtime::current::TaskId;
use crate::wheel::Id;

/// One task waiting for one job.
struct Await {
    waiter: TaskId,
    /// The waiter's poll that last asked, if it asked with its own waker. It then asks again in
    /// every poll for as long as it waits, so a poll without that shows that it has gone on to
    /// something else. Inside a `FuturesUnordered` or the like, silence shows nothing.
    asked_in: Option<u64>,
    certainty: Certainty,
    /// Set while the job is due.
    ticket: Option<Ticket>,
}

/// Whether a waiter that has asked with its own waker is still waiting. A `timeout` asks once more
/// in the very poll in which it gives up, so only one more poll can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Certainty {
    Waiting,
    Unsure,
    /// The waiter has been woken, to see whether it asks again.
    Prompted,
}

impl Await {
    fn is_current(&self, cells: &Cells) -> bool {
        let waiter = cells.get(self.waiter);
        waiter.is_some_and(|cell| self.asked_in.is_none_or(|poll| poll == cell.polls))
    }
}

pub(super) enum Decision {
    Start(Grant),
    /// Wake this waiter, and decide after its poll.
    Prompt(CellId),
}

/// An awaited job that may start now.
pub(super) struct Grant {
    pub(super) ticket: Ticket,
    pub(super) waiter: CellId,
    pub(super) share_lender: Option<CellId>,
}

#[derive(Default)]
pub(super) struct Awaits {
    /// By the awaited job's sequence number, and its waiter.
    all: BTreeMap<(u64, CellId), Await>,
    /// Those whose job is due, in two orders.
    due_by_waiter: BTreeSet<(CellId, GroupId, Ticket)>,
    due_by_group: BTreeSet<(GroupId, Ticket, CellId)>,
    /// The waiters that may be able to lend now.
    unchecked: BTreeSet<CellId>,
    /// The waiters whose jobs were held back by their groups at the last check.
    blocked: BTreeSet<CellId>,
}

impl Awaits {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether `decide` may find something.
    pub(super) fn has_unchecked(&self) -> bool {
        !self.unchecked.is_empty()
    }

    pub(super) fn insert(
        &mut self,
        job: u64,
        ticket: Option<Ticket>,
        waiter: TaskId,
        asked_in: Option<u64>,
    ) {
        let new = Await {
            waiter,
            asked_in,
            certainty: Certainty::Prompted,
            ticket: None,
        };
        let entry = self.all.entry((job, waiter.cell)).or_insert(new);
        entry.certainty = match entry.certainty {
            Certainty::Prompted => Certainty::Waiting,
            unchanged if entry.asked_in == asked_in => unchanged,
            _ => Certainty::Unsure,
        };
        (entry.waiter, entry.asked_in) = (waiter, asked_in);
        if entry.ticket != ticket {
            self.set_ticket_of(job, waiter.cell, ticket);
        }
        // The new wait may complete a chain from a job that has a share to one that needs it.
        self.recheck_blocked();
    }

    /// Forgets that `waiter`, or else anyone, awaits the job.
    pub(super) fn remove(&mut self, job: u64, waiter: Option<TaskId>) {
        for cell in self.waiters_of(job) {
            if waiter.is_none_or(|waiter| waiter == self.all[&(job, cell)].waiter) {
                self.set_ticket_of(job, cell, None);
                self.all.remove(&(job, cell));
            }
        }
        if self.all.is_empty() {
            self.unchecked.clear();
            self.blocked.clear();
        }
    }

    fn waiters_of(&self, job: u64) -> Vec<CellId> {
        let awaits = self.all.range((job, Id::FIRST)..(job + 1, Id::FIRST));
        awaits.map(|(&(_, cell), _)| cell).collect()
    }

    /// The job's ticket has joined the ready queue, or with `None` has left it.
    #[inline(always)]
    pub(super) fn set_ticket(&mut self, job: u64, ticket: Option<Ticket>) {
        if !self.all.is_empty() {
            self.set_ticket_of_all(job, ticket);
        }
    }

    fn set_ticket_of_all(&mut self, job: u64, ticket: Option<Ticket>) {
        for cell in self.waiters_of(job) {
            self.set_ticket_of(job, cell, ticket);
        }
    }

    fn set_ticket_of(&mut self, job: u64, cell: CellId, ticket: Option<Ticket>) {
        let Some(entry) = self.all.get_mut(&(job, cell)) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut entry.ticket, ticket) {
            self.due_by_waiter.remove(&(cell, old.lane.group, old));
            self.due_by_group.remove(&(old.lane.group, old, cell));
        }
        if let Some(new) = ticket {
            self.due_by_waiter.insert((cell, new.lane.group, new));
            self.due_by_group.insert((new.lane.group, new, cell));
            self.unchecked.insert(cell);
        }
    }

    /// The task has been polled, or has got its permit back.
    #[inline(always)]
    pub(super) fn recheck(&mut self, cell: CellId) {
        if !self.all.is_empty() && self.first_due(cell, Id::FIRST).is_some() {
            self.unchecked.insert(cell);
        }
    }

    /// Some group may have room again.
    pub(super) fn recheck_blocked(&mut self) {
        if !self.blocked.is_empty() {
            self.unchecked.extend(std::mem::take(&mut self.blocked));
        }
    }

    /// The first due job that `cell` awaits in the first group from `group` on.
    fn first_due(&self, cell: CellId, group: GroupId) -> Option<Ticket> {
        let first = self
            .due_by_waiter
            .range((cell, group, Ticket::MIN)..)
            .next();
        first.and_then(|&(waiter, _, ticket)| (waiter == cell).then_some(ticket))
    }

    pub(super) fn decide(&mut self, cells: &Cells, groups: &Groups) -> Option<Decision> {
        while let Some(&waiter) = self.unchecked.first() {
            if let decision @ Some(_) = self.check(waiter, cells, groups) {
                return decision;
            }
            self.unchecked.remove(&waiter);
        }
        None
    }

    fn check(&mut self, waiter: CellId, cells: &Cells, groups: &Groups) -> Option<Decision> {
        let mut from = Id::FIRST;
        while let Some(ticket) = self.first_due(waiter, from) {
            let (entry, group) = (&self.all[&(ticket.job(), waiter)], ticket.lane.group);
            if !entry.is_current(cells) {
                self.remove(ticket.job(), Some(entry.waiter));
                continue;
            }
            // A waiter that is about to be polled may stop waiting. One that is being polled and
            // has asked with another waker may be blocking on the job, and never return `Pending`.
            let cell = cells.cell(waiter);
            let is_waiting = match cell.state {
                CellState::Suspended => true,
                CellState::Polling | CellState::PollingAndWoken => entry.asked_in.is_none(),
                CellState::Woken | CellState::Idle => false,
            };
            if !is_waiting || cell.has_lent(Resource::Permit) {
                return None;
            }
            let share_lender = match groups.admission(group) {
                Admission::Open => Some(None),
                Admission::Full => self.share_lender(waiter, group, cells, groups).map(Some),
                Admission::Closed => None,
            };
            if let Some(share_lender) = share_lender {
                let entry = self.all.get_mut(&(ticket.job(), waiter))?;
                if entry.asked_in.is_some() && entry.certainty != Certainty::Waiting {
                    entry.certainty = Certainty::Prompted;
                    return Some(Decision::Prompt(waiter));
                }
                return Some(Decision::Start(Grant {
                    ticket,
                    waiter,
                    share_lender,
                }));
            }
            self.blocked.insert(waiter);
            from = group.next();
        }
        None
    }

    /// Finds a task with a share of `group` to lend among `waiter` and those that it holds up: the
    /// tasks that await it, those that await a job of its full group, and so on.
    fn share_lender(
        &self,
        waiter: CellId,
        group: GroupId,
        cells: &Cells,
        groups: &Groups,
    ) -> Option<CellId> {
        let (mut stack, mut seen) = (vec![waiter], BTreeSet::from([waiter]));
        while let Some(id) = stack.pop() {
            let cell = cells.cell(id);
            if cell.group == Some(group) && !cell.has_lent(Resource::Share) {
                return Some(id);
            }
            let direct = self.waiters_of(cell.job).into_iter();
            let mut held_up = Vec::from_iter(direct.map(|other| (cell.job, other)));
            if let Some(own) = (cell.group).filter(|&own| groups.admission(own) == Admission::Full)
            {
                let range = (own, Ticket::MIN, Id::FIRST)..(own.next(), Ticket::MIN, Id::FIRST);
                let due = self.due_by_group.range(range);
                held_up.extend(due.map(|&(_, ticket, other)| (ticket.job(), other)));
            }
            held_up.retain(|key| self.all[key].is_current(cells) && seen.insert(key.1));
            stack.extend(held_up.into_iter().map(|(_, other)| other));
        }
        None
    }
}
