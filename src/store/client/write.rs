//! Writing edits, in a transaction of the store's or in the application's.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::batcher::{Request, batch_len};
use super::edit::{Change, Draft, Edit};
use crate::store::db::{Access, Database, Tx};
use crate::store::error::{Result, StoreError};
use crate::store::job::check_name;
use crate::store::micros::Micros;
use crate::store::row::Row;
use crate::store::{StoredJob, random};

/// Workers find a job that is due later than this by their polls, and need not be woken.
const SOON: Duration = Duration::from_millis(500);

/// How long edits that share a commit wait for a row that another client has locked. Then each is
/// made alone, so that only the job in question waits on.
const SHARED_LOCK_WAIT: Duration = Duration::from_millis(50);

/// How often a transaction is begun that keeps colliding with other clients'.
const TRIES: u32 = 4;

/// The most rows that are read at once. Each may have a megabyte of arguments.
const MAX_READ: usize = 256;

/// Edits that take effect together or not at all.
pub(super) struct Changeset {
    /// In the order of their names, in which all clients lock rows. No name comes twice.
    edits: Vec<Edit>,
    /// The set whose other members retire.
    set: Option<Arc<str>>,
}

/// What writing some edits has come to.
#[derive(Default)]
pub(super) struct Written {
    /// What each edit's call returns.
    pub(super) replies: Vec<bool>,
    /// A worker has something to do before its next poll.
    is_urgent: bool,
}

impl Changeset {
    pub(super) fn single(edit: Edit) -> Changeset {
        Changeset {
            edits: vec![edit],
            set: None,
        }
    }

    /// Of the jobs that share a name, only the last is kept.
    pub(super) fn upserts(jobs: impl IntoIterator<Item = StoredJob>) -> Result<Changeset> {
        let mut edits = sorted(jobs, |job| Edit::of_job(job, Change::Upsert))?;
        edits.dedup_by(|later, earlier| {
            let is_same = later.name == earlier.name;
            if is_same {
                std::mem::swap(later, earlier);
            }
            is_same
        });
        Ok(Changeset { edits, set: None })
    }

    pub(super) fn declaration(
        set: &str,
        jobs: impl IntoIterator<Item = StoredJob>,
    ) -> Result<Changeset> {
        check_name("set", set)?;
        let set = Arc::<str>::from(set);
        let declare = |job| Edit::of_job(job, |job| Change::Declare(job, Arc::clone(&set)));
        let edits = sorted(jobs, declare)?;
        if let Some(pair) = edits.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let why = format!(
                "job {:?} is declared twice in the set {set:?}",
                pair[0].name
            );
            return Err(StoreError::invalid(why));
        }
        let set = Some(set);
        Ok(Changeset { edits, set })
    }

    /// Fails if writing would refuse one of the jobs.
    pub(super) fn check(&self, now: Micros) -> Result<()> {
        let mut edits = self.edits.iter();
        edits.try_for_each(|edit| edit.apply(&mut Draft::default(), now).map(drop))
    }

    /// Writes the edits in a transaction of their own.
    pub(super) async fn commit(&self, database: &Database) -> Result<Written> {
        let mut tries_left = TRIES;
        loop {
            let mut tx = database.begin(Access::Write).await?;
            tx.may_lose_races = tries_left == TRIES;
            tries_left -= 1;
            match self.write(&mut tx).await {
                // Rows that do not exist yet cannot be locked in order.
                Err(error) if error.is_lost_race() && tries_left > 0 => {}
                written => return written?.commit(tx, database).await,
            }
        }
    }

    pub(super) async fn write(&self, tx: &mut Tx<'_>) -> Result<Written> {
        let mut retirements = Vec::new();
        if let Some(set) = &self.set {
            for name in tx.lock_set(set).await? {
                let place = self.edits.binary_search_by(|edit| edit.name.cmp(&name));
                let change = Change::Retire(Arc::clone(set));
                retirements.extend(place.is_err().then_some(Edit { name, change }));
            }
        }
        let mut all = Written::default();
        for mut edits in [&self.edits[..], &retirements[..]] {
            while let Some(batch) = edits.split_off(..batch_len(edits.iter()))
                && !batch.is_empty()
            {
                let written = write_batch(tx, batch, true).await?;
                all.replies.extend(written.replies);
                all.is_urgent |= written.is_urgent;
            }
        }
        Ok(all)
    }
}

fn sorted(
    jobs: impl IntoIterator<Item = StoredJob>,
    edit: impl Fn(StoredJob) -> Result<Edit>,
) -> Result<Vec<Edit>> {
    let mut edits = Result::<Vec<_>>::from_iter(jobs.into_iter().map(edit))?;
    edits.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(edits)
}

/// Single edits from any number of callers, which share a commit.
impl Request for Edit {
    type Reply = bool;

    fn bytes(&self) -> usize {
        match &self.change {
            Change::Upsert(job) | Change::Insert(job) | Change::Declare(job, _) => {
                let job = &job.definition;
                job.args.len() + job.schedule.len() + job.metadata.as_ref().map_or(0, String::len)
            }
            Change::Reschedule(schedule) => schedule.len(),
            _ => 0,
        }
    }

    async fn serve(database: &Database, batch: &[Edit]) -> Result<Vec<bool>> {
        let mut may_be_new = true;
        if let [edit] = batch
            && let Some(row) = edit.as_lone_insert(database.estimated_time())?
            && let Some(mut tx) = database.begin_implicit().await?
        {
            may_be_new = false;
            let written = insert_alone(&mut tx, &row, Some(SHARED_LOCK_WAIT)).await?;
            let written = written.commit(tx, database).await?;
            if written.replies == [true] {
                return Ok(written.replies);
            }
        }
        let mut tx = database.begin_impatient(SHARED_LOCK_WAIT).await?;
        let written = write_batch(&mut tx, batch, may_be_new).await?;
        Ok(written.commit(tx, database).await?.replies)
    }
}

/// A new job that needs no row but its own, and the time that it was worked out for.
pub(super) struct LoneInsert(Row, Micros);

impl Edit {
    /// The row that this edit makes if its job is new, provided that one statement can write it.
    pub(super) fn as_lone_insert(&self, now: Micros) -> Result<Option<LoneInsert>> {
        let mut draft = Draft::default();
        self.apply(&mut draft, now)?;
        let row = draft.row.filter(Tx::is_one_row);
        Ok(row.map(|row| LoneInsert(row, now)))
    }
}

/// The usual edit adds a job, and this does so in one round trip. It replies `false`, and has
/// changed nothing, if the name is taken or the time was badly estimated.
pub(super) async fn insert_alone(
    tx: &mut Tx<'_>,
    LoneInsert(row, now): &LoneInsert,
    lock_wait: Option<Duration>,
) -> Result<Written> {
    let is_inserted = tx.insert_one_row(row, *now, lock_wait).await?;
    Ok(Written {
        replies: vec![is_inserted],
        is_urgent: is_inserted && is_urgent(row, *now),
    })
}

fn is_urgent(row: &Row, now: Micros) -> bool {
    let is_due_soon = row.progress.due_at.is_some_and(|due| due <= now + SOON);
    (row.enabled && is_due_soon) || row.progress.aborting
}

/// Writes edits in any order. Those of one job are made in the order in which they are given.
async fn write_batch(tx: &mut Tx<'_>, edits: &[Edit], may_be_new: bool) -> Result<Written> {
    let mut order = Vec::from_iter(0..edits.len());
    order.sort_by_key(|&index| &edits[index].name);
    let mut batch = Batch {
        edits,
        written: Written {
            replies: vec![false; edits.len()],
            is_urgent: false,
        },
    };
    let mut jobs = Vec::from_iter(order.chunk_by(|&a, &b| edits[a].name == edits[b].name));
    if may_be_new {
        jobs = batch.insert_new(tx, &jobs).await?;
    }
    for jobs in jobs.chunks(MAX_READ) {
        let mut jobs = jobs.to_vec();
        // A job that is not there cannot be locked, so another client may just have created it.
        while !jobs.is_empty() {
            jobs = batch.lock_and_write(tx, &jobs).await?;
        }
    }
    Ok(batch.written)
}

struct Batch<'a> {
    edits: &'a [Edit],
    written: Written,
}

/// The positions of one job's edits.
type Job<'a> = &'a [usize];

impl<'a> Batch<'a> {
    fn name(&self, job: Job<'_>) -> &'a str {
        &self.edits[job[0]].name
    }

    fn draft(&mut self, job: Job<'_>, row: Option<Row>, now: Micros) -> Result<Draft> {
        let mut draft = Draft {
            row,
            ..Draft::default()
        };
        for &index in job {
            self.written.replies[index] = self.edits[index].apply(&mut draft, now)?;
        }
        self.written.is_urgent |= draft.row.as_ref().is_some_and(|row| is_urgent(row, now));
        Ok(draft)
    }

    /// Inserts the jobs whose names are free, with no look first. Returns the others.
    async fn insert_new<'j>(&mut self, tx: &mut Tx<'_>, jobs: &[Job<'j>]) -> Result<Vec<Job<'j>>> {
        let now = tx.start_time();
        let mut rows = Vec::with_capacity(jobs.len());
        for job in jobs {
            let draft = self.draft(job, None, now)?;
            rows.push(draft.row.filter(|_| draft.entries.is_empty()));
        }
        let new = Vec::from_iter(rows.iter().flatten());
        let taken = tx.insert_jobs(&new, now).await?;
        let is_left = |row: &Option<Row>| row.as_ref().is_none_or(|row| taken.contains(&row.name));
        let left = jobs.iter().zip(&rows).filter(|(_, row)| is_left(row));
        Ok(left.map(|(&job, _)| job).collect())
    }

    /// Returns the jobs that another client has created since they were looked for.
    async fn lock_and_write<'j>(
        &mut self,
        tx: &mut Tx<'_>,
        jobs: &[Job<'j>],
    ) -> Result<Vec<Job<'j>>> {
        let names = Vec::from_iter(jobs.iter().map(|job| self.name(job)));
        let mut locked = tx.lock_jobs(&names).await?;
        locked.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let now = tx.now().await?;
        let mut drafts = Vec::with_capacity(jobs.len());
        for (job, name) in jobs.iter().zip(names) {
            let place = locked.binary_search_by(|row| row.name.as_str().cmp(name));
            let old = place.ok().map(|place| &locked[place]);
            drafts.push((name, old, self.draft(job, old.cloned(), now)?));
        }

        let (mut new, mut changed, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        for (name, old, draft) in &drafts {
            match (*old, &draft.row) {
                (None, Some(row)) => new.push(row),
                (Some(old), Some(row)) if old != row => changed.push((old, row)),
                (Some(_), None) => deleted.push(*name),
                _ => {}
            }
        }
        let taken: HashSet<String> = tx.insert_jobs(&new, now).await?;
        tx.update_jobs(&changed, random(), now).await?;
        tx.delete_jobs(&deleted).await?;

        let (mut forgotten, mut entries) = (Vec::new(), Vec::new());
        for (name, _, draft) in drafts.into_iter().filter(|job| !taken.contains(job.0)) {
            forgotten.extend(draft.drops_history.then_some(name));
            entries.extend(draft.entries);
        }
        tx.delete_history(&forgotten).await?;
        // The job's worker trims the history at its next attempt.
        tx.add_history(&entries, i64::MAX).await?;
        let is_taken = |job: &Job<'_>| taken.contains(self.name(job));
        Ok(jobs.iter().copied().filter(is_taken).collect())
    }
}

impl Written {
    async fn commit(self, tx: Tx<'_>, database: &Database) -> Result<Written> {
        tx.commit().await?;
        // On paused time, workers hardly poll.
        if self.is_urgent || database.has_virtual_clock() {
            database.wake();
        }
        Ok(self)
    }
}
