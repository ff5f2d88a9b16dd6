//! Connections that cannot hang.
//!
//! After a failover, or when a firewall forgets them, connections stay open and never answer.
//! sqlx waits for such a connection without limit, even to take it back, and it keeps its place in
//! the pool meanwhile. Here each wait has a limit, and a connection that misses it is closed.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Postgres};
use tokio::runtime::Handle;

use crate::store::backend::spare::Spare;
use crate::store::backend::time_limit::{DEFAULT_LIMIT, NO_POOL_LIMIT, limited};
use crate::store::error::Result;

/// A connection that has been idle for longer is pinged first, as the server may have restarted.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    connections: PgPool,
    /// The pool that a worker's is modelled on. Its options can change, as when the application
    /// rotates its password, and closing it stops the worker's too.
    model: Option<PgPool>,
    /// `None` for the application's pool, from which the store keeps nothing.
    spare: Option<Spare<Postgres>>,
    /// For a worker's pool, statements to run on each connection before its first use.
    set_up: Option<String>,
}

/// A connection in use. Unless it is finished, dropping it rolls its transaction back.
pub(super) struct Link<'a> {
    pool: &'a Pool,
    /// `None` once it is finished.
    connection: Option<PoolConnection<Postgres>>,
    limit: Duration,
    /// It has missed the limit, or been cut.
    is_lost: bool,
}

impl Pool {
    pub(super) fn own(options: PgConnectOptions) -> Pool {
        let pool = PgPoolOptions::new()
            .acquire_timeout(NO_POOL_LIMIT)
            .test_before_acquire(false)
            .before_acquire(|connection, about| {
                Box::pin(async move { Ok(is_alive(connection, about.idle_for).await) })
            });
        Pool {
            connections: pool.connect_lazy_with(options),
            model: None,
            spare: Some(Spare::new(1)),
            set_up: None,
        }
    }

    pub(super) fn shared(connections: PgPool) -> Pool {
        Pool {
            connections,
            model: None,
            spare: None,
            set_up: None,
        }
    }

    /// At most `size` callers may use it at once.
    pub(super) fn for_worker(&self, size: usize, set_up: Option<String>) -> Pool {
        // The options bring the application's hooks, such as one that sets a role.
        let options = self.connections.options().clone();
        let options = (options.min_connections(0).max_connections(size as u32))
            .acquire_timeout(NO_POOL_LIMIT);
        Pool {
            connections: options.connect_lazy_with(self.connect_options()),
            model: Some(self.connections.clone()),
            spare: Some(Spare::new(size)),
            set_up,
        }
    }

    pub(super) fn connect_options(&self) -> PgConnectOptions {
        let source = self.model.as_ref().unwrap_or(&self.connections);
        PgConnectOptions::clone(&source.connect_options())
    }

    /// `limit` bounds the wait for the connection, and then each call on it.
    pub(super) async fn acquire(&self, limit: Duration) -> Result<Link<'_>> {
        let connection = limited(limit, self.find_connection()).await;
        let connection = connection.inspect_err(|error| {
            if error.is_silence() {
                self.discard_idle();
            }
        })?;
        Ok(Link {
            pool: self,
            connection: Some(connection),
            limit,
            is_lost: false,
        })
    }

    async fn find_connection(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        if self.model.as_ref().is_some_and(PgPool::is_closed) {
            return Err(sqlx::Error::PoolClosed);
        }
        if let Some((connection, idle_for)) = self.spare.as_ref().and_then(Spare::take) {
            let mut guard = CloseOnDrop(Some(connection));
            // A worker tries again after a failure anyway, and a ping would double its round trips.
            if self.model.is_some() || is_alive(guard.connection(), idle_for).await {
                return Ok(guard.keep());
            }
        }
        if self.model.is_some() {
            self.connections.set_connect_options(self.connect_options());
        }
        // Boxed, since it holds the whole of connecting, and every call's future would copy that.
        let mut guard = CloseOnDrop(Some(Box::pin(self.connections.acquire()).await?));
        if let Some(set_up) = &self.set_up {
            let set_up = AssertSqlSafe(set_up.as_str());
            guard.connection().execute(set_up).await?;
        }
        Ok(guard.keep())
    }

    /// What cut or silenced one connection has most likely hit the others. Finding that out one at
    /// a time would cost a time limit for each.
    fn discard_idle(&self) {
        self.spare.iter().for_each(Spare::close);
        while let Some(connection) = self.connections.try_acquire() {
            drop(connection.detach());
        }
    }
}

async fn is_alive(connection: &mut PgConnection, idle_for: Duration) -> bool {
    idle_for < TRUSTED_FOR || connection.ping().await.is_ok()
}

/// Closes a connection at once when it is dropped, without waiting for the server.
struct CloseOnDrop(Option<PoolConnection<Postgres>>);

impl CloseOnDrop {
    fn connection(&mut self) -> &mut PoolConnection<Postgres> {
        self.0.as_mut().expect("only `keep` takes it")
    }

    fn keep(mut self) -> PoolConnection<Postgres> {
        self.0.take().expect("only `keep` takes it")
    }

    /// Returns the connection to its pool in the background, if it still answers.
    fn give_back(mut self, needs_rollback: bool) {
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        runtime.spawn(limited(DEFAULT_LIMIT, async move {
            if needs_rollback {
                self.connection().execute("ROLLBACK").await?;
            }
            // Dropping the connection would do the same, but where no limit reaches it.
            self.keep().return_to_pool().await;
            Ok(())
        }));
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl Link<'_> {
    /// Makes one round trip.
    pub(super) async fn call<'c, T, F>(
        &'c mut self,
        call: impl FnOnce(&'c mut PgConnection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let connection = self.connection.as_mut().expect("only the end takes it");
        let result = limited(self.limit, call(connection)).await;
        if result.as_ref().is_err_and(|error| error.is_disconnect()) {
            self.is_lost = true;
            self.pool.discard_idle();
        }
        result
    }

    /// Gives up a connection that has no transaction open.
    pub(super) fn finish(mut self) {
        let mut connection = self.connection.take();
        if let Some(spare) = &self.pool.spare {
            connection = connection.and_then(|connection| spare.put(connection));
        }
        if connection.is_some() {
            CloseOnDrop(connection).give_back(false);
        }
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        let guard = CloseOnDrop(self.connection.take());
        if guard.0.is_some() && !self.is_lost {
            guard.give_back(true);
        }
    }
}
