//! Sleeping until a steady time, however far away.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::time::Time;

/// Tokio's wheel spans about two years, and older releases mishandle what lies beyond.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 86_400);

/// One reused Tokio timer. Poll it only on the runtime.
#[derive(Default)]
pub(crate) struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    /// What the sleep was last set for, before any cap.
    target: Option<Time>,
}

impl Timer {
    /// Holds no timer for `Time::NEVER`, so that paused time does not leap.
    pub(crate) fn poll_until(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        if time == Time::NEVER {
            *self = Timer::default();
            return Poll::Pending;
        }
        loop {
            let sleep = match &mut self.sleep {
                Some(sleep) if self.target == Some(time) => sleep,
                Some(sleep) => {
                    sleep.as_mut().reset(capped(time));
                    sleep
                }
                None => self
                    .sleep
                    .insert(Box::pin(tokio::time::sleep_until(capped(time)))),
            };
            self.target = Some(time);
            // A task that has used up its budget must still see its timeout.
            ready!(Pin::new(&mut tokio::task::coop::unconstrained(sleep.as_mut())).poll(cx));
            self.target = None;
            if Time::from(sleep.deadline().into_std()) >= time {
                return Poll::Ready(());
            }
        }
    }
}

fn capped(time: Time) -> Instant {
    let now = Instant::now();
    now + time.since(now.into_std().into()).min(LONGEST_SLEEP)
}
