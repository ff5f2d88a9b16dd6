//! The in-memory scheduler, through its public interface.

#[cfg(feature = "cron")]
mod calendar;
mod control;
mod failures;
mod handles;
mod isolation;
mod policies;
mod schedules;
mod seeing;
mod shutdown;
mod support;
mod threads;
mod timing;
mod wall_clock;
