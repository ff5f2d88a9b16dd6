//! Finding and creating the store, and the commands that need none.

use std::process::Stdio;

use serde_json::json;
use tickwheel::store::sqlx::{self, Connection};

use crate::support::*;

on_both!(only_migrate_creates_a_store);

async fn only_migrate_creates_a_store(site: Site) {
    for args in [
        &["list"][..],
        &["show", "a"],
        &["runs"],
        &["summary"],
        &["add", "a", "work", "@daily"],
        &["enable", "a"],
        &["disable", "--all"],
        &["run", "a"],
        &["retry", "a"],
        &["abort", "a"],
        &["remove", "a"],
        &["limits", "mail", "--pause"],
        &["ui"],
    ] {
        site.fails(args, 5, "run `tickwheel migrate`");
    }
    assert_eq!(site.folder.path().read_dir().unwrap().count(), 0);

    assert_eq!(site.ok(&["migrate"]), "The store is up to date.\n");
    assert_eq!(site.json(&["migrate"]), json!({"ready": true}));
    assert_eq!(site.json(&["list"]), json!([]));
    site.fails(&["list", "--namespace", "other"], 5, "migrate");
    site.fails(&["list", "--namespace", "no good"], 2, "namespace");
}

#[tokio::test]
async fn only_migrate_upgrades_a_store() {
    let site = Site::sqlite();
    let url = format!("{}?mode=rwc", site.url);
    let sql = async |sql: &'static str| {
        let mut database = sqlx::SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(sql).execute(&mut database).await.unwrap();
        database.close().await.unwrap();
    };
    sql(include_str!("../store/fixtures/sqlite-1.sql")).await;
    let file = || std::fs::read(site.folder.path().join("jobs.db")).unwrap();
    let before = file();
    site.fails(&["list"], 5, "migrate");
    assert!(file() == before);

    site.ok(&["migrate"]);
    assert_eq!(site.ok(&["list", "--count"]), "8\n");
    sql("UPDATE tickwheel_version SET version = 99").await;
    site.fails(&["migrate"], 5, "upgrade it");
}

#[test]
fn the_option_wins_over_the_environment() {
    let (site, other) = (Site::sqlite(), Site::sqlite());
    site.ok(&["--database", &other.url, "migrate"]);
    site.ok(&["list", "-d", &other.url]);
    site.fails(&["list"], 5, "migrate");

    let ran = run(&mut tickwheel(&["list"]));
    assert!(
        ran.code == 2 && ran.err.contains("DATABASE_URL"),
        "{}",
        ran.err
    );
}

#[test]
fn a_password_is_never_printed() {
    // A server that hangs up on everyone.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "postgres://me:hunter2@{}/jobs",
        server.local_addr().unwrap()
    );
    std::thread::spawn(move || server.incoming().for_each(drop));
    let mistyped = url.replace("postgres", "postgers");
    for (args, url, code) in [
        ("list", &url, 1),
        ("list", &mistyped, 2),
        ("--help", &url, 0),
    ] {
        let ran = run(tickwheel(&[args]).env("DATABASE_URL", url));
        assert_eq!(ran.code, code, "{}", ran.err);
        assert!(!(ran.out + &ran.err).contains("hunter2"));
    }
}

#[test]
fn next_needs_no_database() {
    let next =
        |args: &[&str]| run(tickwheel(&["next", "--after", "2027-03-26T12:00Z", "-n2"]).args(args));
    assert_eq!(
        next(&["TZ=Europe/Berlin 30 9 * * SAT,SUN"]).out,
        "At 09:30, on Sunday and Saturday (Europe/Berlin).\n\
         Sat 2027-03-27 09:30:00 CET\n\
         Sun 2027-03-28 09:30:00 CEST\n"
    );
    let aws = next(&[
        "0 9 * * ? *",
        "--dialect",
        "AWS",
        "--zone",
        "Asia/Tokyo",
        "--json",
    ]);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&aws.out).unwrap(),
        json!({
            "schedule": "cron-aws 0 9 * * ? *",
            "description": "At 09:00.",
            "next": ["2027-03-27T09:00:00+09:00", "2027-03-28T09:00:00+09:00"],
        })
    );
    assert!(
        next(&["0 0 9 * * ? 2020"])
            .out
            .ends_with("It has no run left.\n")
    );

    let ambiguous = next(&["0 9 * * ? *"]);
    assert!(ambiguous.code == 2 && ambiguous.err.contains("under Aws it runs at 09:00"));
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let mut command = tickwheel(&["next", "every 1s", "-n", "60000"]);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}
