//! The report as one page that loads nothing and runs no script.

mod chart;
mod explanation;

use std::io::{self, Write};

use html_escape::encode_text;

use super::page::{Bar, Cell, Column, Page, Section};
use super::timeline::Timeline;
use super::words::{plural, size};
use chart::{Chart, Plot};

const HEAD: &str = concat!(
    r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Test memory</title>
<style>
"#,
    include_str!("page.css"),
    "</style>\n<h1>Test memory</h1>"
);
/// The browser lays out only the groups that are in view.
const ROWS_PER_GROUP: usize = 50;
/// In characters. A text wraps when its column is narrower than it, and pushes others no further
/// than the second.
const TEXT_WIDTHS: (usize, usize) = (16, 60);
const BAR_WIDTH: usize = 22;

pub fn write(out: &mut dyn Write, page: &Page, runs: &[Timeline]) -> io::Result<()> {
    writeln!(out, "{HEAD}")?;
    if let Some(failure) = &page.gate_failure {
        writeln!(
            out,
            r#"<p class="failed"><b>{}</b></p>"#,
            encode_text(failure)
        )?;
    }
    writeln!(out, "<p>{}</p>", encode_text(&page.summary))?;
    for (index, run) in runs.iter().enumerate() {
        let title = if index == 0 {
            "The whole run"
        } else {
            "An earlier run, or another shard"
        };
        write_run(out, title, run)?;
    }
    (page.sections.iter()).try_for_each(|section| write_section(out, section))?;
    writeln!(out, "</html>")
}

fn write_run(out: &mut dyn Write, title: &str, run: &Timeline) -> io::Result<()> {
    let (part, verb) = if run.is_held {
        ("held", "held")
    } else {
        ("heap", "had in use")
    };
    let chart = Chart {
        plots: vec![Plot {
            part,
            series: &run.total,
        }],
        duration_ms: 0,
        bound: run.budget_bytes.map(|bytes| ("budget", bytes)),
    };
    let (tests, peak) = (plural(run.tests, "test"), chart.peak_bytes());
    write!(
        out,
        "<h2>{title}</h2>\n<p>{tests} {verb} about {} at most",
        size(peak)
    )?;
    if let Some(budget) = run.budget_bytes.filter(|&bytes| bytes > 0) {
        let percent = peak as f64 / budget as f64 * 100.0;
        write!(out, ": {percent:.0}% of the budget of {}", size(budget))?;
    }
    writeln!(out, ".</p>\n{chart}")
}

fn write_section(out: &mut dyn Write, section: &Section) -> io::Result<()> {
    let (least, tracks): (Vec<usize>, Vec<String>) = section.columns.iter().map(track).unzip();
    let (least, tracks) = (least.iter().sum::<usize>(), tracks.join(" "));
    let columns = section.columns.len();
    write!(
        out,
        r#"<h2>{}</h2>
<section tabindex="0" style="--tracks:{tracks};--least:{least}ch;--columns:{columns}"><div class="row headings">"#,
        section.title,
    )?;
    write_cells(out, section, heading)?;
    write!(out, "</div>")?;
    for (group, rows) in section.rows.chunks(ROWS_PER_GROUP).enumerate() {
        writeln!(out, r#"<div class="group">"#)?;
        for (index, (_, runs)) in (group * ROWS_PER_GROUP..).zip(rows) {
            let cell = |column: &Column| draw(&column.cells[index]);
            if runs.explanation.is_some() {
                write!(out, r#"<details><summary class="row">"#)?;
                write_cells(out, section, cell)?;
                write!(out, "</summary>")?;
                explanation::write(out, runs)?;
                writeln!(out, "</details>")?;
            } else {
                write!(out, r#"<div class="row">"#)?;
                write_cells(out, section, cell)?;
                writeln!(out, "</div>")?;
            }
        }
        write!(out, "</div>")?;
    }
    writeln!(out, "</section>")?;
    match section.footnote(section.rows.len()) {
        Some(footnote) => writeln!(out, "<p>{footnote}</p>"),
        None => Ok(()),
    }
}

fn write_cells(
    out: &mut dyn Write,
    section: &Section,
    cell: impl Fn(&Column) -> String,
) -> io::Result<()> {
    section.columns.iter().try_for_each(|column| {
        let class = match column.cells[0] {
            Cell::Figure(_) => "figure",
            Cell::Bar(_) => "bar",
            Cell::Text(_) => "text",
            Cell::Outcome(_) => "outcome",
        };
        write!(out, r#"<span class="{class}">{}</span>"#, cell(column))
    })
}

/// A column's least width in characters, and its grid track. Rows are laid out one by one, so the
/// browser cannot work these out.
fn track(column: &Column) -> (usize, String) {
    let width = |cell: &Cell| match cell {
        Cell::Figure(words) | Cell::Text(words) => words.chars().count(),
        Cell::Outcome(outcome) => outcome.word().len(),
        Cell::Bar(_) => BAR_WIDTH,
    };
    let heading = column.heading.split(' ').map(str::len);
    let widest = (column.cells.iter().map(width).chain(heading).max()).unwrap_or(0);
    let (least, share) = match column.cells[0] {
        Cell::Text(_) if widest > TEXT_WIDTHS.0 => (TEXT_WIDTHS.0, widest.min(TEXT_WIDTHS.1)),
        Cell::Bar(_) => (widest, widest),
        _ => return (widest, format!("{widest}ch")),
    };
    (least, format!("minmax({least}ch,{share}fr)"))
}

fn heading(column: &Column) -> String {
    let is_drawn = |part: usize| {
        let has_part = |cell: &Cell| matches!(cell, Cell::Bar(Bar(lengths)) if lengths[part] > 0.0);
        column.cells.iter().any(has_part)
    };
    let parts = (Bar::PARTS.iter().enumerate()).filter(|&(index, _)| is_drawn(index));
    let legend: String = parts.map(|(_, part)| key(part.name, part.label)).collect();
    legend + column.heading
}

fn key(part: &str, label: &str) -> String {
    format!(r#"<span class="key"><span class="{part}"></span>{label}</span> "#)
}

fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Figure(words) => words.clone(),
        Cell::Text(words) => text(words),
        Cell::Outcome(outcome) => format!(r#"<span class="{0}">{0}</span>"#, outcome.word()),
        Cell::Bar(Bar(lengths)) => {
            let parts = Bar::PARTS
                .iter()
                .zip(*lengths)
                .filter(|&(_, length)| length > 0.0);
            parts
                .map(|(part, length)| segment(part.name, length))
                .collect()
        }
    }
}

fn segment(part: &str, fraction: f64) -> String {
    let percent = fraction * 100.0;
    format!(r#"<span class="{part}" style="width:{percent:.2}%"></span>"#)
}

/// A long path may wrap after any of its parts.
fn text(words: &str) -> String {
    encode_text(words).replace("::", "::<wbr>")
}
