//! The benchmark's ratios, from the table that it printed.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tower_weir::BoxError;

use crate::chart::{BLUE, FONT, ORANGE};

const ROW: u32 = 22;
const NAMES: u32 = 330;

struct Row<'a> {
    name: &'a str,
    target: Option<f64>,
    /// For each of the table's four ways of calling.
    ratios: Vec<f64>,
}

fn row(line: &str) -> Option<Row<'_>> {
    let ratio = |text: &str| text.strip_suffix('×')?.parse().ok();
    let ratios = Vec::from_iter(line.split("**").filter_map(ratio));
    let mut cells = line.split('|').skip(1).map(str::trim);
    (ratios.len() == 4).then_some(Row { name: cells.next()?, target: ratio(cells.nth(1)?), ratios })
}

pub(crate) fn draw(table: &str, path: &Path) -> Result<(), BoxError> {
    let rows = Vec::from_iter(table.lines().filter_map(row));
    let page = SVGBackend::new(path, (860, 120 + ROW * rows.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let plot = page.titled("Times as fast as the fastest peer", (FONT, 19))?;
    let mut chart = ChartBuilder::on(&plot)
        .margin(12)
        .margin_left(NAMES)
        .x_label_area_size(28)
        .build_cartesian_2d((0.2..40.0).log_scale(), -1.0..rows.len() as f64 + 2.5)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(BLACK.mix(0.06))
        .bold_line_style(BLACK.mix(0.3))
        .label_style((FONT, 15))
        .x_label_formatter(&|ratio| format!("{ratio}×"))
        .draw()?;

    let heights = || rows.iter().rev().zip((0..).map(f64::from));
    let right = TextStyle::from((FONT, 15)).pos(Pos::new(HPos::Right, VPos::Center));
    for (row, y) in heights() {
        let (left, y) = chart.backend_coord(&(0.2, y));
        page.draw_text(&row.name.replace('`', ""), &right, (left - 8, y))?;
    }
    let tick = |at| EmptyElement::at(at) + Rectangle::new([(-1, -8), (1, 8)], BLACK.filled());
    chart
        .draw_series(heights().filter_map(|(row, y)| Some(tick((row.target?, y)))))?
        .label("target")
        .legend(|(x, y)| Rectangle::new([(x + 9, y - 6), (x + 11, y + 6)], BLACK.filled()));
    for (label, column, colour) in [("1 thread", 0, BLUE), ("2 threads, cloned", 3, ORANGE)] {
        let style = colour.mix(0.85).filled();
        chart
            .draw_series(heights().map(|(row, y)| Circle::new((row.ratios[column], y), 5, style)))?
            .label(label)
            .legend(move |(x, y)| Circle::new((x + 10, y), 5, style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font((FONT, 15))
        .draw()?;
    Ok(page.present()?)
}
