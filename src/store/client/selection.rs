//! Finding jobs by what they are, and editing them all at once.

use std::time::Duration;

use super::edit::{Change, Draft, Edit};
use crate::State;
use crate::store::db::{Access, BulkEdit, Filter, Tx};
use crate::store::job::check_name;
use crate::store::row::Row;
use crate::store::{Store, StoreError, StoredStatus, random};

/// The time limit of a statement that may have to go through millions of jobs.
const LONG_LIMIT: Duration = Duration::from_secs(300);

/// Where [`Selection::browse`] stops counting.
const BROWSE_CAP: usize = 10_000;

/// The jobs that are read and written at once.
const BATCH: usize = 512;

/// The jobs of a store that meet some conditions, from [`Store::select`].
///
/// With no condition it is every job. A condition that is given twice replaces the earlier one.
/// Nothing is read until one of its `async` methods is called, and each call looks afresh.
///
/// ```no_run
/// # async fn example(store: tickwheel::store::Store) -> Result<(), tickwheel::store::StoreError> {
/// let paused = store.select().prefix("tenant/7/").set_enabled(false).await?;
/// let retried = store.select().handler("mail").failed().retry().await?;
/// # Ok(())
/// # }
/// ```
///
/// An edit is one transaction: it takes effect for all its jobs at once, or for none. It does to
/// each job what the [`Store`] method of the same name does. On SQLite, other writers wait for it.
#[derive(Clone, Debug)]
#[must_use = "a selection does nothing until it is listed, counted or edited"]
pub struct Selection {
    store: Store,
    filter: Filter,
}

/// A page of jobs for a person to look at, from [`Selection::browse`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Listing {
    /// The jobs, by name. Their `args` are left out, as null.
    pub jobs: Vec<StoredStatus>,
    /// How many match, on all pages.
    pub total: u64,
    /// Whether more than `total` match.
    pub is_capped: bool,
    /// Whether the page is from only some of the matches, so that names may be missing from it.
    /// Never unless `is_capped`.
    pub is_sample: bool,
}

impl Store {
    /// Selects every job. Narrow that down, and then list, count or edit the jobs.
    pub fn select(&self) -> Selection {
        Selection {
            store: self.clone(),
            filter: Filter::default(),
        }
    }
}

impl Selection {
    /// Only jobs whose names start with `prefix`. No character in it is special.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Selection {
        self.filter.prefix = prefix.into();
        self
    }

    /// Only jobs with `text` anywhere in their names. Unlike a prefix, it takes a look at each name.
    pub fn containing(mut self, text: impl Into<String>) -> Selection {
        self.filter.part = text.into();
        self
    }

    /// Only the jobs of this handler.
    pub fn handler(mut self, handler: impl Into<String>) -> Selection {
        self.filter.handler = Some(handler.into());
        self
    }

    /// Only the jobs of the group with exactly this name.
    pub fn group(mut self, group: impl Into<String>) -> Selection {
        self.filter.group = Some(group.into());
        self
    }

    /// Only jobs in this [`state`](StoredStatus::state).
    pub fn state(mut self, state: State) -> Selection {
        self.filter.state = Some(state);
        self
    }

    /// Only jobs whose latest run [`has_failed`](StoredStatus::has_failed).
    pub fn failed(mut self) -> Selection {
        self.filter.has_failed = true;
        self
    }

    /// Up to `limit` of the jobs, in the byte order of their names. For the next page, pass the
    /// last name as `after`.
    ///
    /// If the first matches lie far behind `after`, it has to sort the names of all of them.
    pub async fn list(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredStatus>, StoreError> {
        check_text("job", after.unwrap_or_default())?;
        let mut tx = self.begin(Access::Read, None).await?;
        let search = tx.search(&self.filter).await?;
        let jobs = tx.list(search, after, limit).await?;
        tx.commit().await?;
        Ok(jobs)
    }

    /// Like [`list`](Selection::list) with a count, but it looks at only 10,000 matches, so that
    /// it stays quick however many there are.
    pub async fn browse(&self, after: Option<&str>, limit: usize) -> Result<Listing, StoreError> {
        check_text("job", after.unwrap_or_default())?;
        let mut tx = self.begin(Access::Read, None).await?;
        let search = tx.search(&self.filter).await?;
        let listing = tx.browse(search, after, limit, BROWSE_CAP).await?;
        tx.commit().await?;
        Ok(listing)
    }

    /// How many jobs there are. It is exact, and so takes longer the more there are.
    pub async fn count(&self) -> Result<u64, StoreError> {
        self.count_up_to(u64::MAX).await
    }

    /// How many jobs there are, or `cap` if there are more.
    pub async fn count_up_to(&self, cap: u64) -> Result<u64, StoreError> {
        let limit = (cap > 1_000_000).then_some(LONG_LIMIT);
        let mut tx = self.begin(Access::Read, limit).await?;
        let search = tx.search(&self.filter).await?;
        let count = tx.count(&search, cap).await?;
        tx.commit().await?;
        Ok(count)
    }

    /// Enables or disables the jobs. Returns how many were not so already.
    pub async fn set_enabled(&self, enabled: bool) -> Result<u64, StoreError> {
        self.edit(BulkEdit::SetEnabled(enabled)).await
    }

    /// Retries each job whose run has failed or waits for its next attempt, and returns how many.
    pub async fn retry(&self) -> Result<u64, StoreError> {
        self.edit(BulkEdit::Retry).await
    }

    /// Deletes the jobs and their history, and returns how many.
    pub async fn remove(&self) -> Result<u64, StoreError> {
        self.edit(BulkEdit::Remove).await
    }

    async fn begin(&self, access: Access, limit: Option<Duration>) -> Result<Tx<'_>, StoreError> {
        let (filter, database) = (&self.filter, &self.store.database);
        check_text("job", &filter.prefix)?;
        check_text("job", &filter.part)?;
        for (what, name) in [("handler", &filter.handler), ("group", &filter.group)] {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        match limit {
            Some(limit) => database.begin_with_limit(access, limit).await,
            None => database.begin(access).await,
        }
    }

    async fn edit(&self, edit: BulkEdit) -> Result<u64, StoreError> {
        // This shows, within the usual time limit, that the database answers.
        self.count_up_to(0).await?;
        let mut tx = self.begin(Access::Write, Some(LONG_LIMIT)).await?;
        let search = tx.search(&self.filter).await?;
        let mut changed = tx.edit_simple_jobs(&search, edit).await?;
        for names in tx.names_to_edit(&search, edit).await?.chunks(BATCH) {
            let rows = tx.lock_matches(&search, names).await?;
            changed += edit_rows(&mut tx, &rows, edit).await?;
        }

        // SQLite has one writer, so the workers need time to renew and to record their results.
        if !self.store.database.dialect().has_row_locks() {
            let now = tx.now().await?;
            let took = now.since(tx.start_time());
            tx.extend_leases(now + took).await?;
        }
        tx.commit_and_wake().await?;
        Ok(changed)
    }
}

/// Edits rows that are locked, and returns how many that changed.
async fn edit_rows(tx: &mut Tx<'_>, rows: &[Row], edit: BulkEdit) -> Result<u64, StoreError> {
    let now = tx.now().await?;
    let (mut updated, mut deleted, mut forgotten) = (Vec::new(), Vec::new(), Vec::new());
    for old in rows {
        let change = match edit {
            BulkEdit::SetEnabled(enabled) => Change::SetEnabled(enabled),
            BulkEdit::Retry => Change::Retry,
            BulkEdit::Remove => Change::Remove,
        };
        let name = old.name.clone();
        let mut draft = Draft {
            row: Some(old.clone()),
            ..Draft::default()
        };
        if !(Edit { name, change }).apply(&mut draft, now)? {
            continue;
        }
        forgotten.extend(draft.drops_history.then_some(old.name.as_str()));
        match draft.row {
            Some(new) => updated.push((old, new)),
            None => deleted.push(old.name.as_str()),
        }
    }
    let updated = Vec::from_iter(updated.iter().map(|(old, new)| (*old, new)));
    tx.update_jobs(&updated, random(), now).await?;
    tx.delete_jobs(&deleted).await?;
    tx.delete_history(&forgotten).await?;
    Ok((updated.len() + deleted.len()) as u64)
}

/// Refuses text that can be no part of a name.
pub(in crate::store) fn check_text(what: &str, text: &str) -> Result<(), StoreError> {
    match text {
        "" => Ok(()),
        _ => check_name(what, text),
    }
}
