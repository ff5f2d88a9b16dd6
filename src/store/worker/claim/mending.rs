//! Two rare tasks of the claim loop: jobs that could not be read, and claims that had no answer.

use super::dispatch::{first_long, read};
use super::notices::Notices;
use crate::store::backend::columns::Args;
use crate::store::backend::{Begin, Rows, queue};
use crate::store::error::Result;
use crate::store::tables::{self, Change};
use crate::store::worker::complete::end_claims;
use crate::store::worker::handler::storable;
use crate::store::worker::{Context, MAX_BATCH};

/// The most parked jobs that are read again at once.
const RECHECK_BATCH: usize = 256;

/// Reads parked jobs of these handlers again, since this worker may be newer than the one that parked
/// them. Those that it can read go back into their queues, and the others are parked anew.
pub(super) async fn recheck_parked(
    context: &Context,
    handlers: &[String],
    notices: &mut Notices,
    begin: Begin,
) -> Result<()> {
    let sql = "SELECT key FROM tickwheel.queue INDEXED BY tickwheel.queue_parked
               WHERE problem IS NOT NULL AND enabled AND handler IN ($list) AND due_at <= $1 LIMIT $2";
    let mut session = context.claim_database.begin(begin).await?;
    let now = session.now();
    let found = session
        .run_on(
            sql,
            &[now.into(), RECHECK_BATCH.into()],
            &Rows::list(handlers),
        )
        .await?;
    let mut jobs = tables::try_lock(&mut session, &found.column::<i64, Vec<_>>()?).await?;
    // An edit may have come before the lock.
    jobs.retain(|it| {
        it.job.progress.problem.is_some() && handlers.contains(&it.job.definition.handler)
    });
    let long = first_long(jobs.iter().map(|stored| (&stored.job, &stored.args)));
    let long = tables::load_args(&mut session, &long).await?;

    let mut changes = Vec::new();
    for stored in &jobs {
        let (job, mut change) = (&stored.job, Change::of(stored));
        let args = match (&stored.args, long.get(&job.key)) {
            (Args::Loaded(json), _) | (_, Some(json)) => json,
            // It stays due, and so is in the next batch.
            (Args::Long { .. }, None) => continue,
        };
        match job.timing().and_then(|_| read(&context.setup, job, args)) {
            Ok(_) => change.new.progress.problem = None,
            Err(problem) => {
                let problem = storable(&problem);
                if job.progress.problem.as_ref() != Some(&problem) {
                    notices.on_unreadable(job, &problem);
                }
                change.new.park(problem, now);
            }
        }
        changes.push(change);
    }
    tables::save(&mut session, &changes).await?;
    session.commit().await
}

/// Hands back the jobs that bear this worker's mark but that it does not hold.
///
/// A claim whose answer was lost may have been committed all the same. Nobody else would free its
/// jobs, since this worker's lease is good. No other claim may be under way during this call.
pub(super) async fn free_unknown_claims(context: &Context, begin: Begin) -> Result<()> {
    // These are taken first, since a claim is let go only after its row is written.
    let held = context.claims.keys();
    let mut session = context.claim_database.begin(begin).await?;
    let (claims, worker) = (
        queue::list_claims(&mut session).await?,
        context.leases.current().worker,
    );
    let own = claims.iter().filter(|claim| claim.worker == worker);
    let mut unknown = Vec::from_iter(own.map(|claim| (claim.key, claim.id)));
    unknown.retain(|claim| !held.contains(claim));
    for batch in unknown.chunks(MAX_BATCH) {
        let freed = end_claims(context, &mut session, batch, |_, stored, now| {
            let timing = stored.job.timing().ok();
            stored.job.hand_back(timing.as_ref(), &stored.undo, now)
        });
        freed.await?;
    }
    session.commit().await
}
