//! What the pages say.

use std::time::Duration;

use tickwheel::dashboard::{Access, Dashboard, Role};
use tickwheel::jiff::Timestamp;
use tickwheel::store::StoredJob;
use tickwheel::{Limits, Schedule, Scheduler};

use crate::app::{App, DAY, at_once, daily, get, page, until};

const SECTIONS: [&str; 4] = ["/", "/?page=jobs", "/?page=groups", "/?page=workers"];

/// The text between each `start` and the next `end`.
fn between<'a>(html: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let pieces = html.split(start).skip(1);
    pieces
        .map(|piece| piece.split(end).next().unwrap())
        .collect()
}

/// The words of a page, without its markup.
fn words(html: &str) -> String {
    let texts = html
        .split('<')
        .filter_map(|piece| Some(piece.split_once('>')?.1));
    Vec::from_iter(texts.flat_map(str::split_whitespace)).join(" ")
}

fn listed(html: &str) -> Vec<String> {
    let cells = between(html, "<td class=\"first\">", "</a>");
    cells.into_iter().map(words).collect()
}

#[tokio::test]
async fn empty_pages_say_so() {
    let app = App::new().await;
    let dashboard = app.dashboard(Role::Operator);
    let sayings = [
        "no jobs yet",
        "no jobs yet",
        "no groups",
        "No worker is running",
    ];
    for (uri, saying) in SECTIONS.into_iter().zip(sayings) {
        assert!(page(&dashboard, uri).await.contains(saying), "{uri}");
    }
    assert!(
        page(&dashboard, "/?page=jobs&name=x")
            .await
            .contains("No job matches")
    );
}

#[tokio::test]
async fn without_its_database_it_says_so_and_shows_the_rest() {
    let app = App::new().await;
    let dashboard = app.dashboard(Role::Operator);
    app.pool.close().await;
    for uri in SECTIONS
        .into_iter()
        .chain(["/?page=job&kind=stored&name=a"])
    {
        let response = get(&dashboard, uri).await;
        assert_eq!(response.status(), 503);
        let text = words(response.body());
        assert!(text.contains("The database is not answering"), "{uri}");
        assert!(
            !text.contains("There are no") && !text.contains("No worker"),
            "{text}"
        );
    }
    app.scheduler
        .job(Schedule::every(DAY))
        .name("local")
        .spawn(|| async {});
    assert_eq!(
        listed(get(&dashboard, "/?page=jobs").await.body()),
        ["local"]
    );
    let overview = words(get(&dashboard, "/").await.body());
    assert!(!overview.contains("No job is failing"), "{overview}");
    page(&dashboard, "/?page=job&kind=memory&name=local").await;
}

#[tokio::test]
async fn the_overview_counts_both_kinds() {
    let app = App::with_worker().await;
    let dashboard = app.dashboard(Role::Viewer);
    let overdue = StoredJob::new("late", "nobody", Schedule::once(Timestamp::now() - DAY));
    app.add([
        at_once("a", "fail").args("stored error"),
        at_once("b", "hang"),
        overdue,
    ])
    .await;
    let local = app.scheduler.job(Schedule::every(DAY)).name("local");
    local
        .spawn(|| async { Err::<(), _>("local error") })
        .run_now();

    let expected = [
        "Failing 2",
        "Overdue 1 the oldest has waited 1d",
        "Running 1",
        "Workers 1",
        "2 attempts 2 failed",
        "stored error",
        "local error",
        "nobody no worker",
    ];
    until(async || {
        let text = words(&page(&dashboard, "/").await);
        expected.iter().all(|part| text.contains(part))
    })
    .await;
}

#[tokio::test]
async fn paging_meets_each_job_of_both_kinds_once() {
    let app = App::new().await;
    let mut expected = Vec::new();
    for n in 0..120 {
        let name = format!("job/{n:03}");
        if n % 3 > 0 {
            app.add([daily(&name)]).await;
            expected.push(name.clone());
        }
        // Some names are in use twice, one of them at the end of the first page.
        if n % 3 < 2 {
            app.scheduler
                .job(Schedule::every(DAY))
                .name(&*name)
                .spawn(|| async {});
            expected.push(name);
        }
    }
    let dashboard = app.dashboard(Role::Viewer);
    let (mut seen, mut next) = (Vec::new(), Some("?page=jobs".to_owned()));
    while let Some(query) = next {
        let html = page(&dashboard, &format!("/{query}")).await;
        assert!(html.contains("160 jobs"));
        seen.extend(listed(&html));
        next = between(&html, "rel=\"next\" href=\"", "\"")
            .pop()
            .map(|it| it.replace("&#38;", "&"));
    }
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn filters_apply_to_both_kinds() {
    let app = App::new().await;
    app.add([
        daily("a/stored").group("g"),
        daily("b/stored").enabled(false),
    ])
    .await;
    let local = |name| app.scheduler.job(Schedule::every(DAY)).name(name);
    local("a/local").spawn(|| async {}).pause();
    local("b/local").group("g").spawn(|| async {});
    let dashboard = app.dashboard(Role::Viewer);
    let cases: [(&str, &[&str]); 7] = [
        ("name=+a/+", &["a/local", "a/stored"]),
        ("name=local", &[]),
        ("name=/lo&anywhere=true", &["a/local", "b/local"]),
        ("group=g", &["a/stored", "b/local"]),
        ("state=paused", &["a/local", "b/stored"]),
        ("handler=echo+&state=idle", &["a/stored"]),
        ("kind=memory", &["a/local", "b/local"]),
    ];
    for (filter, expected) in cases {
        let html = page(&dashboard, &format!("/?page=jobs&{filter}")).await;
        assert_eq!(listed(&html), expected, "{filter}");
    }
}

#[tokio::test]
async fn next_runs_follow_the_zone_and_stop_with_the_job() {
    let app = App::new().await;
    let mornings = Schedule::cron("TZ=Europe/Berlin 30 9 * * *").unwrap();
    let start: Timestamp = "2099-03-28T00:00Z".parse().unwrap();
    app.add([StoredJob::new("a", "echo", mornings)
        .start_at(start)
        .times(2)])
        .await;
    let text = words(&page(&app.dashboard(Role::Viewer), "/?page=job&name=a").await);
    assert!(
        text.contains("Sat 28 Mar 2099, 09:30:00 CET Sat 28 Mar 2099, 08:30:00"),
        "{text}"
    );
    assert!(
        text.contains("Sun 29 Mar 2099, 09:30:00 CEST Sun 29 Mar 2099, 07:30:00"),
        "{text}"
    );
    assert!(!text.contains("30 Mar"), "{text}");
}

#[tokio::test]
async fn the_preview_of_a_one_shot_has_one_run() {
    let app = App::new().await;
    app.add([daily("a")]).await;
    let dashboard = app.dashboard(Role::Operator);
    for (text, run) in [("after+2h", "in 2h"), ("once+2001-01-01T00:00Z", "now")] {
        let uri = format!("/?page=job&kind=stored&name=a&action=reschedule&schedule={text}");
        let html = page(&dashboard, &uri).await;
        let runs = between(&html, "<td class=\"tight\">", "</td>");
        assert_eq!(Vec::from_iter(runs.into_iter().map(words)), [run]);
    }
}

#[tokio::test]
async fn the_timeline_marks_each_quarter_hour_that_has_a_slot() {
    let scheduler = Scheduler::new(1);
    let dashboard = Dashboard::builder(Access::everyone(Role::Viewer))
        .scheduler(&scheduler)
        .build();
    let every = |seconds| Schedule::every(Duration::from_secs(seconds));
    scheduler.job(every(5 * 3600)).name("a").spawn(|| async {});
    scheduler
        .job(every(3600))
        .name("b")
        .times(3)
        .spawn(|| async {});
    scheduler.job(every(10)).name("c").spawn(|| async {});
    scheduler
        .job(Schedule::every(2 * DAY))
        .name("d")
        .spawn(|| async {});

    let html = page(&dashboard, "/").await;
    let tracks = between(&html, "<svg class=\"track\"", "</svg>");
    let widths = Vec::from_iter(tracks.iter().map(|track| between(track, "width=\"", "%")));
    assert_eq!(widths[..2], [vec!["1.04"; 4], vec!["1.04"; 3]]);
    assert!(
        matches!(widths[2..].concat()[..], ["100" | "98.96"]),
        "{widths:?}"
    );
}

#[tokio::test]
async fn groups_show_their_use_against_their_limits() {
    let app = App::with_worker().await;
    let limits = Limits::new()
        .concurrency(2)
        .rate(1_000, Duration::from_secs(1));
    app.store.set_limits("tenant/*", limits).await.unwrap();
    app.add(["a", "b", "c"].map(|name| at_once(name, "hang").group("tenant/7")))
        .await;
    app.scheduler
        .set_limits("images", Limits::new().concurrency(1));
    for _ in 0..5 {
        app.scheduler
            .group("images")
            .spawn(std::future::pending::<()>());
    }
    let dashboard = app.dashboard(Role::Viewer);
    until(async || {
        let text = words(&page(&dashboard, "/?page=groups").await);
        text.contains("images in memory 1 of 1 none 4")
            && text.contains("tenant/7 stored 2 of 2 1,000 in 1s 1")
    })
    .await;
}

#[tokio::test]
#[should_panic(expected = "a dashboard needs something to show")]
async fn a_dashboard_of_nothing_panics() {
    Dashboard::builder(Access::everyone(Role::Viewer)).build();
}
