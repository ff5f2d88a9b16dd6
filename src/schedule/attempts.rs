//! What follows an attempt. Jobs in memory and stored jobs both ask here.

use std::time::Duration;

use super::Retry;

/// The shortest snooze, so that a job that keeps snoozing cannot spin.
const MIN_SNOOZE: Duration = Duration::from_millis(10);

/// After this many crashes a run is given up, since it may be what kills its workers.
pub(crate) const MAX_CRASHES: u32 = 5;

/// How an attempt ended, as far as that decides what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    not(any(feature = "sqlite", feature = "postgres")),
    allow(dead_code, reason = "only a stored run moves between workers")
)]
pub(crate) enum Exit {
    Succeeded,
    /// An error, a panic or a timeout.
    Failed,
    /// An error that was marked `Permanent`.
    Permanent,
    Snoozed(Duration),
    /// It was dropped on purpose.
    Aborted,
    /// It returned an error after its worker's shutdown had told it to stop.
    HandedBack,
    /// Its worker's shutdown dropped it.
    CutOff,
    /// Its worker died or stalled, and the lease ran out.
    Crashed,
}

/// What becomes of a run after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// The run has succeeded.
    Done,
    /// The run has failed.
    Failed,
    /// The run has ended with no result.
    Aborted,
    /// The attempt failed, and another follows after this delay.
    Retry(Duration),
    /// The attempt is made again after this delay.
    Snooze(Duration),
    /// Any worker may go on with the run at once.
    HandBack,
}

impl Next {
    /// The wait for the next attempt, or `None` if the run has ended.
    pub(crate) fn delay(self) -> Option<Duration> {
        match self {
            Next::Done | Next::Failed | Next::Aborted => None,
            Next::Retry(delay) | Next::Snooze(delay) => Some(delay),
            Next::HandBack => Some(Duration::ZERO),
        }
    }
}

/// The attempts at one run that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attempts {
    /// Those that used up their number. A snooze or a hand-back does not.
    pub(crate) ended: u32,
    /// Those that count against the `Retry`.
    pub(crate) failed: u32,
    pub(crate) crashed: u32,
}

impl Attempts {
    /// The number of the attempt that is running or comes next, from 1.
    pub(crate) fn number(self) -> u32 {
        self.ended.saturating_add(1)
    }

    /// Whether a run that is ended while it waits counts as a failure.
    pub(crate) fn any_failed(self) -> bool {
        self.failed > 0
    }

    /// Counts an attempt and decides what follows. `may_repeat` is false if the run was
    /// cancelled, aborted or moved during the attempt.
    pub(crate) fn end(&mut self, exit: Exit, retry: Option<Retry>, may_repeat: bool) -> Next {
        let count = |counter: &mut u32, counts: bool| {
            *counter = counter.saturating_add(counts.into());
        };
        let keeps_number = matches!(exit, Exit::Snoozed(_) | Exit::HandedBack);
        count(&mut self.ended, !(keeps_number && may_repeat));
        count(
            &mut self.failed,
            matches!(exit, Exit::Failed | Exit::Permanent),
        );
        count(&mut self.crashed, exit == Exit::Crashed);
        match exit {
            Exit::Succeeded => Next::Done,
            Exit::Permanent => Next::Failed,
            Exit::Failed => retry
                .filter(|_| may_repeat)
                .and_then(|retry| retry.delay_after(self.failed))
                .map_or(Next::Failed, Next::Retry),
            Exit::Aborted => Next::Aborted,
            _ if !may_repeat => Next::Aborted,
            Exit::Snoozed(delay) => Next::Snooze(delay.max(MIN_SNOOZE)),
            Exit::Crashed if self.crashed >= MAX_CRASHES => Next::Failed,
            Exit::HandedBack | Exit::CutOff | Exit::Crashed => Next::HandBack,
        }
    }

    /// Gives a run that has failed all its attempts again. Their numbers go on.
    pub(crate) fn renew(&mut self) {
        (self.failed, self.crashed) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RETRY: Option<Retry> = Some(Retry::exponential(SECOND));

    #[test]
    fn only_failures_use_up_the_retries() {
        let mut attempts = Attempts::default();
        let mut end = |exit| (attempts.end(exit, RETRY, true), attempts.number());
        assert_eq!(end(Exit::Snoozed(SECOND)), (Next::Snooze(SECOND), 1));
        assert_eq!(end(Exit::HandedBack), (Next::HandBack, 1));
        assert_eq!(end(Exit::Failed), (Next::Retry(SECOND), 2));
        assert_eq!(end(Exit::CutOff), (Next::HandBack, 3));
        assert_eq!(end(Exit::Crashed), (Next::HandBack, 4));
        assert_eq!(end(Exit::Failed), (Next::Retry(2 * SECOND), 5));
        assert_eq!(end(Exit::Failed), (Next::Failed, 6));
    }

    #[test]
    fn a_renewed_run_backs_off_from_the_start() {
        let mut attempts = Attempts::default();
        assert_eq!(attempts.end(Exit::Permanent, RETRY, true), Next::Failed);
        attempts.renew();
        assert_eq!(attempts.number(), 2);
        assert_eq!(attempts.end(Exit::Failed, RETRY, true), Next::Retry(SECOND));
    }

    #[test]
    fn a_run_that_may_not_repeat_always_ends() {
        for (exit, next) in [
            (Exit::Succeeded, Next::Done),
            (Exit::Failed, Next::Failed),
            (Exit::Permanent, Next::Failed),
            (Exit::Snoozed(SECOND), Next::Aborted),
            (Exit::Aborted, Next::Aborted),
            (Exit::HandedBack, Next::Aborted),
            (Exit::CutOff, Next::Aborted),
            (Exit::Crashed, Next::Aborted),
        ] {
            assert_eq!(Attempts::default().end(exit, RETRY, false), next);
        }
    }

    #[test]
    fn a_snooze_needs_no_retry_and_is_never_instant() {
        let next = Attempts::default().end(Exit::Snoozed(Duration::ZERO), None, true);
        assert_eq!(next, Next::Snooze(MIN_SNOOZE));
    }

    #[test]
    fn the_fifth_crash_ends_the_run() {
        let mut attempts = Attempts::default();
        let ends = [(); 5].map(|()| attempts.end(Exit::Crashed, RETRY, true));
        assert_eq!(ends[3..], [Next::HandBack, Next::Failed]);
    }
}
