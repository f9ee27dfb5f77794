//! Nova's versioned objects as they travel in messages and sit in database columns.
//!
//! To read one, derive `Deserialize` for the fields of its `nova_object.data` that matter, implement [`Object`], and
//! deserialize a [`Primitive`] of it. Any minor version is accepted, since minor versions only add fields.

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

/// The data of one of Nova's object classes.
pub trait Object {
    const NAME: &'static str;
    const MAJOR: u32 = 1;
}

/// An object for which Nova has a list class.
pub trait Listed: Object {
    const LIST_NAME: &'static str;
    const LIST_MAJOR: u32 = 1;
}

/// An object in its envelope, whose class name and major version have been checked.
#[derive(Clone, Debug)]
pub struct Primitive<T> {
    pub data: T,
}

impl<'de, T: Object + Deserialize<'de>> Deserialize<'de> for Primitive<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(bound = "T: Object + Deserialize<'de>", expecting = "a Nova versioned object")]
        struct Envelope<T> {
            #[serde(rename = "nova_object.name", deserialize_with = "check_name")]
            _name: PhantomData<T>,
            #[serde(rename = "nova_object.version", deserialize_with = "check_version")]
            _version: PhantomData<T>,
            #[serde(rename = "nova_object.data")]
            data: T,
        }
        Envelope::deserialize(deserializer).map(|envelope| Self { data: envelope.data })
    }
}

fn check_name<'de, T: Object, D: Deserializer<'de>>(deserializer: D) -> Result<PhantomData<T>, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name != T::NAME {
        return Err(de::Error::custom(format!("expected an object of class {}, found {:?}", T::NAME, excerpt(&name))));
    }
    Ok(PhantomData)
}

fn check_version<'de, T: Object, D: Deserializer<'de>>(deserializer: D) -> Result<PhantomData<T>, D::Error> {
    let version = String::deserialize(deserializer)?;
    if version.split_once('.').and_then(|(major, _)| major.parse().ok()) != Some(T::MAJOR) {
        let (name, major, found) = (T::NAME, T::MAJOR, excerpt(&version));
        return Err(de::Error::custom(format!("{name} version {found:?} is not supported: expected {major}.x")));
    }
    Ok(PhantomData)
}

/// Keeps an error short whatever the sender wrote.
fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}

/// The data of a list object: read it as `Primitive<List<T>>`.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "T: Object + Deserialize<'de>")]
pub struct List<T> {
    #[serde(default)]
    objects: Vec<Primitive<T>>,
}

impl<T: Listed> Object for List<T> {
    const NAME: &'static str = T::LIST_NAME;
    const MAJOR: u32 = T::LIST_MAJOR;
}

impl<T> Primitive<List<T>> {
    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.data.objects.into_iter().map(|item| item.data)
    }
}

/// A field for which "never set" and "set to null" mean different things. Mark it `#[serde(default)]`.
/// Where they mean the same, use an `Option`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Field<T> {
    #[default]
    Unset,
    Null,
    Value(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Field<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.map_or(Self::Null, Self::Value))
    }
}

/// Wraps `data` as Nova would a newly made object, in which every field counts as changed.
pub fn primitive(name: &str, version: &str, data: Value) -> Value {
    let changes: Vec<String> = data.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect();
    let mut envelope =
        json!({"nova_object.name": name, "nova_object.namespace": "nova", "nova_object.version": version});
    envelope["nova_object.data"] = data;
    if !changes.is_empty() {
        envelope["nova_object.changes"] = changes.into();
    }
    envelope
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Destination {
        #[serde(default)]
        host: Field<String>,
    }

    impl Object for Destination {
        const NAME: &'static str = "Destination";
    }

    impl Listed for Destination {
        const LIST_NAME: &'static str = "DestinationList";
        const LIST_MAJOR: u32 = 2;
    }

    fn read(value: Value) -> Result<Field<String>, String> {
        let object = serde_json::from_value::<Primitive<Destination>>(value);
        object.map(|object| object.data.host).map_err(|error| error.to_string())
    }

    #[test]
    fn unset_null_and_set_fields_differ() {
        assert_eq!(read(primitive("Destination", "1.4", json!({}))), Ok(Field::Unset));
        assert_eq!(read(primitive("Destination", "1.4", json!({"host": null}))), Ok(Field::Null));
        assert_eq!(read(primitive("Destination", "1.4", json!({"host": "a"}))), Ok(Field::Value("a".into())));
    }

    #[test]
    fn a_newer_minor_version_with_unknown_fields_is_read() {
        assert_eq!(read(primitive("Destination", "1.99.1", json!({"host": null, "new": [1]}))), Ok(Field::Null));
    }

    #[test]
    fn another_class_or_major_version_is_refused_by_name() {
        for (value, expected) in [
            (primitive("Flavor", "1.2", json!({})), r#"expected an object of class Destination, found "Flavor""#),
            (primitive("Destination", "2.0", json!({})), r#"Destination version "2.0" is not supported: expected 1.x"#),
            (primitive("Destination", "", json!({})), r#"Destination version "" is not supported: expected 1.x"#),
            (json!({"host": "a"}), "missing field `nova_object.name`"),
            (json!(3), "invalid type: integer `3`, expected a Nova versioned object"),
        ] {
            assert_eq!(read(value), Err(expected.to_owned()));
        }
    }

    #[test]
    fn a_list_yields_its_items() {
        let item = primitive("Destination", "1.4", json!({"host": "a"}));
        let list = primitive("DestinationList", "2.6", json!({"objects": [item]}));
        let list: Primitive<List<Destination>> = serde_json::from_value(list).unwrap();
        assert_eq!(list.into_items().map(|item| item.host).collect::<Vec<_>>(), [Field::Value("a".into())]);
    }
}
