//! The first page: what needs attention, what has run and what will.

use std::cmp::Reverse;
use std::time::Duration;

use askama::Template;
use http::Response;
use jiff::Timestamp;

use super::{Context, Refusal};
use crate::dashboard::chart::Charts;
use crate::dashboard::model::{Count, Step};
use crate::dashboard::query::{Action, Page, Query, Range, StateFilter};
use crate::dashboard::source::{FEW, Overview, PAGE};
use crate::dashboard::{format, timeline};

const MAX_LANES: usize = 20;

/// A job that has waited this long is shown as overdue.
const OVERDUE: Duration = Duration::from_secs(60);

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    context: &'a Context<'a>,
    all: Overview,
    failed: Count,
    due: Count,
    running: Count,
    oldest_wait: Option<Duration>,
    charts: Charts,
    start: Timestamp,
    ticks: Vec<(f64, Timestamp)>,
    hidden_lanes: u64,
    hidden_loads: u64,
}

pub(super) async fn show(context: &Context<'_>) -> Result<Response<String>, Refusal> {
    let parts = context.gather(|source| source.overview(context.now));
    let (parts, charts) = futures::future::try_join(parts, charts(context)).await?;
    let mut all = Overview::default();
    for part in parts {
        all.loads.extend(part.loads);
        all.failed.extend(part.failed);
        all.recent.extend(part.recent);
        all.lanes.extend(part.lanes);
        all.workers = all.workers.or(part.workers);
    }
    all.failed.sort_by(|a, b| a.name.cmp(&b.name));
    all.failed.truncate(FEW);
    all.recent.sort_by_key(|attempt| Reverse(attempt.ended_at));
    all.recent.truncate(FEW);

    // A lane that is full says the least, and would crowd out the others by always being next.
    all.lanes.retain(|lane| !lane.is_empty());
    (all.lanes).sort_by_key(|lane| (lane.is_full(), lane.next_run));
    let hidden_lanes = cut(&mut all.lanes, MAX_LANES);
    (all.lanes).sort_by_cached_key(|lane| (lane.is_full(), lane.name.clone()));

    let loads = &mut all.loads;
    let start = timeline::start(context.now);
    Ok(context.render(OverviewPage {
        context,
        failed: loads.iter().filter_map(|load| load.failed).sum(),
        due: loads.iter().map(|load| load.due).sum(),
        running: loads.iter().map(|load| load.running).sum(),
        oldest_wait: loads.iter().filter_map(|load| load.oldest_wait).max(),
        charts,
        start,
        ticks: timeline::ticks(start),
        hidden_lanes,
        hidden_loads: {
            // Those in trouble come first, and the others stay in the order of their names.
            loads.sort_by_key(|load| load.warning.is_none() && !is_overdue(&load.oldest_wait));
            cut(loads, PAGE)
        },
        all,
    }))
}

fn is_overdue(wait: &Option<Duration>) -> bool {
    wait.is_some_and(|wait| wait >= OVERDUE)
}

/// Shortens the list, and says by how much.
fn cut<T>(list: &mut Vec<T>, length: usize) -> u64 {
    list.drain(length.min(list.len())..).len() as u64
}

/// Shows the last hour unless the viewer chooses, or all that can be shown is in its last minutes.
async fn charts(context: &Context<'_>) -> Result<Charts, Refusal> {
    let first = charts_of(context, context.query.range.unwrap_or(Range::Minutes)).await?;
    if context.query.range.is_some() || first.total.is_partial {
        return Ok(first);
    }
    let hour = charts_of(context, Range::Hour).await?;
    let is_recent = first.total.attempts > 0 && hour.attempts.bars.iter().all(|bar| bar.x > 90.0);
    Ok(if is_recent { first } else { hour })
}

async fn charts_of(context: &Context<'_>, range: Range) -> Result<Charts, Refusal> {
    let mut steps = [Step::default(); Range::STEPS];
    let parts = context.gather(|source| source.activity(range, context.now));
    for part in parts.await? {
        (steps.iter_mut().zip(&part)).for_each(|(total, step)| total.add(step));
    }
    Ok(Charts::new(range, &steps, context.now))
}
