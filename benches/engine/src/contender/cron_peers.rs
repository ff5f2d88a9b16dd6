//! The cron schedulers from other crates. Neither has a concurrency limit to pay for.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};

use delay_timer::prelude::{DelayTimerBuilder, ScheduleIteratorTimeZone, TaskBuilder};
use tokio_cron_scheduler::{Job, JobScheduler};

use super::cron::{Action, CronContender};

pub struct TokioCron(JobScheduler);

impl CronContender for TokioCron {
    type Handle = ();

    async fn create(burst: usize) -> Self {
        // Its channels hold 200 messages by default, and it loses the runs that do not fit.
        let scheduler = JobScheduler::new_with_channel_size(burst.max(4096)).await;
        let mut scheduler = scheduler.expect("the scheduler is built");
        scheduler.init().await.expect("the scheduler is set up");
        Self(scheduler)
    }

    async fn add(&self, expression: &str, state: impl Send + Sync + 'static, action: impl Action) {
        let job = Job::new_async(expression, move |_, _| {
            let _kept = &state;
            Box::pin(async move { action() })
        });
        self.0
            .add(job.expect("the expression is valid"))
            .await
            .expect("the job is added");
    }

    async fn start(&self) {
        self.0.start().await.expect("the scheduler starts");
    }
}

pub struct DelayTimer {
    /// It owns a Tokio runtime, which may not be dropped inside another.
    timer: ManuallyDrop<delay_timer::prelude::DelayTimer>,
    next_id: AtomicU64,
}

impl CronContender for DelayTimer {
    type Handle = ();

    async fn create(_: usize) -> Self {
        let timer = DelayTimerBuilder::default()
            .tokio_runtime_by_default()
            .build();
        Self {
            timer: ManuallyDrop::new(timer),
            next_id: AtomicU64::new(0),
        }
    }

    async fn add(&self, expression: &str, state: impl Send + Sync + 'static, action: impl Action) {
        let task = TaskBuilder::default()
            .set_task_id(self.next_id.fetch_add(1, Ordering::Relaxed))
            .set_schedule_iterator_time_zone(ScheduleIteratorTimeZone::Utc)
            .set_frequency_repeated_by_cron_str(expression)
            .spawn_async_routine(move || {
                let _kept = &state;
                async move { action() }
            });
        self.timer
            .add_task(task.expect("the expression is valid"))
            .expect("the job is added");
    }
}
