//! A scheduler's in-memory jobs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use futures::{FutureExt, Stream, StreamExt};
use jiff::Timestamp;
use tokio::task::JoinHandle;

use super::history::History;
use super::{Answer, FEW, JobList, MAX_OWN_LANES, Overview, Source};
use crate::dashboard::model::{Attempt, Count, Group, Job, Load, Step, Worker};
use crate::dashboard::pages::Refusal;
use crate::dashboard::query::{Action, Kind, Page, Query, Range, StateFilter};
use crate::dashboard::timeline::{self, Lane};
use crate::{Event, GroupStatus, Outcome, ScheduleHandle, Scheduler, State, Status};

/// How many of the jobs that are due soonest go into the timeline.
const MAX_UPCOMING: usize = 300;

pub(in crate::dashboard) struct Memory {
    scheduler: Scheduler,
    /// The scheduler's own counts include attempts at stored jobs, which the store counts too.
    has_store: bool,
    history: Arc<Mutex<History>>,
    listener: JoinHandle<()>,
}

impl Memory {
    #[track_caller]
    pub(in crate::dashboard) fn new(scheduler: Scheduler, has_store: bool) -> Memory {
        let history = Arc::default();
        Memory {
            listener: tokio::spawn(listen(scheduler.events(), Arc::clone(&history))),
            scheduler,
            has_store,
            history,
        }
    }

    /// Works on a snapshot of all jobs, apart from the runtime, since there may be millions.
    async fn with_jobs<T: Send + 'static>(
        &self,
        work: impl FnOnce(Vec<Status>, &Scheduler) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let scheduler = self.scheduler.clone();
        let task = tokio::task::spawn_blocking(move || work(scheduler.jobs(), &scheduler));
        Ok(task.await.expect("reading jobs does not panic"))
    }

    /// A job with a name is found only by that, since an id means another job after a restart.
    fn handle(&self, query: &Query) -> Option<ScheduleHandle> {
        match query.id {
            Some(id) => (self.scheduler.get_by_id(id)).filter(|job| job.status().name.is_none()),
            None => self.scheduler.get(&query.name),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn listen(mut events: impl Stream<Item = Event> + Unpin, history: Arc<Mutex<History>>) {
    while let Some(event) = events.next().await {
        let mut step = Step::default();
        match event {
            Event::Ended {
                outcome: Outcome::Snoozed(_),
                ..
            } => continue,
            Event::Ended {
                handler: None,
                id,
                name,
                run,
                attempt,
                outcome,
                late,
                duration,
                ..
            } => {
                (step.attempts, step.failures) = (1, outcome.is_failure().into());
                (step.total_late, step.max_late) = (late, late);
                if let Some(id) = id {
                    let error = match &outcome {
                        Outcome::Failed(text) | Outcome::Panicked(text) => Some(text.to_string()),
                        _ => None,
                    };
                    let attempt = Attempt {
                        job: display_name(id, name.as_deref()),
                        link: link(id, name.as_deref()),
                        number: run,
                        attempt,
                        ended_at: Timestamp::now(),
                        late,
                        duration,
                        outcome,
                        error,
                        value: None,
                    };
                    lock(&history).record(id, attempt);
                }
            }
            Event::Lagged { .. } => step.is_partial = true,
            _ => continue,
        }
        lock(&history).count(&step, Timestamp::now());
    }
}

fn display_name(id: u64, name: Option<&str>) -> String {
    name.map_or_else(|| format!("unnamed #{id}"), str::to_owned)
}

fn link(id: u64, name: Option<&str>) -> Query {
    let link = Query::job(Kind::Memory, name.unwrap_or_default());
    link.with(|link| link.id = name.is_none().then_some(id))
}

fn job(status: Status) -> Job {
    let timestamp = |time: SystemTime| Timestamp::try_from(time).ok();
    Job {
        link: link(status.id, status.name.as_deref()),
        name: display_name(status.id, status.name.as_deref()),
        handler: None,
        group: status.group,
        priority: status.priority,
        schedule_text: status.schedule.to_string(),
        schedule: Some(status.schedule),
        until: status.until.and_then(timestamp),
        runs_left: status.runs_left,
        state: status.state,
        next_run: status.next_run.and_then(timestamp),
        runs: status.runs,
        failures: status.failures,
        skipped: status.skipped,
        has_failed: status.has_failed,
        last_error: status.last_error,
        problem: None,
        is_enabled: status.state != State::Paused,
        data: Vec::new(),
    }
}

/// The jobs that the list's filters let through, each with the name that is shown.
fn matches(jobs: Vec<Status>, query: &Query) -> impl Iterator<Item = (String, Status)> {
    let is_wanted = |job: &Status| {
        query.handler.is_empty()
            && (query.group.is_empty() || job.group.as_ref() == Some(&query.group))
            && query.state.state().is_none_or(|state| state == job.state)
            && (query.state != StateFilter::Failed || job.has_failed)
    };
    let named = |job: Status| (display_name(job.id, job.name.as_deref()), job);
    (jobs.into_iter().filter(is_wanted).map(named)).filter(|(name, _)| match query.anywhere {
        true => name.contains(&query.name),
        false => name.starts_with(&query.name),
    })
}

/// Keeps the first `limit` items in the order of `key`, without sorting the others.
fn keep_first<T, K: Ord + ?Sized>(items: &mut Vec<T>, limit: usize, key: fn(&T) -> &K) {
    if limit < items.len() {
        items.select_nth_unstable_by(limit, |a, b| key(a).cmp(key(b)));
        items.truncate(limit);
    }
    items.sort_by(|a, b| key(a).cmp(key(b)));
}

fn lanes(mut jobs: Vec<Status>, start: Timestamp) -> Vec<Lane> {
    jobs.retain(|job| job.next_run.is_some());
    let is_capped = jobs.len() > MAX_UPCOMING;
    keep_first(&mut jobs, MAX_UPCOMING, |job| &job.next_run);
    let mut groups = BTreeMap::<_, Vec<Job>>::new();
    for status in jobs {
        groups
            .entry(status.group.clone())
            .or_default()
            .push(job(status));
    }
    let mut lanes = Vec::new();
    for (group, jobs) in groups {
        let link = Query::jobs_of_group(Kind::Memory, group.as_deref().unwrap_or_default());
        if is_capped || (group.is_some() && jobs.len() > MAX_OWN_LANES) {
            let name = group.as_deref().unwrap_or("in memory");
            let value = jobs.len() as u64;
            lanes.push(Lane::of_jobs(
                name,
                link,
                &jobs,
                Count { value, is_capped },
                start,
            ));
        } else {
            lanes.extend(jobs.iter().map(|job| Lane::of_job(job, start)));
        }
    }
    lanes
}

fn group(status: GroupStatus) -> Group {
    Group {
        load: Load {
            link: Query::jobs_of_group(Kind::Memory, &status.name),
            name: status.name,
            due: status.stats.queued.into(),
            running: status.stats.running.into(),
            failed: None,
            oldest_wait: None,
            warning: None,
        },
        limits: status.limits,
        is_paused: status.is_paused,
    }
}

/// Returns whether that changed anything.
fn act_on(job: &ScheduleHandle, action: Action) -> bool {
    let is_paused = job.status().state == State::Paused;
    match action {
        Action::Pause => job.pause(),
        Action::Resume => job.resume(),
        Action::RunNow => job.run_now(),
        Action::Remove => job.cancel(),
        Action::Retry => return job.retry(),
        Action::Abort => return job.abort_run(),
        Action::Reschedule => return false,
    }
    match action {
        Action::Pause => !is_paused,
        Action::Resume => is_paused,
        _ => true,
    }
}

impl Source for Memory {
    fn kind(&self) -> Kind {
        Kind::Memory
    }

    fn overview(&self, now: Timestamp) -> Answer<'_, Overview> {
        let (recent, has_store) = (lock(&self.history).recent(FEW), self.has_store);
        let overview = self.with_jobs(move |jobs, scheduler| {
            let in_state = |state| jobs.iter().filter(|job| job.state == state).count();
            let stats = scheduler.stats();
            let (due, running) = match has_store {
                true => (in_state(State::Queued), in_state(State::Running)),
                false => (stats.queued, stats.running),
            };
            let failed = jobs.iter().filter(|job| job.has_failed);
            let load = Load {
                name: "in memory".to_owned(),
                link: Query::jobs_of_group(Kind::Memory, ""),
                due: due.into(),
                running: running.into(),
                failed: Some(failed.clone().count().into()),
                oldest_wait: None,
                warning: scheduler.is_paused().then_some("the scheduler is paused"),
            };
            let is_empty = jobs.is_empty() && (has_store || stats.waiting + due + running == 0);
            Overview {
                loads: Vec::from_iter((!is_empty).then_some(load)),
                failed: failed.take(FEW).cloned().map(job).collect(),
                recent,
                lanes: lanes(jobs, timeline::start(now)),
                workers: None,
            }
        });
        overview.boxed()
    }

    fn activity(&self, range: Range, now: Timestamp) -> Answer<'_, Vec<Step>> {
        async move { Ok(lock(&self.history).steps(range, now)) }.boxed()
    }

    fn list<'a>(&'a self, query: &'a Query, limit: usize) -> Answer<'a, JobList> {
        let query = query.clone();
        let list = self.with_jobs(move |jobs, _| {
            let mut jobs = Vec::from_iter(matches(jobs, &query));
            let total = Count::from(jobs.len());
            jobs.retain(|(name, _)| query.after.is_empty() || *name > query.after);
            keep_first(&mut jobs, limit, |(name, _)| name);
            JobList {
                jobs: jobs.into_iter().map(|(_, status)| job(status)).collect(),
                total,
                is_sample: false,
            }
        });
        list.boxed()
    }

    fn count<'a>(&'a self, query: &'a Query) -> Answer<'a, Count> {
        let query = query.clone();
        (self.with_jobs(move |jobs, _| matches(jobs, &query).count().into())).boxed()
    }

    fn find<'a>(&'a self, query: &'a Query) -> Answer<'a, Option<(Job, Vec<Attempt>)>> {
        let found = self.handle(query).map(|handle| {
            let status = handle.status();
            let attempts = lock(&self.history).of_job(status.id);
            (job(status), attempts)
        });
        async { Ok(found) }.boxed()
    }

    fn groups<'a>(&'a self, after: &'a str, limit: usize) -> Answer<'a, Vec<Group>> {
        let (scheduler, after) = (self.scheduler.clone(), after.to_owned());
        let task = tokio::task::spawn_blocking(move || {
            let mut groups = scheduler.groups();
            groups.retain(|group| group.name > after);
            keep_first(&mut groups, limit, |group| &group.name);
            groups.into_iter().map(group).collect()
        });
        async { Ok(task.await.expect("reading groups does not panic")) }.boxed()
    }

    fn workers(&self) -> Answer<'_, Vec<Worker>> {
        let limit = self.scheduler.max_concurrency();
        let stats = self.scheduler.stats();
        let worker = Worker {
            name: "This process's scheduler".to_owned(),
            kind: Kind::Memory,
            handlers: Vec::new(),
            stats: Some(stats),
            concurrency: (limit < usize::MAX).then_some(limit as u64),
            started_at: None,
            seen_at: None,
            is_paused: self.scheduler.is_paused(),
        };
        async { Ok(vec![worker]) }.boxed()
    }

    fn act<'a>(&'a self, query: &'a Query, action: Action) -> Answer<'a, u64> {
        let act = async move {
            match query.page {
                Page::Job => Ok(self
                    .handle(query)
                    .is_some_and(|job| act_on(&job, action))
                    .into()),
                // The scheduler would panic at such a name.
                Page::Groups
                    if query.name.is_empty()
                        || query.name.len() > 512
                        || query.name.contains('\0') =>
                {
                    Err(Refusal::bad_request("No group can have that name."))
                }
                Page::Groups => {
                    let group = self.scheduler.group(&query.name);
                    match action {
                        Action::Pause => group.pause(),
                        _ => group.resume(),
                    }
                    Ok(1)
                }
                _ => {
                    let query = query.clone();
                    let changed = self.with_jobs(move |jobs, scheduler| {
                        let jobs = matches(jobs, &query);
                        let handles = jobs.filter_map(|(_, job)| scheduler.get_by_id(job.id));
                        handles.filter(|job| act_on(job, action)).count() as u64
                    });
                    changed.await
                }
            }
        };
        act.boxed()
    }
}
