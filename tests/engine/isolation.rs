//! Code of the user's that is not a job, and that panics or runs in odd places.

use std::cell::RefCell;
use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use futures::StreamExt;
use tickwheel::{JobHandle, Overlap, Schedule, Scheduler};
use tokio::time::Instant;
use tracing::span::{Attributes, Id, Record};

use crate::support::*;

/// Panics at every event, as one that prints to a closed pipe does.
struct BrokenLog;

impl tracing::Subscriber for BrokenLog {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {
        panic!("broken pipe");
    }
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
    fn try_close(&self, _: Id) -> bool {
        panic!("broken pipe");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_harms_neither_runners_nor_the_driver() {
    let _log = tracing::subscriber::set_default(BrokenLog);
    let scheduler = Scheduler::new(2);
    let skipping = scheduler
        .job(Schedule::every(secs(1)))
        .overlap(Overlap::Skip)
        .spawn(pending::<()>);
    assert!(
        scheduler
            .spawn(async { panic!("job") })
            .await
            .unwrap_err()
            .is_panic()
    );
    scheduler.spawn_after(ms(5500), async {}).await.unwrap();
    assert_eq!(skipping.status().skipped, 4);
    assert_eq!(scheduler.shutdown_timeout(secs(1)).await.aborted, 1);
}

#[tokio::test(start_paused = true)]
async fn a_waker_that_panics_harms_neither_runners_nor_the_driver() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("waker");
        }
    }
    let scheduler = Scheduler::new(1);
    let waker = Waker::from(Arc::new(Broken));
    let cx = &mut Context::from_waker(&waker);
    let (mut events, mut idle) = (scheduler.events(), Box::pin(scheduler.idle()));
    let mut job = scheduler.spawn(async {});
    assert!(Pin::new(&mut job).poll(cx).is_pending() && idle.as_mut().poll(cx).is_pending());
    assert!(events.poll_next_unpin(cx).is_pending());
    scheduler.spawn_after(secs(1), async {}).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_rule_whose_panic_panics_again_does_not_harm_the_driver() {
    let scheduler = Scheduler::new(1);
    let first = Instant::now() + secs(1);
    let rule = Schedule::from_fn(move |after| match after < first {
        true => Some(first),
        false => std::panic::panic_any(OnDrop(|| panic!("payload"))),
    });
    let job = scheduler
        .job(rule)
        .overlap(Overlap::Skip)
        .spawn(|| async {});
    scheduler.spawn_after(secs(2), async {}).await.unwrap();
    assert_eq!(job.status().failures, 1);
}

#[tokio::test]
async fn a_thread_local_destructor_can_schedule() {
    struct Flush(Scheduler, mpsc::Sender<JobHandle<u8>>);
    impl Drop for Flush {
        fn drop(&mut self) {
            self.1.send(self.0.spawn(async { 7 })).unwrap();
        }
    }
    thread_local!(static FLUSH: RefCell<Option<Flush>> = const { RefCell::new(None) });

    let (scheduler, (send, receive)) = (Scheduler::new(1), mpsc::channel());
    std::thread::spawn(move || {
        FLUSH.set(Some(Flush(scheduler.clone(), send)));
        // Tokio's own thread-local comes later, and so goes first.
        scheduler.spawn(async {});
    });
    assert_eq!(receive.recv().unwrap().await.unwrap(), 7);
}
