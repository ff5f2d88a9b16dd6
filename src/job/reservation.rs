//! A place in the queue for a permit, for a caller that has yet to fetch its job.
//!
//! A store's worker must not claim a job that it cannot start soon, since another worker might. But
//! on a scheduler that other jobs keep full, the only way to a permit is to queue for one. So the
//! worker queues a reservation, and claims the job once that holds a permit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use tokio::sync::Notify;

use crate::observe::{Label, Outcome};
use crate::runtime::{
    Alarm, AlarmId, BoxedTask, CellId, FiredBy, Membership, SchedulerChange, Shard, Task,
};
use crate::sync::Mutex;
use crate::time::{Deadline, Time};

/// Dropping it leaves the queue, or passes the permit on to the job that is first in the queue.
pub(crate) struct Reservation(Arc<Shared>);

struct Shared {
    shard: Arc<Shard>,
    membership: Membership,
    state: Mutex<State>,
    granted: Arc<Notify>,
    /// Wakes the task that holds the permit.
    holder: AtomicWaker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Queued(AlarmId),
    Granted(AlarmId),
    /// It has been dropped, but its task still has the permit.
    Leaving(AlarmId),
    Ended,
}

impl Reservation {
    /// Joins the queue. `granted` is notified when the reservation has its permit.
    pub(crate) fn new(
        shard: &Arc<Shard>,
        membership: Membership,
        granted: Arc<Notify>,
    ) -> Reservation {
        let shared = Arc::new(Shared {
            shard: Arc::clone(shard),
            membership,
            state: Mutex::new(State::Ended),
            granted,
            holder: AtomicWaker::new(),
        });
        let (mut state, now) = (shared.state.lock(), shard.shared.runtime().now());
        if let Some(alarm) = shard.add_alarm(
            shared.clone(),
            FiredBy::Runner,
            shard.shared.next_sequence(),
        ) {
            *state = State::Queued(alarm);
            shard.set_alarm(alarm, Deadline::steady(now), now);
        }
        drop(state);
        Reservation(shared)
    }

    pub(crate) fn is_granted(&self) -> bool {
        matches!(*self.0.state.lock(), State::Granted(_))
    }

    pub(crate) fn priority(&self) -> i16 {
        self.0.membership.priority
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl Shared {
    fn leave(&self) {
        let mut state = self.state.lock();
        match *state {
            State::Queued(alarm) => {
                self.shard.remove_alarm(alarm);
                *state = State::Ended;
            }
            State::Granted(alarm) => *state = State::Leaving(alarm),
            State::Leaving(_) | State::Ended => {}
        }
        drop(state);
        self.holder.wake();
    }
}

impl Alarm for Shared {
    fn start(self: Arc<Self>, _: CellId, _: Time) -> Option<BoxedTask> {
        let mut state = self.state.lock();
        let State::Queued(alarm) = *state else {
            self.shard.end_attempt(self.membership(), None, None);
            return None;
        };
        *state = State::Granted(alarm);
        drop(state);
        self.granted.notify_one();
        Some(Box::pin(Holder(self)))
    }

    fn notify(self: Arc<Self>, change: SchedulerChange) -> bool {
        if matches!(change, SchedulerChange::Draining | SchedulerChange::Closing) {
            self.leave();
        }
        false
    }

    fn membership(&self) -> Option<&Membership> {
        Some(&self.membership)
    }
}

/// The task that holds the permit.
struct Holder(Arc<Shared>);

impl Task for Holder {
    fn label(&self) -> Label<'_> {
        Label {
            is_silent: true,
            ..Label::ONE_SHOT
        }
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.0.holder.register(cx.waker());
        match *self.0.state.lock() {
            State::Granted(_) => Poll::Pending,
            _ => Poll::Ready(Outcome::Succeeded),
        }
    }

    fn discard(self: Pin<&mut Self>) {}

    fn end(&self, _: &Outcome) {
        let Shared {
            shard,
            membership,
            state,
            ..
        } = &*self.0;
        shard.end_attempt(Some(membership), None, None);
        let old = std::mem::replace(&mut *state.lock(), State::Ended);
        if let State::Granted(alarm) | State::Leaving(alarm) = old {
            shard.remove_alarm(alarm);
        }
    }
}
