//! The dialects, each as a row of its differences from the others.

/// The convention that a cron expression was written in.
///
/// All dialects share the syntax of a field, the `@` shorthands and the `TZ=` prefix.
///
/// ```
/// use tickwheel::{Cron, Dialect};
///
/// let words = |dialect| Cron::parse_with(dialect, "0 15 10 ? * 2").unwrap().describe();
/// assert_eq!(words(Dialect::Quartz), "At 10:15, on Monday.");
/// assert_eq!(words(Dialect::Spring), "At 10:15, on Tuesday.");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Five fields as in a crontab, six with seconds first, or seven with a year as well. It also
    /// reads AWS's `cron(...)` and `rate(...)`.
    ///
    /// A day matches if its day of the month *or* its weekday does. If either field starts with
    /// `*` or `?`, both must match.
    ///
    /// Text that schedulers disagree on is refused, with each reading and its dialect:
    ///
    /// * `?` outside the two day fields,
    /// * six or seven fields in which both day fields are restricted, or that have `28W` to `31W`,
    /// * a weekday in digits beside a `?` or a year.
    ///
    /// So is a step larger than the whole second, minute or hour field, such as `*/90`.
    #[default]
    Standard,
    /// Seconds always come first and the weekday is optional, as in Go's robfig/cron v1 and
    /// jakecoffman/cron. Days match as in [`Standard`](Self::Standard).
    SecondsFirst,
    /// Five fields in a crontab's order, as Celery reads them: both day fields must always match,
    /// and a range such as `22-2` wraps around.
    Celery,
    /// Seconds first, and an optional year. Sunday is 1, ranges wrap around, and one of the day
    /// fields is `?` or `*`.
    Quartz,
    /// Spring, tokio-cron-scheduler and Cronos: seconds first, and an optional year. Sunday is 0
    /// or 7, ranges wrap around, and both day fields must match. As in Spring, `31W` leaves out a
    /// month that ends on Sunday the 31st.
    Spring,
    /// Amazon EventBridge: `cron(minute hour day month weekday year)`, with or without the
    /// wrapper, and `rate(5 minutes)`. The fields are read as in [`Quartz`](Self::Quartz).
    Aws,
    /// The `cron` crate, as used with apalis: seconds first, and an optional year. Sunday is 1,
    /// and both day fields must match.
    CronCrate,
}

impl Dialect {
    /// In the order of their discriminants.
    pub(crate) const ALL: [Dialect; 7] = [
        Dialect::Standard,
        Dialect::SecondsFirst,
        Dialect::Celery,
        Dialect::Quartz,
        Dialect::Spring,
        Dialect::Aws,
        Dialect::CronCrate,
    ];

    /// The word before an expression in a schedule's text.
    pub(crate) fn keyword(self) -> &'static str {
        self.syntax().keyword
    }

    pub(super) fn syntax(self) -> &'static Syntax {
        match self {
            Dialect::Standard => &STANDARD,
            Dialect::SecondsFirst => &SECONDS_FIRST,
            Dialect::Celery => &CELERY,
            Dialect::Quartz => &QUARTZ,
            Dialect::Spring => &SPRING,
            Dialect::Aws => &AWS,
            Dialect::CronCrate => &CRON_CRATE,
        }
    }
}

/// All that decides how a text is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(crate) dialect: Dialect,
    /// By the rules of the store's schema 1, for jobs that were stored under them. Nothing is
    /// refused as ambiguous, and `0-23` in the hours counts as fixed-time.
    pub(crate) v1: bool,
}

impl From<Dialect> for Reading {
    fn from(dialect: Dialect) -> Reading {
        Reading { dialect, v1: false }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    keyword: &'static str,
    /// Each allowed number of fields, and whether the first is then the second. Fields left out
    /// at the end are `*`.
    pub(super) layouts: &'static [(usize, bool)],
    /// The layouts, for an error.
    pub(super) layout_help: &'static str,
    pub(super) weekdays: Numbering,
    pub(super) days: DayRule,
    /// Whether a range such as `22-2` wraps around.
    pub(super) wraps: bool,
    /// Whether `?` stands for `*` outside the day fields too.
    pub(super) question_anywhere: bool,
    /// Whether a step may be larger than its second, minute or hour field.
    pub(super) long_steps: bool,
    /// Whether `/5` means `*/5`, and a lone `L` as the weekday means Saturday.
    pub(super) quartz_forms: bool,
    /// See `Days::skips_last_sunday`.
    pub(super) skips_last_sunday: bool,
    /// Whether `cron(...)` and `rate(...)` are read.
    pub(super) aws_wrappers: bool,
}

/// How weekdays are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Numbering {
    /// Sunday is 0 or 7, and a step with no end stops at Saturday.
    FromZero,
    /// Sunday is 0 or 7, and a step with no end goes on to 7.
    UpToSeven,
    /// Sunday is 1, and Saturday is 7.
    FromOne,
}

/// How the day of the month and the weekday combine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DayRule {
    /// Either matches, unless one starts with a wildcard: then both must.
    Either,
    Both,
    /// Only one may be restricted.
    One,
}

const STANDARD: Syntax = Syntax {
    keyword: "cron",
    layouts: &[(5, false), (6, true), (7, true)],
    layout_help: "5 to 7: [second] minute hour day-of-month month weekday [year]",
    weekdays: Numbering::FromZero,
    days: DayRule::Either,
    wraps: false,
    question_anywhere: true,
    long_steps: false,
    quartz_forms: false,
    skips_last_sunday: false,
    aws_wrappers: true,
};

const SECONDS_FIRST: Syntax = Syntax {
    keyword: "cron-seconds-first",
    layouts: &[(5, true), (6, true)],
    layout_help: "5 or 6: second minute hour day-of-month month [weekday]",
    long_steps: true,
    aws_wrappers: false,
    ..STANDARD
};

const CELERY: Syntax = Syntax {
    keyword: "cron-celery",
    layouts: &[(5, false)],
    layout_help: "5: minute hour day-of-month month weekday",
    days: DayRule::Both,
    wraps: true,
    ..SECONDS_FIRST
};

const QUARTZ: Syntax = Syntax {
    keyword: "cron-quartz",
    layouts: &[(6, true), (7, true)],
    layout_help: "6 or 7: second minute hour day-of-month month weekday [year]",
    weekdays: Numbering::FromOne,
    days: DayRule::One,
    wraps: true,
    question_anywhere: false,
    long_steps: false,
    quartz_forms: true,
    skips_last_sunday: false,
    aws_wrappers: false,
};

const SPRING: Syntax = Syntax {
    keyword: "cron-spring",
    weekdays: Numbering::UpToSeven,
    days: DayRule::Both,
    long_steps: true,
    quartz_forms: false,
    skips_last_sunday: true,
    ..QUARTZ
};

const AWS: Syntax = Syntax {
    keyword: "cron-aws",
    layouts: &[(6, false)],
    layout_help: "6: minute hour day-of-month month weekday year",
    aws_wrappers: true,
    ..QUARTZ
};

const CRON_CRATE: Syntax = Syntax {
    keyword: "cron-crate",
    weekdays: Numbering::FromOne,
    wraps: false,
    skips_last_sunday: false,
    ..SPRING
};
