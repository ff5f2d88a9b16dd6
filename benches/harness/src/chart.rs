//! The ratios against peers as an SVG bar chart.
//!
//! The axis is logarithmic and bars start at 1x, so twice as slow is as long as twice as fast.

use crate::results::Results;
use crate::table::times;

const LABEL_WIDTH: f64 = 470.0;
const PLOT_WIDTH: f64 = 360.0;
const VALUE_WIDTH: f64 = 70.0;
const HEADER_HEIGHT: f64 = 52.0;
const ROW_HEIGHT: f64 = 22.0;
const MAX_GRID_LINES: f64 = 8.0;

// An embedded image cannot see the page's theme, so these are mid-tones that suit both.
const INK: &str = "#777d86";
const AHEAD: &str = "#2f81d6";
const BEHIND: &str = "#d9711c";

struct Bar<'a> {
    label: &'a str,
    ratio: f64,
    target: Option<f64>,
}

pub(crate) fn render(all: &[Results<'_>]) -> String {
    let bars = bars(all);
    let extremes = || {
        bars.iter()
            .flat_map(|bar| bar.target.into_iter().chain([bar.ratio]))
    };
    let low = extremes().fold(1.0, f64::min).log2().floor();
    let high = extremes().fold(2.0, f64::max).log2().ceil();
    let x = |ratio: f64| LABEL_WIDTH + PLOT_WIDTH * (ratio.log2() - low) / (high - low);

    let width = LABEL_WIDTH + PLOT_WIDTH + VALUE_WIDTH;
    let height = HEADER_HEIGHT + ROW_HEIGHT * bars.len() as f64;
    let title = "Times better than the better peer (log scale; a tick marks the target)";
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" font-family="sans-serif" font-size="13" fill="{INK}">"#
        ),
        format!("<title>{title}</title>"),
        text(width / 2.0, 18.0, "middle", title),
    ];

    let stride = ((high - low) / MAX_GRID_LINES).ceil() as i32;
    for power in (low as i32..=high as i32).filter(|power| power % stride == 0) {
        let at = x(2f64.powi(power));
        let label = match power {
            0.. => format!("{}x", 2f64.powi(power)),
            _ => format!("1/{}", 2f64.powi(-power)),
        };
        svg.push(text(at, HEADER_HEIGHT - 8.0, "middle", &label));
        svg.push(line(
            at,
            HEADER_HEIGHT,
            height,
            if power == 0 { 1.0 } else { 0.25 },
        ));
    }

    for (index, bar) in bars.iter().enumerate() {
        let top = HEADER_HEIGHT + ROW_HEIGHT * index as f64;
        let (left, right) = (x(bar.ratio.min(1.0)), x(bar.ratio.max(1.0)));
        let colour = if bar.ratio >= 1.0 { AHEAD } else { BEHIND };
        svg.push(text(LABEL_WIDTH - 10.0, top + 15.0, "end", bar.label));
        svg.push(format!(
            r#"<rect x="{left:.1}" y="{}" width="{:.1}" height="12" fill="{colour}"/>"#,
            top + 5.0,
            right - left,
        ));
        svg.extend(
            bar.target
                .map(|target| line(x(target), top + 1.0, top + 21.0, 2.5)),
        );
        svg.push(text(width - 6.0, top + 15.0, "end", &times(bar.ratio)));
    }
    svg.join("\n") + "\n</svg>\n"
}

fn bars<'a>(all: &[Results<'a>]) -> Vec<Bar<'a>> {
    let mut bars = Vec::new();
    for results in all
        .iter()
        .filter(|results| results.case.variants_of.is_none())
    {
        for row in &results.case.rows {
            if let Some(ratio) = results.ratio(row) {
                bars.push(Bar {
                    label: &row.label,
                    ratio,
                    target: row.target,
                });
            }
        }
    }
    bars
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{content}</text>"#)
}

fn line(x: f64, top: f64, bottom: f64, width: f64) -> String {
    format!(r#"<path d="M{x:.1} {top}V{bottom}" stroke="{INK}" stroke-width="{width}"/>"#)
}
