//! When is the next slot? Pure: time is always an argument.

#[cfg(feature = "cron")]
pub(crate) mod cron;
