//! The dispatch as a runner uses it.

use std::task::Waker;
use std::time::Duration;

use super::{Checkout, Dispatch, Help, Lane, Ticket};
use crate::runtime::task::CellContents;
use crate::runtime::{CellId, TokioRuntime};
use crate::time::Time;

/// One poll for a runner to make.
pub(crate) struct Work {
    pub(crate) checkout: Checkout,
    /// The job to start. `None` if the cell has its task already.
    pub(crate) ticket: Option<Ticket>,
    /// About how many more jobs wait for a runner.
    pub(crate) backlog: usize,
    pub(crate) has_seen_blocking: bool,
}

/// A cell on its way back from a runner. It has no task in it if that has ended.
pub(crate) struct Polled {
    pub(crate) cell: CellId,
    pub(crate) contents: Box<CellContents>,
}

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
        let is_uncalled = self.parked.0.is_some() && previous == AfterSlice::Park(self.parked.1);
        if is_uncalled {
            self.parked.0 = None;
        }
        self.scaler.on_slice_start(!is_uncalled);
    }

    pub(crate) fn next_work(&mut self) -> Option<Work> {
        let starts_first = self.resumed_last && self.may_start();
        let woken = (!starts_first).then(|| self.cells.next_woken()).flatten();
        self.resumed_last = woken.is_some();
        let (checkout, ticket) = match woken {
            Some(checkout) => (checkout, None),
            None => {
                let (checkout, ticket) = self.start_next().or_else(|| self.start_awaited())?;
                self.awaits.set_ticket(ticket.job(), None);
                if ticket.lane != Lane::DEFAULT {
                    self.follow_rates();
                }
                (checkout, Some(ticket))
            }
        };
        if !self.driver.in_turn && self.is_gated() {
            self.wake_driver();
        }
        let help = self.scaler.on_poll(self.has_work());
        self.call(help);
        if help.runner {
            self.wakeups.get_or_insert_default().must_be_stealable = true;
        }
        Some(Work {
            checkout,
            ticket,
            backlog: self.cells.woken() + self.ready.len(),
            has_seen_blocking: self.scaler.has_seen_blocking(),
        })
    }

    fn start_next(&mut self) -> Option<(Checkout, Ticket)> {
        if !self.may_start() {
            return None;
        }
        let (ticket, group) = self.ready.pop(now)?;
        Some((self.cells.start(ticket.job(), group), ticket))
    }

    fn start_awaited(&mut self) -> Option<(Checkout, Ticket)> {
        while self.may_lend() {
            let grant = self.awaits.next_grant(&self.cells, &self.ready.groups)?;
            let (ticket, job) = (grant.ticket, grant.ticket.job());
            match self.ready.take(&ticket, now) {
                Some(group) => {
                    let cells = &mut self.cells;
                    let checkout =
                        cells.start_on_loan(job, group, grant.waiter, grant.share_lender);
                    return Some((checkout, ticket));
                }
                // A runner has the ticket already, or the driver is about to bring it.
                None => self.awaits.set_ticket(job, None),
            }
        }
        None
    }

    /// A start may have set a group's timer.
    fn follow_rates(&mut self) {
        if self.driver.would_miss(self.ready.groups.next_timer()) {
            self.wake_driver();
        }
    }

    pub(crate) fn put_back(&mut self, Polled { cell, contents }: Polled) {
        if contents.running.is_some() {
            self.cells.suspend(cell, contents);
            return self.awaits.recheck(cell);
        }
        let is_grouped = self.cells.cell(cell).group.is_some();
        let freed = self.cells.finish(cell, contents);
        if let Some(group) = freed.share {
            self.ready.groups.finish(group);
        }
        if is_grouped {
            self.awaits.recheck_blocked();
        }
        if let Some(lender) = freed.lender {
            self.awaits.recheck(lender);
        }
    }

    pub(crate) fn end_slice(
        &mut self,
        polls: u32,
        elapsed: Duration,
        runner: &Waker,
    ) -> AfterSlice {
        if (self.scaler).on_slice_end(polls, elapsed, self.has_work()) {
            return AfterSlice::Yield;
        }
        // What is left is for the other runners, and must not be stuck behind them unwatched.
        if self.has_work() {
            let help = self.scaler.on_leaving_work();
            self.call(help);
        } else if !self.driver.in_turn && self.is_gated() {
            self.wake_driver();
        }
        if polls > 0 {
            self.report_calm();
        }
        self.ready.shrink();
        self.cells.shrink();

        let expects_work = self.driver.planned != Time::NEVER || !self.gate.is_never();
        if self.driver.has_ended || !(expects_work || self.cells.running() > 0) {
            self.dismiss_parked();
            return AfterSlice::Exit;
        }
        if self.parked.0.is_some() {
            return AfterSlice::Exit;
        }
        self.parked = (Some(runner.clone()), self.parked.1 + 1);
        AfterSlice::Park(self.parked.1)
    }

    /// Wakes the parked runner, which will find nothing to wait for and end.
    pub(super) fn dismiss_parked(&mut self) {
        if self.parked.0.is_some() {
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
