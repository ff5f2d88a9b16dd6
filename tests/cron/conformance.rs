//! Checks answers taken from other cron implementations.
//!
//! `CRON_ROWS` names a folder with one tab-separated file for each dialect. After a header, each
//! row holds an expression, a zone, a start, the next run (or `error` or `none`) and its source.

use std::path::PathBuf;
use std::{env, fs};

use tickwheel::jiff::Timestamp;
use tickwheel::{Cron, Dialect};

const FILES: [(&str, Dialect); 7] = [
    ("standard.tsv", Dialect::Standard),
    ("seconds-first.tsv", Dialect::SecondsFirst),
    ("celery.tsv", Dialect::Celery),
    ("quartz.tsv", Dialect::Quartz),
    ("spring.tsv", Dialect::Spring),
    ("aws.tsv", Dialect::Aws),
    ("cron-crate.tsv", Dialect::CronCrate),
];

fn rows(file: &str) -> Vec<String> {
    let folder = PathBuf::from(env::var_os("CRON_ROWS").expect("CRON_ROWS is not set"));
    let text = fs::read_to_string(folder.join(file)).expect(file);
    let rows = Vec::from_iter(text.lines().skip(1).map(str::to_owned));
    assert!(!rows.is_empty(), "{file} has no rows");
    rows
}

#[test]
#[ignore = "needs the folder of rows that CRON_ROWS names"]
fn each_dialect_gives_its_rows_answers() {
    let mut failures = Vec::new();
    for (file, dialect) in FILES {
        let rows = rows(file);
        println!("{file}: {} rows", rows.len());
        for row in rows {
            match check(dialect, &row) {
                Ok(()) => {}
                Err(got) if is_every_hour_spelled_out(dialect, &row, &got) => {
                    println!("differs on purpose: {row}\n    got {got}");
                }
                Err(got) => failures.push(format!("{file}: {row}\n    got {got}")),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Vixie cron takes a list of all 24 hours for fixed times, and so leaves out a repeated hour.
/// Here such a list must get the answer of `*`.
fn is_every_hour_spelled_out(dialect: Dialect, row: &str, got: &str) -> bool {
    let all_hours = Vec::from_iter((0..24).map(|hour| hour.to_string())).join(",");
    let wildcard = row.replace(&format!(" {all_hours} "), " * ");
    wildcard != row && check(dialect, &wildcard) == Err(got.to_owned())
}

/// Only a weekday in digits, with no `?`, year or wrapper to give it away, can mislead.
#[test]
#[ignore = "needs the folder of rows that CRON_ROWS names"]
fn standard_reads_foreign_rows_rightly_or_refuses_them() {
    let (mut right, mut refused, mut unmarked) = (0, 0, 0);
    for row in FILES[3..].iter().flat_map(|(file, _)| rows(file)) {
        let bare = row
            .strip_prefix("cron(")
            .map(|row| row.replacen(')', "", 1));
        if let Some(bare) = &bare {
            assert_eq!(check(Dialect::Aws, bare), Ok(()), "{bare}");
            assert_eq!(check(Dialect::Standard, &row), Ok(()), "{row}");
        }
        let row = bare.unwrap_or(row);
        let text = row.split('\t').next().unwrap();
        let fields = Vec::from_iter(text.split_whitespace());
        if Cron::parse(text).is_err() {
            refused += 1;
        } else if check(Dialect::Standard, &row).is_ok() {
            right += 1;
        } else {
            let in_digits = fields[5].starts_with(|c: char| c.is_ascii_digit());
            assert!(
                in_digits && fields.len() == 6 && !text.contains('?'),
                "{row}"
            );
            unmarked += 1;
        }
    }
    println!("{right} right, {refused} refused, {unmarked} with an unmarked weekday");
    assert!(right > 0 && refused > 0);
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
