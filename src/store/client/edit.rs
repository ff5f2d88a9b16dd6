//! One call's change to one job, and what it makes of that job. Pure, but for the order of writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use crate::Schedule;
use crate::store::StoredJob;
use crate::store::error::Result;
use crate::store::job::{check_name, refusal, schedule_column};
use crate::store::micros::Micros;
use crate::store::model::{Abort, Definition, HistoryEntry, Job, is_delay, resolve_schedule};

pub(super) struct Edit {
    pub(super) name: String,
    pub(super) action: Action,
    write_order: i64,
}

pub(super) enum Action {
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
    pub(super) args: String,
    enabled: Option<bool>,
}

/// A job as some edits have left it.
#[derive(Default)]
pub(super) struct Draft<'a> {
    pub(super) job: Option<Job>,
    /// The arguments that the edits have given it, if any.
    pub(super) args: Option<&'a str>,
    /// Attempts that the edits have ended.
    pub(super) entries: Vec<HistoryEntry>,
}

/// The times at which an edit is made.
#[derive(Clone, Copy)]
pub(super) struct Times {
    /// When its call began to write. Delays count from here, so that the jobs of one call with the
    /// same delay are due at the same time.
    pub(super) began: Micros,
    /// A time after the job was read.
    pub(super) now: Micros,
}

/// A number that is greater than any before it in this process, and than those that other processes
/// took earlier, as far as their clocks agree. It is the time in nanoseconds.
///
/// It is also a new job's key, which spares the database a sequence. Should two processes ever take
/// the same number, the second insert is refused and is tried again with another.
pub(super) fn next_write_order() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    LAST.fetch_max(now, Relaxed);
    LAST.fetch_add(1, Relaxed)
}

impl Edit {
    pub(super) fn new(name: &str, action: Action) -> Result<Edit> {
        check_name("job", name)?;
        Ok(Edit::of_stored(name.to_owned(), action))
    }

    /// An edit of a job whose name needs no check.
    pub(super) fn of_stored(name: String, action: Action) -> Edit {
        let write_order = next_write_order();
        Edit {
            name,
            action,
            write_order,
        }
    }

    /// An edit that writes the whole job.
    pub(super) fn of_job(job: StoredJob, action: impl FnOnce(NewJob) -> Action) -> Result<Edit> {
        let enabled = job.enabled;
        let (name, definition, args) = job.into_columns()?;
        let job = NewJob {
            definition,
            args,
            enabled,
        };
        Ok(Edit::of_stored(name, action(job)))
    }

    pub(super) fn reschedule(name: &str, schedule: Schedule) -> Result<Edit> {
        let column = schedule_column(schedule).map_err(|why| refusal(name, why))?;
        Edit::new(name, Action::Reschedule(column))
    }

    /// The job that it writes, if it is one of the edits that can create one.
    pub(super) fn new_job(&self) -> Option<&NewJob> {
        match &self.action {
            Action::Upsert(job) | Action::Insert(job) | Action::Declare(job, _) => Some(job),
            _ => None,
        }
    }

    /// Returns what the call returns, which for most is whether there was such a job.
    pub(super) fn apply<'a>(&'a self, draft: &mut Draft<'a>, times: Times) -> Result<bool> {
        let (live, now) = (draft.job.as_mut().filter(|job| !job.removed), times.now);
        match (&self.action, live) {
            (Action::Insert(_), Some(_)) => return Ok(false),
            (Action::Insert(new) | Action::Upsert(new), _) => {
                self.define(draft, new.definition.clone(), new.enabled, times)?;
                draft.args = Some(&new.args);
            }
            (Action::Declare(new, set), old) => {
                let mut definition = new.definition.clone();
                let finished_at = old.as_ref().and_then(|old| old.progress.finished_at);
                // A delay counts from the first declaration, or each deploy would run the job anew.
                if let Some(old) =
                    old.filter(|old| is_delay(&definition.schedule) && old.is_one_shot())
                {
                    definition.schedule.clone_from(&old.definition.schedule);
                }
                let job = self.define(draft, definition, new.enabled, times)?;
                job.set = Some(set.to_string());
                // An upsert restarts the wait for pruning. A job in a set is never pruned, so it
                // keeps its time, and declaring it again changes nothing.
                job.progress.finished_at =
                    job.progress.finished_at.map(|at| finished_at.unwrap_or(at));
                draft.args = Some(&new.args);
            }
            // The run of a removed job can still be stopped, for as long as it is claimed.
            (Action::Abort, _) => {
                let is_there = |job: &&mut Job| !job.removed || job.claim.is_some();
                match draft
                    .job
                    .as_mut()
                    .filter(is_there)
                    .map(|job| job.abort(now))
                {
                    None | Some(Abort::Nothing) => return Ok(false),
                    Some(Abort::Requested) => {}
                    Some(Abort::Ended(entry)) => draft.entries.extend(entry),
                }
            }
            (_, None) => return Ok(false),
            (Action::Remove, Some(job)) => {
                job.remove();
                draft.args = Some("null");
                draft.entries.clear();
            }
            (Action::SetEnabled(enabled), Some(job)) => job.set_enabled(*enabled, now),
            (_, Some(job)) if job.progress.retired => return Ok(false),
            (Action::Retire(set), Some(job)) if job.set.as_deref() == Some(set) => job.retire(now),
            (Action::Retire(_), Some(_)) => return Ok(false),
            (Action::Reschedule(schedule), Some(job)) => {
                let definition = Definition {
                    schedule: schedule.clone(),
                    ..job.definition.clone()
                };
                self.define(draft, definition, None, times)?;
            }
            (Action::RunNow, Some(job)) => job.run_now(now),
            (Action::Retry, Some(job)) => return Ok(job.retry(now)),
        }
        Ok(true)
    }

    fn define<'d>(
        &self,
        draft: &'d mut Draft<'_>,
        mut definition: Definition,
        enabled: Option<bool>,
        Times { began, now }: Times,
    ) -> Result<&'d mut Job> {
        let refuse = |why| refusal(&self.name, why);
        let mut old = draft.job.take();
        let live = old.as_mut().filter(|old| !old.removed);
        let has_delay = is_delay(&definition.schedule);
        if has_delay {
            definition.schedule =
                end_of_delay(&definition.schedule, live.as_deref(), began).map_err(refuse)?;
        }
        if let Some(retired) = live.filter(|old| old.progress.retired) {
            retired.reinstate(now);
        }
        let job = Job::define(old, &self.name, definition, self.write_order, now);
        let job = draft.job.insert(job.map_err(refuse)?);
        // Unlike a time that the user gave, a delay was counted from a clock that may be wrong.
        if has_delay && job.progress.next_slot > Some(now) {
            job.progress.planned_at = Some(now);
        }
        if let Some(enabled) = enabled {
            job.set_enabled(enabled, now);
        }
        Ok(job)
    }
}

/// The one-shot's schedule that `delay` comes to, counted from `began`.
///
/// A delay must move a job that has begun. On paused time it can come to the very time that the job
/// has, which would count as no change, so then it is counted from a microsecond earlier.
fn end_of_delay(
    delay: &str,
    old: Option<&Job>,
    began: Micros,
) -> std::result::Result<String, String> {
    let schedule = resolve_schedule(delay, began)?;
    match old {
        Some(old) if old.progress.next_slot.is_none() && old.definition.schedule == schedule => {
            resolve_schedule(delay, began.before(Duration::from_micros(1)))
        }
        _ => Ok(schedule),
    }
}
