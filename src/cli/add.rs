//! `add`: a job from the command line.

use std::time::Duration;

use clap::Args;
use tickwheel::jiff::Timestamp;
use tickwheel::jiff::tz::TimeZone;
use tickwheel::store::{Store, StoredJob};
use tickwheel::{Missed, Retry};

use crate::args::{ScheduleArgs, View};
use crate::error::{Error, Result};
use crate::output::Output;
use crate::{parse, read};

#[derive(Args)]
pub struct AddArgs {
    /// A name that no other job has
    name: String,
    /// The handler that runs it
    handler: String,
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// What the handler is given
    #[arg(long, value_name = "JSON", default_value = "null", value_parser = parse::json)]
    #[arg(allow_negative_numbers = true)]
    args: serde_json::Value,
    /// The group whose limits it counts against
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Higher goes first
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        allow_negative_numbers = true
    )]
    priority: i16,
    /// Metadata for the handler; can be given many times
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::pair)]
    metadata: Vec<(String, String)>,
    /// Fail an attempt that runs this long
    #[arg(long, value_name = "LENGTH", value_parser = parse::length)]
    timeout: Option<Duration>,
    /// The most attempts at one run, the first included
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The wait after a first failure, which doubles with each further one
    #[arg(long, value_name = "LENGTH", default_value = "10s", value_parser = parse::length)]
    #[arg(requires = "attempts")]
    backoff: Duration,
    /// Delay each slot by a random time below this
    #[arg(long, value_name = "LENGTH", value_parser = parse::length)]
    jitter: Option<Duration>,
    /// What becomes of slots that passed: run-once, run-all or skip-after=LENGTH
    #[arg(long, value_name = "POLICY", default_value = "run-once", value_parser = parse::missed)]
    missed: Missed,
    /// Stop after this many runs
    #[arg(long, value_name = "N")]
    times: Option<u64>,
    /// Allow no slot before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    start_at: Option<Timestamp>,
    /// Allow no slot after this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    until: Option<Timestamp>,
    /// Add it disabled
    #[arg(long)]
    disabled: bool,
    /// If the name is taken, replace that job's handler, schedule, arguments and all options
    #[arg(long)]
    replace: bool,
}

impl AddArgs {
    fn job(&self) -> Result<StoredJob> {
        let job = StoredJob::new(&self.name, &self.handler, self.schedule.read()?);
        let mut job = job
            .args(&self.args)
            .priority(self.priority)
            .missed(self.missed);
        for (key, value) in &self.metadata {
            job = job.metadata(key, value);
        }
        let retry = |attempts| Retry::exponential(self.backoff).attempts(attempts);
        job = set(job, self.group.as_deref(), StoredJob::group);
        job = set(job, self.timeout, StoredJob::timeout);
        job = set(job, self.attempts.map(retry), StoredJob::retry);
        job = set(job, self.jitter, StoredJob::jitter);
        job = set(job, self.times, StoredJob::times);
        job = set(job, self.start_at, StoredJob::start_at);
        job = set(job, self.until, StoredJob::until);
        Ok(set(job, self.disabled.then_some(false), StoredJob::enabled))
    }
}

fn set<T>(job: StoredJob, option: Option<T>, setter: fn(StoredJob, T) -> StoredJob) -> StoredJob {
    option.into_iter().fold(job, setter)
}

/// Shows the job afterwards, so that a misread schedule or a missing handler is seen at once.
pub async fn add(store: &Store, args: AddArgs, out: &Output) -> Result {
    let (job, name) = (args.job()?, &args.name);
    if args.replace {
        store.upsert(job).await?;
    } else if !store.insert(job).await? {
        return Err(Error::unchanged(format_args!(
            "there is already a job {name:?}; to replace it, add --replace"
        )));
    }
    let view = View {
        zone: TimeZone::UTC,
        show_data: false,
    };
    read::show_job(store, name, &view, out).await
}
