//! The parts of one scheduler, and what concerns them all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::oneshot;

use super::dispatch::Dispatch;
use super::driver::Driver;
use super::precise::PreciseTimer;
use super::ready::Ticket;
use super::waiters::Waiter;
use super::{Alarm, Goal, Host, Hub, Inside, News, Phase, Shard, Stats, WallClock};
use crate::sync::{Mutex, Ordering};
use crate::time::Time;
use crate::unwind::drop_contained;

/// The driver visits every shard on each turn, so more would cost more than they save.
const MAX_SHARDS: usize = 64;

pub(crate) struct Settings {
    pub(crate) host: Host,
    pub(crate) limit: usize,
    pub(crate) wall_clock: WallClock,
    pub(crate) precise_timing: bool,
    #[cfg(feature = "cron")]
    pub(crate) time_zone: jiff::tz::TimeZone,
}

pub(crate) struct Engine {
    pub(crate) hub: Arc<Hub>,
    /// A power of two of them.
    pub(super) shards: Box<[Arc<Shard>]>,
    pub(super) inbox: Mutex<Inbox>,
}

/// What the driver reads at the start of each turn.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) waiters: Vec<Waiter>,
    /// Set only after every shard has reached it.
    pub(super) phase: Phase,
    /// No `Scheduler` is left.
    pub(super) orphaned: bool,
    pub(super) driver_has_ended: bool,
}

impl Engine {
    #[track_caller]
    pub(crate) fn start(settings: Settings) -> Arc<Engine> {
        let timer = {
            // A runtime that lacks timers or I/O panics here, and not later in the driver.
            let _context = settings.host.handle.enter();
            drop(tokio::time::sleep(Duration::ZERO));
            let is_precise = settings.precise_timing && !settings.host.has_virtual_time();
            if is_precise {
                PreciseTimer::new()
            } else {
                None
            }
        };
        let engine = Arc::new_cyclic(|engine| {
            let hub = Arc::new(Hub::new(settings, engine.clone()));
            hub.wall_clock.attach(&hub);
            // Twice the workers leaves room for threads outside the runtime.
            let count = match hub.host.is_pausable() {
                true => 1,
                false => (2 * hub.host.workers).next_power_of_two().min(MAX_SHARDS),
            };
            let now = hub.now();
            let shard = |index| Arc::new(Shard::new(Arc::clone(&hub), index as u16, now));
            Engine {
                shards: (0..count).map(shard).collect(),
                hub,
                inbox: Mutex::default(),
            }
        });
        engine
            .hub
            .host
            .spawn(Driver::new(Arc::clone(&engine), timer).run());
        engine
    }

    /// The shard that this thread schedules into.
    #[inline]
    pub(crate) fn local_shard(&self) -> &Arc<Shard> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed);
        }
        &self.shards[NUMBER.with(|number| *number) & (self.shards.len() - 1)]
    }

    #[inline]
    pub(super) fn shard(&self, ticket: &Ticket) -> &Shard {
        &self.shards[usize::from(ticket.shard)]
    }

    pub(crate) fn stats(&self) -> Stats {
        let shards = self.shards.iter().map(|shard| shard.stats());
        shards.fold(Stats::default(), Stats::plus)
    }

    pub(crate) fn alarms(&self) -> impl Iterator<Item = Arc<dyn Alarm>> {
        self.shards.iter().flat_map(|shard| shard.alarms())
    }

    /// Returns how many alarms answered that a run was kept from starting.
    pub(super) fn tell_alarms(&self, news: News) -> usize {
        let tell = |alarm: Arc<dyn Alarm>| {
            let answer = Arc::clone(&alarm).tell(news);
            drop_contained(alarm);
            usize::from(answer)
        };
        self.alarms().map(tell).sum()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let mut changed = false;
        self.hub.call(|dispatch, _| {
            // Nothing may hold up a scheduler that is winding down.
            let paused = paused && self.inbox.lock().phase == Phase::Open;
            changed = self.hub.paused.swap(paused, Ordering::Relaxed) != paused;
            dispatch.paused |= paused;
        });
        if !changed {
            return;
        }
        self.tell_alarms(News::PausedOrResumed);
        // Only now that the jobs have let go of the slots that passed may a queued run start.
        self.hub.call(|dispatch, calls| {
            dispatch.paused = self.hub.is_paused();
            dispatch.poke(calls);
        });
    }

    /// Moves on to `phase`, and counts the jobs that this call kept from starting.
    pub(crate) fn wind_down(&self, phase: Phase) -> usize {
        for shard in &self.shards {
            let mut state = shard.lock();
            state.phase = state.phase.max(phase);
        }
        let cancelled = if phase == Phase::Closed {
            let one_shots = self.shards.iter().map(|shard| shard.cancel_for_shutdown());
            one_shots.sum::<usize>() + self.tell_alarms(News::Closing)
        } else {
            self.tell_alarms(News::Draining)
        };
        self.post(|inbox| inbox.phase = inbox.phase.max(phase));
        self.set_paused(false);
        cancelled
    }

    /// Aborts every running task but the caller's, and counts them.
    pub(crate) fn abort_running(&self) -> usize {
        let spared = Inside::task_of(&self.hub);
        self.shards
            .iter()
            .map(|shard| shard.abort_for_shutdown(spared))
            .sum()
    }

    /// No `Scheduler` is left, so nobody could end a pause.
    pub(crate) fn orphan(&self) {
        self.set_paused(false);
        self.inbox.lock().orphaned = true;
        self.hub.poke();
    }

    /// Returns whether `goal` was reached in time. The driver keeps the time, so that the caller
    /// need not be on a runtime.
    pub(crate) async fn wait(&self, goal: Goal, timeout: Option<Duration>) -> bool {
        if goal == Goal::Stopped && self.hub.dispatch.0.lock().busy() == 0 {
            return true;
        }
        let (reply, answer) = oneshot::channel();
        let waiter = Waiter {
            goal,
            inside: Inside::task_of(&self.hub),
            deadline: timeout.map_or(Time::NEVER, |timeout| self.hub.host.now() + timeout),
            reply,
        };
        self.post(|inbox| {
            if !inbox.driver_has_ended {
                inbox.waiters.push(waiter);
            }
        });
        // A driver that ends leaves nothing to wait for.
        answer.await.unwrap_or(true)
    }

    /// For a caller that waits next, or has left the driver nothing urgent to do.
    fn post(&self, change: impl FnOnce(&mut Inbox)) {
        change(&mut self.inbox.lock());
        self.hub.call_and_yield(Dispatch::poke);
    }
}
