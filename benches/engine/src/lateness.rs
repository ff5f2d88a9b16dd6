//! A record of how late jobs started.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use harness::{Sample, quantile};

/// Takes no lock and allocates nothing while jobs run. Read it only once they have ended.
pub struct Lateness {
    nanos: Box<[AtomicU64]>,
    next: AtomicUsize,
}

impl Lateness {
    /// Leaked, so that jobs share it without a reference count.
    pub fn leak(capacity: usize) -> &'static Self {
        // Not zero, so that the pages are faulted in now and not under a job.
        let nanos = (0..capacity).map(|_| AtomicU64::new(u64::MAX)).collect();
        Box::leak(Box::new(Self {
            nanos,
            next: AtomicUsize::new(0),
        }))
    }

    pub fn record(&self, late: Duration) {
        if let Some(slot) = self.nanos.get(self.next.fetch_add(1, Relaxed)) {
            slot.store(late.as_nanos() as u64, Relaxed);
        }
    }

    pub fn count(&self) -> usize {
        self.next.load(Relaxed)
    }

    /// Returns the metrics `p50`, `p99` and `max`.
    pub fn summary(&self) -> Sample {
        let recorded = self.nanos.iter().map(|slot| slot.load(Relaxed));
        let mut nanos: Vec<_> = recorded
            .filter(|&n| n != u64::MAX)
            .map(|n| n as f64)
            .collect();
        Sample::of("p50", quantile(&mut nanos, 0.5))
            .and("p99", quantile(&mut nanos, 0.99))
            .and("max", quantile(&mut nanos, 1.0))
    }
}
