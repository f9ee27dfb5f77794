//! AggregateImagePropertiesIsolation: where an aggregate lists values for a property, an image that sets it has one.

use super::support::by_class::{by_class, lists};
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::model::{Cause, Name, Reason, python};

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    let properties: Vec<_> = (context.request.image.properties.iter())
        // Nova takes `False` and `0` for unset.
        .filter(|(name, value)| name.starts_with(&options.isolation.property_prefix) && python::is_truthy(value))
        .map(|(name, value)| (Name::from(name.as_str()), python::text(value)))
        .collect();
    if properties.is_empty() {
        return Ok(None);
    }
    by_class(context.fleet, move |membership| {
        let clash = properties.iter().find(|(name, value)| lists(membership, name, value) == Some(false));
        Ok(clash.map(|(name, _)| Reason::never(Cause::KeptForOtherImages { property: name.clone() })))
    })
}
