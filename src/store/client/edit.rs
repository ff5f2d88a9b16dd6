//! One change to one job, and what it makes of the job's row. Pure.

use std::sync::Arc;
use std::time::Duration;

use crate::Schedule;
use crate::store::StoredJob;
use crate::store::error::Result;
use crate::store::job::{check_name, refusal, schedule_column};
use crate::store::micros::Micros;
use crate::store::row::{Abort, Definition, Entry, Row};
use crate::store::timing::resolve_schedule;

pub(super) struct Edit {
    pub(super) name: String,
    pub(super) change: Change,
}

pub(super) enum Change {
    Upsert(NewJob),
    Insert(NewJob),
    /// Makes the job a member of this set.
    Declare(NewJob, Arc<str>),
    /// Takes the job out of this set, if it is still there.
    Retire(Arc<str>),
    /// The new `schedule` column.
    Reschedule(String),
    SetEnabled(bool),
    RunNow,
    Retry,
    Abort,
    Remove,
}

pub(super) struct NewJob {
    pub(super) definition: Definition,
    enabled: Option<bool>,
}

/// A job as some edits have left it.
#[derive(Default)]
pub(super) struct Draft {
    /// `None` if there is no row, and should be none.
    pub(super) row: Option<Row>,
    /// The stored history belongs to a job that has been removed.
    pub(super) drops_history: bool,
    /// Attempts that the edits have ended.
    pub(super) entries: Vec<Entry>,
}

impl Edit {
    pub(super) fn new(name: &str, change: Change) -> Result<Edit> {
        check_name("job", name)?;
        let name = name.to_owned();
        Ok(Edit { name, change })
    }

    /// An edit that writes the whole job.
    pub(super) fn of_job(job: StoredJob, change: impl FnOnce(NewJob) -> Change) -> Result<Edit> {
        let enabled = job.enabled;
        let (name, definition) = job.into_columns()?;
        let change = change(NewJob {
            definition,
            enabled,
        });
        Ok(Edit { name, change })
    }

    pub(super) fn reschedule(name: &str, schedule: Schedule) -> Result<Edit> {
        let column = schedule_column(schedule).map_err(|why| refusal(name, why))?;
        Edit::new(name, Change::Reschedule(column))
    }

    /// Returns what the call returns, which for most is whether there was such a job.
    pub(super) fn apply(&self, draft: &mut Draft, now: Micros) -> Result<bool> {
        let live = draft.row.as_mut().filter(|row| !row.removed);
        match (&self.change, live) {
            (Change::Insert(_), Some(_)) => return Ok(false),
            (Change::Insert(job) | Change::Upsert(job), old) => {
                let mut definition = job.definition.clone();
                if let Some(old) = old {
                    move_again(old, &mut definition, now);
                }
                self.define(draft, definition, job.enabled, now)?;
            }
            (Change::Declare(job, set), old) => {
                let mut definition = job.definition.clone();
                // A delay counts from the first declaration, or each deploy would run the job anew.
                if let Some(old) = old.filter(|old| is_delay(&definition) && is_one_shot(old)) {
                    definition.schedule.clone_from(&old.definition.schedule);
                }
                self.define(draft, definition, job.enabled, now)?.set = Some(set.to_string());
            }
            // The run of a removed job can still be stopped.
            (Change::Abort, _) => match draft.row.as_mut().map(|row| row.abort(now)) {
                None | Some(Abort::Nothing) => return Ok(false),
                Some(Abort::Requested) => {}
                Some(Abort::Ended(entry)) => draft.entries.extend(entry),
            },
            (_, None) => return Ok(false),
            (Change::Remove, Some(row)) => {
                row.remove();
                row.set = None;
                draft.drops_history = true;
                draft.entries.clear();
                draft.row.take_if(|row| !row.is_leased(now));
            }
            (Change::SetEnabled(enabled), Some(row)) => row.set_enabled(*enabled, now),
            (_, Some(row)) if row.retired => return Ok(false),
            (Change::Retire(set), Some(row)) if row.set.as_deref() == Some(set) => row.retire(now),
            (Change::Retire(_), Some(_)) => return Ok(false),
            (Change::Reschedule(schedule), Some(row)) => {
                let mut definition = row.definition.clone();
                definition.schedule.clone_from(schedule);
                move_again(row, &mut definition, now);
                self.define(draft, definition, None, now)?;
            }
            (Change::RunNow, Some(row)) => row.run_now(now),
            (Change::Retry, Some(row)) => return Ok(row.retry(now)),
        }
        Ok(true)
    }

    fn define<'a>(
        &self,
        draft: &'a mut Draft,
        definition: Definition,
        enabled: Option<bool>,
        now: Micros,
    ) -> Result<&'a mut Row> {
        if let Some(old) = draft.row.as_mut().filter(|old| old.retired && !old.removed) {
            old.reinstate(now);
        }
        let row = Row::declare(draft.row.take(), &self.name, definition, now);
        let row = draft
            .row
            .insert(row.map_err(|why| refusal(&self.name, why))?);
        if let Some(enabled) = enabled {
            row.set_enabled(enabled, now);
        }
        Ok(row)
    }
}

fn is_delay(definition: &Definition) -> bool {
    definition.schedule.starts_with("after ")
}

fn is_one_shot(row: &Row) -> bool {
    row.timing().is_ok_and(|timing| timing.schedule.is_once())
}

/// Makes sure that a delay moves a job that has begun. On paused time, a delay of zero can come to
/// the very time that the job has, which would count as no change.
fn move_again(old: &Row, new: &mut Definition, now: Micros) {
    if is_delay(new) && old.progress.next_slot.is_none() {
        let counted_from = |time| resolve_schedule(new.schedule.clone(), time).ok();
        if counted_from(now).as_ref() == Some(&old.definition.schedule)
            && let Some(earlier) = counted_from(now.before(Duration::from_micros(1)))
        {
            new.schedule = earlier;
        }
    }
}
