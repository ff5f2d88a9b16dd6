//! The memory that a bulk write needs. It reads the process's peak, so it has a process to itself.

#![cfg(all(feature = "sqlite", target_os = "linux"))]

use std::time::Duration;

use tickwheel::Schedule;
use tickwheel::store::{Store, StoredJob};

const JOBS: usize = 100_000;

fn peak_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    words.nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

#[tokio::test]
async fn a_bulk_write_needs_under_a_kilobyte_for_each_job() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/jobs.db", folder.path().display());
    let store = Store::open(url).await.unwrap();
    let hour = Schedule::after(Duration::from_secs(3600));
    let job = |n| StoredJob::new(format!("job/{n}"), "work", hour.clone()).args(n);
    store.upsert_many((0..2000).map(job)).await.unwrap();

    let before = peak_bytes();
    store.upsert_many((0..JOBS).map(job)).await.unwrap();
    let each = (peak_bytes() - before) / JOBS;
    assert!(each < 1000, "{each} bytes for each job");
    assert_eq!(store.select().count().await.unwrap(), JOBS as u64);
}
