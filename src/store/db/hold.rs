//! Talking to a database from a test on paused time.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

/// After this much real time the clock moves on, since a timer may be what the call waits for.
const LONGEST: Duration = Duration::from_secs(15);

/// Keeps paused time from leaping. Tokio takes a wait for the database for idleness, and would
/// fire every timeout and end every lease before the answer came.
pub(super) struct Hold {
    _release: mpsc::Sender<()>,
}

impl Hold {
    /// `None` on real time.
    pub(super) fn if_paused() -> Option<Hold> {
        let (before, now) = (Instant::now(), tokio::time::Instant::now().into_std());
        if (before..=Instant::now()).contains(&now) {
            return None;
        }
        let (_release, released) = mpsc::channel();
        // Tokio does not advance its clock while a blocking task runs.
        let runtime = Handle::try_current().ok()?;
        runtime.spawn_blocking(move || released.recv_timeout(LONGEST));
        Some(Hold { _release })
    }
}
