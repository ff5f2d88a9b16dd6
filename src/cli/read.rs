//! The commands that only look.

use std::num::NonZeroU32;

use clap::Args;
use serde_json::{Value, json};
use tickwheel::Schedule;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::store::{Backlog, RunRecord, Store, StoredStatus};

use crate::args::{Filter, View};
use crate::error::{Error, Result};
use crate::output::{Output, length, or_dash, shortened, time};

/// The fields of jobs and of attempts that need `--show-data`.
const PRIVATE: [&str; 3] = ["args", "metadata", "value"];

#[derive(Args)]
pub struct ListArgs {
    /// The most jobs to list
    #[arg(short = 'n', long, default_value = "100")]
    limit: NonZeroU32,
    /// Start after this name, for the next page
    #[arg(long, value_name = "NAME")]
    after: Option<String>,
    /// Print only how many jobs match
    #[arg(long, conflicts_with_all = ["limit", "after"])]
    count: bool,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Args)]
pub struct ShowArgs {
    /// The job
    name: String,
    #[command(flatten)]
    view: View,
}

#[derive(Args)]
pub struct RunsArgs {
    /// The job; all jobs if left out
    name: Option<String>,
    /// The most attempts to list
    #[arg(short = 'n', long, default_value = "20")]
    limit: NonZeroU32,
    #[command(flatten)]
    view: View,
}

pub async fn list(store: &Store, args: ListArgs, out: &Output) -> Result {
    let (selection, view) = (args.filter.select(store), &args.view);
    if args.count {
        let count = selection.count().await?;
        return out.result("count", count, &count.to_string());
    }
    // One more than asked for tells whether another page follows.
    let limit = args.limit.get() as usize;
    let mut jobs = selection
        .list(args.after.as_deref(), limit.saturating_add(1))
        .await?;
    let has_more = jobs.len() > limit;
    jobs.truncate(limit);

    if out.is_json {
        out.json(&jobs.iter().map(|job| view.redact(json!(job))).collect())?;
    } else {
        let header = "NAME,HANDLER,GROUP,STATE,NEXT RUN,RUNS,FAILED,SCHEDULE,PROBLEM";
        let header = view.header(header, "ARGUMENTS");
        out.table(&header, jobs.iter().map(|job| job_row(job, view)))?;
    }
    match jobs.last().filter(|_| has_more) {
        Some(last) => out.note(&format!(
            "More jobs match: go on with --after {:?}",
            last.name
        )),
        None => Ok(()),
    }
}

fn job_row(job: &StoredStatus, view: &View) -> Vec<String> {
    let problem = job.last_error.as_ref().or(job.problem.as_ref());
    let mut row = vec![
        job.name.clone(),
        job.handler.clone(),
        or_dash(job.group.as_ref()),
        state(job),
        or_dash(job.next_run.map(|next| time(next, &view.zone))),
        job.runs.to_string(),
        job.failures.to_string(),
        shortened(&job.schedule),
        or_dash(problem.map(|text| shortened(text))),
    ];
    row.extend(view.show_data.then(|| shortened(&job.args.to_string())));
    row
}

fn state(job: &StoredStatus) -> String {
    let failed = if job.has_failed { " (failed)" } else { "" };
    format!("{}{failed}", job.state)
}

pub async fn show(store: &Store, args: ShowArgs, out: &Output) -> Result {
    show_job(store, &args.name, &args.view, out).await
}

pub async fn show_job(store: &Store, name: &str, view: &View, out: &Output) -> Result {
    let job = store
        .get(name)
        .await?
        .ok_or_else(|| Error::no_such_job(name))?;
    if out.is_json {
        return out.json(&view.redact(json!(job)));
    }
    let meaning = job.schedule.parse().ok().as_ref().map(Schedule::describe);
    let data = |value: Value| view.show_data.then(|| value.to_string());
    let lines = [
        ("Name", Some(job.name.clone())),
        ("Handler", Some(job.handler.clone())),
        ("Group", job.group.clone()),
        (
            "Priority",
            (job.priority != 0).then(|| job.priority.to_string()),
        ),
        ("Schedule", Some(job.schedule.clone())),
        ("Meaning", meaning),
        ("State", Some(state(&job))),
        ("Next run", job.next_run.map(|next| time(next, &view.zone))),
        ("Until", job.until.map(|until| time(until, &view.zone))),
        ("Runs", Some(job.runs.to_string())),
        ("Runs left", job.runs_left.map(|left| left.to_string())),
        ("Failed", Some(job.failures.to_string())),
        ("Skipped", Some(job.skipped.to_string())),
        ("Last error", job.last_error),
        ("Problem", job.problem),
        ("Arguments", data(job.args)),
        ("Metadata", data(json!(job.metadata))),
    ];
    let lines = lines.into_iter();
    out.columns(lines.filter_map(|(label, value)| Some(vec![label.to_owned(), value?])))
}

pub async fn runs(store: &Store, args: RunsArgs, out: &Output) -> Result {
    let (limit, view) = (args.limit.get() as usize, &args.view);
    let runs = match &args.name {
        Some(name) if store.get(name).await?.is_none() => return Err(Error::no_such_job(name)),
        Some(name) => store.runs(name, limit).await?,
        None => store.recent_runs(limit).await?,
    };
    if out.is_json {
        return out.json(&runs.iter().map(|run| view.redact(json!(run))).collect());
    }
    let header = view.header("JOB,RUN,ATTEMPT,STARTED,LATE,TOOK,OUTCOME,ERROR", "RESULT");
    out.table(&header, runs.iter().map(|run| run_row(run, view)))
}

fn run_row(run: &RunRecord, view: &View) -> Vec<String> {
    let between = |from, to: tickwheel::jiff::Timestamp| {
        length(to.duration_since(from).try_into().unwrap_or_default())
    };
    let mut row = vec![
        run.job.clone(),
        run.number.to_string(),
        run.attempt.to_string(),
        time(run.started_at, &view.zone),
        between(run.due_at, run.started_at),
        between(run.started_at, run.ended_at),
        // The same word as in JSON.
        or_dash(json!(run)["outcome"].as_str()),
        or_dash(run.error.as_deref().map(shortened)),
    ];
    let value = || {
        or_dash(
            run.value
                .as_ref()
                .map(|value| shortened(&value.to_string())),
        )
    };
    row.extend(view.show_data.then(value));
    row
}

pub async fn summary(store: &Store, out: &Output) -> Result {
    let (summary, workers) = (store.summary().await?, store.workers().await?);
    if out.is_json {
        let mut value = json!(summary);
        value["workers"] = json!(workers);
        return out.json(&value);
    }
    let header = |first| format!("{first},DUE,RUNNING,FAILED,UNREADABLE,OLDEST WAIT");
    out.table(&header("HANDLER"), summary.handlers.iter().map(backlog_row))?;
    if !summary.groups.is_empty() {
        out.line("")?;
        out.table(&header("GROUP"), summary.groups.iter().map(backlog_row))?;
    }
    if summary.is_capped {
        out.line("More groups have due jobs than were counted.")?;
    }
    out.line("")?;
    if workers.is_empty() {
        return out.line("No worker is running.");
    }
    let rows = workers.into_iter().map(|worker| {
        let [started, seen] =
            [worker.started_at, worker.seen_at].map(|at| time(at, &TimeZone::UTC));
        vec![worker.name, started, seen, worker.handlers.join(", ")]
    });
    out.table("WORKER,STARTED,SEEN,HANDLERS", rows)
}

fn backlog_row(backlog: &Backlog) -> Vec<String> {
    let at_least = |count: u64, is_capped| format!("{count}{}", if is_capped { "+" } else { "" });
    vec![
        backlog.name.clone(),
        at_least(backlog.due, backlog.is_due_capped),
        backlog.running.to_string(),
        at_least(backlog.failed, backlog.is_failed_capped),
        backlog.unreadable.to_string(),
        or_dash(backlog.oldest_wait.map(length)),
    ]
}

impl View {
    fn redact(&self, mut value: Value) -> Value {
        if let Some(fields) = value.as_object_mut().filter(|_| !self.show_data) {
            fields.retain(|name, _| !PRIVATE.contains(&name.as_str()));
        }
        value
    }

    fn header(&self, columns: &str, data: &str) -> String {
        match self.show_data {
            true => format!("{columns},{data}"),
            false => columns.to_owned(),
        }
    }
}
