//! The released answers that were wrong, and what stands in their place. The fixtures stay as they were recorded.

use serde_json::{Value, json};

struct Correction {
    /// Without `--json`.
    commands: &'static [&'static str],
    /// Pieces of the printed text, as they were and as they are. Spaces that align columns do not count.
    text: Vec<(&'static str, &'static str)>,
    /// JSON pointers, and their values now.
    json: Vec<(&'static str, Value)>,
}

const EVER: &str = "No valid host, ever: none of the 12 hosts could take it even empty.";
const DEVICE_CAVEAT: &str =
    "Hosts report only their free PCI devices, so a host with guests counts as full even if it never had the device.\n";
const NO_PCI_FILTER: &str = "PciPassthroughFilter is not in enabled_filters, so nothing enforces the request for PCI \
    devices. pinned-2 would fail PciPassthroughFilter: not enough free PCI devices for alias a100.";
const NO_NUMA_FILTER: &str = "NUMATopologyFilter is not in enabled_filters, so nothing enforces the guest's NUMA \
    cells, pinned CPUs and huge pages. pinned-2 would fail NUMATopologyFilter: the requested PCI devices are not free \
    near NUMA cells that have room.";

const NO_LEDGER: &str =
    "novasched: there is no ledger at none.ledger, so no instance is counted; name the workers' with --ledger\n";
const NO_REQUEST: &str = "novasched: Instance 00000000-0000-0000-0000-000000000101 has no request in the ledger; name a \
    flavor or sizes instead.\n";

/// The released CPUWeigher took the 16 dedicated CPUs of the hosts `pinned` for shared ones, beside their 8. Three times
/// the ratio gives those hosts the weights that they had, so that the rest of each answer can still be compared.
pub fn with_released_weights(command: &str, cloud: String) -> String {
    // The ratio would show in the other answers, and the weights do not.
    match command.starts_with("explain") && !command.contains("--vcpus 80") {
        true => cloud.replace("    vcpus: 24\n", "    vcpus: 24\n    allocation_ratios: {vcpus: 12}\n"),
        false => cloud,
    }
}

/// A snapshot in YAML, which is for editing, stated each fact twice and so ignored edits. That form now has a flag.
pub fn in_the_released_form(command: &str) -> String {
    match command.starts_with("snapshot") && !command.ends_with("--json") {
        true => format!("{command} --long-form"),
        false => command.to_owned(),
    }
}

fn corrections() -> Vec<Correction> {
    let always = |pointer| (pointer, json!(true));
    let never = || [("/outlook", json!("never")), ("/summary", json!(EVER)), ("/notes", json!([]))];
    let misses_lack_devices = [
        "/nearest_misses/1/verdicts/3/objection/permanent",
        "/nearest_misses/1/verdicts/4/objection/permanent",
        "/nearest_misses/2/verdicts/3/objection/permanent",
        "/nearest_misses/2/verdicts/4/objection/permanent",
    ];
    let lack = |hosts, nearest, permanent, available| {
        let (cause, shortfall) =
            ("not enough free PCI devices for alias a100", json!({"asked": 3, "available": available}));
        json!({"hosts": hosts, "nearest": nearest, "cause": cause, "permanent": permanent, "shortfall": shortfall})
    };
    let not_as_asked = "The scheduler would place it, but on a host that is not what it asks for.";
    vec![
        // A node's `vcpus` included its dedicated CPUs.
        Correction {
            commands: &["snapshot --cloud cloud.yaml"],
            text: vec![("vcpus: 24\n", "vcpus: 8\n")],
            json: vec![("/hosts/6/nodes/0/vcpus", json!(8)), ("/hosts/7/nodes/0/vcpus", json!(8))],
        },
        // A host that has no such device at all was said to lack it only for now.
        Correction {
            commands: &["explain --cloud cloud.yaml --flavor gpu", "explain --cloud cloud.yaml --flavor nic"],
            text: vec![("now east-01 (needs 1,", "always east-01 (needs 1,")],
            json: vec![always("/report/steps/3/reasons/0/permanent")],
        },
        // No host in that zone has the device, so emptying them would not help.
        Correction {
            commands: &[
                "explain --cloud cloud.yaml --flavor gpu --zone east",
                "explain --cloud cloud.yaml --flavor gpu --zone east --host compute.example",
            ],
            text: vec![
                ("No valid host now: 2 of 12 hosts could take it but are full, taken or out of service.", EVER),
                (DEVICE_CAVEAT, ""),
                ("now east-01 (needs 1,", "always east-01 (needs 1,"),
            ],
            json: (never().into_iter().chain(misses_lack_devices.map(always)))
                .chain([always("/report/steps/3/reasons/0/permanent")])
                .collect(),
        },
        // The one host with three of them does not have them on one NUMA cell.
        Correction {
            commands: &["explain --cloud cloud.yaml --flavor gpu --extra-spec pci_passthrough:alias=a100:3"],
            text: vec![
                ("No valid host now: 3 of 12 hosts could take it but are full, taken or out of service.", EVER),
                (DEVICE_CAVEAT, ""),
                (
                    "7 -> 0 7 not",
                    "7 -> 0 6 not enough free PCI devices for alias a100 always east-01 (needs 3, has 0)\n1 not",
                ),
            ],
            json: (never().into_iter().chain(misses_lack_devices.map(always)))
                .chain([always("/nearest_misses/0/verdicts/4/objection/permanent")])
                .chain([("/report/steps/3/reasons", json!([lack(6, "east-01", true, 0), lack(1, "gpu", false, 2)]))])
                .collect(),
        },
        // No host has that much memory, free or not.
        Correction {
            commands: &[
                r#"explain --cloud cloud.yaml --config-file rules.conf --flavor small --hint query=[">","$free_ram_mb",9999999]"#,
            ],
            text: vec![
                ("No valid host now: 12 of 12 hosts could take it but are full, taken or out of service.", EVER),
                ("query hint now", "query hint always"),
            ],
            json: (never().into_iter())
                .chain([
                    always("/report/steps/5/reasons/0/permanent"),
                    always("/nearest_misses/0/verdicts/5/objection/permanent"),
                    always("/nearest_misses/1/verdicts/5/objection/permanent"),
                    always("/nearest_misses/2/verdicts/5/objection/permanent"),
                ])
                .collect(),
        },
        // A batch that is larger than the whole cloud was `not_now`.
        Correction {
            commands: &["explain --cloud cloud.yaml --flavor medium --count 100"],
            text: vec![(
                "100 instances.\n",
                "100 instances.\nEven empty and in service, the hosts would take no more than 53.\n",
            )],
            json: vec![
                ("/outlook", json!("never")),
                ("/notes", json!(["Even empty and in service, the hosts would take no more than 53."])),
            ],
        },
        // "It fits", on a host without the device, since a snapshot gets only Nova's default filters.
        Correction {
            commands: &["explain --cloud captured.yaml --flavor gpu --zone east"],
            text: vec![
                ("It fits: 5 of 12 hosts can take it.", not_as_asked),
                ("go to pinned-2.\n", format!("go to pinned-2.\n{NO_PCI_FILTER}\n{NO_NUMA_FILTER}\n").leak()),
            ],
            json: vec![("/summary", json!(not_as_asked)), ("/notes", json!([NO_PCI_FILTER, NO_NUMA_FILTER]))],
        },
    ]
}

/// Corrects a recorded answer, if it was wrong, and makes the new one comparable with it.
pub fn apply(old: &mut Value, new: &mut Value) {
    let command = old["command"].as_str().unwrap().trim_end_matches(" --json").to_owned();
    if command.contains("--ledger none.ledger") && !command.starts_with("check") {
        // A mistyped name gave an empty fleet in silence.
        old["stderr"] = NO_LEDGER.into();
    } else if command == "explain --cloud cloud.yaml 00000000-0000-0000-0000-000000000101" {
        // It was said that no request is ever kept.
        old["stderr"] = NO_REQUEST.into();
    }
    if let Some(text) = new["stdout"].as_str().filter(|_| command.starts_with("snapshot")) {
        // Like JSON, YAML may gain keys.
        let lists = regex::Regex::new(r"(?m)^  instances:\n(  [- ] .*\n)+").unwrap();
        new["stdout"] = lists.replace_all(text, "").into();
    }
    if command.contains("wrong.conf") {
        // Python classes can be loaded now.
        *old = serde_json::from_str(&old.to_string().replace(", which cannot load Python classes", "")).unwrap();
    }
    let Some(Correction { text, json, .. }) = corrections().into_iter().find(|it| it.commands.contains(&&*command))
    else {
        return;
    };
    let Some(mut printed) = old["stdout"].as_str().map(unaligned) else {
        return json.into_iter().for_each(|(pointer, value)| *old["stdout"].pointer_mut(pointer).unwrap() = value);
    };
    for (was, is) in text {
        assert!(printed.contains(was), "{was:?} is not in the answer to `{command}`");
        printed = printed.replace(was, is);
    }
    (old["stdout"], new["stdout"]) = (printed.into(), new["stdout"].as_str().map(unaligned).into());
}

fn unaligned(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}
