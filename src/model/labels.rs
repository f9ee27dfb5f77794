//! Labels of hosts and instances.

use std::collections::BTreeMap;

use super::Name;

const LONGEST_NAME: usize = 255;
/// All the keys and values of one thing together.
const MOST_BYTES: usize = 4096;

pub type Labels = BTreeMap<Name, Name>;

/// By label, the values of which one is needed.
pub type Selector = BTreeMap<Name, Vec<Name>>;

pub fn is_fit_name(name: &str) -> bool {
    !name.trim().is_empty() && name.len() <= LONGEST_NAME && !name.contains(char::is_control)
}

/// Takes a key once for each of its values.
pub fn check_labels<'a>(labels: impl IntoIterator<Item = (&'a Name, &'a Name)>) -> Result<(), String> {
    let mut bytes = 0;
    for (key, value) in labels {
        if !is_fit_name(key) || !is_fit_name(value) {
            let which = if is_fit_name(key) { format!(", also in the label {key:?}") } else { String::new() };
            return Err(format!(
                "a label's key and value each need 1 to {LONGEST_NAME} bytes of printable text{which}"
            ));
        }
        bytes += key.len() + value.len();
    }
    if bytes > MOST_BYTES {
        Err(format!("the labels may take {MOST_BYTES} bytes together, not {bytes}"))
    } else {
        Ok(())
    }
}

/// The first label that is not as the selector wants it.
pub fn unmet_label<'a>(selector: &'a Selector, labels: &Labels) -> Option<&'a Name> {
    selector
        .iter()
        .find(|(key, wanted)| labels.get(*key).is_none_or(|value| !wanted.contains(value)))
        .map(|(key, _)| key)
}
