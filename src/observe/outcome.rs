//! How an attempt ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::schedule::Snooze;

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It ran to its end.
    Succeeded,
    /// It returned an error, shown here with its sources. That includes a
    /// [`Permanent`](crate::Permanent).
    Failed(Arc<str>),
    /// It panicked with this message.
    Panicked(Arc<str>),
    /// It ran past its timeout.
    TimedOut,
    /// It was stopped: by a handle, by [`Overlap::Replace`](crate::Overlap::Replace) or by a
    /// shutdown.
    Aborted,
    /// It returned a [`Snooze`](crate::Snooze) with this delay.
    Snoozed(Duration),
}

impl Outcome {
    /// Whether it is an error, a panic or a timeout.
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Outcome::Failed(_) | Outcome::Panicked(_) | Outcome::TimedOut
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Succeeded => f.write_str("succeeded"),
            Outcome::Failed(error) => write!(f, "failed: {error}"),
            Outcome::Panicked(message) => write!(f, "panicked: {message}"),
            Outcome::TimedOut => f.write_str("timed out"),
            Outcome::Aborted => f.write_str("aborted"),
            Outcome::Snoozed(delay) => Snooze::new(*delay).fmt(f),
        }
    }
}
