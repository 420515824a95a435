//! Step charts over time.

use std::path::Path;

use plotters::prelude::*;
use tower_weir::BoxError;

// Told apart with any kind of colour vision.
pub(crate) const BLUE: RGBColor = RGBColor(0, 114, 178);
pub(crate) const ORANGE: RGBColor = RGBColor(230, 140, 0);
pub(crate) const GREY: RGBColor = RGBColor(150, 150, 150);

pub(crate) const FONT: &str = "sans-serif";

/// Each point is a time in seconds, and the level from then on.
pub(crate) type Steps = Vec<(f64, f64)>;

pub(crate) struct Chart {
    pub(crate) title: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) seconds: f64,
    pub(crate) top: f64,
    pub(crate) lines: Vec<(&'static str, RGBColor, Steps)>,
    /// A stretch of time to shade.
    pub(crate) shade: Option<(&'static str, f64, f64)>,
}

impl Chart {
    pub(crate) fn draw(self, path: &Path) -> Result<(), BoxError> {
        let page = SVGBackend::new(path, (860, 330)).into_drawing_area();
        page.fill(&WHITE)?;
        let (plot, side) = page.titled(self.title, (FONT, 19))?.split_horizontally(660);
        let mut chart = ChartBuilder::on(&plot)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(55)
            .build_cartesian_2d(0.0..self.seconds, 0.0..self.top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style((FONT, 15))
            .x_label_formatter(&f64::to_string)
            .y_label_formatter(&f64::to_string)
            .y_labels(7)
            .x_desc("seconds")
            .y_desc(self.unit)
            .draw()?;

        let mut rows = (30..).step_by(26);
        let mut explain = |label: &str, style: ShapeStyle, half_height: i32| {
            let y = rows.next().expect("the range is endless");
            side.draw(&Rectangle::new([(4, y - half_height), (26, y + half_height)], style))?;
            side.draw_text(label, &(FONT, 16).into(), (34, y - 5))
        };
        if let Some((label, from, to)) = self.shade {
            let style = RED.mix(0.08).filled();
            chart.draw_series([Rectangle::new([(from, 0.0), (to, self.top)], style)])?;
            explain(label, style, 8)?;
        }
        for (label, colour, steps) in self.lines {
            let ends = steps.iter().skip(1).map(|&(time, _)| time).chain([self.seconds]);
            let corners = steps.iter().zip(ends).flat_map(|(&(t, y), end)| [(t, y), (end, y)]);
            chart.draw_series(LineSeries::new(corners, colour.stroke_width(2)))?;
            explain(label, colour.filled(), 1)?;
        }
        Ok(page.present()?)
    }
}
