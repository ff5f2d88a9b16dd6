use super::*;
use crate::Limits;
use crate::store::db::GroupState;

const NOW: i64 = 10_000_000;

fn at(offset: i64) -> Micros {
    Micros::new(NOW + offset)
}

/// Adds a group with this limit. Each queue is a handler, a priority and when it wakes.
fn add(turns: &mut Turns, group: &str, limit: usize, queues: &[(&str, i64, i64)]) {
    let wakeup = |&(handler, priority, offset): &(&str, i64, i64)| Wakeup {
        queue: Queue {
            group: group.into(),
            handler: handler.into(),
            priority,
        },
        at: at(offset),
        is_held: false,
    };
    let state = GroupState {
        limits: Limits::new().concurrency(limit),
        ..GroupState::default()
    };
    let allowance = Allowance::new(&state, Duration::ZERO, at(0));
    turns.add(queues.iter().map(wakeup), allowance, 0, |handler| {
        handler == "own"
    });
}

fn dealt(turns: &Turns, room: usize) -> Vec<(usize, i64, usize)> {
    let shares = turns.deal(room, i64::MIN).into_iter();
    Vec::from_iter(shares.map(|share| (share.group, share.priority, share.count)))
}

#[test]
fn room_is_shared_evenly_and_scarce_room_goes_to_those_that_waited_longest() {
    let mut turns = Turns::new(at(0));
    add(&mut turns, "late", 99, &[("own", 0, -1)]);
    add(&mut turns, "early", 1, &[("own", 0, -3)]);
    add(&mut turns, "middle", 99, &[("own", 0, -2)]);
    assert_eq!(dealt(&turns, 2), [(1, 0, 1), (2, 0, 1)]);
    assert_eq!(dealt(&turns, 9), [(1, 0, 1), (2, 0, 4), (0, 0, 4)]);
}

#[test]
fn a_lower_priority_waits_until_the_higher_is_drained_or_blocked() {
    let mut turns = Turns::new(at(0));
    add(
        &mut turns,
        "a",
        9,
        &[("own", 0, -9), ("own", 2, 0), ("own", 7, 1)],
    );
    add(&mut turns, "b", 1, &[("own", 1, -9)]);
    assert_eq!(dealt(&turns, 5), [(0, 2, 5)]);
    assert_eq!(turns.deal(5, 3), []);
    turns.drain(turns.deal(5, 0)[0], |_| false);
    assert_eq!(dealt(&turns, 5), [(1, 1, 1)]);
    turns.take(turns.deal(5, 0)[0]);
    assert_eq!(dealt(&turns, 5), [(0, 0, 5)]);
}

#[test]
fn each_queue_is_woken_when_it_could_next_start_a_job() {
    let mut turns = Turns::new(at(0));
    let groups = [
        ("served", 9),
        ("full", 1),
        ("empty", 9),
        ("later", 9),
        ("locked", 9),
        ("passed", 9),
    ];
    for (offset, (group, limit)) in (-9..).zip(groups) {
        add(&mut turns, group, limit, &[("own", 0, offset)]);
    }
    for share in turns.deal(5, 0) {
        match share.group {
            0 | 1 => _ = turns.take(share),
            _ => turns.drain(share, |_| false),
        }
    }
    let head = |queue: &Queue| match &*queue.group {
        "later" => Some(at(77)),
        "locked" => Some(at(-5)),
        _ => None,
    };
    let wakeups = turns.wakeups(head, at(500));
    let wakeups = Vec::from_iter(
        wakeups
            .iter()
            .map(|it| (&*it.queue.group, it.at, it.is_held)),
    );
    let expected = [
        ("later", at(77), false),
        ("locked", at(0) + POLL, false),
        ("passed", at(-4), false),
        ("served", at(0), false),
        ("full", at(500), true),
    ];
    assert_eq!(wakeups, expected);
}

#[test]
fn the_last_place_is_left_to_an_earlier_job_of_another_worker() {
    let mut turns = Turns::new(at(0));
    add(
        &mut turns,
        "g",
        2,
        &[
            ("own", 0, 0),
            ("other", 0, -5),
            ("abandoned", 0, -2_000_000),
        ],
    );
    assert_eq!(
        Vec::from_iter(turns.rivals().iter().map(|queue| &*queue.handler)),
        ["other"]
    );
    turns.set_rivals(|queue| (queue.handler == "other").then_some(at(-50)));
    let share = turns.deal(9, 0)[0];
    assert!(turns.admits(share, at(-40)));
    turns.take(share);
    assert!(turns.admits(share, at(-60)) && !turns.admits(share, at(-40)));
    assert!(!turns.has_more());
}
