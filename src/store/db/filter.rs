//! The SQL that finds the jobs of a selection.
//!
//! No index is kept for selections alone, since each would slow the workers. So the jobs are found
//! either by a walk through the names, or as a union of the partial indexes that can hold them.

use super::columns::{INACTIVE, PARKED, PLAIN, QUEUED};
use super::{Tx, Value};
use crate::State;
use crate::store::error::Result;
use crate::store::micros::Micros;

/// An attempt at the job is in progress.
pub(super) const RUNNING: &str =
    "(run_slot IS NOT NULL AND lease_until IS NOT NULL AND lease_until > $1)";

/// Jobs with a group that are not `QUEUED`.
pub(super) const UNQUEUED: &str =
    "group_name <> '' AND (NOT enabled OR due_at IS NULL OR problem IS NOT NULL)";

/// A walk over this many names takes about ten milliseconds.
pub(super) const SHORT_WALK: usize = 10_000;

/// The conditions of a selection.
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Filter {
    pub(in crate::store) prefix: String,
    pub(in crate::store) part: String,
    pub(in crate::store) handler: Option<String>,
    pub(in crate::store) group: Option<String>,
    pub(in crate::store) state: Option<State>,
    pub(in crate::store) has_failed: bool,
}

/// A filter at one moment, over one range of names.
#[derive(Clone)]
pub(in crate::store) struct Search<'a> {
    filter: &'a Filter,
    now: Micros,
    /// The first name that may match.
    start: String,
    /// The first name after those.
    end: Option<String>,
    /// Whether to walk through the names.
    by_name: bool,
}

/// The least text that is greater than all that starts with `prefix`.
fn end_of(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    let last = end.pop()?;
    end.extend((last..=char::MAX).nth(1));
    Some(end)
}

impl Filter {
    /// The indexes that between them hold each match once, each with the condition that picks it.
    /// Empty if only the names narrow the selection.
    fn indexes(&self) -> Vec<(&'static str, String)> {
        let of = |index, condition: &str| (index, condition.to_owned());
        let due = |index, condition| (index, format!("{condition} AND due_at <= $1"));
        let deferred = of(
            "deferred",
            "is_deferred AND due_at > $1 AND problem IS NULL",
        );
        let [plain, queued, parked, unqueued, inactive] = [
            of("plain", PLAIN),
            of("queued", QUEUED),
            of("parked", PARKED),
            of("unqueued", UNQUEUED),
            of("inactive", INACTIVE),
        ];
        match (self.state, self.group.is_some()) {
            (Some(State::Running), _) => vec![of("leased", "lease_group IS NOT NULL")],
            _ if self.has_failed => vec![of("failed", "failed_slot IS NOT NULL")],
            (Some(State::Paused | State::Finished), true) => vec![unqueued],
            (Some(State::Paused), false) => vec![of("disabled", "NOT enabled")],
            (Some(State::Finished), false) => vec![inactive],
            (Some(State::Queued), true) => vec![due("queued", QUEUED), deferred, parked],
            (Some(State::Queued), false) => {
                vec![due("plain", PLAIN), due("queued", QUEUED), deferred, parked]
            }
            (Some(State::Idle), true) => vec![queued, parked],
            (Some(State::Idle), false) => vec![plain, queued, parked],
            (None, true) => vec![queued, unqueued],
            (None, false) if self.handler.is_some() => vec![plain, queued, parked, inactive],
            (None, false) => vec![],
        }
    }
}

/// The same states as `StoredStatus` gives.
fn in_state(state: State) -> String {
    match state {
        State::Finished => "due_at IS NULL".to_owned(),
        State::Paused => "NOT enabled AND due_at IS NOT NULL".to_owned(),
        State::Running => format!("enabled AND due_at IS NOT NULL AND {RUNNING}"),
        State::Queued => format!(
            "enabled AND due_at IS NOT NULL AND NOT {RUNNING}
             AND (due_at <= $1 OR run_slot IS NOT NULL)"
        ),
        State::Idle => "enabled AND due_at > $1 AND run_slot IS NULL".to_owned(),
    }
}

impl<'a> Search<'a> {
    pub(super) fn now(&self) -> Micros {
        self.now
    }

    pub(super) fn is_by_name(&self) -> bool {
        self.by_name
    }

    /// Leaves out `name` and those before it.
    pub(super) fn after(mut self, name: Option<&str>) -> Search<'a> {
        // A name holds no NUL, so this is the next that there can be.
        let next = name.map(|name| format!("{name}\u{1}"));
        self.start = self.start.max(next.unwrap_or_default());
        self
    }

    /// Walks through the names, and stops before `end`.
    pub(super) fn walk_to(mut self, end: Option<String>) -> Search<'a> {
        (self.by_name, self.end) = (true, end.or(self.end));
        self
    }

    /// The parameters `$1` to `$6` of all its SQL, and then `more`.
    pub(super) fn values<'v>(&'v self, more: &[Value<'v>]) -> Vec<Value<'v>> {
        let values = [
            self.now.into(),
            self.start.as_str().into(),
            self.end.as_deref().into(),
            self.filter.part.as_str().into(),
            self.filter.handler.as_deref().into(),
            self.filter.group.as_deref().into(),
        ];
        [&values, more].concat()
    }

    fn in_range(&self) -> &'static str {
        match (self.start.is_empty(), &self.end) {
            (true, None) => "true",
            (false, None) => "name >= $2",
            (_, Some(_)) => "name >= $2 AND name < $3",
        }
    }

    /// The condition on a row of `job_data`.
    pub(super) fn matches(&self, tx: &Tx<'_>) -> String {
        let rest = self.matches_in_any_state(tx);
        match self.filter.state {
            Some(state) => format!("{} AND {rest}", in_state(state)),
            None => rest,
        }
    }

    pub(super) fn matches_in_any_state(&self, tx: &Tx<'_>) -> String {
        let filter = self.filter;
        let contains = format!("{}(name, $4) > 0", tx.dialect().find_text);
        let conditions = [
            Some(self.in_range()),
            (!filter.part.is_empty()).then_some(&contains),
            filter.handler.as_ref().map(|_| "handler = $5"),
            filter.group.as_ref().map(|_| "group_name = $6"),
            filter.has_failed.then_some("failed_slot IS NOT NULL"),
            // Unlike `NOT removed`, this lets a statement read the index of names alone.
            Some("name NOT IN (SELECT name FROM tickwheel.job_data WHERE removed)"),
        ];
        Vec::from_iter(conditions.into_iter().flatten()).join(" AND ")
    }

    /// A query for the names of the matches, in no order.
    pub(super) fn names(&self, tx: &Tx<'_>) -> String {
        let matches = self.matches(tx);
        if self.by_name {
            return format!("SELECT name FROM {} WHERE {matches}", tx.jobs_by_name());
        }
        let select = |(index, condition)| {
            let jobs = tx.jobs_by(index);
            format!("SELECT name FROM {jobs} WHERE {condition} AND {matches}")
        };
        Vec::from_iter(self.filter.indexes().into_iter().map(select)).join(" UNION ALL ")
    }
}

impl Tx<'_> {
    /// Chooses how to find the jobs.
    pub(in crate::store) async fn search<'a>(&mut self, filter: &'a Filter) -> Result<Search<'a>> {
        let mut search = Search {
            filter,
            now: self.start_time(),
            start: filter.prefix.clone(),
            end: end_of(&filter.prefix),
            by_name: filter.indexes().is_empty(),
        };
        if !search.by_name && !filter.prefix.is_empty() {
            search.by_name = self.end_of_short_walk(&search).await?.is_none();
        }
        Ok(search)
    }

    /// The name at which a short walk would stop, unless it would cover the whole range.
    pub(super) async fn end_of_short_walk(
        &mut self,
        search: &Search<'_>,
    ) -> Result<Option<String>> {
        let sql = format!(
            "SELECT name FROM tickwheel.job_data WHERE {} ORDER BY name LIMIT 1 OFFSET {SHORT_WALK}",
            search.in_range(),
        );
        let rows = self.run(&sql, &search.values(&[])).await?.rows;
        rows.first().map(super::Cells::first).transpose()
    }

    /// The table of jobs, to be read through `index`. SQLite keeps no statistics to choose by.
    pub(super) fn jobs_by(&self, index: &str) -> String {
        match self.dialect().has_row_locks() {
            true => "tickwheel.job_data".to_owned(),
            false => format!("tickwheel.job_data INDEXED BY tickwheel.jobs_{index}"),
        }
    }

    fn jobs_by_name(&self) -> &'static str {
        match self.dialect().has_row_locks() {
            true => "tickwheel.job_data",
            false => "tickwheel.job_data INDEXED BY sqlite_autoindex_tickwheel_job_data_1",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::end_of;

    #[test]
    fn the_end_of_a_prefix_follows_all_its_names() {
        assert_eq!(end_of("tenant/").as_deref(), Some("tenant0"));
        assert_eq!(end_of("a\u{d7ff}").as_deref(), Some("a\u{e000}"));
        assert_eq!(end_of("a\u{10ffff}").as_deref(), Some("b"));
        assert_eq!(end_of("\u{10ffff}"), None);
        assert_eq!(end_of(""), None);
    }
}
