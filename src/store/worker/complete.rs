//! The loop that writes how claims have ended.
//!
//! Most jobs are still as they were claimed. Their new rows are worked out from what the worker
//! remembers, and written with no read first. The write is refused for a row that has been edited or
//! is locked, and those few are then locked, read and worked out again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::attempt::Attempted;
use super::backoff::Backoff;
use super::claims::{ClaimKey, Claimed, End};
use super::handler::storable;
use super::health::Duty;
use super::lease::Moment;
use super::{Context, MAX_BATCH, MAX_BATCH_BYTES};
use crate::schedule::{Exit, Next};
use crate::store::backend::queue::{self, Completion};
use crate::store::backend::{Begin, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Ending, HistoryEntry, Job, Timing, Undo, count};
use crate::store::tables::{self, Change, Stored};
use crate::{Event, Outcome};

/// How long a result waits before its locked row is tried again.
const LOCK_RETRY: Duration = Duration::from_millis(100);

/// A claim that has ended, and what that makes of its job if nobody has edited it.
struct Settled {
    /// Its job is as it is to be written.
    claimed: Box<Claimed>,
    /// The group in which the claim frees a place.
    group: String,
    verdict: Verdict,
    entry: Option<HistoryEntry>,
    event: Option<Event>,
}

/// What is to be done to a job at the end of its claim.
enum Verdict {
    End(Ending, Exit),
    HandBack,
    Scatter(Duration),
    Park(String),
}

/// Ends once the claims are closed and none is left. Returns whether every result was written.
pub(super) async fn run(context: Arc<Context>) -> bool {
    let (claims, mut backoff) = (&context.claims, Backoff::new(&context, Duty::Complete));
    let (mut batch, mut locked) = (Vec::new(), Vec::new());
    let (mut retry_at, mut failing_since, mut is_all_recorded) = (Instant::now(), None, true);
    while !(claims.is_closed() && claims.is_empty()) {
        if batch.is_empty() {
            batch = take_ended(&context);
        }
        if !locked.is_empty() && retry_at <= Instant::now() {
            batch.append(&mut locked);
        }
        if batch.is_empty() {
            tokio::select! {
                () = claims.has_ends.notified() => {}
                () = sleep_until(retry_at), if !locked.is_empty() => {}
            }
            continue;
        }
        let size = batch.len().min(backoff.batch_size(MAX_BATCH));
        match write(&context, &mut batch[..size], backoff.limit(Begin::WRITE)).await {
            Ok(waiting) => {
                backoff.on_success();
                failing_since = None;
                let (waiting, done) = batch
                    .drain(..size)
                    .partition(|it| waiting.contains(&it.claimed.key));
                if locked.is_empty() {
                    retry_at = Instant::now() + LOCK_RETRY;
                }
                locked.extend::<Vec<_>>(waiting);
                release(&context, done);
            }
            Err(error) => {
                // A worker that is shutting down cannot wait for ever on a database that is down.
                // It does wait for another client's lock, for as long as its lease is safe.
                let has_failed_long =
                    failing_since.get_or_insert_with(Instant::now).elapsed() > context.setup.lease;
                let has_lease = context
                    .leases
                    .current()
                    .is_good(Moment::now(context.database()));
                if claims.is_closed() && (!has_lease || (has_failed_long && !error.is_timeout())) {
                    let runs = batch.len();
                    tracing::error!(
                        runs,
                        "stopping with stored runs unrecorded; they will be repeated"
                    );
                    batch.iter_mut().for_each(|settled| settled.event = None);
                    release(&context, std::mem::take(&mut batch));
                    is_all_recorded = false;
                } else {
                    sleep(backoff.on_failure(&error)).await;
                }
            }
        }
    }
    is_all_recorded
}

/// Takes a batch of the claims that have ended, and works out what becomes of each job.
fn take_ended(context: &Context) -> Vec<Settled> {
    let (mut jobs, mut bytes) = (0, 0);
    let ended = context.claims.take_ended(|end| {
        let has_room = jobs < MAX_BATCH && bytes < MAX_BATCH_BYTES;
        jobs += 1;
        if let End::Attempted(Attempted {
            value: Some(Ok(json)),
            ..
        }) = end
        {
            bytes += json.len();
        }
        has_room
    });
    let (instant, now) = (Instant::now(), context.database().now());
    let settle = |(mut claimed, end): (Box<Claimed>, End)| {
        let Claimed {
            job, timing, undo, ..
        } = &mut *claimed;
        let claim = job.claim.take().expect("it is claimed");
        let verdict = match end {
            End::Attempted(attempted) => {
                let on_store_clock = |time| now.before(instant - time).max(claim.at);
                let exit = attempted.exit;
                Verdict::End(ending(attempted, on_store_clock), exit)
            }
            End::Unstarted => Verdict::HandBack,
            End::PutOff => Verdict::Scatter(context.setup.lease),
            End::Unreadable(problem) => Verdict::Park(problem),
        };
        let (entry, event) = verdict.apply(job, timing.as_ref(), undo, now);
        let group = claim.group;
        Settled {
            claimed,
            group,
            verdict,
            entry,
            event,
        }
    };
    ended.into_iter().map(settle).collect()
}

fn ending(attempted: Attempted, on_store_clock: impl Fn(Instant) -> Micros) -> Ending {
    let outcome = match attempted.outcome {
        Outcome::Failed(error) => Outcome::Failed(storable(&error).into()),
        Outcome::Panicked(panic) => Outcome::Panicked(storable(&panic).into()),
        outcome => outcome,
    };
    let (value, note) = match (&outcome, attempted.value) {
        (Outcome::Succeeded, Some(Ok(json))) => (Some(json), None),
        (Outcome::Succeeded, Some(Err(why))) => (None, Some(storable(&why))),
        (Outcome::TimedOut, _) => (None, Some("it timed out".to_owned())),
        _ => (None, None),
    };
    Ending {
        started_at: on_store_clock(attempted.started),
        ended_at: on_store_clock(attempted.ended),
        outcome,
        note,
        value,
    }
}

impl Verdict {
    /// Ends the claim on `job`. Returns the entry for its history, and the event to report.
    fn apply(
        &self,
        job: &mut Job,
        timing: Option<&Timing>,
        undo: &Undo,
        now: Micros,
    ) -> (Option<HistoryEntry>, Option<Event>) {
        if let (Verdict::End(ending, exit), Some(timing)) = (self, timing) {
            job.absorb_run_now(undo, Some(ending.started_at));
            let (entry, next) = job.end(timing, ending.clone(), *exit);
            let Next::Retry(delay) = next else {
                return (entry, None);
            };
            let event = Event::Retrying {
                name: Some(job.name.as_str().into()),
                run: count(job.progress.runs),
                attempt: job.next_attempt(),
                delay,
                group: job.group().map(Into::into),
                handler: Some(job.definition.handler.as_str().into()),
            };
            return (entry, Some(event));
        }
        let entry = job.hand_back(timing, undo, now);
        match self {
            Verdict::Scatter(within) => job.scatter(*within, now),
            Verdict::Park(problem) => job.park(problem.clone(), now),
            Verdict::End(..) | Verdict::HandBack => {}
        }
        (entry, None)
    }
}

/// Writes the results, and returns the claims whose rows another client has locked.
async fn write(context: &Context, batch: &mut [Settled], begin: Begin) -> Result<Vec<ClaimKey>> {
    let database = &context.complete_database;
    let completions = Vec::from_iter(batch.iter().map(|settled| Completion {
        job: &settled.claimed.job,
        // A claim gives the row its own id as the revision.
        revision: settled.claimed.key.1,
        group: &settled.group,
        entry: settled.entry.as_ref(),
    }));
    let mut session = database.begin(begin.autocommit()).await?;
    let mut refused =
        queue::complete(&mut session, &completions, context.setup.keep_runs, false).await?;
    session.commit().await?;
    if refused.is_empty() {
        return Ok(Vec::new());
    }

    refused.sort_unstable();
    let is_refused = |(place, _): &(usize, _)| refused.binary_search(place).is_ok();
    let refused = batch.iter_mut().enumerate().filter(is_refused);
    let mut refused =
        HashMap::<_, _>::from_iter(refused.map(|(_, settled)| (settled.claimed.key, settled)));
    let keys = Vec::from_iter(refused.keys().copied());
    let mut session = database.begin(begin).await?;
    let locked = end_claims(context, &mut session, &keys, |key, stored, now| {
        let settled = refused.get_mut(&key).expect("it is one of those asked for");
        let (
            job,
            Claimed {
                job: claimed, undo, ..
            },
        ) = (&mut stored.job, &*settled.claimed);
        // A new job of the same name has only waited for this run.
        if job.id != claimed.id {
            job.release();
            settled.event = None;
            return None;
        }
        // A job that was edited may be readable by now, or no longer have the run in question.
        let is_edited = stored.revision != Some(key.1);
        let verdict = match &settled.verdict {
            Verdict::Park(_) | Verdict::Scatter(_) if is_edited => &Verdict::HandBack,
            verdict => verdict,
        };
        let (entry, event) = verdict.apply(job, job.timing().ok().as_ref(), undo, now);
        settled.event = event;
        entry
    });
    let locked = locked.await?;
    session.commit().await?;
    Ok(locked)
}

/// Locks and reads the jobs of these claims, lets `end` end each claim, and writes the jobs. `end`
/// returns the entry for the job's history. Returns the claims whose rows another client has locked.
///
/// A claim that its job no longer has is passed over: it has been written already, or taken over.
pub(super) async fn end_claims(
    context: &Context,
    session: &mut Session<'_>,
    claims: &[ClaimKey],
    mut end: impl FnMut(ClaimKey, &mut Stored, Micros) -> Option<HistoryEntry>,
) -> Result<Vec<ClaimKey>> {
    let claim_on = |stored: &Stored| {
        let key = (stored.job.key, stored.job.claim.as_ref()?.id);
        claims.contains(&key).then_some(key)
    };
    let mut keys = Vec::from_iter(claims.iter().map(|&(key, _)| key));
    let jobs = tables::try_lock(session, &keys).await?;
    keys.retain(|&key| jobs.iter().all(|stored| stored.job.key != key));
    let locked = tables::read_by_key(session, &keys).await?;

    let (mut ended, mut removed, now) = (Vec::new(), Vec::new(), session.now());
    for mut stored in jobs {
        let (Some(key), Some(claim)) = (claim_on(&stored), stored.job.claim.clone()) else {
            continue;
        };
        if stored.job.removed {
            removed.push(stored);
        } else {
            let entry = end(key, &mut stored, now);
            ended.push((stored, claim.group, entry));
        }
    }
    let completions = Vec::from_iter(ended.iter().map(|(stored, group, entry)| Completion {
        job: &stored.job,
        revision: stored.revision.unwrap_or_default(),
        group,
        entry: entry.as_ref(),
    }));
    queue::complete(session, &completions, context.setup.keep_runs, true).await?;
    // A removed job was kept only for its claim, and goes with it.
    let mut deletions = Vec::from_iter(removed.iter().map(Change::of));
    deletions.iter_mut().for_each(|change| change.new.release());
    tables::save(session, &deletions).await?;
    Ok(locked.iter().filter_map(claim_on).collect())
}

fn release(context: &Context, batch: Vec<Settled>) {
    let keys = Vec::from_iter(batch.iter().map(|settled| settled.claimed.key));
    // These jobs may be due, and this worker is not about to claim them again.
    let is_handed_back = |settled: &Settled| matches!(settled.verdict, Verdict::HandBack);
    if context.is_stopping() || batch.iter().any(is_handed_back) {
        context.database().wake();
    }
    for event in batch.into_iter().filter_map(|settled| settled.event) {
        context.setup.scheduler.observers().report(event);
    }
    context.monitor.count_claims(0, keys.len());
    context.claims.release(&keys);
}
