//! A store's jobs.

use futures::FutureExt;
use futures::future::try_join5;
use jiff::Timestamp;

use super::{Answer, FEW, JobList, MAX_OWN_LANES, Overview, PAGE, Source};
use crate::Schedule;
use crate::dashboard::chart;
use crate::dashboard::model::{Attempt, Count, Group, Job, Load, Step, Worker};
use crate::dashboard::pages::Refusal;
use crate::dashboard::query::{Action, Kind, Page, Query, Range, StateFilter};
use crate::dashboard::timeline::{self, Lane};
use crate::store::{Backlog, RunRecord, Selection, Store, StoreError, StoredStatus, Upcoming};

/// Where the count on a page that asks before a bulk action stops.
const MAX_COUNTED: u64 = 100_000;

pub(in crate::dashboard) struct Stored {
    store: Store,
    shows_data: bool,
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        match error.is_invalid() {
            true => Refusal::bad_request(error),
            false => Refusal::outage(error),
        }
    }
}

impl Stored {
    pub(in crate::dashboard) fn new(store: Store, shows_data: bool) -> Stored {
        Stored { store, shows_data }
    }

    fn select(&self, query: &Query) -> Selection {
        let mut selection = match query.anywhere {
            true => self.store.select().containing(&query.name),
            false => self.store.select().prefix(&query.name),
        };
        if !query.handler.is_empty() {
            selection = selection.handler(&query.handler);
        }
        if !query.group.is_empty() {
            selection = selection.group(&query.group);
        }
        match (query.state, query.state.state()) {
            (StateFilter::Failed, _) => selection.failed(),
            (_, Some(state)) => selection.state(state),
            (_, None) => selection,
        }
    }

    fn job(&self, status: StoredStatus) -> Job {
        let mut data = Vec::new();
        if self.shows_data {
            data.push(("Arguments".to_owned(), format!("{:#}", status.args)));
            data.extend(status.metadata);
        }
        Job {
            link: Query::job(Kind::Stored, &status.name),
            name: status.name,
            handler: Some(status.handler),
            group: status.group,
            priority: status.priority,
            schedule: status.schedule.parse().ok(),
            schedule_text: status.schedule,
            until: status.until,
            runs_left: status.runs_left,
            state: status.state,
            next_run: status.next_run,
            runs: status.runs,
            failures: status.failures,
            skipped: status.skipped,
            has_failed: status.has_failed,
            last_error: status.last_error,
            problem: status.problem.map(|problem| self.without_data(problem)),
            is_enabled: status.enabled,
            data,
        }
    }

    /// The reason why arguments cannot be decoded often quotes them.
    fn without_data(&self, problem: String) -> String {
        match problem.split_once(": ") {
            Some((what, _)) if !self.shows_data && what.contains("arguments") => what.to_owned(),
            _ => problem,
        }
    }

    fn jobs(&self, statuses: Vec<StoredStatus>) -> Vec<Job> {
        statuses
            .into_iter()
            .map(|status| self.job(status))
            .collect()
    }

    fn attempt(&self, run: RunRecord) -> Attempt {
        let between = |from, to: Timestamp| to.duration_since(from).try_into().unwrap_or_default();
        let value = run
            .value
            .filter(|value| self.shows_data && !value.is_null());
        Attempt {
            link: Query::job(Kind::Stored, &run.job),
            job: run.job,
            number: run.number,
            attempt: run.attempt,
            ended_at: run.ended_at,
            late: between(run.due_at, run.started_at),
            duration: between(run.started_at, run.ended_at),
            outcome: run.outcome,
            error: run.error,
            value: value.map(|value| value.to_string()),
        }
    }

    fn lanes(&self, upcoming: Upcoming, start: Timestamp) -> Vec<Lane> {
        let (handler, jobs) = (&upcoming.handler, self.jobs(upcoming.jobs));
        if jobs.len() <= MAX_OWN_LANES && !upcoming.is_capped {
            return jobs.iter().map(|job| Lane::of_job(job, start)).collect();
        }
        let link = Query::jobs_of_handler(handler);
        let value = jobs.len() as u64 + upcoming.further.iter().sum::<u64>();
        let is_capped = upcoming.is_capped;
        let mut lane = Lane::of_jobs(handler, link, &jobs, Count { value, is_capped }, start);
        (lane.cells.iter_mut().zip(upcoming.further)).for_each(|(cell, more)| *cell += more);
        vec![lane]
    }

    async fn act_on_job(&self, query: &Query, action: Action) -> Result<bool, Refusal> {
        let (store, name) = (&self.store, &query.name);
        Ok(match action {
            Action::Pause => store.set_enabled(name, false).await?,
            Action::Resume => store.set_enabled(name, true).await?,
            Action::RunNow => store.run_now(name).await?,
            Action::Retry => store.retry(name).await?,
            Action::Abort => store.abort(name).await?,
            Action::Remove => store.remove(name).await?,
            Action::Reschedule => {
                let text = query.schedule.as_deref().unwrap_or_default();
                let schedule = text.parse::<Schedule>().map_err(Refusal::bad_request)?;
                store.reschedule(name, schedule).await?
            }
        })
    }
}

fn load(backlog: Backlog, link: Query) -> Load {
    let count = |value, is_capped| Count { value, is_capped };
    Load {
        name: backlog.name,
        link,
        due: count(backlog.due, backlog.is_due_capped),
        running: count(backlog.running, false),
        failed: Some(count(backlog.failed, backlog.is_failed_capped)),
        oldest_wait: backlog.oldest_wait,
        warning: (backlog.unreadable > 0).then_some("unreadable jobs"),
    }
}

impl Source for Stored {
    fn kind(&self) -> Kind {
        Kind::Stored
    }

    fn overview(&self, now: Timestamp) -> Answer<'_, Overview> {
        let (store, start) = (&self.store, timeline::start(now));
        let overview = async move {
            let failed = store.select().failed();
            let (summary, workers, failed, recent, upcoming) = try_join5(
                store.summary(),
                store.workers(),
                failed.browse(None, FEW),
                store.recent_runs(FEW),
                store.upcoming(start, timeline::CELL, timeline::CELLS),
            )
            .await?;
            let of_handler = |backlog: Backlog| {
                let has_worker = (workers.iter()).any(|it| it.handlers.contains(&backlog.name));
                let link = Query::jobs_of_handler(&backlog.name);
                let mut load = load(backlog, link);
                load.warning = (!has_worker).then_some("no worker").or(load.warning);
                load
            };
            let lanes = upcoming.into_iter().flat_map(|it| self.lanes(it, start));
            Ok(Overview {
                loads: summary.handlers.into_iter().map(of_handler).collect(),
                failed: self.jobs(failed.jobs),
                recent: recent.into_iter().map(|run| self.attempt(run)).collect(),
                lanes: lanes.collect(),
                workers: Some(workers.len()),
            })
        };
        overview.boxed()
    }

    fn activity(&self, range: Range, now: Timestamp) -> Answer<'_, Vec<Step>> {
        let steps = async move {
            let start = chart::start(range, now);
            let steps = self
                .store
                .activity(start, range.step(), Range::STEPS)
                .await?;
            Ok(Vec::from_iter(steps.into_iter().map(|step| Step {
                attempts: step.attempts,
                failures: step.failures,
                total_late: step.mean_late.saturating_mul(step.attempts as u32),
                max_late: step.max_late,
                is_partial: step.is_partial,
            })))
        };
        steps.boxed()
    }

    fn list<'a>(&'a self, query: &'a Query, limit: usize) -> Answer<'a, JobList> {
        let list = async move {
            let listing = self.select(query).browse(Some(&query.after), limit).await?;
            Ok(JobList {
                jobs: self.jobs(listing.jobs),
                total: Count {
                    value: listing.total,
                    is_capped: listing.is_capped,
                },
                is_sample: listing.is_sample,
            })
        };
        list.boxed()
    }

    fn count<'a>(&'a self, query: &'a Query) -> Answer<'a, Count> {
        let count = async move {
            let value = self.select(query).count_up_to(MAX_COUNTED + 1).await?;
            Ok(Count {
                value: value.min(MAX_COUNTED),
                is_capped: value > MAX_COUNTED,
            })
        };
        count.boxed()
    }

    fn find<'a>(&'a self, query: &'a Query) -> Answer<'a, Option<(Job, Vec<Attempt>)>> {
        let find = async move {
            let Some(status) = self.store.get(&query.name).await? else {
                return Ok(None);
            };
            let runs = self.store.runs(&query.name, PAGE).await?;
            let attempts = runs.into_iter().map(|run| self.attempt(run)).collect();
            Ok(Some((self.job(status), attempts)))
        };
        find.boxed()
    }

    fn groups<'a>(&'a self, after: &'a str, limit: usize) -> Answer<'a, Vec<Group>> {
        let groups = async move {
            let groups = self.store.groups(Some(after), limit).await?;
            Ok(Vec::from_iter(groups.into_iter().map(|group| {
                let link = Query::jobs_of_group(Kind::Stored, &group.backlog.name);
                Group {
                    load: load(group.backlog, link),
                    limits: group.limits,
                    is_paused: group.is_paused,
                }
            })))
        };
        groups.boxed()
    }

    fn workers(&self) -> Answer<'_, Vec<Worker>> {
        let workers = async move {
            let workers = self.store.workers().await?;
            Ok(Vec::from_iter(workers.into_iter().map(|worker| Worker {
                name: worker.name,
                kind: Kind::Stored,
                handlers: worker.handlers,
                stats: None,
                concurrency: worker.concurrency,
                started_at: Some(worker.started_at),
                seen_at: Some(worker.seen_at),
                is_paused: false,
            })))
        };
        workers.boxed()
    }

    fn act<'a>(&'a self, query: &'a Query, action: Action) -> Answer<'a, u64> {
        let act = async move {
            Ok(match (query.page, action) {
                (Page::Job, _) => self.act_on_job(query, action).await?.into(),
                (Page::Groups, Action::Pause) => {
                    self.store.pause_group(&query.name).await.map(|_| 1)?
                }
                (Page::Groups, _) => self.store.resume_group(&query.name).await.map(|_| 1)?,
                (_, Action::Pause) => self.select(query).set_enabled(false).await?,
                (_, Action::Resume) => self.select(query).set_enabled(true).await?,
                (_, Action::Retry) => self.select(query).retry().await?,
                (_, Action::Remove) => self.select(query).remove().await?,
                (_, Action::RunNow | Action::Abort | Action::Reschedule) => 0,
            })
        };
        act.boxed()
    }
}
