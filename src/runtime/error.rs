//! Why a job gave no result.

use std::any::Any;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::unwind::{self, Panic};

/// Why a job gave no result: it was cancelled, or it panicked.
pub struct JobError(Repr);

enum Repr {
    Cancelled,
    Shutdown,
    /// The mutex is never contended. It makes the payload `Sync`.
    Panic(Box<Mutex<Panic>>),
}

impl JobError {
    pub(super) const CANCELLED: JobError = JobError(Repr::Cancelled);
    pub(super) const SHUTDOWN: JobError = JobError(Repr::Shutdown);

    pub(super) fn panic(panic: Panic) -> JobError {
        JobError(Repr::Panic(Box::new(Mutex::new(panic))))
    }

    /// Whether the job was aborted or cancelled, through a handle or by a shutdown.
    pub fn is_cancelled(&self) -> bool {
        !self.is_panic()
    }

    /// Whether the job was cancelled because the scheduler or its runtime shut down.
    pub fn is_shutdown(&self) -> bool {
        matches!(self.0, Repr::Shutdown)
    }

    /// Whether the job or its destructor panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Repr::Panic(_))
    }

    /// Returns the panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    ///
    /// If the job did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.try_into_panic()
            .expect("the job did not panic; check `is_panic` first")
    }

    /// Returns the panic's payload.
    ///
    /// # Errors
    ///
    /// Gives `self` back if the job did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JobError> {
        match self.0 {
            Repr::Panic(panic) => Ok(panic.into_inner().unwrap_or_else(PoisonError::into_inner)),
            _ => Err(self),
        }
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Cancelled => f.write_str("job was cancelled"),
            Repr::Shutdown => f.write_str("job was cancelled by shutdown"),
            Repr::Panic(panic) => {
                let panic = panic.lock().unwrap_or_else(PoisonError::into_inner);
                write!(f, "job panicked with message {:?}", unwind::message(&panic))
            }
        }
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JobError({self})")
    }
}

impl std::error::Error for JobError {}
