//! The errors with which a job says what should follow its attempt.
//!
//! They are found by walking an error's sources. Wrappers such as `anyhow::Error`, `io::Error` and
//! `#[error(transparent)]` hide the error that they hold from that walk, but pass on its source.
//! So each of the two has a private source, the `Signal`, and the walk looks for that.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use super::Readable;

type BoxError = Box<dyn Error + Send + Sync>;

/// An error that no retry can mend. The run has failed, whatever attempts it has left.
///
/// It is recognized behind `?`, `anyhow`'s context, and any error of yours that gives it as its
/// [`source`](Error::source). It displays as the error that it holds.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tickwheel::{Permanent, Retry, Schedule, Scheduler};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// # let scheduler = Scheduler::new(16);
/// let charge = scheduler
///     .job(Schedule::once(SystemTime::UNIX_EPOCH))
///     .retry(Retry::fixed(Duration::from_secs(60)))
///     .spawn(|| async { Err::<(), _>(Permanent::new("the card was stolen")) });
///
/// scheduler.idle().await;
/// assert!(charge.is_finished());
/// assert_eq!(charge.status().failures, 1);
/// # }
/// ```
pub struct Permanent(Signal);

impl Permanent {
    /// Marks an error, or a string, as permanent.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Permanent {
        Permanent(Signal::Permanent(error.into()))
    }
}

/// "Not now": an error that puts a run off, and is no failure.
///
/// The same attempt is made again after the delay, with the same slot, number and idempotency key.
/// That needs no [`Retry`](crate::Retry) and uses none of its attempts. Meanwhile the run holds no
/// permit or lease. It is recognized wherever a [`Permanent`] is.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Snooze;
///
/// # async fn post() -> std::io::Result<u16> { Ok(200) }
/// async fn notify() -> anyhow::Result<()> {
///     if post().await? == 429 {
///         return Err(Snooze::new(Duration::from_secs(30)).into());
///     }
///     Ok(())
/// }
/// ```
pub struct Snooze(Signal);

impl Snooze {
    /// Puts the run off by `delay`. Less than 10 ms counts as 10 ms.
    pub const fn new(delay: Duration) -> Snooze {
        Snooze(Signal::Snooze(delay))
    }
}

#[derive(Debug)]
pub(crate) enum Signal {
    Permanent(BoxError),
    Snooze(Duration),
}

impl Signal {
    /// The outermost signal in `error`.
    pub(crate) fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Signal> {
        sources(error).find_map(|source| source.downcast_ref())
    }

    /// Shows what the user's error holds.
    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Signal::Permanent(error) => fmt::Display::fmt(error, f),
            Signal::Snooze(delay) => write!(f, "snoozed for {}", Readable(*delay)),
        }
    }
}

/// The sources of `error`, from the outside in.
pub(crate) fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    /// A chain of sources can be a cycle.
    const MAX_SOURCES: usize = 1024;

    std::iter::successors(error.source(), |&error| error.source()).take(MAX_SOURCES)
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Signal::Permanent(_) => "not to be retried",
            Signal::Snooze(_) => "to be run again",
        })
    }
}

impl Error for Signal {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Signal::Permanent(error) => Some(&**error),
            Signal::Snooze(_) => None,
        }
    }
}

macro_rules! impl_error {
    ($($error:ty),*) => {$(
        impl fmt::Debug for $error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl fmt::Display for $error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.show(f)
            }
        }

        impl Error for $error {
            fn source(&self) -> Option<&(dyn Error + 'static)> {
                Some(&self.0)
            }
        }
    )*};
}

impl_error!(Permanent, Snooze);
