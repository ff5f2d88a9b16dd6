//! Reading the limits of the groups that have a queue due, and their other queues.

use std::collections::HashMap;

use super::allowance::{Allowance, GroupState, Lead};
use super::turns::{Contender, Member};
use crate::Limits;
use crate::schedule::limits::limits_for;
use crate::store::backend::columns::read_queue_id;
use crate::store::backend::{Rows, Session, queue};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::tables::read_limits;
use crate::store::worker::Setup;

/// The limits that are set for patterns. They are read again whenever any setting has changed.
#[derive(Default)]
pub(super) struct Patterns {
    revision: Option<i64>,
    limits: Vec<(String, Limits)>,
}

/// Gives each contender that is a group its allowance, and its other queues that are due or wait for
/// it. Returns the revision of the settings that this rests on, if there is a group.
pub(super) async fn read_groups(
    session: &mut Session<'_>,
    setup: &Setup,
    contenders: &mut [Contender],
    patterns: &mut Patterns,
    lead: Lead,
) -> Result<Option<i64>> {
    // The turn and the count of claims must come from one statement: see `queue::Turn`.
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
            (SELECT revision FROM tickwheel.settings), is_paused, claimed, turns.turn,
            turns.paid_until, limits.pattern IS NOT NULL AND NOT limits.is_prefix,
            limits.concurrency, limits.rate_count, limits.rate_micros
        FROM state
        LEFT JOIN tickwheel.turns AS turns INDEXED BY tickwheel.turns_pkey ON (turns.group_name = name)
        LEFT JOIN tickwheel.limits AS limits INDEXED BY tickwheel.limits_pkey ON (limits.pattern = name)
        LEFT JOIN tickwheel.wakeups AS wakeup INDEXED BY tickwheel.wakeups_queue
            ON (wakeup.group_name = name AND wakeup.priority >= lowest
                AND coalesce(wakeup.group_name = name AND (is_held OR wake_at <= $1), false))";
    let named = contenders
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.group().is_empty());
    let positions =
        HashMap::<String, usize>::from_iter(named.map(|(at, it)| (it.group().to_owned(), at)));
    let asked_at = session.now();
    let found = session
        .run_on(sql, &[asked_at.into()], &Rows::list(positions.keys()))
        .await?;

    let (mut states, mut revision) = (HashMap::with_capacity(positions.len()), None::<i64>);
    found.read::<(), ()>(|row| {
        let (queue, wake_at): (_, Option<Micros>) = (read_queue_id(row)?, row.take()?);
        revision = revision.into_iter().chain([row.take()?]).min();
        let (is_paused, claimed, turn, paid_until) =
            (row.take()?, row.take()?, row.take()?, row.take()?);
        let (has_own_limits, limits) = (row.take()?, read_limits(row)?);
        let at = positions[&queue.group];
        let state = GroupState {
            limits,
            is_paused,
            claimed,
            paid_until,
        };
        states.insert(at, (state, turn, has_own_limits));
        // There is no handler if another worker has taken all the group's wake-ups since the look.
        if !queue.handler.is_empty() {
            contenders[at].add(Member {
                is_own: setup.handlers.contains_key(&queue.handler),
                since: wake_at.filter(|&at| at <= asked_at),
                queue,
            });
        }
        Ok(())
    })?;

    if revision.is_some() && revision != patterns.revision {
        let sql = "SELECT pattern, concurrency, rate_count, rate_micros
                   FROM tickwheel.limits INDEXED BY tickwheel.limits_prefixes WHERE is_prefix";
        let limits = session
            .run(sql, &[])
            .await?
            .read(|row| Ok((row.take()?, read_limits(row)?)))?;
        *patterns = Patterns { revision, limits };
    }
    let now = session.now();
    for (at, (mut state, turn, has_own_limits)) in states {
        let (turn, has_own_limits): (Option<i64>, bool) = (turn, has_own_limits);
        if !has_own_limits {
            let patterns = patterns
                .limits
                .iter()
                .map(|(pattern, limits)| (&**pattern, *limits));
            state.limits = limits_for(contenders[at].group(), patterns);
        }
        // A group's row is pruned when it is idle. Its turns then start from a random number, so
        // that a claim from before that cannot take a later turn for the one that it saw.
        let turn = turn.unwrap_or_else(|| random() / 2);
        contenders[at].set_limits(Allowance::new(&state, lead, now), turn);
    }
    Ok(revision)
}

/// Puts the jobs of each group that has several queues into one order, by reading the first of each.
pub(super) async fn line_up(
    session: &mut Session<'_>,
    contenders: &mut [Contender],
    room: usize,
) -> Result<()> {
    let mut mixed = Vec::from_iter(contenders.iter_mut().filter(|it| it.needs_lineup()));
    let queues = Vec::from_iter(mixed.iter().flat_map(|contender| contender.queues()));
    // Twice an even share fills the room even if the queues differ, and keeps the read small.
    let (limit, now) = (
        (2 * room / queues.len().max(1)).clamp(room.min(8), room),
        session.now(),
    );
    let firsts = queue::first_jobs(session, &queues, limit, now).await?;
    let mut rest = &firsts[..];
    for contender in &mut mixed {
        let own;
        (own, rest) = rest.split_at(contender.queues().len());
        contender.line_up(own, limit, now);
    }
    Ok(())
}
