//! The claims that have ended, and writing down how.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::POLL;
use super::claims::Lease;
use super::clock::Moment;
use super::handler::Kept;
use super::round::{ROUND_BYTES, Round};
use super::settle::{Settlement, Settler};
use crate::Outcome;
use crate::job::AttemptResult;
use crate::store::db::Locks;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::Row;

/// A claim whose result is yet to be written.
pub(super) struct Ended {
    pub(super) lease: Box<Lease>,
    /// `None` if it never started.
    pub(super) attempted: Option<Attempted>,
    pub(super) good_until: Moment,
    /// It would be no news if the lease were gone: it is known to be, a commit went unanswered, or
    /// the row has been locked.
    pub(super) is_in_doubt: bool,
}

pub(super) struct Attempted {
    pub(super) started: Instant,
    pub(super) ended: Instant,
    pub(super) result: AttemptResult,
    pub(super) value: Option<Kept>,
    /// Its lease could not be renewed in time.
    pub(super) has_lapsed: bool,
}

/// The results that are not part of a round.
#[derive(Default)]
pub(super) struct Results {
    ready: VecDeque<Ended>,
    /// Those whose rows another client has locked, and when to try them again.
    locked: Vec<Ended>,
    retry_at: Option<Instant>,
}

impl Results {
    pub(super) fn len(&self) -> usize {
        self.ready.len() + self.locked.len()
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Ended> {
        self.ready.iter().chain(&self.locked)
    }

    pub(super) fn push(&mut self, ended: Ended) {
        self.ready.push_back(ended);
    }

    /// Takes the oldest, up to `count` of them and as many bytes as a round can write.
    pub(super) fn take(&mut self, count: usize) -> Vec<Ended> {
        let mut bytes = 0;
        let fits = |ended: &&Ended| {
            let has_room = bytes < ROUND_BYTES;
            bytes += ended.bytes();
            has_room
        };
        let count = self.ready.iter().take(count).take_while(fits).count();
        self.ready.drain(..count).collect()
    }

    /// Takes back the results of a round that failed, perhaps after its commit.
    pub(super) fn put_back(&mut self, results: Vec<Ended>) {
        for mut ended in results.into_iter().rev() {
            ended.is_in_doubt = true;
            self.ready.push_front(ended);
        }
    }

    /// Most locks are an edit's, and soon gone. The wait grows with that of the result.
    pub(super) fn defer(&mut self, mut ended: Ended, now: Instant) {
        ended.is_in_doubt = true;
        let waited = (ended.attempted.as_ref()).map_or(POLL / 8, |attempted| now - attempted.ended);
        let at = now + waited.clamp(Duration::from_millis(2), POLL);
        self.retry_at = Some(self.retry_at.map_or(at, |first| first.min(at)));
        self.locked.push(ended);
    }

    pub(super) fn review(&mut self, now: Instant) {
        if self.retry_at.take_if(|&mut at| at <= now).is_some() {
            self.ready.extend(self.locked.drain(..));
        }
    }

    /// Drops the results that another worker is free to overtake, and counts them.
    pub(super) fn give_up_expired(&mut self, now: Moment) -> usize {
        let before = self.len();
        self.ready
            .retain(|ended| !now.has_reached(ended.good_until));
        self.locked
            .retain(|ended| !now.has_reached(ended.good_until));
        before - self.len()
    }
}

impl Ended {
    /// About how much writing it takes.
    fn bytes(&self) -> usize {
        let written = self.attempted.as_ref().map_or(0, |attempted| {
            match (&attempted.value, &attempted.result.outcome) {
                (Some(Ok(json)), _) => json.len(),
                (_, Outcome::Failed(text) | Outcome::Panicked(text)) => 2 * text.len(),
                _ => 0,
            }
        });
        written + self.lease.row.bytes()
    }
}

impl Round<'_> {
    /// Writes the results, and returns the positions of those whose rows are locked. `hoped` is
    /// what they make of their rows as claimed, if that has been worked out.
    pub(super) async fn write_results(
        &mut self,
        results: &[Ended],
        hoped: Option<Vec<Settlement>>,
        locks: Locks,
    ) -> Result<Vec<usize>> {
        let settler = Settler {
            setup: self.setup,
            clock: self.clock,
        };
        let hoped = hoped.unwrap_or_else(|| settler.as_claimed(results));
        let olds = results.iter().map(|ended| &ended.lease.row);
        let refused = self.write(olds, hoped, locks).await?;
        if refused.is_empty() {
            return Ok(refused);
        }

        let names = Vec::from_iter(
            refused
                .iter()
                .map(|&at| results[at].lease.row.name.as_str()),
        );
        let rows = self.tx.try_lock_jobs(&names).await?;
        let rows = HashMap::<_, _>::from_iter(rows.iter().map(|row| (row.name.as_str(), row)));
        // Those that are not there may be locked. No row has this revision, so it reads them all.
        let is_missing = |name: &str| !rows.contains_key(name);
        let missing = names.iter().filter(|name| is_missing(name));
        let missing = Vec::from_iter(missing.map(|&name| (name, -1, Micros::MAX)));
        let standings = self.tx.changed_since(&missing).await?.into_iter();
        let leases = standings.filter_map(|(at, standing)| Some((missing[at].0, standing?.lease)));
        let leases = HashMap::<_, _>::from_iter(leases);

        let (mut locked, mut removed, mut olds, mut settled) = (vec![], vec![], vec![], vec![]);
        for (at, name) in refused.into_iter().zip(names) {
            let (ended, lease) = (&results[at], results[at].lease.row.progress.lease);
            match rows.get(name).copied() {
                Some(row) if row.progress.lease == lease && row.removed => removed.push(name),
                Some(row) if row.progress.lease == lease => {
                    let timing = row.timing().unwrap_or_else(|_| ended.lease.timing.clone());
                    olds.push(row);
                    settled.push(settler.settle(ended, row, &timing));
                }
                None if leases.get(name) == Some(&lease) => locked.push(at),
                _ if ended.is_in_doubt => {}
                _ => tracing::warn!(name, "dropping a stored run's result, as its lease is gone"),
            }
        }
        self.tx.delete_jobs(&removed).await?;
        self.write(olds.into_iter(), settled, Locks::Skip).await?;
        Ok(locked)
    }

    /// Returns the positions of those that were refused.
    async fn write<'r>(
        &mut self,
        olds: impl Iterator<Item = &'r Row>,
        settled: Vec<Settlement>,
        locks: Locks,
    ) -> Result<Vec<usize>> {
        let changes = Vec::from_iter(olds.zip(&settled).map(|(old, new)| (old, &new.row)));
        let overtaken = self
            .tx
            .rewrite(&changes, locks, random(), self.clock.now)
            .await?;
        let mut refused = Vec::new();
        for (at, settlement) in settled.into_iter().enumerate() {
            if overtaken.contains(&settlement.row.name) {
                refused.push(at);
            } else {
                self.entries.extend(settlement.entry);
                self.report.events.extend(settlement.event);
            }
        }
        Ok(refused)
    }
}
