//! A user's handler, with its types erased.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::future::{BoxFuture, TryFutureExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::WorkerBuilder;
use crate::Run;
use crate::store::MAX_JSON_BYTES;

/// What a handler fails with. `?` converts any error to it, and `.into()` a string.
pub type HandlerError = Box<dyn Error + Send + Sync>;

/// A handler's value as JSON, or why it is not kept.
pub(super) type Kept = Result<String, String>;

/// A handler with its arguments.
pub(super) type Call =
    Box<dyn FnOnce(Run) -> BoxFuture<'static, Result<Kept, HandlerError>> + Send>;

type Bind = dyn Fn(&str) -> serde_json::Result<Call> + Send + Sync;

pub(super) struct Handler(Box<Bind>);

impl Handler {
    pub(super) fn new<Args, F, Fut, T>(handler: F) -> Handler
    where
        Args: DeserializeOwned + Send + 'static,
        F: Fn(Args, Run) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, HandlerError>> + Send + 'static,
        T: Serialize,
    {
        let handler = Arc::new(handler);
        Handler(Box::new(move |json| {
            let (args, handler) = (serde_json::from_str(json)?, Arc::clone(&handler));
            Ok(Box::new(move |run| {
                Box::pin(async move { handler(args, run).await.map(keep) })
            }))
        }))
    }

    /// Decodes the arguments, or says why that cannot be done.
    pub(super) fn bind(&self, json: &str) -> Result<Call, String> {
        let call = catch_unwind(AssertUnwindSafe(|| (self.0)(json)));
        let call = call.map_err(|_| "decoding its arguments panicked")?;
        call.map_err(|error| format!("its arguments cannot be decoded: {error}"))
    }
}

impl WorkerBuilder {
    /// Like [`handler`](WorkerBuilder::handler), for an `async fn` with an error type of its own,
    /// such as `anyhow::Error`.
    ///
    /// ```
    /// use tickwheel::Run;
    ///
    /// async fn resize(path: String, _: Run) -> anyhow::Result<u64> {
    ///     Ok(std::fs::metadata(path)?.len())
    /// }
    /// # fn add(worker: tickwheel::store::WorkerBuilder) {
    /// let worker = worker.handler_fn("resize", resize);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the worker already has a handler of this name.
    #[track_caller]
    pub fn handler_fn<Args, F, Fut, T, E>(self, name: impl Into<String>, handler: F) -> Self
    where
        Args: DeserializeOwned + Send + 'static,
        F: Fn(Args, Run) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize + 'static,
        E: Into<HandlerError> + 'static,
    {
        self.handler(name, move |args, run| handler(args, run).map_err(E::into))
    }

    /// Like [`handler_fn`](WorkerBuilder::handler_fn), but hands each attempt a clone of `state`.
    ///
    /// A closure must name its error type once, as in `anyhow::Ok(())`.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use tickwheel::Run;
    ///
    /// struct App {
    ///     sender: String,
    /// }
    ///
    /// async fn welcome(app: Arc<App>, address: String, _: Run) -> anyhow::Result<()> {
    ///     println!("a mail from {} to {address}", app.sender);
    ///     Ok(())
    /// }
    /// # fn add(worker: tickwheel::store::WorkerBuilder, app: Arc<App>) {
    /// let worker = worker.handler_with("welcome", app, welcome);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the worker already has a handler of this name.
    #[track_caller]
    pub fn handler_with<S, Args, F, Fut, T, E>(
        self,
        name: impl Into<String>,
        state: S,
        handler: F,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        Args: DeserializeOwned + Send + 'static,
        F: Fn(S, Args, Run) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize + 'static,
        E: Into<HandlerError> + 'static,
    {
        self.handler_fn(name, move |args, run| handler(state.clone(), args, run))
    }
}

fn keep(value: impl Serialize) -> Kept {
    match serde_json::to_string(&value) {
        Ok(json) if json.len() <= MAX_JSON_BYTES => Ok(json),
        Ok(json) => Err(format!(
            "the result is too large to keep: {} bytes of JSON, over the limit of 1 MiB",
            json.len()
        )),
        Err(error) => Err(format!("the result has no JSON form: {error}")),
    }
}

/// An error's text in a size, and with characters, that every database takes.
pub(super) fn storable(text: &str) -> String {
    const MAX_CHARS: usize = 4096;
    let mut chars = text.chars().map(|c| if c == '\0' { '\u{fffd}' } else { c });
    let mut kept = String::from_iter(chars.by_ref().take(MAX_CHARS));
    kept.extend(chars.next().map(|_| '…'));
    kept
}
