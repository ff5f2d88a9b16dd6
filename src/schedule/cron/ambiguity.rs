//! Text that `Standard` refuses, because the schedulers that take it disagree on its meaning.

use super::days::SHORTEST_MONTH;
use super::error::{CronError, Kind};
use super::field::number;
use super::parse::{self, Fields, is_wildcard};
use super::{Dialect, describe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ambiguity {
    /// AWS has no seconds, so its `?` for the day lands on the hour or the month.
    Question,
    BothDays,
    WeekdayNumber,
    LateWorkday,
}

/// One meaning of a text in words, and the dialects that give it.
pub(super) type Meaning = (Vec<Dialect>, String);

pub(super) fn check(fields: &Fields<'_>, text: &str) -> Result<(), CronError> {
    let Some(ambiguity) = find(fields) else {
        return Ok(());
    };
    let meanings = meanings(text, fields.count);
    if meanings.is_empty() {
        // No dialect reads it, so a plain mistake is the more useful thing to report.
        let dialect = Dialect::Standard;
        parse::pattern(super::Reading { dialect, v1: true }, text)?;
    }
    Err(CronError::new(Kind::Ambiguous(ambiguity, meanings), text))
}

fn find(fields: &Fields<'_>) -> Option<Ambiguity> {
    let [second, minute, hour, day, month, weekday, year] = fields.texts;
    let has_question = |field: &str| field.bytes().any(|byte| byte == b'?');
    let looks_like_quartz = fields.count == 7 || has_question(day);
    if [second, minute, hour, month, year]
        .into_iter()
        .any(has_question)
    {
        Some(Ambiguity::Question)
    } else if fields.count > 5 && !is_wildcard(day) && !is_wildcard(weekday) {
        Some(Ambiguity::BothDays)
    } else if looks_like_quartz && has_weekday_number(weekday) {
        Some(Ambiguity::WeekdayNumber)
    } else if fields.count > 5 && has_late_workday(day) {
        Some(Ambiguity::LateWorkday)
    } else {
        None
    }
}

/// The digits after a `/` or a `#` are counts, which every dialect reads alike.
fn has_weekday_number(field: &str) -> bool {
    field.split(',').any(|item| {
        let mut days = item.bytes().take_while(|byte| !matches!(byte, b'/' | b'#'));
        days.any(|byte| byte.is_ascii_digit())
    })
}

/// Whether a `W` follows a day that can be a month's last.
fn has_late_workday(field: &str) -> bool {
    let mut days = field
        .split([','])
        .filter_map(|item| number(item.strip_suffix(['W', 'w'])?));
    days.any(|day| day >= SHORTEST_MONTH)
}

#[cold]
fn meanings(text: &str, count: usize) -> Vec<Meaning> {
    let mut meanings: Vec<Meaning> = Vec::new();
    for dialect in Dialect::ALL {
        let text = match (dialect, count) {
            // Five fields with the seconds first are a different question from the one at hand.
            (Dialect::Standard, _) | (Dialect::SecondsFirst, 5) => continue,
            (Dialect::Aws, 5) => &format!("{text} *"),
            _ => text,
        };
        let Ok(pattern) = parse::pattern(dialect.into(), text) else {
            continue;
        };
        let words = describe::pattern(&pattern);
        match meanings.iter_mut().find(|(_, known)| *known == words) {
            Some((dialects, _)) => dialects.push(dialect),
            None => meanings.push((vec![dialect], words)),
        }
    }
    meanings
}
