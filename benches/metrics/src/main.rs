//! The CPU time of a recurring run that sleeps 1 ms. Compare a build with `--features metrics`,
//! which installs the Prometheus recorder and scrapes it each second, with one without.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use harness::Cpu;
use tickwheel::Scheduler;
use tokio::time::sleep;

const JOBS: u64 = 70_000;
const SECOND: Duration = Duration::from_secs(1);

static RUNS: AtomicUsize = AtomicUsize::new(0);

#[cfg(feature = "metrics")]
fn export() {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0])
        .and_then(|builder| builder.install_recorder())
        .expect("it is the first recorder");
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(SECOND);
            std::hint::black_box(metrics.render());
        }
    });
}

#[tokio::main]
async fn main() {
    #[cfg(feature = "metrics")]
    export();
    let scheduler = Scheduler::new(2048);
    for job in 0..JOBS {
        // Periods from 250 to 500 ms, in no order.
        let period = Duration::from_micros(250_000 + job * 154_459 % 250_000);
        scheduler.spawn_every(period, || async {
            sleep(Duration::from_millis(1)).await;
            RUNS.fetch_add(1, Relaxed);
        });
    }
    sleep(SECOND + SECOND / 2).await;
    let (cpu, before) = (Cpu::start(), RUNS.load(Relaxed));
    sleep(2 * SECOND).await;
    println!(
        "{:.0} ns for each run",
        cpu.per(RUNS.load(Relaxed) - before)
    );
}
