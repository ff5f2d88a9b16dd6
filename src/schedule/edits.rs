//! What each edit does to a run in each state. Jobs in memory and stored jobs both ask here, and
//! docs/failures.md shows the same table to users.
//!
//! An edit that is not listed, such as a pause or a new recurring schedule, leaves runs alone.
//! What it does to slots is up to the `Plan`.

#![cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    allow(
        dead_code,
        reason = "a job in memory knows that it is idle by having no run"
    )
)]

/// The state of a job's latest run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunState {
    /// There is none, or it has succeeded.
    Idle,
    /// It is due, and its first attempt waits for a permit.
    Queued,
    Running,
    /// It waits for a retry, for the end of a snooze, or for the next worker.
    Waiting,
    /// It has failed or was aborted, and can be made again.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    RunNow {
        is_one_shot: bool,
    },
    Retry,
    Abort,
    /// A cancel or a remove.
    Cancel,
    /// A one-shot is given another time.
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Nothing,
    /// One extra run follows, with a key of its own.
    AddRun,
    /// The wait for the next attempt is over.
    StartNow,
    /// The run is made again, with fresh attempts.
    Reopen,
    /// The run ends here, and starts nothing more.
    End,
    /// The attempt goes on, but no other follows it.
    LastAttempt,
    /// The attempt is dropped, and no other follows it.
    Interrupt,
}

impl Edit {
    /// The match has no catch-all, so that a new edit or state must be given every answer.
    pub(crate) fn effect(self, state: RunState) -> Effect {
        use RunState::{Failed, Idle, Queued, Running, Waiting};
        match (self, state) {
            // An extra run beside one that is still owed would do the same work twice.
            (Edit::RunNow { .. } | Edit::Retry, Waiting) => Effect::StartNow,
            (Edit::RunNow { is_one_shot: true } | Edit::Retry, Failed) => Effect::Reopen,
            (Edit::RunNow { .. }, Idle | Queued | Running | Failed) => Effect::AddRun,
            (Edit::Retry, Idle | Queued | Running) => Effect::Nothing,

            (Edit::Abort, Running) => Effect::Interrupt,
            (Edit::Abort, Waiting) => Effect::End,
            (Edit::Abort, Idle | Queued | Failed) => Effect::Nothing,

            (Edit::Cancel | Edit::Move, Running) => Effect::LastAttempt,
            (Edit::Cancel | Edit::Move, Queued | Waiting | Failed) => Effect::End,
            (Edit::Cancel | Edit::Move, Idle) => Effect::Nothing,
        }
    }
}
