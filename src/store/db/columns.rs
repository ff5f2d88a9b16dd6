//! How a [`Row`] maps to the columns of `job_data`.

use super::value::Reader;
use super::{Cells, Tx, Value};
use crate::store::error::Result;
use crate::store::row::Row;

// The conditions of the four indexes that divide the jobs among them. A statement must repeat one
// to use its index.

/// Jobs with a run ahead, and neither a group nor a priority.
pub(super) const PLAIN: &str =
    "enabled AND due_at IS NOT NULL AND problem IS NULL AND group_name = '' AND priority = 0";

/// Jobs with a run ahead, and a group or a priority. Workers find them through `wakeups`.
pub(super) const QUEUED: &str = "enabled AND due_at IS NOT NULL AND problem IS NULL \
                                 AND (group_name <> '' OR priority <> 0)";

/// Jobs that a worker could not read.
pub(super) const PARKED: &str = "enabled AND due_at IS NOT NULL AND problem IS NOT NULL";

/// Jobs that are disabled or finished.
pub(super) const INACTIVE: &str = "(NOT enabled OR due_at IS NULL)";

/// Longer arguments are read apart from a batch of claims, and on SQLite are kept apart too.
pub(super) const LONG_ARGS_BYTES: usize = 2048;

/// Lists each column once, with its field.
macro_rules! columns {
    ($($column:ident: $($field:ident).+,)*) => {
        /// `name` is first and `args` last.
        pub(super) const NAMES: &[&str] = &[$(stringify!($column)),*];

        pub(super) fn values(row: &Row) -> [Value<'_>; NAMES.len()] {
            [$(row.$($field).+.to_value()),*]
        }

        /// Sets the flag of each column in which the rows differ.
        pub(super) fn mark_differences(old: &Row, new: &Row, flags: &mut [bool; NAMES.len()]) {
            let [$($column),*] = flags;
            $(*$column = *$column || old.$($field).+ != new.$($field).+;)*
        }

        /// Reads the columns in the order of `NAMES`.
        pub(super) fn read_row(cells: &mut Reader<'_>) -> Result<Row> {
            let mut row = Row::default();
            $(row.$($field).+ = cells.take()?;)*
            Ok(row)
        }
    };
}

columns! {
    name: name,
    revision: revision,
    id: id,
    enabled: enabled,
    removed: removed,
    retired: retired,
    declared_set: set,
    runs_before: runs_before,

    due_at: progress.due_at,
    next_slot: progress.next_slot,
    carried_slot: progress.carried_slot,
    run_slot: progress.run_slot,
    failed_slot: progress.failed_slot,
    planned_at: progress.planned_at,
    finished_at: progress.finished_at,
    asked: progress.asked,
    attempts: progress.attempts,
    errors: progress.errors,
    crashes: progress.crashes,
    runs: progress.runs,
    failures: progress.failures,
    skipped: progress.skipped,
    entries: progress.entries,
    problem: progress.problem,
    last_error: progress.last_error,
    is_deferred: progress.deferred,
    aborting: progress.aborting,
    superseded: progress.superseded,
    lease: progress.lease,
    leased_at: progress.leased_at,
    lease_until: progress.lease_until,
    lease_group: progress.lease_group,
    first_slot: progress.first_slot,
    first_started_at: progress.first_started_at,
    first_ended_at: progress.first_ended_at,
    first_value: progress.first_value,

    handler: definition.handler,
    group_name: definition.group,
    priority: definition.priority,
    schedule: definition.schedule,
    options: definition.options,
    metadata: definition.metadata,
    args: definition.args,
}

/// The position of `revision` in `NAMES`.
pub(super) const REVISION: usize = 1;

/// The position of `args` in `NAMES`.
pub(super) const ARGS: usize = NAMES.len() - 1;

pub(super) fn read_rows(rows: &[Cells]) -> Result<Vec<Row>> {
    rows.iter().map(|row| read_row(&mut row.reader())).collect()
}

/// The select list for `read_row`, with the expression `args` for the arguments.
pub(super) fn select_list(args: &str) -> String {
    format!("{}, {args}", NAMES[..ARGS].join(", "))
}

impl Tx<'_> {
    /// The select list for `read_row`, with arguments of any length.
    pub(super) fn row_columns(&self) -> String {
        select_list(self.args_column())
    }

    /// An expression for a job's arguments, of any length.
    pub(super) fn args_column(&self) -> &'static str {
        match self.keeps_long_args_apart() {
            true => "coalesce(args, (SELECT json FROM tickwheel.long_args WHERE job = name))",
            false => "args",
        }
    }

    /// An expression for the bytes in a job's arguments, which does not read them.
    pub(super) fn args_length(&self) -> &'static str {
        match self.keeps_long_args_apart() {
            true => {
                "coalesce(octet_length(args),
                     (SELECT octet_length(json) FROM tickwheel.long_args WHERE job = name), 0)"
            }
            false => "octet_length(args)::bigint",
        }
    }

    /// PostgreSQL does that by itself.
    pub(super) fn keeps_long_args_apart(&self) -> bool {
        !self.dialect().has_row_locks()
    }
}

trait ToValue {
    fn to_value(&self) -> Value<'_>;
}

macro_rules! to_value {
    ($($type:ty => |$field:ident| $value:expr,)*) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value<'_> {
                let $field = self;
                Value::from($value)
            }
        }
    )*};
}

to_value! {
    bool => |field| *field,
    i64 => |field| *field,
    Option<i64> => |field| *field,
    Option<crate::store::micros::Micros> => |field| *field,
    String => |field| field.as_str(),
    Option<String> => |field| field.as_deref(),
}
