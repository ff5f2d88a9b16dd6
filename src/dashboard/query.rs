//! The query string, which says all that a request wants. Every link is made from one.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::State;

/// A page, what it is about, and perhaps an action on that.
///
/// A GET with an `action` shows the page that asks before it, and a POST does it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) asset: Option<Asset>,
    pub(super) page: Page,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) kind: Kind,
    /// A job's or a group's whole name. In the list of jobs, the part that is searched for.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) name: String,
    /// Finds an in-memory job that has no name.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) id: Option<u64>,
    /// Whether the search looks inside names, and not only at their start.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) anywhere: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) handler: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) state: StateFilter,
    /// The last name of the page before.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) after: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) range: Option<Range>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) action: Option<Action>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) schedule: Option<String>,
    /// The action that has just been done, and to how many.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) done: Option<Action>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) changed: u64,
}

const KEYS_OF_ACTIONS: [&str; 11] = [
    "page", "kind", "name", "id", "anywhere", "handler", "group", "state", "after", "action",
    "schedule",
];

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Asset {
    Style,
    Script,
    Icon,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Page {
    #[default]
    Overview,
    Jobs,
    Job,
    Groups,
    Workers,
}

/// Where a job or a group is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    #[default]
    Any,
    Memory,
    Stored,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StateFilter {
    #[default]
    Any,
    Failed,
    Running,
    Queued,
    Idle,
    Paused,
    Finished,
}

/// How far back the charts reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Range {
    Minutes,
    Hour,
    Day,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Pause,
    Resume,
    RunNow,
    Retry,
    Abort,
    Remove,
    Reschedule,
}

impl Query {
    pub(super) fn parse(text: &str) -> Result<Query, String> {
        let mut query: Query = serde_urlencoded::from_str(text).map_err(|why| why.to_string())?;
        // To pass over a misspelt filter would widen an action to other jobs.
        let mut keys = text.split('&').filter_map(|pair| pair.split('=').next());
        let unknown = keys.find(|key| !key.is_empty() && !KEYS_OF_ACTIONS.contains(key));
        if let (Some(key), Some(_)) = (unknown, query.action) {
            return Err(format!("unknown parameter `{key}`"));
        }
        if query.page == Page::Jobs {
            // Pasted text often brings a space along.
            for text in [&mut query.name, &mut query.handler, &mut query.group] {
                *text = text.trim().to_owned();
            }
        }
        Ok(query)
    }

    pub(super) fn of(page: Page) -> Query {
        Query {
            page,
            ..Query::default()
        }
    }

    pub(super) fn job(kind: Kind, name: &str) -> Query {
        Query::of(Page::Job).with(|query| (query.kind, query.name) = (kind, name.to_owned()))
    }

    pub(super) fn jobs_in(state: StateFilter) -> Query {
        Query::of(Page::Jobs).in_state(&state)
    }

    pub(super) fn jobs_of_handler(handler: &str) -> Query {
        Query::of(Page::Jobs).with(|query| query.handler = handler.to_owned())
    }

    pub(super) fn jobs_of_group(kind: Kind, group: &str) -> Query {
        Query::of(Page::Jobs).with(|query| (query.kind, query.group) = (kind, group.to_owned()))
    }

    /// A changed copy, without what was meant for one request only.
    pub(super) fn with(&self, change: impl FnOnce(&mut Query)) -> Query {
        let mut query = Query {
            action: None,
            schedule: None,
            done: None,
            changed: 0,
            ..self.clone()
        };
        change(&mut query);
        query
    }

    pub(super) fn plain(&self) -> Query {
        self.with(|_| {})
    }

    pub(super) fn doing(&self, action: &Action) -> Query {
        self.with(|query| query.action = Some(*action))
    }

    pub(super) fn in_state(&self, state: &StateFilter) -> Query {
        self.with(|query| (query.state, query.after) = (*state, String::new()))
    }

    pub(super) fn in_range(&self, range: &Range) -> Query {
        self.with(|query| query.range = Some(*range))
    }

    pub(super) fn starting_after(&self, name: &str) -> Query {
        self.with(|query| query.after = name.to_owned())
    }

    pub(super) fn searching_anywhere(&self) -> Query {
        self.with(|query| query.anywhere = true)
    }

    /// What the list of jobs is narrowed by, as labels and values.
    pub(super) fn filters(&self) -> Vec<(&'static str, &str)> {
        let name = match self.anywhere {
            true => "Name contains",
            false => "Name starts with",
        };
        let state = match self.state {
            StateFilter::Any => "",
            state => state.label(),
        };
        let filters = [
            (name, self.name.as_str()),
            ("Handler", &self.handler),
            ("Group", &self.group),
            ("State", state),
            ("Kind", self.kind.label()),
        ];
        Vec::from_iter(filters.into_iter().filter(|(_, value)| !value.is_empty()))
    }
}

/// The link, which keeps the path of the page that it is on.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = serde_urlencoded::to_string(self).map_err(|_| fmt::Error)?;
        write!(f, "?{text}")
    }
}

impl Kind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Kind::Any => "",
            Kind::Memory => "in memory",
            Kind::Stored => "stored",
        }
    }
}

impl StateFilter {
    pub(super) const ALL: [StateFilter; 7] = [
        StateFilter::Any,
        StateFilter::Failed,
        StateFilter::Running,
        StateFilter::Queued,
        StateFilter::Idle,
        StateFilter::Paused,
        StateFilter::Finished,
    ];

    pub(super) fn state(self) -> Option<State> {
        match self {
            StateFilter::Any | StateFilter::Failed => None,
            StateFilter::Running => Some(State::Running),
            StateFilter::Queued => Some(State::Queued),
            StateFilter::Idle => Some(State::Idle),
            StateFilter::Paused => Some(State::Paused),
            StateFilter::Finished => Some(State::Finished),
        }
    }

    /// Also its spelling in a query string.
    pub(super) fn label(self) -> &'static str {
        match self {
            StateFilter::Any => "any",
            StateFilter::Failed => "failed",
            StateFilter::Running => "running",
            StateFilter::Queued => "queued",
            StateFilter::Idle => "idle",
            StateFilter::Paused => "paused",
            StateFilter::Finished => "finished",
        }
    }
}

impl Range {
    pub(super) const ALL: [Range; 3] = [Range::Minutes, Range::Hour, Range::Day];

    /// How many bars a chart has.
    pub(super) const STEPS: usize = 60;

    /// The time that one bar covers.
    pub(super) fn step(self) -> Duration {
        Duration::from_secs(match self {
            Range::Minutes => 5,
            Range::Hour => 60,
            Range::Day => 24 * 60,
        })
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Range::Minutes => "5 min",
            Range::Hour => "1 hour",
            Range::Day => "24 hours",
        }
    }
}

impl Action {
    pub(super) fn label(self) -> &'static str {
        match self {
            Action::Pause => "Pause",
            Action::Resume => "Resume",
            Action::RunNow => "Run now",
            Action::Retry => "Retry",
            Action::Abort => "Abort",
            Action::Remove => "Remove",
            Action::Reschedule => "Edit schedule",
        }
    }

    pub(super) fn destroys(self) -> bool {
        matches!(self, Action::Abort | Action::Remove)
    }

    /// Whether the page has this action at all.
    pub(super) fn is_on(self, page: Page) -> bool {
        use Action::{Pause, Remove, Resume, Retry};
        match page {
            Page::Job => true,
            Page::Jobs => matches!(self, Pause | Resume | Retry | Remove),
            Page::Groups => matches!(self, Pause | Resume),
            Page::Overview | Page::Workers => false,
        }
    }
}
