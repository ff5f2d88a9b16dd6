//! What all the shards, runners and jobs of a scheduler share.

use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use super::clock::StepListener;
use super::dispatch::{Dispatch, RunnerWakeup, Wakeups};
use super::sequence::Sequence;
use super::{CellId, CurrentTask, TokioRuntime, WallClock, lifo};
use crate::observe::Observers;
use crate::sync::{AtomicBool, Mutex, MutexGuard, Ordering, Padded};
use crate::time::Now;

pub(crate) struct Settings {
    pub(crate) runtime: TokioRuntime,
    pub(crate) limit: usize,
    pub(crate) wall_clock: WallClock,
    pub(crate) precise_timing: bool,
    /// The zone of cron expressions that name none.
    #[cfg(feature = "cron")]
    pub(crate) time_zone: jiff::tz::TimeZone,
}

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) observers: Observers,
    /// Written under the dispatch lock. Each job is told afterwards, under its own.
    pub(super) paused: AtomicBool,
    pub(super) sequence: Sequence,
    /// Set before the driver's first turn.
    pub(super) driver: OnceLock<Waker>,
    dispatch: Padded<Mutex<Dispatch>>,
    spawn_runner: Box<dyn Fn() + Send + Sync>,
}

impl Shared {
    pub(super) fn new(settings: Settings, spawn_runner: Box<dyn Fn() + Send + Sync>) -> Shared {
        let dispatch = Dispatch::new(settings.limit, settings.runtime.workers);
        Shared {
            settings,
            observers: Observers::default(),
            paused: AtomicBool::new(false),
            sequence: Sequence::default(),
            driver: OnceLock::new(),
            dispatch: Padded(Mutex::new(dispatch)),
            spawn_runner,
        }
    }

    pub(crate) fn runtime(&self) -> &TokioRuntime {
        &self.settings.runtime
    }

    /// A number that no other job has, and that is greater than those of all earlier jobs.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.sequence.take(1).start
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Relaxed)
    }

    pub(crate) fn now(&self) -> Now {
        self.now_if(true)
    }

    /// The time, with an offset that means nothing unless `wall_clock_too` is set.
    pub(crate) fn now_if(&self, wall_clock_too: bool) -> Now {
        // In this order, a step between the two reads never gives a time that was not shown.
        let steady = self.runtime().now();
        let offset = match wall_clock_too {
            true => self.settings.wall_clock.read().offset,
            false => 0,
        };
        Now { steady, offset }
    }

    /// Tells this scheduler from every other that is alive.
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The task of this scheduler that the caller is a part of.
    pub(crate) fn current_task(&self) -> Option<CurrentTask> {
        CurrentTask::get().filter(|task| task.scheduler == self.address())
    }

    /// Changes the dispatch under its lock, and then wakes whoever that calls for.
    pub(super) fn dispatch<R>(&self, change: impl FnOnce(&mut Dispatch) -> R) -> R {
        let mut dispatch = self.lock_dispatch();
        let result = change(&mut dispatch);
        self.unlock_dispatch(dispatch);
        result
    }

    /// `unlock_dispatch` must follow.
    #[inline(always)]
    pub(super) fn lock_dispatch(&self) -> MutexGuard<'_, Dispatch> {
        self.dispatch.0.lock()
    }

    #[inline(always)]
    pub(super) fn unlock_dispatch(&self, mut dispatch: MutexGuard<'_, Dispatch>) {
        if let Some(wakeups) = dispatch.take_wakeups() {
            drop(dispatch);
            self.wake(wakeups);
        }
    }

    fn wake(&self, wakeups: Wakeups) {
        match wakeups.runner {
            Some(RunnerWakeup::Parked(runner)) => runner.wake(),
            Some(RunnerWakeup::New) => (self.spawn_runner)(),
            None => {}
        }
        if let (true, Some(driver)) = (wakeups.driver, self.driver.get()) {
            driver.wake_by_ref();
        }
        if wakeups.must_be_stealable {
            lifo::release(self.runtime());
        }
    }

    /// The waker for every task that will run in `cell`.
    pub(super) fn cell_waker(self: &Arc<Shared>, cell: CellId) -> Waker {
        let shared = Arc::clone(self);
        Arc::new(CellWaker { shared, cell }).into()
    }
}

impl StepListener for Shared {
    fn on_step(&self) {
        self.dispatch(Dispatch::wake_driver);
    }
}

/// A clone that outlives its task wakes the cell's next task for nothing, which futures allow for.
struct CellWaker {
    shared: Arc<Shared>,
    cell: CellId,
}

impl Wake for CellWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.shared.dispatch(|dispatch| dispatch.wake(self.cell));
    }
}
