//! Recurring jobs, built from the engine's alarms and tasks.
//!
//! A job is an alarm for its next slot, and a task for each attempt at a run. Its `Plan` makes
//! every decision; the code here carries them out.

mod attempt;
mod control;
mod flights;
mod identity;
mod output;
mod record;
mod registry;
mod run;
mod runs;
mod status;
mod update;

pub use output::JobOutput;
pub use run::Run;
pub use status::{State, Status};

pub(crate) use attempt::Work;
pub(crate) use identity::Identity;
pub(crate) use output::{AttemptResult, blocking};
pub(crate) use record::{Job, Name};
pub(crate) use registry::Registry;
