//! The engine: one driver, the runners and the clocks.
//!
//! It knows two things. A *task* is a future that runs once. An *alarm* is a callback that can be
//! set again and again, from which `job` builds recurring work.
//!
//! ```text
//! any thread ──▶ shard (wheels) ──driver──▶ dispatch (ready queue) ──▶ runners
//!                  └────────────── already due ──▶┘
//! ```
//!
//! # Locks
//!
//! A thread takes them only in this order: registry, job, dispatch, shard. The locks of the wall
//! clock and of the waiters are held with no other taken after them. Under none of these is a
//! user's future polled or dropped, or a user's waker woken.

mod alarms;
mod claim;
mod desk;
mod dispatch;
mod driver;
mod engine;
mod entry;
mod error;
mod events;
mod holdings;
mod host;
mod hub;
mod inside;
#[cfg_attr(
    not(all(feature = "precise-timing", target_os = "linux")),
    path = "precise_fallback.rs"
)]
mod precise;
mod ready;
mod runner;
mod running;
mod sequence;
mod shard;
mod signal;
mod stats;
mod supervisor;
mod task;
mod tasks;
mod timer;
mod timetable;
mod waiters;
mod wall_clock;

pub use error::JobError;
pub use events::{Event, Outcome};
pub use stats::Stats;
pub use wall_clock::WallClock;

pub(crate) use alarms::Answer;
pub(crate) use claim::{Claim, Remote};
pub(crate) use engine::{Engine, Settings};
pub(crate) use host::Host;
pub(crate) use hub::Hub;
pub(crate) use inside::Inside;
pub(crate) use shard::{Phase, Shard, TaskId};
pub(crate) use task::{Alarm, BoxedTask, Label, News, Task};
pub(crate) use tasks::Reach;
pub(crate) use timer::Timer;
pub(crate) use waiters::Goal;
