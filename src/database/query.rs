//! Statements. A statement's text comes from the source code alone; every value is a bound parameter.

use std::fmt::Write;
use std::sync::Arc;

use mysql_common::Value;
use mysql_common::value::convert::from_value_opt;

use super::Row;
use crate::model::Timestamp;

/// The most values in one `IN` list. From 1,000 on, MariaDB turns a list into a subquery.
pub const CHUNK: usize = 512;

/// A statement. If it is a union, `K` tells the rows of one select from those of another.
pub struct Query<K = ()> {
    pub(super) statement: Statement,
    pub(super) layout: Layout<K>,
}

pub(super) struct Statement {
    pub text: String,
    pub values: Vec<Value>,
}

/// Where the names of a row's columns come from.
pub(super) enum Layout<K> {
    /// The server sends them. They are kept from the first row on.
    Plain(K, Option<Arc<[String]>>),
    /// The server knows only the first select's names. So we keep each select's kind and names, and every row ends
    /// with the position of its select in this list.
    Union(Vec<(K, Arc<[String]>)>),
}

impl Query {
    pub fn new(text: impl Into<String>, values: impl Into<Vec<Value>>) -> Self {
        Self { statement: Statement { text: text.into(), values: values.into() }, layout: Layout::Plain((), None) }
    }

    /// A [`Union::select_in`] on its own.
    pub fn select_in(columns: &[&str], from: &str, list: &List) -> Self {
        Union::default().select_in((), columns, from, list).finish()
    }
}

impl<K: Copy> Layout<K> {
    /// `None` for a row that belongs to none of a union's selects.
    pub fn name(&mut self, row: mysql_common::Row) -> Option<(K, Row)> {
        match self {
            Self::Plain(kind, names) => {
                let sent = || row.columns_ref().iter().map(|column| column.name_str().into_owned()).collect();
                let names = names.get_or_insert_with(sent).clone();
                Some((*kind, Row::new(names, row.unwrap())))
            }
            Self::Union(selects) => {
                let mut values = row.unwrap();
                let (kind, names) = selects.get(from_value_opt::<usize>(values.pop()?).ok()?)?;
                Some((*kind, Row::new(names.clone(), values)))
            }
        }
    }
}

/// Several selects in one statement: one round trip, and one moment's view of the database. All fields arrive as the
/// text that Nova's own driver would get.
pub struct Union<K> {
    selects: Vec<Select<K>>,
    values: Vec<Value>,
}

struct Select<K> {
    kind: K,
    names: Arc<[String]>,
    expressions: String,
    from: String,
}

impl<K> Default for Union<K> {
    fn default() -> Self {
        Self { selects: Vec::new(), values: Vec::new() }
    }
}

impl<K> Union<K> {
    /// Columns are named as in SQL: `n.name` and `` `name` `` and `MIN(x) AS name` are all read as `name`. The names
    /// are not sent to the server, so they may be reserved words.
    pub fn select(&mut self, kind: K, columns: &[&str], from: &str, values: &[Value]) -> &mut Self {
        let (mut expressions, mut names) = (String::new(), Vec::new());
        for column in columns {
            let unqualified = column.rsplit_once('.').map_or(*column, |(_, name)| name).trim_matches('`');
            let (expression, name) = column.rsplit_once(" AS ").unwrap_or((column, unqualified));
            debug_assert!(!names.iter().any(|other| other == name), "two columns are named {name}");
            names.push(name.to_owned());
            // As bytes, columns of different collations can share a place in the union.
            let _ = write!(expressions, "CAST({expression} AS BINARY), ");
        }
        self.selects.push(Select { kind, names: names.into(), expressions, from: from.to_owned() });
        self.values.extend_from_slice(values);
        self
    }

    /// Puts the list where `from` has `(?)`. An empty list selects nothing.
    pub fn select_in(&mut self, kind: K, columns: &[&str], from: &str, list: &List) -> &mut Self {
        if list.0.is_empty() {
            return self;
        }
        let placeholders = format!("({}?)", "?,".repeat(list.0.len() - 1));
        self.select(kind, columns, &from.replace("(?)", &placeholders), &list.0)
    }

    /// Gives the value of a `?` among the next select's columns.
    pub fn bind(&mut self, value: Value) -> &mut Self {
        self.values.push(value);
        self
    }

    /// Leaves the union empty, ready for more selects.
    pub fn finish(&mut self) -> Query<K> {
        let Self { selects, values } = std::mem::take(self);
        let width = selects.iter().map(|select| select.names.len()).max().unwrap_or(0);
        let padded = |(position, Select { names, expressions, from, .. }): (usize, &Select<K>)| {
            format!("SELECT {expressions}{}{position} FROM {from}", "NULL, ".repeat(width - names.len()))
        };
        let text = selects.iter().enumerate().map(padded).collect::<Vec<_>>().join(" UNION ALL ");
        let layout = Layout::Union(selects.into_iter().map(|select| (select.kind, select.names)).collect());
        Query { statement: Statement { text, values }, layout }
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

/// SQL for a checksum of some columns.
pub fn checksum_of(columns: &[&str]) -> String {
    let columns: Vec<_> = columns.iter().map(|column| format!("IFNULL({column}, '~')")).collect();
    format!("CRC32(CONCAT_WS(',', {}))", columns.join(", "))
}

/// A column named `checksum` that holds what one row adds to a [`summed_checksum`].
pub fn row_checksum(checksum: &str) -> String {
    format!("{} AS checksum", scrambled(checksum))
}

/// A column named `checksum` that changes when any of the rows does, and does not depend on their order.
pub fn summed_checksum(checksum: &str) -> String {
    format!("SUM({}) AS checksum", scrambled(checksum))
}

/// A CRC is linear, so two rows that swap a value have the same bits flipped, and their plain sum often stays as it
/// was. Writing the CRC in decimal and taking another removes that pattern, at far less cost than MD5.
fn scrambled(checksum: &str) -> String {
    format!("CRC32({checksum})")
}

/// A column that gives a zoneless UTC time in the form that [`Row::time`] reads.
pub fn seconds(expression: &str, name: &str) -> String {
    format!("TIMESTAMPDIFF(SECOND, '1970-01-01', {expression}) AS {name}")
}

pub fn datetime(time: Timestamp) -> Value {
    time.format("%Y-%m-%d %H:%M:%S").to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_names_and_pads_its_selects_binds_its_lists_and_drops_selects_of_nothing() {
        let Query { statement, layout } = Union::default()
            .select('t', &["t.`key`", "MIN(t.b) AS least"], "t", &[])
            .select_in('v', &["d"], "v WHERE d IN (?)", &List::of_ids(&[]))
            .select_in('u', &["c"], "u WHERE c IN (?)", &List::of(&["x'); DROP TABLE u; --", "y"]))
            .finish();
        assert_eq!(
            statement.text,
            "SELECT CAST(t.`key` AS BINARY), CAST(MIN(t.b) AS BINARY), 0 FROM t UNION ALL \
             SELECT CAST(c AS BINARY), NULL, 1 FROM u WHERE c IN (?,?,?,?)"
        );
        assert_eq!(statement.values, ["x'); DROP TABLE u; --", "y", "y", "y"].map(Value::from));
        let Layout::Union(selects) = layout else { panic!("not a union") };
        let names: Vec<_> = selects.iter().map(|(kind, names)| (*kind, names.join(" "))).collect();
        assert_eq!(names, [('t', "key least".into()), ('u', "c".into())]);
    }
}
