//! Misuse panics at the caller's line, and names the mend. A binary of its own, because it takes
//! over the panic hook.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::time::Duration;

use tickwheel::{Limits, Schedule, Scheduler};
use tokio::runtime::Builder;

#[track_caller]
fn assert_panics<T>(mend: &str, misuse: impl FnOnce() -> T) {
    let (sender, receiver) = mpsc::channel();
    panic::set_hook(Box::new(move |info| sender.send(info.to_string()).unwrap()));
    let result = panic::catch_unwind(AssertUnwindSafe(misuse));
    drop(panic::take_hook());
    assert!(result.is_err(), "no panic");
    let text = receiver.recv().unwrap();
    assert!(text.contains(file!()) && text.contains(mend), "{text}");
}

#[test]
fn misuse_panics_here() {
    assert_panics("`Scheduler::builder().runtime(..)`", || Scheduler::new(1));

    let no_timers = Builder::new_current_thread().build().unwrap();
    let builder = Scheduler::builder().runtime(no_timers.handle().clone());
    assert_panics("enable_time", || builder.build());

    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let scheduler = Scheduler::new(1);
    assert_panics("use `usize::MAX` for no limit", || Scheduler::new(0));
    assert_panics("above zero", || {
        scheduler.spawn_every(Duration::ZERO, || async {})
    });
    assert_panics("above zero", || Schedule::fixed_delay(Duration::ZERO));
    assert_panics("pause the group", || Limits::new().concurrency(0));
    assert_panics("pause the group", || Limits::new().rate(0, Duration::MAX));
    assert_panics("pause the group", || Limits::new().rate(1, Duration::ZERO));
    #[cfg(all(feature = "precise-timing", target_os = "linux"))]
    assert_panics("enable_io", || {
        Scheduler::builder().precise_timing().build()
    });

    let job = scheduler.spawn(async {});
    job.abort();
    let error = runtime.block_on(job).unwrap_err();
    assert_panics("check `is_panic`", || error.into_panic());
}
