//! The tables in `rows/`, which say what each mode measures.

/// The cells of one line. The first is its name.
pub struct Row(Vec<&'static str>);

/// The rows whose name starts with one of `names`, or all if there are none.
pub fn chosen(table: &'static str, names: &[String]) -> Vec<Row> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let chosen = lines.filter(|line| names.is_empty() || names.iter().any(|name| line.starts_with(name)));
    chosen.map(|line| Row(line.split('|').map(str::trim).collect())).collect()
}

impl Row {
    pub fn name(&self) -> &'static str {
        self.0[0]
    }

    /// Empty past the last cell.
    pub fn text(&self, cell: usize) -> &'static str {
        self.0.get(cell).copied().unwrap_or_default()
    }

    pub fn number(&self, cell: usize) -> usize {
        number(self.text(cell))
    }

    pub fn texts_from(&self, cell: usize) -> &[&'static str] {
        &self.0[cell..]
    }
}

pub fn number(text: &str) -> usize {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

/// Starts a Markdown table whose first column is a name and whose others are figures.
pub fn print_heading(columns: &[&str]) {
    println!("| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}
