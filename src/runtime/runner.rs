//! A Tokio task that runs due tasks one after another.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::task::coop;

use super::dispatch::{Calls, Dispatch, Seat};
use super::ready::Ticket;
use super::running::Running;
use super::signal::{Order, Signal};
use super::{Engine, Hub};
use crate::sync::MODEL_CHECKED;

/// How long a runner keeps its worker from the application's other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// The most tasks in a slice when a listener, or the only worker, has to keep up. It is Tokio's own
/// budget for a task.
const SHORT_SLICE: u32 = 128;

/// Reading the clock costs as much as a small task, so it is read ever more rarely, down to this.
const TASKS_PER_CHECK: u32 = 32;

/// Tasks that are quicker than this gain nothing from a second runner, which would only contend.
pub(super) const QUICK_TASK: Duration = Duration::from_micros(2);

/// A slice that took this long has delayed timers that share its worker.
const HOG: Duration = Duration::from_millis(10);

/// Among this few tasks, what one has woken is shared with other workers before the next runs. In
/// a flood that would double the cost, so it waits for the end of the slice.
const FEW: u32 = 8;

pub(super) async fn run(engine: Arc<Engine>) {
    let mut runner = Runner {
        engine: &engine,
        hub: &engine.hub,
        seat: Seat {
            looking: true,
            has_permit: false,
            shared_turn: 0,
        },
        signal: None,
        running: None,
        woke_joiner: false,
    };
    loop {
        match poll_fn(|cx| Poll::Ready(runner.run_slice(cx))).await {
            Break::Yield => {
                runner.woke_joiner = false;
                tokio::task::yield_now().await;
            }
            Break::Suspended => runner.see_through().await,
            Break::Rest if runner.rest().await == Order::Work => runner.seat.looking = true,
            Break::Rest | Break::Leave => return,
        }
    }
}

/// Why a slice ended.
enum Break {
    Yield,
    /// The task returned `Pending`.
    Suspended,
    Rest,
    Leave,
}

struct Runner<'a> {
    engine: &'a Engine,
    hub: &'a Hub,
    seat: Seat,
    /// Made when it is first needed, which is never if all tasks are quick.
    signal: Option<Arc<Signal>>,
    running: Option<Running<'a>>,
    woke_joiner: bool,
}

impl Runner<'_> {
    fn run_slice(&mut self, cx: &mut Context<'_>) -> Break {
        let mut began = None;
        let is_short = self.hub.host.workers == 1 || self.hub.events.has_listeners();
        for count in 1_u32.. {
            let ticket = match self.take(cx, began, count) {
                Ok(ticket) => ticket,
                Err(why) => return why,
            };
            let began = *began.get_or_insert_with(Instant::now);
            if let Some(mut running) = Running::start(self.engine.shard(&ticket), ticket) {
                if running.poll(cx).is_pending() {
                    running.suspend(self.signal(cx));
                    self.running = Some(running);
                    let seat = &mut self.seat;
                    self.hub
                        .call_and_yield(|dispatch, calls| dispatch.look_away(seat, calls));
                    return Break::Suspended;
                }
                self.woke_joiner = running.woke_joiner;
            }
            if count.is_power_of_two() || count % TASKS_PER_CHECK == 0 {
                let elapsed = began.elapsed();
                if elapsed >= SLICE && !MODEL_CHECKED {
                    return self.end_slice(cx, elapsed, count);
                }
            }
            if !coop::has_budget_remaining() || (is_short && count == SHORT_SLICE) {
                break;
            }
        }
        Break::Yield
    }

    #[inline]
    fn take(
        &mut self,
        cx: &Context<'_>,
        began: Option<Instant>,
        count: u32,
    ) -> Result<Ticket, Break> {
        let mut dispatch = self.hub.dispatch.0.lock();
        if let Some(ticket) = dispatch.take(&mut self.seat) {
            // Whom this runner has woken expects it to yield, and the next task may take long.
            let holds_driver = dispatch.bell.is_newly_called(&mut self.seat);
            let woke_joiner = std::mem::take(&mut self.woke_joiner);
            let holds_joiner = woke_joiner && dispatch.ready.len() < FEW as usize;
            let may_hold_others = dispatch.saw_hog && (2..=FEW).contains(&count);
            drop(dispatch);
            if holds_driver || holds_joiner || may_hold_others {
                self.hub.host.share_last_woken();
            }
            return Ok(ticket);
        }
        dispatch.saw_hog |= began.is_some_and(|began| began.elapsed() >= HOG) && !MODEL_CHECKED;
        self.woke_joiner = false;
        let mut calls = Calls::default();
        let why = self.stand_down(cx, &mut dispatch, &mut calls);
        drop(dispatch);
        self.hub.make(calls);
        Err(why)
    }

    fn end_slice(&mut self, cx: &Context<'_>, elapsed: Duration, count: u32) -> Break {
        let mut why = Break::Yield;
        self.hub.call_and_yield(|dispatch, calls| {
            dispatch.saw_hog |= elapsed >= HOG;
            if dispatch.looking > 1 && elapsed < QUICK_TASK * count {
                why = self.stand_down(cx, dispatch, calls);
            }
        });
        why
    }

    fn stand_down(
        &mut self,
        cx: &Context<'_>,
        dispatch: &mut Dispatch,
        calls: &mut Calls,
    ) -> Break {
        dispatch.stand_down(&mut self.seat, calls);
        if !dispatch.keeps_runners {
            return Break::Leave;
        }
        dispatch.resting.push(Arc::clone(self.signal(cx)));
        Break::Rest
    }

    fn signal(&mut self, cx: &Context<'_>) -> &Arc<Signal> {
        self.signal
            .get_or_insert_with(|| Arc::new(Signal::new(cx.waker().clone())))
    }

    /// Takes a task that has returned `Pending` to its end.
    async fn see_through(&mut self) {
        let (Some(running), Some(signal)) = (&mut self.running, &self.signal) else {
            return;
        };
        let mut just_polled = true;
        poll_fn(|cx| {
            let is_aborted = signal.get().is_some();
            if is_aborted {
                running.abort();
            }
            if std::mem::take(&mut just_polled) && !is_aborted {
                return Poll::Pending;
            }
            running.poll(cx)
        })
        .await;
        signal.clear();
        self.woke_joiner = running.woke_joiner;
        self.running = None;
    }

    async fn rest(&mut self) -> Order {
        poll_fn(|cx| {
            let signal = self.signal(cx);
            let order = signal.get().inspect(|_| signal.clear());
            order.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
