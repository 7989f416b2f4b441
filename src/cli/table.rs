//! Tables of text, for a terminal, Markdown or CSV. The first row is the heading.

use comfy_table::{CellAlignment, ColumnConstraint, Table, presets};

/// The cells of a table, row by row.
pub type Rows = [Vec<String>];

/// A first row with these names.
pub fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

/// A cell with a number, which is empty if the number is unknown.
pub fn decimal(number: Option<f64>, places: usize) -> String {
    number.map(|number| format!("{number:.places$}")).unwrap_or_default()
}

/// The table for a terminal. Numbers stand at the right, and empty columns are left out.
pub fn aligned(rows: &Rows) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        let cells = rows.iter().skip(1).filter_map(|row| row.get(index));
        let filled: Vec<&String> = cells.filter(|cell| !cell.is_empty()).collect();
        column.set_padding((0, 2));
        if filled.is_empty() {
            column.set_constraint(ColumnConstraint::Hidden);
        } else if filled.iter().all(|cell| cell.parse::<f64>().is_ok()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// The table as Markdown.
pub fn markdown(rows: &Rows) -> String {
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<String> =
            row.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect();
        text += &format!("| {} |\n", cells.join(" | "));
        if index == 0 {
            text += &format!("{}|\n", "|---".repeat(row.len()));
        }
    }
    text
}

/// The table as CSV.
pub fn csv(rows: &Rows) -> String {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in rows {
        // Writing to memory cannot fail.
        let _ = writer.write_record(row);
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows() -> Vec<Vec<String>> {
        [["model", "unused", "t/s"], ["通义", "", "9.5"], ["a,\"b|", "", "10.25"]]
            .map(|row| heading(&row))
            .to_vec()
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        assert_eq!(aligned(&rows()), "model    t/s\n通义     9.5\na,\"b|  10.25\n");
    }

    #[test]
    fn a_name_stays_one_cell() {
        assert_eq!(csv(&rows()), "model,unused,t/s\n通义,,9.5\n\"a,\"\"b|\",,10.25\n");
        assert!(
            markdown(&rows())
                .ends_with("|---|---|---|\n| 通义 |  | 9.5 |\n| a,\"b\\| |  | 10.25 |\n")
        );
    }
}
