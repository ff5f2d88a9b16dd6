//! Finding jobs by what they are. `client::bulk` edits them all at once.

use std::time::Duration;

use super::search::{Filter, Search};
use super::status::{WithArgs, statuses_by_name};
use crate::State;
use crate::store::backend::{Begin, DEFAULT_LIMIT, Session};
use crate::store::job::{check_name, check_text};
use crate::store::{Store, StoreError, StoredStatus};

/// The time limit of a statement that may have to go through millions of jobs.
pub(crate) const LONG_LIMIT: Duration = Duration::from_secs(300);

/// Where [`Selection::browse`] stops counting.
const BROWSE_CAP: usize = 10_000;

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
    pub(crate) store: Store,
    pub(crate) filter: Filter,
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

    /// Only jobs with `text` anywhere in their names. Unlike a prefix, it takes a look at each
    /// name.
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
        let mut session = self.begin(Begin::READ).await?;
        let search = Search::new(&mut session, &self.filter).await?.after(after);
        let names = match search.first_names_nearby(&mut session, limit).await? {
            Some(names) => names,
            None => search.first_names(&mut session, limit).await?,
        };
        let jobs = statuses_by_name(&mut session, &names, WithArgs::Yes).await?;
        session.commit().await?;
        Ok(jobs)
    }

    /// Like [`list`](Selection::list) with a count, but it looks at only 10,000 matches, so that
    /// it stays quick however many there are.
    pub async fn browse(&self, after: Option<&str>, limit: usize) -> Result<Listing, StoreError> {
        check_text("job", after.unwrap_or_default())?;
        let mut session = self.begin(Begin::READ).await?;
        let search = Search::new(&mut session, &self.filter).await?;
        let mut names = search.any_names(&mut session, BROWSE_CAP + 1).await?;
        let (total, is_capped) = (names.len().min(BROWSE_CAP) as u64, names.len() > BROWSE_CAP);
        let (search, mut exact) = (search.after(after), None);
        if is_capped {
            exact = search.first_names_nearby(&mut session, limit).await?;
        }
        let is_sample = is_capped && exact.is_none();
        let names = exact.unwrap_or_else(|| {
            names.retain(|name| Some(name.as_str()) > after);
            names.sort_unstable();
            names.truncate(limit);
            names
        });
        let jobs = statuses_by_name(&mut session, &names, WithArgs::No).await?;
        session.commit().await?;
        Ok(Listing {
            jobs,
            total,
            is_capped,
            is_sample,
        })
    }

    /// How many jobs there are. It is exact, and so takes longer the more there are.
    pub async fn count(&self) -> Result<u64, StoreError> {
        self.count_up_to(u64::MAX).await
    }

    /// How many jobs there are, or `cap` if there are more.
    pub async fn count_up_to(&self, cap: u64) -> Result<u64, StoreError> {
        let limit = match cap {
            ..=1_000_000 => DEFAULT_LIMIT,
            _ => LONG_LIMIT,
        };
        let mut session = self.begin(Begin::READ.time_limit(limit)).await?;
        let search = Search::new(&mut session, &self.filter).await?;
        let count = search.count(&mut session, cap).await?;
        session.commit().await?;
        Ok(count)
    }

    pub(crate) async fn begin(&self, begin: Begin) -> Result<Session<'_>, StoreError> {
        let filter = &self.filter;
        check_text("job", &filter.prefix)?;
        check_text("job", &filter.part)?;
        for (what, name) in [("handler", &filter.handler), ("group", &filter.group)] {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        self.store.database.begin(begin).await
    }
}
