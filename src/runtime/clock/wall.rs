//! The calendar's clock, as an offset from Tokio's.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::Handle;

use super::TokioRuntime;
use crate::sync::Mutex;
use crate::time::{Clock, Deadline, Now, Time, nanos};

/// How often the system clock is compared with Tokio's while a job follows it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The two clocks cannot be read at once. A change below this is noise, and ignoring it keeps
/// paused time exact.
const NOISE: i128 = nanos(Duration::from_micros(100));

/// A smaller move back is drift, which is not worth telling every job.
const STEP: i128 = nanos(Duration::from_millis(100));

/// The clock that cron and wall-clock deadlines follow.
///
/// It moves with Tokio's clock, so it follows paused time with no set-up. Clones share one clock.
/// Pass one to [`Builder::wall_clock`](crate::Builder::wall_clock) to fix the date in a test.
///
/// ```
/// use std::time::{Duration, UNIX_EPOCH};
/// use tickwheel::WallClock;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let clock = WallClock::starting_at(UNIX_EPOCH);
/// tokio::time::sleep(Duration::from_secs(60)).await;
/// assert_eq!(clock.now(), UNIX_EPOCH + Duration::from_secs(60));
/// # }
/// ```
#[derive(Clone)]
pub struct WallClock(Arc<Inner>);

struct Inner {
    follows_system: bool,
    state: Mutex<ClockState>,
}

/// A scheduler, which must look at its timers again after [`WallClock::set`].
pub(crate) trait StepListener: Send + Sync {
    fn on_step(&self);
}

#[derive(Default)]
struct ClockState {
    /// Whose time this clock moves with: the runtime that made it, or else its first scheduler's.
    runtime: Option<TokioRuntime>,
    reading: Reading,
    /// The part of the offset that comes from the system clock.
    system_offset: i128,
    listeners: Vec<Weak<dyn StepListener>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// Wall time minus steady time.
    pub(crate) offset: i128,
    /// The sum of all steps back so far.
    pub(crate) stepped_back: i128,
}

impl WallClock {
    /// The system's clock, with its steps and suspends. This is the default.
    pub fn system() -> WallClock {
        WallClock::new(true)
    }

    /// A clock that shows `time` now, and ignores the system's.
    ///
    /// `time` is a [`SystemTime`], a `jiff::Timestamp` or a `jiff::ZonedDateTime`.
    pub fn starting_at(time: impl Into<Deadline>) -> WallClock {
        let clock = WallClock::new(false);
        clock.set(time);
        clock
    }

    fn new(follows_system: bool) -> WallClock {
        let mut state = ClockState {
            runtime: Handle::try_current().ok().map(TokioRuntime::new),
            ..ClockState::default()
        };
        state.follow_system();
        let state = Mutex::new(state);
        WallClock(Arc::new(Inner {
            follows_system,
            state,
        }))
    }

    /// Steps this clock to `time`, forward or back. The system's clock is not touched.
    pub fn set(&self, time: impl Into<Deadline>) {
        let time = time.into();
        let mut state = self.fresh();
        let now = state.now();
        state.step(now.convert(time, Clock::Wall) - now.on(Clock::Wall));
        let listeners = Vec::from_iter(state.listeners.iter().filter_map(Weak::upgrade));
        drop(state);
        listeners.iter().for_each(|listener| listener.on_step());
    }

    /// The time that this clock shows.
    pub fn now(&self) -> SystemTime {
        self.both().show(None)
    }

    /// This clock and its runtime's, at one moment.
    pub(crate) fn both(&self) -> Now {
        self.fresh().now()
    }

    fn fresh(&self) -> impl std::ops::DerefMut<Target = ClockState> {
        let mut state = self.0.state.lock();
        if self.0.follows_system {
            state.follow_system();
        }
        state
    }

    pub(crate) fn read(&self) -> Reading {
        self.fresh().reading
    }

    pub(crate) fn attach(&self, runtime: &TokioRuntime, listener: Weak<dyn StepListener>) {
        let mut state = self.0.state.lock();
        if state.runtime.is_none() {
            let before = state.now().steady;
            state.runtime = Some(runtime.clone());
            if !self.0.follows_system {
                state.reading.offset += before - state.now().steady;
            }
        }
        state.listeners.retain(|old| old.strong_count() > 0);
        state.listeners.push(listener);
    }

    /// When to look for a step next. Never on paused time, where each look would be a leap.
    pub(crate) fn next_check(&self, runtime: &TokioRuntime, now: Time) -> Time {
        if self.0.follows_system && !runtime.has_virtual_time() {
            now + CHECK_INTERVAL
        } else {
            Time::NEVER
        }
    }
}

impl ClockState {
    fn now(&self) -> Now {
        let runtime = self.runtime.as_ref();
        Now {
            steady: runtime.map_or_else(|| Instant::now().into(), TokioRuntime::now),
            offset: self.reading.offset,
        }
    }

    fn follow_system(&mut self) {
        let (before, wall, after) = (Instant::now(), SystemTime::now(), Instant::now());
        let [most, least] = [before, after].map(|steady| Time::from(wall) - Time::from(steady));
        // Taking the least keeps this clock from running ahead of the system's.
        if !(least - NOISE..=most).contains(&self.system_offset) {
            self.step(least - self.system_offset);
            self.system_offset = least;
        }
    }

    fn step(&mut self, step: i128) {
        self.reading.offset += step;
        if step <= -STEP {
            self.reading.stepped_back -= step;
        }
    }
}

impl Now {
    /// The wall time of `deadline`, or else of this moment, for users to read.
    pub(crate) fn show(self, deadline: Option<Deadline>) -> SystemTime {
        let deadline = deadline.unwrap_or(Deadline::steady(self.steady));
        self.convert(deadline, Clock::Wall).to_system_time()
    }
}

impl Default for WallClock {
    fn default() -> WallClock {
        WallClock::system()
    }
}

impl fmt::Debug for WallClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WallClock")
            .field("now", &self.now())
            .field("follows_system", &self.0.follows_system)
            .finish()
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::Scheduler;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Makes the next look at the system clock find it an hour further on, and wakes nobody.
    fn suspend_for_an_hour(clock: &WallClock) {
        clock.0.state.lock().system_offset -= nanos(HOUR);
    }

    /// On real time, since paused time switches the watch off.
    #[tokio::test]
    async fn the_system_clock_is_watched_only_while_a_job_follows_it() {
        let clock = WallClock::system();
        let scheduler = Scheduler::builder().wall_clock(clock.clone()).build();
        let offset = || clock.0.state.lock().reading.offset;
        let steady = scheduler.spawn_after(HOUR / 2, async {});
        scheduler.idle().await;
        let before = offset();
        suspend_for_an_hour(&clock);
        sleep(CHECK_INTERVAL * 3 / 2).await;
        assert_eq!(offset(), before);

        let wall = scheduler.spawn_at(clock.now() + HOUR / 2, async {});
        scheduler.idle().await;
        suspend_for_an_hour(&clock);
        timeout(30 * CHECK_INTERVAL, wall).await.unwrap().unwrap();
        assert!(!steady.is_finished());
    }
}
