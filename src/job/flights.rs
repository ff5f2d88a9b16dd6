//! A job's runs that are in flight.
//!
//! ```text
//! Queued ──begin──▶ Running ──end──▶ gone
//!                    ▲   │ failed
//!              begin │   ▼
//!                   BackingOff ◀──▶ Held (the job is paused)
//! ```

use crate::wheel::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leg {
    /// Its first attempt waits for a permit.
    Queued,
    Running,
    /// Running, and not to be retried.
    Aborting,
    /// A retry waits for its time or for a permit.
    BackingOff,
    /// A retry waits for the end of a pause.
    Held,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) number: u64,
    pub(super) task: Id,
    pub(super) leg: Leg,
}

/// In the order of their numbers.
#[derive(Default)]
pub(super) enum Flights {
    #[default]
    None,
    One(Flight),
    /// Only under `Overlap::Allow`.
    #[expect(clippy::box_collection, reason = "it keeps every job a word smaller")]
    Many(Box<Vec<Flight>>),
}

impl Flights {
    #[inline]
    pub(super) fn all(&mut self) -> &mut [Flight] {
        match self {
            Flights::None => &mut [],
            Flights::One(flight) => std::slice::from_mut(flight),
            Flights::Many(flights) => flights,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, number: u64, task: Id) {
        let leg = Leg::Queued;
        let flight = Flight { number, task, leg };
        match self {
            Flights::None => *self = Flights::One(flight),
            Flights::One(first) => *self = Flights::Many(Box::new(vec![*first, flight])),
            Flights::Many(flights) => flights.push(flight),
        }
    }

    #[inline]
    pub(super) fn get(&mut self, number: u64) -> &mut Flight {
        match self {
            Flights::One(flight) => flight,
            _ => {
                let flights = self.all();
                &mut flights[position(flights, number)]
            }
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u64) {
        match self {
            Flights::Many(flights) if flights.len() > 1 => {
                _ = flights.remove(position(flights, number))
            }
            _ => *self = Flights::None,
        }
    }

    pub(super) fn any_running(&mut self) -> bool {
        self.all()
            .iter()
            .any(|flight| matches!(flight.leg, Leg::Running | Leg::Aborting))
    }
}

fn position(flights: &[Flight], number: u64) -> usize {
    let position = flights.binary_search_by_key(&number, |flight| flight.number);
    position.expect("a run is in flight while it has a task")
}
