//! What the engine runs and rings.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::Outcome;
use crate::time::{Now, Time};
use crate::wheel::Id;

pub(crate) type BoxedTask = Pin<Box<dyn Task>>;

/// Work that runs once. A runner calls `begin`, `poll` until it is ready or else `discard`, and
/// then `end`.
pub(crate) trait Task: Send {
    /// The task has a permit. `false` declines it, and nothing else follows.
    fn begin(self: Pin<&mut Self>) -> bool {
        true
    }

    fn label(&self) -> Label<'_> {
        Label {
            name: None,
            run: 1,
            attempt: 1,
        }
    }

    /// Reads the task into the cache.
    fn warm(&self) -> bool {
        false
    }

    /// Drops the user's future before it returns `Ready`.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome>;

    /// The task is being aborted. Returns whether dropping it stops its work; if not, it is polled
    /// to its end.
    fn interrupt(&self) -> bool {
        true
    }

    /// Drops whatever belongs to the user.
    fn discard(self: Pin<&mut Self>);

    /// Called for a schedule's task, which must pass both arguments on to `Desk::finish`.
    fn end(&self, _id: Id, _outcome: Outcome) {}

    /// Moves the output into `slot`, an `Option` of its type.
    fn take_output(self: Pin<&mut Self>, _slot: &mut dyn Any) {}
}

/// What spans, logs and events call a task.
pub(crate) struct Label<'a> {
    pub(crate) name: Option<&'a Arc<str>>,
    pub(crate) run: u64,
    pub(crate) attempt: u32,
}

/// A callback at a time of the alarm's choosing.
pub(crate) trait Alarm: Any + Send + Sync {
    /// The time has come, and the alarm is no longer set.
    fn ring(self: Arc<Self>, now: Now);

    /// Like `ring`, with a permit at hand. Returns a task that has begun, under the id `task`.
    fn run(self: Arc<Self>, task: Id, now: Time) -> Option<BoxedTask>;

    /// Returns whether the news kept a run from starting.
    fn tell(self: Arc<Self>, news: News) -> bool;
}

/// A change to the whole scheduler, which every alarm is told.
#[derive(Clone, Copy, Debug)]
pub(crate) enum News {
    PausedOrResumed,
    SteppedBack(Duration),
    Draining,
    Closing,
}

pin_project! {
    /// A user's future, and then its output in the same allocation.
    #[project = Projected]
    #[project_replace = Replaced]
    pub(super) enum OneShot<F: Future> {
        Pending { #[pin] future: F },
        Ready { output: F::Output },
        Gone,
    }
}

impl<F> Task for OneShot<F>
where
    F: Future + Send,
    F::Output: Send + 'static,
{
    fn warm(&self) -> bool {
        matches!(self, OneShot::Gone)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Projected::Pending { future } = self.as_mut().project() else {
            unreachable!("polled after its end");
        };
        let output = ready!(future.poll(cx));
        self.set(OneShot::Ready { output });
        Poll::Ready(Outcome::Succeeded)
    }

    fn discard(mut self: Pin<&mut Self>) {
        self.set(OneShot::Gone);
    }

    fn take_output(self: Pin<&mut Self>, slot: &mut dyn Any) {
        if let Replaced::Ready { output } = self.project_replace(OneShot::Gone)
            && let Some(slot) = slot.downcast_mut()
        {
            *slot = Some(output);
        }
    }
}
