//! What a worker logs about its jobs, without a line for each.

use std::time::Duration;

use tokio::time::Instant;

use crate::Scheduler;
use crate::store::model::{Job, Timing};

/// The least time between two lines about unreadable jobs.
const GAP: Duration = Duration::from_secs(10);

pub(super) struct Notices {
    /// The scheduler has a zone of its own, and the worker has not yet said that it is not used.
    may_warn_of_zone: bool,
    /// The unreadable jobs since the last line, and the name and the problem of the first.
    unreadable: Option<(usize, (String, String))>,
    quiet_until: Instant,
}

impl Notices {
    pub(super) fn new(scheduler: &Scheduler) -> Notices {
        let zone = scheduler.time_zone().iana_name();
        Notices {
            may_warn_of_zone: !matches!(zone, Some("UTC" | "Etc/UTC")),
            unreadable: None,
            quiet_until: Instant::now(),
        }
    }

    pub(super) fn on_claim(&mut self, job: &Job, timing: &Timing) {
        if self.may_warn_of_zone && timing.has_default_zone() {
            self.may_warn_of_zone = false;
            tracing::warn!(
                name = job.name,
                "a stored cron job runs in UTC, not in the scheduler's time zone; \
                 start its expression with `TZ=` and a zone, or `TZ=Etc/UTC` if UTC is meant"
            );
        }
    }

    /// A job cannot be read, for a reason that is new.
    pub(super) fn on_unreadable(&mut self, job: &Job, problem: &str) {
        let first = || (0, (job.name.clone(), problem.to_owned()));
        self.unreadable.get_or_insert_with(first).0 += 1;
    }

    /// Logs the unreadable jobs so far, unless the last such line is recent.
    pub(super) fn log_now_and_then(&mut self) {
        let now = Instant::now();
        if now >= self.quiet_until && self.unreadable.is_some() {
            self.quiet_until = now + GAP;
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        if let Some((jobs, (name, problem))) = self.unreadable.take() {
            tracing::error!(
                jobs,
                name,
                problem,
                "stored jobs cannot run; this is the first of them"
            );
        }
    }
}
