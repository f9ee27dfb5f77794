//! ImagePropertiesWeigher: counts the image properties that a host's instances share with the new one.

use serde_json::Value;

use super::{Measured, Origin, WeigherOptions, Weighing};
use crate::model::{HostInstances, Name};
use crate::model::{image_names, python};

pub(super) fn measure(weighing: &Weighing<'_>, options: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    // Without a configured multiplier Nova does not look at the instances, whatever an aggregate says.
    if weighing.multiplier.configured == 0.0 {
        return Ok(None);
    }
    let weights = &options.image_property_weights;
    let wanted: Vec<_> = (weighing.context.request.image.properties.iter())
        .filter_map(|(name, value)| {
            let worth = if weights.is_empty() { 1.0 } else { *weights.get(name)? };
            Some((worth, Stored::forms(name, value)))
        })
        .collect();
    if wanted.is_empty() {
        return Ok(None);
    }
    Ok(weighing.each(figures, Origin::Lowest, |id| {
        let instances = &weighing.context.fleet.host(id).instances;
        let sharing = |forms: &[Stored<'_>]| forms.iter().map(|form| form.count(instances)).min().unwrap_or(0);
        wanted.iter().map(|(worth, forms)| worth * sharing(forms) as f64).sum()
    }))
}

/// One row of system metadata that an instance with a wanted property has.
struct Stored<'a> {
    /// The row's name with an empty value, which sorts before every row of that name.
    first: (Name, Name),
    value: Option<&'a Value>,
}

impl<'a> Stored<'a> {
    /// A list is stored as one row for each item.
    fn forms(name: &str, value: &'a Value) -> Vec<Self> {
        let row = |name: &str, value| Self { first: (name.into(), "".into()), value };
        match (name, value) {
            ("traits_required", Value::Array(traits)) => {
                traits.iter().map(|name| row(&format!("trait:{}", python::text(name)), None)).collect()
            }
            ("hw_numa_mem" | "hw_numa_cpus", Value::Array(cells)) => {
                cells.iter().enumerate().map(|(index, cell)| row(&format!("{name}.{index}"), Some(cell))).collect()
            }
            _ => vec![row(name, Some(value))],
        }
    }

    fn count(&self, instances: &HostInstances) -> u64 {
        let rows = instances.image_properties.range(&self.first..).take_while(|((name, _), _)| *name == self.first.0);
        rows.filter(|((_, text), _)| self.matches(text)).map(|(_, &count)| u64::from(count)).sum()
    }

    /// Nova turns the stored text into the property's type before it compares.
    fn matches(&self, text: &str) -> bool {
        match self.value {
            None => text == "required",
            Some(Value::Bool(wanted)) => python::is_yes(text) == *wanted,
            Some(Value::Number(wanted)) => python::int(text).is_some_and(|number| Some(number) == wanted.as_i64()),
            Some(Value::String(wanted)) => image_names::canonical(&self.first.0, text) == **wanted,
            Some(other) => python::text(other) == text,
        }
    }
}
