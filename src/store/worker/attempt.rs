//! One claim's run on the scheduler, which never outlasts its lease.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use tokio::time::{Instant, sleep_until};

use super::handler::{Call, Kept};
use crate::job::AttemptResult;
use crate::sync::Mutex;
use crate::{JobOutput, Outcome, Run};

/// What the worker and the running job share.
#[derive(Clone)]
pub(super) struct Attempt(Arc<Mutex<State>>);

struct State {
    stage: Stage,
    /// From then on another worker may have the job.
    good_until: Instant,
    /// Set if the handler has succeeded.
    value: Option<Kept>,
    /// The handler was dropped because `good_until` had come.
    has_lapsed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    /// It will never start.
    Withdrawn,
    Started(Instant),
    Ended {
        started: Instant,
        ended: Instant,
    },
}

/// Notes the end however it comes: by a return, a panic, a timeout or an abort.
struct EndGuard<'a>(&'a Attempt, Instant);

impl Drop for EndGuard<'_> {
    fn drop(&mut self) {
        let (started, ended) = (self.1, Instant::now());
        self.0.0.lock().stage = Stage::Ended { started, ended };
    }
}

impl Attempt {
    pub(super) fn new(good_until: Instant) -> Attempt {
        Attempt(Arc::new(Mutex::new(State {
            stage: Stage::Waiting,
            good_until,
            value: None,
            has_lapsed: false,
        })))
    }

    pub(super) fn stage(&self) -> Stage {
        self.0.lock().stage
    }

    pub(super) fn good_until(&self) -> Instant {
        self.0.lock().good_until
    }

    pub(super) fn extend(&self, good_until: Instant) {
        self.0.lock().good_until = good_until;
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.0.lock().has_lapsed
    }

    pub(super) fn take_value(&self) -> Option<Kept> {
        self.0.lock().value.take()
    }

    /// Keeps the handler from being called. `false` if it is too late for that.
    pub(super) fn withdraw(&self) -> bool {
        self.leave_waiting(Stage::Withdrawn)
    }

    fn leave_waiting(&self, stage: Stage) -> bool {
        let mut state = self.0.lock();
        let was_waiting = state.stage == Stage::Waiting;
        if was_waiting {
            state.stage = stage;
        }
        was_waiting
    }

    pub(super) async fn run(self, call: Call, run: Run) -> AttemptResult {
        let started = Instant::now();
        if started >= self.good_until() || !self.leave_waiting(Stage::Started(started)) {
            return Outcome::Aborted.into();
        }
        let _guard = EndGuard(&self, started);
        let mut handler = call(run);
        let mut lease = pin!(sleep_until(self.good_until()));
        let result = poll_fn(|cx| {
            loop {
                // Before each step, so that a process that wakes from a freeze takes none.
                let good_until = self.good_until();
                if Instant::now() >= good_until {
                    return Poll::Ready(None);
                }
                if let Poll::Ready(result) = handler.as_mut().poll(cx) {
                    return Poll::Ready(Some(result));
                }
                if lease.deadline() != good_until {
                    lease.as_mut().reset(good_until);
                }
                ready!(lease.as_mut().poll(cx));
            }
        });
        match result.await {
            Some(result) => outcome_of(result.map(|value| self.0.lock().value = Some(value))),
            None => {
                tracing::warn!("stopping a stored run, whose lease could not be renewed");
                self.0.lock().has_lapsed = true;
                Outcome::Aborted.into()
            }
        }
    }
}

fn outcome_of(output: impl JobOutput) -> AttemptResult {
    output.into_result()
}
