//! The lists of jobs, groups and workers.

use askama::Template;
use http::Response;

use super::{Context, Refusal};
use crate::dashboard::format;
use crate::dashboard::model::{Count, Group, Job, Worker};
use crate::dashboard::query::{Action, Kind, Page, Query, StateFilter};
use crate::dashboard::source::PAGE;

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage<'a> {
    context: &'a Context<'a>,
    jobs: Vec<Job>,
    total: Count,
    is_sample: bool,
    next: Option<Query>,
}

#[derive(Template)]
#[template(path = "groups.html")]
struct GroupsPage<'a> {
    context: &'a Context<'a>,
    groups: Vec<Group>,
    next: Option<Query>,
}

#[derive(Template)]
#[template(path = "workers.html")]
struct WorkersPage<'a> {
    context: &'a Context<'a>,
    workers: Vec<Worker>,
}

pub(super) async fn jobs(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    let parts = context.gather(|source| source.list(&context.query, PAGE + 1));
    let parts = parts.await?;
    let total = parts.iter().map(|part| part.total).sum();
    let is_sample = parts.iter().any(|part| part.is_sample);
    let jobs = parts.into_iter().map(|part| part.jobs).collect();
    let (jobs, next) = merge(jobs, |job| &job.name, &context.query);
    Ok(context.render(JobsPage {
        context,
        jobs,
        total,
        is_sample,
        next,
    }))
}

pub(super) async fn groups(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    let parts = context.gather(|source| source.groups(&context.query.after, PAGE + 1));
    let (groups, next) = merge(parts.await?, |group| &group.load.name, &context.query);
    Ok(context.render(GroupsPage {
        context,
        groups,
        next,
    }))
}

pub(super) async fn workers(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    let parts = context.gather(|source| source.workers()).await?;
    let workers = Vec::from_iter(parts.into_iter().flatten());
    Ok(context.render(WorkersPage { context, workers }))
}

/// Makes one page of the sources' rows, and the link to the next if any are left over.
fn merge<T>(parts: Vec<Vec<T>>, name: fn(&T) -> &str, query: &Query) -> (Vec<T>, Option<Query>) {
    let mut rows = Vec::from_iter(parts.into_iter().flatten());
    rows.sort_by(|a, b| name(a).cmp(name(b)));
    let Some(last) = rows.get(PAGE - 1).map(name) else {
        return (rows, None);
    };
    // The next page starts after a name, so namesakes must stay together.
    let end = rows.partition_point(|row| name(row) <= last);
    let next = (end < rows.len()).then(|| query.starting_after(last));
    rows.truncate(end);
    (rows, next)
}

impl WorkersPage<'_> {
    fn lacks_workers(&self) -> bool {
        let has_one = (self.workers.iter()).any(|worker| worker.kind == Kind::Stored);
        self.context.has(Kind::Stored) && !self.context.is_down() && !has_one
    }
}
