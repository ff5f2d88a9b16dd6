//! One job: its schedule, its next runs and its history.

use askama::Template;
use http::Response;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Context, Refusal};
use crate::Schedule;
use crate::dashboard::format;
use crate::dashboard::model::{Attempt, Job};
use crate::dashboard::query::{Action, Kind, Query};
use crate::dashboard::timeline::{self, Lane};

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    context: &'a Context<'a>,
    job: Job,
    attempts: Vec<Attempt>,
    /// The longest attempt, in seconds, which the bars of the others are measured against.
    longest: f64,
    preview: Preview,
    lane: Lane,
    start: Timestamp,
    ticks: Vec<(f64, Timestamp)>,
}

/// A schedule in words, and the next runs that it gives a job.
pub(super) struct Preview {
    pub(super) words: String,
    /// The name of its time zone, if it has one.
    pub(super) zone: Option<String>,
    /// Each run, and what the clocks of that zone say then.
    pub(super) runs: Vec<(Timestamp, String)>,
}

impl Preview {
    const RUNS: usize = 5;

    pub(super) fn new(job: &Job) -> Preview {
        let zone = job.schedule.as_ref().and_then(Schedule::time_zone);
        let on_its_clocks = |run: Timestamp| {
            let zoned = run.to_zoned_datetime(zone.cloned().unwrap_or(TimeZone::UTC));
            (run, zoned.strftime("%a %-d %b %Y, %H:%M:%S %Z").to_string())
        };
        let runs = job.next_runs().take(Preview::RUNS).map(on_its_clocks);
        Preview {
            words: job.schedule_in_words(),
            runs: runs.collect(),
            zone: zone.map(|zone| zone.iana_name().unwrap_or("its zone").to_owned()),
        }
    }
}

pub(super) async fn find(context: &Context<'_>) -> Result<(Job, Vec<Attempt>), Refusal> {
    for source in context.sources() {
        if let Some(found) = source.find(&context.query).await? {
            return Ok(found);
        }
    }
    Err(Refusal::no_such_job())
}

pub(super) async fn show(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    let (job, attempts) = find(context).await?;
    let longest = attempts.iter().map(|attempt| attempt.duration).max();
    let start = timeline::start(context.now);
    Ok(context.render(JobPage {
        context,
        longest: longest.unwrap_or_default().as_secs_f64(),
        preview: Preview::new(&job),
        lane: Lane::of_job(&job, start),
        start,
        ticks: timeline::ticks(start),
        job,
        attempts,
    }))
}
