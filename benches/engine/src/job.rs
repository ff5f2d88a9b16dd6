//! The jobs that every contender runs, and the counts that show what became of them.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Bytes that an ordinary job captures: about an id and a pointer.
pub const SMALL: usize = 16;
pub const LARGE: usize = 2048;

/// Returns a job that captures `BYTES` bytes and finishes in its first poll.
pub fn sized<const BYTES: usize>() -> impl Future<Output = ()> + Send + 'static {
    let token = Token::new();
    let payload = [1u8; BYTES];
    async move {
        black_box(&payload);
        token.finish();
    }
}

/// A kind of job. It is a type so that one kind's future does not pay for another's size.
pub trait Job: 'static {
    fn make() -> impl Future<Output = ()> + Send + 'static;
}

/// Finishes in its first poll.
pub struct Quick;

impl Job for Quick {
    fn make() -> impl Future<Output = ()> + Send + 'static {
        sized::<SMALL>()
    }
}

/// Sleeps 1 ms, as a stand-in for I/O.
pub struct Sleepy;

impl Job for Sleepy {
    fn make() -> impl Future<Output = ()> + Send + 'static {
        let token = Token::new();
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            token.finish();
        }
    }
}

/// Counts as one live job until it is dropped. It takes no space.
pub struct Token(());

impl Token {
    pub fn new() -> Self {
        bump(|counts| &counts.made);
        Self(())
    }

    pub fn finish(self) {
        bump(|counts| &counts.finished);
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        bump(|counts| &counts.dropped);
    }
}

/// Returns how many jobs have run to their end.
pub fn finished() -> usize {
    total(|counts| &counts.finished)
}

/// Returns how many jobs exist. Exact only while none is being made or dropped.
pub fn live() -> usize {
    let dropped = total(|counts| &counts.dropped);
    total(|counts| &counts.made).saturating_sub(dropped)
}

#[track_caller]
pub fn assert_counts(expected_finished: usize, expected_live: usize) {
    assert_eq!(finished(), expected_finished, "jobs that finished");
    assert_eq!(live(), expected_live, "jobs that still exist");
}

/// One thread's counts. A shared cache line would cost as much as some of the calls measured.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    made: AtomicUsize,
    finished: AtomicUsize,
    dropped: AtomicUsize,
}

static THREADS: Mutex<Vec<&'static Counts>> = Mutex::new(Vec::new());

thread_local! {
    static LOCAL: &'static Counts = {
        let counts = Box::leak(Box::default());
        THREADS.lock().unwrap().push(counts);
        counts
    };
}

fn bump(field: impl Fn(&Counts) -> &AtomicUsize) {
    let counter = field(LOCAL.with(|counts| *counts));
    // Only this thread writes. Release, so that who sees the count also sees the job's effects.
    counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::Release);
}

fn total(field: impl Fn(&Counts) -> &AtomicUsize) -> usize {
    let threads = THREADS.lock().unwrap();
    threads
        .iter()
        .map(|counts| field(counts).load(Ordering::Acquire))
        .sum()
}
