//! What a caller that makes its own attempts, as a store's worker does, needs of a scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot};

use super::Scheduler;
use crate::job::{AttemptHandle, AttemptInfo, AttemptResult, Reservation, Run};
use crate::observe::Observers;
use crate::runtime::{Goal, GroupKind, GroupRef, Membership};
use crate::sync::Mutex;

/// The callers that may have jobs due which the scheduler knows nothing of.
#[derive(Default)]
pub(super) struct Sources {
    idle_requests: Mutex<Vec<mpsc::UnboundedSender<oneshot::Sender<()>>>>,
    /// How many attempts they have spawned.
    spawned: AtomicU64,
}

impl Scheduler {
    /// Runs one attempt under the scheduler's limit. The attempts of each group, or else of each
    /// handler, take turns with all other jobs. See [`AttemptHandle::spawn`].
    pub(crate) fn spawn_attempt<Fut>(
        &self,
        info: AttemptInfo,
        start: impl FnOnce(Run) -> Fut + Send + 'static,
        on_end: impl FnOnce(Option<AttemptResult>) + Send + 'static,
    ) -> AttemptHandle
    where
        Fut: Future<Output = AttemptResult> + Send + 'static,
    {
        let membership =
            self.membership(info.group.as_ref().unwrap_or(&info.handler), info.priority);
        self.0.sources.spawned.fetch_add(1, Ordering::Relaxed);
        AttemptHandle::spawn(self.0.engine.local_shard(), membership, info, start, on_end)
    }

    /// Queues for a permit as an attempt of this group or handler would.
    pub(crate) fn reserve(&self, queue: &str, priority: i16, granted: Arc<Notify>) -> Reservation {
        Reservation::new(
            self.0.engine.local_shard(),
            self.membership(queue, priority),
            granted,
        )
    }

    fn membership(&self, queue: &str, priority: i16) -> Membership {
        let group = Some(GroupRef::new(
            &self.0.engine.shared,
            GroupKind::Unlimited,
            queue,
        ));
        Membership { group, priority }
    }

    /// A request for each call to [`idle`](Scheduler::idle). The caller replies once it has nothing
    /// left that may start, and has dealt with the ends of its attempts.
    pub(crate) fn idle_requests(&self) -> mpsc::UnboundedReceiver<oneshot::Sender<()>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut senders = self.0.sources.idle_requests.lock();
        senders.retain(|sender| !sender.is_closed());
        senders.push(sender);
        receiver
    }

    /// Waits until the engine and all sources are idle at once.
    pub(super) async fn idle_with_sources(&self) {
        let (engine, sources) = (&self.0.engine, &self.0.sources);
        let work_so_far = || {
            (
                sources.spawned.load(Ordering::Relaxed),
                engine.stats().ended(),
            )
        };
        loop {
            engine.wait(Goal::Idle, None).await;
            let before = work_so_far();
            let senders = sources.idle_requests.lock().clone();
            let replies = Vec::from_iter(senders.iter().filter_map(|sender| {
                let (request, reply) = oneshot::channel();
                sender.send(request).ok().map(|()| reply)
            }));
            if join_all(replies).await.is_empty() {
                return;
            }
            engine.wait(Goal::Idle, None).await;
            // A job that has run meanwhile may have given a source more to do.
            if work_so_far() == before {
                return;
            }
        }
    }

    /// The zone of its own cron expressions that name none.
    pub(crate) fn time_zone(&self) -> &jiff::tz::TimeZone {
        &self.0.engine.shared.settings.time_zone
    }

    /// Whether it takes new jobs.
    pub(crate) fn is_open(&self) -> bool {
        self.0.engine.local_shard().is_open()
    }

    pub(crate) fn observers(&self) -> &Observers {
        &self.0.engine.shared.observers
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.engine.shared.runtime().handle
    }
}
