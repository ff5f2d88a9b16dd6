//! The store's calls that only read: one job, a selection of jobs, or a summary of all.

mod activity;
mod queues;
mod search;
mod selection;
mod status;
mod summary;

pub use activity::{Activity, Upcoming};
pub(super) use search::{Only, Search};
pub(super) use selection::LONG_LIMIT;
pub use selection::{Listing, Selection};
pub use status::{RunRecord, StoredStatus};
pub use summary::{Backlog, StoredGroup, Summary, WorkerStatus};
