//! A parsed expression in as little memory as will hold it, since each job may have its own.
//!
//! The masks of a [`Pattern`] take over 100 bytes, but nearly all are empty, full or a single
//! value. So they are packed to about a byte each, with the text behind them:
//!
//! ```text
//! dialect and flags │ number of masks │ masks │ text
//! ```

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, str};

use super::days::Days;
use super::dialect::Reading;
use super::field::Field;
use super::pattern::{Pattern, Years};
use super::{CronError, Dialect};

/// With the reference counts, `Bytes` then fills a 64-byte block of the usual allocators.
const INLINE: usize = 38;

const DIALECT: u8 = 0b111;
const V1: u8 = 1 << 3;
const EVERY: u8 = 1 << 4;
const FIXED_TIME: u8 = 1 << 5;
const EITHER_DAY: u8 = 1 << 6;
const SKIPS_LAST_SUNDAY: u8 = 1 << 7;

/// A mask starts with a tag. One below `LENGTH` is the mask's only value, and `LENGTH + n` comes
/// before its lowest `n` bytes.
const LENGTH: u8 = 64;
/// The tag of a mask that equals its entry in `WILDCARDS`.
const WILDCARD: u8 = u8::MAX;

/// The masks in use by most expressions come first, since empty ones at the end are left out.
type Masks = [u64; 14];

const WILDCARDS: [u64; 6] = [
    Field::Second.all(),
    Field::Minute.all(),
    Field::Hour.all(),
    Field::Day.all(),
    Field::Month.all(),
    Field::Weekday.all(),
];

/// What an expression means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Pattern(Pattern),
    /// Never zero.
    Every(Duration),
}

/// A rule, with the text that it was read from: single-spaced, and with no zone.
#[derive(Clone)]
pub(crate) struct Expression(Arc<Bytes>);

enum Bytes {
    Inline(u8, [u8; INLINE]),
    Boxed(Box<[u8]>),
}

impl Expression {
    /// Calls `parse`, unless the text was read lately. Many jobs have the same expression, and
    /// those then share one copy.
    pub(super) fn shared(
        reading: Reading,
        text: &str,
        parse: impl FnOnce() -> Result<Rule, CronError>,
    ) -> Result<Expression, CronError> {
        const SLOTS: usize = 1024;
        static RECENT: [Mutex<Option<Expression>>; SLOTS] = [const { Mutex::new(None) }; SLOTS];

        let slot = BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as usize % SLOTS;
        let mut recent = RECENT[slot].lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match &*recent {
            Some(known) if known.reading() == reading && known.unpack().1 == text.as_bytes() => {
                known.clone()
            }
            _ => recent.insert(Self::new(reading, parse()?, text)).clone(),
        })
    }

    fn new(reading: Reading, rule: Rule, text: &str) -> Expression {
        let (masks, flags) = to_masks(rule);
        let unused = masks.iter().rev().take_while(|&&mask| mask == 0).count();
        let masks = &masks[..masks.len() - unused];

        // Room for the two leading bytes, and for each mask at its longest.
        let mut head = [0; 2 + 9 * size_of::<Masks>() / 8];
        head[0] = reading.dialect as u8 | flag(reading.v1, V1) | flags;
        head[1] = masks.len() as u8;
        let mut end = 2;
        for (index, &mask) in masks.iter().enumerate() {
            let length = 8 - mask.leading_zeros() as u8 / 8;
            let (tag, length) = match mask {
                _ if WILDCARDS.get(index) == Some(&mask) => (WILDCARD, 0),
                _ if mask.is_power_of_two() => (mask.trailing_zeros() as u8, 0),
                _ => (LENGTH + length, length),
            };
            head[end] = tag;
            head[end + 1..end + 9].copy_from_slice(&mask.to_le_bytes());
            end += 1 + usize::from(length);
        }

        let (head, text) = (&head[..end], text.as_bytes());
        let length = head.len() + text.len();
        if length > INLINE {
            return Expression(Arc::new(Bytes::Boxed([head, text].concat().into())));
        }
        let mut inline = [0; INLINE];
        inline[..end].copy_from_slice(head);
        inline[end..length].copy_from_slice(text);
        Expression(Arc::new(Bytes::Inline(length as u8, inline)))
    }

    fn bytes(&self) -> &[u8] {
        match &*self.0 {
            Bytes::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Bytes::Boxed(bytes) => bytes,
        }
    }

    /// The masks and the text.
    fn unpack(&self) -> (Masks, &[u8]) {
        let (head, mut rest) = self.bytes().split_at(2);
        let mut masks = Masks::default();
        for (index, mask) in masks.iter_mut().enumerate().take(head[1].into()) {
            let tag = rest[0];
            rest = &rest[1..];
            *mask = match tag {
                WILDCARD => WILDCARDS[index],
                ..LENGTH => 1 << tag,
                _ => {
                    let bytes;
                    (bytes, rest) = rest.split_at(usize::from(tag - LENGTH));
                    (bytes.iter()).rfold(0, |mask, &byte| mask << 8 | u64::from(byte))
                }
            };
        }
        (masks, rest)
    }

    pub(crate) fn interval(&self) -> Option<Duration> {
        match (self.bytes()[0] & EVERY != 0).then(|| self.rule()) {
            Some(Rule::Every(interval)) => Some(interval),
            _ => None,
        }
    }

    pub(crate) fn rule(&self) -> Rule {
        from_masks(self.unpack().0, self.bytes()[0])
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(self.unpack().1).expect("it was packed from a string")
    }

    pub(crate) fn reading(&self) -> Reading {
        let flags = self.bytes()[0];
        Reading {
            dialect: Dialect::ALL[usize::from(flags & DIALECT)],
            v1: flags & V1 != 0,
        }
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?})", self.reading().dialect, self.text())
    }
}

fn flag(is_set: bool, flag: u8) -> u8 {
    if is_set { flag } else { 0 }
}

fn to_masks(rule: Rule) -> (Masks, u8) {
    let mut masks = Masks::default();
    let pattern = match rule {
        Rule::Pattern(pattern) => pattern,
        Rule::Every(interval) => {
            (masks[0], masks[1]) = (interval.as_secs(), interval.subsec_nanos().into());
            return (masks, EVERY);
        }
    };
    let days = pattern.days;
    masks[..10].copy_from_slice(&[
        pattern.seconds,
        pattern.minutes,
        pattern.hours,
        days.month_days,
        pattern.months,
        days.weekdays,
        days.before_last,
        days.nth_weekdays,
        days.workdays,
        days.workdays_before_last,
    ]);
    masks[10..].copy_from_slice(&pattern.years.0);
    let flags = flag(pattern.fixed_time, FIXED_TIME)
        | flag(days.either, EITHER_DAY)
        | flag(days.skips_last_sunday, SKIPS_LAST_SUNDAY);
    (masks, flags)
}

fn from_masks(masks: Masks, flags: u8) -> Rule {
    if flags & EVERY != 0 {
        return Rule::Every(Duration::new(masks[0], masks[1] as u32));
    }
    Rule::Pattern(Pattern {
        seconds: masks[0],
        minutes: masks[1],
        hours: masks[2],
        months: masks[4],
        days: Days {
            month_days: masks[3],
            weekdays: masks[5],
            before_last: masks[6],
            nth_weekdays: masks[7],
            workdays: masks[8],
            workdays_before_last: masks[9],
            either: flags & EITHER_DAY != 0,
            skips_last_sunday: flags & SKIPS_LAST_SUNDAY != 0,
        },
        years: Years([masks[10], masks[11], masks[12], masks[13]]),
        fixed_time: flags & FIXED_TIME != 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cron;

    #[test]
    fn everyday_expressions_take_one_small_block() {
        assert!(size_of::<Bytes>() <= 40);
        for text in [
            "59 59 23 * * MON-FRI",
            "*/5 9-17 * * 1-5",
            "cron(0 9 L * ? *)",
            "@every 1h30m",
        ] {
            let expression = Cron::parse(text).unwrap().expression;
            assert!(matches!(*expression.0, Bytes::Inline(..)), "{text}");
            assert_eq!(expression.text(), text);
        }
    }

    #[test]
    fn only_equal_expressions_share_memory() {
        let parse = |dialect| Cron::parse_with(dialect, "7 7 7 * *").unwrap();
        let (first, second) = (parse(Dialect::Standard), parse(Dialect::Standard));
        assert!(Arc::ptr_eq(&first.expression.0, &second.expression.0));
        assert_eq!(parse(Dialect::SecondsFirst).describe(), "At 07:07:07.");
    }
}
