//! Parameters and results, for either database.

use sqlx::Row;

use crate::store::error::Result;
use crate::store::micros::Micros;

/// A parameter. A null has a type too, which PostgreSQL needs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Bool(bool),
    Int(Option<i64>),
    Time(Option<Micros>),
    Text(Option<&'a str>),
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

plain_cells!(bool, i64, Option<i64>, Micros, Option<Micros>);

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
