//! Edits that meet a claim at moments which a test against a database cannot pick.

use std::time::Duration;

use super::*;
use crate::Outcome;
use crate::schedule::{Exit, Next};

const ONCE: &str = "once 1970-01-01T00:00:10Z";
const LATER: &str = "once 1970-01-01T00:10:00Z";

fn at(second: i64) -> Micros {
    Micros::new(second * 1_000_000)
}

fn declare(old: Option<Job>, schedule: &str, options: &str, second: i64) -> Job {
    let definition = Definition {
        schedule: schedule.to_owned(),
        options: options.to_owned(),
        ..Definition::default()
    };
    Job::define(old, "a", definition, second, at(second)).unwrap()
}

fn claim(job: &mut Job, second: i64) -> Undo {
    job.claim = Some(Claim {
        id: 1,
        worker: 1,
        at: at(second),
        group: String::new(),
        has_lease: true,
    });
    job.begin(&job.timing().unwrap(), at(second)).unwrap()
}

fn undo_claim(job: &mut Job, undo: Undo, second: i64) -> Option<HistoryEntry> {
    job.undo_claim(job.timing().ok().as_ref(), &undo, at(second))
}

fn end(job: &mut Job, outcome: Outcome, exit: Exit, second: i64) -> Next {
    let ending = Ending {
        started_at: at(second),
        ended_at: at(second),
        outcome,
        note: None,
        value: None,
    };
    job.end(&job.timing().unwrap(), ending, exit).1
}

/// A one-shot whose first attempt has snoozed until second 20.
fn snoozed() -> Job {
    let (mut job, delay) = (declare(None, ONCE, "{}", 0), Duration::from_secs(10));
    claim(&mut job, 10);
    end(&mut job, Outcome::Snoozed(delay), Exit::Snoozed(delay), 10);
    job
}

#[test]
fn a_snoozed_run_outlives_a_claim_that_never_starts() {
    let mut job = snoozed();
    let (before, claim) = (job.clone(), claim(&mut job, 20));
    undo_claim(&mut job, claim, 21);
    assert_eq!(job, before);
}

#[test]
fn a_failed_run_can_still_be_retried_after_a_claim_that_never_starts() {
    let mut job = declare(None, "every 10s", "{}", 0);
    claim(&mut job, 10);
    end(&mut job, Outcome::Failed("no".into()), Exit::Failed, 10);
    let claim = claim(&mut job, 20);
    assert!(!job.has_failed());
    undo_claim(&mut job, claim, 21);
    assert_eq!(job.progress.last_error.as_deref(), Some("no"));
    assert!(job.retry(at(22)));
    let run = (job.progress.run_slot, job.progress.runs, job.next_attempt());
    assert_eq!(run, (Some(at(10)), 1, 2));
}

#[test]
fn the_last_of_its_times_outlives_a_claim_that_never_starts() {
    let mut job = declare(None, "every 10s", r#"{"times":1}"#, 0);
    let first = claim(&mut job, 10);
    undo_claim(&mut job, first, 11);
    claim(&mut job, 35);
    assert_eq!(
        (job.progress.run_slot, job.progress.skipped),
        (Some(at(30)), 2)
    );
    end(&mut job, Outcome::Succeeded, Exit::Succeeded, 36);
    assert_eq!((job.progress.due_at, job.progress.next_slot), (None, None));
}

#[test]
fn a_one_shot_that_is_moved_under_a_claim_runs_only_at_its_new_time() {
    for (mut job, runs) in [(declare(None, ONCE, "{}", 0), 0), (snoozed(), 1)] {
        let claim = claim(&mut job, 20);
        let mut job = declare(Some(job), LATER, "{}", 21);
        undo_claim(&mut job, claim, 22);
        let progress = &job.progress;
        assert_eq!((progress.run_slot, progress.runs), (None, runs));
        assert_eq!(progress.due_at, Some(at(600)));
    }
}

#[test]
fn an_abort_stands_if_the_attempt_never_starts_or_its_worker_dies() {
    for dies in [false, true] {
        let mut job = declare(None, ONCE, "{}", 0);
        let claim = claim(&mut job, 10);
        assert!(matches!(job.abort(at(11)), Abort::Requested));
        let entry = match dies {
            false => undo_claim(&mut job, claim, 12),
            true => job.rescue(at(50)),
        };
        assert_eq!(entry.unwrap().ending.error(), Some("it was aborted"));
        assert!(job.has_failed() && job.progress.due_at.is_none() && !job.progress.aborting);
    }
}

#[test]
fn a_success_stands_if_the_abort_comes_too_late() {
    let mut job = declare(None, ONCE, "{}", 0);
    claim(&mut job, 10);
    job.abort(at(11));
    assert_eq!(
        end(&mut job, Outcome::Succeeded, Exit::Succeeded, 11),
        Next::Done
    );
    assert!(!job.retry(at(12)));
}

#[test]
fn run_now_adds_nothing_to_a_run_whose_worker_has_died() {
    let mut job = declare(None, ONCE, "{}", 0);
    claim(&mut job, 10);
    job.claim.as_mut().unwrap().has_lease = false;
    job.run_now(at(50));
    assert_eq!(job.progress.asked, 0);
}

#[test]
fn a_clock_that_was_only_a_little_ahead_moves_no_slot() {
    for (ahead, due) in [(2 * 3600, 2 * 3600 + 10), (4 * 3600, 10)] {
        let mut job = declare(None, "every 10s", "{}", ahead);
        job.correct_clock(&job.timing().unwrap(), at(0));
        assert_eq!(job.progress.due_at, Some(at(due)));
    }
}

#[test]
fn the_same_upsert_under_the_corrected_clock_mends_the_slot() {
    let job = declare(None, "cron TZ=UTC 0 * * * *", "{}", 365 * 86_400);
    let job = declare(Some(job), "cron TZ=UTC 0 * * * *", "{}", 60);
    assert_eq!(
        (job.progress.due_at, job.progress.skipped),
        (Some(at(3600)), 0)
    );
}

#[test]
fn a_one_shot_that_is_due_again_keeps_its_place_even_through_a_claim_that_never_starts() {
    let once = |second| format!("once 1970-01-01T00:00:{second}Z");
    let place = |job: &Job| (job.progress.due_at, job.progress.next_slot);
    let mut job = declare(Some(declare(None, ONCE, "{}", 10)), &once(15), "{}", 15);
    assert_eq!(
        (place(&job), job.write_order),
        ((Some(at(10)), Some(at(15))), 10)
    );
    assert_eq!(declare(Some(job.clone()), &once(15), "{}", 16), job);

    let undo = claim(&mut job, 20);
    let mut job = declare(Some(job), &once(21), "{}", 21);
    undo_claim(&mut job, undo, 22);
    assert_eq!(place(&job), (Some(at(10)), Some(at(21))));
    let job = declare(Some(job), LATER, "{}", 23);
    assert_eq!((job.progress.due_at, job.write_order), (Some(at(600)), 23));
}

#[test]
fn an_attempt_that_is_cut_off_keeps_its_place_and_waits_from_then() {
    let mut job = declare(None, ONCE, "{}", 0);
    claim(&mut job, 10);
    assert_eq!(job.rescue(at(600)).unwrap().due_since, at(10));
    let progress = &job.progress;
    assert_eq!(
        (progress.due_at, progress.waits_since()),
        (Some(at(10)), Some(at(600)))
    );
}

#[test]
fn a_claimed_retry_answers_a_run_now_only_if_that_came_before_its_start() {
    for (started, asked) in [(22, 0), (20, 1)] {
        let mut job = snoozed();
        let undo = claim(&mut job, 20);
        job.run_now(at(21));
        job.absorb_run_now(&undo, Some(at(started)));
        assert_eq!(job.progress.asked, asked);
    }
}
