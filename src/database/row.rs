//! A row, read by the names of its columns.

use std::borrow::Cow;
use std::sync::Arc;

use mysql_common::Value;
use uuid::Uuid;

use crate::model::Timestamp;

/// A row lacks a column, or the column does not hold what its reader expects.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{column} {problem}")]
pub struct RowError {
    column: &'static str,
    problem: &'static str,
}

pub struct Row {
    names: Arc<[String]>,
    values: Vec<Value>,
}

impl Row {
    pub(super) fn new(names: Arc<[String]>, values: Vec<Value>) -> Self {
        Self { names, values }
    }

    #[cfg(test)]
    pub fn of<'a>(columns: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let (names, values): (Vec<_>, _) =
            columns.into_iter().map(|(name, value)| (name.to_owned(), Value::from(value))).unzip();
        Self::new(names.into(), values)
    }

    /// `None` for NULL. `convert` gives `None` for a value of the wrong type, which `problem` then describes.
    fn get<'a, T>(
        &'a self,
        column: &'static str,
        problem: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, RowError> {
        match self.names.iter().zip(&self.values).find(|(name, _)| *name == column) {
            None => Err(RowError { column, problem: "is not a column of the row" }),
            Some((_, Value::NULL)) => Ok(None),
            Some((_, value)) => convert(value).map(Some).ok_or(RowError { column, problem }),
        }
    }

    pub fn nullable_text(&self, column: &'static str) -> Result<Option<Cow<'_, str>>, RowError> {
        self.get(column, "is not text", |value| match value {
            // The strict conversion is several times as fast, and nearly always succeeds.
            Value::Bytes(bytes) => {
                Some(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from))
            }
            _ => None,
        })
    }

    pub fn text_or_empty(&self, column: &'static str) -> Result<Cow<'_, str>, RowError> {
        Ok(self.nullable_text(column)?.unwrap_or_default())
    }

    pub fn nullable_int(&self, column: &'static str) -> Result<Option<i64>, RowError> {
        self.get(column, "is not a whole number", |value| match value {
            Value::Int(number) => Some(*number),
            Value::UInt(number) => (*number).try_into().ok(),
            Value::Bytes(bytes) => str::from_utf8(bytes).ok()?.parse().ok(),
            _ => None,
        })
    }

    pub fn int(&self, column: &'static str) -> Result<i64, RowError> {
        self.nullable_int(column)?.ok_or(RowError { column, problem: "is NULL" })
    }

    /// For a column in which NULL means zero, as it does in the `SUM` of no rows.
    pub fn int_or_zero(&self, column: &'static str) -> Result<i64, RowError> {
        Ok(self.nullable_int(column)?.unwrap_or(0))
    }

    /// NULL is false, as it is to Nova.
    pub fn flag(&self, column: &'static str) -> Result<bool, RowError> {
        Ok(self.int_or_zero(column)? != 0)
    }

    /// Reads the number as the server prints it, so the column must come from a [`super::Union`].
    pub fn nullable_float(&self, column: &'static str) -> Result<Option<f64>, RowError> {
        self.get(column, "is not a number", |value| match value {
            Value::Bytes(bytes) => str::from_utf8(bytes).ok()?.parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        })
    }

    pub fn float(&self, column: &'static str) -> Result<f64, RowError> {
        self.nullable_float(column)?.ok_or(RowError { column, problem: "is NULL" })
    }

    /// `None` for NULL and also for text that is no UUID. The schemas keep UUIDs as plain strings, and one odd row
    /// in an old cloud must not fail the read of all the others.
    pub fn uuid(&self, column: &'static str) -> Result<Option<Uuid>, RowError> {
        Ok(self.nullable_text(column)?.and_then(|text| text.parse().ok()))
    }

    /// Reads a column made by [`super::seconds`].
    pub fn time(&self, column: &'static str) -> Result<Option<Timestamp>, RowError> {
        let time = |seconds| Timestamp::from_timestamp(seconds, 0).ok_or(RowError { column, problem: "is not a time" });
        self.nullable_int(column)?.map(time).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_column_or_a_wrong_type_is_an_error_and_only_null_may_read_as_zero() {
        let row = Row::of([("host", Some("a")), ("vcpus", Some("8")), ("sum", None)]);
        assert_eq!((row.int("vcpus"), row.int_or_zero("sum"), row.nullable_int("sum")), (Ok(8), Ok(0), Ok(None)));
        let complaint = |read: Result<i64, RowError>| read.unwrap_err().to_string();
        assert_eq!(complaint(row.int_or_zero("vcpu")), "vcpu is not a column of the row");
        assert_eq!(complaint(row.int_or_zero("host")), "host is not a whole number");
        assert_eq!(complaint(row.int("sum")), "sum is NULL");
        assert!(row.flag("host").is_err() && row.nullable_float("host").is_err() && row.uuid("uuid").is_err());
    }
}
