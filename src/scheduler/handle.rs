//! Handles to a job that runs once.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use crate::runtime::{JobError, RawAbortHandle, RawJoinHandle, StopMode};
use crate::time::Deadline;

/// A job that runs once. Await it for the job's result.
///
/// Dropping the handle detaches the job, which still runs. Awaiting `&mut handle` is cancel safe.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let scheduler = tickwheel::Scheduler::new(16);
/// let refund = scheduler.spawn_after(Duration::from_secs(900), async { "refunded" });
///
/// // The payment arrives. If `cancel` wins, the refund never starts.
/// assert!(refund.cancel());
/// assert!(refund.await.unwrap_err().is_cancelled());
/// # }
/// ```
pub struct JobHandle<T> {
    raw: RawJoinHandle,
    output: PhantomData<fn() -> T>,
}

impl<T> JobHandle<T> {
    pub(super) fn new(raw: RawJoinHandle) -> JobHandle<T> {
        let output = PhantomData;
        JobHandle { raw, output }
    }

    /// Stops the job in any state.
    ///
    /// A job that has not started never does, and its future is dropped before this returns. A
    /// running job is dropped at its next `.await`, and the handle resolves after that.
    pub fn abort(&self) {
        self.raw.stop(StopMode::Abort);
    }

    /// Stops the job unless it has started. Returns `true` exactly when this call kept it from ever
    /// starting.
    pub fn cancel(&self) -> bool {
        self.raw.stop(StopMode::Cancel)
    }

    /// Moves the job to an earlier or a later time, even if it is already queued for a permit.
    /// Returns `false` if it has started or ended.
    pub fn reset(&self, when: impl Into<Deadline>) -> bool {
        self.raw.reset(when.into())
    }

    /// Whether the job has ended, so that awaiting the handle would not wait.
    pub fn is_finished(&self) -> bool {
        self.raw.is_finished()
    }

    /// A handle that can be cloned, and can stop the job but not await it.
    #[must_use]
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(self.raw.abort_handle())
    }

    /// Makes dropping the handle abort the job.
    pub fn abort_on_drop(self) -> AbortOnDrop<JobHandle<T>> {
        AbortOnDrop::new(self, JobHandle::abort)
    }
}

impl<T: 'static> Future for JobHandle<T> {
    type Output = Result<T, JobError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let budget = ready!(coop::poll_proceed(cx));
        let result = ready!(self.raw.poll(cx.waker()));
        budget.made_progress();
        Poll::Ready(result.map(|mut task| {
            let mut output = None;
            task.as_mut().take_output(&mut output);
            output.expect("a job that is done has its output")
        }))
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobHandle")
            .field("finished", &self.is_finished())
            .finish()
    }
}

/// Stops a job that runs once, from [`JobHandle::abort_handle`]. Dropping it does nothing.
#[derive(Clone)]
pub struct AbortHandle(RawAbortHandle);

impl AbortHandle {
    /// See [`JobHandle::abort`].
    pub fn abort(&self) {
        self.0.stop(StopMode::Abort);
    }

    /// See [`JobHandle::cancel`].
    pub fn cancel(&self) -> bool {
        self.0.stop(StopMode::Cancel)
    }

    /// Whether the job has ended.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortHandle")
            .field("finished", &self.is_finished())
            .finish()
    }
}

/// A [`JobHandle`] or a [`ScheduleHandle`](crate::ScheduleHandle) that aborts its job when it is
/// dropped. It has the handle's methods, and can be awaited if the handle can.
#[must_use = "dropping this aborts the job at once"]
pub struct AbortOnDrop<H> {
    handle: H,
    abort: fn(&H),
}

impl<H> AbortOnDrop<H> {
    pub(super) fn new(handle: H, abort: fn(&H)) -> AbortOnDrop<H> {
        AbortOnDrop { handle, abort }
    }
}

impl<H> Deref for AbortOnDrop<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.handle
    }
}

impl<H: Future + Unpin> Future for AbortOnDrop<H> {
    type Output = H::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<H::Output> {
        Pin::new(&mut self.handle).poll(cx)
    }
}

impl<H> Drop for AbortOnDrop<H> {
    fn drop(&mut self) {
        (self.abort)(&self.handle);
    }
}

impl<H: fmt::Debug> fmt::Debug for AbortOnDrop<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AbortOnDrop").field(&self.handle).finish()
    }
}
