//! The bar chart of docs/performance.md.

use std::path::Path;

const ROW: usize = 26;
const BARS_FROM: f64 = 250.0;
const BAR_MAX: f64 = 400.0;

pub(crate) fn write<'a>(rates: impl Iterator<Item = (&'a str, f64)>) {
    let rates = Vec::from_iter(rates);
    let most = rates.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
    let bar = |(row, (name, rate)): (usize, &(&str, f64))| {
        let (top, width) = (40 + row * ROW, BAR_MAX * rate / most);
        let (line, label, figure) = (top + 14, BARS_FROM - 8.0, BARS_FROM + width + 6.0);
        let colour = if row == 0 || name.starts_with("Restate") { "#9aa5b1" } else { "#2f6fb0" };
        format!(
            r#"<text x="{label}" y="{line}" text-anchor="end">{name}</text><rect x="{BARS_FROM}" y="{top}" width="{width:.1}" height="18" fill="{colour}"/><text x="{figure:.1}" y="{line}">{rate:.0}</text>"#
        )
    };
    let (height, bars) =
        (50 + rates.len() * ROW, Vec::from_iter(rates.iter().enumerate().map(bar)).join("\n"));
    let chart = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/><text x="{BARS_FROM}" y="24" font-weight="bold">Requests a second (agtp-host in blue)</text>
{bars}
</svg>
"#
    );
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    std::fs::write(&file, chart).unwrap();
    println!("The chart is {}.\n", file.display());
}
