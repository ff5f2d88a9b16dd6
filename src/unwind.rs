//! Keeps a panic in a user's code from reaching the engine.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sync::const_thread_local;

pub(crate) type Panic = Box<dyn Any + Send>;

/// How deeply the destructors of jobs may nest.
const MAX_DEPTH: u8 = 32;

const_thread_local!(static DROPS: Cell<Drops> = Cell::new(Drops::NONE));

// It is empty between two outermost calls. With no destructor, it also works while a thread ends.
const_thread_local!(
    static PUT_OFF: ManuallyDrop<RefCell<Vec<Box<dyn Any>>>> =
        ManuallyDrop::new(RefCell::new(Vec::new()))
);

/// The calls to `try_drop` that this thread is in.
#[derive(Clone, Copy)]
struct Drops {
    depth: u8,
    has_put_off: bool,
}

impl Drops {
    const NONE: Drops = Drops {
        depth: 0,
        has_put_off: false,
    };
    const WITH_PUT_OFF: Drops = Drops {
        has_put_off: true,
        ..Drops::NONE
    };

    fn at_depth(self, depth: u8) -> Drops {
        Drops { depth, ..self }
    }
}

/// Runs a user's code. Whatever it touched is dropped after a panic, never used again.
#[inline]
pub(crate) fn contain<R>(code: impl FnOnce() -> R) -> Result<R, Panic> {
    catch_unwind(AssertUnwindSafe(code))
}

/// Calls a waker or a `tracing` subscriber. If it panics, there is nobody left to tell.
pub(crate) fn shield(code: impl FnOnce()) {
    if let Err(panic) = contain(code) {
        // The payload is a user's value too.
        std::mem::forget(contain(|| drop(panic)));
    }
}

/// Drops a user's value when nobody is left to hear of a panic but the log.
#[inline]
pub(crate) fn drop_contained<T: 'static>(value: T) {
    if let Err(panic) = try_drop(value) {
        shield(|| drop(panic));
    }
}

/// Drops a user's value. If its destructor panics, that is logged and returned.
///
/// A job can own the handle of another, and abort it when it is dropped, and so on without end.
/// So that this cannot overflow the stack, a value beyond `MAX_DEPTH` is left for the outermost
/// call to drop, and a panic then reaches only the log.
#[inline]
pub(crate) fn try_drop<T: 'static>(value: T) -> Result<(), Panic> {
    let drops = DROPS.with(Cell::get);
    if drops.depth == MAX_DEPTH {
        put_off(Box::new(value));
        return Ok(());
    }
    DROPS.with(|cell| cell.set(drops.at_depth(drops.depth + 1)));
    let result = contain(|| drop(value));
    let drops = DROPS.with(Cell::get).at_depth(drops.depth);
    DROPS.with(|cell| cell.set(drops));
    if drops.depth == 0 && drops.has_put_off {
        drop_put_off();
    }
    result.inspect_err(|panic| {
        shield(|| tracing::error!(panic = message(panic), "a job's destructor panicked"));
    })
}

#[cold]
fn put_off(value: Box<dyn Any>) {
    PUT_OFF.with(|values| values.borrow_mut().push(value));
    DROPS.with(|drops| drops.set(Drops::WITH_PUT_OFF.at_depth(MAX_DEPTH)));
}

#[cold]
fn drop_put_off() {
    // At a depth of one, the calls below leave what they put off to this loop.
    DROPS.with(|drops| drops.set(Drops::WITH_PUT_OFF.at_depth(1)));
    while let Some(value) = PUT_OFF.with(|values| values.borrow_mut().pop()) {
        drop_contained(value);
    }
    PUT_OFF.with(|values| values.borrow_mut().shrink_to_fit());
    DROPS.with(|drops| drops.set(Drops::NONE));
}

pub(crate) fn message(panic: &Panic) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("(not text)")
}
