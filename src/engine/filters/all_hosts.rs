//! AllHostsFilter: passes every host, so it never has a say.

use super::Preparation;
use crate::engine::{Policy, Scene};

pub(super) fn prepare<'a>(_: Scene<'a>, _: &'a Policy) -> Preparation<'a> {
    Ok(None)
}
