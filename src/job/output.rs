//! What a recurring job may return.

use std::error::Error;
use std::sync::Arc;

use super::Run;
use crate::runtime::{Inside, Outcome};

/// What a job with a [`ScheduleHandle`](crate::ScheduleHandle) may return: `()`, or a `Result`
/// whose error converts into `Box<dyn Error + Send + Sync>`.
///
/// An `Err` is logged, counted, and retried if the job has a [`Retry`](crate::Retry). The value in
/// an `Ok` is dropped. This trait is sealed.
///
/// ```compile_fail,E0277
/// # fn add(scheduler: tickwheel::Scheduler, period: std::time::Duration) {
/// scheduler.spawn_every(period, || async { 42 });
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "a scheduled job must return `()` or a `Result`, not `{Self}`",
    label = "this job returns `{Self}`",
    note = "nobody receives the value: end the job with `;`, or with `Ok::<_, MyError>(())`",
    note = "the error must convert into `Box<dyn Error + Send + Sync>`"
)]
pub trait JobOutput: Sealed {}

pub trait Sealed {
    fn into_outcome(self) -> Outcome;
}

impl JobOutput for () {}

impl Sealed for () {
    fn into_outcome(self) -> Outcome {
        Outcome::Succeeded
    }
}

impl<T, E: Into<Box<dyn Error + Send + Sync>>> JobOutput for Result<T, E> {}

impl<T, E: Into<Box<dyn Error + Send + Sync>>> Sealed for Result<T, E> {
    fn into_outcome(self) -> Outcome {
        match self {
            Ok(_) => Outcome::Succeeded,
            Err(error) => Outcome::Failed(describe(&*error.into())),
        }
    }
}

/// A job that loops or panics has the type `!`, which stable Rust can name only this way.
type Never = <fn() -> ! as Returns>::Output;

pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

#[doc(hidden)]
impl JobOutput for Never {}

impl Sealed for Never {
    fn into_outcome(self) -> Outcome {
        self
    }
}

/// The error and its sources, but for those that it has already quoted.
fn describe(error: &(dyn Error + 'static)) -> Arc<str> {
    /// A chain of sources can be a cycle.
    const MAX_SOURCES: usize = 16;

    let mut text = error.to_string();
    let sources = std::iter::successors(error.source(), |&error| error.source());
    for source in sources.take(MAX_SOURCES).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    text.into()
}

/// Runs `work` on Tokio's blocking pool, as part of the calling job.
pub(crate) async fn blocking<R: JobOutput>(
    run: Run,
    work: Arc<impl Fn() -> R + Send + Sync + 'static>,
) -> Outcome {
    let (inside, span) = (Inside::current(), tracing::Span::current());
    let work = move || {
        // The pool may have had no thread free until now.
        if run.is_aborting() {
            return Outcome::Aborted;
        }
        span.in_scope(|| Inside::scope(inside, || work().into_outcome()))
    };
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_shut_down)) => Outcome::Aborted,
    }
}

impl Sealed for Outcome {
    fn into_outcome(self) -> Outcome {
        self
    }
}
