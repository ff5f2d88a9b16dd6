//! Two rare tasks of the claim loop: jobs that could not be read, and claims that had no answer.

use std::time::Duration;

use tokio::time::Instant;

use super::dispatch::read;
use super::notices::Notices;
use crate::store::backend::{Begin, POLL, Rows, queue};
use crate::store::batch_len;
use crate::store::error::Result;
use crate::store::model::Job;
use crate::store::tables::{self, Change, Stored};
use crate::store::worker::access::Access;
use crate::store::worker::complete::end_claims;
use crate::store::worker::{Context, MAX_BATCH, MAX_BATCH_AND_BYTES};

/// The most parked jobs that are read again in one poll, which makes about a thousand a second.
const RECHECK_BATCH: usize = 256;

/// No statement is taken to be on its way to the database for much longer than this.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// When parked jobs may next be read again, unless that is at once.
#[derive(Default)]
pub(super) struct Parked(Option<Instant>);

impl Parked {
    /// Reads parked jobs of these handlers again, since this worker may be newer than the one that
    /// parked them. Those that it can read go back into their queues, and the others are parked
    /// anew. Returns when the next look should be.
    pub(super) async fn recheck(
        &mut self,
        context: &Context,
        access: &Access<'_>,
        handlers: &[String],
        notices: &mut Notices,
    ) -> Result<Instant> {
        let sql = "SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_parked
                   WHERE problem IS NOT NULL AND enabled AND handler IN ($list) AND due_at <= $1
                   LIMIT $2";
        if let Some(later) = self.0.filter(|&time| time > Instant::now()) {
            return Ok(later);
        }
        self.0 = Some(Instant::now() + POLL);
        let mut session = access.begin(Begin::WRITE).await?;
        let now = session.now();
        let values = [now.into(), RECHECK_BATCH.into()];
        let found = session.run_on(sql, &values, &Rows::list(handlers)).await?;
        let mut jobs = tables::try_lock(&mut session, &found.column::<i64, Vec<_>>()?).await?;
        // An edit may have come before the lock.
        let is_own = |job: &Job| handlers.contains(&job.definition.handler);
        jobs.retain(|it| it.job.progress.problem.is_some() && is_own(&it.job));
        // The rest stay due, and so are in the next batch.
        let sizes = jobs.iter().map(|it| it.args.bytes_to_load());
        jobs.truncate(batch_len(sizes, MAX_BATCH_AND_BYTES));
        let all_args = jobs.iter_mut().map(Stored::args_mut).collect();
        tables::load_args(&mut session, all_args).await?;

        let mut changes = Vec::from_iter(jobs.iter().map(Change::of));
        for Change { old, new, .. } in &mut changes {
            let args = old.args.json().unwrap_or_default();
            match read(&context.setup, new, &new.timing(), args) {
                Ok(_) => new.progress.problem = None,
                Err(problem) => {
                    if new.progress.problem.as_ref() != Some(&problem) {
                        notices.on_unreadable(new, &problem);
                    }
                    new.park(problem, now);
                }
            }
        }
        tables::save(&mut session, &changes).await?;
        session.commit().await.map(|()| Instant::now())
    }
}

/// When a claim last had no answer, and when to look for its jobs next.
///
/// Such a claim may have been committed all the same. Nobody else would free its jobs, since this
/// worker's lease is good. The statement may even reach the database much later, so the search is
/// repeated, each time after as long again as has passed since the claim.
#[derive(Default)]
pub(super) struct Unanswered(Option<(Instant, Instant)>);

impl Unanswered {
    pub(super) fn add(&mut self, claimed: Instant) {
        self.0 = Some((claimed, claimed));
    }

    pub(super) async fn free_if_due(
        &mut self,
        context: &Context,
        access: &Access<'_>,
    ) -> Result<()> {
        match self.0 {
            Some((_, next)) if next <= Instant::now() => self.free_now(context, access).await,
            _ => Ok(()),
        }
    }

    /// Hands back the jobs that bear this worker's mark but that it does not hold. No other claim
    /// may be under way during this call.
    pub(super) async fn free_now(&mut self, context: &Context, access: &Access<'_>) -> Result<()> {
        let Some((claimed, _)) = self.0 else {
            return Ok(());
        };
        // These are taken first, since a claim is let go only after its row is written.
        let (held, worker) = (context.claims.keys(), context.leases.current().worker);
        let mut session = access.begin(Begin::WRITE).await?;
        let claims = queue::list_claims(&mut session).await?;
        let own = claims.iter().filter(|claim| claim.worker == worker);
        let mut unknown = Vec::from_iter(own.map(|claim| (claim.key, claim.id)));
        unknown.retain(|claim| !held.contains(claim));
        for batch in unknown.chunks(MAX_BATCH) {
            let freed = end_claims(context, &mut session, batch, |_, stored, now| {
                let timing = stored.job.timing().ok();
                stored.job.undo_claim(timing.as_ref(), &stored.undo, now)
            });
            freed.await?;
        }
        session.commit().await?;
        let wait = claimed.elapsed().max(POLL);
        self.0 = (wait < LONGEST_DELAY).then(|| (claimed, Instant::now() + wait));
        Ok(())
    }
}
