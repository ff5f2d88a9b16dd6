//! The time limit on each wait for a database.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::store::error::Result;

/// The limit on each round trip, and on the wait for a connection, unless the caller sets another.
pub(crate) const DEFAULT_LIMIT: Duration = Duration::from_secs(10);

/// The `acquire_timeout` of the store's own pools. sqlx measures it on Tokio's clock, which a test
/// may advance by days, so [`limited`] bounds the wait instead.
pub(super) const NO_POOL_LIMIT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Whether Tokio's clock has parted from the real one, because a test paused it.
pub(super) fn is_time_paused() -> bool {
    let (before, now) = (Instant::now(), tokio::time::Instant::now().into_std());
    !(before..=Instant::now()).contains(&now)
}

/// Fails with a timeout unless `call` ends within `limit` of real time.
///
/// On paused time, Tokio takes a wait for the database for idleness, and would leap ahead to fire
/// every timeout and end every lease before the answer came. It does not leap while a blocking
/// task runs, so there a blocking task is the timer.
pub(crate) async fn limited<T>(
    limit: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    let answer = if is_time_paused() {
        let (_cancel_on_drop, cancelled) = mpsc::channel::<()>();
        let timer = tokio::task::spawn_blocking(move || cancelled.recv_timeout(limit));
        tokio::select! {
            biased;
            answer = call => Some(answer),
            _ = timer => None,
        }
    } else {
        tokio::time::timeout(limit, call).await.ok()
    };
    let missed = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    Ok(answer.unwrap_or_else(|| Err(missed().into()))?)
}

/// Sleeps even if Tokio's own timers are paused.
pub(super) async fn sleep_in_real_time(length: Duration) {
    let _ = tokio::task::spawn_blocking(move || std::thread::sleep(length)).await;
}
