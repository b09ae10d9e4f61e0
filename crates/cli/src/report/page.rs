//! The parts of a report for people. The table, Markdown and HTML formats only draw them.

use super::ranking::Row;
use super::runs::RowOutcome;

pub struct Page<'a> {
    /// What the gate found, if it failed. It comes first.
    pub gate_failure: Option<String>,
    pub summary: String,
    pub sections: Vec<Section<'a>>,
}

pub struct Section<'a> {
    pub title: String,
    pub columns: Vec<Column>,
    /// The test behind each row of cells.
    pub rows: Vec<&'a Row>,
    /// Rows left out included.
    total: usize,
}

pub struct Column {
    pub heading: &'static str,
    pub cells: Vec<Cell>,
}

pub enum Cell {
    /// Our own words for a quantity, or nothing.
    Figure(String),
    /// Someone else's words, on one printable line. Each format must escape them.
    Text(String),
    Outcome(RowOutcome),
    Bar(Bar),
}

/// The length of each of [`Bar::PARTS`], as a fraction of the longest bar.
pub struct Bar(pub [f64; 5]);

pub struct Part {
    pub name: &'static str,
    pub label: &'static str,
    block: &'static str,
}

/// A column's heading, and how to fill its cell from an item.
pub type Layout<'a, Item> = (&'static str, &'a dyn Fn(Item) -> Cell);

impl<'a> Section<'a> {
    /// Lays out the first `most` items. Columns with nothing in them are left out.
    pub fn new<Item>(
        title: &str,
        items: impl Iterator<Item = (&'a Row, Item)> + Clone,
        most: usize,
        layout: &[Layout<(&'a Row, Item)>],
    ) -> Self {
        let total = items.clone().count();
        let is_blank = |cell: &Cell| matches!(cell, Cell::Figure(words) | Cell::Text(words) if words.is_empty());
        let columns = layout.iter().map(|&(heading, cell)| Column {
            heading,
            cells: items.clone().take(most).map(cell).collect(),
        });
        Self {
            title: format!("{title} ({total})"),
            columns: (columns.filter(|column| !column.cells.iter().all(is_blank))).collect(),
            rows: items.take(most).map(|(row, _)| row).collect(),
            total,
        }
    }

    /// Says how many rows were left out, if any were.
    pub fn footnote(&self, shown: usize) -> Option<String> {
        let more = self.total - shown;
        (more > 0).then(|| format!("And {more} more, which the JSON report lists."))
    }
}

impl Column {
    pub fn holds_figures(&self) -> bool {
        matches!(self.cells.first(), Some(Cell::Figure(_)))
    }

    pub fn holds_text(&self) -> bool {
        matches!(self.cells.first(), Some(Cell::Text(_)))
    }
}

impl Bar {
    #[rustfmt::skip]
    pub const PARTS: [Part; 5] = [
        Part { name: "heap", label: "Heap", block: "█" },
        Part { name: "pinned", label: "Pinned", block: "▒" },
        Part { name: "sampled", label: "Sampled", block: "█" },
        Part { name: "held", label: "Held", block: "▓" },
        Part { name: "refused", label: "Refused", block: "░" },
    ];

    /// The bar in block characters, `width` of them at most.
    pub fn blocks(&self, width: usize) -> String {
        let (mut blocks, mut fraction) = (Vec::new(), 0.0);
        for (part, length) in Self::PARTS.iter().zip(self.0) {
            fraction += length;
            blocks.resize((fraction * width as f64).round() as usize, part.block);
        }
        match blocks.is_empty() {
            true => "▏".into(),
            false => blocks.concat(),
        }
    }
}
