//! Workloads about job control, which no peer has. Each is compared with tickwheel without it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use harness::{Cpu, Outcome, Params, Sample};
use tickwheel::{Retry, Schedule, Scheduler};

use super::firing::Probes;
use super::recurring::Load;
use super::{HOUR, MINUTE, scatter};
use crate::contender::{Contender, LIMIT, Wheel};
use crate::job::{self, Job, Quick};
use crate::runtime::{Flavour, pace, settle};

/// The standard recurring load, with a name, a timeout and retries on each job.
pub fn with_policies<J: Job>(params: Params) -> Outcome {
    let load = Load::STANDARD;
    load.flavour.run(async move {
        let scheduler = Wheel::new(load.limit).0;
        let names: Vec<_> = (0..params.size(load.jobs)).map(name).collect();
        let add = |index: usize| {
            scheduler
                .job(Schedule::every(load.period_of(index)))
                .name(names[index].as_str())
                .timeout(MINUTE)
                .retry(Retry::exponential(Duration::from_millis(100)).attempts(3))
                .spawn(|| J::make().map(Ok::<(), std::io::Error>))
        };
        Ok(load.measure(params, add).await)
    })
}

/// The standard recurring load, with a task that reads every event.
///
/// Also yields `events` per run, since a listener that lost most of them would look cheap.
pub fn with_listener(params: Params) -> Outcome {
    let load = Load::STANDARD;
    load.flavour.run(async move {
        let scheduler = Wheel::new(load.limit).0;
        let received = Arc::new(AtomicUsize::new(0));
        tokio::spawn(listen(scheduler.clone(), Arc::clone(&received)));
        settle().await;

        let add = |index| scheduler.spawn_every(load.period_of(index), Quick::make);
        let sample = load.measure(params, add).await;
        let received = received.load(Relaxed);
        assert!(received > 0, "the listener receives events");
        Ok(sample.and("events", received as f64 / job::finished() as f64))
    })
}

async fn listen(scheduler: Scheduler, received: Arc<AtomicUsize>) {
    let mut events = pin!(scheduler.events());
    while events.next().await.is_some() {
        received.fetch_add(1, Relaxed);
    }
}

/// Yields the CPU per call of `get`, `replace` and `remove`, among `names` named jobs.
pub fn by_name(params: Params, names: usize) -> Outcome {
    /// A prime, so that a batch's names are distinct and far apart.
    const STRIDE: usize = 7919;

    Flavour::MultiThread.run(async move {
        let names = params.size(names);
        let scheduler = Wheel::new(LIMIT).0;
        add_named(&scheduler, names).await;

        // Removed names are put back after each batch, so that their number stays about the same.
        let batch_size = (names / 4).min(250);
        let batches = params.size(200_000) / batch_size;
        let mut indices = (0..).map(|step| step * STRIDE % names);
        let mut batch = || -> Vec<_> {
            indices
                .by_ref()
                .take(batch_size)
                .map(|index| (index, name(index)))
                .collect()
        };
        let [mut get, mut replace, mut remove] = [0.0; 3];
        for _ in 0..batches {
            get += time(&batch(), |_, name| assert!(scheduler.get(name).is_some()));
            replace += time(&batch(), |index, name| spawn_named(&scheduler, index, name));
            let removed = batch();
            remove += time(&removed, |_, name| assert!(scheduler.remove(name)));
            removed
                .iter()
                .for_each(|(index, name)| spawn_named(&scheduler, *index, name));
            tokio::task::yield_now().await;
        }

        settle().await;
        assert_eq!(scheduler.jobs().len(), names, "jobs that are listed");
        let mean = |sum: f64| sum / batches as f64;
        Ok(Sample::of("get", mean(get))
            .and("replace", mean(replace))
            .and("remove", mean(remove)))
    })
}

fn time(batch: &[(usize, String)], call: impl Fn(usize, &str)) -> f64 {
    let cpu = Cpu::start();
    batch.iter().for_each(|(index, name)| call(*index, name));
    cpu.per(batch.len())
}

/// Yields the lateness of 1,000 jobs a second beside `names` waiting jobs.
///
/// If `list` is set, a thread lists them all in a loop, and `listing` is the time for one pass.
pub fn beside_listing(params: Params, names: usize, list: bool) -> Outcome {
    Flavour::MultiThread.run(async move {
        let names = params.size(names);
        let wheel = Wheel::new(LIMIT);
        add_named(&wheel.0, names).await;
        let probes =
            Probes::schedule(params, 1_000, |due, probe| drop(wheel.spawn_at(due, probe))).await?;

        let stop = Arc::new(AtomicBool::new(false));
        let lister = list.then(|| {
            let (scheduler, stop) = (wheel.0.clone(), Arc::clone(&stop));
            tokio::task::spawn_blocking(move || list_until(&scheduler, names, &stop))
        });
        probes.wait().await;
        stop.store(true, Relaxed);
        let listing = match lister {
            Some(lister) => Some(lister.await.expect("every listing is complete")),
            None => None,
        };
        Ok(probes.finish().await?.and("listing", listing))
    })
}

fn list_until(scheduler: &Scheduler, names: usize, stop: &AtomicBool) -> f64 {
    let began = std::time::Instant::now();
    let mut passes = 0;
    while !stop.load(Relaxed) {
        assert_eq!(scheduler.jobs().len(), names, "jobs that are listed");
        passes += 1;
    }
    began.elapsed().as_nanos() as f64 / f64::from(passes)
}

async fn add_named(scheduler: &Scheduler, names: usize) {
    for index in 0..names {
        spawn_named(scheduler, index, &name(index));
        pace(index).await;
    }
    settle().await;
}

fn spawn_named(scheduler: &Scheduler, index: usize, name: &str) {
    let schedule = Schedule::every(HOUR + scatter(index, HOUR));
    drop(scheduler.job(schedule).name(name).spawn(Quick::make));
}

fn name(index: usize) -> String {
    format!("job-{index:08}")
}
