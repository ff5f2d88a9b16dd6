//! The pages that come before an action: a question, or the editor of a schedule.

use askama::Template;
use futures::future::try_join_all;
use http::Response;

use super::job::{Preview, find};
use super::{Context, Refusal};
use crate::Schedule;
use crate::dashboard::format;
use crate::dashboard::model::{Count, Job};
use crate::dashboard::query::{Action, Kind, Page, Query};

#[derive(Template)]
#[template(path = "confirm.html")]
struct ConfirmPage<'a> {
    context: &'a Context<'a>,
    action: Action,
    /// What the action is done to, as in `3 jobs`.
    object: String,
    details: Vec<(&'static str, &'a str)>,
}

#[derive(Template)]
#[template(path = "schedule.html")]
struct SchedulePage<'a> {
    context: &'a Context<'a>,
    job: &'a Job,
    text: &'a str,
    preview: Result<Preview, String>,
    save: Query,
}

pub(in crate::dashboard) async fn ask(
    context: &Context<'_>,
    action: Action,
) -> Result<Response<String>, Refusal> {
    let job;
    let query = &context.query;
    let (object, details) = match query.page {
        Page::Job => {
            job = find(context).await?.0;
            let object = match action {
                Action::Reschedule => return edit(context, &job),
                Action::Abort => "the run of this job",
                _ => "this job",
            };
            (object.to_owned(), vec![("Name", job.name.as_str())])
        }
        Page::Groups => ("this group".to_owned(), vec![("Name", &*query.name)]),
        _ => {
            let counts = context.sources().into_iter().map(|it| it.count(query));
            let total: Count = try_join_all(counts).await?.into_iter().sum();
            (total.of_jobs(), query.filters())
        }
    };
    Ok(context.render(ConfirmPage {
        context,
        action,
        object,
        details,
    }))
}

fn edit(context: &Context<'_>, job: &Job) -> Result<Response<String>, Refusal> {
    if job.link.kind != Kind::Stored {
        let why = "The schedule of an in-memory job is set by the application's code.";
        return Err(Refusal::bad_request(why));
    }
    let text = (context.query.schedule.as_ref()).unwrap_or(&job.schedule_text);
    let preview = text.parse().map(|schedule: Schedule| {
        let mut edited = job.clone();
        // A changed schedule starts from now, and an unchanged one keeps its next run.
        let is_same =
            (job.schedule.as_ref()).is_some_and(|old| old.to_string() == schedule.to_string());
        let is_once = schedule.is_once();
        edited.schedule = Some(schedule);
        if !is_same || job.next_run.is_none() {
            // A new time that has passed means now.
            let at_once = (is_once && !is_same).then_some(context.now);
            edited.next_run = edited.slot_after(context.now).or(at_once);
            edited.runs_left = None;
        }
        Preview::new(&edited)
    });
    let mut save = job.link.doing(&Action::Reschedule);
    save.schedule = Some(text.clone());
    Ok(context.render(SchedulePage {
        context,
        job,
        text,
        preview: preview.map_err(|error| error.to_string()),
        save,
    }))
}

impl ConfirmPage<'_> {
    fn consequence(&self) -> &'static str {
        match self.action {
            Action::Pause => "Nothing starts until you resume. Runs in progress go on.",
            Action::Resume => "Slots that passed during the pause are not replayed.",
            Action::RunNow => "It gets one extra run, and its slots stay as they are.",
            Action::Retry => {
                "A run that has failed, or that waits for a retry, is made again now under the \
                 same idempotency key. Other jobs are left alone."
            }
            Action::Abort => {
                "The run is dropped at its next await, and is not repeated. The schedule goes on."
            }
            Action::Remove => {
                "The schedule and the history are deleted, and a run in progress is told to stop. \
                 This cannot be undone."
            }
            Action::Reschedule => "The new schedule counts from now.",
        }
    }
}
