//! The dashboard as a person uses it. To run these, add `-- --include-ignored`.

use serde_json::json;
use tickwheel::dashboard::{Access, Role};
use tickwheel::store::StoredJob;
use tickwheel::{Outcome, Schedule, State};

use crate::app::{App, DAY, at_once, daily, until};
use crate::browser::{ENTER, ESCAPE, TAB, with_browser};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn each_action_on_a_stored_job() {
    let app = App::with_worker().await;
    app.add([
        daily("daily"),
        at_once("failing", "fail").args("no luck"),
        at_once("hung", "hang"),
    ])
    .await;
    with_browser(app.dashboard(Role::Operator), async |browser| {
        browser.open("?page=jobs").await;
        browser.click("daily").await;
        browser.click("Pause").await;
        browser.sees("#state", "paused").await;
        assert!(!app.status("daily").await.enabled);
        browser.click("Resume").await;
        browser.sees("#notice", "Resumed 1 job").await;
        assert!(app.status("daily").await.enabled);
        browser.click("Run now").await;
        browser.sees("#history", "succeeded").await;

        browser.click("Remove…").await;
        browser.sees("h1", "Remove this job?").await;
        browser.click("Cancel").await;
        browser.click("Remove…").await;
        // Neither a reload nor a refresh has repeated the run, and asking has removed nothing.
        assert_eq!(app.status("daily").await.runs, 1);
        browser.click("Remove this job").await;
        browser.sees("#notice", "Removed 1 job").await;
        assert_eq!(app.store.get("daily").await.unwrap(), None);

        browser.click("failing").await;
        browser.sees("#last-error", "no luck").await;
        browser.click("Retry").await;
        browser.sees("#history", "succeeded").await;
        let latest = app.store.runs("failing", 1).await.unwrap().remove(0);
        assert_eq!((latest.number, latest.attempt), (1, 2));

        browser.open("?page=job&name=hung").await;
        browser.sees("#state", "running").await;
        browser.click("Abort…").await;
        browser.click("Abort the run of this job").await;
        browser.sees("#history", "aborted").await;
        assert_eq!(
            app.store.runs("hung", 1).await.unwrap()[0].outcome,
            Outcome::Aborted
        );
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn each_action_on_an_in_memory_job() {
    let (app, mut calls) = (App::new().await, 0);
    let job = app.scheduler.spawn_every(DAY, move || {
        calls += 1;
        async move {
            if calls > 1 {
                std::future::pending::<()>().await;
            }
            Err::<(), _>("no luck")
        }
    });
    with_browser(app.dashboard(Role::Operator), async |browser| {
        browser.open("?page=jobs").await;
        browser
            .click(&format!("unnamed #{}", job.status().id))
            .await;
        browser.click("Pause").await;
        browser.sees("#state", "paused").await;
        assert_eq!(job.status().state, State::Paused);
        browser.click("Resume").await;
        browser.sees("#state", "idle").await;
        browser.click("Run now").await;
        browser.sees("#history", "no luck").await;
        browser.click("Retry").await;
        browser.sees("#state", "running").await;
        browser.click("Abort…").await;
        browser.click("Abort the run of this job").await;
        browser.sees("#history", "aborted").await;
        assert_eq!(job.status().runs, 1);
        browser.click("Remove…").await;
        browser.click("Remove this job").await;
        browser.sees("main", "There are no jobs yet").await;
        assert!(job.is_finished());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn editing_a_schedule_previews_it_first() {
    let app = App::new().await;
    app.add([daily("a")]).await;
    with_browser(app.dashboard(Role::Operator), async |browser| {
        browser.open("?page=job&name=a").await;
        browser.click("Edit schedule…").await;
        browser.sees("h1", "Edit the schedule").await;
        browser
            .eval("document.getElementById('schedule').select()")
            .await;
        browser.press("61 * * * *").await;
        browser.sees("#schedule-error", "61").await;
        assert_eq!(
            browser
                .eval("document.getElementById('confirm') === null")
                .await,
            true
        );

        browser
            .eval("document.getElementById('schedule').select()")
            .await;
        browser.press("TZ=Asia/Kolkata 30 9 * * *").await;
        browser.sees("#next-runs", "09:30:00 IST").await;
        // The same moment, where the viewer is.
        browser.sees("#next-runs", "13:00:00").await;
        assert_eq!(browser.text("#zone").await, "Asia/Tokyo");
        assert!(app.status("a").await.schedule.starts_with("every"));

        browser.click("Save this schedule").await;
        browser.sees("#notice", "Saved the schedule").await;
        assert_eq!(
            app.status("a").await.schedule,
            "cron TZ=Asia/Kolkata 30 9 * * *"
        );
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn actions_on_all_that_match_and_on_groups() {
    let app = App::with_worker().await;
    app.add((0..60).map(|n| daily(&format!("tenant/{n}"))))
        .await;
    app.add([
        at_once("tenant/failing", "fail").args(""),
        daily("other").group("stored"),
    ])
    .await;
    let local = app.scheduler.group("local");
    let local = local
        .job(Schedule::every(DAY))
        .name("tenant/local")
        .spawn(|| async {});
    until(async || app.status("tenant/failing").await.has_failed).await;
    let paused = app.store.select().state(State::Paused);

    with_browser(app.dashboard(Role::Operator), async |browser| {
        browser.open("?page=groups").await;
        let are_paused = async || {
            let stored = app.store.groups(None, 1).await.unwrap();
            [app.scheduler.groups()[0].is_paused, stored[0].is_paused]
        };
        let steps = [
            ("Pause", [true, false]),
            ("Pause", [true, true]),
            ("Resume", [false, true]),
            ("Resume", [false, false]),
        ];
        for (label, expected) in steps {
            browser.click(label).await;
            until(async || are_paused().await == expected).await;
            browser.open("?page=groups").await;
        }

        browser.open("?page=jobs&name=tenant/").await;
        for (action, notice) in [
            ("Pause", "Paused 62"),
            ("Resume", "Resumed 62"),
            ("Retry", "Retrying 1 job"),
        ] {
            browser.click(&format!("{action}…")).await;
            browser.click(&format!("{action} 62 jobs")).await;
            browser.sees("#notice", notice).await;
            assert_eq!(
                paused.count().await.unwrap(),
                if action == "Pause" { 60 } else { 0 }
            );
            assert_eq!(local.status().state == State::Paused, action == "Pause");
        }
        browser.click("Remove…").await;
        browser.click("Remove 62 jobs").await;
        browser.sees("#notice", "Removed 62 jobs").await;
        assert_eq!(
            app.store.list(None, 9).await.unwrap(),
            [app.status("other").await]
        );
        assert!(local.is_finished());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn a_viewer_has_no_controls_and_cannot_act() {
    let app = App::with_worker().await;
    app.add([at_once("a", "fail").args("no luck").group("g")])
        .await;
    until(async || app.status("a").await.has_failed).await;
    with_browser(app.dashboard(Role::Viewer), async |browser| {
        for query in [
            "",
            "?page=jobs",
            "?page=job&name=a",
            "?page=groups",
            "?page=workers",
        ] {
            browser.open(query).await;
            browser.sees("#read-only", "read-only").await;
            let controls = "document.querySelectorAll('[method=post], [href*=action]').length";
            assert_eq!(browser.eval(controls).await, 0, "{query}");
        }
        let remove = "fetch('?page=jobs&action=remove', {method: 'POST'}).then(it => it.status)";
        assert_eq!(browser.eval(remove).await, 403);
        assert!(browser.take_errors().await.to_string().contains("403"));
        assert!(app.status("a").await.has_failed);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn markup_in_names_and_errors_stays_text() {
    const MARKUP: &str =
        "\"'></title></pre><b id=stray>&amp;</b><script>stray=1</script>#?&name=../%41+";
    let app = App::with_worker().await;
    let dashboard = app
        .builder(Access::everyone(Role::Operator))
        .title(MARKUP)
        .show_data(true);
    let dashboard = dashboard.build();
    let failing = StoredJob::new(MARKUP, "fail", Schedule::every(DAY / 2)).args(MARKUP);
    let stranded = StoredJob::new("stranded", MARKUP, Schedule::every(DAY / 2));
    app.add([failing.group(MARKUP).metadata(MARKUP, MARKUP), stranded])
        .await;
    app.store.run_now(MARKUP).await.unwrap();
    let local = app
        .scheduler
        .job(Schedule::every(DAY / 2))
        .name(format!("{MARKUP}2"));
    local.spawn(|| async { Err::<(), _>(MARKUP) }).run_now();
    until(async || app.status(MARKUP).await.has_failed).await;

    with_browser(dashboard, async |browser| {
        let shows_it_in = async |selector| {
            browser.sees(selector, MARKUP).await;
            assert_eq!(browser.eval("typeof stray").await, "undefined");
        };
        let follow = async |selector: &str| {
            browser
                .eval(&format!("document.querySelector({selector:?}).click()"))
                .await;
        };
        browser.open("").await;
        for selector in [
            ".brand",
            "#failing .name",
            "#failing .error",
            "#timeline",
            "#handlers",
        ] {
            shows_it_in(selector).await;
        }
        browser.click("Groups").await;
        shows_it_in("#groups").await;
        follow("#groups a").await;
        shows_it_in("#jobs").await;
        assert_eq!(
            browser
                .eval("document.querySelector('[name=group]').value")
                .await,
            MARKUP
        );
        follow("#jobs a").await;
        for selector in ["h1", "#last-error", "#history", "dl"] {
            shows_it_in(selector).await;
        }
        browser.click("Edit schedule…").await;
        browser.sees("h1", "Edit the schedule").await;
        browser
            .eval("document.getElementById('schedule').select()")
            .await;
        browser.press("<b id=stray>").await;
        browser.sees("#schedule-error", "<b").await;
        shows_it_in("h1").await;
        browser.click("Cancel").await;
        browser.click("Remove…").await;
        shows_it_in(".dialog").await;
        browser.click("Remove this job").await;
        browser.sees("#notice", "Removed 1 job").await;
        assert_eq!(app.store.get(MARKUP).await.unwrap(), None);
        follow("#jobs a").await;
        shows_it_in("#history").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn it_works_by_keyboard_and_a_refresh_keeps_the_focus() {
    let app = App::new().await;
    app.add([daily("alpha"), daily("beta")]).await;
    with_browser(app.dashboard(Role::Operator), async |browser| {
        let tab_to = async |label: &str| {
            until(async || {
                browser.press(TAB).await;
                browser.text(":focus").await == label
            })
            .await;
        };
        browser.open("").await;
        browser.press("/").await;
        until(async || browser.eval("document.activeElement.id").await == "search").await;
        browser.press(&format!("be{ENTER}")).await;
        browser.sees("#total", "1 job").await;

        tab_to("beta").await;
        app.add([daily("bee")]).await;
        browser.sees("#total", "2 jobs").await;
        browser.press(ENTER).await;
        browser.sees("h1", "beta").await;

        tab_to("Remove…").await;
        browser.press(ENTER).await;
        browser.sees(":focus", "Cancel").await;
        browser.press(ESCAPE).await;
        browser.sees("h1", "beta").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver on PATH"]
async fn it_fits_a_phone_and_follows_dark_mode() {
    let (app, long) = (App::with_worker().await, "x".repeat(300));
    let hourly = Schedule::cron("TZ=America/Argentina/Buenos_Aires 0 * * * *").unwrap();
    app.add([StoredJob::new(&long, "fail", hourly)
        .args(&long)
        .group(&long)])
        .await;
    app.store.run_now(&long).await.unwrap();
    until(async || app.status(&long).await.has_failed).await;
    with_browser(app.dashboard(Role::Operator), async |browser| {
        let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
        browser.emulate("setDeviceMetricsOverride", phone).await;
        let job = format!("?page=job&kind=stored&name={long}");
        let [edit, remove] =
            ["reschedule", "remove"].map(|action| format!("{job}&action={action}"));
        for query in [
            "",
            "?page=jobs",
            "?page=groups",
            "?page=workers",
            &job,
            &edit,
            &remove,
        ] {
            browser.open(query).await;
            assert_eq!(
                browser.eval("document.documentElement.scrollWidth").await,
                360,
                "{query}"
            );
        }
        for (scheme, colour) in [("light", "rgb(245, 246, 249)"), ("dark", "rgb(14, 16, 23)")] {
            let features =
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
            browser.emulate("setEmulatedMedia", features).await;
            assert_eq!(
                browser
                    .eval("getComputedStyle(document.body).backgroundColor")
                    .await,
                colour
            );
        }
    })
    .await;
}
