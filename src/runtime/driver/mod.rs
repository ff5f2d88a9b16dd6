//! The one task that turns the wheels.
//!
//! In each *turn* it collects what is due from every shard, queues it in order, finds runners for
//! it, and answers those who wait for quiet. Then it sleeps until the earliest deadline.

mod waiters;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub(crate) use waiters::Goal;
pub(super) use waiters::Waiter;

use super::clock::{PreciseTimer, Reading};
use super::dispatch::{Collected, Dispatch, Lane, NextWake, Ticket};
use super::runner::Shards;
use super::shard::DueBatch;
use super::{Phase, SchedulerChange, Shared, Timer, TokioRuntime};
use crate::sync::{MODEL_CHECKED, Mutex};
use crate::time::{Now, Time, nanos};
use crate::unwind::drop_contained;
use crate::wheel::Key;
use waiters::{Remaining, Waiters};

/// The most alarms rung in one turn, so that a crowd of them delays neither the runs that are
/// already queued nor the application.
const ALARMS_PER_TURN: usize = 256;

/// A step of the wall clock makes jobs overdue by more than this, which drift does not.
const OVERDUE: Duration = Duration::from_secs(1);

/// What the driver reads at the start of each turn.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) waiters: Vec<Waiter>,
    /// Set only after every shard has reached it.
    pub(super) phase: Phase,
    /// No `Scheduler` is left.
    pub(super) is_orphaned: bool,
    pub(super) driver_has_ended: bool,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    shards: Shards,
    inbox: Arc<Mutex<Inbox>>,
    timer: Timer,
    precise_timer: Option<PreciseTimer>,
    /// What the timer is for, or `Time::MIN` if that has come.
    wake_at: Time,
    waiters: Waiters,
    /// A buffer that is reused, and is empty between two turns.
    tickets: Vec<Ticket>,
    /// Alarms that are due and not yet rung, in order.
    to_ring: VecDeque<Ticket>,
    /// The wall clock as the driver last saw it.
    wall: Reading,
    step_back: Option<StepBack>,
}

/// A step back of the wall clock, which the alarms are told of a chunk in each turn.
struct StepBack {
    step: Duration,
    shard: usize,
    chunk: usize,
}

/// What follows a turn.
enum AfterTurn {
    Sleep,
    Again,
    End,
}

impl Driver {
    pub(super) fn new(
        shards: Shards,
        inbox: Arc<Mutex<Inbox>>,
        precise_timer: Option<PreciseTimer>,
    ) -> Driver {
        let shared = Arc::clone(&shards[0].shared);
        Driver {
            wall: shared.settings.wall_clock.read(),
            shared,
            shards,
            inbox,
            timer: Timer::default(),
            precise_timer,
            wake_at: Time::MIN,
            waiters: Waiters::default(),
            tickets: Vec::new(),
            to_ring: VecDeque::new(),
            step_back: None,
        }
    }

    /// Returns when the scheduler has nothing left to do, and never will.
    pub(super) async fn run(&mut self) {
        let has_other_workers = self.shared.runtime().workers > 1;
        loop {
            let after = poll_fn(|cx| match self.step(cx) {
                AfterTurn::Sleep => Poll::Pending,
                // Unlike `yield_now`, this wakes another worker, which can take the driver at once.
                AfterTurn::Again if has_other_workers => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                after => Poll::Ready(after),
            });
            match after.await {
                AfterTurn::End => return,
                _ => tokio::task::yield_now().await,
            }
        }
    }

    /// Takes a turn, unless a look at the runners is all that is needed.
    fn step(&mut self, cx: &mut Context<'_>) -> AfterTurn {
        let may_look = self.shared.runtime().workers > 1 && self.wake_at != Time::MIN;
        if may_look && self.poll_timer(self.wake_at, cx).is_pending() {
            let now = TokioRuntime::now_on_runtime();
            if let Some(next) = self.shared.dispatch(|dispatch| dispatch.look(now)) {
                return self.sleep(next, cx);
            }
        }
        self.turn(cx)
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> AfterTurn {
        self.shared.driver.get_or_init(|| cx.waker().clone());
        let turn = self.shared.dispatch(Dispatch::begin_turn);
        let (phase, is_orphaned) = {
            let mut inbox = self.inbox.lock();
            self.waiters.update(&mut inbox.waiters);
            (inbox.phase, inbox.is_orphaned)
        };
        let is_ending = phase != Phase::Open || is_orphaned;
        let now = TokioRuntime::now_on_runtime();
        // On paused time, a timer that is left set for nothing would make the clock leap.
        let reports_empty = is_ending || self.shared.runtime().is_pausable();
        let (batch, mut collected) = self.collect(now, turn, reports_empty);

        let mut latest = self.waiters.next_deadline();
        if batch.has_wall_timers {
            let wall_clock = &self.shared.settings.wall_clock;
            latest = latest.min(wall_clock.next_check(self.shared.runtime(), now));
        }
        let may_end = phase == Phase::Closed || (is_ending && batch.waiting == 0);
        let awaits_quiet = may_end || !self.waiters.is_empty();
        let awaits_running = awaits_quiet.then(|| self.waiters.excused());
        let activity = (self.shared)
            .dispatch(|dispatch| dispatch.end_turn(&mut collected, now, latest, awaits_running));
        self.tickets = collected.tickets;

        if awaits_quiet {
            // A job that has just ended may have made another due since the turn began.
            let is_due = activity.next_visit <= self.shared.runtime().now();
            let has_timers = batch.waiting > 0 || activity.next_visit != Time::NEVER;
            let remaining = Remaining {
                running: activity.running,
                has_free_permit: activity.has_free_permit,
                any_due: activity.has_queued || activity.is_unsettled || is_due,
                any_later: has_timers || activity.is_paused,
            };
            self.waiters.answer(remaining, now);
            let is_done = match phase {
                Phase::Closed => remaining.meets(Goal::Stopped, 0),
                Phase::Draining => remaining.meets(Goal::Drained, 0),
                // A paused job can still be resumed through its handle.
                Phase::Open => {
                    is_orphaned && batch.alarms == 0 && remaining.meets(Goal::Drained, 0)
                }
            };
            if is_done {
                return AfterTurn::End;
            }
        }
        self.sleep(activity.next, cx)
    }

    fn sleep(&mut self, next: NextWake, cx: &mut Context<'_>) -> AfterTurn {
        self.wake_at = next.at;
        if next.after_yield {
            return AfterTurn::Again;
        }
        if self.poll_timer(next.at, cx).is_ready() {
            self.wake_at = Time::MIN;
            return AfterTurn::Again;
        }
        AfterTurn::Sleep
    }

    /// Visits the shards, and rings the alarms that are for the driver.
    fn collect(&mut self, now: Time, turn: u64, reports_empty: bool) -> (DueBatch, Collected) {
        let mut batch = DueBatch::new(std::mem::take(&mut self.tickets));
        for shard in self.shards.iter() {
            let now = Now {
                steady: now,
                offset: 0,
            };
            shard.visit(now, turn, reports_empty, &mut batch);
        }
        // The stable sort is linear on the long runs that slots yield.
        let mut tickets = std::mem::take(&mut batch.tickets);
        tickets.sort_by_key(|ticket| ticket.key);
        batch.to_ring.sort_by_key(|ticket| ticket.key);
        self.to_ring.extend(std::mem::take(&mut batch.to_ring));

        let long_ago = Key::new(now.shifted(-nanos(OVERDUE)), 0);
        let mut overdue = Vec::new();
        let old_offset = self.wall.offset;
        if batch.has_read_wall_clock && self.follow_wall_clock() {
            let is_overdue =
                |ticket: &mut Ticket| ticket.key < long_ago && ticket.lane == Lane::DEFAULT;
            overdue.extend(tickets.extract_if(.., is_overdue));
        }
        self.ring_alarms();
        self.tell_step_back();

        // An alarm that is not yet rung holds back later jobs, unless a step has made it overdue.
        let first_unrung = self.to_ring.front().map(|ticket| ticket.key);
        // The step may have come between two shards, so the earlier may hold jobs that come first.
        let has_stepped = self.wall.offset != old_offset;
        let uncollected = match has_stepped {
            true => Key::MIN,
            false => Key::new(batch.next_visit.max(now.shifted(1)), 0),
        };
        let has_more = first_unrung.is_some() || self.step_back.is_some() || has_stepped;
        let collected = Collected {
            tickets,
            overdue,
            gate: (first_unrung.filter(|&key| key >= long_ago))
                .map_or(uncollected, |key| key.min(uncollected)),
            next_visit: if has_more { now } else { batch.next_visit },
        };
        (batch, collected)
    }

    /// Notes the steps since the last look. Returns whether the clock has stepped forward.
    fn follow_wall_clock(&mut self) -> bool {
        let before = std::mem::replace(&mut self.wall, self.shared.settings.wall_clock.read());
        let back = self.wall.stepped_back - before.stepped_back;
        if back > 0 {
            let untold = self.step_back.take().map_or(Duration::ZERO, |old| old.step);
            let step = Time::from_nanos(back)
                .since(Time::ZERO)
                .saturating_add(untold);
            self.step_back = Some(StepBack {
                step,
                shard: 0,
                chunk: 0,
            });
        }
        self.wall.offset - before.offset > nanos(OVERDUE)
    }

    fn tell_step_back(&mut self) {
        while let Some(StepBack { step, shard, chunk }) = &mut self.step_back {
            let Some(alarms) = self
                .shards
                .get(*shard)
                .map(|shard| shard.alarm_chunk(*chunk))
            else {
                return self.step_back = None;
            };
            let Some(alarms) = alarms else {
                (*shard, *chunk) = (*shard + 1, 0);
                continue;
            };
            *chunk += 1;
            for alarm in alarms {
                Arc::clone(&alarm).notify(SchedulerChange::ClockSteppedBack(*step));
                drop_contained(alarm);
            }
            return;
        }
    }

    fn ring_alarms(&mut self) {
        let count = self.to_ring.len().min(ALARMS_PER_TURN);
        for ticket in self.to_ring.drain(..count) {
            if let Some(alarm) = self.shards[usize::from(ticket.shard)].alarm(&ticket) {
                Arc::clone(&alarm).ring();
                drop_contained(alarm);
            }
        }
        if self.to_ring.is_empty() {
            self.to_ring.shrink_to(ALARMS_PER_TURN);
        }
    }

    /// May be ready early. The clock decides what is due.
    fn poll_timer(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        // The model's clock stands still, so only the watch for stuck work can be waiting for it.
        if MODEL_CHECKED {
            return Poll::Pending;
        }
        let precise = self.precise_timer.as_mut();
        let poll = precise.and_then(|timer| timer.poll_until(time, self.shared.runtime(), cx));
        poll.unwrap_or_else(|| self.timer.poll_until(time, cx))
    }

    /// Lets go of everyone who waits. A driver that has ended leaves nothing to wait for.
    pub(super) fn close_inbox(&mut self) {
        let mut inbox = self.inbox.lock();
        inbox.driver_has_ended = true;
        self.waiters.update(&mut inbox.waiters);
    }
}
