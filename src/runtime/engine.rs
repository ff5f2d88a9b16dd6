//! The parts of one scheduler, and what concerns them all.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::oneshot;

use super::clock::{PreciseTimer, StepListener};
use super::dispatch::Dispatch;
use super::driver::{Driver, Inbox, Waiter};
use super::runner::{self, Shards};
use super::task::StopCause;
use super::{
    Alarm, Goal, GroupRef, GroupSnapshot, Membership, Phase, SchedulerChange, Settings, Shard,
    Shared, StopMode,
};
use crate::observe::Stats;
use crate::schedule::limits::Limits;
use crate::sync::{Mutex, Ordering, const_thread_local};
use crate::time::Time;
use crate::unwind::drop_contained;

/// The driver visits every shard on each turn, so more would cost more than they save.
const MAX_SHARDS: usize = 64;

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) shared: Arc<Shared>,
    /// A power of two of them.
    shards: Shards,
    inbox: Arc<Mutex<Inbox>>,
}

/// The driver's task. However it ends, and that includes the end of the runtime, no handle hangs.
struct DriverTask {
    engine: Engine,
    driver: Driver,
}

impl Drop for DriverTask {
    fn drop(&mut self) {
        self.engine.wind_down(Phase::Closed);
        self.engine.shared.dispatch(Dispatch::end_driver);
        runner::drop_abandoned(&self.engine.shards);
        self.engine.shared.observers.end();
        self.driver.close_inbox();
    }
}

impl Engine {
    #[track_caller]
    pub(crate) fn start(settings: Settings) -> Engine {
        let runtime = settings.runtime.clone();
        let precise_timer = {
            // A runtime that lacks timers or I/O panics here, and not later in the driver.
            let _context = runtime.handle.enter();
            drop(tokio::time::sleep(Duration::ZERO));
            match settings.precise_timing && !runtime.has_virtual_time() {
                true => PreciseTimer::new(),
                false => None,
            }
        };
        // Weak, because the shards own what holds this. With them gone there is nothing to run.
        let for_runners = Arc::new(OnceLock::<Weak<[Arc<Shard>]>>::new());
        let spawn_runner = {
            let (shards, runtime) = (Arc::clone(&for_runners), runtime.clone());
            move || {
                if let Some(shards) = shards.get().and_then(Weak::upgrade) {
                    runtime.spawn(runner::run(shards));
                }
            }
        };
        let shared = Arc::new(Shared::new(settings, Box::new(spawn_runner)));
        let listener: Weak<Shared> = Arc::downgrade(&shared);
        (shared.settings.wall_clock).attach(&runtime, listener as Weak<dyn StepListener>);

        let count = match runtime.workers {
            1 => 1,
            _ if crate::sync::MODEL_CHECKED => 2,
            // Twice the workers leaves room for threads outside the runtime.
            workers => (2 * workers).next_power_of_two().min(MAX_SHARDS),
        };
        let now = shared.now();
        let shard = |index| Arc::new(Shard::new(Arc::clone(&shared), index as u8, now));
        let shards = Shards::from_iter((0..count).map(shard));
        for_runners.get_or_init(|| Arc::downgrade(&shards));

        #[cfg(all(feature = "metrics", not(tickwheel_loom)))]
        {
            let shards = Arc::downgrade(&shards);
            crate::observe::metrics::watch(move |totals| {
                let shards = shards.upgrade()?;
                let stats = shards.iter().map(|shard| shard.stats());
                totals.jobs = stats.fold(totals.jobs, Stats::plus);
                Some(())
            });
        }

        let inbox = Arc::default();
        let driver = Driver::new(Arc::clone(&shards), Arc::clone(&inbox), precise_timer);
        let engine = Engine {
            shared,
            shards,
            inbox,
        };
        let mut task = DriverTask {
            engine: engine.clone(),
            driver,
        };
        runtime.spawn(async move {
            task.driver.run().await;
            drop(task);
        });
        engine
    }

    /// The shard that this thread schedules into.
    #[inline]
    pub(crate) fn local_shard(&self) -> &Arc<Shard> {
        &self.shards[thread_number() & (self.shards.len() - 1)]
    }

    pub(crate) fn stats(&self) -> Stats {
        let shards = self.shards.iter().map(|shard| shard.stats());
        shards.fold(Stats::default(), Stats::plus)
    }

    /// The owner of every alarm.
    pub(crate) fn alarms(&self) -> impl Iterator<Item = Arc<dyn Alarm>> {
        let shards = self.shards.iter();
        shards.flat_map(|shard| (0..).map_while(|index| shard.alarm_chunk(index)).flatten())
    }

    /// Tells the alarms of `group`, or else all. Counts those that kept a run from starting.
    fn notify(&self, group: Option<&GroupRef>, change: SchedulerChange) -> usize {
        let notify = |alarm: Arc<dyn Alarm>| {
            let own = Membership::lane(alarm.membership()).group;
            let is_told = group.is_none_or(|group| group.id == own);
            let has_cancelled = is_told && Arc::clone(&alarm).notify(change);
            drop_contained(alarm);
            usize::from(has_cancelled)
        };
        self.alarms().map(notify).sum()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let shared = &self.shared;
        let has_changed = shared.dispatch(|dispatch| {
            // Nothing may hold up a scheduler that is winding down.
            let paused = paused && self.inbox.lock().phase == Phase::Open;
            if paused {
                dispatch.set_paused(true);
            }
            shared.paused.swap(paused, Ordering::Relaxed) != paused
        });
        if has_changed {
            self.notify(None, SchedulerChange::PausedOrResumed);
            // Only now that the jobs have let go of the slots that passed may a queued run start.
            shared.dispatch(|dispatch| dispatch.set_paused(shared.is_paused()));
        }
    }

    /// Sets the limits under a name or a pattern, or with `None` removes them.
    pub(crate) fn set_limits(&self, pattern: &str, limits: Option<Limits>) {
        let now = self.shared.runtime().now();
        (self.shared).dispatch(|dispatch| dispatch.set_limits(pattern, limits, now));
    }

    pub(crate) fn set_group_paused(&self, group: &GroupRef, paused: bool) {
        self.shared.dispatch(|dispatch| {
            dispatch.set_group_paused(group.id, paused && self.inbox.lock().phase == Phase::Open);
        });
    }

    pub(crate) fn abort_group(&self, group: &GroupRef) {
        // Otherwise each job that is aborted would make room for one that is about to be.
        self.shared
            .dispatch(|dispatch| dispatch.hold_group(group.id, true));
        for shard in self.shards.iter() {
            shard.stop_one_shots(Some(group.id), StopMode::Abort, StopCause::Cancelled);
        }
        self.notify(Some(group), SchedulerChange::GroupAborted);
        self.shared
            .dispatch(|dispatch| dispatch.hold_group(group.id, false));
    }

    pub(crate) fn groups(&self) -> Vec<GroupSnapshot> {
        (self.shared).dispatch(|dispatch| dispatch.groups().snapshots())
    }

    /// Moves on to `phase`, and counts the jobs that this call kept from starting.
    pub(crate) fn wind_down(&self, phase: Phase) -> usize {
        self.shards.iter().for_each(|shard| shard.advance_to(phase));
        let cancelled = if phase == Phase::Closed {
            let cancel = |shard: &Arc<Shard>| {
                shard.stop_one_shots(None, StopMode::Cancel, StopCause::Shutdown)
            };
            self.shards.iter().map(cancel).sum::<usize>()
                + self.notify(None, SchedulerChange::Closing)
        } else {
            self.notify(None, SchedulerChange::Draining)
        };
        self.post(|inbox, dispatch| {
            inbox.phase = inbox.phase.max(phase);
            // In the same step, or the driver could find nothing left to do but paused groups.
            dispatch.resume_groups();
        });
        self.set_paused(false);
        cancelled
    }

    /// Aborts every running task but the caller's, and counts them.
    pub(crate) fn abort_running(&self) -> usize {
        let spared = self.shared.current_task().map(|task| task.id);
        self.shared.dispatch(|dispatch| dispatch.abort_all(spared))
    }

    /// No `Scheduler` is left, so nobody could end a pause.
    pub(crate) fn orphan(&self) {
        self.set_paused(false);
        self.shared.dispatch(Dispatch::resume_groups);
        self.inbox.lock().is_orphaned = true;
        self.shared.dispatch(Dispatch::wake_driver);
    }

    /// Returns whether `goal` was reached in time. The driver keeps the time, so that the caller
    /// need not be on a runtime.
    pub(crate) async fn wait(&self, goal: Goal, timeout: Option<Duration>) -> bool {
        if goal == Goal::Stopped && self.shared.dispatch(|dispatch| dispatch.running()) == 0 {
            return true;
        }
        let (reply, answer) = oneshot::channel();
        let waiter = Waiter {
            goal,
            task: self.shared.current_task().map(|task| task.id),
            deadline: timeout.map_or(Time::NEVER, |timeout| self.shared.runtime().now() + timeout),
            reply,
        };
        self.post(|inbox, _| {
            if !inbox.driver_has_ended {
                inbox.waiters.push(waiter);
            }
        });
        answer.await.unwrap_or(true)
    }

    /// For a caller that waits next, or has left the driver nothing urgent to do.
    fn post(&self, change: impl FnOnce(&mut Inbox, &mut Dispatch)) {
        self.shared.dispatch(|dispatch| {
            change(&mut self.inbox.lock(), dispatch);
            match super::CurrentTask::get() {
                // The runner of a job that waits may go on to a job that holds the thread.
                Some(_) => dispatch.wake_driver(),
                None => dispatch.wake_driver_next(),
            }
        });
    }
}

/// Numbers the threads in the order in which they first ask.
#[inline]
fn thread_number() -> usize {
    #[cfg(not(all(test, tickwheel_loom)))]
    static THREADS: AtomicUsize = AtomicUsize::new(1);
    // Loom replays each run, and so needs the count to start anew.
    #[cfg(all(test, tickwheel_loom))]
    loom::lazy_static!(static ref THREADS: AtomicUsize = AtomicUsize::new(1););
    const_thread_local!(static NUMBER: std::cell::Cell<usize> = std::cell::Cell::new(0));
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(THREADS.fetch_add(1, Ordering::Relaxed));
        }
        number.get()
    })
}
