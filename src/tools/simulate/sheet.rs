//! A CSV file of sizes, as a spreadsheet saves it.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use encoding_rs_io::DecodeReaderBytes;

use crate::model::{Name, Resources, Size, lenient};

const MOST_BYTES: u64 = 512 << 20;
/// How far down the header may be, under a title or notes.
const MOST_ROWS_ABOVE: usize = 50;
/// Other spellings of columns.
const SYNONYMS: [(&str, &str); 11] = [
    ("vcpu", "vcpus"),
    ("cpus", "vcpus"),
    ("ram", "memory"),
    ("ram_mb", "memory_mb"),
    ("memory_mib", "memory_mb"),
    ("memory_gib", "memory_gb"),
    ("ram_gb", "memory_gb"),
    ("root_gb", "disk_gb"),
    ("gpu", "gpus"),
    ("created_at", "start"),
    ("deleted_at", "end"),
];

pub struct Sheet {
    file: String,
    /// As they are written, and in lower case with `_` for spaces.
    columns: Vec<(String, String)>,
    text: String,
    delimiter: u8,
    header_line: u64,
}

pub struct Row<'a> {
    sheet: &'a Sheet,
    cells: StringRecord,
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(delimiter);
    builder.from_reader(text.as_bytes()).into_records()
}

fn line_of(cells: &StringRecord) -> u64 {
    cells.position().map_or(0, csv::Position::line)
}

fn key(column: &str) -> String {
    let words: Vec<_> = column.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let key = words.join("_").to_lowercase();
    SYNONYMS.iter().find(|(other, _)| *other == key).map_or(key, |(_, usual)| (*usual).into())
}

impl Sheet {
    pub fn open(path: &Path) -> Result<Self, String> {
        let (file, mut text) = (path.display().to_string(), String::new());
        let read = std::fs::File::open(path)
            .and_then(|it| DecodeReaderBytes::new(it).take(MOST_BYTES + 1).read_to_string(&mut text));
        match read.map_err(|error| format!("cannot read {file}: {error}"))? as u64 {
            0..=MOST_BYTES => Self::parse(file, text),
            _ => Err(format!("{file} is larger than {} MiB", MOST_BYTES >> 20)),
        }
    }

    /// The header is the first row with a column of vCPUs, and the delimiter the one that gives it.
    pub fn parse(file: String, text: String) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let is_header = |cells: &StringRecord| {
            cells.len() > 1 && cells.iter().any(|it| matches!(&*key(it), "vcpus" | "cell0_vcpus"))
        };
        let header =
            |delimiter| Some((delimiter, records(&text, delimiter).take(MOST_ROWS_ABOVE).flatten().find(is_header)?));
        let (delimiter, header) = b",;\t|".iter().find_map(|delimiter| header(*delimiter)).ok_or_else(|| {
            format!("{file} has no header row with the columns vcpus and memory_mb, or cell0_vcpus and cell0_memory_mb")
        })?;
        let columns: Vec<_> = header.iter().map(|column| (column.to_owned(), key(column))).collect();
        let is_repeated = |(number, (_, key)): &(usize, &(String, String))| {
            !key.is_empty() && columns[..*number].iter().any(|it| it.1 == *key)
        };
        if let Some((_, (written, _))) = columns.iter().enumerate().find(is_repeated) {
            return Err(format!("{file} has the column {written:?} twice"));
        }
        let of_memory = |key: &String| {
            Some(key.split_once("memory").filter(|(_, unit)| ["", "_mb", "_gb"].contains(unit))?.0.to_owned())
        };
        let prefixes: Vec<_> = columns.iter().filter_map(|(_, key)| of_memory(key)).collect();
        if BTreeSet::from_iter(&prefixes).len() < prefixes.len() {
            return Err(format!("{file} has two columns for the same memory; remove one"));
        }
        Ok(Self { file, columns, header_line: line_of(&header), text, delimiter })
    }

    /// Without the empty ones.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, String>> {
        let is_data = |cells: &StringRecord| line_of(cells) > self.header_line && cells.iter().any(|it| !it.is_empty());
        records(&self.text, self.delimiter).filter(move |cells| cells.as_ref().map_or(true, is_data)).map(|cells| {
            let row = Row { sheet: self, cells: cells.map_err(|error| format!("{}: {error}", self.file))? };
            match row.cells.iter().skip(self.columns.len()).all(str::is_empty) {
                true => Ok(row),
                false => Err(row.problem("has more values than the header has columns")),
            }
        })
    }

    pub fn has(&self, key: &str) -> bool {
        self.columns.iter().any(|(_, other)| other == key)
    }

    /// The columns as they are written, with their keys.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &str)> {
        self.columns.iter().filter(|(_, key)| !key.is_empty()).map(|(written, key)| (&**written, &**key))
    }

    /// A note on the columns that are neither sizes nor among `others`.
    pub fn unused(&self, is_other: impl Fn(&str, &str) -> bool) -> Option<String> {
        let is_size =
            |key| ["vcpus", "memory", "memory_mb", "memory_gb", "disk_gb"].contains(&key) || class_of(key).is_some();
        let unused = self.columns().filter(|&(written, key)| !is_size(key) && !is_other(written, key));
        let names = unused.map(|(written, _)| written).collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("These columns of {} are not used: {names}.", self.file))
    }
}

/// The resource class that a column counts.
fn class_of(key: &str) -> Option<Name> {
    match key {
        "gpus" | "pgpu" => Some("PGPU".into()),
        "vgpus" | "vgpu" => Some("VGPU".into()),
        _ => key.starts_with("custom_").then(|| key.to_uppercase().into()),
    }
}

impl Row<'_> {
    pub fn problem(&self, why: impl std::fmt::Display) -> String {
        format!("{}, line {}: {why}", self.sheet.file, line_of(&self.cells))
    }

    /// `None` if the cell is empty, or says so as databases and spreadsheets do.
    pub fn text(&self, key: &str) -> Option<&str> {
        let text = self.cells.get(self.sheet.columns.iter().position(|(_, other)| other == key)?)?;
        let is_nothing =
            ["", "-", "null", "none", "na", "n/a", "nan", "\\n"].iter().any(|it| it.eq_ignore_ascii_case(text));
        (!is_nothing).then_some(text)
    }

    fn number(&self, key: &str, is_whole: bool) -> Result<Option<f64>, String> {
        let read = |text| {
            number(text, is_whole, self.sheet.delimiter == b',')
                .map_err(|why| self.problem(format!("{key} is {text:?}; {why}")))
        };
        self.text(key).map(read).transpose()
    }

    pub fn whole(&self, key: &str) -> Result<Option<u32>, String> {
        let check = |number: f64| match number.fract() == 0.0 && number <= f64::from(i32::MAX) {
            true => Ok(number as u32),
            false => Err(self.problem(format!("{key} is {number}; write a whole number up to {}", i32::MAX))),
        };
        self.number(key, true)?.map(check).transpose()
    }

    pub fn required(&self, key: &str) -> Result<u32, String> {
        self.whole(key)?.ok_or_else(|| self.problem(format!("{key} is missing")))
    }

    /// From whichever of the columns for memory there is, with this prefix.
    pub fn memory_mb(&self, prefix: &str) -> Result<u32, String> {
        let (with_unit, in_gb) = (format!("{prefix}memory"), format!("{prefix}memory_gb"));
        let mib = match (self.text(&with_unit), self.number(&in_gb, false)?) {
            (Some(text), _) => serde_json::from_value::<Size>(text.into())
                .map_err(|why| self.problem(format!("{with_unit}: {why}")))?
                .mib(),
            (None, Some(gib)) => (gib * 1024.0).round() as i64,
            (None, None) => self.required(&format!("{prefix}memory_mb"))?.into(),
        };
        i32::try_from(mib)
            .map(i32::unsigned_abs)
            .map_err(|_| self.problem("the memory is more than Placement can count"))
    }

    /// Of the columns that count a resource class, those above 0.
    pub fn resources(&self) -> Result<Resources, String> {
        let mut resources = Resources::new();
        for (key, class) in self.sheet.columns().filter_map(|(_, key)| Some((key, class_of(key)?))) {
            resources.extend(self.whole(key)?.filter(|amount| *amount > 0).map(|amount| (class, amount.into())));
        }
        Ok(resources)
    }

    /// A number of seconds, or a date in ISO 8601.
    pub fn seconds(&self, key: &str) -> Result<Option<f64>, String> {
        match self.text(key).and_then(lenient::time) {
            Some(time) => Ok(Some(time.timestamp_millis() as f64 / 1000.0)),
            None => self.number(key, false).map_err(|why| why + ", or a date such as 2026-03-01 02:00:00"),
        }
    }
}

/// Reads separators of thousands and a decimal comma, unless the text could mean two numbers.
fn number(text: &str, is_whole: bool, has_decimal_point: bool) -> Result<f64, &'static str> {
    let text: String = text.chars().filter(|it| !it.is_whitespace() && !matches!(it, '\'' | '’' | '_')).collect();
    let marks: Vec<char> = text.chars().filter(|it| matches!(it, ',' | '.')).collect();
    let groups: Vec<&str> = text.split([',', '.']).collect();
    let are_thousands = |groups: &[&str]| {
        (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0') && groups[1..].iter().all(|it| it.len() == 3)
    };
    let has_fraction = match marks[..] {
        [] => false,
        [mark] if are_thousands(&groups) => match (has_decimal_point, is_whole && groups[1] != "000") {
            (true, _) => mark == '.',
            (false, true) => false,
            (false, false) => return Err("write it without a separator of thousands, or with other decimals"),
        },
        [_] => true,
        [first, .., last] => first != last,
    };
    let (whole, fraction) = groups.split_at(groups.len() - usize::from(has_fraction));
    let plain = [whole.concat(), fraction.concat()].join(if has_fraction { "." } else { "" });
    let number = plain
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0 && (whole.len() == 1 || are_thousands(whole)));
    number.ok_or("write a number that is not negative")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_spreadsheets_write_them_or_refused() {
        for text in [
            "16384",
            "16,384",
            "16.384",
            "16 384",
            "16'384",
            "16384.0",
            "16384,00",
            "16,384.00",
            "16.384,0",
            "1.6384E4",
        ] {
            assert_eq!(number(text, true, false), Ok(16384.0), "{text}");
        }
        assert_eq!(number("1.500", false, true), Ok(1.5));
        assert_eq!(number("1,500", false, true), Ok(1500.0));
        for (text, is_whole) in
            [("1.000", true), ("1,500", false), ("-1", true), ("inf", true), ("1,2,3", true), ("8 GB", true)]
        {
            assert!(number(text, is_whole, false).is_err(), "{text}");
        }
    }
}
