//! The dispatch as the driver uses it.

use super::{Checkout, Dispatch, Help, Ticket};
use crate::time::Time;
use crate::wheel::Key;

/// What the driver has taken from the wheels in one turn.
pub(crate) struct Collected {
    /// In order.
    pub(crate) tickets: Vec<Ticket>,
    /// Those that a step of the wall clock has made due.
    pub(crate) overdue: Vec<Ticket>,
    /// Everything before this has been collected.
    pub(crate) gate: Key,
    /// When the wheels need the driver again.
    pub(crate) next_visit: Time,
}

/// What is going on at the end of a turn.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    pub(crate) running: usize,
    pub(crate) has_free_permit: bool,
    /// Something is due that waits neither for a resume nor for a job of its group to end.
    pub(crate) has_queued: bool,
    pub(crate) is_paused: bool,
    /// Something changed during the turn, so what the driver saw in the shards is out of date.
    pub(crate) is_unsettled: bool,
    /// When the wheels need the driver again, with what was set during the turn.
    pub(crate) next_visit: Time,
    pub(crate) next: NextWake,
}

/// When the driver must run again.
#[derive(Clone, Copy)]
pub(crate) struct NextWake {
    pub(crate) at: Time,
    /// At once too, after a yield that wakes another worker.
    pub(crate) after_yield: bool,
}

impl Dispatch {
    /// Returns the number of the turn.
    pub(crate) fn begin_turn(&mut self) -> u64 {
        let driver = &mut self.driver;
        (driver.in_turn, driver.announced) = (true, Key::MAX);
        (driver.is_woken, driver.needs_turn) = (false, false);
        driver.turn += 1;
        driver.turn
    }

    /// Queues what the driver has collected, and finds runners for it. The driver will wake by
    /// `latest`, and wants to be woken once no more than `awaits_running` tasks are running.
    pub(crate) fn end_turn(
        &mut self,
        collected: &mut Collected,
        now: Time,
        latest: Time,
        awaits_running: Option<usize>,
    ) -> Activity {
        self.queue(collected);
        self.gate = collected.gate.min(self.driver.announced);
        if self.ready.groups.next_timer() <= now {
            self.ready.groups.expire(now);
            self.awaits.on_rates();
        }
        let next_visit = collected.next_visit.min(self.driver.announced.deadline());
        let next_timer = next_visit.min(self.ready.groups.next_timer()).min(latest);

        self.driver.planned = next_timer;
        self.driver.awaits_running = awaits_running;
        let is_unsettled = self.driver.needs_turn;
        let next = self.review(now);
        self.driver.in_turn = false;
        let waits_for_rate = self.ready.len() > 0 && self.ready.groups.next_timer() != Time::NEVER;
        Activity {
            running: self.cells.running(),
            has_free_permit: self.cells.has_free_permit(),
            has_queued: !self.is_paused && (self.ready.first().is_some() || waits_for_rate),
            is_paused: self.is_paused,
            is_unsettled,
            next_visit,
            next,
        }
    }

    /// Only sees to the runners, if that is all that the driver was woken for. A whole turn would
    /// often be on another core than the runner, and pull the wheels' memory away from it.
    pub(crate) fn look(&mut self, now: Time) -> Option<NextWake> {
        if self.driver.needs_turn || !std::mem::take(&mut self.driver.is_woken) {
            return None;
        }
        Some(self.review(now))
    }

    fn review(&mut self, now: Time) -> NextWake {
        let startable = match self.may_start() {
            true => self.ready.len().min(self.cells.free_permits()),
            false => 0,
        };
        let runnable = self.cells.woken() + startable + usize::from(self.may_lend());
        let has_later_work = self.driver.planned != Time::NEVER || self.cells.running() > 0;
        let review = self.scaler.review(now, runnable, has_later_work);
        self.call(Help {
            runner: review.runner,
            driver: false,
        });
        if !has_later_work && runnable == 0 {
            self.dismiss_parked();
        }
        // A turn that has left work for the next one has planned that for its own time.
        self.driver.needs_turn |=
            self.is_gated() || (self.driver.in_turn && self.driver.planned <= now);
        self.driver.is_woken |= self.driver.needs_turn || review.hand_over;
        NextWake {
            at: self.driver.planned.min(review.next),
            after_yield: self.driver.is_woken,
        }
    }

    fn queue(
        &mut self,
        Collected {
            tickets, overdue, ..
        }: &mut Collected,
    ) {
        if !self.driver.withdrawn.is_empty() {
            let mut withdrawn = std::mem::take(&mut self.driver.withdrawn);
            withdrawn.sort_unstable();
            for list in [&mut *tickets, &mut *overdue] {
                list.retain(|ticket| withdrawn.binary_search(ticket).is_err());
            }
        }
        if !self.awaits.is_empty() {
            for &ticket in tickets.iter().chain(&*overdue) {
                self.awaits.set_ticket(ticket.job(), Some(ticket));
            }
        }
        for ticket in std::mem::take(overdue) {
            self.ready.push_overdue(ticket);
        }
        self.ready.append(tickets);
    }

    pub(crate) fn end_driver(&mut self) {
        (self.driver.has_ended, self.driver.in_turn) = (true, false);
        self.dismiss_parked();
    }

    /// Once the driver has ended, returns the tasks that no runner has, for the caller to drop and
    /// put back. There are any only if the runtime is shutting down.
    pub(crate) fn take_abandoned(&mut self) -> Option<Vec<Checkout>> {
        if !self.driver.has_ended {
            return None;
        }
        for cell in self.cells.occupied() {
            self.cells.wake(cell);
        }
        Some(std::iter::from_fn(|| self.cells.next_woken()).collect())
    }

    /// Frees the wakers of the cells, which would keep the scheduler's memory alive for ever.
    pub(crate) fn free_cells(&mut self) {
        self.cells.keep_idle(0);
    }
}
