//! A Tokio task that polls jobs, one after another.
//!
//! It takes a cell from the dispatch, polls the task in it once, and puts it back. So no job is
//! tied to a runner, and there are about as many runners as workers that have something to do.

mod budget;
mod poll;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::dispatch::{AfterSlice, Checkout, Pace};
use super::task::CellContents;
use super::{Shard, Shared, TokioRuntime, lifo};
use crate::sync::MODEL_CHECKED;
use crate::time::Time;

/// How long a runner keeps its worker from the application's other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// The most polls in a slice when a listener, or the only worker, has to keep up.
const SHORT_SLICE: u32 = 128;

/// Reading the clock costs as much as a small job, so it is read ever more rarely, down to this.
const POLLS_PER_CHECK: u32 = 32;

/// Among this few jobs, a plain task that one has woken is released before the next is polled. In
/// a flood that would double the cost, so the task waits for the end of the slice.
const FEW: u32 = 8;

/// The shards of a scheduler, in the order of their numbers. There is at least one.
pub(super) type Shards = Arc<[Arc<Shard>]>;

pub(super) async fn run(shards: Shards) {
    let runner = Runner {
        shared: &shards[0].shared,
        shards: &shards,
    };
    let _clean_up = CleanUp(&shards);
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
    let runner = Runner {
        shared: &shards[0].shared,
        shards,
    };
    let Some(abandoned) = runner.shared.dispatch(|dispatch| dispatch.take_abandoned()) else {
        return;
    };
    for Checkout { id, contents, .. } in abandoned {
        let mut contents = contents.expect("a cell that has been polled has contents");
        runner.abandon(&mut contents);
        (runner.shared).dispatch(|dispatch| dispatch.put_back(id.cell, contents));
    }
    runner.shared.dispatch(|dispatch| dispatch.free_cells());
}

/// Calls `drop_abandoned` however a runner's task ends.
struct CleanUp<'a>(&'a [Arc<Shard>]);

impl Drop for CleanUp<'_> {
    fn drop(&mut self) {
        drop_abandoned(self.0);
    }
}

struct Runner<'a> {
    shared: &'a Arc<Shared>,
    shards: &'a [Arc<Shard>],
}

/// A runner's polls from one time that Tokio polls it to the next.
struct Slice {
    began: Time,
    polls: u32,
    /// The time that some of the polls took, and their number.
    sampled: (Duration, u32),
}

impl Slice {
    /// Whether the poll with this number is timed, and the length of the slice checked after it.
    fn is_sampled(number: u32) -> bool {
        number.is_power_of_two() || number.is_multiple_of(POLLS_PER_CHECK)
    }

    fn pace(&self) -> Pace {
        Pace {
            polls: self.polls,
            elapsed: TokioRuntime::now_on_runtime().since(self.began),
            typical_poll: (self.sampled.0.checked_div(self.sampled.1)).unwrap_or_default(),
        }
    }
}

impl Runner<'_> {
    fn run_slice(&self, previous: AfterSlice, cx: &mut Context<'_>) -> AfterSlice {
        let runtime = self.shared.runtime();
        let is_short = runtime.workers == 1 || self.shared.observers.has_listeners();
        let deferral = lifo::Deferral::begin();
        let mut slice = Slice {
            began: TokioRuntime::now_on_runtime(),
            polls: 0,
            sampled: (Duration::ZERO, 0),
        };
        let (mut may_have_woken, mut is_over) = (false, false);
        let mut dispatch = self.shared.lock_dispatch();
        dispatch.begin_slice(previous);
        while !is_over && let Some(mut checkout) = dispatch.next_work() {
            let is_among_few = (1..=FEW).contains(&slice.polls)
                && (may_have_woken || dispatch.has_seen_blocking())
                && dispatch.backlog() < FEW as usize;
            self.shared.unlock_dispatch(dispatch);
            deferral.settle(runtime, is_among_few);
            budget::refill(cx);

            let cell = checkout.id.cell;
            let new = || CellContents::new(self.shared.cell_waker(cell));
            let mut contents = checkout.contents.take().unwrap_or_else(new);
            if let Some(ticket) = &checkout.ticket {
                self.start(ticket, cell, &mut contents, slice.began);
            }
            slice.polls = slice.polls.saturating_add(1);
            let before = Slice::is_sampled(slice.polls).then(TokioRuntime::now_on_runtime);
            may_have_woken = self.poll(&checkout, &mut contents);
            if let Some(before) = before {
                let now = TokioRuntime::now_on_runtime();
                slice.sampled = (slice.sampled.0 + now.since(before), slice.sampled.1 + 1);
                is_over = now >= slice.began + SLICE || (is_short && slice.polls >= SHORT_SLICE);
            }
            dispatch = self.shared.lock_dispatch();
            dispatch.put_back(cell, contents);
        }
        let after = dispatch.end_slice(slice.pace(), cx.waker());
        self.shared.unlock_dispatch(dispatch);
        after
    }
}
