//! What happens to jobs, told to any number of listeners.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{Stream, stream};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};

use super::Outcome;
use crate::unwind::shield;

/// How far a listener may fall behind before it loses events.
const CAPACITY: usize = 4096;

/// Something that happened to a job, from [`Scheduler::events`](crate::Scheduler::events).
///
/// A job behind a [`JobHandle`](crate::JobHandle) has no name, and is run 1, attempt 1.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An attempt has started.
    #[non_exhaustive]
    Started {
        /// The job's name.
        name: Option<Arc<str>>,
        /// The number of the run, from 1.
        run: u64,
        /// The number of the attempt, from 1.
        attempt: u32,
        /// How long it had been due.
        late: Duration,
        /// The job's group.
        group: Option<Arc<str>>,
        /// The handler of a stored job.
        handler: Option<Arc<str>>,
    },
    /// An attempt has ended.
    #[non_exhaustive]
    Ended {
        /// The job's name.
        name: Option<Arc<str>>,
        /// The number of the run, from 1.
        run: u64,
        /// The number of the attempt, from 1.
        attempt: u32,
        /// How it ended.
        outcome: Outcome,
        /// How long it had been due when it started.
        late: Duration,
        /// How long it ran.
        duration: Duration,
        /// The job's group.
        group: Option<Arc<str>>,
        /// The handler of a stored job.
        handler: Option<Arc<str>>,
        /// The [`Status::id`](crate::Status::id) of a job that has one.
        id: Option<u64>,
    },
    /// The overlap policy or the missed policy has dropped slots.
    #[non_exhaustive]
    Skipped {
        /// The job's name.
        name: Option<Arc<str>>,
        /// How many.
        slots: u64,
        /// The job's group.
        group: Option<Arc<str>>,
        /// The handler of a stored job.
        handler: Option<Arc<str>>,
    },
    /// An attempt has failed, and another will follow.
    #[non_exhaustive]
    Retrying {
        /// The job's name.
        name: Option<Arc<str>>,
        /// The number of the run, from 1.
        run: u64,
        /// The number of the attempt to come.
        attempt: u32,
        /// How long until then.
        delay: Duration,
        /// The job's group.
        group: Option<Arc<str>>,
        /// The handler of a stored job.
        handler: Option<Arc<str>>,
    },
    /// This listener fell behind.
    #[non_exhaustive]
    Lagged {
        /// How many events it will never see.
        lost: u64,
    },
}

#[derive(Default)]
pub(crate) struct Observers {
    /// Made for the first listener. `None` is the last message.
    channel: OnceLock<Sender<Option<Event>>>,
    listeners: Arc<AtomicUsize>,
    ended: AtomicBool,
}

struct Listener {
    receiver: Receiver<Option<Event>>,
    count: Arc<AtomicUsize>,
}

impl Observers {
    pub(crate) fn has_listeners(&self) -> bool {
        // Relaxed: whatever orders a job after the subscription also carries the count.
        self.listeners.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn emit(&self, event: impl FnOnce() -> Event) {
        if self.has_listeners() {
            self.send(Some(event()));
        }
    }

    /// Sends an event that is rare enough to be made whether anyone listens or not.
    pub(crate) fn report(&self, event: Event) {
        #[cfg(feature = "metrics")]
        if let Event::Skipped { handler, slots, .. } = &event {
            super::metrics::skipped(handler.as_deref(), *slots);
        }
        self.emit(|| event);
    }

    fn send(&self, message: Option<Event>) {
        if let Some(channel) = self.channel.get() {
            // It fails only if the last listener has just left.
            shield(|| _ = channel.send(message));
        }
    }

    pub(crate) fn end(&self) {
        // Both sides swap, so one sees the other: a listener gets the flag or the last message.
        self.ended.swap(true, Ordering::AcqRel);
        self.send(None);
    }

    pub(crate) fn subscribe(&self) -> impl Stream<Item = Event> + Send + Unpin + use<> {
        let channel = self.channel.get_or_init(|| broadcast::channel(CAPACITY).0);
        self.listeners.fetch_add(1, Ordering::Relaxed);
        let listener = Listener {
            receiver: channel.subscribe(),
            count: Arc::clone(&self.listeners),
        };
        let listener = (!self.ended.fetch_or(false, Ordering::AcqRel)).then_some(listener);
        futures::StreamExt::fuse(Box::pin(stream::unfold(listener, |mut listener| async {
            let event = match listener.as_mut()?.receiver.recv().await {
                Ok(event) => event?,
                Err(RecvError::Lagged(lost)) => Event::Lagged { lost },
                Err(RecvError::Closed) => return None,
            };
            Some((event, listener))
        })))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}
