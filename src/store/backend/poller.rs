//! Waiting for the next look at the database, on real time and on a test's paused time.
//!
//! On real time a look follows the last after a fixed interval. On paused time that would make a
//! virtual month take ten million looks. So there each commit by any store on the thread brings a
//! look at once, and the interval grows while nothing is committed. The looks that remain are for
//! the application's own transactions, whose commits the store does not see.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Database;

/// The longest that a worker goes without a look for jobs.
pub(crate) const POLL: Duration = Duration::from_millis(250);

const LONGEST_VIRTUAL_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

thread_local! {
    static VIRTUAL_COMMITS: watch::Sender<()> = watch::Sender::new(());
}

pub(crate) struct Poller<'a> {
    database: &'a Database,
    interval: Duration,
    /// The commits on this thread and the next wait, once time has been found paused.
    paused: Option<(watch::Receiver<()>, Duration)>,
}

impl Database {
    pub(crate) fn poller(&self, interval: Duration) -> Poller<'_> {
        Poller {
            database: self,
            interval,
            paused: None,
        }
    }

    /// Changes with each call of [`notify_workers`](Database::notify_workers) that reaches this
    /// process.
    pub(crate) fn notifications(&self) -> watch::Receiver<()> {
        self.wake.subscribe()
    }

    /// Tells the pollers on paused time that something was written.
    pub(super) fn note_write(&self) {
        if self.has_virtual_clock() {
            VIRTUAL_COMMITS.with(|commits| commits.send_replace(()));
        }
    }
}

impl Poller<'_> {
    /// Waits until it is time for the next look.
    pub(crate) async fn tick(&mut self) {
        if !self.database.has_virtual_clock() {
            return sleep(self.interval).await;
        }
        let Some((commits, wait)) = &mut self.paused else {
            // Commits since the caller's last look have gone unseen, so it looks again at once.
            let commits = VIRTUAL_COMMITS.with(watch::Sender::subscribe);
            self.paused = Some((commits, self.interval));
            return;
        };
        *wait = tokio::select! {
            biased;
            Ok(()) = commits.changed() => self.interval,
            () = sleep(*wait) => LONGEST_VIRTUAL_WAIT.min(*wait * 4),
        };
    }
}
