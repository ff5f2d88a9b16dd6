//! Writing changes to jobs that exist. New jobs go through `backend::queue::insert`, and the ends
//! of claims through `backend::queue::complete`.

use super::Stored;
use crate::store::backend::columns::{entry_columns, entry_values, queue_columns, queue_values};
use crate::store::backend::queue::{self, Wakeups, new_definition};
use crate::store::backend::{Rows, Session, Value};
use crate::store::error::Result;
use crate::store::model::{HistoryEntry, Job};
use crate::store::random;

/// What is to become of a job that is locked.
pub(crate) struct Change<'a> {
    pub(crate) old: &'a Stored,
    /// It is deleted if it is removed and has no claim.
    pub(crate) new: Job,
    /// `None` leaves the arguments as they are.
    pub(crate) args: Option<&'a str>,
    /// Attempts that the change has ended.
    pub(crate) entries: Vec<HistoryEntry>,
}

impl<'a> Change<'a> {
    /// A change that has changed nothing yet.
    pub(crate) fn of(old: &'a Stored) -> Change<'a> {
        Change {
            old,
            new: old.job.clone(),
            args: None,
            entries: Vec::new(),
        }
    }
}

/// Writes the changes, with one statement for each kind of write that they need.
pub(crate) async fn save(session: &mut Session<'_>, changes: &[Change<'_>]) -> Result<()> {
    let delete_history =
        "DELETE FROM tickwheel.history INDEXED BY tickwheel.history_key WHERE key IN ($list)";
    // The job gets a row in the queue again, so its last entry no longer stands in for one. The
    // condition is written so that it does not suggest the index of all such entries.
    let unfinish =
        "UPDATE tickwheel.history INDEXED BY tickwheel.history_key SET finished_handler = NULL
                    WHERE key IN ($list) AND coalesce(finished_handler, '') <> ''";
    let dequeue =
        "DELETE FROM tickwheel.queue INDEXED BY tickwheel.queue_pkey WHERE key IN ($list)";
    let enqueue = concat!("INSERT INTO tickwheel.queue (", queue_columns!(), ") $rows");
    let undefine = "DELETE FROM tickwheel.definitions INDEXED BY tickwheel.definitions_key
                    WHERE key IN ($list)";
    // Every row is there already. An upsert finds it by its key, with no join to be planned.
    let redefine = "
        INSERT INTO tickwheel.definitions AS old (
            key, name, id, handler, group_name, priority, schedule, options, metadata, declared_set,
            args, removed
        ) $rows
        ON CONFLICT (key) DO UPDATE
        SET id = excluded.id, handler = excluded.handler, group_name = excluded.group_name,
            priority = excluded.priority, schedule = excluded.schedule, options = excluded.options,
            metadata = excluded.metadata, declared_set = excluded.declared_set,
            args = coalesce(excluded.args, old.args), removed = excluded.removed";
    // The history is trimmed at the job's next attempt, since only a worker knows `keep_runs`.
    let record = concat!(
        "INSERT INTO tickwheel.history (key, ",
        entry_columns!(),
        ") $rows"
    );

    let [mut forgotten, mut unfinished, mut dequeued, mut enqueued] =
        [(); 4].map(|()| Rows::default());
    let [mut undefined, mut redefined, mut recorded] = [(); 3].map(|()| Rows::default());
    let (mut wakeups, revision, now) = (Wakeups::default(), random(), session.now());
    for change in changes {
        let (old, new, key) = (&change.old.job, &change.new, [Value::from(change.new.key)]);
        if (new.removed || new.id != old.id) && old.progress.entries > 0 {
            forgotten.push(key);
        } else if change.old.revision.is_none() {
            unfinished.push(key);
        }
        if change.old.revision.is_some() {
            dequeued.push(key);
        }
        let freed = old.claim.as_ref().filter(|_| new.claim.is_none());
        wakeups.add_for(new, freed.map(|claim| claim.group.as_str()), now);
        if new.removed && new.claim.is_none() {
            undefined.push(key);
            continue;
        }
        enqueued.push(queue_values(new, revision));
        let is_redefined = (old.id, &old.definition, &old.set, old.removed)
            != (new.id, &new.definition, &new.set, new.removed);
        if is_redefined || change.args.is_some() {
            let definition = new_definition(new, change.args);
            redefined.push(definition.into_iter().chain([new.removed.into()]));
        }
        for entry in &change.entries {
            recorded.push(key.into_iter().chain(entry_values(Some(entry))));
        }
    }
    for (sql, rows) in [
        (delete_history, forgotten),
        (unfinish, unfinished),
        (dequeue, dequeued),
        (undefine, undefined),
        (redefine, redefined),
        (enqueue, enqueued),
        (record, recorded),
    ] {
        session.run_on(sql, &[], &rows).await?;
    }
    queue::add_wakeups(session, &wakeups).await
}
