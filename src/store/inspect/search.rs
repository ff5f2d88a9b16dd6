//! The SQL that finds the jobs of a selection.
//!
//! This is the one place where statements are put together from parts, since the conditions are the
//! user's to combine. There are two ways to find the matches:
//!
//! * A *walk* goes through the definitions in the order of their names, within a group or a handler
//!   if one is given, and looks up each job's progress. It can stop as soon as it has a page.
//! * A search *by progress* starts from the rows of the queue that can be in the wanted state, and
//!   looks up each job's definition. It suits a few matches among many jobs, but has to sort them.
//!
//! Conditions that are not meant to choose an index are wrapped in `coalesce(…, false)`, through
//! which no planner can see.

use crate::State;
use crate::store::backend::{Session, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::Job;

/// A walk over this many names takes about ten milliseconds.
const SHORT_WALK: usize = 10_000;

/// An attempt at the job is in progress. A claim that no edit has met has not written its run yet.
const RUNNING: &str = "coalesce((run_slot IS NOT NULL OR revision = claim)
    AND (SELECT alive_until FROM tickwheel.leases WHERE worker = queue.worker) > $1, false)";

/// The job's latest run has failed, and no claim has begun another.
pub(super) const FAILED: &str = "failed_slot IS NOT NULL AND revision IS DISTINCT FROM claim";

/// The conditions of a selection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    pub(super) prefix: String,
    pub(super) part: String,
    pub(super) handler: Option<String>,
    pub(super) group: Option<String>,
    pub(super) state: Option<State>,
    pub(super) has_failed: bool,
    only: Only,
}

/// The jobs that a bulk edit can change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Only {
    #[default]
    Any,
    Enabled(bool),
    Retryable,
}

impl Filter {
    pub(crate) fn only(self, only: Only) -> Filter {
        Filter { only, ..self }
    }

    /// Whether a job that was found by its name still meets the conditions that can change.
    pub(crate) fn matches(&self, job: &Job, now: Micros) -> bool {
        let definition = &job.definition;
        self.handler.iter().all(|it| *it == definition.handler)
            && self.group.iter().all(|it| *it == definition.group)
            && self.state.is_none_or(|state| state == job.state(now))
            && (!self.has_failed || job.has_failed())
            && !matches!(self.only, Only::Enabled(enabled) if enabled != job.progress.enabled)
    }

    /// The condition on a job's row in the queue, if there is any. For a job that has no such row,
    /// all the columns are null. The states are those of [`Job::state`].
    fn on_progress(&self) -> Option<String> {
        let state = self.state.map(|state| match state {
            State::Finished => "due_at IS NULL".to_owned(),
            State::Paused => "NOT enabled AND due_at IS NOT NULL".to_owned(),
            State::Running => format!("enabled AND due_at IS NOT NULL AND {RUNNING}"),
            State::Queued => format!(
                "enabled AND due_at IS NOT NULL AND (due_at <= $1 OR run_slot IS NOT NULL)
                 AND (claim IS NULL OR NOT {RUNNING})"
            ),
            State::Idle => "enabled AND due_at > $1 AND run_slot IS NULL".to_owned(),
        });
        let only = match self.only {
            Only::Any => None,
            Only::Enabled(true) => Some("coalesce(enabled, true)"),
            Only::Enabled(false) => Some("NOT enabled"),
            Only::Retryable => {
                Some("(failed_slot IS NOT NULL OR run_slot IS NOT NULL OR claim IS NOT NULL)")
            }
        };
        let all = [state.as_deref(), self.has_failed.then_some(FAILED), only];
        all.iter().any(Option::is_some).then(|| and(all))
    }

    /// The condition on the handler and the group, which both tables have, in the table `alias`.
    fn on_queue_id(&self, alias: &str) -> String {
        let handler = format!("{alias}.handler = $5");
        let group = format!("{alias}.group_name = $6");
        let handler = self.handler.is_some().then_some(&*handler);
        and([handler, self.group.is_some().then_some(&group)])
    }

    /// Whether one-shots that have succeeded, and so have no row in the queue, can match.
    fn admits_succeeded(&self) -> bool {
        matches!(self.state, None | Some(State::Finished))
            && !self.has_failed
            && matches!(self.only, Only::Any | Only::Enabled(true))
    }

    /// The index of the queue that holds every match, with its condition. No index holds the jobs
    /// that are queued or idle apart from the others, so for those it is the whole queue.
    fn queue_index(&self) -> (&'static str, &'static str) {
        match (self.state, self.only) {
            (Some(State::Running), _) => ("claimed", "claimed_group IS NOT NULL"),
            _ if self.has_failed => ("failed", "failed_slot IS NOT NULL"),
            (Some(State::Paused | State::Finished), _) | (_, Only::Enabled(false)) => {
                ("inactive", "(NOT enabled OR due_at IS NULL)")
            }
            _ => ("pkey", "true"),
        }
    }

    /// The index of the definitions for a walk, with its condition.
    fn walk_index(&self) -> (&'static str, &'static str) {
        match (&self.group, &self.handler) {
            (Some(_), _) => (
                "group",
                "job.group_name = $6 AND job.group_name <> '' AND NOT removed",
            ),
            (None, Some(_)) => ("handler", "job.handler = $5 AND NOT removed"),
            // Unlike `NOT removed`, this lets a walk read nothing but the index of names.
            (None, None) => (
                "name",
                "name NOT IN (
                     SELECT name FROM tickwheel.definitions INDEXED BY tickwheel.definitions_removed
                     WHERE removed
                 )",
            ),
        }
    }
}

fn and<const N: usize>(conditions: [Option<&str>; N]) -> String {
    let all = ["true"].into_iter().chain(conditions.into_iter().flatten());
    Vec::from_iter(all).join(" AND ")
}

/// A filter at one moment, over one range of names.
#[derive(Clone)]
pub(crate) struct Search<'a> {
    filter: &'a Filter,
    now: Micros,
    /// The first name that may match.
    start: String,
    /// The first name after those.
    end: Option<String>,
    is_walk: bool,
}

impl<'a> Search<'a> {
    /// Chooses how to find the jobs.
    pub(crate) async fn new(session: &mut Session<'_>, filter: &'a Filter) -> Result<Search<'a>> {
        let mut search = Search {
            filter,
            now: session.now(),
            start: filter.prefix.clone(),
            end: end_of(&filter.prefix),
            is_walk: filter.state.is_none() && filter.admits_succeeded(),
        };
        search.is_walk = search.is_walk || search.end_of_short_walk(session).await?.is_none();
        Ok(search)
    }

    /// Leaves out `name` and those before it.
    pub(super) fn after(mut self, name: Option<&str>) -> Search<'a> {
        // A name holds no NUL, so this is the next that there can be.
        let next = name.map(|name| format!("{name}\u{1}"));
        self.start = self.start.max(next.unwrap_or_default());
        self
    }

    pub(super) async fn count(&self, session: &mut Session<'_>, cap: u64) -> Result<u64> {
        let matches = self.sql(session);
        let sql = format!("SELECT count(*) FROM ({matches} LIMIT $7) AS found");
        let cap = cap.try_into().unwrap_or(usize::MAX);
        let count: Option<usize> = session.run(&sql, &self.values(cap)).await?.first()?;
        Ok(count.unwrap_or(0) as u64)
    }

    /// The names of any `limit` of the matches, in no order.
    pub(super) async fn any_names(
        &self,
        session: &mut Session<'_>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let sql = format!("{} LIMIT $7", self.sql(session));
        session.run(&sql, &self.values(limit)).await?.column()
    }

    /// The names of the first `limit` matches.
    pub(crate) async fn first_names(
        &self,
        session: &mut Session<'_>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let sql = format!("{} ORDER BY name LIMIT $7", self.sql(session));
        session.run(&sql, &self.values(limit)).await?.column()
    }

    /// The same, unless finding them means sorting all the other matches.
    pub(super) async fn first_names_nearby(
        &self,
        session: &mut Session<'_>,
        limit: usize,
    ) -> Result<Option<Vec<String>>> {
        let end = match self.is_walk {
            true => None,
            false => self.end_of_short_walk(session).await?,
        };
        let is_whole = end.is_none();
        let walk = Search {
            end: end.or_else(|| self.end.clone()),
            is_walk: true,
            ..self.clone()
        };
        let names = walk.first_names(session, limit).await?;
        Ok((is_whole || names.len() == limit).then_some(names))
    }

    /// The name at which a short walk would stop, unless it would cover the whole range.
    async fn end_of_short_walk(&self, session: &mut Session<'_>) -> Result<Option<String>> {
        let ((index, in_index), in_range) = (self.filter.walk_index(), self.in_range());
        let sql = format!(
            "SELECT name FROM tickwheel.definitions AS job INDEXED BY tickwheel.definitions_{index}
             WHERE {in_index} AND {in_range} ORDER BY name LIMIT 1 OFFSET $7"
        );
        session.run(&sql, &self.values(SHORT_WALK)).await?.first()
    }

    /// The parameters `$1` to `$7` of all its SQL.
    fn values(&self, number: usize) -> [Value<'_>; 7] {
        [
            self.now.into(),
            (&self.start).into(),
            self.end.as_deref().into(),
            (&self.filter.part).into(),
            self.filter.handler.as_deref().into(),
            self.filter.group.as_deref().into(),
            number.into(),
        ]
    }

    fn in_range(&self) -> &'static str {
        match self.end {
            None => "name >= $2",
            Some(_) => "name >= $2 AND name < $3",
        }
    }

    /// A query for the names of the matches, in no order.
    fn sql(&self, session: &Session<'_>) -> String {
        let (filter, in_range) = (self.filter, self.in_range());
        let contains = format!("{}(name, $4) > 0", session.dialect().find_text);
        let contains = (!filter.part.is_empty()).then_some(contains.as_str());
        let on_definition = and([Some(&filter.on_queue_id("job")), contains]);
        let on_progress = filter.on_progress();
        if self.is_walk {
            let (index, in_index) = filter.walk_index();
            let join = on_progress.as_ref().map_or("", |_| {
                "LEFT JOIN tickwheel.queue AS queue INDEXED BY tickwheel.queue_pkey ON (queue.key = job.key)"
            });
            let on_progress = on_progress.as_deref().unwrap_or("true");
            return format!(
                "SELECT name FROM tickwheel.definitions AS job INDEXED BY tickwheel.definitions_{index}
                 {join}
                 WHERE {in_index} AND {in_range} AND coalesce({on_definition}, false)
                     AND coalesce({on_progress}, false)"
            );
        }
        let (index, in_index) = filter.queue_index();
        let on_progress = and([Some(&filter.on_queue_id("queue")), on_progress.as_deref()]);
        let wants_running = filter.state == Some(State::Running);
        let others = match (filter.admits_succeeded(), &filter.handler) {
            _ if wants_running && session.dialect().has_brief_claims => &format!(
                "UNION ALL SELECT key FROM tickwheel.queue AS queue INDEXED BY tickwheel.queue_due
                 WHERE is_in_line AND group_name = '' AND priority = 0 AND due_at <= $1
                     AND coalesce(claim IS NOT NULL AND {on_progress}, false)"
            ),
            (false, _) => "",
            (true, None) => {
                "UNION ALL SELECT key FROM tickwheel.history INDEXED BY tickwheel.history_finished
                 WHERE finished_handler IS NOT NULL"
            }
            (true, Some(_)) => {
                "UNION ALL SELECT key FROM tickwheel.history INDEXED BY tickwheel.history_finished
                 WHERE finished_handler = $5"
            }
        };
        // The last condition names both tables. For one on `job` alone, SQLite might first read all
        // of that table into a Bloom filter.
        format!(
            "SELECT name FROM (
                 SELECT key FROM tickwheel.queue AS queue INDEXED BY tickwheel.queue_{index}
                 WHERE {in_index} AND coalesce({on_progress}, false)
                 {others}
             ) AS found
             CROSS JOIN tickwheel.definitions AS job INDEXED BY tickwheel.definitions_key
                 ON (job.key = found.key)
             WHERE coalesce(job.key = found.key AND NOT removed AND {in_range} AND {on_definition}, false)"
        )
    }
}

/// The least text that is greater than all that starts with `prefix`.
fn end_of(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    let last = end.pop()?;
    end.extend((last..=char::MAX).nth(1));
    Some(end)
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
