//! A worker's chores: saying that it runs, and pruning.

use std::time::Duration;

use tokio::time::Instant;

use super::{POLL, Setup};
use crate::store::db::Access;
use crate::store::error::Result;

const INTERVAL: Duration = Duration::from_secs(20);

/// How long a worker counts as running after its chores. It may miss two rounds.
const ALIVE: Duration = Duration::from_secs(65);

/// The most jobs that one round prunes, so that it does not hold up the runs.
const PRUNE_BATCH: usize = 1000;

impl Setup {
    /// Returns when the next round is due.
    pub(super) async fn keep_up(&self) -> Result<Instant> {
        let handlers = Vec::from_iter(self.handlers.keys().map(String::as_str));
        let mut tx = self.database.begin(Access::Write).await?;
        let now = tx.now().await?;
        tx.announce(self.id, &handlers, now, now + ALIVE).await?;
        tx.prune_removed(now).await?;
        let cutoff = now.before(self.keep_finished);
        let mut allowance = PRUNE_BATCH;
        for handler in handlers {
            allowance -= tx.prune_finished(handler, cutoff, allowance).await?;
        }
        tx.commit().await?;
        let wait = match allowance {
            0 => Duration::ZERO,
            _ => self.keep_finished.clamp(POLL, INTERVAL),
        };
        Ok(Instant::now() + wait)
    }

    pub(super) async fn sign_off(&self) -> Result<()> {
        let mut tx = self.database.begin(Access::Write).await?;
        let now = tx.now().await?;
        tx.announce(self.id, &[], now, now).await?;
        tx.commit().await
    }
}
