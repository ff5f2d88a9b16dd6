//! When to add a runner. Pure: time is an argument, and what to do is a return value.
//!
//! One runner is cheapest, because a second only contends for locks. But a job may be slow, or hold
//! its thread, and then the work behind it needs another. So:
//!
//! 1. Work that arrives gets a runner, unless one is on its way already.
//! 2. If work could still be stuck behind a poll, the driver *watches*: it looks at the pace about
//!    once a millisecond, and adds a runner if too few polls have begun.
//! 3. While polls are slow, each runner that takes work wakes one more, as Tokio's workers do.
//!
//! The counts may be too low, which costs a spare runner. They are never too high for longer than
//! one look, which would leave work stuck.

use std::time::Duration;

use crate::sync::MODEL_CHECKED;
use crate::time::Time;

/// Polls that are quicker than this on average gain nothing from a second runner.
const QUICK_POLL: Duration = Duration::from_micros(2);

/// The driver steps in only if polls take this long on average. Runners notice the rest themselves.
const STUCK_POLL: Duration = Duration::from_micros(20);

/// What a runner is allowed on top of that, for waking up with a cold cache.
const START_UP: Duration = Duration::from_micros(30);

/// How soon a watching driver looks again. Tokio's timer rounds it up to the next millisecond.
const WATCH_INTERVAL: Duration = Duration::from_micros(200);

/// A slice that took this long had a job that holds its thread.
const BLOCKED_SLICE: Duration = Duration::from_millis(10);

/// The driver hands over for a lone job once in this long on average, and up to `LONE_BURST` times
/// in a row. That covers a quiet scheduler fully, and costs a busy one next to nothing.
const LONE_INTERVAL: Duration = Duration::from_millis(50);
const LONE_BURST: u32 = 64;

/// What a runner has measured in one slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) polls: u32,
    pub(crate) elapsed: Duration,
    /// The mean of a sample, without the time between two polls.
    pub(crate) typical_poll: Duration,
}

/// Who must be woken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Help {
    pub(super) runner: bool,
    pub(super) driver: bool,
}

/// What the driver must do at the end of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Review {
    pub(super) runner: bool,
    /// The runner will start on the driver's worker, and may hold it. If the other workers are
    /// asleep, none of them is watching Tokio's timers. So the driver must yield, which wakes one.
    pub(super) hand_over: bool,
    pub(super) next: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Watch {
    Off,
    Requested,
    /// `polls` has been counted since then.
    Since(Time),
}

pub(super) struct Scaler {
    is_multi_thread: bool,
    /// Runners that have been woken or have yielded, and that Tokio has yet to poll.
    scheduled: usize,
    /// Runners that are polling jobs.
    active: usize,
    polls: u32,
    watch: Watch,
    is_slow: bool,
    has_seen_blocking: bool,
    /// When the hand-overs for lone jobs so far will have been paid for.
    lone_paid_until: Time,
}

impl Scaler {
    pub(super) fn new(workers: usize) -> Scaler {
        Scaler {
            is_multi_thread: workers > 1,
            scheduled: 0,
            active: 0,
            polls: 0,
            watch: Watch::Off,
            // The model's clock stands still, so its watch would never find anything stuck.
            is_slow: MODEL_CHECKED,
            has_seen_blocking: false,
            lone_paid_until: Time::MIN,
        }
    }

    pub(super) fn has_seen_blocking(&self) -> bool {
        self.has_seen_blocking
    }

    /// Something new can be polled.
    pub(super) fn on_work(&mut self) -> Help {
        let is_covered = !self.is_multi_thread || (self.watch != Watch::Off && !self.is_slow);
        let runner = self.add_runner_if(self.active == 0 || !is_covered);
        let driver = !runner && self.request_watch();
        Help { runner, driver }
    }

    /// A runner begins a poll. Returns whether it matters if work is left behind that.
    pub(super) fn on_poll(&mut self) -> bool {
        self.polls = self.polls.saturating_add(1);
        self.is_multi_thread && (self.is_slow || self.watch == Watch::Off)
    }

    /// Work is left behind a poll that may take long.
    pub(super) fn on_work_left(&mut self) -> Help {
        Help {
            runner: self.add_runner_if(self.is_slow),
            driver: self.request_watch(),
        }
    }

    /// A spare runner stops, and leaves work to the others.
    pub(super) fn on_leaving_work(&mut self) -> Help {
        Help {
            runner: false,
            driver: self.request_watch(),
        }
    }

    fn add_runner_if(&mut self, is_wanted: bool) -> bool {
        let is_added = is_wanted && self.scheduled == 0;
        self.scheduled += usize::from(is_added);
        is_added
    }

    fn request_watch(&mut self) -> bool {
        let is_new = self.is_multi_thread && self.watch == Watch::Off;
        if is_new {
            self.watch = Watch::Requested;
        }
        is_new
    }

    /// A parked runner is woken only so that it ends.
    pub(super) fn on_dismissal(&mut self) {
        self.scheduled += 1;
    }

    pub(super) fn on_slice_start(&mut self, was_scheduled: bool) {
        self.scheduled = self.scheduled.saturating_sub(was_scheduled.into());
        self.active += 1;
    }

    /// A runner stops. Returns whether it should come back.
    pub(super) fn on_slice_end(&mut self, pace: Pace, has_work: bool) -> bool {
        self.active = self.active.saturating_sub(1);
        if pace.polls > 0 && self.is_multi_thread && !MODEL_CHECKED {
            // Runners that contend slow each other down, so the slice's own pace is not enough.
            self.is_slow =
                pace.typical_poll > QUICK_POLL && pace.elapsed > START_UP + QUICK_POLL * pace.polls;
            self.has_seen_blocking |= pace.elapsed >= BLOCKED_SLICE;
        }
        let is_spare = self.scheduled > 0 || (self.active > 0 && !self.is_slow);
        let comes_back = has_work && !is_spare;
        self.scheduled += usize::from(comes_back);
        if self.active == 0 && self.scheduled == 0 {
            // The workers may all go to sleep now, and the next to wake may be the only one.
            self.watch = Watch::Off;
        }
        comes_back
    }

    /// Ends a turn of the driver. `runnable` counts what can be polled now, and `has_later_work`
    /// says whether a job that held up Tokio's timers could delay another.
    pub(super) fn review(&mut self, now: Time, runnable: usize, has_later_work: bool) -> Review {
        let polls = self.polls;
        let elapsed = match self.watch {
            Watch::Since(start) => Some(now.since(start)).filter(|&elapsed| elapsed > START_UP),
            Watch::Off | Watch::Requested => None,
        };
        if runnable > 0 && elapsed.is_some_and(|elapsed| elapsed > START_UP + STUCK_POLL * polls) {
            self.is_slow = true;
            // The runners that were on their way may be stuck behind a job too.
            self.scheduled = 0;
            self.active = if polls == 0 { 0 } else { self.active };
        }
        let runner = self.add_runner_if(runnable > 0 && (self.active == 0 || self.is_slow));

        let is_exposed = runnable > usize::from(runner);
        let is_busy = self.watch != Watch::Off && self.active > 0 && polls > 0;
        let watches = self.is_multi_thread && (is_exposed || is_busy);
        if !watches {
            self.watch = Watch::Off;
        } else if elapsed.is_some() || !matches!(self.watch, Watch::Since(_)) {
            (self.watch, self.polls) = (Watch::Since(now), 0);
        }
        let may_hand_over = runner && self.is_multi_thread;
        Review {
            runner,
            hand_over: may_hand_over && (watches || (has_later_work && self.allows_lone(now))),
            next: if watches {
                now + WATCH_INTERVAL
            } else {
                Time::NEVER
            },
        }
    }

    /// A lone Tokio task that blocks holds up the timers too, so this goes beyond what Tokio does.
    /// It doubles the cost of waking up, and so is rationed until a job has been seen to block.
    fn allows_lone(&mut self, now: Time) -> bool {
        let is_allowed = self.lone_paid_until < now + LONE_INTERVAL * LONE_BURST;
        if is_allowed {
            self.lone_paid_until = self.lone_paid_until.max(now) + LONE_INTERVAL;
        }
        is_allowed || self.has_seen_blocking
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests;
