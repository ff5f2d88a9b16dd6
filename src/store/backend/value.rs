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
    /// Each row is one text that lists JSON arrays, and those are the real rows.
    #[cfg(feature = "sqlite")]
    pub(super) is_packed: bool,
}

impl Answer {
    /// Turns each row into a value.
    pub(crate) fn read<T, C: FromIterator<T>>(
        self,
        mut read: impl FnMut(&mut Reader) -> Result<T>,
    ) -> Result<C> {
        #[cfg(feature = "sqlite")]
        if self.is_packed {
            let parts = self.rows.into_iter().map(|part| Reader::new(part).take());
            let mut rows = Reader::new(Cells::Packed(
                parts.collect::<Result<Vec<String>>>()?.concat(),
            ));
            return std::iter::from_fn(|| rows.has_more().then(|| read(&mut rows))).collect();
        }
        let rows = self.rows.into_iter();
        rows.map(|row| read(&mut Reader::new(row))).collect()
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
        let first = self.rows.into_iter().next();
        first.map(|row| Reader::new(row).take()).transpose()
    }
}

/// A row of a result.
pub(super) enum Cells {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    /// The JSON of many rows, which are read one after another.
    #[cfg(feature = "sqlite")]
    Packed(String),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
}

/// Reads a row from left to right.
pub(crate) struct Reader {
    cells: Cells,
    /// The next column, or the next byte of packed rows.
    next: usize,
}

impl Reader {
    fn new(cells: Cells) -> Reader {
        Reader { cells, next: 0 }
    }

    pub(crate) fn take<T: Cell>(&mut self) -> Result<T> {
        T::read(self)
    }

    /// Passes over this many columns of a row that is not packed.
    pub(crate) fn skip(&mut self, columns: usize) {
        self.next += columns;
    }

    #[cfg(feature = "sqlite")]
    fn has_more(&self) -> bool {
        matches!(&self.cells, Cells::Packed(json) if !json[self.next..].chars().all(is_punctuation))
    }
}

#[cfg(feature = "sqlite")]
fn is_punctuation(c: char) -> bool {
    matches!(c, '[' | ']' | ',')
}

/// Reads the value that follows the byte `next` of packed rows, and moves `next` behind it.
#[cfg(feature = "sqlite")]
fn unpack<T: serde::de::DeserializeOwned>(json: &str, next: &mut usize) -> Result<Option<T>> {
    let rest = json[*next..].trim_start_matches(is_punctuation);
    // Most of a job's columns are null, and this is far quicker than the parser.
    if let Some(after) = rest.strip_prefix("null") {
        *next = json.len() - after.len();
        return Ok(None);
    }
    let mut values = serde_json::Deserializer::from_str(rest).into_iter();
    let value = values.next().transpose();
    *next = json.len() - rest.len() + values.byte_offset();
    Ok(value.map_err(|error| sqlx::Error::Decode(error.into()))?)
}

/// A type that a column is read as. The schema fixes the types, so they are not checked again.
pub(crate) trait Cell: Sized {
    fn read(row: &mut Reader) -> Result<Self>;
}

/// Lets a column be read as `$type`, with a null as its default, and as an `Option` of it. SQLite
/// gives a `$plain` or, in packed rows, a `$packed`. The two functions make the type from those.
macro_rules! cell {
    ($type:ty, $plain:ty => $from_plain:expr, $packed:ty => $from_packed:expr) => {
        impl Cell for Option<$type> {
            fn read(Reader { cells, next }: &mut Reader) -> Result<Self> {
                // In packed rows, this steps over the bracket or the comma before the value.
                let column = std::mem::replace(next, *next + 1);
                Ok(match cells {
                    #[cfg(feature = "sqlite")]
                    Cells::Sqlite(row) => row
                        .try_get_unchecked::<Option<$plain>, _>(column)?
                        .map($from_plain),
                    #[cfg(feature = "sqlite")]
                    Cells::Packed(json) => unpack::<$packed>(json, next)?.map($from_packed),
                    #[cfg(feature = "postgres")]
                    Cells::Postgres(row) => row.try_get_unchecked(column)?,
                })
            }
        }

        impl Cell for $type {
            fn read(row: &mut Reader) -> Result<Self> {
                Option::<$type>::read(row).map(Option::unwrap_or_default)
            }
        }
    };
}

cell!(bool, bool => bool::from, i64 => |number| number != 0);
cell!(i64, i64 => i64::from, i64 => i64::from);
cell!(Micros, i64 => Micros::new, i64 => Micros::new);
// SQLite lets any bytes into a text column, and one such row must not fail a whole batch.
cell!(String, &[u8] => |it| String::from_utf8_lossy(it).into_owned(), String => String::from);

/// A count, or a row's place in a batch.
impl Cell for usize {
    fn read(row: &mut Reader) -> Result<Self> {
        i64::read(row).map(|count| count.try_into().unwrap_or(0))
    }
}
