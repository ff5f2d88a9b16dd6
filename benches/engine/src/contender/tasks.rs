//! The `tasks` peer: a Tokio task per job, which sleeps, takes a permit and runs it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::{MaybeDone, maybe_done};
use pin_project_lite::pin_project;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};

use super::{Contender, Grouped, Periodic, Work};
use crate::runtime::pace;

pub struct Tasks {
    /// With no limit there is no semaphore to pay for.
    permits: Option<Arc<Semaphore>>,
}

impl Contender for Tasks {
    type Handle = JoinHandle<()>;

    const NEEDS_CONTEXT: bool = true;

    fn new(limit: Option<usize>) -> Self {
        Self {
            permits: limit.map(|limit| Arc::new(Semaphore::new(limit))),
        }
    }

    fn spawn(&self, job: impl Work) -> Self::Handle {
        match self.permits.clone() {
            Some(permits) => spawn_behind(permits.acquire_owned(), job),
            None => tokio::spawn(job),
        }
    }

    fn spawn_at(&self, when: Instant, job: impl Work) -> Self::Handle {
        let permits = self.permits.clone();
        let gate = async move {
            sleep_until(when).await;
            permits?.acquire_owned().await.ok()
        };
        spawn_behind(gate, job)
    }

    fn abort(&self, handle: Self::Handle) {
        handle.abort();
    }

    /// A channel to each task would avoid the new spawn, but make every other row dearer.
    fn reset<F: Work>(&self, handle: &mut Self::Handle, when: Instant, remake: impl FnOnce() -> F) {
        handle.abort();
        *handle = self.spawn_at(when, remake());
    }

    async fn join(handle: Self::Handle) -> bool {
        handle.await.is_ok()
    }

    async fn shutdown(&self, handles: Vec<Self::Handle>) {
        for (call, handle) in handles.iter().enumerate() {
            handle.abort();
            pace(call).await;
        }
        for handle in handles {
            assert!(handle.await.is_err_and(|error| error.is_cancelled()));
        }
    }
}

impl Grouped for Tasks {
    type Group = Arc<Semaphore>;

    fn groups(&self, count: usize, limit: usize) -> Vec<Arc<Semaphore>> {
        (0..count)
            .map(|_| Arc::new(Semaphore::new(limit)))
            .collect()
    }

    /// The group's permit comes first, so that a job that waits for it holds no other.
    fn spawn_in(&self, group: &Arc<Semaphore>, when: Instant, job: impl Work) {
        let (group, permits) = (Arc::clone(group), self.permits.clone());
        let gate = async move {
            sleep_until(when).await;
            let share = group.acquire_owned().await.ok();
            match permits {
                Some(permits) => (share, permits.acquire_owned().await.ok()),
                None => (share, None),
            }
        };
        spawn_behind(gate, job);
    }
}

impl Periodic for Tasks {
    type Schedule = JoinHandle<()>;

    fn spawn_every<F: Work>(
        &self,
        period: Duration,
        mut job: impl FnMut() -> F + Send + 'static,
    ) -> JoinHandle<()> {
        let permits = self.permits.clone();
        let first = Instant::now() + period;
        tokio::spawn(async move {
            let mut interval = interval_at(first, period);
            interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                interval.tick().await;
                let _permit = match &permits {
                    Some(permits) => permits.acquire().await.ok(),
                    None => None,
                };
                job().await;
            }
        })
    }
}

fn spawn_behind(
    gate: impl Future<Output: Send> + Send + 'static,
    job: impl Work,
) -> JoinHandle<()> {
    tokio::spawn(Gated {
        gate: maybe_done(gate),
        job,
    })
}

pin_project! {
    /// Awaits `gate`, and holds its output while `job` runs.
    ///
    /// An `async` block would store the job twice: once captured and once awaited.
    struct Gated<G: Future, F> {
        #[pin]
        gate: MaybeDone<G>,
        #[pin]
        job: F,
    }
}

impl<G: Future, F: Future> Future for Gated<G, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        ready!(this.gate.poll(cx));
        this.job.poll(cx)
    }
}
