use super::super::allowance::{GroupState, Lead};
use super::*;
use crate::Limits;

const NOW: i64 = 100;

fn at(second: i64) -> Micros {
    Micros::new(second * 1_000_000)
}

fn queue(group: &str, handler: &str, priority: i64) -> QueueId {
    QueueId {
        group: group.to_owned(),
        handler: handler.to_owned(),
        priority,
    }
}

fn contender(group: &str, priority: i64, since: i64, jobs: usize) -> Contender {
    let (queue, since) = (queue(group, "own", priority), at(since));
    Contender::new(DueQueue { queue, since, jobs }, since)
}

fn limit(contender: &mut Contender, concurrency: usize) {
    let state = GroupState {
        limits: Limits::new().concurrency(concurrency),
        ..GroupState::default()
    };
    contender.set_limits(Allowance::new(&state, Lead::default(), at(NOW)), 7);
}

/// Adds a queue of this handler, which is this worker's if its name starts with `own`.
fn add(contender: &mut Contender, handler: &str, since: Option<i64>) {
    contender.add(Member {
        queue: queue("g", handler, 0),
        since: since.map(at),
        is_own: handler.starts_with("own"),
    });
}

fn line_up(contender: &mut Contender, firsts: &[&[i64]], limit: usize) {
    let place = |&second| SortKey {
        due_at: at(second),
        write_order: 0,
        key: 0,
    };
    let firsts = Vec::from_iter(
        firsts
            .iter()
            .map(|jobs| Vec::from_iter(jobs.iter().map(place))),
    );
    contender.line_up(&firsts, limit, at(NOW));
}

fn dealt(contenders: &mut [Contender], room: usize, lowest: i64) -> Vec<usize> {
    deal(contenders, room, lowest);
    contenders.iter().flat_map(|it| it.dealt.clone()).collect()
}

fn holds(contender: &Contender) -> Vec<(String, Micros)> {
    let next_wakeups = contender.next_wakeups(i64::MIN, at(NOW)).into_iter();
    next_wakeups
        .map(|it| (it.queue.handler, it.wait.until))
        .collect()
}

#[test]
fn priority_comes_first_and_the_rest_is_shared_from_the_front_of_the_line() {
    let all = || {
        [
            contender("late", 0, 9, COUNT_CAP),
            contender("early", 0, 1, COUNT_CAP),
            contender("short", 0, 5, 2),
            contender("high", 1, 9, 3),
            contender("low", -1, 0, 9),
        ]
    };
    assert_eq!(dealt(&mut all(), 4, i64::MIN), [0, 1, 0, 3, 0]);
    assert_eq!(dealt(&mut all(), 100, i64::MIN), [47, 48, 2, 3, 0]);
    assert_eq!(dealt(&mut all(), 100, 1), [0, 0, 0, 3, 0]);
}

#[test]
fn a_group_that_was_served_goes_to_the_back_and_one_that_found_no_room_keeps_its_place() {
    let mut all = [
        contender("a", 0, 1, 9),
        contender("b", 0, 2, 9),
        contender("empty", 0, 0, 0),
    ];
    limit(&mut all[0], 1);
    assert_eq!(dealt(&mut all, 1, i64::MIN), [1, 0, 0]);
    let (until, max_claims) = (at(NOW), Some(1));
    assert_eq!(
        all[0].next_wakeups(i64::MIN, until)[0].wait,
        GroupWait { until, max_claims }
    );
    assert_eq!(
        all[0].shares(until).next().unwrap().version.unwrap().seen,
        7
    );
    assert_eq!((holds(&all[1]).len(), holds(&all[2]).len()), (0, 1));
}

#[test]
fn a_groups_queues_are_merged_by_time_as_far_as_their_jobs_are_known() {
    for (room, expected) in [(3, [1, 2]), (9, [2, 3])] {
        let mut group = contender("g", 0, 1, 9);
        add(&mut group, "own too", None);
        line_up(&mut group, &[&[2, 4, 8], &[1, 3, 5]], 3);
        assert_eq!(dealt(&mut [group], room, i64::MIN), expected);
    }
}

#[test]
fn the_last_place_is_left_to_an_earlier_job_of_another_worker_and_only_that_is_woken() {
    let mut group = [contender("g", 0, 1, 9)];
    limit(&mut group[0], 2);
    add(&mut group[0], "rival", None);
    add(&mut group[0], "other", None);
    line_up(&mut group[0], &[&[5, 6, 7], &[1], &[2]], 9);
    assert_eq!(dealt(&mut group, 9, i64::MIN), [1, 0, 0]);
    let expected = [
        ("own".to_owned(), at(NOW) + POLL),
        ("rival".to_owned(), at(NOW)),
    ];
    assert_eq!(holds(&group[0]), expected);
    assert!(group[0].frees_others());
}

#[test]
fn a_queue_whose_worker_does_not_come_is_not_waited_for() {
    let mut group = [contender("g", 0, 1, 9)];
    limit(&mut group[0], 1);
    add(&mut group[0], "rival", Some(NOW - 2));
    line_up(&mut group[0], &[&[5], &[1]], 9);
    assert_eq!(dealt(&mut group, 9, i64::MIN), [1, 0]);
    assert_eq!(holds(&group[0])[1], ("rival".to_owned(), at(NOW - 2)));
}
