//! The commands that change jobs that exist.

use clap::Args;
use tickwheel::store::Store;

use crate::args::Filter;
use crate::error::{Error, Result};
use crate::output::Output;

/// One job by its name, or many.
#[derive(Args)]
pub struct Target {
    /// The job; or give filters, or --all
    #[arg(conflicts_with_all = Filter::IDS, conflicts_with = "all")]
    #[arg(required_unless_present_any = Filter::IDS.into_iter().chain(["all"]))]
    name: Option<String>,
    /// Every job in the store
    #[arg(long, conflicts_with_all = Filter::IDS)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

/// The edits that can be made to many jobs at once.
#[derive(Clone, Copy)]
pub enum Edit {
    Enable,
    Disable,
    Retry,
    Remove,
}

pub async fn edit(store: &Store, edit: Edit, target: Target, out: &Output) -> Result {
    let verb = match edit {
        Edit::Enable => "Enabled",
        Edit::Disable => "Disabled",
        Edit::Retry => "Retrying",
        Edit::Remove => "Removed",
    };
    if let Some(name) = &target.name {
        let (is_done, otherwise) = match edit {
            Edit::Enable => (store.set_enabled(name, true).await?, "was not changed"),
            Edit::Disable => (store.set_enabled(name, false).await?, "was not changed"),
            Edit::Retry => (
                store.retry(name).await?,
                "has no run that failed or waits for a retry",
            ),
            Edit::Remove => (store.remove(name).await?, "was not removed"),
        };
        return report(store, name, is_done, verb, otherwise, out).await;
    }
    let jobs = target.filter.select(store);
    let count = match edit {
        Edit::Enable => jobs.set_enabled(true).await?,
        Edit::Disable => jobs.set_enabled(false).await?,
        Edit::Retry => jobs.retry().await?,
        Edit::Remove => jobs.remove().await?,
    };
    out.result("changed", count, &format!("{verb} {}.", jobs_text(count)))
}

/// The removal of many jobs must be confirmed, and says first how many it would take.
pub async fn remove(store: &Store, target: Target, is_confirmed: bool, out: &Output) -> Result {
    if target.name.is_none() && !is_confirmed {
        let count = jobs_text(target.filter.select(store).count().await?);
        return Err(Error::refused(format_args!(
            "this would remove {count} with their history; to go ahead, add --yes"
        )));
    }
    edit(store, Edit::Remove, target, out).await
}

pub async fn run(store: &Store, name: &str, out: &Output) -> Result {
    let is_done = store.run_now(name).await?;
    let otherwise = "is no longer among the jobs that its application declares";
    report(store, name, is_done, "Asked for a run of", otherwise, out).await?;
    if store.get(name).await?.is_some_and(|job| !job.enabled) {
        out.note("The job is disabled, so the run waits until it is enabled.")?;
    }
    Ok(())
}

pub async fn abort(store: &Store, name: &str, out: &Output) -> Result {
    let is_done = store.abort(name).await?;
    report(
        store,
        name,
        is_done,
        "Aborting the run of",
        "has no run in progress",
        out,
    )
    .await
}

/// The store answers `false` both for an unknown job and for one with nothing to change.
async fn report(
    store: &Store,
    name: &str,
    is_done: bool,
    verb: &str,
    otherwise: &str,
    out: &Output,
) -> Result {
    if is_done {
        out.result("changed", 1, &format!("{verb} {name:?}."))
    } else if store.get(name).await?.is_some() {
        Err(Error::unchanged(format_args!("job {name:?} {otherwise}")))
    } else {
        Err(Error::no_such_job(name))
    }
}

fn jobs_text(count: u64) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}
