//! Readings of this process's CPU time and memory.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A stopwatch for the user and system time of all threads.
#[derive(Debug)]
pub struct Cpu(Duration);

impl Cpu {
    pub fn start() -> Self {
        Self(cpu_time())
    }

    pub fn elapsed(&self) -> Duration {
        cpu_time() - self.0
    }

    /// Returns the nanoseconds so far, divided by `count`.
    pub fn per(&self, count: usize) -> f64 {
        self.elapsed().as_nanos() as f64 / count as f64
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .expect("CPU time is not negative")
}

/// A baseline against which to read the growth of memory.
#[derive(Debug)]
pub struct Memory {
    read: fn() -> Option<usize>,
    baseline: Option<usize>,
}

impl Memory {
    /// Follows the resident set, which includes the allocator's overhead and free lists.
    pub fn resident() -> Self {
        Self {
            read: resident_bytes,
            baseline: resident_bytes(),
        }
    }

    /// Follows the bytes that are allocated and not yet freed. Needs glibc.
    pub fn heap() -> Self {
        Self {
            read: heap_bytes,
            baseline: heap_bytes(),
        }
    }

    /// Returns the bytes gained since the baseline, or zero if memory shrank.
    pub fn growth(&self) -> Option<f64> {
        Some((self.read)()?.saturating_sub(self.baseline?) as f64)
    }

    /// Returns the growth divided by `count`.
    pub fn per(&self, count: usize) -> Option<f64> {
        Some(self.growth()? / count as f64)
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kibibytes: usize = line.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// Asks the allocator, because a counting wrapper would tax every timed allocation.
fn heap_bytes() -> Option<usize> {
    cfg_select! {
        all(target_os = "linux", target_env = "gnu") => {
            // SAFETY: `mallinfo2` takes no arguments and locks each arena while reading it.
            let info = unsafe { libc::mallinfo2() };
            Some(info.uordblks + info.hblkhd)
        }
        _ => { None }
    }
}
