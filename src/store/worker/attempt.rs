//! One claim's attempt on the scheduler, which is polled only while the worker's lease is good.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::claims::{Claimed, End};
use super::handler::{Call, Kept, storable};
use super::lease::{Lease, Moment};
use super::{Context, INSIDE};
use crate::job::{AttemptHandle, AttemptInfo, AttemptResult, Reservation};
use crate::schedule::Exit;
use crate::store::micros::Micros;
use crate::store::model::Ending;
use crate::sync::Mutex;
use crate::unwind::drop_contained;
use crate::{JobOutput, Outcome, Run};

/// An attempt that ends this soon after it was spawned shows that more can be claimed ahead.
const PROMPT: Duration = Duration::from_millis(100);

pub(super) const MISSED_WINDOW: &str =
    "they miss the starts that their group's rate allows, as the database is too slow or far away";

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

/// A claim that is ready for the scheduler.
pub(super) struct Runnable {
    pub(super) context: Arc<Context>,
    pub(super) lease: Arc<Lease>,
    pub(super) claimed: Box<Claimed>,
    pub(super) info: AttemptInfo,
    pub(super) bound: Bound,
    /// The end of the window that its group's rate allows, if it has one.
    pub(super) last_start: Option<Instant>,
    /// A permit that is being held for it.
    pub(super) reservation: Option<Reservation>,
}

/// What the attempt's future leaves for the report of its end, which comes even if it is dropped.
struct Report {
    context: Arc<Context>,
    lease: Arc<Lease>,
    spawned: Instant,
    started: Mutex<Option<(Instant, Option<Kept>)>>,
}

impl Runnable {
    pub(super) fn spawn(mut self) -> AttemptHandle {
        // The reserved permit goes to whichever job is first in the queue, so this one has to be.
        if self.reservation.is_some() {
            self.info.priority = i16::MAX;
        }
        let report = Arc::new(Report {
            context: self.context,
            lease: self.lease,
            spawned: Instant::now(),
            started: Mutex::new(None),
        });
        let (for_start, for_end) = (Arc::clone(&report), Arc::clone(&report));
        let (bound, claimed, last_start) = (self.bound, self.claimed, self.last_start);
        let start =
            move |run| INSIDE.scope(for_start.context.id, for_start.run(bound, run, last_start));
        let on_end = move |result| for_end.end(claimed, result);
        let scheduler = &report.context.setup.scheduler;
        let handle = scheduler.spawn_attempt(self.info, start, on_end);
        drop(self.reservation);
        handle
    }
}

impl Report {
    async fn run(
        self: Arc<Self>,
        mut bound: Bound,
        run: Run,
        last_start: Option<Instant>,
    ) -> AttemptResult {
        let (context, database) = (&self.context, self.context.database());
        let now = Moment::now(database);
        // If it is too late, the claim is handed back as if it had never had its permit.
        if last_start.is_some_and(|last| now.steady > last) {
            context.monitor.on_late_claim(self.spawned, MISSED_WINDOW);
            return Outcome::Aborted.into();
        }
        let Some(call) = bound.0.take_if(|_| self.lease.is_good(now)) else {
            return Outcome::Aborted.into();
        };
        *self.started.lock() = Some((now.steady, None));
        context.claims.on_wait_over();
        context.monitor.on_start();

        let (mut handler, mut is_first) = (call(run.clone()), true);
        let output = loop {
            // The lease is checked before each step, so that a process that wakes from a freeze
            // takes none. The heartbeat aborts a handler that is not woken.
            let until_in_doubt = poll_fn(|cx| {
                match std::mem::take(&mut is_first) || self.lease.is_good(Moment::now(database)) {
                    true => handler.as_mut().poll(cx).map(Some),
                    false => Poll::Ready(None),
                }
            });
            match until_in_doubt.await {
                Some(output) => break output,
                // Boxed, or this rare wait would make every attempt's future larger.
                None if Box::pin(self.lease.confirm(database)).await => {}
                None => return Outcome::Aborted.into(),
            }
        };
        let keep = |value| *self.started.lock() = Some((now.steady, Some(value)));
        let result = result_of(output.map(keep));
        match run.is_stopping() && context.is_stopping() {
            true => result.during_shutdown(),
            false => result,
        }
    }

    /// The scheduler is done with the attempt. `result` is `None` if it never had a permit.
    fn end(&self, claimed: Box<Claimed>, result: Option<AttemptResult>) {
        let claims = &self.context.claims;
        let Some(((started, value), result)) = self.started.lock().take().zip(result) else {
            claims.on_wait_over();
            return claims.on_end(claimed, End::Unstarted, false);
        };
        let exit = match result.outcome == Outcome::Aborted && self.lease.is_lost() {
            true => Exit::Crashed,
            false => result.exit(),
        };
        let (ended, now) = (Instant::now(), self.context.database().now());
        // A new estimate of the server's clock must not put the attempt before its claim.
        let times = [now.before(ended - started), now].map(|time| time.max(claimed.claim.at));
        let end = End::Attempted(ending(result.outcome, value, times), exit);
        claims.on_end(claimed, end, ended <= self.spawned + PROMPT);
    }
}

/// The attempt as its job's history will have it. `value` is set if the handler has succeeded.
fn ending(outcome: Outcome, value: Option<Kept>, [started_at, ended_at]: [Micros; 2]) -> Ending {
    let outcome = match outcome {
        Outcome::Failed(error) => Outcome::Failed(storable(&error).into()),
        Outcome::Panicked(panic) => Outcome::Panicked(storable(&panic).into()),
        outcome => outcome,
    };
    let (value, note) = match (&outcome, value) {
        (Outcome::Succeeded, Some(Ok(json))) => (Some(json), None),
        (Outcome::Succeeded, Some(Err(why))) => (None, Some(storable(&why))),
        (Outcome::TimedOut, _) => (None, Some("it timed out".to_owned())),
        _ => (None, None),
    };
    Ending {
        started_at,
        ended_at,
        outcome,
        note,
        value,
    }
}

fn result_of(output: impl JobOutput) -> AttemptResult {
    output.into_result()
}
