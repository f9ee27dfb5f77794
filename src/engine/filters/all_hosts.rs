//! AllHostsFilter: passes every host, so it never has a say.

use super::Preparation;
use crate::engine::{Policy, RuleContext};

pub(super) fn prepare<'a>(_: RuleContext<'a>, _: &'a Policy) -> Preparation<'a> {
    Ok(None)
}
