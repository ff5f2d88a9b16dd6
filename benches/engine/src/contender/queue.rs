//! The `queue` peer: a `DelayQueue` under a mutex, and one driver that spawns what is due.
//!
//! It is spared two costs that a real scheduler has. It cannot abort a job that has started, and
//! it does not guard against the reuse of such a job's key. No workload needs either.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::time::delay_queue::{DelayQueue, Key};

use super::{Contender, Work};

pub struct Queue {
    entries: Arc<Mutex<DelayQueue<Entry>>>,
    driver: JoinHandle<()>,
    /// A deadline that is due at once, whereas `now` would be rounded up to a millisecond.
    past: Instant,
}

struct Entry {
    job: BoxFuture<'static, ()>,
    done: oneshot::Sender<()>,
}

pub struct Handle {
    key: Key,
    done: oneshot::Receiver<()>,
}

impl Contender for Queue {
    type Handle = Handle;

    const NEEDS_CONTEXT: bool = true;

    fn new(limit: Option<usize>) -> Self {
        let past = Instant::now();
        let entries = Arc::new(Mutex::new(DelayQueue::new()));
        let permits = limit.map(|limit| Arc::new(Semaphore::new(limit)));
        let driver = tokio::spawn(drive(Arc::clone(&entries), permits));
        Self {
            entries,
            driver,
            past,
        }
    }

    fn spawn(&self, job: impl Work) -> Handle {
        self.spawn_at(self.past, job)
    }

    fn spawn_at(&self, when: Instant, job: impl Work) -> Handle {
        let (sender, done) = oneshot::channel();
        let entry = Entry {
            job: Box::pin(job),
            done: sender,
        };
        let key = self.entries.lock().unwrap().insert_at(entry, when);
        Handle { key, done }
    }

    fn abort(&self, handle: Handle) {
        // Bound to a name, so that the job is dropped after the lock is released.
        let _entry = self.entries.lock().unwrap().remove(&handle.key);
    }

    fn reset<F: Work>(&self, handle: &mut Handle, when: Instant, _: impl FnOnce() -> F) {
        self.entries.lock().unwrap().reset_at(&handle.key, when);
    }

    async fn join(handle: Handle) -> bool {
        handle.done.await.is_ok()
    }

    async fn shutdown(&self, handles: Vec<Handle>) {
        self.driver.abort();
        self.entries.lock().unwrap().clear();
        drop(handles);
    }
}

async fn drive(entries: Arc<Mutex<DelayQueue<Entry>>>, permits: Option<Arc<Semaphore>>) {
    loop {
        let Entry { job, done } = poll_fn(|cx| match entries.lock().unwrap().poll_expired(cx) {
            Poll::Ready(Some(expired)) => Poll::Ready(expired.into_inner()),
            // An empty queue keeps the waker too, and wakes it at the next insertion.
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        })
        .await;
        let permit = match permits.clone() {
            Some(permits) => permits.acquire_owned().await.ok(),
            None => {
                // Nothing else in this loop would ever yield.
                tokio::task::coop::consume_budget().await;
                None
            }
        };
        tokio::spawn(async move {
            job.await;
            drop(permit);
            let _ = done.send(());
        });
    }
}
