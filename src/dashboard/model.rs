//! What the pages show, in one shape for in-memory and stored jobs.

use std::fmt;
use std::iter::Sum;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::format;
use super::query::{Action, Kind, Query};
use crate::{Limits, Outcome, Schedule, State, Stats};

#[derive(Clone)]
pub(super) struct Job {
    /// Its page, which also says where it is kept.
    pub(super) link: Query,
    pub(super) name: String,
    pub(super) handler: Option<String>,
    pub(super) group: Option<String>,
    pub(super) priority: i16,
    /// `None` if the stored text cannot be read.
    pub(super) schedule: Option<Schedule>,
    pub(super) schedule_text: String,
    pub(super) until: Option<Timestamp>,
    pub(super) runs_left: Option<u64>,
    pub(super) state: State,
    pub(super) next_run: Option<Timestamp>,
    pub(super) runs: u64,
    pub(super) failures: u64,
    pub(super) skipped: u64,
    pub(super) has_failed: bool,
    pub(super) last_error: Option<String>,
    pub(super) problem: Option<String>,
    pub(super) is_enabled: bool,
    /// Its arguments and metadata by their labels, if they are to be shown.
    pub(super) data: Vec<(String, String)>,
}

impl Job {
    /// What may be worth doing to it as it is now.
    pub(super) fn actions(&self) -> Vec<Action> {
        // A run may be going on, or waiting for its next attempt, behind a pause too.
        let may_wait = matches!(self.state, State::Queued | State::Paused);
        let is_running = self.state == State::Running;
        let offers = [
            (
                Action::Retry,
                !is_running && (self.has_failed || may_wait && self.last_error.is_some()),
            ),
            (Action::RunNow, true),
            (Action::Pause, self.is_enabled),
            (Action::Resume, !self.is_enabled),
            (Action::Reschedule, self.link.kind == Kind::Stored),
            (
                Action::Abort,
                is_running || may_wait && self.runs > 0 || self.problem.is_some(),
            ),
            (Action::Remove, true),
        ];
        let offered = offers.into_iter().filter(|&(_, is_offered)| is_offered);
        offered.map(|(action, _)| action).collect()
    }

    /// For a list, where a one-shot's time has a column of its own and holidays have no room.
    pub(super) fn schedule_in_brief(&self) -> String {
        match &self.schedule {
            Some(schedule) if schedule.is_once() => "Once".to_owned(),
            _ => format::cut(self.schedule_in_words().trim_end_matches('.'), 200),
        }
    }

    pub(super) fn schedule_in_words(&self) -> String {
        (self.schedule.as_ref()).map_or_else(|| self.schedule_text.clone(), Schedule::describe)
    }

    /// Its next run and the slots after that, as far as its bounds allow.
    pub(super) fn next_runs(&self) -> impl Iterator<Item = Timestamp> {
        let limit = self
            .runs_left
            .map_or(usize::MAX, |runs| runs.max(1) as usize);
        std::iter::successors(self.next_run, |&run| self.slot_after_run(run)).take(limit)
    }

    /// The slot that follows a run at `time`.
    pub(super) fn slot_after_run(&self, time: Timestamp) -> Option<Timestamp> {
        let repeats = self.schedule.as_ref().is_some_and(|it| !it.is_once());
        self.slot_after(time).filter(|_| repeats)
    }

    pub(super) fn slot_after(&self, time: Timestamp) -> Option<Timestamp> {
        let mut slots = self
            .schedule
            .as_ref()?
            .upcoming(&time.to_zoned_datetime(TimeZone::UTC));
        let slot = slots.next()?.timestamp();
        self.until.is_none_or(|until| slot <= until).then_some(slot)
    }
}

/// An attempt that has ended.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) job: String,
    pub(super) link: Query,
    pub(super) number: u64,
    pub(super) attempt: u32,
    pub(super) ended_at: Timestamp,
    pub(super) late: Duration,
    pub(super) duration: Duration,
    pub(super) outcome: Outcome,
    pub(super) error: Option<String>,
    pub(super) value: Option<String>,
}

impl Attempt {
    /// Its outcome as a word, and the style of that word.
    pub(super) fn badge(&self) -> (&'static str, &'static str) {
        match self.outcome {
            Outcome::Succeeded => ("succeeded", "succeeded"),
            Outcome::Failed(_) => ("failed", "failed"),
            Outcome::Panicked(_) => ("panicked", "failed"),
            Outcome::TimedOut => ("timed out", "failed"),
            Outcome::Snoozed(_) => ("snoozed", "paused"),
            Outcome::Aborted => ("aborted", "paused"),
        }
    }
}

/// A number of jobs, or the number at which counting stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub(super) value: u64,
    pub(super) is_capped: bool,
}

impl Count {
    pub(super) fn of_jobs(self) -> String {
        let plural = if self == Count::from(1) { "" } else { "s" };
        format!("{self} job{plural}")
    }
}

impl From<usize> for Count {
    fn from(value: usize) -> Count {
        Count {
            value: value as u64,
            is_capped: false,
        }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Count>>(counts: I) -> Count {
        counts.fold(Count::default(), |total, count| Count {
            value: total.value + count.value,
            is_capped: total.is_capped || count.is_capped,
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = if self.is_capped { "+" } else { "" };
        write!(f, "{}{more}", format::number(&self.value))
    }
}

/// The work of a handler, of a group, or of all in-memory jobs.
#[derive(Clone)]
pub(super) struct Load {
    pub(super) name: String,
    /// The list of its jobs.
    pub(super) link: Query,
    pub(super) due: Count,
    pub(super) running: Count,
    /// `None` where failures are not counted.
    pub(super) failed: Option<Count>,
    pub(super) oldest_wait: Option<Duration>,
    /// Why its jobs do not start.
    pub(super) warning: Option<&'static str>,
}

pub(super) struct Group {
    pub(super) load: Load,
    pub(super) limits: Limits,
    pub(super) is_paused: bool,
}

impl Group {
    pub(super) fn concurrency(&self) -> Option<u64> {
        self.limits.max_concurrency().map(|limit| limit as u64)
    }

    pub(super) fn rate(&self) -> Option<String> {
        let (count, per) = self.limits.max_rate()?;
        Some(format!(
            "{} in {}",
            format::number(&count.into()),
            format::duration(&per)
        ))
    }

    /// The group as the target of an action, from the page of groups that is shown.
    pub(super) fn target(&self, page: &Query) -> Query {
        page.with(|query| (query.kind, query.name) = (self.load.link.kind, self.load.name.clone()))
    }
}

/// A stored jobs' worker, or this process's scheduler.
pub(super) struct Worker {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) handlers: Vec<String>,
    /// Known only of this process.
    pub(super) stats: Option<Stats>,
    pub(super) concurrency: Option<u64>,
    pub(super) started_at: Option<Timestamp>,
    pub(super) seen_at: Option<Timestamp>,
    pub(super) is_paused: bool,
}

/// The attempts that ended during one bar of a chart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Step {
    pub(super) attempts: u64,
    pub(super) failures: u64,
    pub(super) total_late: Duration,
    pub(super) max_late: Duration,
    /// There were too many attempts since to count all of these.
    pub(super) is_partial: bool,
}

impl Step {
    pub(super) fn add(&mut self, other: &Step) {
        self.attempts += other.attempts;
        self.failures += other.failures;
        self.total_late = self.total_late.saturating_add(other.total_late);
        self.max_late = self.max_late.max(other.max_late);
        self.is_partial |= other.is_partial;
    }

    pub(super) fn mean_late(&self) -> Duration {
        self.total_late.div_f64(self.attempts.max(1) as f64)
    }
}
