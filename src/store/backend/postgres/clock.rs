//! Following the server's clock between two readings of it.

use std::time::{Instant, SystemTime};

use crate::store::backend::round_down;
use crate::store::micros::Micros;
use crate::sync::Mutex;

/// An instant on this machine's steady clock, and what the server's clock is taken to have shown
/// then. The steady clock is used so that a step of this machine's wall clock starts no job early.
pub(super) struct ServerClock(Mutex<(Instant, Micros)>);

impl ServerClock {
    pub(super) fn new() -> ServerClock {
        ServerClock(Mutex::new((Instant::now(), round_down(SystemTime::now()))))
    }

    pub(super) fn now(&self) -> Micros {
        let (instant, time) = *self.0.lock();
        time + instant.elapsed()
    }

    /// The server has just answered with the time `told`, to a question sent at `asked`.
    ///
    /// That fixes its clock only to within the round trip. An estimate that fits is therefore kept,
    /// since one that moved with each reading would blur the starts that a rate allows. The next
    /// best guess is that both machines have the right time.
    pub(super) fn observe(&self, told: Micros, asked: Instant) {
        let guesses = [self.now(), round_down(SystemTime::now())];
        let (answered, round_trip) = (Instant::now(), asked.elapsed());
        let fits = |guess: &Micros| (told..=told + round_trip).contains(guess);
        match guesses.iter().position(fits) {
            Some(0) => {}
            Some(other) => *self.0.lock() = (answered, guesses[other]),
            None => *self.0.lock() = (answered, told + round_trip / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_estimate_changes_only_for_a_reading_that_it_does_not_fit() {
        let (clock, minute) = (ServerClock::new(), Duration::from_secs(60));
        let minutes_ahead = |told: Micros| {
            clock.observe(told, Instant::now() - 2 * minute);
            (clock.now() + minute / 2)
                .since(round_down(SystemTime::now()))
                .as_secs()
                / 60
        };
        let now = clock.now();
        assert_eq!(minutes_ahead(now.before(minute / 4)), 0);
        assert_eq!(minutes_ahead(now + 10 * minute), 11);
        assert_eq!(minutes_ahead(now + 9 * minute + minute / 4), 11);
        assert_eq!(minutes_ahead(now.before(minute / 4)), 0);
    }
}
