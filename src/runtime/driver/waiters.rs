//! Callers who wait for the scheduler to fall quiet.

use tokio::sync::oneshot;

use crate::runtime::current::TaskId;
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

pub(crate) struct Waiter {
    pub(crate) goal: Goal,
    /// The job that waits, if a job does.
    pub(crate) task: Option<TaskId>,
    pub(crate) deadline: Time,
    /// Whether the goal was reached in time.
    pub(crate) reply: oneshot::Sender<bool>,
}

/// What is left to do at the end of a turn.
#[derive(Clone, Copy)]
pub(super) struct Remaining {
    pub(super) running: usize,
    pub(super) has_free_permit: bool,
    pub(super) any_due: bool,
    pub(super) any_later: bool,
}

impl Remaining {
    /// Whether `goal` is reached but for `excused` running tasks.
    pub(super) fn meets(self, goal: Goal, excused: usize) -> bool {
        let is_unmet = match goal {
            Goal::Stopped => false,
            Goal::Idle => self.any_due,
            Goal::Drained => self.any_due || self.any_later,
        };
        // If the excused hold every permit, nothing else can run until they return.
        self.running <= excused && !(is_unmet && self.has_free_permit)
    }
}

#[derive(Default)]
pub(super) struct Waiters(Vec<Waiter>);

impl Waiters {
    /// Takes over `new`, and forgets those who have stopped waiting.
    pub(super) fn update(&mut self, new: &mut Vec<Waiter>) {
        self.0.append(new);
        self.0.retain(|waiter| !waiter.reply.is_closed());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The running tasks that wait here. They wait neither for themselves nor for each other.
    pub(super) fn excused(&self) -> usize {
        let mut tasks = Vec::from_iter(self.0.iter().filter_map(|waiter| waiter.task));
        tasks.sort_unstable();
        tasks.dedup();
        tasks.len()
    }

    pub(super) fn next_deadline(&self) -> Time {
        let deadlines = self.0.iter().map(|waiter| waiter.deadline);
        deadlines.min().unwrap_or(Time::NEVER)
    }

    /// Answers those whose goal is reached or whose time is up.
    pub(super) fn answer(&mut self, remaining: Remaining, now: Time) {
        let excused = self.excused();
        let is_met =
            |waiter: &Waiter| remaining.meets(waiter.goal, waiter.task.map_or(0, |_| excused));
        let is_answered = |waiter: &mut Waiter| is_met(waiter) || waiter.deadline <= now;
        for waiter in self.0.extract_if(.., is_answered) {
            let is_met = is_met(&waiter);
            // It fails only if the caller has stopped waiting.
            shield(|| _ = waiter.reply.send(is_met));
        }
    }
}
