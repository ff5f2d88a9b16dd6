//! Lets calls that are made at the same time share one trip to the database.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use crate::store::db::{DEFAULT_LIMIT, Database, limited};
use crate::store::error::Result;

/// The most requests in a batch, and about the most bytes.
const MAX_BATCH: (usize, usize) = (4096, 4 << 20);

/// A call that can be served together with others of its kind.
pub(super) trait Request: Sized + Send + Sync + 'static {
    type Reply: Send + 'static;

    /// About how much it sends to the database.
    fn bytes(&self) -> usize;

    /// Returns one reply for each request, in their order.
    fn serve(
        database: &Database,
        batch: &[Self],
    ) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

/// How many of the first `requests` make a batch.
pub(super) fn batch_len<'a, R: Request>(requests: impl Iterator<Item = &'a R>) -> usize {
    let mut bytes = 0;
    let fits = |request: &&R| {
        let has_room = bytes < MAX_BATCH.1;
        bytes += request.bytes();
        has_room
    };
    requests.take(MAX_BATCH.0).take_while(fits).count()
}

/// A queue of requests, with a task that serves it while there are any.
///
/// Nobody waits for company. A lone request is served at once, and those that arrive meanwhile
/// make the next batch. A task does the work so that no caller depends on another being polled.
pub(super) struct Batcher<R: Request> {
    database: Arc<Database>,
    /// `None` while there is no task.
    queue: Mutex<Option<VecDeque<Waiting<R>>>>,
}

type Waiting<R> = (R, oneshot::Sender<(R, Result<<R as Request>::Reply>)>);

/// Fails the requests that wait if their task is dropped, as at the shutdown of its runtime.
struct FailOnDrop<R: Request>(Option<Arc<Batcher<R>>>);

impl<R: Request> Drop for FailOnDrop<R> {
    fn drop(&mut self) {
        if let Some(batcher) = &self.0 {
            batcher.queue().take();
        }
    }
}

impl<R: Request> Batcher<R> {
    pub(super) fn new(database: &Arc<Database>) -> Arc<Batcher<R>> {
        Arc::new(Batcher {
            database: Arc::clone(database),
            queue: Mutex::new(None),
        })
    }

    /// Gives the request back with its reply, or with the error of its whole batch.
    pub(super) async fn submit(self: &Arc<Self>, request: R) -> Result<(R, Result<R::Reply>)> {
        let (sender, reply) = oneshot::channel();
        let needs_task = {
            let mut queue = self.queue();
            let needs_task = queue.is_none();
            queue.get_or_insert_default().push_back((request, sender));
            needs_task
        };
        if needs_task {
            tokio::spawn(Batcher::serve_all(FailOnDrop(Some(Arc::clone(self)))));
        }
        let reply = async { reply.await.map_err(|_| ErrorKind::Interrupted.into()) };
        // The batch ahead may use up a whole limit, and then this one another.
        limited(3 * DEFAULT_LIMIT, async {
            reply.await.map_err(sqlx::Error::Io)
        })
        .await
    }

    async fn serve_all(mut guard: FailOnDrop<R>) {
        while let Some(batcher) = &guard.0
            && let Some((requests, senders)) = batcher.next_batch()
        {
            let replies = match R::serve(&batcher.database, &requests).await {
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
        guard.0 = None;
    }

    /// `None` ends the task.
    #[expect(clippy::type_complexity)]
    fn next_batch(&self) -> Option<(Vec<R>, Vec<oneshot::Sender<(R, Result<R::Reply>)>>)> {
        let mut queue = self.queue();
        let mut waiting = queue.take()?;
        while waiting.front()?.1.is_closed() {
            waiting.pop_front();
        }
        let len = batch_len(waiting.iter().map(|(request, _)| request));
        let wanted = waiting.drain(..len).filter(|(_, to)| !to.is_closed());
        let batch = wanted.unzip();
        *queue = Some(waiting);
        Some(batch)
    }

    fn queue(&self) -> MutexGuard<'_, Option<VecDeque<Waiting<R>>>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
