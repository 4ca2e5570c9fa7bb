//! Plots of median latency. Each has fresh and warm connections side by side, on one scale.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use qfaas_api::link::Transport;

use super::{figure, label, workload};
use crate::compare::{Comparison, Connections, Row};

const SIZE: (u32, u32) = (900, 420);
const HEADING_HEIGHT: u32 = 74;
const LEGEND: &str = "quic: 0-RTT with mutual TLS · tls: TCP with resumed mutual TLS 1.3 · tcp: plain text";
/// Room right of each panel, for the names of its lines.
const LABEL_WIDTH: i32 = 84;
const LABEL_HEIGHT: i32 = 16;
const FONT: &str = "Helvetica, Arial, sans-serif";
const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const MUTED: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Delay,
    Chain,
}

pub struct Figure {
    /// Fit for a file name.
    pub name: String,
    pub svg: String,
    pub(super) axis: Axis,
}

/// The longest chain and the longest delay come first.
pub fn figures(comparison: &Comparison) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for chain in comparison.distinct(|row| row.chain).into_iter().rev() {
        let title =
            if chain == 1 { "One function".to_owned() } else { format!("A chain of {chain} functions") };
        let svg = draw(comparison, Axis::Delay, &title, |row| row.chain == chain)?;
        figures.push(Figure { name: format!("delay-chain-{chain}"), svg, axis: Axis::Delay });
    }
    for rtt in comparison.distinct(|row| row.rtt_ms).into_iter().rev() {
        let title = if rtt == 0.0 {
            "Chains with no delay".to_owned()
        } else {
            format!("Chains at {rtt} ms a round trip")
        };
        let svg = draw(comparison, Axis::Chain, &title, |row| row.rtt_ms == rtt)?;
        figures.push(Figure { name: format!("chain-rtt-{rtt}ms"), svg, axis: Axis::Chain });
    }
    Ok(figures)
}

impl Axis {
    fn of(self, row: &Row) -> f64 {
        match self {
            Self::Delay => row.rtt_ms,
            Self::Chain => row.chain as f64,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Delay => "Round trip between gateway and workers (ms)",
            Self::Chain => "Functions in the chain",
        }
    }
}

/// A colour from Okabe and Ito's palette, which colour-blind readers can tell apart, and a radius
/// that lets points that coincide show as rings.
fn marker(transport: Transport) -> (RGBColor, u32) {
    match transport {
        Transport::Quic => (RGBColor(0x00, 0x72, 0xb2), 3),
        Transport::Tls => (RGBColor(0xd5, 0x5e, 0x00), 5),
        Transport::Tcp => (RGBColor(0x00, 0x9e, 0x73), 6),
    }
}

fn text(size: u32, colour: &RGBColor) -> TextStyle<'static> {
    (FONT, size).into_font().color(colour)
}

fn bold(size: u32, colour: &RGBColor) -> TextStyle<'static> {
    (FONT, size, FontStyle::Bold).into_font().color(colour)
}

fn draw(
    comparison: &Comparison,
    axis: Axis,
    title: &str,
    wanted: impl Fn(&Row) -> bool,
) -> anyhow::Result<String> {
    let rows = Vec::from_iter(comparison.rows.iter().filter(|row| wanted(row)));
    let highest = rows.iter().filter_map(|row| row.latency.p50_ms).fold(0.001, f64::max);
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        whole.fill(&WHITE)?;
        whole.draw_text(&format!("{title}: median latency, lower is better"), &bold(22, &INK), (12, 12))?;
        whole.draw_text(&workload(comparison), &text(16, &MUTED), (12, 36))?;
        whole.draw_text(LEGEND, &text(16, &MUTED), (12, 54))?;
        let kinds = comparison.distinct(|row| row.connections);
        let panels = whole.margin(HEADING_HEIGHT, 0, 0, 0).split_evenly((1, kinds.len()));
        for (area, connections) in panels.iter().zip(kinds) {
            let rows = Vec::from_iter(rows.iter().copied().filter(|row| row.connections == connections));
            let caption = match connections {
                Connections::Fresh => "Fresh: a new connection for every hop",
                Connections::Warm => "Warm: connections kept alive",
            };
            area.draw_text(caption, &bold(17, &INK), (62, 12))?;
            draw_panel(area, comparison, axis, &rows, highest * 1.06)?;
        }
        whole.present()?;
    }
    Ok(svg)
}

fn draw_panel(
    area: &Area,
    comparison: &Comparison,
    axis: Axis,
    rows: &[&Row],
    top: f64,
) -> anyhow::Result<()> {
    let measured = comparison.distinct(|row| axis.of(row));
    let (first, last) =
        measured.iter().fold((f64::MAX, 0.0_f64), |(low, high), x| (low.min(*x), high.max(*x)));
    let padding = if last > first { (last - first) * 0.04 } else { 1.0 };
    let names = comparison.distinct(|row| (row.transport, label(comparison, row.transport)));
    let extra_letters = names.iter().map(|(_, name)| name.len().saturating_sub(4)).max().unwrap_or(0);
    let mut chart = ChartBuilder::on(area)
        .margin_top(34)
        .margin_left(10)
        .margin_bottom(8)
        .margin_right(LABEL_WIDTH + 8 * extra_letters as i32)
        .x_label_area_size(44)
        .y_label_area_size(52)
        .build_cartesian_2d(first - padding..last + padding, 0.0..top)?;
    let number = |value: &f64| ((value * 1e4).round() / 1e4).to_string();
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(0)
        .y_labels(7)
        .y_max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID.stroke_width(1))
        .y_label_formatter(&number)
        .label_style(text(15, &MUTED))
        .axis_desc_style(text(16, &MUTED))
        .x_desc(axis.title())
        .y_desc("p50 (ms)")
        .draw()?;

    let (left, upper) = area.get_base_pixel();
    let pixel = |(x, y): (i32, i32)| (x - left, y - upper);
    // The horizontal axis is marked where there are measurements.
    for x in &measured {
        let (across, down) = pixel(chart.backend_coord(&(*x, 0.0)));
        area.draw_text(
            &number(x),
            &text(15, &MUTED).pos(Pos::new(HPos::Center, VPos::Top)),
            (across, down + 9),
        )?;
    }
    let mut ends = Vec::new();
    // In reverse, so that quic lies on top where lines coincide.
    for (transport, name) in names.into_iter().rev() {
        let rows = rows.iter().filter(|row| row.transport == transport);
        let points = Vec::from_iter(rows.filter_map(|row| Some((axis.of(row), row.latency.p50_ms?))));
        let (colour, radius) = marker(transport);
        chart.draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))?;
        chart.draw_series(points.iter().map(|point| Circle::new(*point, radius, colour.filled())))?;
        if let Some(end) = points.last() {
            ends.push((
                pixel(chart.backend_coord(end)),
                end.1,
                format!("{name} {}", figure(Some(end.1))),
                colour,
            ));
        }
    }
    // From the lowest line up, each name moves out of the way of the one below it.
    ends.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut free = i32::MAX;
    for ((across, down), _, name, colour) in ends {
        let down = down.min(free);
        area.draw_text(
            &name,
            &bold(16, &colour).pos(Pos::new(HPos::Left, VPos::Center)),
            (across + 10, down),
        )?;
        free = down - LABEL_HEIGHT;
    }
    Ok(())
}
