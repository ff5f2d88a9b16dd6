//! Setting the tables up, and bringing them up to date.

use super::{Access, Database, Tx};
use crate::store::error::{Result, StoreError};

impl Database {
    /// How many migrations have been made. Fails if that is more than there are.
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
            let mut tx = self.begin(Access::Write).await?;
            if let Some(lock) = dialect.lock_schema {
                tx.run_script(lock).await?;
            }
            for migration in &dialect.migrations[tx.version().await?..] {
                tx.run_script(migration).await?;
            }
            tx.commit().await?;
        }
        Ok(self)
    }
}

impl Tx<'_> {
    async fn version(&mut self) -> Result<usize> {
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
