//! The report as one page that loads nothing and runs no script.

use std::io::{self, Write};

use html_escape::encode_text;

use super::page::{Bar, Cell, Column, Page, Section};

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
const LEGEND: &str = r#"<span class="key heap"></span>Heap <span class="key pinned"></span>Pinned"#;

pub fn write(out: &mut dyn Write, page: &Page) -> io::Result<()> {
    writeln!(out, "{HEAD}\n<p>{}</p>", encode_text(&page.summary))?;
    (page.sections.iter()).try_for_each(|section| write_section(out, section))?;
    writeln!(out, "</html>")
}

fn write_section(out: &mut dyn Write, section: &Section) -> io::Result<()> {
    write!(out, "<h2>{}</h2>\n<section><table>\n<tr>", section.title)?;
    for column in &section.columns {
        let class = class(column);
        let heading = if class == "bar" {
            LEGEND
        } else {
            column.heading
        };
        write!(out, r#"<th scope="col" class="{class}">{heading}</th>"#)?;
    }
    for row in 0..section.rows {
        write!(out, "</tr>\n<tr>")?;
        for column in &section.columns {
            let (class, cell) = (class(column), draw(&column.cells[row]));
            write!(out, r#"<td class="{class}">{cell}</td>"#)?;
        }
    }
    writeln!(out, "</tr>\n</table></section>")?;
    match &section.footnote {
        Some(footnote) => writeln!(out, "<p>{footnote}</p>"),
        None => Ok(()),
    }
}

fn class(column: &Column) -> &'static str {
    match column.cells.first() {
        Some(Cell::Figure(_)) => "figure",
        Some(Cell::Bar(_)) => "bar",
        Some(Cell::Text(_)) => "text",
        Some(Cell::Verdict(_)) | None => "verdict",
    }
}

fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Figure(words) => words.clone(),
        // A long path may wrap after any of its parts.
        Cell::Text(words) => encode_text(words).replace("::", "::<wbr>"),
        Cell::Verdict(verdict) => format!(r#"<span class="{0}">{0}</span>"#, verdict.word()),
        Cell::Bar(Bar { heap, pinned }) => format!(
            r#"<div><span class="heap" style="width:{:.2}%"></span><span class="pinned" style="width:{:.2}%"></span></div>"#,
            heap * 100.0,
            pinned * 100.0,
        ),
    }
}
