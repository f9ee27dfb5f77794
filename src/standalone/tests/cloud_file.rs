use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const EXACT: &str = include_str!("exact.yaml");

fn expanded(bytes: &[u8]) -> Result<Cloud, Problem> {
    CloudFile::read(bytes).and_then(expand::expand)
}

/// Everything that a cloud says, in a form that compares.
fn contents(bytes: &[u8]) -> impl PartialEq + std::fmt::Debug + use<> {
    let cloud = expanded(bytes).unwrap();
    let nodes: Vec<_> = cloud.nodes.keys().map(|&uuid| (cloud.node(uuid), cloud.tree(uuid))).collect();
    (nodes, cloud.cells, cloud.aggregates, cloud.catalog)
}

#[test]
fn the_sample_describes_what_its_comments_say() {
    let cloud = expanded(SAMPLE.as_bytes()).unwrap();
    assert_eq!((cloud.hosts.len(), cloud.cells.len()), (46, 2));

    let east = cloud.node(node_of("east-01")).unwrap();
    assert_eq!((east.memory_mb, east.free_ram_mb, east.disk_gb), (524_288, 507_904, 4096));
    let ids = &cloud.hosts["east-20"].facts.aggregate_ids;
    let names: Vec<_> = cloud
        .aggregates
        .iter()
        .filter(|found| ids.contains(&found.id))
        .map(|found| (&*found.name, found.zone()))
        .collect();
    assert_eq!(names, [("general", None), ("east", Some("east"))]);

    let cell = cloud.node(node_of("pinned-4")).unwrap().numa.unwrap().cells[1].clone();
    assert_eq!(cloud.node(node_of("pinned-4")).unwrap().vcpus, 8, "a libvirt compute counts no dedicated CPU here");
    assert_eq!((cell.shared_cpus, cell.dedicated_cpus), ((32..36).collect(), (36..64).collect()));
    let pages: Vec<_> = cell.pages.iter().map(|pool| (pool.size_kb, pool.total)).collect();
    assert_eq!(pages, [(4, 32 << 18), (1 << 20, 96)]);
    let root = &cloud.tree(node_of("pinned-4")).unwrap().providers[0];
    let totals: Vec<_> = root.inventories.iter().map(|stock| (&*stock.class, stock.total)).collect();
    assert_eq!(totals, [("VCPU", 8), ("PCPU", 56), ("MEMORY_MB", 262_144), ("DISK_GB", 2048)]);

    let pools = cloud.node(node_of("gpu-2")).unwrap().pci_pools;
    assert_eq!(pools.iter().map(|pool| (pool.numa_node, pool.count)).collect::<Vec<_>>(), [(Some(0), 2), (Some(1), 2)]);
    let providers = cloud.tree(node_of("gpu-2")).unwrap().providers;
    assert_eq!(
        providers.iter().map(|provider| &*provider.name).collect::<Vec<_>>(),
        ["gpu-2", "gpu-2_l4-1", "gpu-2_l4-2"]
    );
}

#[test]
fn any_number_of_hosts_may_be_written_with_one_anchor() {
    let first = "hosts:\n- &h {name: h0, vcpus: 8, memory: 8GiB, disk: 1TiB, zone: a, labels: {rack: 7, ssd: true}}\n";
    let text = (1..60_000).fold(first.to_owned(), |text, number| text + &format!("- {{<<: *h, name: h{number}}}\n"));
    let cloud = expanded(text.as_bytes()).unwrap();
    assert_eq!(cloud.hosts.len(), 60_000);
    assert_eq!(
        *cloud.labels_of("h59999").unwrap(),
        [("rack".into(), "7".into()), ("ssd".into(), "true".into())].into()
    );
}

#[test]
fn a_file_may_leave_all_hosts_to_be_reported() {
    for text in ["hosts: []", "flavors: [{name: a, vcpus: 1, memory: 1GiB}]"] {
        assert!(expanded(text.as_bytes()).unwrap().hosts.is_empty());
    }
}

#[test]
fn names_may_be_in_any_script() {
    for name in ["Faë Bäfö", "Пизе", "担蒋短", "Tuna 👨‍🔬"] {
        assert_eq!(expanded(SAMPLE.replace("general", name).as_bytes()).unwrap().aggregates[0].name, name);
    }
}

#[test]
fn the_exact_form_is_taken_as_written() {
    let cloud = expanded(EXACT.as_bytes()).unwrap();
    let id = Uuid::from_u128;
    let node = cloud.node(id(1)).unwrap();
    assert_eq!((&*node.host, &*node.name, node.cell, node.failed_builds), ("compute", "compute.example", id(0xc1), 2));
    assert_eq!(node.platform.cpu_info["features"], serde_json::json!(["avx", "no"]));
    let tree = |root| cloud.tree(id(root)).unwrap().providers.iter().map(|provider| provider.uuid).collect::<Vec<_>>();
    assert_eq!((tree(1), tree(3)), (vec![id(1), id(2)], vec![id(3)]));
    let service = &cloud.hosts["compute"].facts.service;
    assert!(service.disabled && service.forced_down && !cloud.cells[0].reachable);

    let group =
        ServerGroup { uuid: Some(id(0xb1)), policy: crate::model::GroupRule::Affinity, members: vec![], hosts: vec![] };
    let members =
        crate::standalone::ledger::Usage { cloud: &cloud, index: &Default::default(), now: chrono::Utc::now() }
            .members(&group);
    assert_eq!(members, [Member { soft_deleted: true, ..Member::settled(id(0xe1), "compute".into()) }]);
}

#[test]
fn a_file_reads_back_as_it_was_written() {
    for text in [SAMPLE, EXACT] {
        let file = CloudFile::read(text.as_bytes()).unwrap();
        for written in [serde_saphyr::to_string(&file).unwrap(), serde_json::to_string(&file).unwrap()] {
            assert_eq!(CloudFile::read(written.as_bytes()).as_ref(), Ok(&file), "{written}");
        }
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_a_remedy() {
    let mut missed = Vec::new();
    for (right, wrong, advice) in [
        ("memory: 384GiB", "memroy: 384GiB", r#"unknown key "memroy"; did you mean "memory"?"#),
        ("flavors:", "flavours:", r#"did you mean "flavors"?"#),
        ("memory: 384GiB", "memory: 384", "write 384MiB or 384GiB"),
        ("memory: 384GiB", "memory: 1.5", "write 1.5MiB or 1.5GiB"),
        ("memory: 384GiB", "memory: 1,5TiB", "write it like 512MiB"),
        ("vcpus: 96", "vcpus: many", "a whole number"),
        ("vcpus: 96", "vcpus: -96", "a whole number"),
        ("vcpus: 96", "count: 3", "duplicate mapping key `count`"),
        ("vcpus: 96", "disabled: maybe", "true or false"),
        ("aggregates: [gpu]", "aggregates: gpu", "write a list"),
        ("numa: {nodes: 2}", "numa: {threads_per_core: 2}", "`nodes` is missing"),
        ("aggregates: [gpu]", "aggregates: [gpus]", r#"unknown aggregate "gpus"; did you mean "gpu"?"#),
        ("alias: a100,", "alias: a10,", r#"did you mean "a100"?"#),
        ("count: 4}", "numa_node: 2}", "there is no NUMA node 2"),
        ("policy: anti-affinity", "policy: anti_affinity", r#"did you mean "anti-affinity"?"#),
        ("policy: affinity", "policy: affinity, max_server_per_host: 2", "only with the policy anti-affinity"),
        ("[CUSTOM_NVIDIA_L4]", "[custom-l4]", r#"did you mean "CUSTOM_L4""#),
        ("numa: {nodes: 2}", "numa: {nodes: 3}", "make 64 a multiple of 3"),
        ("name: large", "name: small", "already defined on line"),
        ("name: west-{nn}", "name: east-{nn}", r#"host "east-01" is already defined"#),
        ("name: west-{nn}", "name: west-{i}", "write {n}"),
        ("disk: 20GiB", "disk: 1.5GiB", "whole GiB; write 2GiB"),
        ("disk: 20GiB", "extra_specs: {hw:cpu_policy: pinned}", "CPU policy"),
        ("disk: 20GiB", "extra_specs: {pci_passthrough:alias: a100}", "NAME:COUNT"),
        (r#""20b5""#, "20b", "four hex digits"),
        ("    zone: west", "    zone: EAST", r#"zones "EAST" and "east" would be scheduled as one"#),
        ("    zone: west", "    zone:", "a zone needs a name"),
        ("    zone: west", "    zone: ''", "a zone needs a name"),
        ("vcpus: 96", "labels: {rack: ''}", "a label's key and value each need"),
        ("vcpus: 96", "labels: [r12]", "`key: value` pairs"),
        ("    zone: west", "\tzone: west", "tab"),
        ("{vcpus: 2}", "{vcpus: .nan}", "such as 1.5"),
        ("format: 1", "format:\u{a0}1", "no-break space"),
        ("format: 1", "format: 3\nnews: 1", "format 3 is newer than this novasched"),
    ] {
        let line = SAMPLE.lines().position(|line| line.contains(right)).unwrap() as u64 + 1;
        let problem = expanded(SAMPLE.replacen(right, wrong, 1).as_bytes()).unwrap_err();
        if problem.line != line || !problem.message.contains(advice) {
            missed.push((wrong, line, problem));
        }
    }
    assert_eq!(missed, []);
}

#[test]
fn what_cannot_be_a_cloud_is_refused() {
    let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))
    });
    let bomb = format!(
        "hosts:\n- name: h\n  nodes:\n  - platform:\n      cpu_info:\n        {}",
        bomb.replace('\n', "\n        ")
    );
    for (text, complaint) in [
        ("", "there are no `hosts`"),
        ("# nothing yet\n", "there are no `hosts`"),
        ("hosts: [{name: h, count: 4000000000}]", "1000000 hosts"),
        (&bomb, "too large"),
        (&SAMPLE.replace("{vcpus: 2}", "{vcpus: 0}"), "allocation ratio"),
        (&SAMPLE.replace("total: 192GiB", "total: 512GiB"), "more memory than the host has"),
        (
            &EXACT.replace(
                "name: compute.example\n    consumers",
                "name: loop\n    parent: 00000000-0000-0000-0000-000000000002\n    consumers",
            ),
            "no root",
        ),
        (&EXACT.replace("step_size: 1", "step_size: 0"), "`step_size` above 0"),
        (&EXACT.replace("pinned_cpus", "pinned_cpu"), r#"did you mean "pinned_cpus"?"#),
        (&EXACT.replace("    guests:", "    vcpus: 4\n    guests:"), "`vcpus` does not go with `nodes`"),
    ] {
        let problem = expanded(text.as_bytes()).unwrap_err();
        assert!(problem.message.contains(complaint), "{complaint}: {problem:?}");
    }
}

#[test]
fn the_ways_in_which_people_save_and_type_a_file_change_nothing() {
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(contents(&utf16), contents(SAMPLE.as_bytes()));
    for variant in [
        format!("\u{feff}{SAMPLE}"),
        format!("---\n{SAMPLE}...\n"),
        format!("{SAMPLE}cells:\nproviders: []"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "  \n"),
        SAMPLE.replace("GiB", " GB"),
        SAMPLE.replace("vcpus: 64", "vcpus: \"64\""),
        SAMPLE.replace("vcpus: 64", "vcpus: 64.0"),
        SAMPLE.replace("\"10de\"", "0x10DE").replace("\"20b5\"", "20B5"),
        SAMPLE
            .replace("format: 1", "format: '1'")
            .replace("VGPU: 4", "VGPU: '4'")
            .replace("{vcpus: 2}", "{vcpus: '2.0'}"),
        SAMPLE.replace("format: 1\n", ""),
    ] {
        assert_eq!(contents(variant.as_bytes()), contents(SAMPLE.as_bytes()), "{variant}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line_that_it_has(
        text in prop::sample::select(&[SAMPLE, EXACT][..]),
        place: prop::sample::Index,
        value in "0|-1|65536|4294967295|9223372036854775807|1e999|~|\\[\\]|\\{\\}|2047PiB|\\*x|\\PC{0,4}",
    ) {
        let colons: Vec<_> = text.match_indices(": ").map(|(at, _)| at + 2).collect();
        let start = *place.get(&colons);
        let end = start + text[start..].find([',', '}', '\n']).unwrap();
        match expanded(format!("{}{value}{}", &text[..start], &text[end..]).as_bytes()) {
            Ok(cloud) => prop_assert!(cloud.roots().all(|root| cloud.node(root).is_some() || cloud.tree(root).is_some())),
            Err(problem) => prop_assert!(problem.line <= text.lines().count() as u64 + 1 && !problem.message.is_empty()),
        }
    }
}
