//! Freeing the jobs of workers that have died. `lease` describes the three steps of a takeover.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::access::{Access, Duty};
use super::complete::end_claims;
use super::{Context, MAX_BATCH};
use crate::store::backend::{Begin, Reader, queue};
use crate::store::error::Result;
use crate::store::micros::Micros;

/// The most time between two looks at the other workers' leases.
const INTERVAL: Duration = Duration::from_secs(1);

/// How often to search for claims with no lease, even though this worker has taken none over.
/// Another may have done so and then died, or a dead worker's last claim may have reached the
/// database late.
const SEARCH_INTERVAL: Duration = Duration::from_secs(20);

/// A renewal that is dated this far ahead was made before the clock was set back.
const WRONG_CLOCK: Duration = Duration::from_secs(60);

/// A row of `leases`.
#[derive(Clone, Copy, Debug)]
struct LeaseRow {
    worker: i64,
    seen_at: Micros,
    alive_until: Micros,
    grace: Duration,
    is_suspected: bool,
    takeover_at: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    WaitUntil(Micros),
    Suspect,
    SetDeadline(Micros),
    TakeOver,
}

impl LeaseRow {
    fn read(row: &mut Reader) -> Result<LeaseRow> {
        Ok(LeaseRow {
            worker: row.take()?,
            seen_at: row.take()?,
            alive_until: row.take()?,
            grace: Duration::from_micros(row.take::<usize>()? as u64),
            is_suspected: row.take()?,
            takeover_at: row.take()?,
        })
    }

    /// `now` must be a time after the row was read.
    fn next_step(&self, now: Micros) -> Step {
        // The mark comes a grace period early, so that the takeover is at the lease's end.
        let suspect_at = self.alive_until.before(self.grace);
        // After the clock was set back, the lease's length is all that can be trusted of it.
        let left = self.alive_until.since(now.max(self.seen_at));
        let deadline = now + self.grace.max(left);
        match self.takeover_at.filter(|&at| at <= deadline + WRONG_CLOCK) {
            Some(at) if at <= now => Step::TakeOver,
            Some(at) => Step::WaitUntil(at),
            None if self.is_suspected => Step::SetDeadline(deadline),
            None if suspect_at <= now || self.seen_at > now + WRONG_CLOCK => Step::Suspect,
            None => Step::WaitUntil(suspect_at),
        }
    }
}

/// Never ends.
pub(super) async fn run(context: &Context) {
    let mut access = Access::new(context, Duty::Rescue);
    let interval = INTERVAL.min(context.setup.lease / 4);
    let (mut poller, mut search_at) = (context.database().poller(interval), Instant::now());
    loop {
        match pass(context, &access, &mut search_at).await {
            Ok(next) => {
                access.on_success();
                _ = timeout(next.since(context.database().now()), poller.tick()).await;
            }
            Err(error) => sleep(access.on_failure(&error)).await,
        }
    }
}

/// Takes the next step for each lease that is due for one. Returns when to come back.
async fn pass(context: &Context, access: &Access<'_>, search_at: &mut Instant) -> Result<Micros> {
    let read = "SELECT worker, seen_at, alive_until, grace_micros, is_suspected, takeover_at
                FROM tickwheel.leases ORDER BY worker = $1 DESC, seen_at > $2 DESC, alive_until LIMIT 32";
    // Neither write does anything if the lease has been renewed since it was read.
    let mark = "UPDATE tickwheel.leases SET is_suspected = true, takeover_at = $4
                WHERE worker = $1 AND seen_at = $2 AND is_suspected = $3";
    let delete =
        "DELETE FROM tickwheel.leases WHERE worker = $1 AND seen_at = $2 AND is_suspected = $3";

    let (database, own) = (context.database(), context.leases.current().worker);
    let values = [own.into(), (database.now() + WRONG_CLOCK).into()];
    let found = access.run(Begin::READ_AUTOCOMMIT, read, &values).await?;
    let (leases, now): (Vec<LeaseRow>, _) = (found.read(LeaseRow::read)?, database.now());

    // If this worker's own renewal is overdue too, the cause is likely one that all workers share:
    // a long write, an outage or a step of the clock. The others get their time to recover from it.
    let is_in_time = |lease: &LeaseRow| matches!(lease.next_step(now), Step::WaitUntil(_));
    if !(leases.first()).is_some_and(|first| first.worker == own && is_in_time(first)) {
        context.leases.renew_now.notify_one();
        return Ok(now + INTERVAL);
    }
    let mut next = Micros::MAX;
    for lease in &leases[1..] {
        let (sql, deadline) = match lease.next_step(now) {
            Step::WaitUntil(time) => {
                next = next.min(time);
                continue;
            }
            Step::Suspect => (mark, None),
            Step::SetDeadline(deadline) => (mark, Some(deadline)),
            Step::TakeOver => {
                *search_at = Instant::now();
                (delete, None)
            }
        };
        let values = [
            lease.worker.into(),
            lease.seen_at.into(),
            lease.is_suspected.into(),
            deadline.into(),
        ];
        access.run(Begin::WRITE_AUTOCOMMIT, sql, &values).await?;
        next = now;
    }
    if *search_at <= Instant::now() {
        match free_orphans(context, access).await? {
            true => next = next.min(now + INTERVAL),
            false => *search_at = Instant::now() + SEARCH_INTERVAL,
        }
    }
    Ok(next)
}

/// Ends the claims whose workers have no lease. Returns whether some are left, as their rows are
/// locked.
async fn free_orphans(context: &Context, access: &Access<'_>) -> Result<bool> {
    let mut session = access.begin(Begin::READ_AUTOCOMMIT).await?;
    let claims = queue::list_claims(&mut session).await?;
    session.commit().await?;
    // A worker never has the same identity twice, so a claim with no lease stays so.
    let orphans = claims.iter().filter(|claim| claim.lease_until.is_none());
    let mut orphans = Vec::from_iter(orphans.map(|claim| (claim.key, claim.id)));
    // This worker may itself have lost a lease, and still have results from it to write.
    let held = context.claims.keys();
    orphans.retain(|claim| !held.contains(claim));

    let mut has_locked = false;
    for batch in orphans.chunks(access.batch_size(MAX_BATCH)) {
        let mut session = access.begin(Begin::WRITE).await?;
        let locked = end_claims(context, &mut session, batch, |_, stored, now| {
            let job = &mut stored.job;
            let entry = job.rescue(now);
            if job.has_crashed_often() {
                job.scatter(context.setup.lease, now);
            }
            let is_given_up = entry.as_ref()?.ending.outcome.is_failure();
            tracing::warn!(name = job.name, is_given_up, "a stored run was cut off");
            entry
        });
        has_locked |= !locked.await?.is_empty();
        session.commit().await?;
        context.database().notify_workers();
    }
    Ok(has_locked)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Micros {
        Micros::new(second * 1_000_000)
    }

    /// When a lease of 30 s that was last renewed at second 10,000 is taken over, by a worker that
    /// first sees it at `now`.
    fn takeover(mut now: Micros, takeover_at: Option<Micros>) -> Micros {
        let mut lease = LeaseRow {
            worker: 1,
            seen_at: at(10_000),
            alive_until: at(10_030),
            grace: Duration::from_secs(5),
            is_suspected: takeover_at.is_some(),
            takeover_at,
        };
        loop {
            match lease.next_step(now) {
                Step::WaitUntil(time) => now = time,
                Step::Suspect => lease.is_suspected = true,
                Step::SetDeadline(time) => lease.takeover_at = Some(time),
                Step::TakeOver => return now,
            }
        }
    }

    #[test]
    fn a_lease_is_taken_over_at_its_end_but_never_without_its_grace() {
        assert_eq!(takeover(at(10_001), None), at(10_030));
        assert_eq!(takeover(at(90_000), None), at(90_005));
    }

    #[test]
    fn after_the_clock_is_set_back_a_lease_lasts_for_its_length() {
        assert_eq!(takeover(at(0), None), at(30));
        assert_eq!(takeover(at(0), Some(at(10_030))), at(30));
    }
}
