use std::collections::BTreeMap;

use super::level::CROWD;
use super::*;

impl AsMut<Link> for Link {
    fn as_mut(&mut self) -> &mut Link {
        self
    }
}

const TICK: i128 = 1 << 20;

/// A wheel beside a sorted map that does the same.
struct Pair {
    wheel: Wheel,
    timers: Slab<Link>,
    model: BTreeMap<Key, Id>,
    now: Time,
    sequence: u64,
    /// The visit that a driver would have planned.
    planned: Key,
}

impl Pair {
    fn new(now: i128) -> Pair {
        let now = Time::from_nanos(now);
        Pair {
            wheel: Wheel::new(now),
            timers: Slab::new(),
            model: BTreeMap::new(),
            now,
            sequence: 0,
            planned: Key::MAX,
        }
    }

    fn insert(&mut self, delay: i128) -> Key {
        self.sequence += 1;
        let key = Key::new(self.now.shifted(delay), self.sequence);
        let id = self.timers.insert(Link::new(key));
        self.planned = self.planned.min(self.wheel.insert(&mut self.timers, id));
        self.model.insert(key, id);
        key
    }

    fn remove(&mut self, key: Key) {
        let id = self.model.remove(&key).unwrap();
        self.wheel.remove(&mut self.timers, id);
        assert_eq!(self.timers.remove(id).key(), key);
    }

    /// Returns how many timers fired.
    fn visit(&mut self, now: Time, budget: usize) -> usize {
        self.now = now;
        let mut fired = Vec::new();
        self.wheel.expire(&mut self.timers, now, |id, link| {
            fired.push((link.key(), id))
        });
        fired.sort_unstable();
        let later = self.model.split_off(&Key::due_at(now));
        assert_eq!(
            fired,
            Vec::from_iter(std::mem::replace(&mut self.model, later))
        );
        fired.iter().for_each(|&(_, id)| _ = self.timers.remove(id));
        self.wheel.cascade_ahead(&mut self.timers, budget);
        self.planned = self.wheel.next_visit();
        fired.len()
    }

    fn check(&self) {
        assert_eq!(self.wheel.len(), self.model.len());
        assert_eq!(self.timers.len(), self.model.len());
        let first = self.model.keys().next().copied().unwrap_or(Key::MAX);
        assert!(self.planned <= first && self.wheel.next_visit() <= first);
        assert_eq!(self.wheel.next_visit() == Key::MAX, self.model.is_empty());
    }
}

/// Up to `2^bits` nanoseconds, with every magnitude equally likely.
fn any_span(rng: &mut fastrand::Rng, bits: u32) -> i128 {
    let bits = rng.u32(0..=bits);
    rng.i128(0..1 << bits)
}

#[test]
fn agrees_with_a_sorted_map() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The widest reaches every level.
        let bits = [24, 30, 36, 50, 77][seed as usize % 5];
        let mut pair = Pair::new(-any_span(&mut rng, 78));
        for _ in 0..400 {
            let span = any_span(&mut rng, bits);
            match rng.u32(..100) {
                0 => (0..2 * CROWD).for_each(|_| _ = pair.insert(span + rng.i128(0..TICK))),
                1..5 => _ = pair.insert(-span),
                5..50 => _ = pair.insert(span),
                50..70 => {
                    let from = Key::due_at(pair.now.shifted(span));
                    let keys =
                        Vec::from_iter(pair.model.range(from..).map(|(&key, _)| key).take(40));
                    keys.into_iter()
                        .step_by(rng.usize(1..40))
                        .for_each(|key| pair.remove(key));
                }
                70..72 => _ = pair.visit(pair.now.shifted(-span >> 8), 64),
                72..85 => _ = pair.visit(pair.now.shifted(span >> 6), 64),
                _ if pair.planned == Key::MAX || pair.planned.deadline().nanos() > 1 << 70 => {}
                _ => _ = pair.visit(pair.planned.deadline().max(pair.now), 64),
            }
            pair.check();
        }
    }
}

#[test]
fn a_lone_timer_takes_one_visit_at_any_distance() {
    for bits in 0..78 {
        let mut pair = Pair::new(12_345);
        let key = pair.insert((1 << bits) + 7);
        assert_eq!((pair.planned, pair.wheel.next_visit()), (key, key));
        assert_eq!(pair.visit(key.deadline().shifted(-1), 0), 0);
        assert_eq!(pair.planned, key);
        assert_eq!(pair.visit(key.deadline(), 0), 1);
    }
}

#[test]
fn a_timer_goes_into_the_lowest_level_that_reaches_it() {
    let cases = [
        (0, 0),
        (127, 0),
        (128, 1),
        (8190, 1),
        (8191, 2),
        (8192, 2),
        (1 << 19, 3),
    ];
    for (ticks, level) in cases {
        let mut pair = Pair::new(TICK);
        let key = pair.insert(ticks * TICK);
        assert_eq!(pair.timers[pair.model[&key]].level, level, "{ticks}");
    }
}

#[test]
fn a_crowd_moves_down_in_steps_before_it_is_due() {
    let mut pair = Pair::new(0);
    let first = pair.insert(20_000 * TICK);
    (1..1000).for_each(|index| _ = pair.insert(20_000 * TICK + index));
    let on_level = |pair: &Pair, level| {
        pair.model
            .values()
            .filter(|&&id| pair.timers[id].level == level)
            .count()
    };
    for (level, tick) in [(1, 3 * 4096), (0, 311 * 64)] {
        for step in 1..=10 {
            assert_eq!(pair.planned.deadline(), Time::from_nanos(tick * TICK));
            pair.visit(pair.planned.deadline(), 100);
            assert_eq!(on_level(&pair, level), step * 100);
        }
    }
    assert_eq!(pair.planned, first);
}

#[test]
fn after_a_step_back_timers_spread_out_again() {
    let mut pair = Pair::new(0);
    pair.insert(TICK);
    pair.visit(Time::from_nanos(-1000 * TICK), 0);
    let keys = [pair.insert(TICK), pair.insert(2 * TICK)];
    let [first, second] = keys.map(|key| pair.timers[pair.model[&key]].index);
    assert_ne!(first, second);
}

#[test]
fn a_timer_that_is_never_due_needs_no_visit() {
    let (mut wheel, mut timers) = (Wheel::new(Time::from_nanos(0)), Slab::new());
    let key = Key::new(Time::from_nanos(0) + std::time::Duration::MAX, 9);
    assert_eq!((key.deadline(), key.sequence()), (Time::NEVER, 9));
    let id = timers.insert(Link::new(key));
    assert_eq!(wheel.insert(&mut timers, id), Key::MAX);
    wheel.remove(&mut timers, id);
    assert_eq!((wheel.len(), wheel.next_visit()), (0, Key::MAX));
}

#[test]
fn a_slab_reuses_its_room_and_gives_it_back() {
    let mut slab = Slab::new();
    let first = slab.insert(0);
    assert!(slab.capacity() <= 4 && Id::from_bits(1 << 32).is_none());
    for _ in 0..3 {
        let ids = Vec::from_iter((1..10_240).map(|value| (value, slab.insert(value))));
        assert_eq!((slab.len(), slab.capacity()), (10_240, 10_240));
        assert_eq!(Id::from_bits(ids[9].1.to_bits()), Some(ids[9].1));
        let walked = (0..).map_while(|index| slab.chunk(index)).flatten();
        assert_eq!(
            walked.filter(|&(id, value)| slab[id] == *value).count(),
            10_240
        );
        for (value, id) in ids {
            assert_eq!((slab.remove(id), slab.get(id)), (value, None));
        }
        assert_eq!((slab[first], slab.capacity()), (0, 2048));
    }
}

#[test]
fn one_budget_covers_the_crowds_of_all_levels() {
    let mut pair = Pair::new(0);
    // The next slots of levels 1 and 2, once the time below has come.
    for tick in [4 * 4096 - 64, 4 * 4096] {
        (0..300).for_each(|_| _ = pair.insert(tick * TICK));
    }
    pair.visit(Time::from_nanos((3 * 4096 + 1) * TICK), 0);
    pair.visit(Time::from_nanos((4 * 4096 - 128) * TICK), 400);
    let on_level = |level| {
        pair.model
            .values()
            .filter(|&&id| pair.timers[id].level == level)
            .count()
    };
    assert_eq!([0, 1, 2].map(on_level), [300, 100, 200]);
}
