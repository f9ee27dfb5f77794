//! AllHostsFilter: passes every host, so it never has a say.

use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;

pub(super) fn prepare<'a>(_: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    Ok(None)
}
