//! A job scheduler for Tokio: delayed, periodic, cron and stored jobs on one timing wheel.
//!
//! ```
//! use std::time::Duration;
//! use tickwheel::Scheduler;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let scheduler = Scheduler::new(64); // At most 64 jobs run at once.
//!
//! scheduler.spawn_every(Duration::from_secs(1), || async { println!("tick") });
//! let reminder = scheduler.spawn_after(Duration::from_secs(3), async { "time is up" });
//!
//! assert_eq!(reminder.await.unwrap(), "time is up");
//! scheduler.shutdown().await;
//! # }
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Run a future later, and await, move or cancel it | [`Scheduler::spawn_at`], [`JobHandle`] |
//! | Repeat a job | [`Scheduler::spawn_every`], `Scheduler::spawn_cron` |
//! | Name, bound, time out or retry it | [`Scheduler::job`], [`JobBuilder`], [`Schedule`] |
//! | Pause, trigger or reschedule it | [`ScheduleHandle`], [`Scheduler::get`] |
//! | Limit or rank jobs by tenant or kind | [`Scheduler::group`], [`Limits`] |
//! | See what happens | [`Scheduler::jobs`], [`Scheduler::stats`], [`Scheduler::events`] |
//! | Stop | [`Scheduler::shutdown`], [`Scheduler::drain`] |
//! | Test on paused time | [`Scheduler::idle`], [`WallClock`] |
//! | Keep jobs across restarts and share them between machines | the module `store` |
//!
//! Panics, and the errors of jobs that have a schedule, are logged through [`tracing`], so install
//! a subscriber to see them. What a one-shot future returns goes to its handle alone.
//!
//! For a few timers that need no limit, control or calendar, `tokio::spawn` with
//! `tokio::time::sleep` is enough.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `cron` | yes | Cron expressions, time zones, and `jiff`'s times as deadlines |
//! | `precise-timing` | yes | `Builder::precise_timing`, for starts within tens of microseconds |
//! | `metrics` | no | Counters, histograms and gauges for the `metrics` facade |
//! | `serde` | no | `Serialize` for [`Status`] and [`Stats`] |
//! | `sqlite` | no | Stored jobs in SQLite, which is bundled |
//! | `postgres` | no | Stored jobs in PostgreSQL |
//! | `dashboard` | no | Web pages that show and steer jobs, as a tower service |
//! | `cli` | no | The command `tickwheel`, for stored jobs |

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod cache;
#[cfg(feature = "dashboard")]
pub mod dashboard;
mod job;
#[cfg(all(test, tickwheel_loom))]
mod model;
mod observe;
mod runtime;
mod schedule;
mod scheduler;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod store;
mod sync;
mod time;
mod unwind;
mod wheel;
mod wide;

#[cfg(feature = "cron")]
pub use jiff;

pub use job::{JobOutput, Run, RunBuilder, State, StateMut, Status};
pub use observe::{Event, Outcome, Stats};
pub use runtime::{JobError, WallClock};
#[cfg(feature = "cron")]
pub use schedule::cron::{Cron, CronError, Dialect};
pub use schedule::limits::Limits;
#[cfg(feature = "cron")]
pub use schedule::{Calendar, Roll, ScheduleError};
pub use schedule::{Missed, Overlap, Permanent, Retry, Schedule, Snooze};
pub use scheduler::{
    AbortHandle, AbortOnDrop, Builder, Group, GroupStatus, JobBuilder, JobHandle, ScheduleHandle,
    Scheduler, ShutdownReport,
};
pub use time::Deadline;

/// The code in the manual runs as doctests.
#[cfg(all(doctest, feature = "cron"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/scheduling.md")]
    mod scheduling {}
    #[doc = include_str!("../docs/cron.md")]
    mod cron {}
    #[doc = include_str!("../docs/calendars.md")]
    mod calendars {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/failures.md")]
    mod failures {}
    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/groups.md")]
    mod groups {}
    #[cfg(all(feature = "metrics", feature = "sqlite"))]
    #[doc = include_str!("../docs/observing.md")]
    mod observing {}
}
