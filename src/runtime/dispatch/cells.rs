//! The cells in which tasks run: one for each permit in use.
//!
//! A task that returns `Pending` stays in its cell, and costs no Tokio task. A wake puts the cell in
//! a queue, from which any runner takes it.
//!
//! ```text
//!         start           Pending             wake           next_woken
//! Idle ─────────▶ Polling ───────▶ Suspended ──────▶ Woken ────────────▶ Polling
//!  ▲               │  │ wake                           ▲
//!  └────finish─────┘  └─────▶ PollingAndWoken ─Pending─┘
//! ```

use std::collections::VecDeque;

use tokio::sync::Semaphore;

use super::ticket::{GroupId, Ticket};
use crate::cache::{self, Region};
use crate::runtime::CellId;
use crate::runtime::current::TaskId;
use crate::runtime::task::{CellContents, StopCause};
use crate::wheel::Slab;

/// How many woken tasks are prefetched at a time.
const PREFETCHED: usize = 16;

/// So many idle cells are kept for the next tasks, however few are running.
const KEPT_IDLE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CellState {
    Idle,
    Polling,
    PollingAndWoken,
    Suspended,
    Woken,
}

/// What a task holds, and can lend to one job that it awaits.
#[derive(Clone, Copy)]
pub(super) enum Resource {
    /// Of the scheduler's limit.
    Permit,
    /// Of its group's concurrency.
    Share,
}

/// A cell's neighbours among those that use one resource, each borrowing it from the one before.
/// The resource is free once all of them have finished, in whatever order.
#[derive(Clone, Copy, Default)]
struct Loan {
    lender: Option<CellId>,
    borrower: Option<CellId>,
}

pub(super) struct Cell {
    pub(super) state: CellState,
    /// `None` while a runner has them, and before the cell's first task.
    contents: Option<Box<CellContents>>,
    pub(super) serial: u64,
    /// The sequence number of the job that it runs.
    pub(super) job: u64,
    pub(super) group: Option<GroupId>,
    /// How often its task has been woken and polled again.
    pub(super) polls: u64,
    abort: Option<StopCause>,
    loans: [Loan; 2],
}

impl Cell {
    pub(super) fn has_lent(&self, resource: Resource) -> bool {
        self.loans[resource as usize].borrower.is_some()
    }
}

/// A cell that a runner has taken in order to poll it.
pub(crate) struct Checkout {
    pub(crate) id: TaskId,
    /// `None` if the cell is new.
    pub(crate) contents: Option<Box<CellContents>>,
    /// The job to start. `None` if the cell has its task already.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) abort: Option<StopCause>,
}

/// What the end of a task has freed.
pub(super) struct Freed {
    pub(super) group: Option<GroupId>,
    /// The group gets its share back. Otherwise another task of a loan still has it.
    pub(super) is_share_free: bool,
    /// The task that may lend its permit again.
    pub(super) lender: Option<CellId>,
}

pub(super) struct Cells {
    /// An idle cell keeps its permit, so that a steady load never goes back to the semaphore.
    permits: Semaphore,
    cells: Slab<Cell>,
    idle: Vec<CellId>,
    woken: VecDeque<CellId>,
    started: u64,
}

impl Cells {
    pub(super) fn new(limit: usize) -> Cells {
        Cells {
            permits: Semaphore::new(limit.min(Semaphore::MAX_PERMITS)),
            cells: Slab::new(),
            idle: Vec::new(),
            woken: VecDeque::new(),
            started: 0,
        }
    }

    pub(super) fn running(&self) -> usize {
        self.cells.len() - self.idle.len()
    }

    pub(super) fn woken(&self) -> usize {
        self.woken.len()
    }

    #[inline(always)]
    pub(super) fn has_free_permit(&self) -> bool {
        !self.idle.is_empty() || self.permits.available_permits() > 0
    }

    pub(super) fn free_permits(&self) -> usize {
        self.idle.len() + self.permits.available_permits()
    }

    pub(super) fn cell(&self, id: CellId) -> &Cell {
        &self.cells[id]
    }

    /// The task's cell, unless the task has finished.
    pub(super) fn get(&self, task: TaskId) -> Option<&Cell> {
        let cell = self.cells.get(task.cell)?;
        (cell.serial == task.serial && cell.state != CellState::Idle).then_some(cell)
    }

    /// Takes a free permit for a new task.
    #[inline(always)]
    pub(super) fn start(&mut self, ticket: Ticket) -> Checkout {
        let id = self.idle.pop().unwrap_or_else(|| {
            let permit = self.permits.try_acquire();
            permit.expect("a permit is free").forget();
            self.add()
        });
        self.occupy(id, ticket)
    }

    /// Starts a task on the permit of `waiter`, and perhaps on the share of another task.
    pub(super) fn start_on_loan(
        &mut self,
        ticket: Ticket,
        waiter: CellId,
        share_lender: Option<CellId>,
    ) -> Checkout {
        let id = self.add();
        for (index, lender) in [Some(waiter), share_lender].into_iter().enumerate() {
            self.cells[id].loans[index].lender = lender;
            if let Some(lender) = lender {
                let earlier = self.cells[lender].loans[index].borrower.replace(id);
                debug_assert!(earlier.is_none());
            }
        }
        self.occupy(id, ticket)
    }

    fn add(&mut self) -> CellId {
        self.cells.insert(Cell {
            state: CellState::Idle,
            contents: None,
            serial: 0,
            job: 0,
            group: None,
            polls: 0,
            abort: None,
            loans: Default::default(),
        })
    }

    #[inline(always)]
    fn occupy(&mut self, id: CellId, ticket: Ticket) -> Checkout {
        self.started += 1;
        let cell = &mut self.cells[id];
        debug_assert_eq!(cell.state, CellState::Idle);
        (cell.serial, cell.job, cell.group, cell.abort) =
            (self.started, ticket.job(), ticket.group(), None);
        check_out(id, cell, Some(ticket))
    }

    #[inline(always)]
    pub(super) fn next_woken(&mut self) -> Option<Checkout> {
        if self.woken.len().is_multiple_of(PREFETCHED) {
            self.prefetch();
        }
        let id = self.woken.pop_front()?;
        let cell = &mut self.cells[id];
        debug_assert_eq!(cell.state, CellState::Woken);
        cell.polls += 1;
        Some(check_out(id, cell, None))
    }

    fn prefetch(&self) {
        let next = self.woken.iter().skip(1).take(PREFETCHED);
        let contents = next.filter_map(|&id| self.cells[id].contents.as_deref());
        cache::prefetch_all(contents.clone().map(Region::of));
        cache::prefetch_all(contents.flat_map(CellContents::regions));
    }

    /// Returns whether the cell has joined the queue. `id` may be stale.
    pub(super) fn wake(&mut self, id: CellId) -> bool {
        let Some(cell) = self.cells.get_mut(id) else {
            return false;
        };
        match cell.state {
            CellState::Polling => cell.state = CellState::PollingAndWoken,
            CellState::Suspended => {
                cell.state = CellState::Woken;
                self.woken.push_back(id);
                return true;
            }
            CellState::Idle | CellState::PollingAndWoken | CellState::Woken => {}
        }
        false
    }

    /// Has the task dropped in place of its next poll. Returns `false` if it was aborted already.
    pub(super) fn abort(&mut self, id: CellId, cause: StopCause) -> bool {
        let cell = &mut self.cells[id];
        let is_first = cell.abort.is_none() && cell.state != CellState::Idle;
        if is_first {
            cell.abort = Some(cause);
            self.wake(id);
        }
        is_first
    }

    /// The task has returned `Pending`.
    #[inline]
    pub(super) fn suspend(&mut self, id: CellId, contents: Box<CellContents>) {
        let cell = &mut self.cells[id];
        cell.contents = Some(contents);
        if std::mem::replace(&mut cell.state, CellState::Suspended) == CellState::PollingAndWoken {
            self.wake(id);
        }
    }

    /// The task has ended, or was not there to start. `None` if that has freed only its permit.
    #[inline(always)]
    pub(super) fn finish(&mut self, id: CellId, contents: Box<CellContents>) -> Option<Freed> {
        debug_assert!(contents.task.is_none());
        let cell = &mut self.cells[id];
        (cell.state, cell.contents) = (CellState::Idle, Some(contents));
        let Loan { lender, borrower } = cell.loans[Resource::Permit as usize];
        if cell.group.is_none() && lender.is_none() && borrower.is_none() {
            self.idle.push(id);
            return None;
        }
        Some(self.finish_with_loans(id))
    }

    fn finish_with_loans(&mut self, id: CellId) -> Freed {
        let cell = &mut self.cells[id];
        let (group, loans) = (cell.group, std::mem::take(&mut cell.loans));
        let [frees_permit, frees_share] = [Resource::Permit, Resource::Share]
            .map(|resource| self.leave(loans[resource as usize], resource));
        match frees_permit {
            true => self.idle.push(id),
            false => drop(self.cells.remove(id)),
        }
        Freed {
            group,
            is_share_free: frees_share,
            lender: loans[Resource::Permit as usize].lender,
        }
    }

    /// Joins the neighbours of a cell that has finished. Returns whether it had none.
    fn leave(&mut self, Loan { lender, borrower }: Loan, resource: Resource) -> bool {
        if let Some(lender) = lender {
            self.cells[lender].loans[resource as usize].borrower = borrower;
        }
        if let Some(borrower) = borrower {
            self.cells[borrower].loans[resource as usize].lender = lender;
        }
        lender.is_none() && borrower.is_none()
    }

    /// Every cell that has a task.
    pub(super) fn occupied(&self) -> Vec<CellId> {
        let cells = (0..).map_while(|index| self.cells.chunk(index)).flatten();
        Vec::from_iter(cells.filter_map(|(id, cell)| (cell.state != CellState::Idle).then_some(id)))
    }

    /// Gives back the memory of a spike that has passed.
    pub(super) fn shrink(&mut self) {
        let kept = KEPT_IDLE + self.running();
        if self.idle.len() > 2 * kept {
            self.keep_idle(kept);
        }
    }

    /// Frees all but `count` of the idle cells. Their wakers keep the scheduler's memory alive.
    pub(super) fn keep_idle(&mut self, count: usize) {
        // The lowest ids stay, so that whole chunks of the slab are freed.
        self.idle.sort_unstable();
        for id in self.idle.split_off(count) {
            self.cells.remove(id);
            self.permits.add_permits(1);
        }
        self.idle.shrink_to_fit();
        self.woken.shrink_to(count);
    }
}

#[inline(always)]
fn check_out(id: CellId, cell: &mut Cell, ticket: Option<Ticket>) -> Checkout {
    cell.state = CellState::Polling;
    Checkout {
        id: TaskId {
            cell: id,
            serial: cell.serial,
        },
        contents: cell.contents.take(),
        ticket,
        abort: cell.abort,
    }
}
