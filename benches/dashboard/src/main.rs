//! Times the dashboard over a million stored jobs, beside a worker that is running some of them.

mod jobs;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tickwheel::State;
use tickwheel::dashboard::{Access, Dashboard, Role};
use tickwheel::store::Store;

use jobs::Work;

const USAGE: &str = "usage: tickwheel-bench-dashboard URL fill|pages|lists|edits [PART OF A LABEL]

  fill   makes the million jobs in an empty database
  pages  times the dashboard's pages, and how late the worker is meanwhile
  lists  times `Selection::list`, which the command's `list` calls
  edits  times bulk edits, and ends by removing the jobs";

const PAGES: [(&str, &str); 20] = [
    ("overview", "page=overview"),
    ("overview, 24 hours", "page=overview&range=day"),
    ("jobs", "page=jobs"),
    ("jobs, a late page", "page=jobs&after=tenant/9000"),
    ("jobs by prefix", "page=jobs&name=tenant/77"),
    (
        "jobs by a part of the name",
        "page=jobs&name=4242/7&anywhere=true",
    ),
    ("jobs of a large handler", "page=jobs&handler=invoice"),
    ("jobs of a small handler", "page=jobs&handler=tick"),
    ("jobs of a large group", "page=jobs&group=mail"),
    ("jobs of a small group", "page=jobs&group=tenant/77"),
    ("failed jobs", "page=jobs&state=failed"),
    ("running jobs", "page=jobs&state=running"),
    ("queued jobs", "page=jobs&state=queued"),
    ("idle jobs", "page=jobs&state=idle"),
    ("paused jobs", "page=jobs&state=paused"),
    ("finished jobs", "page=jobs&state=finished"),
    (
        "asking before a bulk edit",
        "page=jobs&handler=invoice&action=remove",
    ),
    ("a job", "page=job&name=tick/007"),
    ("groups", "page=groups"),
    ("workers", "page=workers"),
];

const ROUNDS: usize = 5;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [url, command, only @ ..] = &args[..] else {
        bail!(USAGE);
    };
    let only = only.first().map_or("", String::as_str);
    // The worker has a store of its own, as it would in another process.
    let (store, workers) = (Store::open(url).await?, Store::open(url).await?);
    if command == "fill" {
        return jobs::fill(&store).await;
    }
    let work = Work::start(&workers).await?;
    match command.as_str() {
        "pages" => pages(&store, &work, only).await?,
        "lists" => lists(&store, only).await?,
        "edits" => edits(&store, &work, only).await?,
        _ => bail!(USAGE),
    }
    work.stop().await;
    Ok(())
}

/// Prints the median and the worst of a few calls. The first is counted too.
async fn time(label: &str, call: impl AsyncFn() -> Result<()>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        call().await?;
        times.push(start.elapsed());
    }
    times.sort();
    println!(
        "{label:<32} median {:>7.1?}  worst {:>7.1?}",
        times[ROUNDS / 2],
        times[ROUNDS - 1]
    );
    Ok(())
}

async fn pages(store: &Store, work: &Work, only: &str) -> Result<()> {
    let dashboard = Dashboard::builder(Access::everyone(Role::Operator));
    let dashboard = dashboard.store(store).scheduler(&work.scheduler).build();
    work.take_lateness();
    tokio::time::sleep(Duration::from_secs(4)).await;
    let before = work.take_lateness();
    for (label, query) in PAGES.into_iter().filter(|(label, _)| label.contains(only)) {
        time(label, async || {
            let request = http::Request::get(format!("/?{query}")).body(())?;
            let response = dashboard.handle(request).await;
            ensure!(response.status() == 200, "{}", response.body());
            Ok(())
        })
        .await?;
    }
    println!("worker's lateness, alone:      {before}");
    println!("worker's lateness, with pages: {}", work.take_lateness());
    Ok(())
}

async fn lists(store: &Store, only: &str) -> Result<()> {
    let selections = [
        ("list", store.select()),
        ("list by prefix", store.select().prefix("tenant/77")),
        ("list of a small handler", store.select().handler("tick")),
        ("list of a large handler", store.select().handler("invoice")),
        ("list of a large group", store.select().group("mail")),
        ("list of failed jobs", store.select().failed()),
        ("list of queued jobs", store.select().state(State::Queued)),
        ("list of idle jobs", store.select().state(State::Idle)),
        ("list of paused jobs", store.select().state(State::Paused)),
    ];
    for (label, selection) in selections
        .into_iter()
        .filter(|(label, _)| label.contains(only))
    {
        time(label, async || {
            ensure!(selection.list(None, 50).await?.len() == 50);
            Ok(())
        })
        .await?;
    }
    time("summary", async || Ok(store.summary().await.map(drop)?)).await
}

async fn edits(store: &Store, work: &Work, only: &str) -> Result<()> {
    let (some, all) = (store.select().prefix("invoice/00"), store.select());
    let edits: [(&str, std::pin::Pin<Box<dyn Future<Output = _>>>); 7] = [
        ("pause some", Box::pin(some.set_enabled(false))),
        ("resume some", Box::pin(some.set_enabled(true))),
        (
            "retry the failed",
            Box::pin(async { store.select().failed().retry().await }),
        ),
        ("remove some", Box::pin(some.remove())),
        ("pause all", Box::pin(all.set_enabled(false))),
        ("resume all", Box::pin(all.set_enabled(true))),
        ("remove all", Box::pin(all.remove())),
    ];
    for (label, edit) in edits.into_iter().filter(|(label, _)| label.contains(only)) {
        let start = Instant::now();
        let (jobs, took) = (edit.await?, start.elapsed());
        let kept = if work.has_kept_its_lease() {
            "kept"
        } else {
            "LOST"
        };
        println!("{label:<18} {jobs:>8} jobs in {took:>6.2?}; a long run's lease was {kept}");
    }
    Ok(())
}
