//! What users can see of their jobs: events, outcomes, counts, spans and logs.

mod events;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod outcome;
mod stats;
mod trace;

pub use events::Event;
pub use outcome::Outcome;
pub use stats::Stats;

pub(crate) use events::Observers;
pub(crate) use trace::{AttemptTrace, Label};
