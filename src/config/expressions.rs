//! The rules that are written as expressions.

use super::oslo::{Conf, ConfError};
use crate::engine::Expressions;

pub fn read(_: &Conf) -> Result<Expressions, ConfError> {
    Ok(Expressions::default())
}
