//! Probes that the tests share.

use std::fmt::Debug;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
pub use tokio::time::{advance, sleep};
use tracing::subscriber::DefaultGuard;

pub const DAY: Duration = secs(86_400);
pub const YEAR: Duration = secs(365 * 86_400);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Records what happened and when, counted from its creation.
#[derive(Clone)]
pub struct Log<T = ()> {
    pub start: Instant,
    entries: Arc<Mutex<Vec<(Duration, T)>>>,
}

impl<T: Clone + Debug + Send + 'static> Log<T> {
    pub fn new() -> Self {
        Log {
            start: Instant::now(),
            entries: Arc::default(),
        }
    }

    pub fn push(&self, value: T) {
        self.entries
            .lock()
            .unwrap()
            .push((self.start.elapsed(), value));
    }

    /// A job that records `value` when it starts.
    pub fn job(&self, value: T) -> impl Future<Output = ()> + Send + use<T> {
        self.slow_job(value, Duration::ZERO)
    }

    /// A job that records `value` when it starts, and then takes `length`.
    pub fn slow_job(&self, value: T, length: Duration) -> impl Future<Output = ()> + Send + use<T> {
        let log = self.clone();
        async move {
            log.push(value);
            if !length.is_zero() {
                sleep(length).await;
            }
        }
    }

    pub fn values(&self) -> Vec<T> {
        self.entries
            .lock()
            .unwrap()
            .iter()
            .map(|(_, value)| value.clone())
            .collect()
    }

    pub fn times(&self) -> Vec<Duration> {
        self.entries
            .lock()
            .unwrap()
            .iter()
            .map(|&(time, _)| time)
            .collect()
    }

    /// The times, which must be whole seconds.
    pub fn seconds(&self) -> Vec<u64> {
        let times = self.times();
        assert!(
            times.iter().all(|time| time.subsec_nanos() == 0),
            "{times:?}"
        );
        times.iter().map(Duration::as_secs).collect()
    }

    pub fn entries(&self) -> Vec<(u64, T)> {
        self.seconds().into_iter().zip(self.values()).collect()
    }

    /// Sleeps until half a second past `second`, so that all that is due at it has happened.
    pub async fn past(&self, second: u64) {
        tokio::time::sleep_until(self.start + secs(second) + ms(500)).await;
    }

    pub async fn until(&self, second: u64) {
        tokio::time::sleep_until(self.start + secs(second)).await;
    }
}

impl Log {
    /// A closure for a recurring job whose runs record their start and take `seconds`.
    pub fn runs(
        &self,
        seconds: u64,
    ) -> impl FnMut() -> futures::future::BoxFuture<'static, ()> + use<> {
        let log = self.clone();
        move || Box::pin(log.slow_job((), secs(seconds)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Returns the new count.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn sub(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// A value that adds one when it is dropped.
    pub fn on_drop(&self) -> OnDrop<impl FnMut() + Send + Sync + use<>> {
        let counter = self.clone();
        OnDrop(move || _ = counter.add())
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `future`, and keeps `value` until the result is dropped, polled or not.
pub async fn holding<F: Future>(value: impl Sized, future: F) -> F::Output {
    let _value = value;
    future.await
}

/// What `tracing` has printed on this thread.
#[derive(Clone, Default)]
pub struct Printed(Arc<Mutex<Vec<u8>>>);

impl Printed {
    pub fn capture() -> (Printed, DefaultGuard) {
        // With a single subscriber, `tracing` lets other tests' threads switch call sites off.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing_subscriber::fmt().with_writer(io::sink).into());

        let printed = Printed::default();
        let writer = printed.clone();
        let subscriber = tracing_subscriber::fmt()
            .without_time()
            .with_writer(move || writer.clone());
        (
            printed,
            tracing::subscriber::set_default(subscriber.finish()),
        )
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }

    #[track_caller]
    pub fn assert_has(&self, part: &str) {
        assert!(
            self.text().contains(part),
            "no {part:?} in:\n{}",
            self.text()
        );
    }
}

impl io::Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn alive_tasks() -> usize {
    tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks()
}

/// Lets every task that can run do so, without moving paused time.
pub async fn settle() {
    for _ in 0..20 {
        tokio::task::yield_now().await;
    }
}

/// Whether any Tokio timer is set, on a paused runtime: if so, time leaps to it.
pub async fn time_leaps() -> bool {
    settle().await;
    let before = Instant::now();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        std::thread::sleep(ms(30));
        sender.send(())
    });
    receiver.await.unwrap();
    Instant::now() != before
}

/// Fails a test on real time that would otherwise hang.
pub async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(secs(30), future)
        .await
        .expect("it hangs")
}
