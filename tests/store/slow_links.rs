//! A database that is far away. These tests count round trips, and leave times to the benchmark.

use std::time::Duration;

use tickwheel::store::StoredJob;
use tickwheel::{Limits, Schedule, Scheduler, State};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn a_group_gets_its_rate_and_never_more() {
    let site = Site::postgres().await;
    let _alone = site.take_server().await;
    let store = site.open().await;
    store
        .set_limits("*", Limits::new().rate(10, SECOND))
        .await
        .unwrap();
    for round_trip in [20, 100] {
        let (link, timeline) = (
            SlowLink::start(&site, ms(round_trip)).await,
            Timeline::default(),
        );
        let group = format!("{round_trip} ms");
        let jobs = (0..40).map(|n| due(&format!("{group}/{n}")).group(&group));
        store.upsert_many(jobs).await.unwrap();
        let worker = timeline
            .start(&link.site.open().await, &Scheduler::new(4), &["work"])
            .await;
        until(async || timeline.all().len() == 40).await;
        assert!(worker.health().is_healthy());
        worker.shutdown().await;

        // A thread can be put aside between the worker's last check and the handler's first line.
        assert!(timeline.tightest(&group, 10) >= SECOND - ms(40));
        // The starts are planned 106 ms apart. A loaded machine may miss a few, but not most.
        let gaps = Vec::from_iter(
            timeline
                .all()
                .windows(2)
                .map(|pair| pair[1].start - pair[0].start),
        );
        assert!(
            gaps.iter().filter(|&&gap| gap > ms(160)).count() <= 8,
            "{gaps:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn a_worker_whose_claims_all_miss_their_starts_says_so() {
    let site = Site::postgres().await;
    let (store, timeline) = (site.open().await, Timeline::default());
    store
        .set_limits("g", Limits::new().rate(10, SECOND))
        .await
        .unwrap();
    // The trigger makes each claim, and nothing else, take longer than a worker can plan ahead.
    site.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON tickwheel.group_states FOR EACH ROW EXECUTE FUNCTION dawdle()",
    )
    .await;
    store.upsert(due("a").group("g")).await.unwrap();
    let worker = timeline.start(&store, &Scheduler::new(4), &["work"]).await;
    until(async || {
        worker
            .health()
            .error
            .is_some_and(|why| why.contains("group's rate"))
    })
    .await;
    assert!(timeline.all().is_empty());

    store.remove_limits("g").await.unwrap();
    assert_eq!(finished(&store, "a").await.len(), 1);
    assert!(worker.health().is_healthy());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn a_drain_takes_few_round_trips_whatever_its_handlers_groups_and_priorities() {
    let link = SlowLink::start(&Site::postgres().await, ms(20)).await;
    // On paused time no poll adds to the count.
    paused(link.site.clone(), async move |store, _| {
        store
            .set_limits("*", Limits::new().concurrency(100))
            .await
            .unwrap();
        let (scheduler, handlers) = (
            Scheduler::new(1000),
            Vec::from_iter((0..20).map(|n| n.to_string())),
        );
        let handlers = Vec::from_iter(handlers.iter().map(String::as_str));
        Timeline::default()
            .start(&store, &scheduler, &handlers)
            .await;
        // The first round opens the connections and prepares the statements.
        for (round, kinds) in [600, 1, 600].into_iter().enumerate() {
            let job = |n: usize| {
                let job = StoredJob::unnamed(handlers[n % kinds % 20], Schedule::after(SECOND));
                job.group(format!("{}", n % kinds % 50))
                    .priority((n % kinds % 7) as i16)
            };
            store
                .upsert_many((0..kinds.max(100)).map(job))
                .await
                .unwrap();
            scheduler.idle().await;
            let drain = async {
                tokio::time::sleep(SECOND).await;
                scheduler.idle().await;
            };
            let round_trips = link.count(drain).await;
            assert!(
                round == 0 || round_trips < 100,
                "{round_trips} for {kinds} kinds"
            );
        }
        assert_eq!(
            store.select().state(State::Finished).count().await.unwrap(),
            1300
        );
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/with-postgres"]
async fn an_unchanged_declaration_takes_a_round_trip_for_thousands_of_jobs_and_no_lock() {
    let site = Site::postgres().await;
    let (link, jobs) = (SlowLink::start(&site, ms(100)).await, size(20_000, 100_000));
    let done = job("done", Schedule::after(Duration::ZERO));
    let all = || {
        (0..jobs)
            .map(|n| job(&format!("{n}"), Schedule::every(DAY)))
            .chain([done.clone()])
    };
    let near = site.open().await;
    near.declare("set", all()).await.unwrap();
    Probe::new().start(&near).await;
    finished(&near, "done").await;

    let far = link.site.open().await;
    // Any write or lock would have to wait for these locks, which outlast it.
    let declare = link.count(async { far.declare("set", all()).await.unwrap() });
    let check = async {
        let round_trips = declare.await;
        assert!(round_trips <= 10 + jobs / 5000, "{round_trips}");
    };
    site.lock_job("done", site.lock_job("7", check)).await;
}
