//! Each interface, with one thing at a time varied from a base setting.

use std::time::Duration;

use harness::Case;
use harness::Unit::Nanos;

use super::{MILLION, periodic};
use crate::job::Quick;
use crate::runtime::Flavour::{CurrentThread, MultiThread};
use crate::workload::calls::{Interface, Setting, calls};
use crate::workload::recurring::Load;

const BASE: Setting = Setting {
    jobs: 10_000,
    flavour: MultiThread,
    limit: Some(64),
    large_futures: false,
    outside: false,
};

pub fn cases() -> Vec<Case> {
    let interfaces = [
        (Interface::Spawn, "spawn", "spawn and await, CPU"),
        (Interface::After, "after", "spawn_after and await, CPU"),
        (Interface::Reset, "reset", "reset, CPU"),
        (Interface::Abort, "abort", "spawn_after and abort, CPU"),
        (Interface::Shutdown, "shutdown", "shutdown, time"),
    ];
    let mut cases = Vec::new();
    for (interface, name, title) in interfaces {
        for (variant, label, setting) in settings(interface) {
            let id = format!("width/{name}/{variant}");
            let case = match interface {
                // The queue's shutdown only clears it, and tells no handle why.
                Interface::Shutdown => against_peers!(
                    id,
                    |p, C| calls::<C>(p, interface, setting),
                    "tickwheel": Wheel, "tasks": Tasks
                ),
                _ => against_peers!(id, |p, C| calls::<C>(p, interface, setting)),
            };
            cases.push(
                case.row("cost", Nanos, format!("{title} per job: {label}"))
                    .target(1.0),
            );
        }
    }
    for (variant, label, load) in loads() {
        let case = periodic::<Quick>(&format!("width/every/{variant}"), load);
        cases.push(
            case.row("cpu", Nanos, format!("spawn_every, CPU per run: {label}"))
                .target(1.0),
        );
    }
    cases
}

fn settings(interface: Interface) -> Vec<(&'static str, &'static str, Setting)> {
    let mut settings = vec![
        ("base", "10k jobs, multi-thread, limit 64", BASE),
        ("ten", "10 jobs", Setting { jobs: 10, ..BASE }),
        (
            "million",
            "1M jobs",
            Setting {
                jobs: MILLION,
                ..BASE
            },
        ),
        (
            "current-thread",
            "current-thread",
            Setting {
                flavour: CurrentThread,
                ..BASE
            },
        ),
        (
            "large",
            "2 KiB futures",
            Setting {
                large_futures: true,
                ..BASE
            },
        ),
    ];
    if interface != Interface::Shutdown {
        settings.push((
            "outside",
            "from a plain thread",
            Setting {
                outside: true,
                ..BASE
            },
        ));
    }
    // The limit matters only where jobs run.
    if matches!(interface, Interface::Spawn | Interface::After) {
        settings.push((
            "limit-one",
            "limit 1",
            Setting {
                limit: Some(1),
                ..BASE
            },
        ));
        settings.push((
            "no-limit",
            "no limit",
            Setting {
                limit: None,
                ..BASE
            },
        ));
    }
    settings
}

/// With no limit, the peer is a plain `interval` loop in a task.
fn loads() -> [(&'static str, &'static str, Load); 5] {
    let load = |jobs, millis, rounds| Load {
        jobs,
        period: Duration::from_millis(millis),
        spread: Duration::ZERO,
        rounds,
        limit: None,
        flavour: MultiThread,
    };
    let (base, ten) = (load(10_000, 50, 20), load(10, 5, 300));
    [
        ("base", "10k jobs, multi-thread, no limit", base),
        ("ten", "10 jobs", ten),
        ("million", "1M jobs", load(MILLION, 1500, 2)),
        (
            "current-thread",
            "current-thread",
            Load {
                flavour: CurrentThread,
                ..base
            },
        ),
        (
            "ten-current-thread",
            "10 jobs, current-thread",
            Load {
                flavour: CurrentThread,
                ..ten
            },
        ),
    ]
}
