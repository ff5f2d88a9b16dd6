//! The loop that keeps the worker's lease, and follows edits to the jobs that it holds.
//!
//! It has two halves that run side by side. One renews the lease, which is a write. The other only
//! reads, so it goes on while another client keeps SQLite's write lock. `lease` says why both
//! count.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

use super::access::{Access, Duty};
use super::claims::EditSeen;
use super::handler::storable;
use super::lease::Moment;
use super::{Context, DAY};
use crate::store::backend::{Begin, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;

/// The most time between two reads, so that an abort reaches its run within a second.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);

/// The longest grace period. It is what a crashed worker's jobs wait even if its lease ended long
/// ago.
pub(super) const MAX_GRACE: Duration = Duration::from_secs(5);

/// The lease of a worker that rests on paused time.
const FOR_EVER: Duration = DAY.saturating_mul(365 * 100);

const SIGN_OFF_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Heartbeat<'a> {
    context: &'a Context,
    started_at: Micros,
    grace: Duration,
    /// Whether the latest read has succeeded, and has shown no mark on the lease.
    reads_no_mark: AtomicBool,
}

impl<'a> Heartbeat<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Heartbeat {
            context,
            started_at: context.database().now(),
            grace: MAX_GRACE.min(context.setup.lease / 4),
            reads_no_mark: AtomicBool::new(true),
        }
    }

    /// Takes the worker's first lease.
    pub(super) async fn register(&self) -> Result<()> {
        // Nobody tries this again, so it gets the usual time limit and not a part of the lease.
        let database = self.context.heartbeat_database();
        let session = database.begin(Begin::WRITE_AUTOCOMMIT).await?;
        self.renew_in(session, self.context.setup.lease).await
    }

    /// Never ends.
    pub(super) async fn run(&self) {
        tokio::join!(self.keep_renewing(), self.keep_watching());
    }

    async fn keep_renewing(&self) {
        let (context, lease) = (self.context, self.context.setup.lease);
        let (mut access, mut is_resting) = (Access::new(context, Duty::Renew), false);
        loop {
            tokio::select! {
                () = context.leases.renew_now.notified() => {}
                () = sleep(lease / 4), if !is_resting => {}
                () = context.claims.wait_for_any(), if is_resting => {}
            }
            // A virtual month must not take a third of a million renewals. So on paused time a
            // worker that holds nothing takes a lease with no end, and shortens it at its next
            // claim.
            is_resting = context.database().has_virtual_clock() && context.claims.is_empty();
            let length = if is_resting { FOR_EVER } else { lease };
            let mut result = self.renew(&access, length).await;
            while let Err(error) = result {
                let wait = access.on_failure(&error);
                let try_again = async {
                    sleep(wait).await;
                    self.renew(&access, length).await
                };
                result = tokio::select! {
                    biased;
                    never = self.give_up_at_the_end() => match never {},
                    result = try_again => result,
                };
            }
            access.on_success();
        }
    }

    /// While renewals fail, drops the worker's runs as soon as reads cannot keep the lease either.
    async fn give_up_at_the_end(&self) -> std::convert::Infallible {
        while self.context.has_good_lease() || self.reads_no_mark.load(Relaxed) {
            sleep(self.watch_interval() / 2).await;
        }
        self.lose("it could not be renewed");
        std::future::pending().await
    }

    fn lose(&self, why: &str) {
        if self.context.leases.lose() && !self.context.claims.is_empty() {
            tracing::warn!(
                why,
                "stopping stored runs, since the worker's lease is lost"
            );
        }
        self.context.claims.abort_all();
    }

    async fn renew(&self, access: &Access<'_>, length: Duration) -> Result<()> {
        let session = access.begin(Begin::WRITE_AUTOCOMMIT).await?;
        self.renew_in(session, length).await
    }

    /// Extends the lease to `length` from now. If its row is gone, the worker takes a new identity,
    /// since others are freeing every claim that has the old one.
    async fn renew_in(&self, mut session: Session<'_>, length: Duration) -> Result<()> {
        let sql = "UPDATE tickwheel.leases
                   SET seen_at = $2, alive_until = $3, is_suspected = false, takeover_at = NULL
                   WHERE worker = $1";
        let (database, leases) = (self.context.database(), &self.context.leases);
        session.read_clock().await?;
        let (lease, asked, now) = (leases.current(), Moment::now(database), session.now());
        let mut worker = lease.worker;
        let values = [worker.into(), now.into(), (now + length).into()];
        if session.run(sql, &values).await?.changed == 0 {
            self.lose("another worker has taken it over");
            worker = random();
            self.insert(&mut session, worker, now, now + length).await?;
        }
        session.commit().await?;

        // The runs stop a little before the database lets anyone else have their jobs.
        let good_until = asked + length / 10 * 9;
        match lease.is_lost() {
            true => leases.begin(worker, good_until),
            false => lease.set_good_until(good_until),
        }
        Ok(())
    }

    async fn insert(
        &self,
        session: &mut Session<'_>,
        worker: i64,
        now: Micros,
        alive_until: Micros,
    ) -> Result<()> {
        let sql = "INSERT INTO tickwheel.leases (
                       worker, name, handlers, concurrency, grace_micros, started_at, seen_at, alive_until
                   ) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        let setup = &self.context.setup;
        let handlers = serde_json::Value::from_iter(setup.handlers.keys().cloned()).to_string();
        let name = process_name();
        let values = [
            worker.into(),
            (&name).into(),
            (&handlers).into(),
            setup.scheduler.max_concurrency().into(),
            (self.grace.as_micros() as i64).into(),
            self.started_at.into(),
            now.into(),
            alive_until.into(),
        ];
        session.run(sql, &values).await.map(drop)
    }

    /// There are several reads in each grace period.
    fn watch_interval(&self) -> Duration {
        WATCH_INTERVAL.min(self.grace / 4)
    }

    async fn keep_watching(&self) {
        let mut access = Access::new(self.context, Duty::Watch);
        let mut poller = self.context.database().poller(self.watch_interval());
        loop {
            poller.tick().await;
            while let Err(error) = self.watch(&access).await {
                self.reads_no_mark.store(false, Relaxed);
                sleep(access.on_failure(&error)).await;
            }
            access.on_success();
        }
    }

    async fn watch(&self, access: &Access<'_>) -> Result<()> {
        let sql = "SELECT is_suspected FROM tickwheel.leases WHERE worker = $1";
        let (database, leases) = (self.context.database(), &self.context.leases);
        let mut session = access.begin(Begin::READ_AUTOCOMMIT).await?;
        session.read_clock().await?;
        let (lease, asked) = (leases.current(), Moment::now(database));
        let is_suspected = session.run(sql, &[lease.worker.into()]).await?.first()?;
        let has_no_mark = is_suspected == Some(false);
        self.reads_no_mark.store(has_no_mark, Relaxed);
        let safe_until = asked + self.grace / 10 * 9;
        if !has_no_mark {
            // The renewal clears the mark, or finds the row gone.
            leases.renew_now.notify_one();
        } else if !lease.is_good(safe_until) {
            lease.set_good_until(safe_until);
        }
        if !self.context.claims.is_empty() {
            self.follow_edits(&mut session, lease.worker).await?;
        }
        session.commit().await
    }

    async fn follow_edits(&self, session: &mut Session<'_>, worker: i64) -> Result<()> {
        // An edit of a claimed job puts its row into this small index.
        let sql = "
            SELECT queue.key, claim, job.id, job.removed, aborting
            FROM tickwheel.queue AS queue INDEXED BY tickwheel.queue_edited
            CROSS JOIN tickwheel.definitions AS job INDEXED BY tickwheel.definitions_key
                ON (job.key = queue.key)
            WHERE is_edited AND worker = $1";
        session.run(sql, &[worker.into()]).await?.for_each(|row| {
            let claim = (row.take()?, row.take()?);
            let edit = EditSeen {
                job_id: row.take()?,
                is_removed: row.take()?,
                is_aborting: row.take()?,
            };
            self.context.claims.follow_edit(claim, edit);
            Ok(())
        })
    }

    /// Gives the lease up, once the worker holds nothing.
    pub(super) async fn sign_off(&self) -> Result<()> {
        let sql = "DELETE FROM tickwheel.leases WHERE worker = $1";
        let values = [self.context.leases.current().worker.into()];
        let begin = Begin::WRITE_AUTOCOMMIT.time_limit(SIGN_OFF_LIMIT);
        let database = self.context.heartbeat_database();
        database.run(begin, sql, &values).await.map(drop)
    }
}

/// The machine and the process.
fn process_name() -> String {
    let host = std::fs::read_to_string("/etc/hostname")
        .or_else(|_| std::env::var("HOSTNAME"))
        .or_else(|_| std::env::var("COMPUTERNAME"))
        .unwrap_or_default();
    format!("{}:{}", storable(host.trim()), std::process::id())
}
