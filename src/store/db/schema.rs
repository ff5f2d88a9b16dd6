//! Setting the tables up, and bringing them up to date.

use std::time::Duration;

use super::{Access, Database, Tx};
use crate::store::error::{Result, StoreError};
use crate::store::timing::upgrade_schedule;

/// A migration may rewrite every row, or wait for another process that does.
const MIGRATION_LIMIT: Duration = Duration::from_secs(3600);

impl Database {
    /// How many of this release's migrations have been made. Fails if a later release has changed
    /// the schema by more than adding to it.
    pub(super) async fn version(&self) -> Result<usize> {
        let mut tx = self.begin(Access::Read).await?;
        let version = tx.version().await?;
        tx.commit().await?;
        Ok(version)
    }

    pub(super) async fn migrate(self) -> Result<Database> {
        let dialect = self.dialect();
        // A database that is up to date needs no lock, and no right to change its schema.
        if self.version().await? < dialect.migrations.len() {
            let mut tx = self
                .begin_with_limit(Access::Write, MIGRATION_LIMIT)
                .await?;
            if let Some(lock) = dialect.lock_schema {
                tx.run_script(lock).await?;
            }
            let version = tx.version().await?;
            for migration in &dialect.migrations[version..] {
                tx.run_script(migration).await?;
            }
            if version == 1 {
                tx.upgrade_schedules().await?;
            }
            tx.commit().await?;
        }
        Ok(self)
    }
}

impl Tx<'_> {
    /// Marks the cron expressions of schema 1 that would now be refused or read otherwise, and
    /// respells lengths. Only the parser can tell which rows those are.
    async fn upgrade_schedules(&mut self) -> Result<()> {
        let page = "SELECT name, schedule FROM tickwheel.job_data
                    WHERE name > $1 AND schedule NOT LIKE 'once %' ORDER BY name LIMIT 2000";
        let update = "UPDATE tickwheel.job_data SET schedule = upgraded FROM batch
                      WHERE name = wanted";
        let mut last = String::new();
        loop {
            let rows = self.run(page, &[last.as_str().into()]).await?.rows;
            let mut changes = Vec::new();
            for row in &rows {
                let mut columns = row.reader();
                last = columns.take()?;
                let upgraded = upgrade_schedule(&columns.take::<String>()?);
                changes.extend(upgraded.into_iter().flat_map(|text| [last.clone(), text]));
            }
            if rows.is_empty() {
                return Ok(());
            } else if !changes.is_empty() {
                let batch = Vec::from_iter(changes.iter().map(|text| text.as_str().into()));
                self.run_with(&["wanted", "upgraded"], &batch, update)
                    .await?;
            }
        }
    }

    pub(in crate::store) async fn version(&mut self) -> Result<usize> {
        let dialect = self.dialect();
        if self.run(dialect.find_schema, &[]).await?.rows.is_empty() {
            return Ok(0);
        }
        let sql = "SELECT coalesce(max(version), 0) FROM tickwheel.version";
        let found: i64 = self.run(sql, &[]).await?.rows[0].first()?;
        let known = dialect.migrations.len();
        match usize::try_from(found) {
            Ok(version) if (1..=known).contains(&version) => Ok(version),
            _ if found > 0 => Err(StoreError::newer_schema(found, known)),
            _ => Err(StoreError::invalid(
                "the job store has lost its schema version",
            )),
        }
    }
}
