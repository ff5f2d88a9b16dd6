//! Why a schedule is refused.

use std::error::Error;
use std::fmt;

use super::cron::{CronError, excerpt};

/// The reason why a schedule's text, or a calendar for it, was refused.
///
/// The message says what is wrong and what is allowed. It quotes the input escaped and shortened,
/// so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleError(Box<str>);

impl ScheduleError {
    pub(super) fn new(message: impl Into<Box<str>>) -> ScheduleError {
        ScheduleError(message.into())
    }

    /// `part` of the text holds `value`, which is not among what is `allowed`.
    pub(super) fn invalid(part: &str, value: &str, allowed: &str) -> ScheduleError {
        ScheduleError::new(format!("invalid {part} {:?}: {allowed}", excerpt(value)))
    }
}

impl From<CronError> for ScheduleError {
    fn from(error: CronError) -> ScheduleError {
        ScheduleError::new(error.to_string())
    }
}

impl fmt::Display for ScheduleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ScheduleError {}
