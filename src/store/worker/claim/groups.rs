//! Reading the limits of the groups that have a queue due, and their other queues.

use std::collections::HashMap;

use tokio::time::Instant;

use super::allowance::{Allowance, GroupState, Lead};
use super::misses::Misses;
use super::turns::{Contender, Member};
use crate::Limits;
use crate::schedule::limits::limits_for;
use crate::store::backend::columns::read_queue_id;
use crate::store::backend::{Rows, Session, queue};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::tables::read_limits;
use crate::store::worker::Setup;

/// The limits that are set for patterns. They are read again whenever any setting has changed.
#[derive(Default)]
pub(super) struct Groups {
    revision: Option<i64>,
    patterns: Vec<(String, Limits)>,
}

impl Groups {
    /// Gives each contender that is a group its allowance, and its other queues that are due or
    /// wait for it. Returns the revision of the settings that this rests on.
    pub(super) async fn read(
        &mut self,
        session: &mut Session<'_>,
        setup: &Setup,
        contenders: &mut [Contender],
        lead: Lead,
    ) -> Result<Option<i64>> {
        // The version and the count of claims must come from one statement: see
        // `queue::GroupVersion`.
        //
        // A group may have thousands of priorities, so only its first 64 queues are read. The last
        // condition names both tables, or SQLite might first read all wake-ups into a Bloom filter.
        let sql = "
            WITH batch (name) AS ($rows),
            state AS MATERIALIZED (
                SELECT name,
                    (SELECT 1 FROM tickwheel.pauses WHERE group_name = name) IS NOT NULL AS is_paused,
                    (SELECT count(*) FROM tickwheel.queue INDEXED BY tickwheel.queue_claimed
                     WHERE claimed_group = name) AS claimed,
                    coalesce((
                        SELECT priority FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_queue
                        WHERE group_name = name AND (is_held OR wake_at <= $1)
                        ORDER BY priority DESC LIMIT 1 OFFSET 63
                    ), -9223372036854775807) AS lowest
                FROM batch
            )
            SELECT name, coalesce(wakeup.handler, ''), coalesce(wakeup.priority, 0), wakeup.wake_at,
                (SELECT revision FROM tickwheel.settings), stored.version,
                limits.pattern IS NOT NULL AND NOT limits.is_prefix, is_paused, claimed, stored.paid_until,
                limits.concurrency, limits.rate_count, limits.rate_micros
            FROM state
            LEFT JOIN tickwheel.group_states AS stored INDEXED BY tickwheel.group_states_pkey
                ON (stored.group_name = name)
            LEFT JOIN tickwheel.limits AS limits INDEXED BY tickwheel.limits_pkey
                ON (limits.pattern = name)
            LEFT JOIN tickwheel.wakeups AS wakeup INDEXED BY tickwheel.wakeups_queue
                ON (wakeup.group_name = name AND wakeup.priority >= lowest
                    AND coalesce(wakeup.group_name = name AND (is_held OR wake_at <= $1), false))";
        let named = contenders.iter_mut().filter(|it| !it.group().is_empty());
        let mut groups = HashMap::<_, _>::from_iter(named.map(|it| (it.group().to_owned(), it)));
        let (asked_at, names) = (session.now(), Rows::list(groups.keys()));
        let found = session.run_on(sql, &[asked_at.into()], &names).await?;

        let (mut states, mut revision) = (HashMap::with_capacity(groups.len()), None::<i64>);
        found.for_each(|row| {
            let (queue, wake_at): (_, Option<Micros>) = (read_queue_id(row)?, row.take()?);
            revision = revision.into_iter().chain([row.take()?]).min();
            let (version, has_own_limits): (i64, bool) = (row.take()?, row.take()?);
            let state = GroupState {
                is_paused: row.take()?,
                claimed: row.take()?,
                paid_until: row.take()?,
                limits: read_limits(row)?,
            };
            states.insert(queue.group.clone(), (state, version, has_own_limits));
            // There is no handler if another worker has taken all the group's wake-ups since the
            // look.
            if let Some(contender) = groups.get_mut(&queue.group)
                && !queue.handler.is_empty()
            {
                contender.add(Member {
                    is_own: setup.handlers.contains_key(&queue.handler),
                    since: wake_at.filter(|&at| at <= asked_at),
                    queue,
                });
            }
            Ok(())
        })?;

        if revision != self.revision {
            let sql = "SELECT pattern, concurrency, rate_count, rate_micros
                   FROM tickwheel.limits INDEXED BY tickwheel.limits_prefixes WHERE is_prefix";
            let found = session.run(sql, &[]).await?;
            self.patterns = found.read(|row| Ok((row.take()?, read_limits(row)?)))?;
            self.revision = revision;
        }
        let now = session.now();
        for (name, contender) in groups {
            let (mut state, version, has_own_limits) = states[&name];
            if !has_own_limits {
                let patterns = self.patterns.iter().map(|(it, limits)| (&**it, *limits));
                state.limits = limits_for(&name, patterns);
            }
            contender.set_limits(Allowance::new(&state, lead, now), version);
        }
        Ok(revision)
    }
}

/// Puts the jobs of each group that has several queues into one order, by reading the first of
/// each.
pub(super) async fn line_up(
    session: &mut Session<'_>,
    contenders: &mut [Contender],
    misses: &Misses,
    room: usize,
) -> Result<()> {
    let mut mixed = Vec::from_iter(contenders.iter_mut().filter(|it| it.needs_lineup()));
    let queues = Vec::from_iter(mixed.iter().flat_map(|contender| contender.queues()));
    // Twice an even share fills the room even if the queues differ, and keeps the read small.
    let limit = (2 * room / queues.len().max(1)).clamp(room.min(8), room);
    let now = session.now();
    let mut firsts = queue::first_jobs(session, &queues, limit, now).await?;
    // A job that another client has locked must not keep the group's other queues waiting.
    for (queue, jobs) in queues.iter().zip(&mut firsts) {
        if misses.is_left_out(queue, Instant::now()) {
            jobs.clear();
        }
    }
    let mut rest = &firsts[..];
    for contender in &mut mixed {
        let own;
        (own, rest) = rest.split_at(contender.queues().len());
        contender.line_up(own, limit, now);
    }
    Ok(())
}

/// Gives back what the claim `id` has charged to the rates of groups for jobs that it did not get.
/// Each group comes with the state that its rate should have. One that has had another claim since
/// is left alone.
pub(super) async fn refund(
    session: &mut Session<'_>,
    id: i64,
    groups: &[(&str, Micros)],
) -> Result<()> {
    let sql = "
        WITH batch (name, paid_until) AS ($rows)
        INSERT INTO tickwheel.group_states AS old (group_name, version, paid_until)
        SELECT name, $1, paid_until FROM batch ORDER BY name
        ON CONFLICT (group_name) DO UPDATE SET paid_until = excluded.paid_until WHERE old.version = $1";
    let rows = Rows::from_iter(groups.iter().map(|(name, time)| [name.into(), time.into()]));
    session.run_on(sql, &[id.into()], &rows).await.map(drop)
}
