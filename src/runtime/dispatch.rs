//! Who takes the next due task, and when the driver must wake.
//!
//! A *runner* is a Tokio task that holds a permit and runs due tasks one after another, which is
//! far cheaper than a Tokio task for each. A runner is *looking* unless its task has returned
//! `Pending`. While a task may start, two things hold:
//!
//! 1. Some runner is looking, or the driver is about to summon one.
//! 2. If that runner could be held up by another task, and other workers could help, the driver
//!    is *supervising*: it comes back shortly, and summons more runners if the queue is slow.
//!
//! All of this is under one lock, so whoever must be woken is returned as `Calls`.

use std::sync::Arc;
use std::task::Waker;

use tokio::sync::Semaphore;

use super::ready::{ReadyQueue, Ticket};
use super::signal::{Order, Signal};
use crate::time::Time;
use crate::wheel::Key;

/// The queue may hold this many tickets of stopped tasks, plus one for each live one.
pub(super) const STALE_ALLOWANCE: usize = 1024;

pub(super) struct Dispatch {
    permits: Semaphore,
    pub(super) limit: usize,
    pub(super) ready: ReadyQueue,
    /// Only tickets due before this may start. Something that is due from then on may still be in
    /// a wheel, and would be overtaken.
    pub(super) gate: Key,
    pub(super) paused: bool,
    /// Runners that are looking, or summoned and on their way.
    pub(super) looking: usize,
    pub(super) resting: Vec<Arc<Signal>>,
    /// Whether more work is near enough for a spare runner to wait for it.
    pub(super) keeps_runners: bool,
    /// Tickets taken since the driver last looked.
    pub(super) taken: u64,
    /// A task has held its thread, so others probably will.
    pub(super) saw_hog: bool,
    has_other_workers: bool,
    pub(super) bell: Bell,
}

/// What the driver is doing, and what it wants to be woken for.
pub(super) struct Bell {
    /// In the midst of a turn, at whose end it looks at everything here.
    in_turn: bool,
    /// `None` if it has been woken.
    waker: Option<Waker>,
    /// How many turns it has begun.
    turns: u64,
    /// When its timer fires.
    planned: Time,
    /// The earliest visit announced since the turn began.
    pub(super) announced: Key,
    /// It was wanted since the turn began.
    pub(super) poked: bool,
    pub(super) supervising: bool,
    /// It waits for no more than this many runners to be busy.
    awaits_calm: Option<usize>,
    /// It sweeps a queue that grows to this length.
    pub(super) sweeps_at: usize,
}

impl Bell {
    pub(super) fn begin_turn(&mut self) {
        self.turns += 1;
        (self.in_turn, self.poked, self.announced) = (true, false, Key::MAX);
    }

    /// Whether it has been woken and has not run yet. True once for each turn and seat.
    #[inline]
    pub(super) fn is_newly_called(&self, seat: &mut Seat) -> bool {
        self.waker.is_none()
            && !self.in_turn
            && std::mem::replace(&mut seat.shared_turn, self.turns) != self.turns
    }

    pub(super) fn end_turn(&mut self, waker: &Waker, planned: Time, awaits_calm: Option<usize>) {
        self.waker.get_or_insert_with(|| waker.clone());
        (self.in_turn, self.planned, self.awaits_calm) = (false, planned, awaits_calm);
    }
}

/// A runner's part in the counts.
pub(super) struct Seat {
    pub(super) looking: bool,
    pub(super) has_permit: bool,
    /// The last turn after which it has seen the driver called.
    pub(super) shared_turn: u64,
}

pub(super) enum Summons {
    Resting(Arc<Signal>),
    New,
}

/// Who must be woken once the lock is released.
#[derive(Default)]
#[must_use]
pub(super) struct Calls {
    pub(super) driver: Option<Waker>,
    pub(super) runner: Option<Summons>,
}

impl Dispatch {
    pub(super) fn new(limit: usize, workers: usize) -> Dispatch {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Dispatch {
            permits: Semaphore::new(limit),
            limit,
            ready: ReadyQueue::default(),
            gate: Key::MAX,
            paused: false,
            looking: 0,
            resting: Vec::new(),
            keeps_runners: false,
            taken: 0,
            saw_hog: false,
            has_other_workers: workers > 1,
            bell: Bell {
                in_turn: false,
                waker: None,
                turns: 0,
                planned: Time::NEVER,
                announced: Key::MAX,
                poked: false,
                supervising: false,
                awaits_calm: None,
                sweeps_at: STALE_ALLOWANCE,
            },
        }
    }

    pub(super) fn free_permits(&self) -> usize {
        self.permits.available_permits()
    }

    /// Runners that hold a permit.
    pub(super) fn busy(&self) -> usize {
        self.limit - self.free_permits()
    }

    /// Whether a ticket is waiting for a runner and not for the end of a pause.
    pub(super) fn has_work(&self) -> bool {
        !self.paused && self.ready.len() > 0
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        let first = self.ready.peek().filter(|_| !self.paused);
        first.is_some_and(|first| first.key < self.gate)
    }

    /// Has the driver take a turn.
    pub(super) fn poke(&mut self, calls: &mut Calls) {
        self.bell.poked = true;
        if !self.bell.in_turn && self.bell.waker.is_some() {
            calls.driver = self.bell.waker.take();
        }
    }

    /// A wheel needs a visit at the time in `key`.
    pub(super) fn announce(&mut self, key: Key, calls: &mut Calls) {
        self.gate = self.gate.min(key);
        self.bell.announced = self.bell.announced.min(key);
        if key.deadline() < self.bell.planned && !self.bell.in_turn {
            self.poke(calls);
        }
    }

    #[inline]
    pub(super) fn push(&mut self, ticket: Ticket, calls: &mut Calls) {
        self.ready.push(ticket);
        if self.ready.len() >= self.bell.sweeps_at && !self.bell.in_turn {
            self.poke(calls);
        }
        self.serve(calls);
    }

    /// Restores the two rules at the top of this file.
    #[inline]
    pub(super) fn serve(&mut self, calls: &mut Calls) {
        if self.bell.in_turn || !self.has_work() {
            return;
        }
        if !self.is_open() {
            return self.poke(calls);
        }
        if self.free_permits() == 0 {
            return;
        }
        let alone = self.looking == 0 && self.ready.len() == 1;
        if self.looking == 0 {
            calls.runner = Some(self.summon());
        }
        if self.has_other_workers && !alone && !self.bell.supervising {
            self.poke(calls);
        }
    }

    pub(super) fn summon(&mut self) -> Summons {
        self.looking += 1;
        self.resting.pop().map_or(Summons::New, |runner| {
            runner.set(Order::Work);
            Summons::Resting(runner)
        })
    }

    /// Gives a runner the next ticket, and a permit if it has none.
    #[inline]
    pub(super) fn take(&mut self, seat: &mut Seat) -> Option<Ticket> {
        if !self.is_open() {
            return None;
        }
        if !seat.has_permit {
            self.permits.try_acquire().ok()?.forget();
            seat.has_permit = true;
        }
        self.looking += usize::from(!std::mem::replace(&mut seat.looking, true));
        self.taken += 1;
        self.ready.pop()
    }

    /// A runner stops looking, and keeps its permit.
    pub(super) fn look_away(&mut self, seat: &mut Seat, calls: &mut Calls) {
        self.looking -= usize::from(std::mem::take(&mut seat.looking));
        self.serve(calls);
    }

    /// A runner stops looking, and gives its permit back.
    pub(super) fn stand_down(&mut self, seat: &mut Seat, calls: &mut Calls) {
        if std::mem::take(&mut seat.has_permit) {
            self.permits.add_permits(1);
        }
        self.look_away(seat, calls);
        self.ready.shrink();
        if self
            .bell
            .awaits_calm
            .is_some_and(|calm| self.busy() <= calm)
        {
            self.poke(calls);
        }
    }

    /// Picks the resting runners beyond the first `kept` to end. The caller wakes them.
    pub(super) fn dismiss(&mut self, kept: usize) -> Vec<Arc<Signal>> {
        let dismissed = self.resting.split_off(kept);
        dismissed.iter().for_each(|runner| runner.set(Order::Leave));
        self.resting.shrink_to(2 * kept);
        dismissed
    }
}
