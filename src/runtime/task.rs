//! What the engine runs, and how a task can end.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use crate::cache::Region;
use crate::observe::{AttemptTrace, Label, Outcome};
use crate::unwind::{self, Panic};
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
    fn end(&self, _outcome: &Outcome) {}

    /// Moves the output of a one-shot into `slot`, an `Option` of its type.
    fn take_output(self: Pin<&mut Self>, _slot: &mut dyn Any) {}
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
    /// `None` between two tasks.
    pub(super) task: Option<BoxedTask>,
    pub(super) trace: AttemptTrace,
    /// The shard and the entry of a one-shot. `None` if an alarm made the task.
    pub(super) entry: Option<(u8, Id)>,
    /// Those of its ticket, which the end of the task needs again.
    pub(super) regions: [Region; 2],
    /// The task was aborted, but cannot be dropped.
    pub(super) is_aborted: bool,
}

impl CellContents {
    pub(super) fn new(waker: Waker) -> Box<CellContents> {
        Box::new(CellContents {
            waker,
            task: None,
            trace: AttemptTrace::default(),
            entry: None,
            regions: [Region::NONE; 2],
            is_aborted: false,
        })
    }

    /// The memory that polling and ending the task will need.
    pub(super) fn regions(&self) -> [Region; 3] {
        let task = self.task.as_deref().map_or(Region::NONE, Region::of);
        [task, self.regions[0], self.regions[1]]
    }
}
