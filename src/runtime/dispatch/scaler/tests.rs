use super::*;

const NOBODY: Help = Help {
    runner: false,
    driver: false,
};
const RUNNER: Help = Help {
    runner: true,
    ..NOBODY
};
const DRIVER: Help = Help {
    driver: true,
    ..NOBODY
};

fn at(micros: u64) -> Time {
    Time::ZERO + Duration::from_micros(micros)
}

fn pace(polls: u32, elapsed: Duration) -> Pace {
    let typical_poll = elapsed / polls;
    Pace {
        polls,
        elapsed,
        typical_poll,
    }
}

fn poll_with_work_left(scaler: &mut Scaler) -> Help {
    match scaler.on_poll() {
        true => scaler.on_work_left(),
        false => NOBODY,
    }
}

/// A scaler whose driver has just handed a flood to one runner.
fn in_a_flood() -> Scaler {
    let mut scaler = Scaler::new(4);
    let review = scaler.review(at(0), 1000, false);
    assert!(review.runner && review.hand_over && review.next < at(1000));
    scaler.on_slice_start(true);
    scaler
}

#[test]
fn the_first_work_wakes_a_runner_and_the_second_the_driver() {
    let mut scaler = Scaler::new(2);
    let help = [(); 3].map(|()| scaler.on_work());
    assert_eq!(help, [RUNNER, DRIVER, NOBODY]);
}

#[test]
fn one_thread_needs_one_runner_and_no_watch() {
    let mut scaler = Scaler::new(1);
    assert_eq!([(); 2].map(|()| scaler.on_work()), [RUNNER, NOBODY]);
    scaler.on_slice_start(true);
    assert_eq!(
        [poll_with_work_left(&mut scaler), scaler.on_work()],
        [NOBODY; 2]
    );
    assert!(scaler.on_slice_end(pace(1, Duration::from_secs(1)), true));
    let review = scaler.review(at(0), 5, true);
    assert!(!review.runner && !review.hand_over && review.next == Time::NEVER);
}

#[test]
fn quick_polls_stay_with_one_runner() {
    let mut scaler = in_a_flood();
    for _ in 0..900 {
        assert_eq!(
            [poll_with_work_left(&mut scaler), scaler.on_work()],
            [NOBODY; 2]
        );
    }
    assert!(!scaler.review(at(1000), 1000, true).runner);
    assert!(scaler.on_slice_end(pace(900, Duration::from_millis(1)), true));
}

#[test]
fn work_behind_a_poll_that_blocks_gets_a_runner_at_the_next_look() {
    let mut scaler = in_a_flood();
    poll_with_work_left(&mut scaler);
    assert!(
        !scaler.review(at(10), 999, false).runner,
        "too soon to tell"
    );
    let review = scaler.review(at(1000), 999, false);
    assert!(review.runner && review.hand_over);
}

#[test]
fn a_runner_that_never_arrives_is_replaced() {
    let mut scaler = Scaler::new(2);
    assert_eq!([scaler.on_work(), scaler.on_work()], [RUNNER, DRIVER]);
    assert!(!scaler.review(at(0), 2, false).runner);
    assert!(scaler.review(at(1000), 2, false).runner);
}

#[test]
fn slow_polls_add_runners_one_by_one_and_quick_ones_send_them_away() {
    let mut scaler = in_a_flood();
    assert!(scaler.on_slice_end(pace(3, Duration::from_micros(600)), true));
    for _ in 0..3 {
        scaler.on_slice_start(true);
        assert_eq!(
            [(); 2].map(|()| poll_with_work_left(&mut scaler)),
            [RUNNER, NOBODY]
        );
    }
    scaler.on_slice_start(true);
    let come_back =
        [(); 4].map(|()| scaler.on_slice_end(pace(5000, Duration::from_micros(500)), true));
    assert_eq!(come_back, [false, false, false, true]);
}

#[test]
fn the_watch_ends_with_the_work_and_starts_anew() {
    let mut scaler = in_a_flood();
    assert!(!scaler.on_slice_end(pace(1000, Duration::from_micros(100)), false));
    assert_eq!(scaler.review(at(150), 0, true).next, Time::NEVER);
    assert_eq!([scaler.on_work(), scaler.on_work()], [RUNNER, DRIVER]);
}

#[test]
fn hand_overs_for_lone_jobs_are_rationed_until_a_job_blocks() {
    let mut scaler = Scaler::new(2);
    let mut run_lone = |micros, takes| {
        let review = scaler.review(at(micros), 1, true);
        scaler.on_slice_start(true);
        scaler.on_slice_end(pace(1, takes), false);
        review.hand_over
    };
    let hand_overs = (0..1000).filter(|index| run_lone(index * 1000, Duration::ZERO));
    assert_eq!(hand_overs.count(), LONE_BURST as usize + 20);
    run_lone(1_000_000, BLOCKED_SLICE);
    assert!((0..100).all(|_| run_lone(1_000_001, Duration::ZERO)));
}

#[test]
fn runners_that_only_wait_for_each_other_are_not_taken_for_slow() {
    let mut scaler = in_a_flood();
    scaler.on_slice_start(false);
    let contended = Pace {
        typical_poll: Duration::from_nanos(300),
        ..pace(100, Duration::from_micros(500))
    };
    assert!(!scaler.on_slice_end(contended, true));
    assert_eq!(poll_with_work_left(&mut scaler), NOBODY);
}
