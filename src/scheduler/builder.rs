//! A scheduler's settings.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::{Inner, Scheduler};
use crate::runtime::{Engine, Settings, TokioRuntime, WallClock};

/// Configures a [`Scheduler`]. From [`Scheduler::builder`].
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    limit: Option<NonZeroUsize>,
    runtime: Option<Handle>,
    wall_clock: Option<WallClock>,
    precise_timing: bool,
    #[cfg(feature = "cron")]
    time_zone: Option<jiff::tz::TimeZone>,
}

impl Builder {
    /// Runs at most this many jobs at once. There is no limit by default.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_concurrency(mut self, limit: usize) -> Builder {
        assert!(
            limit > 0,
            "`max_concurrency` must be at least 1; use `usize::MAX` for no limit"
        );
        self.limit = NonZeroUsize::new(limit);
        self
    }

    /// Runs the jobs on this runtime, in place of the current one.
    pub fn runtime(mut self, runtime: Handle) -> Builder {
        self.runtime = Some(runtime);
        self
    }

    /// Follows this wall clock, in place of the system's.
    pub fn wall_clock(mut self, clock: WallClock) -> Builder {
        self.wall_clock = Some(clock);
        self
    }

    /// Reads cron expressions that name no zone in this one, in place of UTC.
    #[cfg(feature = "cron")]
    pub fn time_zone(mut self, zone: jiff::tz::TimeZone) -> Builder {
        self.time_zone = Some(zone);
        self
    }

    /// Starts jobs within tens of microseconds of their time, where Tokio's timer takes a
    /// millisecond or two.
    ///
    /// On Linux the driver then waits on a `timerfd`. That needs the runtime's I/O driver, and
    /// costs a wake-up for each distinct deadline. On other systems and on paused time, Tokio's
    /// timer is used as before.
    #[cfg(feature = "precise-timing")]
    pub fn precise_timing(mut self) -> Builder {
        self.precise_timing = true;
        self
    }

    /// Starts the scheduler.
    ///
    /// # Panics
    ///
    /// If there is no current runtime and none was given, or if the runtime was built without
    /// timers, or without the I/O that precise timing needs.
    #[track_caller]
    pub fn build(self) -> Scheduler {
        let runtime = self.runtime.or_else(|| Handle::try_current().ok()).expect(
            "a scheduler needs a Tokio runtime: build it inside one, \
             or pass a handle to `Scheduler::builder().runtime(..)`",
        );
        let engine = Engine::start(Settings {
            runtime: TokioRuntime::new(runtime),
            limit: self.limit.map_or(usize::MAX, NonZeroUsize::get),
            wall_clock: self.wall_clock.unwrap_or_default(),
            precise_timing: self.precise_timing,
            #[cfg(feature = "cron")]
            time_zone: self.time_zone.unwrap_or(jiff::tz::TimeZone::UTC),
        });
        Scheduler(Arc::new(Inner {
            engine,
            registry: Arc::default(),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            sources: Default::default(),
        }))
    }
}
