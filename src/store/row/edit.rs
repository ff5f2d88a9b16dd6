//! The changes that users make.

use super::{Definition, Progress, Row, increment};
use crate::schedule::{Kind, Plan};
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::timing::{Timing, resolve_schedule};

impl Row {
    /// The row that an upsert makes of `old`, or why the definition would not be read back.
    pub(in crate::store) fn declare(
        old: Option<Row>,
        name: &str,
        mut definition: Definition,
        now: Micros,
    ) -> Result<Row, String> {
        definition.schedule = resolve_schedule(definition.schedule, now)?;
        let (mut row, old_timing) = match old {
            Some(old) if !old.removed => {
                let timing = old.timing().ok();
                (Row { definition, ..old }, timing)
            }
            removed => (Row::new(name, definition, removed), None),
        };
        row.retime(old_timing, &row.timing()?, now);
        Ok(row)
    }

    fn new(name: &str, definition: Definition, removed: Option<Row>) -> Row {
        let revision = removed.as_ref().map_or(0, |old| old.revision);
        let old = removed.map(|old| old.progress).unwrap_or_default();
        Row {
            name: name.to_owned(),
            id: random(),
            revision,
            definition,
            enabled: true,
            removed: false,
            set: None,
            retired: false,
            runs_before: 0,
            progress: Progress {
                lease: old.lease,
                leased_at: old.leased_at,
                lease_until: old.lease_until,
                lease_group: old.lease_group,
                ..Progress::default()
            },
        }
    }

    fn retime(&mut self, old: Option<Timing>, new: &Timing, now: Micros) {
        if self.progress.problem.take().is_some() {
            self.progress.due_at = Some(now);
        }
        let is_same_start = (old.as_ref()).is_some_and(|old| old.has_start_of(new));
        let same_schedule = old.filter(|old| old.schedule.is_same(&new.schedule));
        let has_run = self.progress.runs > self.runs_before;
        let has_no_slot = self.progress.next_slot.is_none();
        let starts_over = match same_schedule {
            None => {
                self.runs_before = self.progress.runs;
                true
            }
            Some(_) if new.schedule.is_once() && has_run && has_no_slot => false,
            // Wider bounds bring a finished job back.
            Some(old) => {
                // A fixed delay finds its next slot when the run ends.
                let is_undecided = self.progress.run_slot.is_some()
                    && matches!(new.schedule.0, Kind::FixedDelay(_));
                !is_same_start || (has_no_slot && !is_undecided && !old.has_end_of(new))
            }
        };
        if starts_over {
            let mut plan = Plan::new(new.schedule.clone(), new.policy.clone(), now.as_now());
            // An old start time must not make the new schedule overdue.
            if is_same_start {
                plan.reschedule(new.schedule.clone(), now.as_now());
            }
            self.progress.next_slot = Micros::at(plan.next_slot());
        }
        self.refresh(new, now);
    }

    pub(in crate::store) fn set_enabled(&mut self, enabled: bool, now: Micros) {
        let was_enabled = std::mem::replace(&mut self.enabled, enabled);
        if let (false, true, Ok(timing)) = (was_enabled, enabled, self.timing()) {
            let mut plan = self.plan(&timing, now);
            plan.resume(now.as_now());
            self.follow(&plan, now);
        }
    }

    pub(in crate::store) fn ask(&mut self, now: Micros) {
        let progress = &mut self.progress;
        increment(&mut progress.asked);
        if progress.run_slot.is_none() {
            progress.due_at = Some(progress.due_at.map_or(now, |due| due.min(now)));
            progress.finished_at = None;
        }
    }

    /// Leaves nothing of the job but its lease.
    pub(in crate::store) fn remove(&mut self) {
        (self.removed, self.enabled) = (true, false);
        self.definition.args = "null".to_owned();
    }
}

impl Timing {
    pub(super) fn has_start_of(&self, other: &Timing) -> bool {
        self.policy.start_at == other.policy.start_at
    }

    fn has_end_of(&self, other: &Timing) -> bool {
        (self.policy.times, self.policy.until) == (other.policy.times, other.policy.until)
    }
}
