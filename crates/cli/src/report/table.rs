//! The report for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::page::{Cell, Column, Page, Section};

const BAR_WIDTH: usize = 20;

pub fn write(out: &mut dyn Write, page: &Page) -> io::Result<()> {
    if let Some(failure) = &page.gate_failure {
        writeln!(out, "{failure}")?;
    }
    writeln!(out, "{}", page.summary)?;
    for section in &page.sections {
        writeln!(out, "\n{}", section.title)?;
        write_rows(out, section)?;
        if let Some(footnote) = section.footnote(section.rows.len()) {
            writeln!(out, "  {footnote}")?;
        }
    }
    Ok(())
}

fn write_rows(out: &mut dyn Write, section: &Section) -> io::Result<()> {
    // Names go last, where a long one pushes no figure off the screen.
    let mut columns: Vec<&Column> = section.columns.iter().collect();
    columns.sort_by_key(|column| column.holds_text());

    let mut lines = vec![String::new(); section.rows.len() + 1];
    for column in columns {
        let mut cells = vec![column.heading.to_string()];
        cells.extend(column.cells.iter().map(draw));
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let padding = " ".repeat(width - cell.width());
            *line += &match column.holds_figures() {
                true => format!("  {padding}{cell}"),
                false => format!("  {cell}{padding}"),
            };
        }
    }
    (lines.iter()).try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Figure(words) | Cell::Text(words) => words.clone(),
        Cell::Outcome(outcome) => outcome.word().into(),
        Cell::Bar(bar) => bar.blocks(BAR_WIDTH),
    }
}
