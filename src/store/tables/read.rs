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
pub(in crate::store) struct Stored {
    /// If it is claimed, the claim's run has begun in it.
    pub(in crate::store) job: Job,
    pub(in crate::store) args: Args,
    /// Changes with each write to the job's row in the queue. `None` if it has no such row.
    pub(in crate::store) revision: Option<i64>,
    /// How to undo the beginning of that run, if it was the reading that began it.
    pub(in crate::store) undo: Undo,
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

fn read_job(row: &mut Reader<'_>, now: Micros) -> Result<Stored> {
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
    let unwritten = job
        .claim
        .as_ref()
        .filter(|claim| Some(claim.id) == revision);
    if let Some(claimed_at) = unwritten.map(|claim| claim.at)
        && let Ok(timing) = job.timing()
    {
        undo = job.begin(&timing, claimed_at).unwrap_or_default();
    }
    Ok(Stored {
        job,
        args,
        revision,
        undo,
    })
}

fn read_claim(row: &mut Reader<'_>, now: Micros) -> Result<Option<Claim>> {
    let (id, worker, at): (Option<i64>, Option<i64>, Option<Micros>) =
        (row.take()?, row.take()?, row.take()?);
    let (group, alive_until): (String, Option<Micros>) = (row.take()?, row.take()?);
    Ok(id.map(|id| Claim {
        id,
        worker: worker.unwrap_or_default(),
        at: at.unwrap_or(now),
        group,
        has_lease: alive_until > Some(now),
    }))
}

/// Those of the jobs that exist, in no order. Removed ones that are still claimed are among them.
pub(in crate::store) async fn read_by_name(
    session: &mut Session<'_>,
    names: &[&str],
) -> Result<Vec<Stored>> {
    let sql = select_jobs!(by "tickwheel.definitions_name" where "job.name IN ($list)");
    let answer = session
        .run_on(sql, &[], &Rows::list(names.iter().copied()))
        .await?;
    let now = session.now();
    answer.read(|row| read_job(row, now))
}

/// Like [`read_by_name`].
pub(in crate::store) async fn read_by_key(
    session: &mut Session<'_>,
    keys: &[i64],
) -> Result<Vec<Stored>> {
    let sql = select_jobs!(by "tickwheel.definitions_key" where "job.key IN ($list)");
    let answer = session
        .run_on(sql, &[], &Rows::list(keys.iter().copied()))
        .await?;
    let now = session.now();
    answer.read(|row| read_job(row, now))
}

/// Locks and reads those of the jobs on which no other client has a lock. This is for workers, which
/// never wait.
pub(in crate::store) async fn try_lock(
    session: &mut Session<'_>,
    keys: &[i64],
) -> Result<Vec<Stored>> {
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
        keys = session
            .run_on(sql, &[], &Rows::list(keys))
            .await?
            .column()?;
    }
    read_by_key(session, &keys).await
}

/// The arguments of these jobs, by key. The caller bounds their size, which it has from [`Args`].
pub(in crate::store) async fn load_args(
    session: &mut Session<'_>,
    keys: &[i64],
) -> Result<HashMap<i64, String>> {
    let sql = "SELECT key, args FROM tickwheel.definitions INDEXED BY tickwheel.definitions_key
               WHERE key IN ($list)";
    let answer = session
        .run_on(sql, &[], &Rows::list(keys.iter().copied()))
        .await?;
    answer.read(|row| Ok((row.take()?, row.take()?)))
}

/// Reads `concurrency`, `rate_count` and `rate_micros`, which plain SQL may have set to anything.
pub(in crate::store) fn read_limits(row: &mut Reader<'_>) -> Result<Limits> {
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
