//! What the driver is doing, and what it wants to be woken for.

use super::ticket::Ticket;
use crate::time::Time;
use crate::wheel::Key;

pub(super) struct DriverState {
    /// How many turns it has begun.
    pub(super) turn: u64,
    /// It is in a turn, at whose end it looks at everything here.
    pub(super) in_turn: bool,
    /// It has been woken since it last ran, or since this turn began.
    pub(super) is_woken: bool,
    /// That was for a turn, and not only for a look at the runners.
    pub(super) needs_turn: bool,
    /// When it will take its next turn in any case.
    pub(super) planned: Time,
    /// The earliest visit that a shard has asked for since the turn began.
    pub(super) announced: Key,
    /// It waits until no more than this many tasks are running.
    pub(super) awaits_running: Option<usize>,
    /// Tickets that were withdrawn during the turn, and that the driver may be holding.
    pub(super) withdrawn: Vec<Ticket>,
    pub(super) has_ended: bool,
}

impl DriverState {
    /// It starts in a turn, since there is no need to wake a task that has just been spawned.
    pub(super) const NEW: DriverState = DriverState {
        turn: 0,
        in_turn: true,
        is_woken: false,
        needs_turn: false,
        planned: Time::NEVER,
        announced: Key::MAX,
        awaits_running: None,
        withdrawn: Vec::new(),
        has_ended: false,
    };

    /// Returns whether its task must be woken.
    pub(super) fn wake(&mut self) -> bool {
        !std::mem::replace(&mut self.is_woken, true) && !self.in_turn
    }

    /// Whether it would sleep past `time`.
    pub(super) fn would_miss(&self, time: Time) -> bool {
        !self.in_turn && time < self.planned
    }
}
