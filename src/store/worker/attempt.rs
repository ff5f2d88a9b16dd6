//! One claim's attempt on the scheduler, which never outlasts its lease.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use tokio::time::Instant;

use super::clock::Moment;
use super::handler::{Call, Kept};
use super::{INSIDE, Setup};
use crate::job::AttemptResult;
use crate::sync::Mutex;
use crate::unwind::drop_contained;
use crate::{JobOutput, Outcome, Run};

/// A handler with its arguments, whose destructor may panic.
pub(super) struct Bound(Option<Call>);

impl Bound {
    pub(super) fn new(call: Call) -> Bound {
        Bound(Some(call))
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        drop_contained(self.0.take());
    }
}

/// What the worker and the running job share.
#[derive(Clone)]
pub(super) struct Attempt(Arc<Mutex<State>>);

struct State {
    /// From then on another worker may have the job.
    good_until: Moment,
    /// The end of the window that its group's rate allows.
    last_start: Option<Instant>,
    started: Option<Instant>,
    /// Set if the handler has succeeded.
    value: Option<Kept>,
    /// `good_until` has come. No renewal undoes that.
    has_lapsed: bool,
}

impl State {
    fn check_lease(&mut self, now: Moment) -> bool {
        self.has_lapsed |= now.has_reached(self.good_until);
        !self.has_lapsed
    }
}

impl Attempt {
    pub(super) fn new(good_until: Moment, last_start: Option<Instant>) -> Attempt {
        Attempt(Arc::new(Mutex::new(State {
            good_until,
            last_start,
            started: None,
            value: None,
            has_lapsed: false,
        })))
    }

    /// When the handler was called, if it was.
    pub(super) fn started(&self) -> Option<Instant> {
        self.0.lock().started
    }

    pub(super) fn good_until(&self) -> Moment {
        self.0.lock().good_until
    }

    /// Whether the lease is still good.
    pub(super) fn check_lease(&self, now: Moment) -> bool {
        self.0.lock().check_lease(now)
    }

    pub(super) fn extend(&self, good_until: Moment, now: Moment) {
        let mut state = self.0.lock();
        if state.check_lease(now) {
            state.good_until = good_until;
        }
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.0.lock().has_lapsed
    }

    pub(super) fn take_value(&self) -> Option<Kept> {
        self.0.lock().value.take()
    }

    /// Notes the start, unless it is too late for one.
    fn start(&self, now: Moment) -> bool {
        let mut state = self.0.lock();
        let may_start =
            state.check_lease(now) && state.last_start.is_none_or(|last| now.steady <= last);
        state.started = may_start.then_some(now.steady);
        may_start
    }

    pub(super) fn run(
        self,
        mut bound: Bound,
        run: Run,
        setup: Arc<Setup>,
    ) -> impl Future<Output = AttemptResult> {
        INSIDE.scope(setup.id, async move {
            let now = || Moment::now(&setup.database);
            let Some(call) = bound.0.take_if(|_| self.start(now())) else {
                return Outcome::Aborted.into();
            };
            setup.starts.fetch_add(1, Relaxed);
            let mut handler = call(run.clone());
            let mut is_first = true;
            let result = poll_fn(|cx| {
                // Before each step, so that a process that wakes from a freeze takes none. The
                // driver aborts a handler that is not woken.
                match std::mem::take(&mut is_first) || self.check_lease(now()) {
                    true => handler.as_mut().poll(cx).map(Some),
                    false => Poll::Ready(None),
                }
            });
            let Some(result) = result.await else {
                return Outcome::Aborted.into();
            };
            let result = result_of(result.map(|value| self.0.lock().value = Some(value)));
            match run.is_stopping() && setup.is_stopping() {
                true => result.during_shutdown(),
                false => result,
            }
        })
    }
}

fn result_of(output: impl JobOutput) -> AttemptResult {
    output.into_result()
}
