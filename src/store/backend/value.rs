//! Parameters and results, for either database.

use sqlx::Row;

use crate::store::error::Result;
use crate::store::micros::Micros;

/// A parameter. A null has a type too, which PostgreSQL needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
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

        impl<'a> From<&$type> for Value<'a> {
            fn from(value: &$type) -> Value<'a> {
                Value::from(*value)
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

impl<'a> From<&'a String> for Value<'a> {
    fn from(text: &'a String) -> Self {
        Value::Text(Some(text))
    }
}

impl<'a> From<&'a Option<String>> for Value<'a> {
    fn from(text: &'a Option<String>) -> Self {
        Value::Text(text.as_deref())
    }
}

/// A table of parameters, for `$rows` or `$list`. Each column has one type.
#[derive(Default)]
pub(crate) struct Rows<'a> {
    pub(super) width: usize,
    /// The rows, one after another.
    pub(super) values: Vec<Value<'a>>,
}

impl<'a> Rows<'a> {
    /// A table with one column.
    pub(crate) fn list(items: impl IntoIterator<Item: Into<Value<'a>>>) -> Rows<'a> {
        items.into_iter().map(|item| [item.into()]).collect()
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = Value<'a>>) {
        let before = self.values.len();
        self.values.extend(row);
        self.width = self.values.len() - before;
    }
}

impl<'a, Row: IntoIterator<Item = Value<'a>>> FromIterator<Row> for Rows<'a> {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut all = Rows::default();
        rows.into_iter().for_each(|row| all.push(row));
        all
    }
}

/// What a statement gives back.
#[derive(Default)]
pub(crate) struct Answer {
    pub(super) rows: Vec<Cells>,
    /// How many rows it wrote, if it is one that writes.
    pub(crate) changed: u64,
    /// Each row is a JSON array of arrays, which stand for the real rows.
    #[cfg(feature = "sqlite")]
    pub(super) is_packed: bool,
}

impl Answer {
    /// Turns each row into a value.
    pub(crate) fn read<T, C: FromIterator<T>>(
        self,
        mut read: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<C> {
        let read = |cells| read(&mut Reader { cells, next: 0 });
        #[cfg(feature = "sqlite")]
        if self.is_packed {
            let mut rows = Vec::new();
            for packed in &self.rows {
                let unpacked = serde_json::from_str(&String::read(packed, 0)?);
                rows.append(&mut unpacked.map_err(|error| sqlx::Error::Decode(error.into()))?);
            }
            return rows.into_iter().map(Cells::Json).map(read).collect();
        }
        self.rows.into_iter().map(read).collect()
    }

    /// Calls `visit` for each row.
    pub(crate) fn for_each(self, visit: impl FnMut(&mut Reader) -> Result<()>) -> Result<()> {
        self.read(visit)
    }

    /// The first column of each row.
    pub(crate) fn column<T: Cell, C: FromIterator<T>>(self) -> Result<C> {
        self.read(|row| row.take())
    }

    /// The first column of the first row, if there is one.
    pub(crate) fn first<T: Cell>(self) -> Result<Option<T>> {
        self.rows.first().map(|row| T::read(row, 0)).transpose()
    }
}

/// A row of a result.
pub(crate) enum Cells {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "sqlite")]
    Json(Vec<serde_json::Value>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
}

/// Reads a row from left to right.
pub(crate) struct Reader {
    cells: Cells,
    next: usize,
}

impl Reader {
    pub(crate) fn take<T: Cell>(&mut self) -> Result<T> {
        self.next += 1;
        T::read(&self.cells, self.next - 1)
    }

    /// Passes over this many columns.
    pub(crate) fn skip(&mut self, columns: usize) {
        self.next += columns;
    }
}

/// A type that a column is read as. The schema fixes the types, so they are not checked again.
pub(crate) trait Cell: Sized {
    fn read(cells: &Cells, index: usize) -> Result<Self>;
}

/// `$from_json` makes the type from a number in a packed row.
macro_rules! nullable_cell {
    ($type:ty, $from_json:expr) => {
        impl Cell for Option<$type> {
            fn read(cells: &Cells, index: usize) -> Result<Self> {
                Ok(match cells {
                    #[cfg(feature = "sqlite")]
                    Cells::Sqlite(row) => row.try_get_unchecked(index)?,
                    #[cfg(feature = "sqlite")]
                    Cells::Json(row) => row[index].as_i64().map($from_json),
                    #[cfg(feature = "postgres")]
                    Cells::Postgres(row) => row.try_get_unchecked(index)?,
                })
            }
        }
    };
}

nullable_cell!(bool, |number| number != 0);
nullable_cell!(i64, |number| number);
nullable_cell!(Micros, Micros::new);

impl Cell for Option<String> {
    fn read(cells: &Cells, index: usize) -> Result<Self> {
        let bytes: Option<&[u8]> = match cells {
            #[cfg(feature = "sqlite")]
            Cells::Sqlite(row) => row.try_get_unchecked(index)?,
            #[cfg(feature = "sqlite")]
            Cells::Json(row) => return Ok(row[index].as_str().map(str::to_owned)),
            #[cfg(feature = "postgres")]
            Cells::Postgres(row) => row.try_get_unchecked(index)?,
        };
        // SQLite lets any bytes into a text column, and one such row must not fail a whole batch.
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}

/// A null is read as `false`, zero or the empty text.
macro_rules! cell_or_default {
    ($($type:ty),*) => {$(
        impl Cell for $type {
            fn read(cells: &Cells, index: usize) -> Result<Self> {
                Option::<$type>::read(cells, index).map(Option::unwrap_or_default)
            }
        }
    )*};
}

cell_or_default!(bool, i64, Micros, String);

/// A count, or a row's place in a batch.
impl Cell for usize {
    fn read(cells: &Cells, index: usize) -> Result<Self> {
        i64::read(cells, index).map(|count| count.try_into().unwrap_or(0))
    }
}
