//! Callers who wait for the scheduler to fall quiet.

use tokio::sync::oneshot;

use super::TaskId;
use crate::time::Time;
use crate::unwind::shield;

/// What a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Nothing is running, in a scheduler that starts nothing more.
    Stopped,
    /// Nothing is due or queued either.
    Idle,
    /// Nothing is waiting either.
    Drained,
}

pub(super) struct Waiter {
    pub(super) goal: Goal,
    /// The task that waits, if a task does.
    pub(super) inside: Option<TaskId>,
    pub(super) deadline: Time,
    /// Whether the goal was reached in time.
    pub(super) reply: oneshot::Sender<bool>,
}

/// What the driver saw at the end of a turn.
#[derive(Clone, Copy)]
pub(super) struct Census {
    pub(super) running: usize,
    pub(super) limit: usize,
    pub(super) any_due: bool,
    pub(super) any_left: bool,
}

impl Census {
    /// Whether `goal` is reached but for `excused` running tasks.
    pub(super) fn meets(self, goal: Goal, excused: usize) -> bool {
        let is_unmet = match goal {
            Goal::Stopped => false,
            Goal::Idle => self.any_due,
            Goal::Drained => self.any_due || self.any_left,
        };
        // If the excused hold every permit, nothing else can run until they return.
        self.running <= excused && (!is_unmet || excused >= self.limit)
    }
}

#[derive(Default)]
pub(super) struct Waiters(pub(super) Vec<Waiter>);

impl Waiters {
    /// The running tasks that wait here. They wait neither for themselves nor for each other.
    pub(super) fn excused(&self) -> usize {
        let mut tasks = Vec::from_iter(self.0.iter().filter_map(|waiter| waiter.inside));
        tasks.sort_unstable();
        tasks.dedup();
        tasks.len()
    }

    pub(super) fn next_deadline(&self) -> Time {
        let deadlines = self.0.iter().map(|waiter| waiter.deadline);
        deadlines.min().unwrap_or(Time::NEVER)
    }

    pub(super) fn forget_departed(&mut self) {
        self.0.retain(|waiter| !waiter.reply.is_closed());
    }

    /// Answers those whose goal is reached or whose time is up.
    pub(super) fn answer(&mut self, census: Census, now: Time) {
        let excused = self.excused();
        let is_met =
            |waiter: &Waiter| census.meets(waiter.goal, waiter.inside.map_or(0, |_| excused));
        for waiter in self
            .0
            .extract_if(.., |waiter| is_met(waiter) || waiter.deadline <= now)
        {
            let is_met = is_met(&waiter);
            // It fails only if the caller has stopped waiting.
            shield(|| _ = waiter.reply.send(is_met));
        }
    }
}
