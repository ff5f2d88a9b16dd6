//! One attempt at a run, as a task for the engine.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::output::Sealed;
use super::{Job, Run};
use crate::runtime::{BoxedTask, Label, Outcome, Task, Timer};
use crate::sync::Mutex;
use crate::time::{Deadline, Time};
use crate::unwind::drop_contained;
use crate::wheel::Id;

/// What one attempt is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) number: u64,
    pub(super) attempt: u32,
    /// This and the timeout are settled when it begins.
    pub(super) slot: Deadline,
    pub(super) times_out: Time,
}

impl Terms {
    pub(super) fn first(number: u64) -> Terms {
        Terms {
            number,
            attempt: 1,
            slot: Deadline::NEVER,
            times_out: Time::NEVER,
        }
    }
}

/// A job's closure, with its type erased.
pub(crate) struct Work {
    /// Has a lock of its own, so that it can call the job's handle. `None` once the job has ended.
    closure: Mutex<Option<Box<dyn Any + Send>>>,
    /// Knows the types, so that an attempt and its future share one allocation.
    prepare: fn(Arc<Job>, Terms) -> BoxedTask,
}

impl Work {
    /// `BLOCKING` says that dropping the future would not stop the work.
    pub(crate) fn new<const BLOCKING: bool, F, Fut>(closure: F) -> Work
    where
        F: FnMut(&dyn Fn() -> Run) -> Fut + Send + 'static,
        Fut: Future<Output: Sealed> + Send + 'static,
    {
        Work {
            closure: Mutex::new(Some(Box::new(closure))),
            prepare: |job, terms| {
                Box::pin(Attempt::<F, Fut> {
                    job,
                    terms,
                    timer: Timer::default(),
                    blocking: BLOCKING,
                    timed_out: false,
                    future: None,
                    closure: PhantomData,
                })
            },
        }
    }

    #[inline]
    pub(super) fn prepare(job: Arc<Job>, terms: Terms) -> BoxedTask {
        (job.work.prepare)(job, terms)
    }

    /// Frees what the closure has captured, however long the handles live.
    pub(super) fn release(&self) {
        let closure = self.closure.lock().take();
        drop_contained(closure);
    }
}

pin_project! {
    struct Attempt<F, Fut> {
        job: Arc<Job>,
        terms: Terms,
        // Set only once the future has returned `Pending`.
        timer: Timer,
        blocking: bool,
        timed_out: bool,
        #[pin]
        future: Option<Fut>,
        closure: PhantomData<fn(F)>,
    }
}

impl<F, Fut> Task for Attempt<F, Fut>
where
    F: FnMut(&dyn Fn() -> Run) -> Fut + Send + 'static,
    Fut: Future<Output: Sealed> + Send,
{
    fn begin(self: Pin<&mut Self>) -> bool {
        let this = self.project();
        this.job.begin(this.terms)
    }

    fn label(&self) -> Label<'_> {
        let terms = self.job.shown(self.terms);
        Label {
            name: self.job.name(),
            run: terms.number,
            attempt: terms.attempt,
        }
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let mut this = self.project();
        if this.future.is_none() {
            let run = || Run::new(Arc::clone(this.job), *this.terms);
            let mut closure = this.job.work.closure.lock();
            let closure = closure
                .as_mut()
                .and_then(|closure| closure.downcast_mut::<F>());
            this.future.set(closure.map(|closure| closure(&run)));
        }
        let future = this.future.as_mut().as_pin_mut();
        let outcome = match future
            .expect("a job keeps its closure while it runs")
            .poll(cx)
        {
            Poll::Ready(_) if *this.timed_out => Outcome::TimedOut,
            Poll::Ready(output) => output.into_result().outcome,
            Poll::Pending if this.terms.times_out == Time::NEVER || *this.timed_out => {
                return Poll::Pending;
            }
            Poll::Pending => {
                std::task::ready!(this.timer.poll_until(this.terms.times_out, cx));
                if *this.blocking {
                    *this.timed_out = true;
                    tracing::warn!(
                        "a blocking job is past its timeout, and keeps its permit until it returns"
                    );
                    return Poll::Pending;
                }
                Outcome::TimedOut
            }
        };
        this.future.set(None);
        Poll::Ready(outcome)
    }

    fn interrupt(&self) -> bool {
        self.job.note_abort(self.terms.number);
        !self.blocking
    }

    fn discard(self: Pin<&mut Self>) {
        self.project().future.set(None);
    }

    fn end(&self, id: Id, outcome: Outcome) {
        self.job.end(id, &self.terms, outcome);
    }
}
