//! A filter that was given text it cannot understand.

use crate::engine::filters::Filter;
use crate::fleet::NodeIndex;
use crate::model::{Cause, Fault, Mappings, Reason};

/// Fails the request with this message, but as in Nova only if a host gets as far as this filter.
pub struct Faulty(pub String);

impl Filter for Faulty {
    fn passes(&self, _: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Err(Fault::invalid(&self.0))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::never(Cause::Custom(self.0.as_str().into()))
    }
}
