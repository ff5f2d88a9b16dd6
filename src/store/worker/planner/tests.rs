use super::*;

const LEASE: Duration = Duration::from_secs(30);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn free(permits: usize) -> Load {
    Load {
        may_claim: true,
        free_permits: permits,
        ..Load::default()
    }
}

/// A planner that has looked once, and found nothing.
fn idle_planner(is_server: bool) -> (Planner, Instant) {
    let now = Instant::now();
    let mut planner = Planner::new(LEASE, is_server, now);
    planner.keep_up_at(now + YEAR);
    let agenda = round(&mut planner, &free(4), now);
    commit(&mut planner, &agenda, 0, now);
    (planner, now)
}

#[track_caller]
fn round(planner: &mut Planner, load: &Load, now: Instant) -> Agenda {
    match planner.next(load, now) {
        Step::Round(agenda) => agenda,
        step => panic!("{step:?}"),
    }
}

fn commit(planner: &mut Planner, agenda: &Agenda, claimed: usize, now: Instant) {
    planner.on_round(agenda, Prospect::default(), claimed, ms(1), now);
}

#[test]
fn a_poll_only_reads_and_a_wake_up_claims_for_the_free_permits() {
    let (mut planner, now) = idle_planner(true);
    assert_eq!(planner.next(&free(4), now), Step::Wait(now + POLL));
    assert!(planner.is_settled(&free(4), now));
    let poll = round(&mut planner, &free(4), now + POLL);
    assert!(poll.demand.unwrap().only_look);
    commit(&mut planner, &poll, 0, now + POLL);

    planner.on_wake_up(now + POLL);
    assert!(!planner.is_settled(&free(4), now + POLL));
    let demand = round(&mut planner, &free(4), now + POLL).demand.unwrap();
    assert_eq!((demand.only_look, demand.room), (false, 4));
}

#[test]
fn a_wake_up_during_a_round_is_not_lost() {
    let (mut planner, now) = idle_planner(true);
    let poll = round(&mut planner, &free(4), now + POLL);
    planner.on_wake_up(now + POLL);
    commit(&mut planner, &poll, 0, now + POLL);
    assert!(
        !round(&mut planner, &free(4), now + POLL)
            .demand
            .unwrap()
            .only_look
    );
}

#[test]
fn it_claims_ahead_only_while_attempts_end_promptly() {
    let room_after = |took, wait| {
        let (mut planner, now) = idle_planner(true);
        (0..3).for_each(|_| planner.on_attempt_ended(took, now));
        planner.on_wake_up(now);
        let load = Load {
            waiting: 1,
            ..free(4)
        };
        round(&mut planner, &load, now + wait).demand.unwrap().room
    };
    assert_eq!(
        [
            room_after(ms(5), ms(0)),
            room_after(ms(500), ms(0)),
            room_after(ms(5), ms(500))
        ],
        [9, 3, 3]
    );
}

#[test]
fn the_results_of_a_batch_share_a_commit_with_the_next_claim() {
    let (mut planner, now) = idle_planner(true);
    planner.on_wake_up(now);
    let claim = round(&mut planner, &free(4), now);
    commit(&mut planner, &claim, 3, now);
    let load = |results| Load {
        held: 3,
        active: 3 - results,
        results,
        ..free(4)
    };
    assert_eq!(planner.next(&load(1), now), Step::Wait(now + LINGER));
    let agenda = round(&mut planner, &load(3), now);
    assert_eq!((agenda.results, agenda.demand.is_some()), (3, true));
}

#[test]
fn large_batches_are_written_and_claimed_side_by_side() {
    let (mut planner, now) = idle_planner(true);
    planner.on_wake_up(now);
    let load = Load {
        held: 100,
        results: 100,
        ..free(100)
    };
    let (first, second) = (
        round(&mut planner, &load, now),
        round(&mut planner, &load, now),
    );
    assert_eq!((first.results, first.demand), (100, None));
    assert_eq!((second.results, second.demand.unwrap().room), (0, 100));
    assert!(matches!(planner.next(&load, now), Step::Wait(_)));
}

#[test]
fn a_renewal_waits_neither_for_a_claim_nor_for_the_upkeep() {
    let (mut planner, now) = idle_planner(true);
    let load = Load {
        held: 1,
        active: 1,
        renew_at: Some(now),
        ..free(0)
    };
    planner.keep_up_at(now);
    assert!(round(&mut planner, &load, now).renew);
    assert_eq!(planner.next(&load, now), Step::Upkeep);

    let (mut planner, now) = idle_planner(true);
    round(&mut planner, &free(4), now + POLL);
    assert!(round(&mut planner, &load, now + POLL).renew);
}

#[test]
fn a_full_scheduler_gets_a_claim_only_if_others_compete_for_it() {
    let (mut planner, now) = idle_planner(true);
    planner.on_wake_up(now);
    assert_eq!(planner.next(&free(0), now), Step::Wait(now + POLL));
    let contested = Load {
        has_rivals_queued: true,
        ..free(0)
    };
    let agenda = round(&mut planner, &contested, now);
    assert_eq!(
        agenda.demand.map(|it| (it.room, it.patience)),
        Some((1, PATIENCE))
    );
    commit(&mut planner, &agenda, 0, now);

    // Other workers get their chance, and then it waits twice as long.
    planner.on_out_of_patience(PATIENCE, now);
    planner.on_wake_up(now);
    assert!(matches!(
        planner.next(&contested, now + POLL),
        Step::Wait(_)
    ));
    assert_eq!(
        round(&mut planner, &contested, now + 2 * POLL)
            .demand
            .unwrap()
            .patience,
        2 * PATIENCE
    );
}

#[test]
fn timeouts_bring_longer_waits_longer_limits_and_smaller_batches() {
    let (mut planner, mut now) = idle_planner(true);
    let load = Load {
        held: 500,
        results: 500,
        ..Load::default()
    };
    let tries = [(); 4].map(|()| {
        let (agenda, limit) = (round(&mut planner, &load, now), planner.time_limit());
        let wait = planner.on_failure(&agenda, true, now);
        assert_eq!(planner.next(&load, now), Step::Wait(now + wait));
        now += wait;
        (agenda.results, limit.as_millis(), wait.as_millis())
    });
    assert_eq!(
        tries,
        [
            (256, 3750, 25),
            (64, 3750, 50),
            (16, 3750, 100),
            (4, 7500, 200)
        ]
    );
}

#[test]
fn a_virtual_month_takes_a_dozen_polls() {
    let (mut planner, start) = idle_planner(false);
    let (load, mut now, mut polls) = (
        Load {
            is_time_paused: true,
            ..free(4)
        },
        start,
        0,
    );
    while now < start + Duration::from_secs(31 * 24 * 3600) {
        match planner.next(&load, now) {
            Step::Round(agenda) => commit(&mut planner, &agenda, 0, now),
            Step::Wait(until) => (now, polls) = (until, polls + 1),
            Step::Upkeep => unreachable!(),
        }
    }
    assert_eq!(polls, 13);
}
