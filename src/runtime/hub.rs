//! What all shards of a scheduler share.

use std::sync::Weak;

use super::dispatch::{Calls, Dispatch, Summons};
use super::events::Events;
use super::ready::Ticket;
use super::sequence::Sequence;
use super::timetable::Visit;
use super::{Engine, Host, Inside, Settings, WallClock, runner};
use crate::sync::{AtomicBool, Mutex, Ordering, Padded};
use crate::time::{Clock, Now};
use crate::wheel::Key;

pub(crate) struct Hub {
    pub(crate) host: Host,
    pub(super) wall_clock: WallClock,
    pub(crate) events: Events,
    /// The zone of cron expressions that name none.
    #[cfg(feature = "cron")]
    pub(crate) time_zone: jiff::tz::TimeZone,
    /// Written under the dispatch lock. Each job is told afterwards, under its own.
    pub(super) paused: AtomicBool,
    pub(super) dispatch: Padded<Mutex<Dispatch>>,
    pub(super) sequence: Sequence,
    /// For new runners. Weak, because the engine owns the shards and they own the hub.
    engine: Weak<Engine>,
}

/// What a change to a shard means for the driver and the runners.
#[derive(Default)]
pub(super) struct Notice {
    pub(super) ticket: Option<Ticket>,
    /// A wheel needs a visit sooner than it did.
    pub(super) visit: Option<Visit>,
    pub(super) poke: bool,
    /// The caller is a runner between two tasks.
    pub(super) from_runner: bool,
}

impl Hub {
    pub(super) fn new(settings: Settings, engine: Weak<Engine>) -> Hub {
        let dispatch = Dispatch::new(settings.limit, settings.host.workers);
        Hub {
            host: settings.host,
            wall_clock: settings.wall_clock,
            events: Events::default(),
            #[cfg(feature = "cron")]
            time_zone: settings.time_zone,
            paused: AtomicBool::new(false),
            dispatch: Padded(Mutex::new(dispatch)),
            sequence: Sequence::default(),
            engine,
        }
    }

    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.sequence.take(1).start
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Relaxed)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn limit(&self) -> usize {
        self.dispatch.0.lock().limit
    }

    pub(crate) fn now(&self) -> Now {
        self.now_if(true)
    }

    /// The time, with an offset that means nothing unless `wall_clock_too` is set.
    #[inline]
    pub(crate) fn now_if(&self, wall_clock_too: bool) -> Now {
        // In this order, a step between the two reads never gives a time that was not shown.
        let steady = self.host.now();
        let offset = if wall_clock_too {
            self.wall_clock.read().offset
        } else {
            0
        };
        Now { steady, offset }
    }

    #[inline]
    pub(super) fn announce(&self, notice: Notice) {
        if notice.ticket.is_some() || notice.visit.is_some() || notice.poke {
            self.deliver(notice);
        }
    }

    fn deliver(&self, notice: Notice) {
        let visit = notice.visit.map(|visit| self.on_steady_clock(visit));
        let woke_task = self.call_and_yield(|dispatch, calls| {
            visit.inspect(|&key| dispatch.announce(key, calls));
            notice
                .ticket
                .inspect(|&ticket| dispatch.push(ticket, calls));
            if notice.poke {
                dispatch.poke(calls);
            }
        });
        if woke_task && !notice.from_runner {
            self.host.share_last_woken();
        }
    }

    fn on_steady_clock(&self, visit: Visit) -> Key {
        if visit.clock == Clock::Steady {
            return visit.key;
        }
        let now = self.now();
        let check = self.wall_clock.next_check(&self.host, now.steady);
        visit.on_steady_clock(now).min(Key::new(check, 0))
    }

    /// Has the driver take a turn.
    pub(super) fn poke(&self) {
        self.call(Dispatch::poke);
    }

    /// Changes the dispatch for a caller that may go on to hold its thread for long.
    #[inline]
    pub(super) fn call(&self, change: impl FnOnce(&mut Dispatch, &mut Calls)) {
        if self.call_and_yield(change) {
            self.host.share_last_woken();
        }
    }

    /// Changes the dispatch for a caller that is about to yield. Returns whether that woke a task
    /// that must not wait for the caller.
    #[inline]
    pub(super) fn call_and_yield(&self, change: impl FnOnce(&mut Dispatch, &mut Calls)) -> bool {
        let mut calls = Calls::default();
        change(&mut self.dispatch.0.lock(), &mut calls);
        self.make(calls)
    }

    #[inline]
    pub(super) fn make(&self, calls: Calls) -> bool {
        // A job that spawns another must not hold it back. To any other task, Tokio's rules apply.
        let from_job = calls.runner.is_some() && Inside::current().is_some();
        calls
            .runner
            .into_iter()
            .for_each(|runner| self.summon(runner));
        calls.driver.map(std::task::Waker::wake).is_some() || from_job
    }

    pub(super) fn summon(&self, summons: Summons) {
        match summons {
            Summons::Resting(runner) => runner.wake(),
            // With the engine gone, every ticket is stale.
            Summons::New => {
                if let Some(engine) = self.engine.upgrade() {
                    self.host.spawn(runner::run(engine));
                }
            }
        }
    }
}
