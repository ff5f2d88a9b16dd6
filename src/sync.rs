//! The locks and atomics of the engine, which the model checker swaps for its own.

use std::sync::PoisonError;

#[cfg(all(test, tickwheel_loom))]
use loom::sync as imp;
#[cfg(not(all(test, tickwheel_loom)))]
use std::sync as imp;

pub(crate) use imp::MutexGuard;
pub(crate) use imp::atomic::{AtomicBool, AtomicU64, Ordering};

/// Declares a thread-local with a constant value, of which each of loom's threads has its own.
macro_rules! const_thread_local {
    (static $name:ident: $type:ty = $value:expr) => {
        #[cfg(all(test, tickwheel_loom))]
        loom::thread_local!(static $name: $type = $value);
        #[cfg(not(all(test, tickwheel_loom)))]
        std::thread_local!(static $name: $type = const { $value });
    };
}

pub(crate) use const_thread_local;

/// The model checker replays each run, so under it nothing may depend on real time or on chance.
pub(crate) const MODEL_CHECKED: bool = cfg!(all(test, tickwheel_loom));

/// A mutex that ignores poison. Of the code that runs under one, only a job's closure is expected to
/// panic, and its mutex guards nothing else.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Mutex<T> {
        Mutex(imp::Mutex::new(value))
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a value that is often written off its neighbours' cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);
