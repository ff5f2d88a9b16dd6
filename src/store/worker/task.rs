//! The worker's own task, which starts its loops and stops them in order.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::heartbeat::Heartbeat;
use super::upkeep::Upkeep;
use super::{Context, claim, complete, rescue};
use crate::store::error::Result;

/// Starts the worker on its scheduler's runtime. `has_ended` is dropped when it has ended.
pub(super) fn spawn(
    context: Context,
    has_started: oneshot::Sender<Result<()>>,
    has_ended: watch::Sender<()>,
) {
    let runtime = context.setup.scheduler.runtime().clone();
    let mut end = EndGuard {
        context: Arc::new(context),
        reason: Some("its runtime has shut down".to_owned()),
        _has_ended: has_ended,
    };
    runtime.spawn(async move {
        let work = AssertUnwindSafe(run(&end.context, has_started));
        let panic = work.catch_unwind().await.err();
        end.reason = panic.map(|panic| crate::unwind::message(&panic).to_owned());
        if let Some(panic) = &end.reason {
            tracing::error!(panic, "a stored-job worker has ended in a panic");
        }
        // Without this, the closure would capture only the fields that it names.
        drop(end);
    });
}

async fn run(context: &Arc<Context>, has_started: oneshot::Sender<Result<()>>) {
    let idle_requests = context.setup.scheduler.idle_requests();
    let (heartbeat, mut upkeep) = (Heartbeat::new(context), Upkeep::new(context));
    // The worker starts only if it can write to a database whose schema it knows.
    let start = async {
        upkeep.check_schema().await?;
        heartbeat.register().await
    };
    let start = start.await;
    let is_ready = start.is_ok();
    // If the caller has stopped waiting, nobody could ever shut the worker down.
    if has_started.send(start).is_err() || !is_ready {
        return;
    }

    let claiming = async {
        let mut stop = context.stop.subscribe();
        // The attempts are told at once, even if the claim loop is waiting for the database.
        let tell_attempts = async {
            _ = stop.wait_for(|&stop| stop).await;
            context.claims.stop_all();
            std::future::pending().await
        };
        tokio::select! {
            () = own_task(claim::run(Arc::clone(context), idle_requests)) => {}
            () = tell_attempts => {}
        }
        context.claims.stop_all();
        context.claims.close();
    };
    let completing = own_task(complete::run(Arc::clone(context)));
    // Even a worker that is shut down at once makes one pass of the upkeep, or a program that only
    // ever runs for a moment would never prune.
    let (has_kept_up, first_upkeep) = oneshot::channel();
    let upkeep = async {
        upkeep.run_once().await;
        _ = has_kept_up.send(());
        upkeep.run().await;
    };
    let beside = async {
        #[cfg(feature = "metrics")]
        let gauges = super::gauges::publish(context);
        #[cfg(not(feature = "metrics"))]
        let gauges = async {};
        let listen = context.heartbeat_database().listen();
        let rescue = rescue::run(context);
        tokio::join!(heartbeat.run(), rescue, upkeep, listen, gauges);
    };
    let work = async { tokio::join!(claiming, completing, first_upkeep) };
    // The heartbeat and the chores never end. They go on until the last result is written.
    let is_all_recorded = tokio::select! {
        ((), is_all_recorded, _) = work => is_all_recorded,
        () = beside => false,
    };
    // Otherwise the lease runs out by itself, and other workers then take its jobs over.
    if is_all_recorded && let Err(error) = heartbeat.sign_off().await {
        tracing::debug!(%error, "a stored-job worker could not sign off");
    }
}

/// Runs `work` as a task, so that it can use another core. Dropping the future aborts the task, and
/// a panic in it is passed on.
async fn own_task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let mut task = JoinSet::new();
    task.spawn(work);
    match task.join_next().await {
        Some(Ok(output)) => output,
        Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        _ => std::future::pending().await,
    }
}

/// Tells the [`Worker`](super::Worker) of the task's end, however that comes.
struct EndGuard {
    context: Arc<Context>,
    /// `None` for a shutdown.
    reason: Option<String>,
    _has_ended: watch::Sender<()>,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        // Nothing would renew the lease any more, so no attempt may go on.
        self.context.leases.lose();
        self.context.claims.abandon();
        self.context.monitor.on_end(self.reason.take());
    }
}
