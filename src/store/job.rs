//! A job as its user declares it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

use super::error::{Result, StoreError};
use super::model::{Definition, Timing};
use super::{MAX_JSON_BYTES, MAX_NAME_BYTES, random};
use crate::schedule::{Policy, Schedule, job_options};

/// The most JSON in a job's metadata, which is read with each claim.
const MAX_METADATA_BYTES: usize = 8 << 10;

/// A job to give to [`Store::declare`](super::Store::declare) or
/// [`Store::upsert`](super::Store::upsert).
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
#[must_use = "a job is not saved until it is given to a `Store`"]
pub struct StoredJob {
    name: String,
    pub(super) enabled: Option<bool>,
    handler: String,
    group: Option<String>,
    priority: i16,
    metadata: BTreeMap<String, String>,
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
            group: None,
            priority: 0,
            metadata: BTreeMap::new(),
            timing: Timing {
                schedule: schedule.into(),
                policy: Policy::DEFAULT,
            },
            args: Ok("null".to_owned()),
        }
    }

    /// A job with a unique name that is made up for it. Its clones have that name too, so writing
    /// one again after a database error makes no second job.
    pub fn unnamed(handler: impl Into<String>, schedule: impl Into<Schedule>) -> StoredJob {
        // With the time first, new jobs are neighbours in the index of names.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{:014x}{:016x}", time.as_micros(), random());
        StoredJob::new(name, handler, schedule)
    }

    /// The name under which it is stored.
    pub fn name(&self) -> &str {
        &self.name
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

    /// Puts the job in a group, whose limits hold across all workers. A group needs no declaring,
    /// and its name follows the rules for a job's.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Of the jobs that may start, one with a higher priority goes first. The default is 0.
    pub fn priority(mut self, priority: i16) -> Self {
        self.priority = priority;
        self
    }

    /// Adds a value that each attempt can read from its [`Run`](crate::Run), such as the trace of
    /// the request that made the job. All of a job's metadata is at most 8 KiB as JSON.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    job_options!(timing.policy);

    /// The job's name, definition and arguments, unless it is refused.
    pub(super) fn into_columns(self) -> Result<(String, Definition, String)> {
        check_name("job", &self.name)?;
        let refuse = |why| refusal(&self.name, why);
        let check = |of, name| check_name(of, name).map_err(|error| refuse(error.to_string()));
        check("handler", &self.handler)?;
        if let Some(group) = &self.group {
            check("group", group)?;
        }
        let args = match self.args {
            Ok(args) if args.len() <= MAX_JSON_BYTES => Ok(args),
            Ok(args) => Err(format!(
                "its arguments are {} bytes of JSON, over the limit of 1 MiB",
                args.len()
            )),
            Err(why) => Err(format!("its arguments have no JSON form: {why}")),
        };
        let metadata = (!self.metadata.is_empty())
            .then(|| serde_json::to_string(&self.metadata).expect("strings have a JSON form"));
        if let Some(bytes) =
            (metadata.as_ref().map(String::len)).filter(|&n| n > MAX_METADATA_BYTES)
        {
            let why = format!("its metadata is {bytes} bytes of JSON, over the limit of 8 KiB");
            return Err(refuse(why));
        }
        let definition = Definition {
            schedule: self.timing.write_schedule().map_err(refuse)?,
            options: self.timing.write_options().map_err(refuse)?,
            handler: self.handler,
            group: self.group.unwrap_or_default(),
            priority: self.priority.into(),
            metadata,
        };
        let args = args.map_err(refuse)?;
        Ok((self.name, definition, args))
    }
}

/// The `schedule` column, or why the schedule cannot be stored.
pub(super) fn schedule_column(schedule: Schedule) -> std::result::Result<String, String> {
    let policy = Policy::DEFAULT;
    Timing { schedule, policy }.write_schedule()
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

/// Refuses text that can be no part of a name.
pub(super) fn check_text(of: &str, text: &str) -> Result<()> {
    match text {
        "" => Ok(()),
        _ => check_name(of, text),
    }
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
