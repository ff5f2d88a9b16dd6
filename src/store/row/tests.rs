//! Edits that meet a claim at moments which a test against a database cannot pick.

use std::time::Duration;

use super::*;
use crate::Outcome;
use crate::schedule::{Exit, Next};

const LEASE: Duration = Duration::from_secs(30);
const ONCE: &str = "once 1970-01-01T00:00:10Z";
const LATER: &str = "once 1970-01-01T00:10:00Z";

fn at(second: i64) -> Micros {
    Micros::new(second * 1_000_000)
}

fn declare(old: Option<Row>, schedule: &str, options: &str, second: i64) -> Row {
    let definition = Definition {
        schedule: schedule.to_owned(),
        options: options.to_owned(),
        ..Definition::default()
    };
    Row::declare(old, "a", definition, at(second)).unwrap()
}

fn claim(row: &mut Row, second: i64) -> Claim {
    let claim = row.begin(&row.timing().unwrap(), at(second)).unwrap();
    row.lease(1, at(second), LEASE);
    claim
}

fn hand_back(row: &mut Row, claim: Claim, second: i64) -> Option<Entry> {
    row.hand_back(&row.timing().unwrap(), claim, at(second))
}

fn end(row: &mut Row, outcome: Outcome, exit: Exit, second: i64) -> Next {
    let ending = Ending {
        started_at: at(second),
        ended_at: at(second),
        outcome,
        note: None,
        value: None,
    };
    row.end(&row.timing().unwrap(), ending, exit).1
}

/// A one-shot whose first attempt has snoozed until second 20.
fn snoozed() -> Row {
    let (mut row, delay) = (declare(None, ONCE, "{}", 0), Duration::from_secs(10));
    claim(&mut row, 10);
    end(&mut row, Outcome::Snoozed(delay), Exit::Snoozed(delay), 10);
    row
}

#[test]
fn a_snoozed_run_outlives_a_claim_that_never_starts() {
    let mut row = snoozed();
    let (before, claim) = (row.clone(), claim(&mut row, 20));
    hand_back(&mut row, claim, 21);
    assert_eq!(row, before);
}

#[test]
fn a_failed_run_can_still_be_retried_after_a_claim_that_never_starts() {
    let mut row = declare(None, "every 10s", "{}", 0);
    claim(&mut row, 10);
    end(&mut row, Outcome::Failed("no".into()), Exit::Failed, 10);
    let claim = claim(&mut row, 20);
    assert!(!row.has_failed());
    hand_back(&mut row, claim, 21);
    assert_eq!(row.progress.last_error.as_deref(), Some("no"));
    assert!(row.retry(at(22)));
    let run = (row.progress.run_slot, row.progress.runs, row.next_attempt());
    assert_eq!(run, (Some(at(10)), 1, 2));
}

#[test]
fn the_last_of_its_times_outlives_a_claim_that_never_starts() {
    let mut row = declare(None, "every 10s", r#"{"times":1}"#, 0);
    let first = claim(&mut row, 10);
    hand_back(&mut row, first, 11);
    claim(&mut row, 35);
    assert_eq!(
        (row.progress.run_slot, row.progress.skipped),
        (Some(at(30)), 2)
    );
    end(&mut row, Outcome::Succeeded, Exit::Succeeded, 36);
    assert_eq!((row.progress.due_at, row.progress.next_slot), (None, None));
}

#[test]
fn a_one_shot_that_is_moved_under_a_claim_runs_only_at_its_new_time() {
    for (mut row, runs) in [(declare(None, ONCE, "{}", 0), 0), (snoozed(), 1)] {
        let claim = claim(&mut row, 20);
        let mut row = declare(Some(row), LATER, "{}", 21);
        hand_back(&mut row, claim, 22);
        let progress = &row.progress;
        assert_eq!((progress.run_slot, progress.runs), (None, runs));
        assert_eq!(progress.due_at, Some(at(600)));
    }
}

#[test]
fn an_abort_stands_if_the_attempt_never_starts_or_its_worker_dies() {
    for dies in [false, true] {
        let mut row = declare(None, ONCE, "{}", 0);
        let claim = claim(&mut row, 10);
        assert!(matches!(row.abort(at(11)), Abort::Requested));
        let entry = match dies {
            false => hand_back(&mut row, claim, 12),
            true => row.recover(&row.timing().unwrap(), at(50)),
        };
        assert_eq!(entry.unwrap().ending.error(), Some("it was aborted"));
        assert!(row.has_failed() && row.progress.due_at.is_none() && !row.progress.aborting);
    }
}

#[test]
fn a_success_stands_if_the_abort_comes_too_late() {
    let mut row = declare(None, ONCE, "{}", 0);
    claim(&mut row, 10);
    row.abort(at(11));
    assert_eq!(
        end(&mut row, Outcome::Succeeded, Exit::Succeeded, 11),
        Next::Done
    );
    assert!(!row.retry(at(12)));
}

#[test]
fn run_now_adds_nothing_to_a_run_whose_worker_has_died() {
    let mut row = declare(None, ONCE, "{}", 0);
    claim(&mut row, 10);
    row.run_now(at(50));
    assert_eq!(row.progress.asked, 0);
}

#[test]
fn a_clock_that_was_only_a_little_ahead_moves_no_slot() {
    for (ahead, due) in [(2 * 3600, 2 * 3600 + 10), (4 * 3600, 10)] {
        let mut row = declare(None, "every 10s", "{}", ahead);
        row.correct_clock(&row.timing().unwrap(), at(0));
        assert_eq!(row.progress.due_at, Some(at(due)));
    }
}

#[test]
fn the_same_upsert_under_the_corrected_clock_mends_the_slot() {
    let row = declare(None, "cron TZ=UTC 0 * * * *", "{}", 365 * 86_400);
    let row = declare(Some(row), "cron TZ=UTC 0 * * * *", "{}", 60);
    assert_eq!(
        (row.progress.due_at, row.progress.skipped),
        (Some(at(3600)), 0)
    );
}
