//! tickwheel, with its default settings.

use std::time::{Duration, Instant, SystemTime};

use harness::{Memory, Params, Sample, quantile};
use tickwheel::store::{Store, StoredJob, Worker};
use tickwheel::{Schedule, Scheduler};
use tokio::sync::mpsc;

use crate::site::{self, Args, CONCURRENCY, Pool, Site};

fn once(name: String, when: SystemTime) -> StoredJob {
    StoredJob::new(name, "job", Schedule::once(when)).args(Args { customer: 0 })
}

fn table(site: &Site) -> &'static str {
    match site.pool {
        Pool::Sqlite(_) => "tickwheel_jobs",
        Pool::Postgres(_) => "tickwheel.jobs",
    }
}

/// Stores `count` one-shots. One is upserted and SQL copies it, which is far quicker.
async fn load(site: &Site, store: &Store, count: usize, when: SystemTime) {
    store.upsert(once("job/".into(), when)).await.unwrap();
    let table = table(site);
    let same = "handler, schedule, options, enabled, removed, runs_before, asked, attempts, \
                errors, crashes, runs, failures, skipped, entries";
    // What differs between real jobs differs here, since a column with one value is cheaper.
    let slot = match site.pool {
        Pool::Sqlite(_) => "due_at + n",
        Pool::Postgres(_) => "due_at + n * interval '1 microsecond'",
    };
    site.execute(&format!(
        "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count})
         INSERT INTO {table} (name, id, revision, due_at, next_slot, args, {same})
         SELECT name || (10000000 + n), id - n, revision - n, {slot}, {slot},
                '{{\"customer\":' || n || '}}', {same}
         FROM {table}, copies WHERE name = 'job/'"
    ))
    .await;
    store.remove("job/").await.unwrap();
    site.settle().await;
}

async fn start(store: &Store, limit: usize) -> Worker {
    let worker = store.worker(&Scheduler::new(limit));
    let worker = worker.handler("job", |args, _| async {
        site::work(args);
        Ok(())
    });
    worker.start().await.unwrap()
}

pub async fn drain(site: &Site, jobs: usize) -> Sample {
    let store = Store::open(&site.url).await.unwrap();
    load(site, &store, jobs, SystemTime::now()).await;
    let table = table(site);
    let unfinished = format!("SELECT count(*) FROM {table} WHERE enabled AND due_at IS NOT NULL");
    let worker = async {
        let _worker = start(&store, CONCURRENCY).await;
        std::future::pending::<()>().await;
    };
    let sample = site.time(jobs, &unfinished, worker).await;
    let recorded = format!("SELECT count(*) FROM {}", table.replace("jobs", "runs"));
    assert_eq!(site.count(&recorded).await, jobs, "each run is recorded");
    sample
}

pub async fn add(site: &Site, params: Params) -> Sample {
    let store = Store::open(&site.url).await.unwrap();
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    let add = async |n| {
        store
            .upsert(once(format!("job/{n}"), tomorrow))
            .await
            .unwrap()
    };
    site::time_each(params, add).await
}

pub async fn lateness(site: &Site, params: Params) -> Sample {
    let store = Store::open(&site.url).await.unwrap();
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let worker = store.worker(&Scheduler::new(CONCURRENCY));
    let worker = worker.handler("job", move |_: Args, run| {
        sender
            .send(run.slot().elapsed().expect("no run is early"))
            .unwrap();
        async { Ok(()) }
    });
    let _worker = worker.start().await.unwrap();
    let (first, jobs) = (SystemTime::now() + Duration::from_secs(1), params.size(200));
    for n in 0..jobs as u32 {
        let slot = first + Duration::from_micros(20_137) * n;
        store.upsert(once(format!("job/{n}"), slot)).await.unwrap();
    }
    let mut late = Vec::new();
    for _ in 0..jobs {
        late.push(receiver.recv().await.unwrap().as_nanos() as f64);
    }
    Sample::of("p50", quantile(&mut late, 0.5)).and("p99", quantile(&mut late, 0.99))
}

/// One job that is always due, so that each run takes a transaction, beside `future` others.
pub async fn beside(site: &Site, params: Params, future: usize) -> Sample {
    let store = Store::open(&site.url).await.unwrap();
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    load(site, &store, params.size(future), tomorrow).await;
    let runs = params.size(1000);
    let always = Schedule::every(Duration::from_micros(1));
    let job = StoredJob::new("always", "job", always).args(Args { customer: 0 });
    store.upsert(job.times(runs as u64)).await.unwrap();

    let (memory, began) = (Memory::heap(), Instant::now());
    let done = site::runs_reach(runs);
    let _worker = start(&store, CONCURRENCY).await;
    done.await;
    let claim = began.elapsed().as_nanos() as f64 / runs as f64;
    Sample::of("claim", claim).and("memory", memory.growth())
}
