//! One attempt at a run, as a task for the engine: its timeout, and how it reports its end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::context::{RunId, RunSource};
use super::output::{AttemptResult, Sealed};
use crate::observe::{Label, Outcome};
use crate::runtime::{BoxedTask, Task, Timer};
use crate::time::Time;

/// Whose attempt it is.
pub(super) trait AttemptOwner: RunSource + 'static {
    /// An abort has reached the attempt.
    fn on_abort(&self, _run: &RunId) {}

    /// Called once, with no lock held, after the user's future has been dropped.
    fn on_end(self: &Arc<Self>, run: &RunId, result: AttemptResult);
}

/// An attempt that has its permit.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub(super) run: RunId,
    pub(super) times_out: Time,
}

pin_project! {
    #[project = StageProjection]
    #[project_replace = OldStage]
    enum Stage<Make, Fut> {
        // The future is made in the first poll, inside the span and with panics contained.
        New { make: Make },
        Running { #[pin] future: Fut },
        // With more to say than its outcome. An abort that overrules it drops this.
        Returned { result: AttemptResult },
        Dropped,
    }
}

pin_project! {
    struct Attempt<Owner, Make, Fut> {
        owner: Arc<Owner>,
        start: Start,
        // Set only once the future has returned `Pending`.
        timer: Timer,
        is_blocking: bool,
        has_timed_out: bool,
        #[pin]
        stage: Stage<Make, Fut>,
    }
}

/// `is_blocking` says that dropping the future would not stop the work.
pub(super) fn task<Owner, Make, Fut>(
    owner: Arc<Owner>,
    start: Start,
    is_blocking: bool,
    make: Make,
) -> BoxedTask
where
    Owner: AttemptOwner,
    Make: FnOnce(&Arc<Owner>, RunId) -> Fut + Send + 'static,
    Fut: Future<Output: Sealed> + Send + 'static,
{
    Box::pin(Attempt {
        owner,
        start,
        timer: Timer::default(),
        is_blocking,
        has_timed_out: false,
        stage: Stage::New { make },
    })
}

impl<Owner, Make, Fut> Task for Attempt<Owner, Make, Fut>
where
    Owner: AttemptOwner,
    Make: FnOnce(&Arc<Owner>, RunId) -> Fut + Send,
    Fut: Future<Output: Sealed> + Send,
{
    fn label(&self) -> Label<'_> {
        Label {
            run: self.start.run.number,
            attempt: self.start.run.attempts.number(),
            ..self.owner.label()
        }
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let mut this = self.project();
        if matches!(*this.stage, Stage::New { .. })
            && let OldStage::New { make } = this.stage.as_mut().project_replace(Stage::Dropped)
        {
            let future = make(this.owner, this.start.run);
            this.stage.set(Stage::Running { future });
        }
        let StageProjection::Running { future } = this.stage.as_mut().project() else {
            unreachable!("polled after its end");
        };
        let result = match future.poll(cx) {
            Poll::Ready(_) if *this.has_timed_out => Outcome::TimedOut.into(),
            Poll::Ready(output) => output.into_result(),
            Poll::Pending if this.start.times_out == Time::NEVER || *this.has_timed_out => {
                return Poll::Pending;
            }
            Poll::Pending => {
                ready!(this.timer.poll_until(this.start.times_out, cx));
                if *this.is_blocking {
                    *this.has_timed_out = true;
                    tracing::warn!(
                        "a blocking job is past its timeout, and keeps its permit until it returns"
                    );
                    return Poll::Pending;
                }
                Outcome::TimedOut.into()
            }
        };
        if matches!(result.outcome, Outcome::Succeeded) {
            this.stage.set(Stage::Dropped);
            return Poll::Ready(Outcome::Succeeded);
        }
        let outcome = result.outcome.clone();
        this.stage.set(Stage::Returned { result });
        Poll::Ready(outcome)
    }

    fn interrupt(&self) -> bool {
        self.owner.on_abort(&self.start.run);
        !self.is_blocking
    }

    fn discard(self: Pin<&mut Self>) {
        self.project().stage.set(Stage::Dropped);
    }

    fn end(&self, outcome: &Outcome) {
        let result = match &self.stage {
            Stage::Returned { result } => result.clone(),
            _ => outcome.clone().into(),
        };
        self.owner.on_end(&self.start.run, result);
    }
}
