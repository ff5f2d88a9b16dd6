//! Reading, locking and writing whole jobs.
//!
//! A job is a row of the table `definitions` and a row of the table `queue`. A one-shot that has
//! succeeded may have lost the second: see `Job::is_summed_up_by`.
//!
//! # Locks
//!
//! To change a job, lock its definition, read it, lock its row in the queue, and write.
//!
//! * The lock on the definition keeps other edits out. A worker needs it neither for a claim nor
//!   for its first try at writing a result. So an edit that turns out to change nothing has held up
//!   no worker. A worker that does need it, as for a job that was edited, comes back later if it is
//!   taken.
//! * The lock on the row in the queue keeps workers out. They pass over such a row, and never wait.
//!
//! Each is taken in a statement of its own. On PostgreSQL, a statement that has waited for one row
//! still sees all others as they were before the wait.

mod read;
mod write;

pub(super) use read::{Stored, load_args, read_by_key, read_by_name, read_limits, try_lock};
pub(super) use write::{Change, save};
