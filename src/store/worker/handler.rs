//! A user's handler, with its types erased.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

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
