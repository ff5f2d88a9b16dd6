//! Parameters and results, for either database.

use sqlx::Row;

use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::row::Address;

/// A parameter. A null has a type too, which PostgreSQL needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value<'a> {
    Bool(bool),
    Int(Option<i64>),
    Time(Option<Micros>),
    Text(Option<&'a str>),
    Address(Address),
}

macro_rules! value_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Value<'a> {
                Value::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    Address => Address,
    bool => Bool,
    i64 => Int,
    Option<i64> => Int,
    Micros => Time,
    Option<Micros> => Time,
    &'a str => Text,
    Option<&'a str> => Text
);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        i64::try_from(count).unwrap_or(i64::MAX).into()
    }
}

/// The rows of a table that is passed as parameters, one after another.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub(super) columns: &'a [&'a str],
    pub(super) values: &'a [Value<'a>],
}

impl<'a> Batch<'a> {
    /// A smaller batch gains less from `constant` than a further statement to prepare costs.
    pub(super) const LARGE: usize = 256;

    pub(super) fn len(self) -> usize {
        self.values.len() / self.columns.len()
    }

    pub(super) fn column(self, index: usize) -> impl Iterator<Item = Value<'a>> {
        self.values[index..]
            .iter()
            .step_by(self.columns.len())
            .copied()
    }

    /// The value of a column that need be passed only once. Passing values is much of a large
    /// batch's cost. The first column is never constant, so that one is left to count the rows.
    pub(super) fn constant(self, index: usize) -> Option<Value<'a>> {
        let first = self.values[index];
        let may_be = index > 0 && self.len() >= Batch::LARGE;
        (may_be && self.column(index).all(|value| value == first)).then_some(first)
    }
}

/// What a statement gives back.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) rows: Vec<Cells>,
    /// How many rows it wrote, if it is one that writes.
    pub(super) changed: u64,
}

/// A row of a result.
pub(super) enum Cells {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
}

/// Reads a row from left to right.
pub(super) struct Reader<'a> {
    cells: &'a Cells,
    next: usize,
}

impl Cells {
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader {
            cells: self,
            next: 0,
        }
    }

    pub(super) fn first<T: Cell>(&self) -> Result<T> {
        T::read(self, 0)
    }
}

impl Reader<'_> {
    pub(super) fn take<T: Cell>(&mut self) -> Result<T> {
        self.next += 1;
        T::read(self.cells, self.next - 1)
    }
}

/// A type that a column is read as. The schema fixes the types, so they are not checked again.
pub(super) trait Cell: Sized {
    fn read(cells: &Cells, index: usize) -> Result<Self>;
}

macro_rules! plain_cells {
    ($($type:ty),*) => {$(
        impl Cell for $type {
            fn read(cells: &Cells, index: usize) -> Result<Self> {
                Ok(either!(cells, Cells(row) => row.try_get_unchecked(index))?)
            }
        }
    )*};
}

plain_cells!(Address, bool, i64, Option<i64>, Micros, Option<Micros>);

/// SQLite lets any bytes into a text column, and one such row must not fail a whole batch.
impl Cell for Option<String> {
    fn read(cells: &Cells, index: usize) -> Result<Self> {
        let bytes: Option<&[u8]> = either!(cells, Cells(row) => row.try_get_unchecked(index))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}

impl Cell for String {
    fn read(cells: &Cells, index: usize) -> Result<Self> {
        Option::read(cells, index).map(Option::unwrap_or_default)
    }
}
