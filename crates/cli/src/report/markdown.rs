//! The report for a CI job's summary, in GitHub's and GitLab's Markdown.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::page::{Cell, Column, Page, Section};

const BAR_WIDTH: usize = 16;
/// GitHub drops a step's whole summary above 1 MiB. The rest is for headings and the step's own text.
const MAX_ROW_BYTES: usize = 960 << 10;

pub fn write(out: &mut dyn Write, page: &Page) -> io::Result<()> {
    writeln!(out, "## Test memory\n")?;
    if let Some(failure) = &page.gate_failure {
        writeln!(out, "**{failure}**\n")?;
    }
    writeln!(out, "{}", page.summary)?;
    let mut tables: Vec<_> = page.sections.iter().map(rows).collect();
    cut_to_fit(&mut tables);
    for (section, rows) in page.sections.iter().zip(tables) {
        writeln!(out, "\n### {}\n", section.title)?;
        let align = |column: &Column| if column.holds_figures() { "--:" } else { ":--" }.into();
        out.write_all(row(section, |column| column.heading.into()).as_bytes())?;
        out.write_all(row(section, align).as_bytes())?;
        out.write_all(rows.concat().as_bytes())?;
        if let Some(footnote) = section.footnote(rows.len()) {
            writeln!(out, "\n{footnote}")?;
        }
    }
    // A blank line ends the table, whatever a later step appends to the summary.
    writeln!(out)
}

fn rows(section: &Section) -> Vec<String> {
    let draw_row = |index: usize| row(section, |column| draw(&column.cells[index]));
    (0..section.rows.len()).map(draw_row).collect()
}

fn row(section: &Section, cell: impl Fn(&Column) -> String) -> String {
    let cells: Vec<String> = section.columns.iter().map(cell).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// Each table gets an even share of the room, and what a short one leaves goes to the longer ones.
fn cut_to_fit(tables: &mut [Vec<String>]) {
    let mut longest_first: Vec<_> = tables.iter_mut().collect();
    longest_first.sort_by_cached_key(|rows| Reverse(rows.iter().map(String::len).sum::<usize>()));
    let mut room = MAX_ROW_BYTES;
    while let Some(rows) = longest_first.pop() {
        let left_for_others = room - room / (longest_first.len() + 1);
        let fitting = rows.iter().take_while(|row| {
            let fits = room >= left_for_others + row.len();
            room -= if fits { row.len() } else { 0 };
            fits
        });
        let fitting = fitting.count();
        rows.truncate(fitting);
    }
}

fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Figure(words) => words.clone(),
        Cell::Text(words) => as_code(words),
        Cell::Outcome(outcome) => outcome.word().into(),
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
