//! The name that keeps one application's tables apart from another's.

use crate::store::error::{Result, StoreError};

/// The default namespace, which all SQL is written for.
const DEFAULT: &str = "tickwheel";

/// PostgreSQL cuts longer names short, so two of them could mean one schema.
const MAX_BYTES: usize = 63;

/// A plain identifier in lower case, and so safe to put in SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Namespace(String);

impl Namespace {
    /// Folds the case, as SQL does.
    pub(crate) fn new(name: &str) -> Result<Namespace> {
        let folded = name.to_ascii_lowercase();
        let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let fault = if name.len() > MAX_BYTES {
            format!(
                "is {} bytes long, over the limit of {MAX_BYTES}",
                name.len()
            )
        } else if !is_plain {
            format!("{name:?} must be ASCII letters, digits and `_`, and not start with a digit")
        } else if folded.starts_with("pg_") || format!("{folded}_").starts_with("sqlite_") {
            format!("{name:?} starts like the names that the databases keep for themselves")
        } else {
            return Ok(Namespace(folded));
        };
        Err(StoreError::invalid(format!("the namespace {fault}")))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Puts this schema in the place of the default. It is quoted, since a name such as `order` is
    /// a keyword too. Only a string that is the bare name has no quotes, since it is never parsed
    /// as SQL. One such as `'tickwheel.jobs'` may be.
    #[cfg(feature = "postgres")]
    pub(super) fn as_schema_in(&self, sql: &str) -> String {
        self.rewrite(sql, |out, rest| {
            let quote = if rest.starts_with('\'') { "" } else { "\"" };
            out.extend([quote, &self.0, quote, rest]);
        })
    }

    /// Turns both `tickwheel.jobs` and `tickwheel_jobs` into this prefix and `_jobs`.
    #[cfg(feature = "sqlite")]
    pub(super) fn as_prefix_in(&self, sql: &str) -> String {
        self.rewrite(sql, |out, rest| match rest.strip_prefix('.') {
            Some(table) => out.extend([&self.0, "_", table]),
            None => out.extend([&self.0, rest]),
        })
    }

    /// Calls `append` with the text that follows each mention of the default.
    fn rewrite(&self, sql: &str, append: impl Fn(&mut String, &str)) -> String {
        let (mut pieces, mut out) = (sql.split(DEFAULT), String::with_capacity(sql.len() + 64));
        out.extend(pieces.next());
        pieces.for_each(|rest| append(&mut out, rest));
        out
    }
}

impl Default for Namespace {
    fn default() -> Namespace {
        Namespace(DEFAULT.to_owned())
    }
}
