//! A job scheduler for Tokio.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

mod schedule;

#[cfg(feature = "cron")]
pub use jiff;
#[cfg(feature = "cron")]
pub use schedule::cron::{Cron, CronError, Dialect};
