//! What a recurring job may return.

use std::error::Error;
use std::sync::Arc;

use super::Run;
use crate::observe::Outcome;
use crate::runtime::CurrentTask;
use crate::schedule::{Exit, Signal, sources};

/// What a job with a [`ScheduleHandle`](crate::ScheduleHandle) may return: `()`, or a `Result`
/// whose error converts into `Box<dyn Error + Send + Sync>`.
///
/// An `Err` is logged, counted, and retried if the job has a [`Retry`](crate::Retry), but see
/// [`Permanent`](crate::Permanent) and [`Snooze`](crate::Snooze). The value in an `Ok` is dropped.
/// This trait is sealed.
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
    fn into_result(self) -> AttemptResult;
}

/// An attempt's outcome, with what the outcome does not show to users.
#[derive(Clone, Debug)]
pub struct AttemptResult {
    pub(crate) outcome: Outcome,
    mark: Option<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    Permanent,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    HandedBack,
}

impl AttemptResult {
    fn from_error(error: &(dyn Error + 'static)) -> AttemptResult {
        match Signal::find(error) {
            Some(&Signal::Snooze(delay)) => Outcome::Snoozed(delay).into(),
            signal => AttemptResult {
                outcome: Outcome::Failed(describe(error)),
                mark: signal.map(|_| Mark::Permanent),
            },
        }
    }

    pub(crate) fn exit(&self) -> Exit {
        match (&self.outcome, self.mark) {
            (_, Some(Mark::Permanent)) => Exit::Permanent,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            (_, Some(Mark::HandedBack)) => Exit::HandedBack,
            (Outcome::Succeeded, _) => Exit::Succeeded,
            (Outcome::Failed(_) | Outcome::Panicked(_) | Outcome::TimedOut, _) => Exit::Failed,
            (Outcome::Aborted, _) => Exit::Aborted,
            (Outcome::Snoozed(delay), _) => Exit::Snoozed(*delay),
        }
    }

    /// The result of a stored attempt that a shutdown had told to stop. An error is then taken to
    /// mean that it has obeyed, so the run goes to the next worker.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn during_shutdown(self) -> AttemptResult {
        match (&self.outcome, self.mark) {
            (Outcome::Failed(_), None) => AttemptResult {
                outcome: Outcome::Aborted,
                mark: Some(Mark::HandedBack),
            },
            _ => self,
        }
    }
}

impl From<Outcome> for AttemptResult {
    fn from(outcome: Outcome) -> AttemptResult {
        AttemptResult {
            outcome,
            mark: None,
        }
    }
}

impl JobOutput for () {}

impl Sealed for () {
    fn into_result(self) -> AttemptResult {
        Outcome::Succeeded.into()
    }
}

impl<T, E: Into<Box<dyn Error + Send + Sync>>> JobOutput for Result<T, E> {}

impl<T, E: Into<Box<dyn Error + Send + Sync>>> Sealed for Result<T, E> {
    fn into_result(self) -> AttemptResult {
        match self {
            Ok(_) => Outcome::Succeeded.into(),
            Err(error) => AttemptResult::from_error(&*error.into()),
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
    fn into_result(self) -> AttemptResult {
        self
    }
}

/// The error and its sources, but for those that it has already quoted.
fn describe(error: &(dyn Error + 'static)) -> Arc<str> {
    const MAX_SHOWN: usize = 16;

    let mut text = error.to_string();
    let sources = sources(error).filter(|source| !source.is::<Signal>());
    for source in sources.take(MAX_SHOWN).map(ToString::to_string) {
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
) -> AttemptResult {
    let (current, span) = (CurrentTask::get(), tracing::Span::current());
    let work = move || {
        // The pool may have had no thread free until now.
        if run.is_aborting() {
            return Outcome::Aborted.into();
        }
        span.in_scope(|| CurrentTask::scope(current, || work().into_result()))
    };
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_shut_down)) => Outcome::Aborted.into(),
    }
}

impl Sealed for AttemptResult {
    fn into_result(self) -> AttemptResult {
        self
    }
}
