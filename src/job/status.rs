//! A job as its user sees it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Job;
use super::state::JobState;
use crate::runtime::Engine;
use crate::schedule::{Readable, Schedule};
use crate::time::{Deadline, Now, Time};

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
pub enum State {
    /// Waiting for its next slot.
    Idle,
    /// A run is due, and waits for a permit or for its next attempt.
    Queued,
    /// A run holds a permit.
    Running,
    /// The job, its group or its scheduler is paused. A run from before may still be going on.
    Paused,
    /// It will never run again.
    Finished,
}

/// A snapshot of one job.
///
/// It displays as one line, and [`Status::table`] lays out many. With the `serde` feature it
/// serializes, with the schedule as text and times in RFC 3339. That leaves out `id`, `until` and
/// `runs_left`, and `group`, `priority` and `has_failed` unless they are set.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Status {
    /// Tells it from the other jobs of its scheduler, for
    /// [`get_by_id`](crate::Scheduler::get_by_id).
    #[cfg_attr(feature = "serde", serde(skip))]
    pub id: u64,
    /// The name that it was given.
    pub name: Option<String>,
    /// Its group.
    #[cfg_attr(
        feature = "serde",
        serde(skip_serializing_if = "serialize::is_default")
    )]
    pub group: Option<String>,
    /// Its priority.
    #[cfg_attr(
        feature = "serde",
        serde(skip_serializing_if = "serialize::is_default")
    )]
    pub priority: i16,
    /// The time after which it has no slot.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub until: Option<SystemTime>,
    /// How many more runs [`times`](crate::JobBuilder::times) allows.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub runs_left: Option<u64>,
    /// Its schedule.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::text"))]
    pub schedule: Schedule,
    /// What it is doing.
    pub state: State,
    /// When its next slot is due, jitter included. `None` if it has none, if it is paused, or
    /// during a run with a fixed delay to follow.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::time"))]
    pub next_run: Option<SystemTime>,
    /// When its latest run started.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::time"))]
    pub last_run: Option<SystemTime>,
    /// Runs that have started. Retries do not count.
    pub runs: u64,
    /// Runs whose last attempt returned an error, panicked or timed out, or that
    /// [`abort_run`](crate::ScheduleHandle::abort_run) has ended.
    pub failures: u64,
    /// Slots that a policy has dropped.
    pub skipped: u64,
    /// Whether its latest run to end has failed.
    #[cfg_attr(
        feature = "serde",
        serde(skip_serializing_if = "serialize::is_default")
    )]
    pub has_failed: bool,
    /// How the latest attempt to fail did so.
    pub last_error: Option<String>,
    /// The moment of the snapshot, which the display counts from.
    #[cfg_attr(feature = "serde", serde(skip))]
    taken: SystemTime,
}

impl Job {
    pub(crate) fn status(self: &Arc<Job>) -> Status {
        self.update_at(Some(self.shard.shared.now()), |job, now| {
            self.status_of(job, now)
        })
    }

    /// Every job that has neither ended nor been replaced, oldest first.
    pub(crate) fn list(engine: &Engine) -> Vec<Status> {
        let now = engine.shared.now();
        let status = |job: Arc<Job>| {
            job.update_at(Some(now), |state, now| {
                let is_listed = state.is_live() && !state.replaced;
                is_listed.then(|| job.status_of(state, now))
            })
        };
        // Working through each chunk before taking the next leaves the shard's lock mostly free.
        let mut jobs = Vec::from_iter(Job::all(engine).filter_map(status));
        jobs.sort_unstable_by_key(|status| status.id);
        jobs
    }

    pub(crate) fn find(engine: &Engine, id: u64) -> Option<Arc<Job>> {
        Job::all(engine).find(|job| job.sequence == id)
    }

    fn all(engine: &Engine) -> impl Iterator<Item = Arc<Job>> {
        let downcast = |alarm| Arc::<dyn Any + Send + Sync>::downcast::<Job>(alarm).ok();
        engine.alarms().filter_map(move |alarm| downcast(alarm))
    }

    fn status_of(self: &Arc<Job>, job: &mut JobState, now: Now) -> Status {
        self.catch_up(job, now);
        let (is_running, plan) = (!job.running.is_empty(), &job.plan);
        let membership = self.membership.as_deref();
        let group = membership.and_then(|membership| membership.group.as_ref());
        let state = match () {
            () if !job.is_live() => State::Finished,
            () if plan.is_paused() || group.is_some_and(|group| group.is_paused()) => State::Paused,
            () if is_running => State::Running,
            () if plan.in_flight() => State::Queued,
            () => State::Idle,
        };
        let next_run = plan
            .next_due()
            .filter(|_| !matches!(state, State::Finished | State::Paused));
        let last_run =
            (plan.runs() > 0).then_some(Deadline::steady(Time::from_nanos(job.last_run.into())));
        let cold = job.cold.as_deref();
        Status {
            id: self.sequence,
            name: self.name().map(|name| name.to_string()),
            group: group.map(|group| group.name.to_string()),
            priority: membership.map_or(0, |membership| membership.priority),
            until: plan.policy().until.map(|until| now.show(Some(until))),
            runs_left: (plan.policy().times).map(|times| times.saturating_sub(plan.runs())),
            has_failed: cold.is_some_and(|cold| cold.has_failed),
            schedule: plan.schedule().clone(),
            state,
            next_run: next_run.map(|time| now.show(Some(time))),
            last_run: last_run.map(|time| now.show(Some(time))),
            runs: plan.runs(),
            failures: cold.map_or(0, |cold| cold.failures),
            skipped: plan.skipped(),
            last_error: cold.and_then(|cold| Some(cold.last_failure.as_ref()?.to_string())),
            taken: now.show(None),
        }
    }
}

const HEADINGS: [&str; 8] = [
    "NAME", "SCHEDULE", "STATE", "NEXT RUN", "LAST RUN", "RUNS", "FAILURES", "SKIPPED",
];

impl Status {
    /// Lays out statuses as a table with a heading.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::{Schedule, Scheduler, Status};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let scheduler = Scheduler::new(8);
    /// let hourly = Schedule::every(Duration::from_secs(3600));
    /// scheduler.job(hourly).name("report").spawn(|| async {});
    /// tokio::time::sleep(Duration::from_secs(4500)).await;
    ///
    /// assert_eq!(
    ///     Status::table(&scheduler.jobs()),
    ///     "NAME    SCHEDULE  STATE  NEXT RUN  LAST RUN  RUNS  FAILURES  SKIPPED\n\
    ///      report  every 1h  idle   in 45m    15m ago   1     0         0\n"
    /// );
    /// # }
    /// ```
    pub fn table<'a>(statuses: impl IntoIterator<Item = &'a Status>) -> String {
        let mut rows = vec![HEADINGS.map(str::to_owned)];
        rows.extend(statuses.into_iter().map(Status::cells));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [_; HEADINGS.len()] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let mut table = String::new();
        for row in &rows {
            for (cell, width) in row.iter().zip(widths) {
                table.push_str(cell);
                table.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
            }
            table.truncate(table.trim_end().len());
            table.push('\n');
        }
        table
    }

    fn cells(&self) -> [String; HEADINGS.len()] {
        // A name must not be able to forge a row or steer a terminal.
        let escape = |c: char| {
            if c.is_control() {
                c.escape_debug().to_string()
            } else {
                c.into()
            }
        };
        [
            self.name
                .as_deref()
                .unwrap_or("-")
                .chars()
                .map(escape)
                .collect(),
            self.schedule.to_string(),
            self.state.to_string(),
            self.relative(self.next_run),
            self.relative(self.last_run),
            self.runs.to_string(),
            self.failures.to_string(),
            self.skipped.to_string(),
        ]
    }

    fn relative(&self, time: Option<SystemTime>) -> String {
        let rounded = |span: Duration| {
            Readable(match span.as_secs() {
                0 => Duration::from_millis(span.subsec_millis().into()),
                seconds => Duration::from_secs(seconds + u64::from(span.subsec_millis() >= 500)),
            })
        };
        match time.map(|time| self.taken.duration_since(time)) {
            None => "-".to_owned(),
            Some(Ok(past)) => format!("{} ago", rounded(past)),
            Some(Err(ahead)) => format!("in {}", rounded(ahead.duration())),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, schedule, state, next, last, runs, failures, skipped] = self.cells();
        write!(
            f,
            "{name:<16}  {schedule:<16}  {state:<8}  next {next:<12}  last {last:<12}  \
             runs {runs}  failures {failures}  skipped {skipped}"
        )
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            State::Idle => "idle",
            State::Queued => "queued",
            State::Running => "running",
            State::Paused => "paused",
            State::Finished => "finished",
        })
    }
}

#[cfg(feature = "serde")]
mod serialize {
    use std::time::SystemTime;

    use serde::ser::{Error, Serialize, Serializer};

    pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
        *value == T::default()
    }

    pub(super) fn text<S: Serializer>(value: &super::Schedule, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub(super) fn time<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        let time = time.map(jiff::Timestamp::try_from).transpose();
        time.map_err(S::Error::custom)?.serialize(to)
    }
}
