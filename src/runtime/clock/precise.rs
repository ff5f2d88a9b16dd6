//! A timer that is not rounded to milliseconds: Linux's `timerfd`.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::TokioRuntime;
use super::timer::LONGEST_SLEEP;
use crate::time::Time;

pub(crate) struct PreciseTimer {
    fd: AsyncFd<OwnedFd>,
    target: Time,
}

impl PreciseTimer {
    /// Panics at the caller's line if the runtime has no I/O driver.
    #[track_caller]
    pub(crate) fn new() -> Option<PreciseTimer> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let fd = match timerfd_create(TimerfdClockId::Monotonic, flags) {
            // Its successor is `unsafe`, for descriptors that may close or change while they are
            // registered. An `OwnedFd` that is never replaced does neither.
            #[allow(deprecated)]
            Ok(fd) => AsyncFd::with_interest(fd, Interest::READABLE),
            Err(error) => Err(error.into()),
        };
        let fd = fd.inspect_err(|error| tracing::warn!(%error, "no precise timer; using Tokio's"));
        let target = Time::NEVER;
        fd.ok().map(|fd| PreciseTimer { fd, target })
    }

    /// `None` if Tokio's timer is needed too, or instead.
    pub(crate) fn poll_until(
        &mut self,
        time: Time,
        runtime: &TokioRuntime,
        cx: &mut Context<'_>,
    ) -> Option<Poll<()>> {
        if runtime.has_virtual_time() {
            return None;
        }
        // This fails only while the runtime shuts down.
        let poll = self.poll_fd(time, cx).ok()?;
        // Time can still be paused, and then only Tokio's timer follows it.
        (poll.is_ready() || !runtime.is_pausable()).then_some(poll)
    }

    fn poll_fd(&mut self, time: Time, cx: &mut Context<'_>) -> io::Result<Poll<()>> {
        // Setting the timer clears its count, and each expiry is a new edge. So it is never read.
        while let Poll::Ready(guard) = self.fd.poll_read_ready(cx) {
            guard?.clear_ready();
            self.target = Time::MIN;
        }
        if time == self.target {
            return Ok(Poll::Pending);
        }
        let wait = match time.since(Instant::now().into()) {
            // Zero switches the timer off.
            _ if time == Time::NEVER => Duration::ZERO,
            Duration::ZERO => return Ok(Poll::Ready(())),
            wait => wait.min(LONGEST_SLEEP),
        };
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: wait.try_into().map_err(io::Error::other)?,
        };
        timerfd_settime(self.fd.get_ref(), TimerfdTimerFlags::empty(), &setting)?;
        self.target = time;
        Ok(Poll::Pending)
    }
}
