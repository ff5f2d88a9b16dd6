//! `next`: what a schedule means.

use std::num::NonZeroU16;

use clap::Args;
use serde_json::json;
use tickwheel::jiff::Timestamp;
use tickwheel::jiff::tz::TimeZone;

use crate::args::ScheduleArgs;
use crate::error::Result;
use crate::output::Output;
use crate::parse;

#[derive(Args)]
pub struct NextArgs {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// How many runs to print
    #[arg(short = 'n', long, default_value = "5")]
    count: NonZeroU16,
    /// Start from this time and not from now
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    after: Option<Timestamp>,
    /// The time zone of a schedule that names none; a stored job's is UTC
    #[arg(long, default_value = "UTC", value_parser = parse::zone)]
    zone: TimeZone,
}

pub fn next(args: NextArgs, out: &Output) -> Result {
    let schedule = args.schedule.read()?;
    let after = args.after.unwrap_or_else(Timestamp::now);
    let runs = schedule.upcoming(&after.to_zoned_datetime(args.zone));
    let runs = Vec::from_iter(runs.take(args.count.get().into()));
    if out.is_json {
        let runs = runs.iter().map(|run| {
            run.timestamp()
                .display_with_offset(run.offset())
                .to_string()
        });
        return out.json(&json!({
            "schedule": schedule.to_string(),
            "description": schedule.describe(),
            "next": Vec::from_iter(runs),
        }));
    }
    out.line(&schedule.describe())?;
    if runs.is_empty() {
        out.line("It has no run left.")?;
    }
    (runs.iter()).try_for_each(|run| out.line(&run.strftime("%a %F %T %Z").to_string()))
}
