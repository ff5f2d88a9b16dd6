//! Checks answers taken from other cron implementations.
//!
//! `CRON_ROWS` names a folder with one tab-separated file for each dialect. After a header, each
//! row holds an expression, a zone, a start, the next run (or `error` or `none`) and its source.

use std::path::PathBuf;
use std::{env, fs};

use tickwheel::jiff::Timestamp;
use tickwheel::{Cron, Dialect};

#[test]
#[ignore = "needs the folder of rows that CRON_ROWS names"]
fn every_row_passes() {
    let folder = PathBuf::from(env::var_os("CRON_ROWS").expect("CRON_ROWS is not set"));
    let mut failures = Vec::new();
    for (file, dialect) in [
        ("standard.tsv", Dialect::Standard),
        ("seconds-first.tsv", Dialect::SecondsFirst),
        ("celery.tsv", Dialect::Celery),
    ] {
        let text = fs::read_to_string(folder.join(file)).expect(file);
        let rows: Vec<_> = text.lines().skip(1).collect();
        assert!(!rows.is_empty(), "{file} has no rows");
        println!("{file}: {} rows", rows.len());
        for row in rows {
            if let Err(got) = check(dialect, row) {
                failures.push(format!("{file}: {row}\n    got {got}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn check(dialect: Dialect, row: &str) -> Result<(), String> {
    let [text, zone, from, next, _source] = row.split('\t').collect::<Vec<_>>()[..] else {
        panic!("not five columns: {row:?}");
    };
    let cron = match Cron::parse_with(dialect, text) {
        Ok(cron) => cron,
        Err(error) => {
            let error = error.to_string();
            let refusal = if error.contains("never fires") {
                "none"
            } else {
                "error"
            };
            return if next == refusal { Ok(()) } else { Err(error) };
        }
    };
    let from = from.parse::<Timestamp>().unwrap().in_tz(zone).unwrap();
    match cron.next_after(&from) {
        Some(run) if next.parse().ok() == Some(run.timestamp()) => Ok(()),
        other => Err(format!("{other:?}")),
    }
}
