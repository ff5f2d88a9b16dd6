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

/// The awaited job's sequence number, and its waiter.
type AwaitId = (u64, CellId);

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

/// Whether a waiter that has asked with its own waker is still waiting. A `timeout` or a `select!`
/// asks in the very poll in which it gives up, so only one more poll can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Certainty {
    Unsure,
    /// It has been woken to see whether it asks again. A loan by this cell depends on the answer.
    PromptedFor(CellId),
    Waiting,
}

impl Await {
    fn is_current(&self, cells: &Cells) -> bool {
        let waiter = cells.get(self.waiter);
        waiter.is_some_and(|cell| self.asked_in.is_none_or(|poll| poll == cell.polls))
    }

    fn is_certain(&self) -> bool {
        self.asked_in.is_none() || self.certainty == Certainty::Waiting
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
    all: BTreeMap<AwaitId, Await>,
    /// Those whose job is due, in two orders.
    due_by_waiter: BTreeSet<(CellId, GroupId, Ticket)>,
    due_by_group: BTreeSet<(GroupId, Ticket, CellId)>,
    /// The waiters that may be able to lend now.
    unchecked: BTreeSet<CellId>,
    /// The waiters that a group held back at their last check. Each has a job due in that group.
    blocked: BTreeSet<(GroupId, CellId)>,
    /// The groups that may have room for some of those now.
    reopened: BTreeSet<GroupId>,
}

impl Awaits {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether `decide` may find something.
    pub(super) fn has_unchecked(&self) -> bool {
        !(self.unchecked.is_empty() && self.reopened.is_empty())
    }

    pub(super) fn insert(
        &mut self,
        job: u64,
        ticket: Option<Ticket>,
        waiter: TaskId,
        asked_in: Option<u64>,
        cells: &Cells,
    ) {
        let id = (job, waiter.cell);
        let is_new = self.all.get(&id).is_none_or(|old| old.waiter != waiter);
        let entry = self.all.entry(id).or_insert(Await {
            waiter,
            asked_in,
            certainty: Certainty::Unsure,
            ticket: None,
        });
        entry.certainty = match entry.certainty {
            _ if is_new => Certainty::Unsure,
            Certainty::PromptedFor(lender) => {
                self.unchecked.insert(lender);
                Certainty::Waiting
            }
            unchanged if entry.asked_in == asked_in => unchanged,
            _ => Certainty::Unsure,
        };
        (entry.waiter, entry.asked_in) = (waiter, asked_in);
        if entry.ticket != ticket {
            self.set_ticket_of(id, ticket);
        }
        // The job may be running, and waiting for one that needs a share that can now be lent.
        let cell = cells.cell(waiter.cell);
        if is_new && ticket.is_none() && !self.blocked.is_empty() {
            match (cell.group, self.waiters_of(cell.job).is_empty()) {
                (None, true) => {}
                (Some(own), true) if self.due_in(own).next().is_none() => {}
                _ => self
                    .unchecked
                    .extend(self.blocked.iter().map(|&(_, cell)| cell)),
            }
        }
    }

    /// Forgets that `waiter`, or else anyone, awaits the job.
    pub(super) fn remove(&mut self, job: u64, waiter: Option<TaskId>) {
        for id in self.waiters_of(job) {
            if waiter.is_none_or(|waiter| waiter == self.all[&id].waiter) {
                self.set_ticket_of(id, None);
                self.all.remove(&id);
            }
        }
        if self.all.is_empty() {
            self.unchecked.clear();
            self.reopened.clear();
        }
    }

    fn waiters_of(&self, job: u64) -> Vec<AwaitId> {
        let awaits = self.all.range((job, Id::FIRST)..(job + 1, Id::FIRST));
        awaits.map(|(&id, _)| id).collect()
    }

    fn due_in(&self, group: GroupId) -> impl Iterator<Item = AwaitId> {
        let range = (group, Ticket::MIN, Id::FIRST)..(group.next(), Ticket::MIN, Id::FIRST);
        let due = self.due_by_group.range(range);
        due.map(|&(_, ticket, waiter)| (ticket.job(), waiter))
    }

    fn blocked_by(&self, group: GroupId) -> impl Iterator<Item = CellId> {
        let blocked = self
            .blocked
            .range((group, Id::FIRST)..(group.next(), Id::FIRST));
        blocked.map(|&(_, waiter)| waiter)
    }

    /// The first due job that `cell` awaits in the first group from `group` on.
    fn first_due(&self, cell: CellId, group: GroupId) -> Option<Ticket> {
        let first = self
            .due_by_waiter
            .range((cell, group, Ticket::MIN)..)
            .next();
        first.and_then(|&(waiter, _, ticket)| (waiter == cell).then_some(ticket))
    }

    /// The job's ticket has joined the ready queue, or with `None` has left it.
    #[inline(always)]
    pub(super) fn set_ticket(&mut self, job: u64, ticket: Option<Ticket>) {
        if !self.all.is_empty() {
            for id in self.waiters_of(job) {
                self.set_ticket_of(id, ticket);
            }
        }
    }

    fn set_ticket_of(&mut self, id @ (_, cell): AwaitId, ticket: Option<Ticket>) {
        let Some(entry) = self.all.get_mut(&id) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut entry.ticket, ticket) {
            self.due_by_waiter.remove(&(cell, old.lane.group, old));
            self.due_by_group.remove(&(old.lane.group, old, cell));
            if self.blocked.remove(&(old.lane.group, cell)) {
                self.recheck(cell);
            }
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

    /// A job of the group has ended. If it ran on a loan, its share is free to be lent again.
    pub(super) fn on_end_in(&mut self, group: GroupId, was_on_loan: bool) {
        if was_on_loan {
            self.unchecked
                .extend(Vec::from_iter(self.blocked_by(group)));
        } else if self.blocked_by(group).next().is_some() {
            self.reopened.insert(group);
        }
    }

    /// A rate may allow a start again.
    pub(super) fn on_rates(&mut self) {
        let mut from = Id::FIRST;
        while let Some(&(group, _)) = self.blocked.range((from, Id::FIRST)..).next() {
            self.reopened.insert(group);
            from = group.next();
        }
    }

    /// Limits or pauses have changed.
    pub(super) fn recheck_blocked(&mut self) {
        self.unchecked
            .extend(self.blocked.iter().map(|&(_, cell)| cell));
    }

    pub(super) fn decide(&mut self, cells: &Cells, groups: &Groups) -> Option<Decision> {
        loop {
            while let Some(waiter) = self.unchecked.pop_first() {
                if let decision @ Some(_) = self.check(waiter, cells, groups) {
                    return decision;
                }
            }
            // One at a time, so that the end of a job does not cost a check of all who wait.
            let group = *self.reopened.first()?;
            let first = self.blocked_by(group).next();
            let admission = first.map_or(Admission::Closed, |_| groups.admission(group));
            match (first, admission) {
                (Some(waiter), Admission::Open) => {
                    self.blocked.remove(&(group, waiter));
                    self.unchecked.insert(waiter);
                }
                // After a rate has held them back, some may be able to borrow a share.
                (_, Admission::Full) if groups.has_rate(group) => {
                    self.reopened.pop_first();
                    self.on_end_in(group, true);
                }
                _ => _ = self.reopened.pop_first(),
            }
        }
    }

    fn check(&mut self, waiter: CellId, cells: &Cells, groups: &Groups) -> Option<Decision> {
        let mut from = Id::FIRST;
        while let Some(ticket) = self.first_due(waiter, from) {
            let (id, group) = ((ticket.job(), waiter), ticket.lane.group);
            let entry = &self.all[&id];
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
            let share = match groups.admission(group) {
                Admission::Open => Some(Share::default()),
                Admission::Full => self.find_share(waiter, group, cells, groups),
                Admission::Closed => None,
            };
            let Some(Share { lender, unsure }) = share else {
                self.blocked.insert((group, waiter));
                from = group.next();
                continue;
            };
            let Some(unsure) = (!entry.is_certain()).then_some(id).or(unsure) else {
                let share_lender = lender;
                return Some(Decision::Start(Grant {
                    ticket,
                    waiter,
                    share_lender,
                }));
            };
            if unsure != id {
                // If the other has stopped waiting, this one goes on waiting for the group.
                self.blocked.insert((group, waiter));
            }
            self.all.get_mut(&unsure)?.certainty = Certainty::PromptedFor(waiter);
            return Some(Decision::Prompt(unsure.1));
        }
        None
    }

    /// Finds a task with a share of `group` to lend among `waiter` and those that it holds up: the
    /// tasks that await it, those that await a job of its full group, and so on.
    fn find_share(
        &self,
        waiter: CellId,
        group: GroupId,
        cells: &Cells,
        groups: &Groups,
    ) -> Option<Share> {
        let (mut stack, mut seen) = (vec![(waiter, None)], BTreeSet::from([waiter]));
        while let Some((id, unsure)) = stack.pop() {
            let cell = cells.cell(id);
            if cell.group == Some(group) && !cell.has_lent(Resource::Share) {
                let lender = Some(id);
                return Some(Share { lender, unsure });
            }
            let mut held_up = self.waiters_of(cell.job);
            if let Some(own) = (cell.group).filter(|&own| groups.admission(own) == Admission::Full)
            {
                held_up.extend(self.due_in(own));
            }
            for other in held_up {
                let entry = &self.all[&other];
                if entry.is_current(cells) && seen.insert(other.1) {
                    stack.push((other.1, unsure.or((!entry.is_certain()).then_some(other))));
                }
            }
        }
        None
    }
}

/// A place in a group for an awaited job.
#[derive(Default)]
struct Share {
    /// `None` if the place is free.
    lender: Option<CellId>,
    /// A link in the chain from the lender that may have stopped waiting.
    unsure: Option<AwaitId>,
}
