//! The in-memory scheduler, through its public interface.

#[cfg(feature = "cron")]
mod calendar;
mod control;
mod failures;
mod group_model;
mod groups;
mod handles;
mod isolation;
mod like_tasks;
mod policies;
mod schedules;
mod seeing;
mod shutdown;
mod support;
mod threads;
mod timing;
mod wall_clock;
