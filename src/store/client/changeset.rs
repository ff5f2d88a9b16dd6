//! The edits of one call, which take effect together or not at all.

use std::sync::Arc;

use super::batcher::Request;
use super::edit::{Action, Draft, Edit, Times};
use super::write::Writer;
use crate::store::backend::{Begin, Database, Session};
use crate::store::error::{Result, StoreError};
use crate::store::job::check_name;
use crate::store::micros::Micros;
use crate::store::{StoredJob, batch_len};

/// How often a transaction is begun that keeps deadlocking with other clients'.
const TRIES: u32 = 4;

/// The most jobs that one statement writes, and about the most bytes.
const WRITE_PAGE: (usize, usize) = (4096, 8 << 20);

/// The same for a statement that only compares jobs.
const COMPARE_PAGE: (usize, usize) = (10_000, 32 << 20);

pub(super) struct Changeset {
    /// In the order of their names, in which all clients lock jobs. No name comes twice.
    edits: Vec<Edit>,
    /// The set whose other members retire.
    set: Option<Arc<str>>,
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
        let mut edits = sorted(jobs, |job| Edit::of_job(job, Action::Upsert))?;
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
        let declare = |job| Edit::of_job(job, |job| Action::Declare(job, Arc::clone(&set)));
        let edits = sorted(jobs, declare)?;
        if let Some(pair) = edits.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let name = &pair[0].name;
            let why = format!("job {name:?} is declared twice in the set {set:?}");
            return Err(StoreError::invalid(why));
        }
        let set = Some(set);
        Ok(Changeset { edits, set })
    }

    /// Fails if writing would refuse one of the jobs.
    pub(super) fn check(&self, now: Micros) -> Result<()> {
        let (mut edits, times) = (self.edits.iter(), Times { began: now, now });
        edits.try_for_each(|edit| edit.apply(&mut Draft::default(), times).map(drop))
    }

    /// Writes the edits in a transaction of their own, and returns what each edit's call returns.
    pub(super) async fn commit(&self, database: &Database) -> Result<Vec<bool>> {
        let mut session = database.begin(Begin::READ).await?;
        let mut looker = Writer::new(&session);
        let is_unchanged = self.is_unchanged(&mut session, &mut looker).await?;
        session.commit().await?;
        if is_unchanged {
            return Ok(vec![true; self.edits.len()]);
        }
        let mut tries_left = TRIES;
        loop {
            tries_left -= 1;
            let mut session = database.begin(Begin::WRITE).await?;
            let mut writer = Writer::new(&session);
            writer.expects_new_jobs = looker.expects_new_jobs;
            match self.write(&mut session, &mut writer).await {
                // Rows that do not exist yet cannot be locked in order.
                Err(error) if error.is_deadlock() && tries_left > 0 => {}
                Err(error) => return Err(error),
                Ok(replies) => return writer.commit(session, database).await.map(|()| replies),
            }
        }
    }

    /// Whether it is an upsert or a declaration of just what is stored, as at most starts of an
    /// application. That is found out with no lock, so it holds up nobody.
    pub(super) async fn is_unchanged(
        &self,
        session: &mut Session<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let writes_jobs =
            |edit: &Edit| matches!(edit.action, Action::Upsert(_) | Action::Declare(..));
        if !self.edits.iter().all(writes_jobs) {
            return Ok(false);
        }
        // Most other calls change their very first job, so that is compared alone.
        let (first, rest) = self.edits.split_at(self.edits.len().min(1));
        for page in [first].into_iter().chain(pages(rest, COMPARE_PAGE)) {
            if !writer.changes_nothing(session, page).await? {
                return Ok(false);
            }
        }
        Ok(self.retirements(session).await?.is_empty())
    }

    pub(super) async fn write(
        &self,
        session: &mut Session<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<Vec<bool>> {
        if let Some(set) = self.set.as_deref() {
            let sql = session.dialect().lock_set;
            session.run(sql, &[set.into()]).await?;
        }
        let retirements = self.retirements(session).await?;
        let replies = write_pages(session, writer, &self.edits).await?;
        write_pages(session, writer, &retirements).await?;
        Ok(replies)
    }

    /// The edits that retire the set's members which are no longer declared.
    async fn retirements(&self, session: &mut Session<'_>) -> Result<Vec<Edit>> {
        let Some(set) = &self.set else {
            return Ok(Vec::new());
        };
        let sql = "SELECT name FROM tickwheel.definitions INDEXED BY tickwheel.definitions_set
                   WHERE declared_set = $1";
        let mut names: Vec<String> = session.run(sql, &[(&**set).into()]).await?.column()?;
        let find = |name: &String| self.edits.binary_search_by(|edit| edit.name.cmp(name));
        names.retain(|name| find(name).is_err());
        names.sort_unstable();
        let retire = |name| Edit::of_stored(name, Action::Retire(Arc::clone(set)));
        Ok(names.into_iter().map(retire).collect())
    }
}

/// Writes any number of edits, which are in the order of their names.
pub(super) async fn write_pages(
    session: &mut Session<'_>,
    writer: &mut Writer<'_>,
    edits: &[Edit],
) -> Result<Vec<bool>> {
    let mut replies = Vec::with_capacity(edits.len());
    for page in pages(edits, WRITE_PAGE) {
        replies.extend(writer.write(session, page).await?);
    }
    Ok(replies)
}

fn pages(mut edits: &[Edit], size: (usize, usize)) -> Vec<&[Edit]> {
    let next = || {
        let len = batch_len(edits.iter().map(Edit::bytes), size);
        edits.split_off(..len).filter(|page| !page.is_empty())
    };
    std::iter::from_fn(next).collect()
}

fn sorted(
    jobs: impl IntoIterator<Item = StoredJob>,
    edit: impl Fn(StoredJob) -> Result<Edit>,
) -> Result<Vec<Edit>> {
    let mut edits = Result::<Vec<_>>::from_iter(jobs.into_iter().map(edit))?;
    edits.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(edits)
}
