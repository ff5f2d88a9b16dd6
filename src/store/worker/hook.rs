//! Code that runs around every attempt of a worker.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, TryFutureExt};

use super::handler::{Call, HandlerError, Kept};
use super::{Setup, WorkerBuilder};
use crate::Run;

/// The rest of an attempt, as a [hook](WorkerBuilder::around) gets it. The handler is not called
/// until this is awaited.
#[must_use = "the handler runs only if this is awaited"]
pub struct Attempt(BoxFuture<'static, Result<Kept, HandlerError>>);

/// What a handler has returned. A hook passes it on, to be kept in the job's history.
pub struct Returned(Kept);

impl Future for Attempt {
    type Output = Result<Returned, HandlerError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx).map_ok(Returned)
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}

/// Leaves out the value, which may be private.
impl fmt::Debug for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Returned").finish_non_exhaustive()
    }
}

/// Wraps a call in another.
pub(super) type Hook = Arc<dyn Fn(Call) -> Call + Send + Sync>;

impl Setup {
    /// The call of a handler inside the hooks, or why its arguments cannot be decoded.
    pub(super) fn bind(&self, handler: &str, args: &str) -> Result<Call, String> {
        let missing = "this worker does not have its handler";
        let call = self.handlers.get(handler).ok_or(missing)?.bind(args)?;
        Ok(self.hooks.iter().rfold(call, |inner, hook| hook(inner)))
    }
}

impl WorkerBuilder {
    /// Runs `hook` around every attempt of every handler, to continue a trace, set a task-local
    /// or report errors. Of several hooks, the first is the outermost.
    ///
    /// The hook is part of the attempt: it holds its permit, counts towards its timeout, and is
    /// dropped with it. It may change the error, or return one such as a [`Snooze`](crate::Snooze)
    /// without awaiting the attempt.
    ///
    /// ```
    /// use tracing::Instrument;
    ///
    /// # fn add(worker: tickwheel::store::WorkerBuilder) {
    /// let worker = worker.around(|run, attempt| {
    ///     let request = run.metadata("request_id");
    ///     attempt.instrument(tracing::info_span!("follows", request))
    /// });
    /// # }
    /// ```
    pub fn around<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Run, Attempt) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Returned, HandlerError>> + Send + 'static,
    {
        let hook = Arc::new(hook);
        self.0.hooks.push(Arc::new(move |inner| {
            let hook = Arc::clone(&hook);
            Box::new(move |run| {
                let attempt = Attempt(inner(run.clone()));
                let hooked = async move { hook(run, attempt).await };
                Box::pin(hooked.map_ok(|Returned(value)| value))
            })
        }));
        self
    }
}
