//! The report for a CI job's summary, in GitHub's and GitLab's Markdown.

use std::io::{self, Write};

use super::page::{Cell, Column, Page};

const BAR_WIDTH: usize = 16;

pub fn write(out: &mut dyn Write, page: &Page) -> io::Result<()> {
    writeln!(out, "## Test memory\n\n{}", page.summary)?;
    for section in &page.sections {
        writeln!(out, "\n### {}\n", section.title)?;
        let mut write_row = |cell: &dyn Fn(&Column) -> String| {
            let cells: Vec<String> = section.columns.iter().map(cell).collect();
            writeln!(out, "| {} |", cells.join(" | "))
        };
        write_row(&|column| column.heading.into())?;
        write_row(&|column| if column.holds_figures() { "--:" } else { ":--" }.into())?;
        for row in 0..section.rows {
            write_row(&|column| draw(&column.cells[row]))?;
        }
        if let Some(footnote) = &section.footnote {
            writeln!(out, "\n{footnote}")?;
        }
    }
    // A blank line ends the table, whatever a later step appends to the summary.
    writeln!(out)
}

fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Figure(words) => words.clone(),
        Cell::Text(words) => as_code(words),
        Cell::Verdict(verdict) => verdict.word().into(),
        Cell::Bar(bar) => bar.blocks(BAR_WIDTH),
    }
}

/// Inside code, nothing becomes a link, a mention or an emoji.
fn as_code(words: &str) -> String {
    if words.is_empty() {
        return String::new();
    }
    if !words.contains(['`', '|']) {
        return format!("`{words}`");
    }
    // Renderers disagree on how to escape those two in a table, but all read character references.
    let escape = |c: char| match c.is_ascii_punctuation() {
        true => format!("&#{};", u32::from(c)),
        false => c.into(),
    };
    format!(
        "<code>{}</code>",
        words.chars().map(escape).collect::<String>()
    )
}
