//! A job scheduler for Tokio.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod job;
#[cfg(all(test, tickwheel_loom))]
mod model;
mod runtime;
mod schedule;
mod scheduler;
mod sync;
mod time;
mod wheel;
mod wide;

#[cfg(feature = "cron")]
pub use jiff;

pub use job::{JobOutput, Run, State, Status};
pub use runtime::{Event, JobError, Outcome, Stats, WallClock};
#[cfg(feature = "cron")]
pub use schedule::cron::{Cron, CronError, Dialect};
pub use schedule::{Missed, Overlap, Retry, Schedule};
pub use scheduler::{
    AbortHandle, AbortOnDrop, Builder, JobBuilder, JobHandle, ScheduleHandle, Scheduler,
    ShutdownReport,
};
pub use time::Deadline;
