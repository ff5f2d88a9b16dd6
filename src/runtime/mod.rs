//! The engine: it keeps time, and runs what is due.
//!
//! It knows two things. A *task* is a future that runs once. An *alarm* belongs to something that
//! makes a new task each time the alarm comes up, such as a recurring job.
//!
//! ```text
//! any thread ──▶ shard ──driver──▶ dispatch ──runner──▶ poll
//!                (wheels)          (ready queue,  ▲       │ Pending
//!                  └─already due──▶ cells)        └─wake──┘
//! ```
//!
//! The modules, each of which depends only on those after it: `engine`, `driver`, `runner`,
//! `shard`, `alarm`, `group`, `shared`, `dispatch`, `lifo`, `current`, `task`, `clock`. `job`
//! plugs in through the traits `Alarm` and `Task`.
//!
//! # Locks
//!
//! A thread takes them only in this order: registry, job, shard, dispatch. After those come the
//! locks of the inbox, the wall clock and a group's counts, under which no further one is taken.
//! Under none of them is a user's future polled or dropped, or a user's waker woken.

mod alarm;
mod clock;
mod current;
mod dispatch;
mod driver;
mod engine;
mod error;
mod group;
mod lifo;
mod runner;
mod sequence;
mod shard;
mod shared;
mod task;

pub use clock::WallClock;
pub use error::JobError;

pub(crate) use alarm::{Alarm, FiredBy, SchedulerChange};
pub(crate) use clock::{Timer, TokioRuntime};
pub(crate) use current::{CellId, CurrentTask};
pub(crate) use dispatch::{GroupKind, GroupSnapshot};
pub(crate) use driver::Goal;
pub(crate) use engine::Engine;
pub(crate) use group::{GroupRef, Membership};
pub(crate) use shard::{AlarmId, Phase, RawAbortHandle, RawJoinHandle, Shard, StopMode};
pub(crate) use shared::{Settings, Shared};
pub(crate) use task::{BoxedTask, Task};
