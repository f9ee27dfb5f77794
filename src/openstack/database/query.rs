//! Statements and rows. A statement's text comes from the source code alone; every value is a bound parameter.

use std::fmt::Write;

use mysql_async::Value;
use uuid::Uuid;

use crate::model::Timestamp;

/// The most values in one `IN` list. From 1,000 on, MariaDB turns a list into a subquery.
pub const CHUNK: usize = 512;

pub struct Query {
    pub(super) text: String,
    pub(super) values: Vec<Value>,
}

impl Query {
    pub fn new(text: impl Into<String>, values: impl Into<Vec<Value>>) -> Self {
        Self { text: text.into(), values: values.into() }
    }
}

/// Several selects in one statement: one round trip, and one moment's view of the database. Each row begins with
/// the tag of its select, and all its fields arrive as the text that Nova's own driver would get.
#[derive(Default)]
pub struct Union {
    selects: Vec<(String, usize, String)>,
    values: Vec<Value>,
}

impl Union {
    pub fn select(&mut self, tag: i64, columns: &[&str], from: &str, values: &[Value]) -> &mut Self {
        let mut head = format!("SELECT {tag}");
        for column in columns {
            // As bytes, columns of different collations can share a place in the union.
            let _ = write!(head, ", CAST({column} AS BINARY)");
        }
        self.selects.push((head, columns.len(), from.to_owned()));
        self.values.extend_from_slice(values);
        self
    }

    /// Puts the list where `from` has `(?)`.
    pub fn select_in(&mut self, tag: i64, columns: &[&str], from: &str, list: &List) -> &mut Self {
        if list.0.is_empty() {
            return self;
        }
        let placeholders = format!("({}?)", "?,".repeat(list.0.len() - 1));
        self.select(tag, columns, &from.replace("(?)", &placeholders), &list.0)
    }

    /// Gives the value of a `?` among the next select's columns.
    pub fn bind(&mut self, value: Value) -> &mut Self {
        self.values.push(value);
        self
    }

    pub fn finish(&mut self) -> Query {
        let Self { selects, values } = std::mem::take(self);
        let width = selects.iter().map(|select| select.1).max().unwrap_or(0);
        let padded = |(head, columns, from): &(String, usize, String)| {
            format!("{head}{} FROM {from}", ", NULL".repeat(width - columns))
        };
        Query { text: selects.iter().map(padded).collect::<Vec<_>>().join(" UNION ALL "), values }
    }
}

/// The values of an `IN` list, padded to one of a few lengths so that few statements need preparing.
pub struct List(Vec<Value>);

impl List {
    pub fn of<T: ToString>(items: &[T]) -> Self {
        Self::padded(items.iter().map(|item| Value::from(item.to_string())).collect())
    }

    pub fn of_ids(ids: &[i64]) -> Self {
        Self::padded(ids.iter().map(|id| Value::Int(*id)).collect())
    }

    fn padded(mut values: Vec<Value>) -> Self {
        if let Some(last) = values.last().cloned() {
            let length = [1, 4, 16, 64, CHUNK].into_iter().find(|&length| length >= values.len());
            values.resize(length.unwrap_or(values.len()), last);
        }
        Self(values)
    }
}

/// SQL for a checksum of some columns. A sum of these changes when any row does.
pub fn checksum_of(columns: &[&str]) -> String {
    let columns: Vec<_> = columns.iter().map(|column| format!("IFNULL({column}, '~')")).collect();
    format!("CRC32(CONCAT_WS(',', {}))", columns.join(", "))
}

/// SQL for a zoneless UTC column, in the form that [`Fields::time`] reads.
pub fn seconds(column: &str) -> String {
    format!("TIMESTAMPDIFF(SECOND, '1970-01-01', {column})")
}

pub fn datetime(time: Timestamp) -> Value {
    time.format("%Y-%m-%d %H:%M:%S").to_string().into()
}

/// A row, read from left to right. A field that is NULL or not of the wanted kind is `None`.
pub struct Fields(std::vec::IntoIter<Value>);

impl Fields {
    pub fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub fn text(&mut self) -> Option<String> {
        match self.0.next()? {
            Value::Bytes(bytes) => {
                Some(String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()))
            }
            _ => None,
        }
    }

    pub fn int(&mut self) -> Option<i64> {
        match self.0.next()? {
            Value::Int(number) => Some(number),
            Value::UInt(number) => number.try_into().ok(),
            Value::Bytes(bytes) => str::from_utf8(&bytes).ok()?.parse().ok(),
            _ => None,
        }
    }

    /// Zero for NULL, which is also what SQL sums no rows to.
    pub fn sum(&mut self) -> i64 {
        self.int().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.sum() != 0
    }

    pub fn float(&mut self) -> Option<f64> {
        self.text()?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn uuid(&mut self) -> Option<Uuid> {
        self.text()?.parse().ok()
    }

    pub fn time(&mut self) -> Option<Timestamp> {
        Timestamp::from_timestamp(self.int()?, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_pads_its_selects_binds_its_lists_and_drops_selects_of_nothing() {
        let query = Union::default()
            .select(1, &["a", "b"], "t", &[])
            .select_in(2, &["c"], "u WHERE c IN (?)", &List::of(&["x'); DROP TABLE u; --", "y"]))
            .select_in(3, &["d"], "v WHERE d IN (?)", &List::of_ids(&[]))
            .finish();
        assert_eq!(
            query.text,
            "SELECT 1, CAST(a AS BINARY), CAST(b AS BINARY) FROM t UNION ALL \
             SELECT 2, CAST(c AS BINARY), NULL FROM u WHERE c IN (?,?,?,?)"
        );
        assert_eq!(query.values, ["x'); DROP TABLE u; --", "y", "y", "y"].map(Value::from));
    }
}
