//! The pages. Each gathers what it shows from the sources, and fills its template.

mod confirm;
mod job;
mod lists;
mod overview;

use std::sync::OnceLock;

use askama::Template;
use http::{Response, StatusCode};
use jiff::Timestamp;

pub(super) use confirm::ask;

use super::access::Role;
use super::query::{Action, Kind, Page, Query};
use super::respond::response;
use super::source::{Answer, Source};
use super::{Shared, format};

/// What every page knows of its request.
pub(super) struct Context<'a> {
    shared: &'a Shared,
    pub(super) query: Query,
    pub(super) may_act: bool,
    now: Timestamp,
    /// Why the store's part of the page is missing.
    outage: OnceLock<String>,
}

/// Why a request gets no ordinary page.
#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    heading: &'static str,
    detail: String,
}

#[derive(Template)]
#[template(path = "refused.html")]
struct RefusedPage<'a> {
    context: &'a Context<'a>,
    refusal: Refusal,
}

pub(super) async fn show(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    match context.query.page {
        Page::Overview => overview::show(context).await,
        Page::Jobs => lists::jobs(context).await,
        Page::Job => job::show(context).await,
        Page::Groups => lists::groups(context).await,
        Page::Workers => lists::workers(context).await,
    }
}

pub(super) fn refused(context: &Context<'_>, refusal: Refusal) -> Response<String> {
    let status = refusal.status;
    let mut response = context.render(RefusedPage { context, refusal });
    *response.status_mut() = status;
    response
}

impl<'a> Context<'a> {
    pub(super) fn new(shared: &'a Shared, role: Role, query: Query) -> Context<'a> {
        Context {
            shared,
            query,
            may_act: role == Role::Operator,
            now: Timestamp::now(),
            outage: OnceLock::new(),
        }
    }

    /// The sources that the query is about.
    pub(super) fn sources(&self) -> Vec<&'a dyn Source> {
        let all = self.shared.sources.iter().map(|source| &**source);
        let kind = self.query.kind;
        Vec::from_iter(all.filter(|source| kind == Kind::Any || kind == source.kind()))
    }

    fn has(&self, kind: Kind) -> bool {
        let mut sources = self.shared.sources.iter();
        sources.any(|source| source.kind() == kind)
    }

    /// Asks each source. If the database is down, the page says so and shows the rest.
    async fn gather<'b, T>(
        &self,
        ask: impl Fn(&'a dyn Source) -> Answer<'b, T>,
    ) -> Result<Vec<T>, Refusal> {
        let mut answers = Vec::new();
        for source in self.sources() {
            if source.kind() == Kind::Stored && self.is_down() {
                continue;
            }
            match ask(source).await {
                Ok(answer) => answers.push(answer),
                Err(refusal) if refusal.is_outage() => _ = self.outage.set(refusal.detail),
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(answers)
    }

    fn is_down(&self) -> bool {
        self.outage.get().is_some()
    }

    fn render(&self, page: impl Template) -> Response<String> {
        let status = match self.is_down() {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        let html = page.render().expect("what the pages show always displays");
        response(status, "text/html; charset=utf-8", html)
    }

    /// The links at the top, and whether each is the current one.
    fn sections(&self) -> Vec<(&'static str, Query, bool)> {
        let current = match self.query.page {
            Page::Job => Page::Jobs,
            page => page,
        };
        let sections = [
            ("Overview", Page::Overview),
            ("Jobs", Page::Jobs),
            ("Groups", Page::Groups),
            ("Workers", Page::Workers),
        ];
        Vec::from(sections.map(|(label, page)| (label, Query::of(page), page == current)))
    }

    /// What the action before this page did.
    fn notice(&self) -> Option<String> {
        let Query { page, changed, .. } = &self.query;
        let jobs = format::counted(changed, "job");
        Some(match (self.query.done?, page) {
            (_, _) if *changed == 0 => "Nothing changed: there was nothing to do.".to_owned(),
            (Action::Pause, Page::Groups) => "Paused the group.".to_owned(),
            (Action::Resume, Page::Groups) => "Resumed the group.".to_owned(),
            (Action::Pause, _) => format!("Paused {jobs}."),
            (Action::Resume, _) => format!("Resumed {jobs}."),
            (Action::Retry, _) => format!("Retrying {jobs}."),
            (Action::Remove, _) => format!("Removed {jobs}."),
            (Action::RunNow, _) => "Asked for a run.".to_owned(),
            (Action::Abort, _) => "Told the run to stop.".to_owned(),
            (Action::Reschedule, _) => "Saved the schedule.".to_owned(),
        })
    }
}

impl Refusal {
    fn new(status: StatusCode, heading: &'static str, detail: impl ToString) -> Refusal {
        Refusal {
            status,
            heading,
            detail: detail.to_string(),
        }
    }

    pub(super) fn bad_request(why: impl ToString) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, "That cannot be done", why)
    }

    pub(super) fn forbidden(why: &str) -> Refusal {
        Refusal::new(StatusCode::FORBIDDEN, "Not allowed", why)
    }

    fn no_such_job() -> Refusal {
        let why = "It may have been removed, or have ended.";
        Refusal::new(StatusCode::NOT_FOUND, "There is no such job", why)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn outage(why: impl ToString) -> Refusal {
        let heading = "The database is not answering";
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, heading, why)
    }

    fn is_outage(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}
