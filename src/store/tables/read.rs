//! Reading jobs.

use std::collections::HashMap;
use std::time::Duration;

use crate::Limits;
use crate::store::backend::columns::{
    Args, PROGRESS_COLUMNS, definition_columns, progress_columns, read_definition, read_progress,
};
use crate::store::backend::{Reader, Rows, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Claim, Job, Progress, Undo};

/// A job as it was read.
pub(crate) struct Stored {
    /// If it is claimed, the claim's run has begun in it.
    pub(crate) job: Job,
    pub(crate) args: Args,
    /// Changes with each write to the job's row in the queue. `None` if it has no such row.
    pub(crate) revision: Option<i64>,
    /// How to undo the beginning of that run, if it was not stored yet and was worked out for this
    /// read.
    pub(crate) undo: Undo,
}

impl Stored {
    /// What [`load_args`] takes.
    pub(crate) fn args_mut(&mut self) -> (&Job, &mut Args) {
        (&self.job, &mut self.args)
    }
}

/// Selects whole jobs for `read_job`. A job with no row in the queue gets its last entry instead.
macro_rules! select_jobs {
    (by $index:literal where $condition:literal) => {
        concat!(
            "SELECT ", definition_columns!(), ", queue.revision,
                write_order, claim, worker, claimed_at, claimed_group,
                (SELECT alive_until FROM tickwheel.leases WHERE worker = queue.worker), ",
                progress_columns!(), ",
                last.entry, last.number, last.slot, last.ended_at
            FROM tickwheel.definitions AS job INDEXED BY ", $index, "
            LEFT JOIN tickwheel.queue AS queue INDEXED BY tickwheel.queue_pkey ON (queue.key = job.key)
            LEFT JOIN tickwheel.history AS last INDEXED BY tickwheel.history_key
                ON (last.key = job.key AND last.entry = CASE WHEN queue.key IS NULL THEN (
                    SELECT entry FROM tickwheel.history INDEXED BY tickwheel.history_key
                    WHERE key = job.key ORDER BY entry DESC LIMIT 1
                ) END)
            WHERE ", $condition
        )
    };
}

fn read_job(row: &mut Reader, now: Micros) -> Result<Stored> {
    let (mut job, args) = read_definition(row)?;
    let (revision, mut undo) = (row.take::<Option<i64>>()?, Undo::default());
    if revision.is_some() {
        job.write_order = row.take()?;
        job.claim = read_claim(row, now)?;
        job.progress = read_progress(row)?;
    } else {
        row.skip(6 + PROGRESS_COLUMNS);
        job.write_order = job.key;
        job.progress = match row.take()? {
            Some(entry) => Progress::succeeded(entry, row.take()?, row.take()?, row.take()?),
            // Plain SQL has deleted its history.
            None => Progress {
                enabled: true,
                ..Progress::default()
            },
        };
    }
    // A claim sets the row's revision to its own id, and writes nothing of the run that it begins.
    // Any later write to the row has read it here first, and so has written that run too.
    if let Some(claim) = &job.claim
        && revision == Some(claim.id)
        && let Ok(timing) = job.timing()
    {
        undo = job.begin(&timing, claim.at).unwrap_or_default();
    }
    Ok(Stored {
        job,
        args,
        revision,
        undo,
    })
}

fn read_claim(row: &mut Reader, now: Micros) -> Result<Option<Claim>> {
    let (id, worker, at) = (row.take::<Option<i64>>()?, row.take()?, row.take()?);
    let (group, alive_until) = (row.take()?, row.take::<Option<Micros>>()?);
    Ok(id.map(|id| Claim {
        id,
        worker,
        at,
        group,
        has_lease: alive_until > Some(now),
    }))
}

/// Those of the jobs that exist, in no order. Removed ones that are still claimed are among them.
pub(crate) async fn read_by_name(session: &mut Session<'_>, names: &[&str]) -> Result<Vec<Stored>> {
    let sql = select_jobs!(by "tickwheel.definitions_name" where "job.name IN ($list)");
    let answer = session.run_on(sql, &[], &Rows::list(names)).await?;
    let now = session.now();
    answer.read(|row| read_job(row, now))
}

/// Like [`read_by_name`].
pub(crate) async fn read_by_key(session: &mut Session<'_>, keys: &[i64]) -> Result<Vec<Stored>> {
    let sql = select_jobs!(by "tickwheel.definitions_key" where "job.key IN ($list)");
    let answer = session.run_on(sql, &[], &Rows::list(keys)).await?;
    let now = session.now();
    answer.read(|row| read_job(row, now))
}

/// Locks and reads those of the jobs on which no other client has a lock. This is for workers,
/// which never wait.
pub(crate) async fn try_lock(session: &mut Session<'_>, keys: &[i64]) -> Result<Vec<Stored>> {
    let definitions = "SELECT key FROM tickwheel.definitions INDEXED BY tickwheel.definitions_key
                       WHERE key IN ($list) FOR UPDATE SKIP LOCKED";
    // A job that has no row in the queue needs no lock there.
    let queue = "
        WITH batch (key) AS ($rows)
        SELECT key FROM batch
        WHERE (SELECT 1 FROM tickwheel.queue WHERE key = batch.key FOR UPDATE SKIP LOCKED)
            IS NOT DISTINCT FROM (SELECT 1 FROM tickwheel.queue WHERE key = batch.key)";
    let mut keys = keys.to_vec();
    for sql in [definitions, queue] {
        let locked = session.run_on(sql, &[], &Rows::list(keys)).await?;
        keys = locked.column()?;
    }
    read_by_key(session, &keys).await
}

/// Loads those of the jobs' arguments that are long. The caller bounds their size. Those of a job
/// that has been removed or given to another handler since it was read stay as they are.
pub(crate) async fn load_args(
    session: &mut Session<'_>,
    jobs: Vec<(&Job, &mut Args)>,
) -> Result<()> {
    let sql = "SELECT key, id, handler, removed, args
               FROM tickwheel.definitions INDEXED BY tickwheel.definitions_key WHERE key IN ($list)";
    let long = jobs.into_iter().filter(|(_, args)| args.json().is_none());
    let mut long = HashMap::<_, _>::from_iter(long.map(|(job, args)| (job.key, (job, args))));
    let found = session.run_on(sql, &[], &Rows::list(long.keys())).await?;
    found.for_each(|row| {
        let (job, args) = long.get_mut(&row.take()?).expect("it was asked for");
        let (id, handler, is_removed): (i64, String, bool) =
            (row.take()?, row.take()?, row.take()?);
        if id == job.id && handler == job.definition.handler && !is_removed {
            **args = Args::Loaded(row.take()?);
        }
        Ok(())
    })
}

/// Reads `concurrency`, `rate_count` and `rate_micros`, which plain SQL may have set to anything.
pub(crate) fn read_limits(row: &mut Reader) -> Result<Limits> {
    let numbers: [Option<i64>; 3] = [row.take()?, row.take()?, row.take()?];
    let [concurrency, count, micros] = numbers.map(|number| number.map(|n| n.max(1) as u64));
    let mut limits = Limits::new();
    if let Some(concurrency) = concurrency {
        limits = limits.concurrency(concurrency.try_into().unwrap_or(usize::MAX));
    }
    if let Some((count, micros)) = count.zip(micros) {
        let count = count.try_into().unwrap_or(u32::MAX);
        limits = limits.rate(count, Duration::from_micros(micros));
    }
    Ok(limits)
}
