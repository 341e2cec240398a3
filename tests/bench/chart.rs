//! The speed ratios as an SVG: bars that start at 1, on a logarithmic scale, in two columns.
//!
//! It has no background, and its colours are of middle brightness, so that it suits light and dark pages.

/// A pipeline of this depth or more counts as deep.
pub const DEEP: usize = 32;

const INK: &str = "#777e88";
const DEEP_COLOUR: &str = "#2f81f7";
const SHALLOW_COLOUR: &str = "#c98a1b";

const COLUMN_WIDTH: usize = 450;
const ROW_HEIGHT: usize = 17;
const TOP: usize = 74;
/// Within a column: where names end, where a ratio of 1 lies, and how far on each doubling lies.
const NAMES_END: f64 = 180.0;
const LEVEL: f64 = 215.0;
const DOUBLING: f64 = 66.0;

pub struct Bar {
    pub name: &'static str,
    pub ratio: f64,
    pub is_deep: bool,
}

pub fn draw(mut bars: Vec<Bar>) -> String {
    bars.sort_by(|one, other| other.ratio.total_cmp(&one.ratio));
    let rows = bars.len().div_ceil(2).max(1);
    let columns: String = bars.chunks(rows).enumerate().map(|(index, bars)| column(index, bars)).collect();
    let width = 2 * COLUMN_WIDTH;
    let height = TOP + rows * ROW_HEIGHT + 8;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">
<text x="10" y="20" font-size="15" font-weight="bold">Picket's requests a second, as a multiple of the faster of Redis and Valkey</text>
<rect x="10" y="32" width="11" height="11" fill="{DEEP_COLOUR}"/><text x="27" y="42">Pipelines of {DEEP} or more</text>
<rect x="190" y="32" width="11" height="11" fill="{SHALLOW_COLOUR}"/><text x="207" y="42">Shorter pipelines, or none</text>
{columns}</svg>
"#
    )
}

fn column(index: usize, bars: &[Bar]) -> String {
    let height = bars.len() * ROW_HEIGHT;
    let grid = [1.0, 2.0, 4.0, 8.0].map(|ratio| {
        let x = place(ratio);
        format!(
            r#"<rect x="{x}" width="1" height="{height}" opacity="0.35"/><text x="{x}" y="-6" text-anchor="middle">{ratio}x</text>"#
        )
    });
    let lines: Vec<_> = grid.into_iter().chain(bars.iter().enumerate().map(|(row, one)| bar(row, one))).collect();
    format!("<g transform=\"translate({} {TOP})\">\n{}\n</g>\n", index * COLUMN_WIDTH, lines.join("\n"))
}

fn bar(row: usize, &Bar { name, ratio, is_deep }: &Bar) -> String {
    let left = place(ratio).min(LEVEL);
    let right = place(ratio).max(LEVEL);
    let top = row * ROW_HEIGHT + 3;
    let baseline = row * ROW_HEIGHT + 13;
    let width = right - left;
    let label = right + 5.0;
    let name = name.replace('&', "&amp;").replace('<', "&lt;");
    let colour = if is_deep { DEEP_COLOUR } else { SHALLOW_COLOUR };
    format!(
        r#"<text x="{NAMES_END}" y="{baseline}" text-anchor="end">{name}</text><rect x="{left}" y="{top}" width="{width}" height="11" fill="{colour}"/><text x="{label}" y="{baseline}">{ratio:.2}</text>"#
    )
}

/// A bar that would leave its column is cut short. Its label still tells the truth.
fn place(ratio: f64) -> f64 {
    (LEVEL + ratio.clamp(0.72, 8.0).log2() * DOUBLING).round()
}
