//! Storing edits: lock the jobs, read them, let each edit change its job, and write what changed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::batcher::Request;
use super::edit::{Action, Draft, Edit, Times, next_write_order};
use crate::store::backend::queue::{self, Wakeups};
use crate::store::backend::{Begin, Database, Rows, Session};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::Job;
use crate::store::tables::{self, Change, Stored};

/// Workers find a job that is due later than this by their polls, and need not be notified.
const SOON: Duration = Duration::from_millis(500);

/// How long edits that share a commit wait for a row that another client has locked. Then each is
/// made alone, so that only the job in question waits on.
const SHARED_LOCK_WAIT: Duration = Duration::from_millis(50);

/// The edits of one job that are still to be made: their positions among all the edits, in order.
type Positions<'a> = &'a [usize];

/// Makes one call's edits, or those of several calls that share a commit, in one transaction.
pub(super) struct Writer<'a> {
    began: Micros,
    /// A job that exists is edited only if this holds for it, once it is locked.
    pub(super) condition: &'a (dyn Fn(&Job, Micros) -> bool + Sync),
    /// Whether to insert jobs without first looking whether they exist. Either way is right.
    pub(super) expects_new_jobs: bool,
    /// A worker has something to do before its next poll.
    is_urgent: bool,
}

impl Writer<'_> {
    pub(super) fn new(session: &Session<'_>) -> Self {
        Writer {
            began: session.now(),
            condition: &|_, _| true,
            expects_new_jobs: false,
            is_urgent: false,
        }
    }

    fn times(&self, session: &Session<'_>) -> Times {
        let (began, now) = (self.began, session.now());
        Times { began, now }
    }

    /// Returns what each edit's call returns. The edits of one job are made in the order given.
    pub(super) async fn write(
        &mut self,
        session: &mut Session<'_>,
        edits: &[Edit],
    ) -> Result<Vec<bool>> {
        // All clients lock jobs in the order of their names, so that they do not deadlock.
        let mut order = Vec::from_iter(0..edits.len());
        order.sort_by_key(|&at| &edits[at].name);
        let mut pending = Vec::from_iter(order.chunk_by(|&a, &b| edits[a].name == edits[b].name));
        let mut replies = vec![false; edits.len()];
        if self.expects_new_jobs {
            let creates = |job: &mut Positions<'_>| edits[job[0]].new_job().is_some();
            let new = Vec::from_iter(pending.extract_if(.., creates));
            let left = self.insert(session, edits, new, false, &mut replies);
            pending.extend(left.await?);
        }
        // A job comes round again if another client has created it, or a worker has written it,
        // between two of these statements. It is locked by then, so that happens once at most.
        let mut is_repeat = false;
        while !pending.is_empty() {
            pending.sort_by_key(|job| &edits[job[0]].name);
            let names = Rows::list(pending.iter().map(|job| &edits[job[0]].name));
            let lock = "SELECT key FROM tickwheel.definitions INDEXED BY tickwheel.definitions_name
                        WHERE name IN ($list) ORDER BY name FOR UPDATE";
            let keys: Vec<i64> = session.run_on(lock, &[], &names).await?.column()?;
            let stored = tables::read_by_key(session, &keys).await?;
            let stored = with_comparable_args(session, stored, edits).await?;

            let (mut absent, mut changes, times) = (Vec::new(), Vec::new(), self.times(session));
            for job in pending {
                match stored.get(&edits[job[0]].name) {
                    None => absent.push(job),
                    Some(old) if !(self.condition)(&old.job, times.now) => replies[job[0]] = false,
                    Some(old) => {
                        let change = apply(edits, job, old, times, &mut replies)?;
                        changes.extend(change.map(|change| (job, change)));
                    }
                }
            }
            pending = self.update(session, changes).await?;
            let left = self.insert(session, edits, absent, is_repeat, &mut replies);
            pending.extend(left.await?);
            is_repeat = true;
        }
        Ok(replies)
    }

    /// Adds jobs that are taken not to exist, each as the first of its edits that creates it makes
    /// it. Returns the edits that follow those, and all the edits of jobs that do exist.
    async fn insert<'p>(
        &mut self,
        session: &mut Session<'_>,
        edits: &[Edit],
        jobs: Vec<Positions<'p>>,
        is_repeat: bool,
        replies: &mut [bool],
    ) -> Result<Vec<Positions<'p>>> {
        let (mut new, times) = (Vec::with_capacity(jobs.len()), self.times(session));
        for positions in jobs {
            let mut draft = Draft::default();
            for (made, &at) in (1..).zip(positions) {
                replies[at] = edits[at].apply(&mut draft, times)?;
                if let Some((mut job, args)) = draft.job.take().zip(draft.args) {
                    // It may have been the key that was taken the first time, and not the name.
                    if is_repeat {
                        job.key = next_write_order();
                    }
                    new.push((job, args, positions, made));
                    break;
                }
            }
        }
        let rows = Vec::from_iter(new.iter().map(|(job, args, ..)| (job, *args)));
        let taken = HashSet::<i64>::from_iter(queue::insert(session, &rows, None).await?);
        let (mut left, mut wakeups) = (Vec::new(), Wakeups::default());
        for (job, _, positions, made) in &new {
            if taken.contains(&job.key) {
                left.push(*positions);
                continue;
            }
            left.extend((*made < positions.len()).then_some(&positions[*made..]));
            wakeups.add_for(job, None, times.now);
            self.is_urgent |= is_urgent(job, times.now);
        }
        queue::add_wakeups(session, &wakeups).await?;
        Ok(left)
    }

    /// Locks the jobs' rows in the queue, and writes the changes. Returns the edits of those jobs
    /// that a worker has written since they were read.
    async fn update<'p>(
        &mut self,
        session: &mut Session<'_>,
        changes: Vec<(Positions<'p>, Change<'_>)>,
    ) -> Result<Vec<Positions<'p>>> {
        let lock = "SELECT key, revision FROM tickwheel.queue INDEXED BY tickwheel.queue_pkey
                    WHERE key IN ($list) FOR UPDATE";
        let keys = Rows::list(changes.iter().map(|(_, change)| change.new.key));
        let locked = session.run_on(lock, &[], &keys).await?;
        let revisions: HashMap<i64, i64> = locked.read(|row| Ok((row.take()?, row.take()?)))?;
        let (mut outdated, mut current, now) = (Vec::new(), Vec::new(), session.now());
        for (positions, change) in changes {
            if revisions.get(&change.new.key).copied() == change.old.revision {
                self.is_urgent |= is_urgent(&change.new, now);
                current.push(change);
            } else {
                outdated.push(positions);
            }
        }
        tables::save(session, &current).await?;
        Ok(outdated)
    }

    /// Whether the edits would leave every job as it is. It takes no lock. No name may come twice.
    pub(super) async fn changes_nothing(
        &mut self,
        session: &mut Session<'_>,
        edits: &[Edit],
    ) -> Result<bool> {
        let names = Vec::from_iter(edits.iter().map(|edit| edit.name.as_str()));
        let stored = tables::read_by_name(session, &names).await?;
        self.expects_new_jobs = stored.is_empty();
        let stored = with_comparable_args(session, stored, edits).await?;
        let (mut replies, times) = (vec![false; edits.len()], self.times(session));
        for (at, edit) in edits.iter().enumerate() {
            match stored.get(&edit.name) {
                Some(old) if apply(edits, &[at], old, times, &mut replies)?.is_none() => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub(super) async fn commit(self, session: Session<'_>, database: &Database) -> Result<()> {
        session.commit().await?;
        if self.is_urgent {
            database.notify_workers();
        }
        Ok(())
    }
}

/// What the edits at `positions` make of a job, or `None` if they leave it as it is.
fn apply<'a>(
    edits: &'a [Edit],
    positions: Positions<'_>,
    old: &'a Stored,
    times: Times,
    replies: &mut [bool],
) -> Result<Option<Change<'a>>> {
    let mut draft = Draft {
        job: Some(old.job.clone()),
        ..Draft::default()
    };
    for &at in positions {
        replies[at] = edits[at].apply(&mut draft, times)?;
    }
    let args = draft.args.filter(|&new| old.args.json() != Some(new));
    let new = draft.job.expect("even a removal leaves the job");
    Ok((args.is_some() || new != old.job).then_some(Change {
        old,
        new,
        args,
        entries: draft.entries,
    }))
}

/// The jobs by name, with their long arguments loaded wherever an edit may be writing the same ones
/// again. Arguments of another length have changed, so this loads no more than the edits hold.
async fn with_comparable_args(
    session: &mut Session<'_>,
    mut stored: Vec<Stored>,
    edits: &[Edit],
) -> Result<HashMap<String, Stored>> {
    if stored.iter().any(|old| old.args.json().is_none()) {
        let jobs = edits
            .iter()
            .filter_map(|edit| Some((&*edit.name, edit.new_job()?)));
        let written = HashSet::<_>::from_iter(jobs.map(|(name, job)| (name, job.args.len())));
        let may_be_same =
            |old: &&mut Stored| written.contains(&(&old.job.name, old.args.bytes_to_load()));
        let wanted = stored
            .iter_mut()
            .filter(may_be_same)
            .map(Stored::args_mut)
            .collect();
        tables::load_args(session, wanted).await?;
    }
    let by_name = stored.into_iter().map(|old| (old.job.name.clone(), old));
    Ok(by_name.collect())
}

fn is_urgent(job: &Job, now: Micros) -> bool {
    job.is_claimable() && job.progress.due_at <= Some(now + SOON)
}

impl Edit {
    /// Whether it writes a job with neither a group nor a priority, which needs no wake-up.
    pub(super) fn writes_plain_job(&self) -> bool {
        self.new_job().is_some_and(|job| job.definition.is_plain())
    }

    /// The usual edit adds a plain job, and this does so in one round trip. Returns whether a
    /// worker should be notified of it.
    ///
    /// It returns `None`, and has changed nothing, if the name is taken. It also does if the
    /// server's clock is not what it was taken to be, since no `BEGIN` has read that.
    pub(super) async fn insert_alone(&self, session: &mut Session<'_>) -> Result<Option<bool>> {
        let (mut draft, now) = (Draft::default(), session.now());
        self.apply(&mut draft, Times { began: now, now })?;
        let Some((job, args)) = draft.job.as_ref().zip(draft.args) else {
            return Ok(None);
        };
        let taken = queue::insert(session, &[(job, args)], Some(now)).await?;
        Ok(taken.is_empty().then(|| is_urgent(job, now)))
    }
}

/// Single edits from any number of callers, which share a commit.
impl Request for Edit {
    type Reply = bool;

    fn bytes(&self) -> usize {
        match (self.new_job(), &self.action) {
            (Some(job), _) => {
                let metadata = job.definition.metadata.as_ref();
                job.args.len() + job.definition.schedule.len() + metadata.map_or(0, String::len)
            }
            (None, Action::Reschedule(schedule)) => schedule.len(),
            (None, _) => 0,
        }
    }

    async fn serve(database: &Database, batch: &[Edit]) -> Result<Vec<bool>> {
        let is_lone = matches!(batch, [edit] if edit.writes_plain_job());
        if is_lone {
            let begin = Begin::WRITE_AUTOCOMMIT.lock_wait(SHARED_LOCK_WAIT);
            let mut session = database.begin(begin).await?;
            let inserted = batch[0].insert_alone(&mut session).await?;
            session.commit().await?;
            if let Some(is_urgent) = inserted {
                if is_urgent {
                    database.notify_workers();
                }
                return Ok(vec![true]);
            }
        }
        let begin = Begin::WRITE.lock_wait(SHARED_LOCK_WAIT);
        let mut session = database.begin(begin).await?;
        let mut writer = Writer::new(&session);
        writer.expects_new_jobs = !is_lone;
        let replies = writer.write(&mut session, batch).await?;
        writer.commit(session, database).await?;
        Ok(replies)
    }
}
