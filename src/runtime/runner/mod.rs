//! A Tokio task that polls jobs, one after another.
//!
//! It takes a cell from the dispatch, polls the task in it once, and puts it back. So no job is
//! tied to a runner, and there are about as many runners as workers that have something to do.

mod budget;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::dispatch::{AfterSlice, Checkout, EntryKind, Polled, Ticket, Work};
use super::task::{CellContents, Ending, Interruption, RunningTask, StopCause};
use super::{CellId, CurrentTask, Shard, Shared, TokioRuntime, lifo};
use crate::observe::{AttemptTrace, Outcome};
use crate::sync::MODEL_CHECKED;
use crate::time::Time;
use crate::unwind::{self, drop_contained};

/// How long a runner keeps its worker from the application's other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// The most polls in a slice when a listener, or the only worker, has to keep up.
const SHORT_SLICE: u32 = 128;

/// Reading the clock costs as much as a small job, so it is read ever more rarely, down to this.
const POLLS_PER_CHECK: u32 = 32;

/// Among this few jobs, a plain task that one has woken is released before the next is polled. In
/// a flood that would double the cost, so the task waits for the end of the slice.
const FEW: usize = 8;

/// The shards of a scheduler, in the order of their numbers. There is at least one.
pub(super) type Shards = Arc<[Arc<Shard>]>;

pub(super) async fn run(shards: Shards) {
    let runner = Runner {
        shared: &shards[0].shared,
        shards: &shards,
    };
    let mut previous = AfterSlice::Yield;
    loop {
        // A task in the LIFO slot gets only what is left of the budget of the task before it.
        // After a yield the budget is full.
        if runner.shared.runtime().workers > 1 && !MODEL_CHECKED && !budget::is_saved() {
            tokio::task::yield_now().await;
        }
        previous = poll_fn(|cx| Poll::Ready(runner.run_slice(previous, cx))).await;
        match previous {
            AfterSlice::Yield => tokio::task::yield_now().await,
            AfterSlice::Park(_) => poll_fn(pending_once()).await,
            AfterSlice::Exit => return,
        }
    }
}

fn pending_once() -> impl FnMut(&mut Context<'_>) -> Poll<()> {
    let mut poll = Poll::Pending;
    move |_| std::mem::replace(&mut poll, Poll::Ready(()))
}

/// Drops the tasks that are left when the runtime shuts down, so that no handle hangs. The driver
/// and the runners all call it as they go, since any of them may be the last.
pub(super) fn drop_abandoned(shards: &[Arc<Shard>]) {
    let shared = &shards[0].shared;
    drop(Runner { shared, shards });
}

struct Runner<'a> {
    shared: &'a Arc<Shared>,
    shards: &'a [Arc<Shard>],
}

impl Runner<'_> {
    fn run_slice(&self, previous: AfterSlice, cx: &mut Context<'_>) -> AfterSlice {
        let (runtime, began) = (self.shared.runtime(), TokioRuntime::now_on_runtime());
        let elapsed = || TokioRuntime::now_on_runtime().since(began);
        let is_short = runtime.workers == 1 || self.shared.observers.has_listeners();
        let deferral = lifo::Deferral::begin();
        let (mut polls, mut polled, mut may_have_woken) = (0_u32, None, false);
        loop {
            let is_checked = polls.is_power_of_two() || (polls > 0 && polls % POLLS_PER_CHECK == 0);
            let is_over = is_checked && ((is_short && polls >= SHORT_SLICE) || elapsed() >= SLICE);
            let next = self.shared.dispatch(|dispatch| {
                match polled.take() {
                    Some(polled) => dispatch.put_back(polled),
                    None => dispatch.begin_slice(previous),
                }
                let work = (!is_over).then(|| dispatch.next_work()).flatten();
                work.ok_or_else(|| dispatch.end_slice(polls, elapsed(), cx.waker()))
            });
            let work = match next {
                Ok(work) => work,
                Err(after) => return after,
            };
            let is_among_few = work.backlog < FEW && (may_have_woken || work.has_seen_blocking);
            deferral.settle(
                runtime,
                is_among_few && (1..=FEW).contains(&(polls as usize)),
            );
            budget::refill(cx);
            let done;
            (done, may_have_woken) = self.poll(work, began);
            (polled, polls) = (Some(done), polls.saturating_add(1));
        }
    }

    /// Starts or resumes a task. Also returns whether it is likely to have woken a plain task.
    fn poll(&self, work: Work, slice_began: Time) -> (Polled, bool) {
        let Checkout {
            id,
            contents,
            abort,
        } = work.checkout;
        let mut contents = contents.unwrap_or_else(|| {
            let waker = self.shared.cell_waker(id.cell);
            Box::new(CellContents {
                waker,
                running: None,
            })
        });
        let CellContents { waker, running } = &mut *contents;
        if let Some(ticket) = &work.ticket {
            *running = self.start(ticket, id.cell, slice_began);
        }
        let current = CurrentTask::new(self.shared.address(), id, waker);
        let may_have_woken = match running
            .as_mut()
            .map(|task| task.poll(current, waker, abort))
        {
            Some(Poll::Ready(result)) => running.take().is_some_and(|task| self.end(task, result)),
            Some(Poll::Pending) => true,
            None => false,
        };
        let cell = id.cell;
        (Polled { cell, contents }, may_have_woken)
    }

    fn start(&self, ticket: &Ticket, cell: CellId, slice_began: Time) -> Option<RunningTask> {
        let (task, group) = self.shards[usize::from(ticket.shard)].start(ticket, cell)?;
        let mut trace = AttemptTrace::new(group, ticket.key, slice_began);
        trace.start(
            &self.shared.observers,
            || task.label(),
            TokioRuntime::now_on_runtime,
        );
        Some(RunningTask {
            trace,
            task,
            entry: (ticket.kind == EntryKind::OneShot).then_some((ticket.shard, ticket.id)),
            is_aborted: false,
        })
    }

    /// Returns whether that woke whoever awaits the task.
    fn end(&self, running: RunningTask, result: Result<Outcome, Interruption>) -> bool {
        let RunningTask {
            task,
            mut trace,
            entry,
            ..
        } = running;
        let (outcome, ending) = match result {
            Ok(outcome) => (outcome, None),
            Err(Interruption::Stopped(cause)) => (Outcome::Aborted, Some(Ending::Stopped(cause))),
            Err(Interruption::Panicked(panic)) => {
                let outcome = Outcome::Panicked(unwind::message(&panic).into());
                (outcome, Some(Ending::Panicked(panic)))
            }
        };
        let now = || self.shared.runtime().now();
        trace.end(&self.shared.observers, || task.label(), &outcome, now);
        let Some((shard, id)) = entry else {
            task.end(outcome);
            drop_contained((task, ending));
            return false;
        };
        self.shards[usize::from(shard)].finish(id, &outcome, ending.unwrap_or(Ending::Done(task)))
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        let Some(abandoned) = self.shared.dispatch(|dispatch| dispatch.take_abandoned()) else {
            return;
        };
        for Checkout { id, contents, .. } in abandoned {
            let mut contents = contents.expect("a cell that has been polled has contents");
            if let Some(mut running) = contents.running.take() {
                let why = running.discard(Interruption::Stopped(StopCause::Shutdown));
                self.end(running, Err(why));
            }
            let cell = id.cell;
            (self.shared).dispatch(|dispatch| dispatch.put_back(Polled { cell, contents }));
        }
        self.shared.dispatch(|dispatch| dispatch.free_cells());
    }
}
