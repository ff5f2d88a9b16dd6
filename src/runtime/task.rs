//! What the engine runs, and how it polls, stops and drops one such task.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::CurrentTask;
use crate::observe::{AttemptTrace, Label, Outcome};
use crate::unwind::{self, Panic, contain, drop_contained};
use crate::wheel::Id;

pub(crate) type BoxedTask = Pin<Box<dyn Task>>;

/// Work that runs once. A runner calls `poll` until it is ready, or else `discard`.
pub(crate) trait Task: Send {
    fn label(&self) -> Label<'_> {
        Label::ONE_SHOT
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

    /// The last call to a task that an alarm made. It must lead to `Shard::end_attempt`.
    fn end(&self, _outcome: Outcome) {}

    /// Moves the output of a one-shot into `slot`, an `Option` of its type.
    fn take_output(self: Pin<&mut Self>, _slot: &mut dyn Any) {}

    /// Reads the task into the cache.
    fn prefetch(&self) -> usize {
        0
    }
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

    fn prefetch(&self) -> usize {
        matches!(self, OneShot::Gone).into()
    }
}

/// Why a task is stopped before its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StopCause {
    /// A handle, a group or the overlap policy asked for it.
    Cancelled,
    Shutdown,
}

/// How a task ended.
pub(super) enum Ending {
    /// The task has its output inside.
    Done(BoxedTask),
    Panicked(Panic),
    Stopped(StopCause),
}

impl Ending {
    /// Drops a task that never started. It ends by `cause` unless its destructor panics.
    pub(super) fn of_unstarted(task: Option<BoxedTask>, cause: StopCause) -> Ending {
        match unwind::try_drop(task) {
            Ok(()) => Ending::Stopped(cause),
            Err(panic) => Ending::Panicked(panic),
        }
    }
}

/// What a runner takes from a cell in order to poll it. The allocation and the waker are made
/// once, and serve one task after another.
pub(super) struct CellContents {
    pub(super) waker: Waker,
    pub(super) running: Option<RunningTask>,
}

/// A task from its start to its end.
pub(super) struct RunningTask {
    pub(super) task: BoxedTask,
    pub(super) trace: AttemptTrace,
    /// The shard and the entry of a one-shot. `None` if an alarm made the task.
    pub(super) entry: Option<(u8, Id)>,
    /// It was aborted, but cannot be dropped.
    pub(super) is_aborted: bool,
}

/// How a task came to its end, unless it simply returned.
pub(super) enum Interruption {
    Panicked(Panic),
    Stopped(StopCause),
}

impl RunningTask {
    /// Polls the task, or drops its future if `abort` says so. Contains the user's panics.
    pub(super) fn poll(
        &mut self,
        current: CurrentTask,
        waker: &Waker,
        abort: Option<StopCause>,
    ) -> Poll<Result<Outcome, Interruption>> {
        if let Some(cause) = abort
            && !std::mem::replace(&mut self.is_aborted, true)
            && self.task.interrupt()
        {
            return Poll::Ready(Err(self.discard(Interruption::Stopped(cause))));
        }
        let poll = contain(|| {
            let _span = self.trace.enter();
            let cx = &mut Context::from_waker(waker);
            CurrentTask::scope(Some(current), || self.task.as_mut().poll(cx))
        });
        Poll::Ready(match (poll, abort) {
            (Ok(Poll::Pending), _) => return Poll::Pending,
            (Ok(Poll::Ready(outcome)), None) => Ok(outcome),
            (Ok(Poll::Ready(_)), Some(cause)) => Err(Interruption::Stopped(cause)),
            (Err(panic), _) => Err(self.discard(Interruption::Panicked(panic))),
        })
    }

    /// Drops the user's future. A destructor that panics turns a stop into a panic.
    pub(super) fn discard(&mut self, why: Interruption) -> Interruption {
        match (contain(|| self.task.as_mut().discard()), why) {
            (Ok(()), why) => why,
            (Err(panic), Interruption::Stopped(_)) => Interruption::Panicked(panic),
            (Err(second_panic), first_panic) => {
                drop_contained(second_panic);
                first_panic
            }
        }
    }
}
