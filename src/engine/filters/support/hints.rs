//! Scheduler hints as Nova's filters read them.

use uuid::Uuid;

use super::faulty::Faulty;
use crate::fleet::HostState;
use crate::model::Request;

/// The values of a hint. One empty value is as good as none.
pub fn values<'a>(request: &'a Request, name: &str) -> &'a [String] {
    match request.hint(name) {
        [only] if only.is_empty() => &[],
        values => values,
    }
}

/// The value of a hint that may have only one.
pub fn single<'a>(request: &'a Request, name: &str) -> Result<Option<&'a str>, Faulty> {
    match request.hint(name) {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ => Err(Faulty(format!("The scheduler hint {name} takes one value, not a list."))),
    }
}

/// Nova compares text, so any other spelling of a UUID than its own names no instance.
pub fn instance(text: &str) -> Option<Uuid> {
    text.parse().ok().filter(|_| text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase()))
}

/// The instances that a hint names, sorted.
pub fn instances(values: &[String]) -> Vec<Uuid> {
    let mut instances: Vec<Uuid> = values.iter().filter_map(|text| instance(text)).collect();
    instances.sort_unstable();
    instances.dedup();
    instances
}

/// Whether a host has any of the sorted instances. Goes through the shorter list, so that a huge hint costs little.
pub fn runs_any(host: &HostState, instances: &[Uuid]) -> bool {
    if instances.len() <= host.instances.uuids.len() {
        instances.iter().any(|&instance| host.has_instance(instance))
    } else {
        host.instances.uuids.iter().chain(&host.expected).any(|uuid| instances.binary_search(uuid).is_ok())
    }
}
