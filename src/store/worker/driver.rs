//! When a worker takes its turns, and how much it claims in each.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::claims::{Claims, Lease, Survey};
use super::turn::{self, Agenda, Report};
use super::{POLL, Setup};
use crate::Stats;
use crate::store::db::Access;
use crate::store::error::Result;

/// The most claims in one turn. More would save little, and keep other writers waiting.
const MAX_BATCH: usize = 1024;

/// The most claims held at once, which bounds a worker on a scheduler with no limit.
const MAX_HELD: usize = 10_000;

/// How long the first result of a batch waits for the others, to share their commit.
const LINGER: Duration = Duration::from_millis(3);

/// From this many results and claims, a second connection gains more than its commit costs.
const SPLIT: usize = 64;

/// The wait when all that is due is locked by other processes.
const CONTENDED: Duration = Duration::from_millis(20);

/// A transaction that takes longer is taken for a dead connection.
const PATIENCE: Duration = Duration::from_secs(15);

/// The least and the most wait after a failure.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(2));

pub(super) struct Driver<'a> {
    setup: &'a Setup,
    claims: Claims,
    stop_asked: watch::Receiver<bool>,
    wake_ups: watch::Receiver<()>,
    is_stopping: bool,
    /// When there may be something to claim.
    claim_at: Option<Instant>,
    renew_at: Option<Instant>,
    find_removed_at: Instant,
    upkeep_at: Instant,
    last_batch: usize,
    /// How many attempts the scheduler had ended at the last turn.
    ends_seen: u64,
    /// The scheduler has a zone of its own, and the worker has not yet said that it is not used.
    may_warn_of_zone: bool,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        setup: &'a Setup,
        stop_asked: watch::Receiver<bool>,
        upkeep_at: Instant,
    ) -> Driver<'a> {
        let now = Instant::now();
        Driver {
            setup,
            claims: Claims::default(),
            stop_asked,
            wake_ups: setup.database.wake_ups(),
            is_stopping: false,
            claim_at: Some(now),
            renew_at: None,
            find_removed_at: now,
            upkeep_at,
            last_batch: 0,
            ends_seen: ends(&setup.scheduler.stats()),
            may_warn_of_zone: !matches!(
                setup.scheduler.time_zone().iana_name(),
                Some("UTC" | "Etc/UTC")
            ),
        }
    }

    pub(super) async fn run(mut self) {
        let setup = self.setup;
        tokio::select! {
            () = self.work() => {}
            () = setup.database.listen() => {}
        }
        // If this fails, the worker's entry runs out by itself.
        if let Ok(Err(error)) = timeout(BACK_OFF.1, setup.sign_off()).await {
            tracing::debug!(%error, "a stored-job worker could not sign off");
        }
    }

    async fn work(&mut self) {
        let mut back_off = None;
        loop {
            self.is_stopping |= *self.stop_asked.borrow() || !self.setup.scheduler.is_open();
            if self.is_stopping {
                self.claims.ask_all_to_stop();
                if self.claims.len() == 0 {
                    return;
                }
            }
            match self.take_turn().await {
                Ok(()) => {
                    if back_off.take().is_some() {
                        tracing::info!("the job store is back");
                    }
                    self.keep_up().await;
                    self.rest().await;
                }
                Err(error) => {
                    // Short enough for several tries at each renewal.
                    let longest = BACK_OFF.1.min(self.setup.lease / 8);
                    let wait = back_off.map_or(BACK_OFF.0, |last| 2 * last).min(longest);
                    back_off = Some(wait);
                    tracing::warn!(%error, retry_in = ?wait, "the job store failed");
                    self.give_up_if_stopping();
                    sleep(wait).await;
                }
            }
        }
    }

    fn give_up_if_stopping(&mut self) {
        if self.is_stopping
            && let runs @ 1.. = self.claims.give_up_expired(Instant::now())
        {
            tracing::error!(
                runs,
                "stopping with stored runs unrecorded; they will be repeated"
            );
        }
    }

    async fn take_turn(&mut self) -> Result<()> {
        let (setup, now) = (self.setup, Instant::now());
        let survey = self.claims.survey(now);
        let room = self.room(&survey);
        self.renew_at = survey.good_until.map(|time| self.renewal_for(time));
        let has_come = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let renew = has_come(self.renew_at);
        let results = self.claims.unwritten();
        let writes = renew || results > 0 || (room > 0 && has_come(self.claim_at));
        let agenda = Agenda {
            access: if writes { Access::Write } else { Access::Read },
            write_results: true,
            room,
            renew,
            find_removed: survey.good_until.is_some() && self.find_removed_at <= now,
            has_suspect: survey.has_suspect,
        };
        if agenda.find_removed {
            self.find_removed_at = now + 2 * POLL;
        }
        self.wake_ups.mark_unchanged();
        // A claim that ran beside a renewal could take this worker's own leases for lost.
        if results.min(room) >= SPLIT && !renew && setup.database.dialect().has_row_locks() {
            return self.take_split_turn(agenda).await;
        }
        let report = patiently(turn::take(setup, &self.claims, agenda)).await?;
        self.follow(report);
        Ok(())
    }

    /// Writes the results on one connection while it claims on another.
    async fn take_split_turn(&mut self, agenda: Agenda) -> Result<()> {
        let take = |agenda| patiently(turn::take(self.setup, &self.claims, agenda));
        let (written, claimed) = tokio::join!(
            take(Agenda { room: 0, ..agenda }),
            take(Agenda {
                write_results: false,
                ..agenda
            }),
        );
        let written = written.map(|report| self.follow(report));
        self.follow(claimed?);
        // The claim could not see the next slots of the jobs that were being written.
        self.claim_at = Some(Instant::now());
        written
    }

    /// How many more jobs the scheduler could start soon.
    fn room(&mut self, survey: &Survey) -> usize {
        let scheduler = &self.setup.scheduler;
        if self.is_stopping || scheduler.is_paused() {
            return 0;
        }
        let stats = scheduler.stats();
        let is_moving = std::mem::replace(&mut self.ends_seen, ends(&stats)) != self.ends_seen;
        let free = scheduler
            .max_concurrency()
            .min(usize::MAX >> 3)
            .saturating_sub(stats.running);
        // In-memory jobs may take each permit as it comes free. A claim can still join their queue.
        let soon = (free + survey.prompt).max((is_moving && stats.queued > 0).into());
        let most = MAX_BATCH.min(MAX_HELD.saturating_sub(self.claims.len()));
        soon.saturating_sub(survey.waiting).min(most)
    }

    fn follow(&mut self, report: Report) {
        let setup = self.setup;
        // Runs stop a little before the database lets anyone else have their jobs.
        let good_until = report.began + setup.lease * 9 / 10;
        self.claim_at = match report.is_contended {
            true => Some(Instant::now() + CONTENDED),
            false => report.first_due,
        };
        self.claims.forget_results(report.written);
        if let Some(renewed) = report.renewed {
            self.claims.renew(&renewed, good_until);
            self.renew_at = None;
        }
        if self.claims.len() + report.grants.len() > 0 {
            self.renew_at = self.renew_at.or(Some(self.renewal_for(good_until)));
        }
        for name in &report.removed {
            self.claims.ask_to_stop(name);
        }
        for event in report.events {
            setup.scheduler.observers().emit(|| event);
        }
        self.last_batch = report.grants.len();
        for grant in report.grants {
            self.warn_of_zone(&grant.lease);
            self.claims.start(grant, good_until, setup);
        }
    }

    fn warn_of_zone(&mut self, lease: &Lease) {
        if self.may_warn_of_zone && lease.timing.has_default_zone() {
            self.may_warn_of_zone = false;
            tracing::warn!(
                name = lease.row.name,
                "a stored cron job runs in UTC, not in the scheduler's time zone; \
                 start its expression with `TZ=` and a zone, or `TZ=Etc/UTC` if UTC is meant"
            );
        }
    }

    /// A lease is renewed when a quarter of it has passed.
    fn renewal_for(&self, good_until: Instant) -> Instant {
        good_until - self.setup.lease * 65 / 100
    }

    async fn keep_up(&mut self) {
        if Instant::now() < self.upkeep_at {
            return;
        }
        self.upkeep_at = patiently(self.setup.keep_up())
            .await
            .unwrap_or_else(|error| {
                tracing::warn!(%error, "the job store's upkeep failed");
                Instant::now() + BACK_OFF.1
            });
    }

    /// Waits until there is reason for another turn.
    async fn rest(&mut self) {
        if self.claims.unwritten() > 0 || (self.is_stopping && self.claims.len() == 0) {
            return;
        }
        // After a claim the next turn is due at once, and is worth more with results to write.
        if self.last_batch > 0 {
            let _ = timeout(LINGER, self.claims.gather(self.last_batch)).await;
            if self.claims.unwritten() > 0 {
                return;
            }
        }
        let now = Instant::now();
        let times = [self.claim_at, self.renew_at, Some(self.upkeep_at)];
        let wake_at = times.into_iter().flatten().fold(now + POLL, Instant::min);
        if wake_at <= now {
            return;
        }
        tokio::select! {
            () = self.claims.next_end() => {}
            () = sleep_until(wake_at) => {}
            Ok(()) = self.wake_ups.changed() => self.claim_at = Some(now),
            // An error means that the `Worker` was dropped, which leaves this one running.
            Ok(()) = self.stop_asked.changed() => {}
        }
    }
}

fn ends(stats: &Stats) -> u64 {
    stats.succeeded + stats.failed + stats.panicked + stats.timed_out + stats.aborted
}

async fn patiently<T>(transaction: impl Future<Output = Result<T>>) -> Result<T> {
    let result = timeout(PATIENCE, transaction).await;
    result.map_err(|elapsed| sqlx::Error::Io(elapsed.into()))?
}
