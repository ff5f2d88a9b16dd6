//! A recurring job's closure, with its type erased.

use std::any::Any;
use std::sync::Arc;

use super::attempt::{self, Start};
use super::output::Sealed;
use super::{Job, Run};
use crate::runtime::BoxedTask;
use crate::sync::Mutex;
use crate::unwind::drop_contained;

pub(crate) struct Work {
    /// Has a lock of its own, so that it can call the job's handle. `None` once the job has ended.
    closure: Mutex<Option<Box<dyn Any + Send>>>,
    /// Knows the types, so that an attempt and its future share one allocation.
    make_task: fn(Arc<Job>, Start) -> BoxedTask,
}

impl Work {
    /// `BLOCKING` says that dropping the future would not stop the work. The closure is given a
    /// way to make its `Run`, which most never need.
    pub(crate) fn new<const BLOCKING: bool, F, Fut>(closure: F) -> Work
    where
        F: FnMut(&dyn Fn() -> Run) -> Fut + Send + 'static,
        Fut: Future<Output: Sealed> + Send + 'static,
    {
        Work {
            closure: Mutex::new(Some(Box::new(closure))),
            make_task: |job, start| {
                attempt::task(job, start, BLOCKING, |job: &Arc<Job>, run| {
                    let mut closure = job.work.closure.lock();
                    let closure = closure.as_mut().and_then(|any| any.downcast_mut::<F>());
                    let closure = closure.expect("a job keeps its closure while it runs");
                    closure(&|| Run::new(job.clone(), run))
                })
            },
        }
    }

    pub(super) fn task(job: Arc<Job>, start: Start) -> BoxedTask {
        (job.work.make_task)(job, start)
    }

    /// Frees what the closure has captured, however long the handles live.
    pub(super) fn release(&self) {
        let closure = self.closure.lock().take();
        drop_contained(closure);
    }
}
