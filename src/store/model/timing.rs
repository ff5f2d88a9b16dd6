//! A schedule and its options, to and from the text in a row.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::schedule::{Jitter, Kind, Policy};
use crate::store::micros::Micros;
use crate::time::{Clock, Deadline};
use crate::{Missed, Retry, Schedule};

/// When a job runs. Errors here are sentences for the user.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub(crate) schedule: Schedule,
    pub(crate) policy: Policy,
}

/// The `options` column. An option from a later release is an error, not something to ignore.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    times: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jitter: Option<Length>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missed: Option<MissedOption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Length>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<RetryOption>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MissedOption {
    RunAll,
    SkipAfter(Length),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RetryOption {
    attempts: u32,
    delay: Length,
    exponential: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_delay: Option<Length>,
}

/// A duration in whole microseconds, written as in `1h 30m`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Length(Duration);

impl From<Length> for String {
    fn from(Length(length): Length) -> String {
        let micros = whole_micros(length).as_micros() as i64;
        format!("{:#}", SignedDuration::from_micros(micros))
    }
}

impl TryFrom<String> for Length {
    type Error = String;

    fn try_from(text: String) -> Result<Length, String> {
        let length = text.parse::<SignedDuration>().and_then(Duration::try_from);
        length.map(Length).map_err(|error| error.to_string())
    }
}

impl Timing {
    /// Reads the `schedule` and `options` columns. `seed` fixes the jitter of each slot.
    pub(crate) fn read(schedule: &str, options: &str, seed: i64) -> Result<Timing, String> {
        let schedule =
            read_schedule(schedule).map_err(|why| format!("its schedule cannot be read: {why}"))?;
        let options: Options = serde_json::from_str(options)
            .map_err(|why| format!("its options cannot be read: {why}"))?;
        let seed = seed as u64;
        let policy = Policy {
            times: options.times,
            start_at: options.start_at.map(Deadline::from),
            until: options.until.map(Deadline::from),
            jitter: options.jitter.map(|Length(max)| Jitter { max, seed }),
            missed: match options.missed {
                None => Missed::RunOnce,
                Some(MissedOption::RunAll) => Missed::RunAll,
                Some(MissedOption::SkipAfter(grace)) => Missed::SkipAfter(grace.0),
            },
            timeout: options.timeout.map(|timeout| timeout.0),
            retry: options.retry.map(|retry| Retry {
                first_delay: retry.delay.0,
                max_delay: retry.max_delay.map_or(Duration::MAX, |max| max.0),
                attempts: retry.attempts,
                exponential: retry.exponential,
            }),
            ..Policy::DEFAULT
        };
        Ok(Timing { schedule, policy })
    }

    /// Whether it is read from a cron expression that may have named no zone.
    pub(crate) fn has_default_zone(&self) -> bool {
        self.schedule.is_cron()
            && self
                .schedule
                .time_zone()
                .is_none_or(|zone| zone.iana_name() == Some("UTC"))
    }

    /// The schedule's text, with times in whole microseconds and with its zone spelled out, so
    /// that all workers agree.
    pub(crate) fn write_schedule(&self) -> Result<String, String> {
        let schedule = match self.schedule.0 {
            Kind::Every(period) => Schedule::every(whole_micros(period)),
            Kind::FixedDelay(delay) => Schedule::fixed_delay(whole_micros(delay)),
            Kind::After(delay) => Schedule::after(whole_micros(delay)),
            Kind::Once(time, clock) => Schedule::once(write_time(Deadline { time, clock })?),
            Kind::Rule(_) => {
                return Err("a custom rule is code, which a database cannot hold; \
                            use a cron expression, an interval or a single time"
                    .into());
            }
            Kind::Cron(..) | Kind::Dated(..) => self.schedule.with_portable_zone().ok_or(
                "its time zone has no IANA name for other machines to look up; \
                 use one such as `Europe/Berlin` or `Etc/GMT-2`",
            )?,
        };
        Ok(schedule.to_string())
    }

    pub(crate) fn write_options(&self) -> Result<String, String> {
        let policy = &self.policy;
        let options = Options {
            times: policy.times,
            start_at: policy.start_at.map(write_time).transpose()?,
            until: policy.until.map(write_time).transpose()?,
            jitter: policy.jitter.map(|jitter| Length(jitter.max)),
            missed: match policy.missed {
                Missed::RunOnce => None,
                Missed::RunAll => Some(MissedOption::RunAll),
                Missed::SkipAfter(grace) => Some(MissedOption::SkipAfter(Length(grace))),
            },
            timeout: policy.timeout.map(Length),
            retry: policy.retry.map(|retry| RetryOption {
                attempts: retry.attempts,
                delay: Length(retry.first_delay),
                exponential: retry.exponential,
                max_delay: (retry.max_delay != Duration::MAX).then_some(Length(retry.max_delay)),
            }),
        };
        serde_json::to_string(&options).map_err(|error| error.to_string())
    }
}

/// Whether a schedule's text is a delay, which counts from the write.
pub(crate) fn is_delay(text: &str) -> bool {
    text.starts_with("after ")
}

/// The `schedule` column for a delay that is written at `now`: `after 5m` becomes `once` and a
/// time.
pub(crate) fn resolve_schedule(text: &str, now: Micros) -> Result<String, String> {
    let timing = Timing {
        schedule: read_schedule(text)?.resolve(Deadline::wall(now.time())),
        policy: Policy::DEFAULT,
    };
    timing.write_schedule()
}

/// What the `schedule` column of schema 1 must become, if it must change.
pub(crate) fn upgrade_schedule(text: &str) -> Option<String> {
    let (keyword, rest) = text.trim().split_once(' ')?;
    if matches!(keyword, "every" | "delay") {
        // `24h` is now written `1d`, and declaring a job again must find its row unchanged.
        let respelled = read_schedule(text).ok()?.to_string();
        return (respelled != text).then_some(respelled);
    }
    let marked = format!("{keyword}-v1 {rest}");
    // A zone that this machine lacks must not hide the expression behind it.
    let without_zone = |text: &str| {
        let words = text.split(' ').filter(|word| !word.contains('='));
        read_schedule(&Vec::from_iter(words).join(" "))
    };
    let old = without_zone(&marked).ok()?;
    let is_unchanged = without_zone(text).is_ok_and(|new| new.is_same(&old));
    (!is_unchanged).then_some(marked)
}

fn read_schedule(text: &str) -> Result<Schedule, String> {
    text.parse::<Schedule>().map_err(|error| error.to_string())
}

/// Rounds up, to at most what a database's integer holds.
fn whole_micros(length: Duration) -> Duration {
    let micros = length.as_nanos().div_ceil(1000).min(i64::MAX as u128);
    Duration::from_micros(micros as u64)
}

fn write_time(when: Deadline) -> Result<Timestamp, String> {
    match when.clock {
        Clock::Wall => Ok(Micros::nearest(when.time).timestamp()),
        Clock::Steady => Err("an `Instant` means nothing to another process; \
                              use a `SystemTime`, a `Timestamp` or a `ZonedDateTime`"
            .into()),
    }
}
