//! The store's gauges, for the `metrics` facade.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Unit, describe_gauge, gauge};

use super::Context;
use crate::observe::metrics::watch;
use crate::store::Backlog;
use crate::unwind::shield;

const PERIOD: Duration = Duration::from_secs(5);

/// Counts the worker among the healthy or the unhealthy, until it has shut down.
fn watch_health(context: &Context) {
    let monitor = Arc::downgrade(&context.monitor);
    let is_time_paused = context.database().has_virtual_clock();
    let stop = context.stop.clone();
    watch(move |totals| {
        let health = monitor.upgrade()?.health(is_time_paused);
        if health.is_healthy() {
            totals.healthy_workers += 1;
        } else if health.is_running || (health.error.is_some() && !*stop.borrow()) {
            totals.unhealthy_workers += 1;
        } else {
            return None;
        }
        Some(())
    });
}

/// Never ends. It uses the application's connections, so that a slow summary holds up no loop.
pub(super) async fn publish(context: &Context) {
    watch_health(context);
    let setup = &context.setup;
    // A handler that has no jobs left is missing from the summary, and must go back to zero.
    let mut known = BTreeSet::from_iter(setup.handlers.keys().cloned());
    loop {
        match setup.store.summary().await {
            Ok(summary) => shield(|| {
                describe_gauge!("tickwheel_stored_jobs", "Jobs in the whole store.");
                describe_gauge!(
                    "tickwheel_stored_oldest_wait_seconds",
                    Unit::Seconds,
                    "How long the oldest due job has waited."
                );
                for backlog in &summary.handlers {
                    known.remove(&backlog.name);
                    set(&backlog.name, Some(backlog));
                }
                known.iter().for_each(|handler| set(handler, None));
                known.extend(summary.handlers.into_iter().map(|backlog| backlog.name));
            }),
            Err(error) => tracing::debug!(%error, "the store's gauges cannot be read"),
        }
        // A timer would make a virtual month take half a million summaries.
        match context.database().has_virtual_clock() {
            true => std::future::pending().await,
            false => tokio::time::sleep(PERIOD).await,
        }
    }
}

fn set(handler: &str, backlog: Option<&Backlog>) {
    let counts = backlog.map(|it| [it.due, it.running, it.failed, it.unreadable]);
    let states = ["due", "running", "failed", "unreadable"];
    for (state, jobs) in states.into_iter().zip(counts.unwrap_or_default()) {
        gauge!("tickwheel_stored_jobs", "handler" => handler.to_owned(), "state" => state)
            .set(jobs as f64);
    }
    let wait = backlog.and_then(|backlog| backlog.oldest_wait);
    gauge!("tickwheel_stored_oldest_wait_seconds", "handler" => handler.to_owned())
        .set(wait.unwrap_or_default());
}
