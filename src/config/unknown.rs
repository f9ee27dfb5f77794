//! Finds the options that are set and that neither novasched nor Nova reads, such as misspelt ones.

use std::collections::{BTreeMap, BTreeSet};

use super::expressions;
use super::oslo::{Conf, ConfError, Written};
use super::worker::OWN_KEYS;

/// The names that Nova 34 has in the sections that we read. A heading may name several sections.
const NOVAS: &str = include_str!("nova_options.txt");

type Sections<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[derive(Default)]
pub struct Unknown {
    /// Those that are much like a known option, each with the advice.
    pub misspelt: Vec<ConfError>,
    /// The rest, as `[section] key`.
    pub others: BTreeSet<String>,
    /// Whether some options are in sections that only other services read, and so were not judged.
    pub has_other_sections: bool,
}

impl Unknown {
    /// Call it after the reading, since it counts whatever that has asked for as known.
    pub fn find(conf: &Conf) -> Self {
        let asked = conf.asked();
        let mut known = novas();
        known.insert("novasched", OWN_KEYS.iter().copied().collect());
        let is_asked = |Written { section, key, .. }: &Written| {
            let mut places = asked.iter().flat_map(|it| [&it.place].into_iter().chain(&it.former).chain(&it.retired));
            places.any(|place| (&place.0, &place.1) == (section, key))
        };
        let mut unknown = Self::default();
        // A wrong name in a section of our own is an error already.
        let is_ours = |option: &Written| option.section == "novasched" || expressions::judges(option);
        for option in conf.written().filter(|option| !is_ours(option) && !is_asked(option)) {
            let (section, key) = (option.section.as_str(), option.key.as_str());
            let keys = known.get(section);
            if keys.is_some_and(|keys| keys.contains(key)) {
                continue;
            } else if let Some(meant) = meant(&known, section, key) {
                unknown.misspelt.push(option.error(format_args!("is unknown, and so ignored; did you mean {meant}?")));
            } else if keys.is_some() {
                // What does not look like a name may be a piece of a password.
                let is_name = key.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte));
                unknown.others.insert(if is_name { format!("[{section}] {key}") } else { option.origin });
            } else {
                unknown.has_other_sections = true;
            }
        }
        unknown
    }
}

fn novas() -> Sections<'static> {
    let mut sections = Sections::new();
    for (heading, keys) in NOVAS.split('[').filter_map(|part| part.split_once(']')) {
        for section in heading.split(' ') {
            sections.entry(section).or_default().extend(keys.split_whitespace());
        }
    }
    sections
}

fn meant(known: &Sections<'_>, section: &str, key: &str) -> Option<String> {
    let homes: Vec<&str> = known.iter().filter(|(_, keys)| keys.contains(key)).map(|(home, _)| *home).collect();
    if key == "expression" {
        return Some("[novasched_filter_NAME] or [novasched_weigher_NAME]".into());
    }
    let Some(keys) = known.get(section) else {
        return slip_for(section, homes).map(|home| format!("[{home}] {key}"));
    };
    match homes[..] {
        // Short names, such as `timeout`, are in many sections by chance.
        [home] if key.contains('_') || home == "novasched" => Some(format!("[{home}] {key}")),
        _ => slip_for(key, keys.iter().copied()).map(String::from),
    }
}

/// Stricter than `suggest::nearest`, since many options that Nova has dropped begin as others do.
fn slip_for<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase().replace('-', "_");
    let distances = known.into_iter().map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    distances.min().filter(|&(distance, name)| distance <= (name.len() / 4).min(3)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(section: &str, key: &str) -> Unknown {
        Unknown::find(&Conf::parse(&format!("[{section}]\n{key} = planted")).unwrap())
    }

    #[test]
    fn a_slip_in_a_name_or_a_section_gets_advice() {
        for (section, key, meant) in [
            ("filter_scheduler", "ram_weight_multipler", "ram_weight_multiplier"),
            ("filter_scheduler", "Enabled-Filters", "enabled_filters"),
            ("oslo_messaging_rabbit", "rabbit_quorum_queues", "rabbit_quorum_queue"),
            ("placement", "pasword", "password"),
            ("scheduler", "enabled_filters", "[filter_scheduler] enabled_filters"),
            ("DEFAULT", "placement_database", "[novasched] placement_database"),
            ("filter-scheduler", "host_subset_size", "[filter_scheduler] host_subset_size"),
            ("default", "debug", "[DEFAULT] debug"),
            ("filter_gpu", "expression", "[novasched_filter_NAME] or [novasched_weigher_NAME]"),
            ("novashed", "http_token", "[novasched] http_token"),
        ] {
            let said: Vec<_> = find(section, key).misspelt.iter().map(ToString::to_string).collect();
            let expected = format!("nova.conf:2: [{section}] {key}: is unknown, and so ignored; did you mean {meant}?");
            assert_eq!(said, [expected]);
        }
    }

    #[test]
    fn other_names_are_only_listed_and_those_of_other_services_are_left_alone() {
        for (section, key, listed) in [
            ("DEFAULT", "use_neutron", Some("[DEFAULT] use_neutron")),
            ("DEFAULT", "cGxhbnRlZA", Some("nova.conf:2")),
            ("DEFAULT", "my_ip", None),
            ("placement_database", "connection", None),
            ("libvirt", "virt_type", None),
        ] {
            let unknown = find(section, key);
            assert!(unknown.misspelt.is_empty(), "{key}");
            assert_eq!(unknown.others.first().map(String::as_str), listed);
            assert_eq!(unknown.has_other_sections, section != "DEFAULT");
        }
    }
}
