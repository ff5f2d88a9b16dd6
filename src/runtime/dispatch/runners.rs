//! The dispatch as a runner uses it.

use std::task::Waker;

use super::awaits::Decision;
use super::{Checkout, Dispatch, Help, Lane, Pace, Ticket};
use crate::runtime::task::CellContents;
use crate::runtime::{CellId, TokioRuntime};
use crate::time::Time;

/// While free permits keep runners busy, one poll in this many looks for a loan to make.
const LEND_EVERY: u8 = 16;

/// What a runner does after a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AfterSlice {
    Yield,
    /// Wait to be woken. The number is for `begin_slice`.
    Park(u64),
    Exit,
}

impl Dispatch {
    /// `previous` is how the runner's last slice ended.
    pub(crate) fn begin_slice(&mut self, previous: AfterSlice) {
        // A runner that is polled without having been called is still in `parked`.
        let is_uncalled = self.parked.is_some() && previous == AfterSlice::Park(self.parkings);
        if is_uncalled {
            self.parked = None;
        }
        self.scaler.on_slice_start(!is_uncalled);
    }

    /// The next cell to poll.
    #[inline(always)]
    pub(crate) fn next_work(&mut self) -> Option<Checkout> {
        // Mostly a free permit is better than a loan, since it keeps the order. But a loan may be
        // for a share, which no permit replaces.
        self.polls = self.polls.wrapping_add(1);
        let lends = self.may_lend() && (self.polls.is_multiple_of(LEND_EVERY) || !self.may_start());
        let resumes = self.cells.woken() > 0 && !(self.resumed_last && self.may_start());
        self.resumed_last = resumes;
        let checkout = if lends && let Some(checkout) = self.start_awaited() {
            checkout
        } else if !resumes && self.may_start() {
            let ticket = self.ready.pop(now)?;
            self.note_start(&ticket);
            self.cells.start(ticket)
        } else {
            self.cells.next_woken()?
        };
        if self.scaler.on_poll() {
            self.cover_poll();
        }
        Some(checkout)
    }

    /// Sees to it that the work that is left is not stuck behind the poll that begins now.
    fn cover_poll(&mut self) {
        if self.has_work() || self.is_gated() {
            let help = self.scaler.on_work_left();
            self.call(help);
            if help.runner {
                self.wakeups.get_or_insert_default().must_be_stealable = true;
            }
        }
    }

    /// About how many jobs wait for a runner.
    pub(crate) fn backlog(&self) -> usize {
        self.cells.woken() + self.ready.len()
    }

    pub(crate) fn has_seen_blocking(&self) -> bool {
        self.scaler.has_seen_blocking()
    }

    fn start_awaited(&mut self) -> Option<Checkout> {
        while self.may_lend() {
            let grant = match self.awaits.decide(&self.cells, &self.ready.groups)? {
                Decision::Start(grant) => grant,
                Decision::Prompt(waiter) => {
                    self.cells.wake(waiter);
                    continue;
                }
            };
            let is_taken = self.ready.take(&grant.ticket, now);
            self.note_start(&grant.ticket);
            // If the ticket is not there, a runner has it already or the driver is about to bring it.
            self.awaits.recheck(grant.waiter);
            if is_taken {
                return Some(self.cells.start_on_loan(
                    grant.ticket,
                    grant.waiter,
                    grant.share_lender,
                ));
            }
        }
        None
    }

    #[inline(always)]
    fn note_start(&mut self, ticket: &Ticket) {
        self.awaits.set_ticket(ticket.job(), None);
        // The start may have set its group's timer.
        if ticket.lane != Lane::DEFAULT && self.driver.would_miss(self.ready.groups.next_timer()) {
            self.wake_driver();
        }
    }

    /// Takes back a cell that has been polled. It has no task in it if that has ended.
    #[inline(always)]
    pub(crate) fn put_back(&mut self, cell: CellId, contents: Box<CellContents>) {
        if contents.task.is_some() {
            self.cells.suspend(cell, contents);
            return self.awaits.recheck(cell);
        }
        if let Some(freed) = self.cells.finish(cell, contents) {
            if let Some(group) = freed.group {
                self.awaits.on_end_in(group, !freed.is_share_free);
                if freed.is_share_free {
                    self.ready.groups.finish(group);
                }
            }
            if let Some(lender) = freed.lender {
                self.awaits.recheck(lender);
            }
        }
    }

    pub(crate) fn end_slice(&mut self, pace: Pace, runner: &Waker) -> AfterSlice {
        if pace.polls > 0 {
            self.report_quiet();
        }
        if self.scaler.on_slice_end(pace, self.has_work()) {
            return AfterSlice::Yield;
        }
        // What is left is for the other runners, and must not be stuck behind them unwatched.
        if self.has_work() {
            let help = self.scaler.on_leaving_work();
            self.call(help);
        } else if !self.driver.in_turn && self.is_gated() {
            self.wake_driver();
        }
        self.ready.shrink();
        self.cells.shrink();

        let expects_work = self.driver.planned != Time::NEVER || !self.gate.is_never();
        if self.driver.has_ended || !(expects_work || self.cells.running() > 0) {
            self.dismiss_parked();
            return AfterSlice::Exit;
        }
        if self.parked.is_some() {
            return AfterSlice::Exit;
        }
        (self.parked, self.parkings) = (Some(runner.clone()), self.parkings + 1);
        AfterSlice::Park(self.parkings)
    }

    /// Wakes the parked runner, which will find nothing to wait for and end.
    pub(super) fn dismiss_parked(&mut self) {
        if self.parked.is_some() {
            self.scaler.on_dismissal();
            self.call(Help {
                runner: true,
                driver: false,
            });
        }
    }
}

/// Runners are on the runtime.
fn now() -> Time {
    TokioRuntime::now_on_runtime()
}
