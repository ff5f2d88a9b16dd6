//! The loop that writes how claims have ended.
//!
//! Most jobs are still as they were claimed. Their new rows are worked out from what the worker
//! remembers, and written with no read first. The write is refused for a row that has been edited
//! or is locked, and those few are then locked, read and worked out again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::access::{Access, Duty};
use super::claims::{ClaimKey, Claimed, End};
use super::{Context, MAX_BATCH};
use crate::Event;
use crate::schedule::Next;
use crate::store::backend::queue::{self, Completion};
use crate::store::backend::{Begin, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{HistoryEntry, Job, count};
use crate::store::tables::{self, Change, Stored};

/// How long a result waits before its locked row is tried again.
const LOCK_RETRY: Duration = Duration::from_millis(100);

/// A claim that has ended, and what that makes of its job.
struct Ended {
    /// Its job is as it is to be written.
    claimed: Box<Claimed>,
    end: End,
    entry: Option<HistoryEntry>,
    /// Set if a retry follows, after this delay.
    retry_in: Option<Duration>,
}

/// Ends once the claims are closed and none is left. Returns whether every result was written.
pub(super) async fn run(context: Arc<Context>) -> bool {
    let (claims, mut access) = (&context.claims, Access::new(&context, Duty::Complete));
    let (mut batch, mut locked) = (Vec::new(), Vec::new());
    let (mut retry_at, mut failing_since, mut is_all_recorded) = (Instant::now(), None, true);
    while !(claims.is_closed() && claims.is_empty()) {
        if batch.is_empty() {
            let (ended, now) = (claims.take_ended(), context.database().now());
            batch.extend(ended.into_iter().map(|it| Ended::new(it, &context, now)));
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
        let size = batch.len().min(access.batch_size(MAX_BATCH));
        match write(&context, &access, &mut batch[..size]).await {
            Ok(refused) => {
                access.on_success();
                failing_since = None;
                if locked.is_empty() {
                    retry_at = Instant::now() + LOCK_RETRY;
                }
                let mut written = Vec::from_iter(batch.drain(..size));
                locked.extend(written.extract_if(.., |it| refused.contains(&it.claimed.key())));
                written.iter().for_each(|it| it.report_retry(&context));
                release(&context, written);
            }
            Err(error) => {
                // A worker that is shutting down cannot wait for ever on a database that is down.
                // It does wait for another client's lock, for as long as its lease is safe.
                let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
                let is_hopeless = failing_for > context.setup.lease && !error.is_timeout();
                if claims.is_closed() && (is_hopeless || !context.has_good_lease()) {
                    let runs = batch.len();
                    tracing::error!(
                        runs,
                        "stopping with stored runs unrecorded; they will be repeated"
                    );
                    release(&context, std::mem::take(&mut batch));
                    is_all_recorded = false;
                } else {
                    sleep(access.on_failure(&error)).await;
                }
            }
        }
    }
    is_all_recorded
}

impl Ended {
    fn new((claimed, end): (Box<Claimed>, End), context: &Context, now: Micros) -> Ended {
        let mut ended = Ended {
            claimed,
            end,
            entry: None,
            retry_in: None,
        };
        ended.apply(context, now);
        ended
    }

    /// Makes the change to the job, and works out the entry for its history.
    fn apply(&mut self, context: &Context, now: Micros) {
        let claimed = &mut *self.claimed;
        let (job, timing, undo) = (&mut claimed.job, claimed.timing.as_ref(), &claimed.undo);
        if let (End::Attempted(ending, exit), Some(timing)) = (&self.end, timing) {
            job.absorb_run_now(undo, Some(ending.started_at));
            let (entry, next) = job.end(timing, ending.clone(), *exit);
            self.entry = entry;
            self.retry_in = next.delay().filter(|_| matches!(next, Next::Retry(_)));
            return;
        }
        (self.entry, self.retry_in) = (job.undo_claim(timing, undo, now), None);
        match &self.end {
            End::PutOff => job.scatter(context.setup.lease, now),
            End::Unreadable(problem) => job.park(problem.clone(), now),
            End::Attempted(..) | End::Unstarted => {}
        }
    }

    /// Does that again for the job as it is in the database by now. Returns the entry.
    fn apply_anew(
        &mut self,
        context: &Context,
        stored: &mut Stored,
        now: Micros,
    ) -> Option<HistoryEntry> {
        // A new job of the same name has only waited for this run.
        if stored.job.id != self.claimed.job.id {
            stored.job.release();
            self.retry_in = None;
            return None;
        }
        // A job that was edited may be readable by now, or no longer have the run in question.
        let is_edited = stored.revision != Some(self.claimed.claim.id);
        if is_edited && matches!(self.end, End::PutOff | End::Unreadable(_)) {
            self.end = End::Unstarted;
        }
        // A later release may have given the job options that this one cannot read. The attempt is
        // then recorded under those that it began with, or it would be repeated.
        self.claimed.timing = stored.job.timing().ok().or(self.claimed.timing.take());
        self.claimed.job.clone_from(&stored.job);
        self.apply(context, now);
        stored.job.clone_from(&self.claimed.job);
        self.entry.clone()
    }

    fn report_retry(&self, context: &Context) {
        let (job, Some(delay)) = (&self.claimed.job, self.retry_in) else {
            return;
        };
        context.setup.scheduler.observers().report(Event::Retrying {
            name: Some(job.name.as_str().into()),
            run: count(job.progress.runs),
            attempt: job.next_attempt(),
            delay,
            group: job.group().map(Into::into),
            handler: Some(job.definition.handler.as_str().into()),
        });
    }
}

/// Writes the results, and returns the claims whose rows another client has locked.
async fn write(
    context: &Context,
    access: &Access<'_>,
    batch: &mut [Ended],
) -> Result<HashSet<ClaimKey>> {
    let completions = Vec::from_iter(batch.iter().map(|ended| Completion {
        job: &ended.claimed.job,
        // A claim gives the row its own id as the revision.
        revision: ended.claimed.claim.id,
        group: &ended.claimed.claim.group,
        entry: ended.entry.as_ref(),
    }));
    let mut session = access.begin(Begin::WRITE_AUTOCOMMIT).await?;
    let refused =
        queue::complete(&mut session, &completions, context.setup.keep_runs, false).await?;
    session.commit().await?;
    if refused.is_empty() {
        return Ok(HashSet::new());
    }

    let positions =
        HashMap::<_, _>::from_iter(refused.iter().map(|&at| (batch[at].claimed.key(), at)));
    let claims = Vec::from_iter(positions.keys().copied());
    let apply_anew =
        |claim, stored: &mut Stored, now| batch[positions[&claim]].apply_anew(context, stored, now);
    let mut session = access.begin(Begin::WRITE).await?;
    let locked = end_claims(context, &mut session, &claims, apply_anew).await?;
    session.commit().await.map(|()| locked)
}

/// Locks and reads the jobs of these claims, lets `end` end each claim, and writes the jobs. `end`
/// returns the entry for the job's history. Returns the claims whose rows another client has
/// locked.
///
/// A claim that its job no longer has is passed over: it has been written already, or taken over.
pub(super) async fn end_claims(
    context: &Context,
    session: &mut Session<'_>,
    claims: &[ClaimKey],
    mut end: impl FnMut(ClaimKey, &mut Stored, Micros) -> Option<HistoryEntry>,
) -> Result<HashSet<ClaimKey>> {
    let claim_on =
        |job: &Job| Some((job.key, job.claim.as_ref()?.id)).filter(|it| claims.contains(it));
    let mut keys = Vec::from_iter(claims.iter().map(|&(key, _)| key));
    let jobs = tables::try_lock(session, &keys).await?;
    keys.retain(|&key| jobs.iter().all(|stored| stored.job.key != key));
    let locked = tables::read_by_key(session, &keys).await?;

    let (mut ended, mut removed, now) = (Vec::new(), Vec::new(), session.now());
    for mut stored in jobs {
        match claim_on(&stored.job).zip(stored.job.claim.clone()) {
            None => {}
            Some(_) if stored.job.removed => removed.push(stored),
            Some((key, claim)) => ended.push((end(key, &mut stored, now), stored, claim.group)),
        }
    }
    let completions = Vec::from_iter(ended.iter().map(|(entry, stored, group)| Completion {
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
    Ok(locked.iter().filter_map(|it| claim_on(&it.job)).collect())
}

fn release(context: &Context, batch: Vec<Ended>) {
    // These jobs may be due, and this worker is not about to claim them again.
    let is_handed_back = |ended: &Ended| matches!(ended.end, End::Unstarted);
    if context.is_stopping() || batch.iter().any(is_handed_back) {
        context.database().notify_workers();
    }
    let keys = Vec::from_iter(batch.iter().map(|ended| ended.claimed.key()));
    context.monitor.count_claims(0, keys.len());
    context.claims.release(&keys);
}
