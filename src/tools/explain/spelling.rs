//! Names in a request that mean nothing to Nova, or that no host has while it has one much like them.

use std::collections::BTreeSet;

use crate::engine::filters::demands::unknown_hint;
use crate::engine::query::STANDARD_CLASSES;
use crate::model::suggest::misspelt;
use crate::model::{Request, python};
use crate::scheduler::sandbox::Sandbox;

/// Of a request's hints or extra specs, the most that are remarked on.
const MOST_NOTES: usize = 8;

const SCOPES: [&str; 4] = ["resources", "trait", "capabilities", "aggregate_instance_extra_specs"];
/// The extra specs outside those scopes that bear on where an instance goes.
const SPECS: [&str; 13] = [
    "accel:device_profile",
    "group_policy",
    "hw:cpu_dedicated_mask",
    "hw:cpu_policy",
    "hw:cpu_realtime",
    "hw:cpu_realtime_mask",
    "hw:cpu_thread_policy",
    "hw:emulator_threads_policy",
    "hw:mem_encryption",
    "hw:mem_page_size",
    "hw:numa_nodes",
    "hw:pci_numa_affinity_policy",
    "pci_passthrough:alias",
];

pub(super) fn notes(sandbox: &Sandbox, request: &Request) -> Vec<String> {
    let providers = || sandbox.fleet.providers().trees().flat_map(|tree| &tree.providers);
    let traits: BTreeSet<&str> = providers().flat_map(|provider| &provider.traits).map(|name| &**name).collect();
    let classes: BTreeSet<&str> = providers().flat_map(|it| &it.inventories).map(|it| &*it.class).collect();
    let specs = request.flavor.extra_specs.iter().filter_map(|(key, value)| of_spec(key, value, &traits, &classes));
    let of_image = request.image.properties.get("traits_required").and_then(|names| names.as_array());
    let of_image = of_image.into_iter().flatten().filter_map(|name| of_name("trait", name.as_str()?, &traits));
    let hints =
        request.hints.keys().filter_map(|hint| unknown_hint(hint, Some(&|it| sandbox.policy.may_read_hint(it))));
    specs.chain(of_image).take(MOST_NOTES).chain(hints.take(MOST_NOTES)).collect()
}

fn advice(meant: Option<&str>) -> String {
    meant.map_or(".".into(), |meant| format!("; did you mean {meant}?"))
}

fn of_spec(key: &str, value: &str, traits: &BTreeSet<&str>, classes: &BTreeSet<&str>) -> Option<String> {
    let ignored =
        |why: &str, meant| Some(format!("The extra spec {key}={value} is ignored, since {why}{}", advice(meant)));
    let (scope, name) = key.split_once(':').unwrap_or_default();
    if scope.starts_with("resources") {
        if !name.starts_with("CUSTOM_") && !STANDARD_CLASSES.contains(&name) {
            return ignored(
                "there is no such resource class",
                misspelt(name, classes.iter().copied().chain(STANDARD_CLASSES)),
            );
        }
        match python::int(value) {
            Some(0) => None,
            Some(1..) => of_name("resource class", name, classes),
            _ => ignored("its value is no amount", None),
        }
    } else if scope.starts_with("trait") && scope != "traits" {
        match value {
            "required" | "forbidden" => of_name("trait", name, traits),
            _ => ignored("a trait is either required or forbidden", None),
        }
    } else if key == "group_policy" && !["none", "isolate"].contains(&value) {
        ignored("the policy is either none or isolate", None)
    } else if SPECS.contains(&key) || SCOPES.contains(&scope) {
        None
    } else {
        let meant =
            misspelt(key, SPECS).map(String::from).or_else(|| Some(format!("{}:{name}", misspelt(scope, SCOPES)?)))?;
        Some(format!("Nova knows no extra spec {key}{}", advice(Some(&meant))))
    }
}

fn of_name(kind: &str, name: &str, known: &BTreeSet<&str>) -> Option<String> {
    if known.contains(name) {
        return None;
    }
    let (capitals, custom) = (name.to_uppercase(), format!("CUSTOM_{}", name.to_uppercase()));
    let meant = known.get(custom.as_str()).copied().or_else(|| misspelt(name, known.iter().copied()));
    let meant = meant.or((capitals != name).then_some(&capitals))?;
    Some(format!("No provider has the {kind} {name}{}", advice(Some(meant))))
}
