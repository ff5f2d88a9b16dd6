//! The calls that the cron workloads make.

use tickwheel::ScheduleHandle;

use super::{Contender, LIMIT, Wheel};

/// What a cron job does in each run.
pub trait Action: Fn() + Copy + Send + Sync + 'static {}

impl<F: Fn() + Copy + Send + Sync + 'static> Action for F {}

/// Runs async jobs on six-field cron expressions in UTC.
pub trait CronContender: Sized + Send + Sync + 'static {
    type Handle: Send;

    /// `burst` is the most runs that may be due at once.
    fn create(burst: usize) -> impl Future<Output = Self> + Send;

    /// Adds a job that keeps `state` for as long as it is scheduled.
    fn add(
        &self,
        expression: &str,
        state: impl Send + Sync + 'static,
        action: impl Action,
    ) -> impl Future<Output = Self::Handle> + Send;

    /// Called after the last `add`, for a contender that saves work by starting late.
    fn start(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl CronContender for Wheel {
    type Handle = ScheduleHandle;

    async fn create(_: usize) -> Self {
        Self::new(LIMIT)
    }

    async fn add(
        &self,
        expression: &str,
        state: impl Send + Sync + 'static,
        action: impl Action,
    ) -> ScheduleHandle {
        let job = move || {
            let _kept = &state;
            async move { action() }
        };
        self.0
            .spawn_cron(expression, job)
            .expect("the expression is valid")
    }
}
