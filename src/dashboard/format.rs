//! Numbers, times and users' text, as people read them.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;

/// `12,345`
pub(super) fn number(number: &u64) -> String {
    match (number / 1000, number % 1000) {
        (0, units) => units.to_string(),
        (thousands, units) => format!("{},{units:03}", self::number(&thousands)),
    }
}

/// `1 job`, `2 jobs`
pub(super) fn counted(count: &u64, noun: &str) -> String {
    let plural = if *count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", number(count))
}

/// At most two units, as in `1.5s` or `3h 20m`.
pub(super) fn duration(duration: &Duration) -> String {
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    let tenths = |tenths: u128, unit| format!("{}{unit}", tenths as f64 / 10.0);
    match duration.as_secs() {
        0 if duration.as_millis() < 10 => tenths(duration.as_micros() / 100, "ms"),
        0 => format!("{}ms", duration.as_millis()),
        1..10 => tenths(duration.as_millis() / 100, "s"),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3_600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        seconds @ 3_600..86_400 => pair(seconds / 3_600, 'h', seconds / 60 % 60, 'm'),
        seconds => pair(seconds / 86_400, 'd', seconds / 3_600 % 24, 'h'),
    }
}

/// `in 5m`, `3s ago` or `now`
pub(super) fn relative(time: &Timestamp, now: &Timestamp) -> String {
    let ahead = time.duration_since(*now);
    let seconds = ahead.unsigned_abs().as_secs();
    // Beyond a few minutes, the seconds would only flicker.
    let unit = if seconds < 300 { 1 } else { 60 };
    let whole = duration(&Duration::from_secs(seconds - seconds % unit));
    match ahead.as_secs() {
        0 => "now".to_owned(),
        1.. => format!("in {whole}"),
        _ => format!("{whole} ago"),
    }
}

/// For a `datetime` attribute, which takes no more than milliseconds.
pub(super) fn machine_time(time: &Timestamp) -> String {
    format!("{time:.3}")
}

/// Spells out the characters that are invisible or that reorder the text around them, so that one
/// name cannot pass for another. The templates escape markup.
pub(super) fn text(text: &str) -> Cow<'_, str> {
    let misleads = |c: char| {
        let is_bidi = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        is_bidi || c.is_control()
    };
    if !text.contains(misleads) {
        return text.into();
    }
    let spell = |c: char| match misleads(c) {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(spell).collect()
}

/// As [`text`], but it keeps line breaks, and cuts off what is too long for a page.
pub(super) fn lines(lines: &str) -> String {
    Vec::from_iter(cut(lines, 8_192).lines().map(text)).join("\n")
}

pub(super) fn cut(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `part` as a share of `whole`, for the lengths of an SVG.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    match whole > 0.0 {
        true => (part / whole * 10_000.0).clamp(0.0, 10_000.0).round() / 100.0,
        false => 0.0,
    }
}

pub(super) fn share(part: &u64, whole: &u64) -> f64 {
    percent(*part as f64, *whole as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped() {
        let written = [0, 999, 1_000, 1_002_030].map(|n| number(&n));
        assert_eq!(written, ["0", "999", "1,000", "1,002,030"]);
    }

    #[test]
    fn durations_have_two_units_at_most() {
        let micros = [
            0,
            1_250,
            42_000,
            1_500_000,
            61_000_000,
            7_200_000_000,
            90_061_000_000,
        ];
        let written = micros.map(|n| duration(&Duration::from_micros(n)));
        assert_eq!(
            written,
            ["0ms", "1.2ms", "42ms", "1.5s", "1m 1s", "2h", "1d 1h"]
        );
    }

    #[test]
    fn invisible_characters_are_spelled_out() {
        assert_eq!(text("a\n\u{202e}ü"), "a\\n\\u{202e}ü");
        assert_eq!(lines("a\n\u{1b}b"), "a\n\\u{1b}b");
        assert!(lines(&"€".repeat(9_000)).ends_with("€…"));
    }
}
