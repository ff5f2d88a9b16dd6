//! The options that `JobBuilder` and `StoredJob` share.

/// Writes the builder methods, given the path from `self` to the `Policy`.
///
/// A trait would do, but users would have to import it.
macro_rules! job_options {
    ($($policy:ident).+) => {
        /// Ends the job once this many runs have started, extra runs included. Retries and skipped
        /// slots do not count. With 0 the job ends at once.
        ///
        /// A stored job counts from the last change of its schedule.
        pub fn times(mut self, runs: u64) -> Self {
            self.$($policy).+.times = Some(runs);
            self
        }

        /// Allows no slot before `when`. For an interval, `when` is the first slot.
        ///
        /// If a new job's first slot lies in the past, the [missed](Self::missed) policy applies
        /// to the slots since. An edit of a job adds no slot in the past.
        pub fn start_at(mut self, when: impl Into<$crate::Deadline>) -> Self {
            self.$($policy).+.start_at = Some(when.into());
            self
        }

        /// Allows no slot after `when`, jitter included. A job that is made after that time never
        /// runs, and one that is left with no slot ends at once.
        pub fn until(mut self, when: impl Into<$crate::Deadline>) -> Self {
            self.$($policy).+.until = Some(when.into());
            self
        }

        /// Delays each slot by a random time below `max`, and below the gap to the next slot.
        pub fn jitter(mut self, max: std::time::Duration) -> Self {
            self.$($policy).+.jitter = Some($crate::schedule::Jitter::random(max));
            self
        }

        /// Sets what happens to slots that passed while the job could not start. The default is
        /// [`Missed::RunOnce`](crate::Missed::RunOnce).
        pub fn missed(mut self, missed: $crate::Missed) -> Self {
            self.$($policy).+.missed = missed;
            self
        }

        /// Drops an attempt that is still running this long after its start, and counts it as
        /// failed.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.$($policy).+.timeout = Some(timeout);
            self
        }

        /// Tries a run again after a panic, a timeout, or an `Err` that is not
        /// [`Permanent`](crate::Permanent).
        ///
        /// A stored job's wait survives a restart, and any worker may make the next attempt.
        pub fn retry(mut self, retry: $crate::Retry) -> Self {
            self.$($policy).+.retry = Some(retry);
            self
        }
    };
}

pub(crate) use job_options;
