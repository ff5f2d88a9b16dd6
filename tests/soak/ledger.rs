//! What the jobs of the soak test record, and the rules that they check.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tickwheel::{Deadline, WallClock};
use tokio::time::Instant;

pub const LIMIT: usize = 24;
pub const NAMES: usize = 32;
pub const GROUPS: usize = 6;

/// No group is ever given a higher limit.
pub const GROUP_LIMIT: usize = 3;

/// How many of the clock's latest steps are remembered.
const STEPS: usize = 64;

/// The payload of a panic that is part of the test.
pub struct Planned;

pub struct Ledger {
    pub clock: WallClock,
    pub operations: AtomicU64,
    pub is_over: AtomicBool,
    pub faults: Mutex<Vec<&'static str>>,
    /// Futures and closures that have been made and not dropped.
    pub alive: AtomicUsize,
    pub starts: AtomicU64,
    running: AtomicUsize,
    running_by_name: [AtomicUsize; NAMES],
    running_by_group: [AtomicUsize; GROUPS],
    origin: Instant,
    /// For each step: an instant after it, and by how much at most it put the wall clock ahead.
    steps: Mutex<VecDeque<(Instant, Duration)>>,
}

/// When a one-shot may start, counted from the ledger's origin.
#[derive(Clone, Copy)]
pub struct Due {
    time: Duration,
    /// When it was asked for, if it is on the wall clock.
    on_wall_since: Option<Instant>,
}

/// The story of one one-shot. It is checked when the last party lets go of it.
pub struct Fate {
    ledger: Arc<Ledger>,
    /// Two while a reset is under way.
    pub due: Mutex<[Due; 2]>,
    pub starts: AtomicUsize,
    pub cancel_wins: AtomicUsize,
}

/// Counts as alive until it is dropped, and may panic then.
pub struct Capture {
    ledger: Arc<Ledger>,
    panics: bool,
}

/// Counts as running until it is dropped.
pub struct Running {
    ledger: Arc<Ledger>,
    name: Option<usize>,
    group: Option<usize>,
}

impl Ledger {
    pub fn new() -> Ledger {
        let origin = Instant::now();
        Ledger {
            clock: WallClock::starting_at(UNIX_EPOCH),
            operations: AtomicU64::new(0),
            is_over: AtomicBool::new(false),
            faults: Mutex::default(),
            alive: AtomicUsize::new(0),
            starts: AtomicU64::new(0),
            running: AtomicUsize::new(0),
            running_by_name: Default::default(),
            running_by_group: Default::default(),
            origin,
            steps: Mutex::new([(origin, Duration::ZERO)].into()),
        }
    }

    /// A panic would be caught by the scheduler, so faults are collected.
    pub fn check(&self, holds: bool, fault: &'static str) {
        if !holds {
            let mut faults = self.faults.lock().unwrap();
            faults.retain(|&known| known != fault);
            faults.push(fault);
        }
    }

    /// Puts the wall clock at most `lead` ahead of the steady one.
    pub fn step_clock(&self, lead: Duration) {
        let mut steps = self.steps.lock().unwrap();
        self.clock.set(UNIX_EPOCH + self.origin.elapsed() + lead);
        if steps.len() == STEPS {
            let (_, forgotten) = steps.pop_front().unwrap();
            steps[0].1 = steps[0].1.max(forgotten);
        }
        steps.push_back((Instant::now(), lead));
    }

    pub fn due_in(&self, delay: Duration, on_wall: bool) -> (Due, Deadline) {
        let now = Instant::now();
        if !on_wall {
            let (time, on_wall_since) = (now + delay - self.origin, None);
            return (
                Due {
                    time,
                    on_wall_since,
                },
                (now + delay).into(),
            );
        }
        let deadline: SystemTime = self.clock.now() + delay;
        let (time, on_wall_since) = (deadline.duration_since(UNIX_EPOCH).unwrap(), Some(now));
        (
            Due {
                time,
                on_wall_since,
            },
            deadline.into(),
        )
    }

    /// Whether its clock has shown that time at some point since it was asked for.
    fn has_come(&self, due: Due) -> bool {
        let lead = due.on_wall_since.map_or(Duration::ZERO, |since| {
            let steps = self.steps.lock().unwrap();
            let in_force = steps.iter().rposition(|&(at, _)| at <= since).unwrap_or(0);
            steps
                .range(in_force..)
                .map(|&(_, lead)| lead)
                .max()
                .unwrap()
        });
        self.origin.elapsed() + lead >= due.time
    }

    pub fn capture(self: &Arc<Self>, panics: bool) -> Capture {
        self.alive.fetch_add(1, SeqCst);
        let ledger = Arc::clone(self);
        Capture { ledger, panics }
    }

    pub fn start(self: &Arc<Self>, name: Option<usize>, group: Option<usize>) -> Running {
        self.starts.fetch_add(1, SeqCst);
        self.check(self.running.fetch_add(1, SeqCst) < LIMIT, "over the limit");
        if let Some(name) = name {
            let others = self.running_by_name[name].fetch_add(1, SeqCst);
            self.check(others == 0, "runs of one name overlap");
        }
        if let Some(group) = group {
            let others = self.running_by_group[group].fetch_add(1, SeqCst);
            self.check(others < GROUP_LIMIT, "over a group's limit");
        }
        let ledger = Arc::clone(self);
        Running {
            ledger,
            name,
            group,
        }
    }

    pub fn fate(self: &Arc<Self>, due: Due) -> Arc<Fate> {
        Arc::new(Fate {
            ledger: Arc::clone(self),
            due: Mutex::new([due; 2]),
            starts: AtomicUsize::new(0),
            cancel_wins: AtomicUsize::new(0),
        })
    }
}

impl Fate {
    pub fn start(&self, group: Option<usize>) -> Running {
        self.starts.fetch_add(1, SeqCst);
        let due = *self.due.lock().unwrap();
        let is_due = due.into_iter().any(|due| self.ledger.has_come(due));
        self.ledger.check(is_due, "started early");
        self.ledger.start(None, group)
    }
}

impl Drop for Fate {
    fn drop(&mut self) {
        let total = *self.starts.get_mut() + *self.cancel_wins.get_mut();
        self.ledger
            .check(total <= 1, "started or cancelled more than once");
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.ledger.alive.fetch_sub(1, SeqCst);
        if self.panics && !std::thread::panicking() {
            std::panic::panic_any(Planned);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let ledger = &self.ledger;
        let by_name = self.name.map(|name| &ledger.running_by_name[name]);
        let by_group = self.group.map(|group| &ledger.running_by_group[group]);
        for count in [Some(&ledger.running), by_name, by_group]
            .into_iter()
            .flatten()
        {
            count.fetch_sub(1, SeqCst);
        }
    }
}
