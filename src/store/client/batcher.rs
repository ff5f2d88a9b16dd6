//! Lets calls that are made at the same time share one trip to the database.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::TryFutureExt;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::store::backend::{DEFAULT_LIMIT, Database, limited};
use crate::store::batch_len;
use crate::store::error::Result;

/// The most requests in a batch, and about the most bytes.
const MAX_BATCH: (usize, usize) = (1024, 4 << 20);

/// A call that can be served together with others of its kind.
pub(crate) trait Request: Sized + Send + Sync + 'static {
    type Reply: Send + 'static;

    /// About how much it sends to the database.
    fn bytes(&self) -> usize;

    /// Returns one reply for each request, in their order.
    fn serve(
        database: &Database,
        batch: &[Self],
    ) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

/// Queues of requests, each with a task that serves it while there are any.
///
/// Nobody waits for company. A lone request is served at once, and those that arrive meanwhile
/// make the next batch. A task does the work so that no caller depends on another being polled.
/// Each runtime has its own queue, since a task stops whenever its runtime does.
pub(super) struct Batcher<R: Request> {
    database: Arc<Database>,
    queues: Mutex<Queues<R>>,
}

type Queues<R> = HashMap<runtime::Id, VecDeque<(R, ReplyTo<R>)>>;

type ReplyTo<R> = oneshot::Sender<(R, Result<<R as Request>::Reply>)>;

/// The task of one queue.
struct Server<R: Request> {
    batcher: Arc<Batcher<R>>,
    /// `None` once it has found the queue empty, and removed it.
    queue: Option<runtime::Id>,
}

impl<R: Request> Batcher<R> {
    pub(super) fn new(database: &Arc<Database>) -> Arc<Batcher<R>> {
        Arc::new(Batcher {
            database: Arc::clone(database),
            queues: Mutex::default(),
        })
    }

    /// Gives the request back with its reply, or with the error of its whole batch.
    pub(super) async fn submit(self: &Arc<Self>, request: R) -> Result<(R, Result<R::Reply>)> {
        let (runtime, (sender, reply)) = (Handle::current(), oneshot::channel());
        let has_server = {
            let mut queues = self.queues();
            let has_server = queues.contains_key(&runtime.id());
            let queue = queues.entry(runtime.id()).or_default();
            queue.push_back((request, sender));
            has_server
        };
        if !has_server {
            let (batcher, queue) = (Arc::clone(self), Some(runtime.id()));
            runtime.spawn(Server { batcher, queue }.run());
        }
        let reply = reply.map_err(|_| sqlx::Error::Io(ErrorKind::Interrupted.into()));
        // Either this batch or the one ahead may meet a limit, and that error says more.
        limited(3 * DEFAULT_LIMIT, reply).await
    }

    fn queues(&self) -> MutexGuard<'_, Queues<R>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Request> Server<R> {
    async fn run(mut self) {
        while let Some((requests, senders)) = self.next_batch() {
            let replies = match R::serve(&self.batcher.database, &requests).await {
                Ok(replies) => Vec::from_iter(replies.into_iter().map(Ok)),
                Err(error) => Vec::from_iter(requests.iter().map(|_| Err(error.share()))),
            };
            let was_shared = requests.len() > 1;
            for (sender, reply) in senders.into_iter().zip(requests.into_iter().zip(replies)) {
                let _ = sender.send(reply);
            }
            if was_shared {
                // Callers in a loop get to join the next batch.
                tokio::task::yield_now().await;
            }
        }
    }

    fn next_batch(&mut self) -> Option<(Vec<R>, Vec<ReplyTo<R>>)> {
        let (id, mut queues) = (self.queue?, self.batcher.queues());
        while let Some(queue) = queues.get_mut(&id).filter(|queue| !queue.is_empty()) {
            let len = batch_len(queue.iter().map(|(request, _)| request.bytes()), MAX_BATCH);
            let wanted = queue.drain(..len).filter(|(_, to)| !to.is_closed());
            let (requests, senders): (Vec<_>, _) = wanted.unzip();
            if !requests.is_empty() {
                return Some((requests, senders));
            }
        }
        queues.remove(&self.queue.take()?);
        None
    }
}

impl<R: Request> Drop for Server<R> {
    /// Fails the requests that still wait, as at the shutdown of the runtime.
    fn drop(&mut self) {
        let waiting = self.queue.map(|id| self.batcher.queues().remove(&id));
        drop(waiting);
    }
}
