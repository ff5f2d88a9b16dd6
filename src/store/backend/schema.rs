//! Setting the tables up, and bringing them up to date.
//!
//! The table `version` has two numbers. `migrations` counts those that were made. `version` is the
//! last of them that did more than add, and so the oldest that a release must know.

use std::time::{Duration, Instant};

use super::time_limit::sleep_in_real_time;
use super::{Backend, Begin, Database, Rows, Session};
use crate::store::error::{Result, StoreError};
use crate::store::model::upgrade_schedule;

/// A migration may rewrite every row, or wait for another process that does.
const MIGRATION_LIMIT: Duration = Duration::from_secs(3600);

impl Database {
    /// Makes sure that the tables are those of this release.
    pub(super) async fn prepare(self, may_migrate: bool) -> Result<Database> {
        let all = self.dialect().migrations;
        // A database that is up to date needs no lock, and no right to change its schema.
        let mut made = self.migrations_made().await?;
        if made < all.len() && may_migrate {
            made = self.migrate(all).await?;
        } else if made < all.len() {
            // This makes no migration, but waits for a process that is making one. It fails on a
            // database that is read-only, and then the error below says more.
            made = self.migrate(&[]).await.unwrap_or(made);
        }
        let namespace = either!(&self.backend, Backend(it) => it.namespace());
        let needed = all.len();
        Err(StoreError::not_set_up(match made {
            0 => format!("the database has no job store in the namespace {namespace:?}"),
            _ if made < needed => {
                format!("the job store has schema version {made}, and must be migrated to {needed}")
            }
            _ => return Ok(self),
        }))
    }

    /// Fails if a later release has changed the schema by more than adding to it.
    pub(super) async fn migrations_made(&self) -> Result<usize> {
        // Another process's migration may have locked even the table of the version.
        until_unlocked(|| async {
            let mut session = self.begin(Begin::READ.time_limit(MIGRATION_LIMIT)).await?;
            let made = session.migrations_made().await?;
            session.commit().await?;
            Ok(made)
        })
        .await
    }

    /// Makes those of `migrations` that have not been made, and returns how many the store has had.
    async fn migrate(&self, migrations: &[&str]) -> Result<usize> {
        until_unlocked(|| async {
            let mut session = self.begin(Begin::WRITE.time_limit(MIGRATION_LIMIT)).await?;
            session.run(self.dialect().lock_schema, &[]).await?;
            let made = session.migrations_made().await?;
            for migration in migrations.iter().skip(made) {
                session.run_script(migration).await?;
            }
            if made == 1 && !migrations.is_empty() {
                upgrade_schedules(&mut session).await?;
            }
            session.commit().await?;
            Ok(made.max(migrations.len()))
        })
        .await
    }
}

/// SQLite gives up on a lock after some seconds whatever the session's time limit, and PostgreSQL
/// may choose a migration as the victim of a deadlock with a worker of the release before.
async fn until_unlocked<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let give_up = Instant::now() + MIGRATION_LIMIT;
    loop {
        match call().await {
            Err(error)
                if (error.is_locked() || error.is_deadlock()) && Instant::now() < give_up =>
            {
                sleep_in_real_time(Duration::from_millis(50)).await;
            }
            result => return result,
        }
    }
}

/// Marks the cron expressions of schema 1 that would now be refused or read otherwise, and respells
/// lengths. Only the parser can tell which rows those are.
async fn upgrade_schedules(session: &mut Session<'_>) -> Result<()> {
    let page = "SELECT key, schedule FROM tickwheel.definitions
                WHERE key > $1 AND schedule NOT LIKE 'once %' ORDER BY key LIMIT 2000";
    let update = "WITH batch (wanted, upgraded) AS ($rows)
                  UPDATE tickwheel.definitions SET schedule = upgraded FROM batch WHERE key = wanted";
    let mut after = i64::MIN;
    loop {
        let answer = session.run(page, &[after.into()]).await?;
        let jobs: Vec<(i64, String)> = answer.read(|row| Ok((row.take()?, row.take()?)))?;
        let Some(&(last, _)) = jobs.last() else {
            return Ok(());
        };
        after = last;
        let upgrade = |(key, text): &(i64, String)| Some((*key, upgrade_schedule(text)?));
        let changes = Vec::from_iter(jobs.iter().filter_map(upgrade));
        let rows = Rows::from_iter(changes.iter().map(|(key, text)| [key.into(), text.into()]));
        session.run_on(update, &[], &rows).await?;
    }
}

impl Session<'_> {
    /// Fails if a later release has changed the schema by more than adding to it.
    pub(crate) async fn migrations_made(&mut self) -> Result<usize> {
        let dialect = self.dialect();
        if self.run(dialect.find_schema, &[]).await?.rows.is_empty() {
            return Ok(0);
        }
        let sql = "SELECT version FROM tickwheel.version";
        let found: i64 = self.run(sql, &[]).await?.first()?.unwrap_or(0);
        let known = dialect.migrations.len();
        match found {
            ..=0 => Err(StoreError::invalid(
                "the job store has lost its schema version",
            )),
            // Version 1 has no count of migrations.
            1 => Ok(1),
            _ if found > known as i64 => Err(StoreError::newer_schema(found, known)),
            _ => {
                let sql = "SELECT migrations FROM tickwheel.version";
                Ok(self.run(sql, &[]).await?.first()?.unwrap_or(0))
            }
        }
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use crate::store::Store;

    #[tokio::test]
    async fn a_migration_that_only_adds_is_made_once() {
        let database = Store::open("sqlite::memory:").await.unwrap().database;
        let mut migrations = database.dialect().migrations.to_vec();
        // Making it a second time would fail, since the index is there by then.
        migrations.push(
            "CREATE INDEX tickwheel_later ON tickwheel_queue (runs);
             UPDATE tickwheel_version SET migrations = migrations + 1",
        );
        for _ in 0..2 {
            assert_eq!(
                database.migrate(&migrations).await.unwrap(),
                migrations.len()
            );
            assert_eq!(database.migrations_made().await.unwrap(), migrations.len());
        }
    }
}
