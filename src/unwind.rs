//! Keeps a panic in a user's code from reaching the engine.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) type Panic = Box<dyn Any + Send>;

/// Runs a user's code. Whatever it touched is dropped after a panic, never used again.
#[inline]
pub(crate) fn contain<R>(code: impl FnOnce() -> R) -> Result<R, Panic> {
    catch_unwind(AssertUnwindSafe(code))
}

/// Calls a waker or a `tracing` subscriber. If it panics, there is nobody left to tell.
#[inline]
pub(crate) fn shield(code: impl FnOnce()) {
    if let Err(panic) = contain(code) {
        // The payload is a user's value too.
        std::mem::forget(contain(|| drop(panic)));
    }
}

/// Drops a user's value when nobody is left to hear of a panic but the log.
#[inline(always)]
pub(crate) fn drop_contained<T>(value: T) {
    if let Err(panic) = contain(|| drop(value)) {
        log_destructor(&panic);
        shield(|| drop(panic));
    }
}

pub(crate) fn log_destructor(panic: &Panic) {
    shield(|| tracing::error!(panic = message(panic), "a job's destructor panicked"));
}

pub(crate) fn message(panic: &Panic) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("(not text)")
}
