//! A job as its user declares it.

use std::fmt;

use serde::Serialize;

use super::error::{Result, StoreError};
use super::row::Definition;
use super::timing::Timing;
use super::{MAX_JSON_BYTES, MAX_NAME_BYTES};
use crate::schedule::{Policy, Schedule, job_options};

/// A job to give to [`Store::upsert`](super::Store::upsert).
///
/// The options mean what they do on a [`JobBuilder`](crate::JobBuilder). Times must be on the wall
/// clock, and are rounded up to a microsecond. A cron expression that names no zone is read in
/// UTC, whatever a scheduler's [zone](crate::Builder::time_zone), so that all workers agree.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::store::StoredJob;
/// use tickwheel::{Retry, Schedule};
///
/// let nightly = Schedule::cron("TZ=America/Chicago 0 4 * * *")?;
/// let job = StoredJob::new("backup/acme", "backup", nightly)
///     .args(("acme", 30))
///     .timeout(Duration::from_secs(600))
///     .retry(Retry::exponential(Duration::from_secs(60)).attempts(4));
/// # Ok::<(), tickwheel::CronError>(())
/// ```
#[derive(Clone)]
#[must_use = "a job is not saved until it is given to `Store::upsert`"]
pub struct StoredJob {
    pub(super) name: String,
    pub(super) enabled: Option<bool>,
    handler: String,
    timing: Timing,
    /// The JSON, or why there is none.
    args: std::result::Result<String, String>,
}

impl StoredJob {
    /// A job under a unique `name`, for the workers that have `handler`.
    pub fn new(
        name: impl Into<String>,
        handler: impl Into<String>,
        schedule: impl Into<Schedule>,
    ) -> StoredJob {
        StoredJob {
            name: name.into(),
            enabled: None,
            handler: handler.into(),
            timing: Timing {
                schedule: schedule.into(),
                policy: Policy::DEFAULT,
            },
            args: Ok("null".to_owned()),
        }
    }

    /// Sets what the handler is given, as at most 1 MiB of JSON. The default is `()`.
    pub fn args(mut self, args: impl Serialize) -> Self {
        self.args = serde_json::to_string(&args).map_err(|error| error.to_string());
        self
    }

    /// Enables or disables the job. Without this, a new job is enabled and one that exists stays
    /// as it is.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.enabled = Some(enabled);
        self
    }

    job_options!(timing.policy);

    /// The job as columns, unless it is refused.
    pub(super) fn definition(&self) -> Result<Definition> {
        check_name("job", &self.name)?;
        check_name("handler", &self.handler)?;
        let args = match &self.args {
            Ok(args) if args.len() <= MAX_JSON_BYTES => Ok(args.clone()),
            Ok(args) => Err(format!(
                "its arguments are {} bytes of JSON, over the limit of 1 MiB",
                args.len()
            )),
            Err(why) => Err(format!("its arguments have no JSON form: {why}")),
        };
        let refuse = |why| refusal(&self.name, why);
        Ok(Definition {
            handler: self.handler.clone(),
            schedule: self.timing.write_schedule().map_err(refuse)?,
            options: self.timing.write_options().map_err(refuse)?,
            args: args.map_err(refuse)?,
            ..Definition::default()
        })
    }
}

pub(super) fn refusal(name: &str, why: String) -> StoreError {
    StoreError::invalid(format!("job {name:?} cannot be stored: {why}"))
}

pub(super) fn check_name(of: &str, name: &str) -> Result<()> {
    let fault = match name.len() {
        0 => "is empty".to_owned(),
        bytes if bytes > MAX_NAME_BYTES => {
            format!("is {bytes} bytes long, over the limit of {MAX_NAME_BYTES}")
        }
        _ if name.contains('\0') => format!("holds a NUL character: {name:?}"),
        _ => return Ok(()),
    };
    Err(StoreError::invalid(format!("a {of}'s name {fault}")))
}

/// Leaves out the arguments, which may be private.
impl fmt::Debug for StoredJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredJob")
            .field("name", &self.name)
            .field("handler", &self.handler)
            .field("schedule", &format_args!("{}", self.timing.schedule))
            .finish_non_exhaustive()
    }
}
