//! Waking the workers of other processes, with `NOTIFY` and `LISTEN` on the namespace's channel.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Executor};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use super::pool::Pool;
use crate::store::backend::Namespace;
use crate::store::backend::time_limit::{DEFAULT_LIMIT, NO_POOL_LIMIT, limited};
use crate::store::error::Result;

/// The least time between two notifications from one store.
const NOTIFY_GAP: Duration = Duration::from_millis(20);

/// After this long with no notification, the listener checks that its connection still answers.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The wait before listening again after a failure.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Notifies after a commit, in the background.
///
/// A transaction that notifies holds a lock of the whole server until its commit is on disk, so
/// such transactions commit one at a time. One that does nothing else has no disk to wait for.
#[derive(Clone, Default)]
pub(super) struct Notifier {
    /// A notification is yet to be sent, and will cover any commit made by now.
    is_pending: Arc<AtomicBool>,
    /// Held while one is sent, and for the gap after it.
    turn: Arc<Mutex<()>>,
}

/// Clears [`Notifier::is_pending`] when it is dropped, even by a runtime that shuts down.
struct Pending(Arc<AtomicBool>);

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

impl Notifier {
    pub(super) fn notify(&self, pool: &Arc<Pool>, channel: &Namespace) {
        if self.is_pending.swap(true, SeqCst) {
            return;
        }
        let pending = Pending(Arc::clone(&self.is_pending));
        let (turn, pool) = (Arc::clone(&self.turn), Arc::clone(pool));
        let sql = AssertSqlSafe(channel.as_schema_in("NOTIFY tickwheel"));
        tokio::spawn(async move {
            let _turn = turn.lock().await;
            drop(pending);
            if let Err(error) = send(&pool, sql).await {
                tracing::debug!(%error, "workers were not notified; their polls will find the job");
            }
            drop(pool);
            sleep(NOTIFY_GAP).await;
        });
    }
}

async fn send(pool: &Pool, sql: AssertSqlSafe<String>) -> Result<()> {
    let mut link = pool.acquire(DEFAULT_LIMIT).await?;
    link.call(|connection| connection.execute(sql)).await?;
    link.finish();
    Ok(())
}

/// Passes each notification on to `wake`, and never ends.
pub(super) async fn listen(pool: &Pool, channel: &Namespace, wake: &watch::Sender<()>) {
    let sql = channel.as_schema_in("LISTEN tickwheel");
    loop {
        let Err(error) = listen_until_failure(pool, &sql, wake).await;
        tracing::debug!(%error, "not listening for stored jobs; polling goes on");
        sleep(RETRY_DELAY).await;
    }
}

async fn listen_until_failure(
    pool: &Pool,
    sql: &str,
    wake: &watch::Sender<()>,
) -> Result<Infallible> {
    // A pool for this connection alone, so that it takes no place in another even if it hangs.
    let own = PgPoolOptions::new().acquire_timeout(NO_POOL_LIMIT);
    let own = own.connect_lazy_with(pool.connect_options());
    let mut listener = limited(DEFAULT_LIMIT, PgListener::connect_with(&own)).await?;
    listener.eager_reconnect(false);
    limited(DEFAULT_LIMIT, listener.execute(AssertSqlSafe(sql))).await?;
    // For what was sent while nobody listened.
    wake.send_replace(());
    loop {
        match timeout(CHECK_INTERVAL, listener.try_recv()).await {
            Ok(notification) => {
                notification?.ok_or(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()))?;
                wake.send_replace(());
            }
            // Listening twice changes nothing, and shows that the server is there.
            Err(_) => _ = limited(DEFAULT_LIMIT, listener.execute(AssertSqlSafe(sql))).await?,
        }
    }
}
