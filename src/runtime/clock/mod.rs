//! The clocks, and sleeping on them.

#[cfg_attr(
    not(all(feature = "precise-timing", target_os = "linux")),
    path = "precise_fallback.rs"
)]
mod precise;
mod timer;
mod tokio_runtime;
mod wall;

pub use wall::WallClock;

pub(super) use precise::PreciseTimer;
pub(crate) use timer::Timer;
pub(crate) use tokio_runtime::TokioRuntime;
pub(super) use wall::{Reading, StepListener};
