//! The one task that turns the wheels.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::dispatch::{Dispatch, STALE_ALLOWANCE};
use super::holdings::Holdings;
use super::precise::PreciseTimer;
use super::shard::Harvest;
use super::supervisor::{Orders, Supervisor};
use super::waiters::{Census, Waiters};
use super::{Alarm, Engine, Goal, Host, News, Phase, Timer};
use crate::time::{Now, Time};
use crate::unwind::drop_contained;
use crate::wheel::Key;

/// The most alarms rung in one turn, so that a crowd of them delays neither the runs that are
/// already queued nor the application.
const ALARMS_PER_TURN: usize = 256;

pub(super) struct Driver {
    engine: Arc<Engine>,
    timer: Timer,
    precise_timer: Option<PreciseTimer>,
    harvest: Harvest,
    /// Alarms that are due and not yet rung, in order.
    backlog: VecDeque<(Key, Arc<dyn Alarm>)>,
    supervisor: Supervisor,
    waiters: Waiters,
    orders: Orders,
    /// The wall clock's steps back that the alarms have been told of.
    stepped_back: i128,
}

/// What follows a turn.
enum Then {
    Sleep,
    Again,
    End,
}

/// What would let the driver end.
#[derive(Clone, Copy)]
struct Exit {
    goal: Goal,
    /// None of these may be left.
    holdings: Holdings,
}

impl Driver {
    pub(super) fn new(engine: Arc<Engine>, precise_timer: Option<PreciseTimer>) -> Driver {
        let hub = &engine.hub;
        Driver {
            timer: Timer::default(),
            precise_timer,
            harvest: Harvest::default(),
            backlog: VecDeque::new(),
            supervisor: Supervisor::new(hub.host.workers, hub.host.now()),
            waiters: Waiters::default(),
            orders: Orders::default(),
            stepped_back: hub.wall_clock.read().stepped_back,
            engine,
        }
    }

    pub(super) async fn run(mut self) {
        let has_other_workers = self.engine.hub.host.workers > 1;
        loop {
            let then = poll_fn(|cx| match self.turn(cx) {
                Then::Sleep => Poll::Pending,
                // Unlike `yield_now`, this lets another worker take the driver at once.
                Then::Again if has_other_workers => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                then => Poll::Ready(then),
            });
            match then.await {
                Then::End => return,
                _ => tokio::task::yield_now().await,
            }
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Then {
        self.engine.hub.dispatch.0.lock().bell.begin_turn();
        let exit = self.read_inbox();
        let now = self.read_clocks();
        self.visit_shards(now, exit);
        self.ring_alarms(now);

        let (census, wake_at) = self.end_turn(now.steady, exit, cx);
        let hub = &self.engine.hub;
        self.orders
            .summoned
            .drain(..)
            .for_each(|runner| hub.summon(runner));
        std::mem::take(&mut self.orders.dismissed)
            .iter()
            .for_each(|runner| runner.wake());
        let hand_over = std::mem::take(&mut self.orders.hand_over);
        self.waiters.answer(census, now.steady);

        let is_done =
            |exit: Exit| census.meets(exit.goal, 0) && !self.harvest.holdings.any_of(exit.holdings);
        if exit.is_some_and(is_done) {
            return Then::End;
        }
        let wake_at = wake_at.min(self.waiters.next_deadline());
        if hand_over || wake_at <= now.steady || self.poll_timer(wake_at, cx).is_ready() {
            return Then::Again;
        }
        Then::Sleep
    }

    /// May be ready early. The clock decides what is due.
    fn poll_timer(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        let precise = self.precise_timer.as_mut();
        let poll = precise.and_then(|timer| timer.poll_until(time, &self.engine.hub.host, cx));
        poll.unwrap_or_else(|| self.timer.poll_until(time, cx))
    }

    fn read_inbox(&mut self) -> Option<Exit> {
        let mut inbox = self.engine.inbox.lock();
        self.waiters.0.append(&mut inbox.waiters);
        let (goal, holdings) = match inbox.phase {
            Phase::Closed => (Goal::Stopped, Holdings::NONE),
            Phase::Draining => (Goal::Drained, Holdings::WORK_TO_COME),
            // A paused job can still be resumed through its handle.
            Phase::Open if inbox.orphaned => (Goal::Drained, Holdings::ALL),
            Phase::Open => return None,
        };
        Some(Exit { goal, holdings })
    }

    fn read_clocks(&mut self) -> Now {
        let hub = &self.engine.hub;
        let wall = hub.wall_clock.read();
        let step = wall.stepped_back - std::mem::replace(&mut self.stepped_back, wall.stepped_back);
        if step > 0 {
            let step = Time::from_nanos(step).since(Time::ZERO);
            self.engine.tell_alarms(News::SteppedBack(step));
        }
        Now {
            steady: Host::now_on_runtime(),
            offset: wall.offset,
        }
    }

    fn visit_shards(&mut self, now: Now, exit: Option<Exit>) {
        let watched = match exit {
            Some(exit) => exit.holdings,
            // A timer left set for nothing would make paused time leap.
            None if self.engine.hub.host.is_pausable() => Holdings::TIMERS,
            None => Holdings::NONE,
        };
        let harvest = &mut self.harvest;
        (harvest.next_visit, harvest.holdings, harvest.queued) = (Time::NEVER, Holdings::NONE, 0);
        for shard in &self.engine.shards {
            shard.visit(now, watched, harvest);
        }
        // The stable sort is linear on the long runs that slots yield.
        harvest.tickets.sort_by_key(|ticket| ticket.key);
        harvest.alarms.sort_by_key(|&(key, _)| key);
        self.backlog.extend(harvest.alarms.drain(..));
        harvest.alarms.shrink_to(ALARMS_PER_TURN * 4);
    }

    fn ring_alarms(&mut self, now: Now) {
        let count = self.backlog.len().min(ALARMS_PER_TURN);
        for (_, alarm) in self.backlog.drain(..count) {
            Arc::clone(&alarm).ring(now);
            drop_contained(alarm);
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to(ALARMS_PER_TURN * 4);
        }
    }

    /// Hands the tickets to the runners. Returns what is going on, and when to wake.
    fn end_turn(&mut self, now: Time, exit: Option<Exit>, cx: &Context<'_>) -> (Census, Time) {
        let hub = &self.engine.hub;
        let wall_check = match self.harvest.holdings.any_of(Holdings::WALL_TIMERS) {
            true => hub.wall_clock.next_check(&hub.host, now),
            false => Time::NEVER,
        };
        self.waiters.forget_departed();
        let excused = self.waiters.excused();
        let first_unrung = self.backlog.front().map_or(Key::MAX, |&(key, _)| key);
        let unrung = first_unrung.deadline();

        let mut dispatch = hub.dispatch.0.lock();
        dispatch.ready.append(&mut self.harvest.tickets);
        sweep(&self.engine, &mut dispatch, self.harvest.queued);
        let uncollected = Key::new(self.harvest.next_visit.max(now.shifted(1)), 0);
        dispatch.gate = uncollected.min(first_unrung).min(dispatch.bell.announced);
        let announced = dispatch.bell.announced.deadline();
        let next_visit = self.harvest.next_visit.min(announced).min(unrung);
        let review = self
            .supervisor
            .review(&mut dispatch, now, next_visit, &mut self.orders);

        // A job that has just ended may have made another due since the turn began.
        let present = if self.waiters.0.is_empty() {
            now
        } else {
            hub.host.now()
        };
        let has_timers =
            self.harvest.holdings.any_of(Holdings::WORK_TO_COME) || announced != Time::NEVER;
        let census = Census {
            running: dispatch.busy(),
            limit: dispatch.limit,
            any_due: dispatch.has_work() || next_visit <= present,
            any_left: has_timers || dispatch.paused || self.harvest.queued > 0,
        };
        // What was queued may have run since, or been moved. Only another visit can tell.
        let must_recount = exit.is_some()
            && self.harvest.queued > 0
            && !dispatch.paused
            && census.meets(Goal::Idle, excused)
            && !dispatch.has_work();
        let is_gated = dispatch.has_work() && !dispatch.is_open();
        let is_wanted = dispatch.bell.poked || is_gated || must_recount;
        let wake_at = if is_wanted {
            now
        } else {
            next_visit.min(review).min(wall_check)
        };
        let awaits_calm = !self.waiters.0.is_empty() || (exit.is_some() && !has_timers);
        dispatch
            .bell
            .end_turn(cx.waker(), wake_at, awaits_calm.then_some(excused));
        (census, wake_at)
    }
}

/// Throws away the tickets of stopped tasks, which pile up only while no runner is free.
fn sweep(engine: &Engine, dispatch: &mut Dispatch, queued: usize) {
    if dispatch.ready.len() > 2 * queued + STALE_ALLOWANCE {
        dispatch
            .ready
            .retain(|ticket| engine.shard(ticket).lock().honours(ticket));
    }
    dispatch.bell.sweeps_at = 2 * dispatch.ready.len() + 2 * STALE_ALLOWANCE;
}

/// Also runs when the runtime shuts down, so that no handle is left hanging.
impl Drop for Driver {
    fn drop(&mut self) {
        self.engine.wind_down(Phase::Closed);
        self.backlog.drain(..).for_each(drop_contained);
        let hub = &self.engine.hub;
        let mut dispatch = hub.dispatch.0.lock();
        dispatch.keeps_runners = false;
        dispatch.ready = Default::default();
        let dismissed = dispatch.dismiss(0);
        drop(dispatch);
        dismissed.iter().for_each(|runner| runner.wake());
        hub.events.end();

        let mut inbox = self.engine.inbox.lock();
        inbox.driver_has_ended = true;
        self.waiters.0.append(&mut inbox.waiters);
    }
}
