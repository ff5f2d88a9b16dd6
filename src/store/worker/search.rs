//! Finding the queues that have jobs due, and serving them in turn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::allowance::Allowance;
use super::bookmarks::Bookmarks;
use super::planner::{Demand, Prospect};
use super::round::Round;
use super::turns::Turns;
use crate::store::db::{Queue, Wakeup};
use crate::store::error::Result;
use crate::store::micros::Micros;

/// The wait when all that is due is locked by others.
const CONTENDED: Duration = Duration::from_millis(20);

/// How soon a full group is looked at again, in case a lease in it has run out.
const RECHECK_FULL: Duration = Duration::from_millis(750);

/// What a round needs to claim jobs.
pub(super) struct Request {
    pub(super) demand: Demand,
    /// Jobs of a lower priority are left.
    pub(super) lowest: i64,
    /// The most rows to write.
    pub(super) batch_size: usize,
    /// How long before its start a job under a rate may be claimed.
    pub(super) lead: Duration,
    /// Someone waits to hear that nothing is due, so no search may be shortened.
    pub(super) is_thorough: bool,
    /// A run that is suspected of killing workers is already in progress.
    pub(super) has_suspect: bool,
    /// Jobs that this worker still holds, whatever the database says of their leases.
    pub(super) held: HashSet<String>,
    pub(super) bookmarks: Bookmarks,
}

/// What is due for the worker's handlers.
#[derive(Default)]
struct Survey {
    /// The handlers with plain jobs due, the longest overdue first.
    plain: Vec<(Micros, String)>,
    /// For each priority, the handlers whose wake-ups have come.
    woken: BTreeMap<Reverse<i64>, Vec<String>>,
    /// The handlers with unreadable jobs that are due for another look.
    parked: Vec<String>,
    /// What comes after those.
    later: Prospect,
}

impl Round<'_> {
    pub(super) async fn search(&mut self, request: &mut Request) -> Result<()> {
        let mut survey = self.survey(request).await?;
        let now = Instant::now();
        self.report.prospect = survey.later;
        let is_due =
            !(survey.plain.is_empty() && survey.woken.is_empty() && survey.parked.is_empty());
        if request.demand.only_look || !is_due {
            self.report.prospect.claim_at = is_due.then_some(now).or(survey.later.claim_at);
            return Ok(());
        }
        let has_unparked = self.recheck_parked(&survey.parked, request).await?;

        let has_lower = survey.woken.keys().any(|level| level.0 < request.lowest);
        survey.woken.retain(|level, _| level.0 >= request.lowest);
        let breadth = request
            .bookmarks
            .breadth(request.demand.room, request.demand.is_brisk);
        let (groups, unread) = self.first_in_line(&survey, breadth).await?;
        let mut turns = Turns::new(self.clock.now);
        let has_opened = self.open_groups(&groups, &mut turns, request).await?;
        for (_, handler) in &survey.plain {
            let (at, tie_break) = request.bookmarks.place(handler);
            let wakeup = Wakeup {
                queue: Queue::plain(handler),
                at: at.min(self.clock.now),
                is_held: false,
            };
            turns.add([wakeup], Allowance::UNLIMITED, tie_break, |_| true);
        }

        // Wake-ups that were not read may be for jobs that go before those of a lower priority.
        let lowest = request.lowest.max(unread.unwrap_or(i64::MIN));
        let is_ample = turns.allows(2 * request.demand.room);
        let written = self.serve(&mut turns, lowest, request).await?;
        self.close_groups(&turns).await?;

        let has_room = self.report.grants.len() < request.demand.room;
        if !groups.is_empty() {
            request
                .bookmarks
                .on_wakeups_read(breadth, unread.is_some() && has_room, is_ample);
        }
        let has_more = turns.has_more() || unread.is_some() || has_unparked || has_lower;
        let is_stuck = written == 0 && !has_opened && !has_unparked;
        let prospect = &mut self.report.prospect;
        match (is_stuck, has_more) {
            (true, _) => {
                prospect.claim_at = survey
                    .later
                    .claim_at
                    .into_iter()
                    .chain([now + CONTENDED])
                    .min()
            }
            (false, true) => prospect.claim_at = Some(now),
            // The jobs that were claimed hid the time of the next.
            (false, false) => prospect.look_at = Some(now),
        }
        Ok(())
    }

    async fn survey(&mut self, request: &mut Request) -> Result<Survey> {
        let (clock, now, began) = (self.clock, self.clock.now, Instant::now());
        let bookmarks = &mut request.bookmarks;
        let full_search_at = bookmarks
            .full_search_due(began)
            .filter(|_| !request.is_thorough);
        let from = |handler| full_search_at.map_or(Micros::MIN, |_| bookmarks.head(handler));
        let handlers = Vec::from_iter(
            self.setup
                .handlers
                .keys()
                .map(|name| (name.as_str(), from(name))),
        );
        let outlooks = self.tx.outlooks(&handlers, now).await?;
        if full_search_at.is_none() {
            bookmarks.on_full_search(began.elapsed(), Instant::now());
        }

        let (mut survey, mut later) = (Survey::default(), Vec::new());
        let parked_at = bookmarks.parked_at(began);
        for outlook in &outlooks {
            bookmarks.set_head(
                &outlook.handler,
                outlook.plain.map_or(now, |due| due.min(now)),
            );
            match outlook.plain {
                Some(due) if due <= now => survey.plain.push((due, outlook.handler.clone())),
                due => later.extend(due.map(|due| clock.to_instant(due))),
            }
            match outlook.parked {
                Some(due) if due <= now && parked_at <= began => {
                    survey.parked.push(outlook.handler.clone())
                }
                due => later.extend(due.map(|due| clock.to_instant(due).max(parked_at))),
            }
        }
        survey.plain.sort_unstable();
        let with_wakeups = outlooks.iter().filter(|outlook| outlook.has_wakeups);
        let with_wakeups = Vec::from_iter(with_wakeups.map(|outlook| outlook.handler.as_str()));
        for (handler, priority, at) in self.tx.first_wakeups(&with_wakeups).await? {
            match at <= now {
                true => survey
                    .woken
                    .entry(Reverse(priority))
                    .or_default()
                    .push(handler),
                false => later.push(clock.to_instant(at)),
            }
        }
        // On real time it is the polls that find a dead worker's jobs.
        if self.setup.is_time_paused() {
            later.extend(
                self.tx
                    .next_lease_end(now)
                    .await?
                    .map(|end| clock.to_instant(end)),
            );
        }
        survey.later = Prospect {
            claim_at: later.into_iter().min(),
            look_at: full_search_at,
        };
        Ok(survey)
    }

    /// The groups of the first `breadth` wake-ups that have come. If there may be more, it also
    /// returns the priority at which it stopped.
    async fn first_in_line(
        &mut self,
        survey: &Survey,
        mut breadth: usize,
    ) -> Result<(Vec<String>, Option<i64>)> {
        let (mut groups, mut seen) = (Vec::new(), HashSet::new());
        for (&Reverse(priority), handlers) in &survey.woken {
            let mut due = Vec::new();
            for handler in handlers {
                due.extend(
                    self.tx
                        .due_wakeups(handler, priority, breadth + 1, self.clock.now)
                        .await?,
                );
            }
            due.sort_by_key(|&(at, _)| at);
            let left = breadth.checked_sub(due.len());
            let first = due.into_iter().take(breadth).map(|(_, group)| group);
            groups.extend(first.filter(|group| seen.insert(group.clone())));
            match left {
                Some(left) => breadth = left,
                None => return Ok((groups, Some(priority))),
            }
        }
        Ok((groups, None))
    }

    /// Adds those of the groups to `turns` that no other worker is serving. `false` if there is none.
    async fn open_groups(
        &mut self,
        groups: &[String],
        turns: &mut Turns,
        request: &Request,
    ) -> Result<bool> {
        let now = self.clock.now;
        let mut groups = Vec::from_iter(groups.iter().map(String::as_str));
        let locked = self.tx.try_lock_groups(&groups).await?;
        groups.retain(|&group| locked.contains(group));
        let mut wakeups = HashMap::<_, Vec<_>>::new();
        for wakeup in self.tx.take_wakeups(&groups).await? {
            wakeups
                .entry(wakeup.queue.group.clone())
                .or_default()
                .push(wakeup);
        }
        let has_opened = !wakeups.is_empty();
        let states = self.tx.group_states(&groups, now).await?;

        let is_own = |handler: &str| self.setup.handlers.contains_key(handler);
        let tie_break = request.bookmarks.tie_break();
        for group in groups {
            let wakeups = wakeups.remove(group).unwrap_or_default();
            if group.is_empty() {
                for wakeup in wakeups {
                    turns.add([wakeup], Allowance::UNLIMITED, tie_break, is_own);
                }
            } else if let Some(state) = states.get(group) {
                turns.add(
                    wakeups,
                    Allowance::new(state, request.lead, now),
                    tie_break,
                    is_own,
                );
            }
        }
        let heads = self.tx.heads(&turns.rivals(), now).await?;
        turns.set_rivals(|queue| heads.get(queue).copied());
        Ok(has_opened)
    }

    /// Writes down where the groups stand.
    async fn close_groups(&mut self, turns: &Turns) -> Result<()> {
        let (setup, now) = (self.setup, self.clock.now);
        let heads = self.tx.heads(&turns.drained(), now).await?;
        // On paused time the worker comes back when a lease ends, with no polls in between.
        let recheck = if setup.is_time_paused() {
            setup.renewal_gap()
        } else {
            RECHECK_FULL
        };
        let wakeups = turns.wakeups(|queue| heads.get(queue).copied(), now + recheck);
        self.tx.add_wakeups(&wakeups).await?;
        self.report.wakes_others |= turns.wakes_others();
        self.tx.put_rates(&turns.rates()).await
    }
}
