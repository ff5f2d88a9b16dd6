//! What runs next, and who must be woken to run it.
//!
//! All of this is under one lock. Nothing here wakes a task: it notes `Wakeups`, which
//! `Shared::dispatch` carries out once the lock is released.

mod awaits;
mod cells;
mod driver_state;
mod groups;
mod queue;
mod ready;
mod runners;
mod scaler;
mod ticket;
mod turn;

use std::task::Waker;

pub(super) use cells::Checkout;
pub(crate) use groups::{GroupKind, GroupSnapshot};
pub(super) use runners::AfterSlice;
pub(super) use scaler::Pace;
pub(super) use ticket::{EntryKind, GroupId, Lane, Ticket};
pub(super) use turn::{Collected, NextWake};

use super::current::TaskId;
use super::task::StopCause;
use super::{CellId, CurrentTask};
use crate::schedule::limits::Limits;
use crate::time::Time;
use crate::wheel::Key;
use awaits::Awaits;
use cells::Cells;
use driver_state::DriverState;
use groups::Groups;
use ready::ReadyQueue;
use scaler::{Help, Scaler};

pub(super) enum RunnerWakeup {
    Parked(Waker),
    New,
}

/// Who must be woken once the lock is released.
#[derive(Default)]
pub(super) struct Wakeups {
    pub(super) runner: Option<RunnerWakeup>,
    pub(super) driver: bool,
    /// They must not wait for the caller, which may go on to hold its thread. See `lifo`.
    pub(super) must_be_stealable: bool,
}

pub(super) struct Dispatch {
    ready: ReadyQueue,
    /// Only tickets before this may start. A job that is due from then on may still be in a wheel,
    /// and would be overtaken.
    gate: Key,
    is_paused: bool,
    cells: Cells,
    awaits: Awaits,
    /// Woken tasks and new ones alternate, so that neither can starve the other.
    resumed_last: bool,
    scaler: Scaler,
    /// It wraps around.
    polls: u8,
    /// One runner that has nothing to do is kept.
    parked: Option<Waker>,
    /// How often any runner has parked.
    parkings: u64,
    driver: DriverState,
    wakeups: Option<Wakeups>,
}

impl Dispatch {
    pub(super) fn new(limit: usize, workers: usize) -> Dispatch {
        Dispatch {
            ready: ReadyQueue::new(),
            gate: Key::MAX,
            is_paused: false,
            cells: Cells::new(limit),
            awaits: Awaits::default(),
            resumed_last: false,
            scaler: Scaler::new(workers),
            polls: 0,
            parked: None,
            parkings: 0,
            driver: DriverState::NEW,
            wakeups: None,
        }
    }

    #[inline(always)]
    pub(super) fn take_wakeups(&mut self) -> Option<Wakeups> {
        self.wakeups.as_ref()?;
        self.wakeups.take()
    }

    pub(super) fn running(&self) -> usize {
        self.cells.running()
    }

    /// Queues a job that is due.
    pub(super) fn push(&mut self, ticket: Ticket) {
        self.ready.push(ticket);
        self.awaits.set_ticket(ticket.job(), Some(ticket));
        // A job that spawns another must not hold it back. Any other task gets Tokio's own rule.
        if self.offer_work() && CurrentTask::get().is_some() {
            self.wakeups.get_or_insert_default().must_be_stealable = true;
        }
    }

    /// Takes back the ticket of a job that was stopped or moved. `visited_in` is the last turn in
    /// which the driver visited its shard.
    pub(super) fn withdraw(&mut self, ticket: Ticket, visited_in: u64) {
        let driver_may_hold_it = self.driver.in_turn && self.driver.turn == visited_in;
        if !self.ready.remove(&ticket) && driver_may_hold_it {
            self.driver.withdrawn.push(ticket);
        }
        self.awaits.set_ticket(ticket.job(), None);
        // The job may be on its way back into a wheel, where this turn will not see it.
        self.driver.needs_turn |= self.driver.in_turn;
        self.report_quiet();
        if self.may_lend() {
            self.offer_work();
        }
    }

    /// A wheel needs a visit at the time in `key`.
    pub(super) fn announce(&mut self, key: Key) {
        self.gate = self.gate.min(key);
        self.driver.announced = self.driver.announced.min(key);
        if self.driver.would_miss(key.deadline()) {
            self.wake_driver();
        }
    }

    /// Has the driver take another turn.
    pub(super) fn wake_driver(&mut self) {
        self.driver.needs_turn = true;
        self.ask_for_look();
    }

    /// The same for a caller that is about to yield, so that the driver can follow on its thread.
    pub(super) fn wake_driver_next(&mut self) {
        self.driver.needs_turn = true;
        if self.driver.wake() {
            self.wakeups.get_or_insert_default().driver = true;
        }
    }

    /// Wakes the driver. Unless it needs a turn too, it only looks at the runners.
    fn ask_for_look(&mut self) {
        if self.driver.wake() {
            let wakeups = self.wakeups.get_or_insert_default();
            (wakeups.driver, wakeups.must_be_stealable) = (true, true);
        }
    }

    /// A task's waker was woken.
    pub(super) fn wake(&mut self, cell: CellId) {
        if self.cells.wake(cell) {
            let help = self.scaler.on_work();
            self.call(help);
        }
    }

    /// Aborts the task in `cell`. The caller holds a lock that the task needs in order to end.
    pub(super) fn abort(&mut self, cell: CellId) {
        self.cells.abort(cell, StopCause::Cancelled);
        self.offer_work();
    }

    /// Aborts every running task but one, and counts them.
    pub(super) fn abort_all(&mut self, spared: Option<TaskId>) -> usize {
        let mut cells = self.cells.occupied();
        cells.retain(|&cell| spared.is_none_or(|task| task.cell != cell));
        cells.retain(|&cell| self.cells.abort(cell, StopCause::Shutdown));
        self.offer_work();
        cells.len()
    }

    /// `waiter` has polled a handle of the job, with `waker`. `ticket` is set if the job is due.
    pub(super) fn begin_await(
        &mut self,
        job: u64,
        ticket: Option<Ticket>,
        waiter: CurrentTask,
        waker: &Waker,
    ) {
        let Some(cell) = self.cells.get(waiter.id) else {
            return;
        };
        let asked_in = waiter.owns(waker).then_some(cell.polls);
        self.awaits
            .insert(job, ticket, waiter.id, asked_in, &self.cells);
        // With its own waker the waiter is about to return `Pending`, and its runner will look.
        if asked_in.is_none() {
            self.awaits.recheck(waiter.id.cell);
            if self.offer_work() {
                self.wakeups.get_or_insert_default().must_be_stealable = true;
            }
        }
    }

    /// `waiter`, or else everyone, has stopped waiting for the job.
    pub(super) fn end_await(&mut self, job: u64, waiter: Option<TaskId>) {
        self.awaits.remove(job, waiter);
        if self.may_lend() {
            self.offer_work();
        }
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        self.is_paused = paused;
        self.wake_driver();
    }

    /// For what cannot let a job start or keep it from starting.
    pub(super) fn groups(&mut self) -> &mut Groups {
        &mut self.ready.groups
    }

    pub(super) fn set_limits(&mut self, pattern: &str, limits: Option<Limits>, now: Time) {
        self.change_groups(|groups| groups.set_limits(pattern, limits, now));
    }

    pub(super) fn set_group_paused(&mut self, group: GroupId, paused: bool) {
        self.change_groups(|groups| groups.set_paused(group, paused));
    }

    pub(super) fn resume_groups(&mut self) {
        if self.ready.groups.resume_all() {
            self.change_groups(|_| ());
        }
    }

    pub(super) fn hold_group(&mut self, group: GroupId, is_held: bool) {
        self.change_groups(|groups| groups.set_held(group, is_held));
    }

    fn change_groups(&mut self, change: impl FnOnce(&mut Groups)) {
        change(&mut self.ready.groups);
        self.awaits.recheck_blocked();
        self.wake_driver();
    }

    /// The ticket that would start next, if the gate lets it.
    #[inline(always)]
    fn next_start(&self) -> Option<&Ticket> {
        let first = self.ready.first()?;
        (!self.is_paused && self.cells.has_free_permit()).then_some(first)
    }

    #[inline(always)]
    fn may_start(&self) -> bool {
        self.next_start().is_some_and(|first| first.key < self.gate)
    }

    /// Whether only the driver's next turn can let the next ticket start.
    fn is_gated(&self) -> bool {
        self.next_start()
            .is_some_and(|first| first.key >= self.gate)
    }

    fn may_lend(&self) -> bool {
        self.awaits.has_unchecked() && !self.is_paused
    }

    fn has_work(&self) -> bool {
        self.cells.woken() > 0 || self.may_start() || self.may_lend()
    }

    /// Sees to it that whatever can be polled will be. Returns whether that woke a runner.
    fn offer_work(&mut self) -> bool {
        if !self.driver.in_turn && self.is_gated() {
            self.wake_driver();
        }
        let help = match self.has_work() {
            true => self.scaler.on_work(),
            false => Help::default(),
        };
        self.call(help);
        help.runner
    }

    fn call(&mut self, help: Help) {
        if help.runner {
            let runner = self.parked.take();
            let wakeups = self.wakeups.get_or_insert_default();
            debug_assert!(wakeups.runner.is_none());
            wakeups.runner = Some(runner.map_or(RunnerWakeup::New, RunnerWakeup::Parked));
        }
        if help.driver {
            self.ask_for_look();
        }
    }

    /// Wakes a driver that waits for the scheduler to fall quiet, if it may have.
    fn report_quiet(&mut self) {
        let is_quiet = |most| self.cells.running() <= most;
        if self.driver.awaits_running.is_some_and(is_quiet) {
            self.wake_driver();
        }
    }
}
