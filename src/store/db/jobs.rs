//! The table of jobs.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::value::Reader;
use super::{Cells, Tx, Value};
use crate::store::StoredStatus;
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::row::{Definition, Progress, Row};

/// The columns that only users write, but for `args`.
const DECLARED: [&str; 7] = [
    "id",
    "enabled",
    "removed",
    "runs_before",
    "handler",
    "schedule",
    "options",
];

/// Lists the columns of `Progress` once, for the SQL and for reading and writing them.
macro_rules! progress_columns {
    ($($column:ident $(.$borrow:ident())?),*) => {
        /// The columns that every write has: the two that find the row, and then its progress.
        const WRITTEN: &[&str] = &["name", "revision", $(stringify!($column)),*];

        fn written(row: &Row, revision: i64) -> [Value<'_>; WRITTEN.len()] {
            [row.name.as_str().into(), revision.into(), $(row.progress.$column$(.$borrow())?.into()),*]
        }

        fn read_progress(cells: &mut Reader<'_>) -> Result<Progress> {
            Ok(Progress { $($column: cells.take()?),* })
        }
    };
}

progress_columns! {
    due_at, next_slot, asked, run_slot, attempts, errors, crashes, runs, failures, skipped,
    entries, problem.as_deref(), finished_at, lease, leased_at, lease_until
}

/// What `read_row` reads, but for the arguments that come last.
static COLUMNS: LazyLock<String> = LazyLock::new(|| [WRITTEN, &DECLARED].concat().join(", "));

/// Longer arguments are read one by one, so that a batch of claims has a bounded size.
const SHORT_ARGS_BYTES: usize = 8192;

fn read_row(cells: &mut Reader<'_>) -> Result<Row> {
    Ok(Row {
        name: cells.take()?,
        revision: cells.take()?,
        progress: read_progress(cells)?,
        id: cells.take()?,
        enabled: cells.take()?,
        removed: cells.take()?,
        runs_before: cells.take()?,
        definition: Definition {
            handler: cells.take()?,
            schedule: cells.take()?,
            options: cells.take()?,
            args: cells.take()?,
        },
    })
}

fn read_rows(rows: &[Cells]) -> Result<Vec<Row>> {
    rows.iter().map(|row| read_row(&mut row.reader())).collect()
}

fn read_names<C: FromIterator<String>>(rows: &[Cells]) -> Result<C> {
    rows.iter().map(Cells::first).collect()
}

/// `a = source.a, b = source.b`
fn assignments(columns: &[&str], source: &str) -> String {
    let assign = |column| format!("{column} = {source}.{column}");
    Vec::from_iter(columns.iter().map(assign)).join(", ")
}

/// The condition on a job that a worker with `handler` could claim, now or later.
fn claimable(handler: &str, now: &str) -> String {
    format!(
        "handler = {handler} AND enabled AND due_at IS NOT NULL
         AND (lease_until IS NULL OR lease_until <= {now})"
    )
}

impl Tx<'_> {
    pub(in crate::store) async fn lock_job(&mut self, name: &str) -> Result<Option<Row>> {
        let (columns, lock) = (&*COLUMNS, self.dialect().lock);
        let sql = format!("SELECT {columns}, args FROM tickwheel.jobs WHERE name = $1 {lock}");
        Ok(read_rows(&self.run(&sql, &[name.into()]).await?.rows)?.pop())
    }

    /// Inserts or replaces the whole row. `false` if another write came first.
    pub(in crate::store) async fn put_job(&mut self, row: &Row) -> Result<bool> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            let columns = [WRITTEN, &DECLARED, &["args"]].concat();
            let parameters = Vec::from_iter((1..=columns.len()).map(|n| format!("${n}")));
            format!(
                "INSERT INTO tickwheel.jobs AS job ({}) VALUES ({})
                 ON CONFLICT (name) DO UPDATE SET {} WHERE job.revision = ${}",
                columns.join(", "),
                parameters.join(", "),
                assignments(&columns[1..], "excluded"),
                columns.len() + 1,
            )
        });
        let declared = [
            row.id.into(),
            row.enabled.into(),
            row.removed.into(),
            row.runs_before.into(),
            row.definition.handler.as_str().into(),
            row.definition.schedule.as_str().into(),
            row.definition.options.as_str().into(),
            row.definition.args.as_str().into(),
        ];
        let values = [
            &written(row, random())[..],
            &declared,
            &[row.revision.into()],
        ]
        .concat();
        Ok(self.run(&SQL, &values).await?.changed == 1)
    }

    /// Writes the progress of each row that nobody has written since it was read, as `revision`.
    /// Returns the names of the others.
    pub(in crate::store) async fn put_progress(
        &mut self,
        rows: &[&Row],
        revision: i64,
    ) -> Result<HashSet<String>> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            format!(
                "UPDATE tickwheel.jobs SET {} FROM batch
                 WHERE tickwheel.jobs.name = batch.name AND tickwheel.jobs.revision = batch.known",
                assignments(&WRITTEN[1..], "batch"),
            )
        });
        let columns = [WRITTEN, &["known"]].concat();
        let mut values = Vec::with_capacity(rows.len() * columns.len());
        for row in rows {
            values.extend(written(row, revision));
            values.push(row.revision.into());
        }
        if self.run_with(&columns, &values, &SQL).await?.changed == rows.len() as u64 {
            return Ok(HashSet::new());
        }
        let wanted = rows
            .iter()
            .flat_map(|row| [row.name.as_str().into(), revision.into()]);
        let wanted = Vec::from_iter(wanted);
        let sql = "SELECT job FROM batch
                   WHERE (SELECT revision FROM tickwheel.jobs WHERE name = job) IS DISTINCT FROM wanted";
        read_names(&self.run_with(&["job", "wanted"], &wanted, sql).await?.rows)
    }

    pub(in crate::store) async fn delete_jobs(&mut self, names: &[&str]) -> Result<()> {
        let names = Vec::from_iter(names.iter().map(|&name| name.into()));
        let sql = "DELETE FROM tickwheel.jobs WHERE name IN (SELECT name FROM batch)";
        self.run_with(&["name"], &names, sql).await.map(drop)
    }

    /// When each of the handlers that has a job to claim has its first.
    pub(in crate::store) async fn first_due(
        &mut self,
        handlers: &[&str],
        now: Micros,
    ) -> Result<Vec<(Micros, String)>> {
        let values = Vec::from_iter(
            handlers
                .iter()
                .flat_map(|&handler| [handler.into(), now.into()]),
        );
        let sql = format!(
            "SELECT (SELECT due_at FROM tickwheel.jobs WHERE {} ORDER BY due_at LIMIT 1), wanted
             FROM batch",
            claimable("batch.wanted", "batch.now"),
        );
        let mut firsts = Vec::new();
        for row in self.run_with(&["wanted", "now"], &values, &sql).await?.rows {
            let mut cells = row.reader();
            if let Some(due) = cells.take()? {
                firsts.push((due, cells.take()?));
            }
        }
        Ok(firsts)
    }

    /// Locks the handler's earliest jobs that are due. Long arguments are left empty.
    pub(in crate::store) async fn lock_due(
        &mut self,
        handler: &str,
        now: Micros,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let sql = format!(
            "SELECT {}, CASE WHEN octet_length(args) <= {SHORT_ARGS_BYTES} THEN args END
             FROM tickwheel.jobs WHERE {} AND due_at <= $2 ORDER BY due_at LIMIT $3 {}",
            *COLUMNS,
            claimable("$1", "$2"),
            self.dialect().lock_free,
        );
        let values = [handler.into(), now.into(), limit.into()];
        read_rows(&self.run(&sql, &values).await?.rows)
    }

    /// Extends each lease, given with its job's name, that nobody has taken. Returns their names.
    pub(in crate::store) async fn renew(
        &mut self,
        leases: &[(&str, i64)],
        until: Micros,
    ) -> Result<HashSet<String>> {
        let row = |&(name, lease)| {
            [
                Value::Text(Some(name)),
                Value::Int(Some(lease)),
                until.into(),
            ]
        };
        let values = Vec::from_iter(leases.iter().flat_map(row));
        let sql = "UPDATE tickwheel.jobs SET lease_until = batch.until FROM batch
                   WHERE name = batch.job AND lease = batch.held RETURNING name";
        let columns = ["job", "held", "until"];
        read_names(&self.run_with(&columns, &values, sql).await?.rows)
    }

    /// Which of these jobs, given by name and id, have been removed. A new one may have the name.
    pub(in crate::store) async fn removed_jobs(
        &mut self,
        jobs: &[(&str, i64)],
    ) -> Result<Vec<String>> {
        let values = Vec::from_iter(jobs.iter().flat_map(|&(name, id)| [name.into(), id.into()]));
        let sql = "SELECT job FROM batch
                   WHERE (SELECT id FROM tickwheel.jobs WHERE name = job AND NOT removed)
                   IS DISTINCT FROM wanted";
        read_names(&self.run_with(&["job", "wanted"], &values, sql).await?.rows)
    }

    pub(in crate::store) async fn status(&mut self, name: &str) -> Result<Option<StoredStatus>> {
        Ok(self.statuses("=", name, 1).await?.pop())
    }

    pub(in crate::store) async fn statuses_after(
        &mut self,
        name: &str,
        limit: usize,
    ) -> Result<Vec<StoredStatus>> {
        self.statuses(">", name, limit).await
    }

    async fn statuses(
        &mut self,
        comparison: &'static str,
        name: &str,
        limit: usize,
    ) -> Result<Vec<StoredStatus>> {
        let now = self.now().await?;
        let sql = format!(
            "SELECT {}, args, EXISTS (
                 SELECT 1 FROM tickwheel.workers WHERE handler = job.handler AND alive_until > $1
             )
             FROM tickwheel.jobs AS job
             WHERE name {comparison} $2 AND NOT removed ORDER BY name LIMIT $3",
            *COLUMNS,
        );
        let rows = self
            .run(&sql, &[now.into(), name.into(), limit.into()])
            .await?
            .rows;
        let read = |row: &Cells| {
            let mut cells = row.reader();
            Ok(StoredStatus::new(read_row(&mut cells)?, cells.take()?, now))
        };
        rows.iter().map(read).collect()
    }
}
