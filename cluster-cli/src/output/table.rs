//! Aligned columns without borders, whose cells may be coloured.

use std::fmt;

use console::{Alignment, measure_text_width, pad_str, style};

pub struct Table {
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` aligns its column to the right.
    pub fn new(headings: &[&str]) -> Self {
        let alignment = |heading: &&str| if heading.starts_with('>') { Alignment::Right } else { Alignment::Left };
        let header = headings.iter().map(|heading| style(heading.trim_start_matches('>')).bold().to_string());
        Self { alignments: headings.iter().map(alignment).collect(), rows: vec![header.collect()] }
    }

    pub fn add(&mut self, cells: &[&dyn fmt::Display]) {
        assert_eq!(cells.len(), self.alignments.len(), "a row has a cell for each heading");
        self.rows.push(cells.iter().map(ToString::to_string).collect());
    }
}

/// Leaves out a column in which every cell is empty.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |column: usize| self.rows.iter().map(move |row| measure_text_width(&row[column]));
        let used = (0..self.alignments.len()).filter(|&column| cells(column).skip(1).any(|width| width > 0));
        let columns: Vec<_> = used.map(|column| (column, cells(column).max().unwrap_or(0))).collect();
        let lines = self.rows.iter().map(|row| {
            let padded = columns.iter().map(|&(at, width)| pad_str(&row[at], width, self.alignments[at], None));
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_their_colour() {
        let mut table = Table::new(&["NAME", "ZONE", ">KEYS"]);
        table.add(&[&style("é").red().force_styling(true), &"", &7]);
        table.add(&[&"longer", &"", &12_345]);
        let text = table.to_string();
        assert_eq!(console::strip_ansi_codes(&text), "NAME     KEYS\né           7\nlonger  12345");
    }
}
