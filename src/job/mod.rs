//! Jobs that make attempts, built on the engine's alarms.
//!
//! A recurring job sets its alarm for its next attempt, whether that is a new run or a retry. Its
//! `Plan` makes every decision, and the code here carries them out. An attempt for a caller that
//! decides for itself, as a store's worker does, starts and ends in the same way.

mod attempt;
mod context;
mod control;
mod edits;
mod lifecycle;
mod output;
mod owned;
mod registry;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod reservation;
mod runs;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod single;
mod state;
mod status;
mod work;

pub use context::{Run, RunBuilder};
pub use output::JobOutput;
pub use owned::StateMut;
pub use status::{State, Status};

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use output::AttemptResult;
pub(crate) use output::blocking;
pub(crate) use registry::Registry;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use reservation::Reservation;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use single::{AttemptHandle, AttemptInfo};
pub(crate) use state::{Job, Name};
pub(crate) use work::Work;
