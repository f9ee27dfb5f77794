//! Settings that a flavor and an image can both make. A flavor calls one `hw:name`, an image `hw_name`.

use serde_json::Value;

use crate::model::python;
use crate::model::{Fault, Flavor, Image};

#[derive(Clone, Copy)]
pub struct FlavorImage<'a> {
    pub flavor: &'a Flavor,
    pub image: &'a Image,
    /// The Nova release whose reading of them applies.
    pub release: u32,
}

impl<'a> FlavorImage<'a> {
    pub fn spec(&self, key: &str) -> Option<&'a str> {
        self.flavor.extra_specs.get(key).map(String::as_str)
    }

    pub fn spec_flag(&self, key: &str) -> Option<bool> {
        self.spec(key).map(python::is_yes)
    }

    pub fn property(&self, name: &str) -> Option<&'a str> {
        self.image.properties.get(name).and_then(Value::as_str)
    }

    pub fn property_flag(&self, name: &str) -> Option<bool> {
        self.image.properties.get(name).and_then(Value::as_bool)
    }

    pub fn image_name(&self) -> &'a str {
        self.image.name.as_deref().unwrap_or("None")
    }

    /// The value that flavor or image gives; they must agree if both do.
    pub fn agreed(&self, key: &str, name: &str) -> Result<Option<&'a str>, Fault> {
        let given = |value: Option<&'a str>| value.filter(|value| !value.is_empty());
        match (given(self.spec(key)), given(self.property(name))) {
            (Some(ours), Some(theirs)) if ours != theirs => Err(conflict(self.clash(key, ours, name, theirs) + ".")),
            (ours, theirs) => Ok(ours.or(theirs)),
        }
    }

    /// Whether flavor or image switches something on; they must agree if both set it. `label` is what Nova's message
    /// calls the image's property.
    pub fn agreed_flag(&self, key: &str, name: &str, label: &str) -> Result<bool, Fault> {
        match (self.spec_flag(key), self.property_flag(name)) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                let written = self.spec(key).unwrap_or_default();
                Err(conflict(self.clash(key, written, &format!("{label} property"), printed(theirs))))
            }
            (ours, theirs) => Ok(ours.or(theirs).unwrap_or(false)),
        }
    }

    pub fn clash(&self, key: &str, ours: &str, name: &str, theirs: &str) -> String {
        let (flavor, image) = (&self.flavor.name, self.image_name());
        format!(
            "Flavor {flavor} has {key} extra spec explicitly set to {ours}, \
             conflicting with image {image} which has {name} explicitly set to {theirs}"
        )
    }
}

pub fn conflict(message: String) -> Fault {
    Fault::nova("FlavorImageConflict", message)
}

pub fn printed(flag: bool) -> &'static str {
    if flag { "True" } else { "False" }
}

/// Passes a value that is absent or allowed.
pub fn one_of<'a>(what: &str, value: Option<&'a str>, allowed: &[&str]) -> Result<Option<&'a str>, Fault> {
    match value {
        Some(value) if !allowed.contains(&value) => Err(not_allowed(what, value, allowed)),
        _ => Ok(value),
    }
}

pub fn not_allowed(what: &str, value: &str, allowed: &[&str]) -> Fault {
    Fault::invalid_as_in_nova(format!(
        "Invalid {what} {}. Allowed values: {}.",
        python::string_repr(value),
        allowed.join(", ")
    ))
}
