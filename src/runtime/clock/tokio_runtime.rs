//! The Tokio runtime that a scheduler lives on.

use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::sync::MODEL_CHECKED;
use crate::time::Time;

#[derive(Clone, Debug)]
pub(crate) struct TokioRuntime {
    pub(crate) handle: Handle,
    /// How many threads can run tasks at once. It is 1 only on a current-thread runtime.
    pub(crate) workers: usize,
}

impl TokioRuntime {
    pub(crate) fn new(handle: Handle) -> TokioRuntime {
        let workers = match handle.runtime_flavor() {
            // The model checker gives each task a thread of its own.
            _ if MODEL_CHECKED => 2,
            RuntimeFlavor::CurrentThread => 1,
            // `block_in_place` brings in another thread even where there is only one worker.
            _ => handle.metrics().num_workers().max(2),
        };
        TokioRuntime { handle, workers }
    }

    /// Only a current-thread runtime can pause its clock.
    pub(crate) fn is_pausable(&self) -> bool {
        self.workers == 1
    }

    /// The runtime's time, from whichever thread asks.
    #[inline]
    pub(crate) fn now(&self) -> Time {
        if self.is_pausable() || MODEL_CHECKED {
            self.pausable_now()
        } else {
            Instant::now().into()
        }
    }

    fn pausable_now(&self) -> Time {
        let _context = match Handle::try_current() {
            Ok(current) if current.id() == self.handle.id() => None,
            // The thread is ending, and can enter no runtime.
            Err(error) if error.is_thread_local_destroyed() => return Instant::now().into(),
            _ => Some(self.handle.enter()),
        };
        TokioRuntime::now_on_runtime()
    }

    /// The same, more cheaply, for the driver and the runners.
    #[inline]
    pub(crate) fn now_on_runtime() -> Time {
        tokio::time::Instant::now().into_std().into()
    }

    /// Whether the runtime's clock has parted from the real one, because a test paused it.
    pub(crate) fn has_virtual_time(&self) -> bool {
        self.is_pausable() && {
            let (before, now) = (Time::from(Instant::now()), self.now());
            now < before || now > Instant::now().into()
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        #[cfg(all(test, tickwheel_loom))]
        loom::thread::spawn(|| loom::future::block_on(task));
        #[cfg(not(all(test, tickwheel_loom)))]
        self.handle.spawn(task);
    }
}
