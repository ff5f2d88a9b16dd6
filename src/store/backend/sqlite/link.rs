//! A connection in use, and giving it back as it came.

use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, Sqlite, SqliteConnection};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::writer::Turn;
use crate::store::backend::Begin;
use crate::store::backend::spare::Spare;

/// The value of `PRAGMA synchronous` at which a commit survives power loss in every journal mode.
const EXTRA: i64 = 3;

/// A place in this process's queue of writers, and the head of that queue.
type WriteLock = (OwnedSemaphorePermit, Turn);

/// A connection from the pool, which goes back there as it came.
pub(super) struct Link {
    /// `None` only while this is dropped.
    connection: Option<PoolConnection<Sqlite>>,
    /// Where it goes afterwards, if not to the pool.
    spare: Option<Arc<Spare<Sqlite>>>,
    /// A transaction may be open.
    is_dirty: bool,
    /// The `PRAGMA synchronous` to go back to, if it was raised.
    synchronous: Option<i64>,
    write_lock: Option<WriteLock>,
}

/// Runs statements without keeping them prepared, since a `PRAGMA` may act as it is prepared.
pub(super) async fn script(connection: &mut SqliteConnection, sql: String) -> sqlx::Result<()> {
    let script = sqlx::raw_sql(AssertSqlSafe(sql));
    connection.execute(script).await.map(drop)
}

/// The statement that undoes the raising of `PRAGMA synchronous`, if it was raised.
fn restore(synchronous: Option<i64>) -> String {
    synchronous.map_or_else(String::new, |level| format!("PRAGMA synchronous = {level}"))
}

impl Link {
    pub(super) fn new(
        connection: PoolConnection<Sqlite>,
        spare: Option<Arc<Spare<Sqlite>>>,
        write_lock: Option<WriteLock>,
    ) -> Link {
        Link {
            connection: Some(connection),
            spare,
            is_dirty: false,
            synchronous: None,
            write_lock,
        }
    }

    pub(super) fn connection(&mut self) -> &mut SqliteConnection {
        self.connection.as_mut().expect("only `drop` takes it")
    }

    pub(super) async fn begin(&mut self, begin: Begin, is_shared: bool) -> sqlx::Result<()> {
        if !begin.writes && !begin.is_atomic {
            return Ok(());
        }
        if is_shared && begin.writes {
            let level = sqlx::query_scalar("PRAGMA synchronous").persistent(false);
            let level: i64 = level.fetch_one(self.connection()).await?;
            self.synchronous = (level < EXTRA).then_some(level);
        }
        // A transaction that reads first cannot wait for the write lock later.
        let statement = match (begin.writes, self.synchronous) {
            (false, _) => "BEGIN",
            (_, None) => "BEGIN IMMEDIATE",
            (_, Some(_)) => "PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE",
        };
        self.is_dirty = true;
        script(self.connection(), statement.to_owned()).await
    }

    pub(super) async fn commit(&mut self) -> sqlx::Result<()> {
        if self.is_dirty {
            let sql = format!("COMMIT; {}", restore(self.synchronous));
            script(self.connection(), sql).await?;
            self.is_dirty = false;
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut connection = self.connection.take().expect("only `drop` takes it");
        if !self.is_dirty {
            match &self.spare {
                Some(spare) => drop(spare.put(connection)),
                None => drop(connection),
            }
        } else if let Ok(runtime) = Handle::try_current() {
            let (synchronous, write_lock) = (self.synchronous, self.write_lock.take());
            runtime.spawn(async move {
                // This fails if no transaction is open, so the next line checks that none is.
                let _ = script(&mut connection, "ROLLBACK".to_owned()).await;
                let check = format!("BEGIN; ROLLBACK; {}", restore(synchronous));
                if script(&mut connection, check).await.is_err() {
                    let _ = connection.close().await;
                }
                drop(write_lock);
            });
        } else {
            drop(connection.detach());
        }
    }
}
