//! Adding, finding and steering jobs.

use std::time::Duration;

use serde_json::json;
use tickwheel::store::{HandlerError, StoredJob};
use tickwheel::{Limits, Outcome, Schedule, Scheduler, State};

use crate::support::*;

on_both!(
    add_writes_the_job_that_was_asked_for,
    filters_list_and_edit_many_jobs,
    runs_are_started_retried_and_aborted,
    limits_are_set_one_at_a_time,
    stored_text_cannot_steer_the_terminal,
);

async fn add_writes_the_job_that_was_asked_for(site: Site) {
    let store = site.open().await;
    let options = "--args {\"to\":\"secret\"} --group mail --priority -3 --metadata trace=secret=1 \
                   --timeout 1m --attempts 4 --backoff 2s --missed skip-after=1d --times 7 \
                   --start-at 2100-01-01T00:00Z --until 2101-01-01[Asia/Tokyo] --dialect quartz";
    let add = Vec::from_iter(
        ["add", "report", "send", "0 0 9 ? * 2"]
            .into_iter()
            .chain(options.split(' ')),
    );
    let shown = site.ok(&add);
    assert_eq!(
        cells(&shown),
        [
            ["Name", "report"],
            ["Handler", "send"],
            ["Group", "mail"],
            ["Priority", "-3"],
            ["Schedule", "cron-quartz TZ=UTC 0 0 9 ? * 2"],
            ["Meaning", "At 09:00, on Monday (UTC)."],
            ["State", "idle"],
            ["Next run", "2100-01-04 09:00:00 UTC"],
            ["Until", "2100-12-31 15:00:00 UTC"],
            ["Runs", "0"],
            ["Runs left", "7"],
            ["Failed", "0"],
            ["Skipped", "0"],
            ["Problem", "no running worker has the handler \"send\""],
        ]
    );
    assert!(
        site.ok(&["show", "report", "--zone", "Asia/Tokyo"])
            .contains("18:00:00 JST")
    );
    for args in [&["show", "report"][..], &["list"]] {
        for format in [&[][..], &["--json"]] {
            assert!(!site.ok(&[args, format].concat()).contains("secret"));
            assert!(
                site.ok(&[args, format, &["--show-data"]].concat())
                    .contains("secret")
            );
        }
    }
    let job = store.get("report").await.unwrap().unwrap();
    assert_eq!(
        (job.args, &*job.metadata["trace"]),
        (json!({"to": "secret"}), "secret=1")
    );

    site.fails(&["add", "report", "send", "@daily"], 4, "--replace");
    let replaced = site.json(&[
        "add",
        "report",
        "send",
        "every 2d",
        "--replace",
        "--disabled",
    ]);
    assert_eq!(
        (&replaced["schedule"], &replaced["state"]),
        (&json!("every 2d"), &json!("paused"))
    );

    site.fails(&["add", "b", "send", "0 24 * * *"], 2, "hour \"24\"");
    site.fails(&["add", "", "send", "@daily"], 2, "name is empty");
    site.fails(
        &["add", "b", "send", "@daily", "--args", "{to: 1}"],
        2,
        "JSON",
    );
    site.fails(
        &["add", "b", "send", "@daily", "--timeout", "5"],
        2,
        "such as 30s",
    );
    site.fails(
        &["add", "b", "send", "@daily", "--backoff", "5s"],
        2,
        "--attempts",
    );
    site.fails(
        &["add", "b", "send", "@daily", "--until", "2030-01-01"],
        2,
        "offset",
    );
    assert_eq!(site.names(&[]), "report");
}

async fn filters_list_and_edit_many_jobs(site: Site) {
    let job = |name, handler| StoredJob::new(name, handler, Schedule::cron("@yearly").unwrap());
    let jobs = [
        job("a/1", "x").group("g"),
        job("a/2", "y"),
        job("b/1", "x"),
        job("b/2", "y").group("g"),
    ];
    site.open().await.upsert_many(jobs).await.unwrap();

    assert_eq!(site.names(&["--prefix", "a/"]), "a/1 a/2");
    assert_eq!(site.names(&["--handler", "y", "--group", "g"]), "b/2");
    assert_eq!(
        site.json(&["list", "--handler", "x", "--count"]),
        json!({"count": 2})
    );
    let page = run(&mut site.command(&["list", "-n", "2", "--after", "a/1"]));
    assert_eq!(
        Vec::from_iter(cells(&page.out).iter().map(|row| row[0])),
        ["NAME", "a/2", "b/1"]
    );
    assert!(page.err.contains("--after \"b/1\""), "{}", page.err);
    assert_eq!(run(&mut site.command(&["list", "-n", "4"])).err, "");

    assert_eq!(site.ok(&["disable", "--group", "g"]), "Disabled 2 jobs.\n");
    assert_eq!(site.ok(&["disable", "a/2"]), "Disabled \"a/2\".\n");
    assert_eq!(site.json(&["enable", "a/1"]), json!({"changed": 1}));
    assert_eq!(site.names(&["--state", "paused"]), "a/2 b/2");
    assert!(
        run(&mut site.command(&["run", "a/2"]))
            .err
            .contains("disabled")
    );
    assert_eq!(site.json(&["enable", "--all"]), json!({"changed": 2}));

    site.fails(&["disable"], 2, "required");
    site.fails(&["disable", "a/1", "--handler", "x"], 2, "cannot be used");
    site.fails(&["remove", "--prefix", "", "--yes"], 2, "--prefix");
    site.fails(&["remove", "--prefix", "a/"], 2, "would remove 2 jobs");
    assert_eq!(
        site.ok(&["remove", "--prefix", "a/", "--yes"]),
        "Removed 2 jobs.\n"
    );
    site.ok(&["remove", "b/1"]);
    assert_eq!(site.names(&[]), "b/2");
    for command in [
        "show", "runs", "enable", "disable", "run", "retry", "abort", "remove",
    ] {
        site.fails(&[command, "b/1"], 3, "no job \"b/1\"");
    }
}

async fn runs_are_started_retried_and_aborted(site: Site) {
    let store = site.open().await;
    for (name, handler) in [("charge", "decline"), ("hung", "hang"), ("mail", "send")] {
        site.ok(&["add", name, handler, "every 9000h"]);
    }
    site.ok(&["run", "mail"]);
    let summary = site.ok(&["summary"]);
    assert!(
        cells(&summary)
            .iter()
            .any(|row| row.starts_with(&["send", "1", "0", "0"])),
        "{summary}"
    );
    assert!(summary.ends_with("No worker is running.\n"));

    let scheduler = Scheduler::new(4);
    let worker = (store.worker(&scheduler))
        .handler("decline", |(), _| async {
            Err::<(), HandlerError>("card declined".into())
        })
        .handler("hang", |(), _| {
            std::future::pending::<Result<(), HandlerError>>()
        })
        .handler("send", |(), _| async { Ok("secret") });
    let _worker = worker.start().await.unwrap();
    let runs = async |name| store.runs(name, 9).await.unwrap();

    site.fails(&["retry", "charge"], 4, "no run that failed");
    site.ok(&["run", "charge"]);
    until(async || runs("charge").await.len() == 1).await;
    assert_eq!(site.names(&["--failed"]), "charge");
    assert!(site.ok(&["list"]).contains("idle (failed)"));
    site.ok(&["retry", "charge"]);
    until(async || runs("charge").await.len() == 2).await;
    assert_eq!(site.ok(&["retry", "--failed"]), "Retrying 1 job.\n");
    until(async || runs("charge").await.len() == 3).await;
    let table = site.ok(&["runs", "charge", "-n", "1"]);
    let [_, row] = &cells(&table)[..] else {
        panic!("{table}")
    };
    assert_eq!(
        [row[0], row[1], row[6], row[7]],
        ["charge", "1", "failed", "card declined"]
    );

    site.fails(&["abort", "hung"], 4, "no run in progress");
    site.ok(&["run", "hung"]);
    until(async || store.get("hung").await.unwrap().unwrap().state == State::Running).await;
    site.ok(&["abort", "hung"]);
    until(async || runs("hung").await.len() == 1 && runs("mail").await.len() == 1).await;
    assert_eq!(runs("hung").await[0].outcome, Outcome::Aborted);

    assert_eq!(site.json(&["runs"]).as_array().unwrap().len(), 5);
    assert!(!site.ok(&["runs", "mail", "--json"]).contains("secret"));
    assert_eq!(
        site.json(&["runs", "mail", "--show-data"])[0]["value"],
        "secret"
    );
    let summary = site.json(&["summary"]);
    assert_eq!(summary["handlers"][0]["failed"], 1);
    assert_eq!(
        summary["workers"][0]["handlers"],
        json!(["decline", "hang", "send"])
    );
}

async fn limits_are_set_one_at_a_time(site: Site) {
    let store = site.open().await;
    site.ok(&["limits", "tenant/*", "--concurrency", "5"]);
    site.ok(&["limits", "tenant/*", "--rate", "10/s"]);
    site.ok(&["limits", "tenant/7", "--concurrency", "none"]);
    site.ok(&["limits", "mail", "--rate", "100/5m"]);
    site.ok(&["limits", "tenant/9", "--pause"]);
    assert_eq!(
        cells(&site.ok(&["limits"]))[1..],
        [
            ["mail", "none", "100/5m", "no"],
            ["tenant/*", "5", "10/1s", "no"],
            ["tenant/7", "none", "10/1s", "no"],
            ["tenant/9", "-", "-", "yes"],
        ]
    );
    assert_eq!(site.json(&["limits", "tenant/8"])[0]["concurrency"], 5);

    site.fails(&["limits", "mail", "--concurrency", "0"], 2, "--pause");
    site.fails(&["limits", "mail", "--rate", "0/s"], 2, "above zero");
    site.fails(&["limits", "tenant/*", "--pause", "--clear"], 2, "pattern");
    site.ok(&["limits", "tenant/9", "--resume"]);
    site.ok(&["limits", "tenant/7", "--clear"]);
    site.ok(&["limits", "mail", "--clear"]);
    let limits = Limits::new()
        .concurrency(5)
        .rate(10, Duration::from_secs(1));
    assert_eq!(
        store.limits().await.unwrap(),
        [("tenant/*".to_owned(), limits)]
    );
    assert_eq!(cells(&site.ok(&["limits"])).len(), 2);
}

async fn stored_text_cannot_steer_the_terminal(site: Site) {
    const TEXT: &str = "é\x1b[2J\r\n\t\u{9b}\x7f\u{202e}x";
    let store = site.open().await;
    let job = StoredJob::new(TEXT, TEXT, Schedule::after(Duration::ZERO));
    store
        .upsert(job.group(TEXT).args(TEXT).metadata(TEXT, TEXT))
        .await
        .unwrap();
    store.set_limits(TEXT, Limits::new()).await.unwrap();
    let scheduler = Scheduler::new(1);
    let fail = |text: String, _| async { Err::<(), HandlerError>(text.into()) };
    let _worker = store
        .worker(&scheduler)
        .handler(TEXT, fail)
        .start()
        .await
        .unwrap();
    store.finished(TEXT).await.unwrap();

    for args in [
        &["list", "--show-data"][..],
        &["show", TEXT, "--show-data"],
        &["runs", TEXT],
        &["summary"],
        &["limits"],
    ] {
        let (table, json) = (site.ok(args), site.ok(&[args, &["--json"]].concat()));
        assert!(
            table.contains(r"é\u{1b}[2J\r\n\t\u{9b}\u{7f}\u{202e}x"),
            "{table:?}"
        );
        for text in [table, json] {
            assert!(
                text.chars().all(|c| matches!(c, ' '..='~' | '\n' | 'é')),
                "{text:?}"
            );
        }
    }
    assert_eq!(site.names(&[]), TEXT);
}
