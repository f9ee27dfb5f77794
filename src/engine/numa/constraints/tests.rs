use super::*;

fn read(vcpus: i64, specs: &[(&str, &str)]) -> Result<Option<GuestNuma>, Fault> {
    let extra_specs = specs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    guest_numa(&Flavor { vcpus, memory_mb: 4096, extra_specs, ..Flavor::default() }, &Image::default())
}

#[test]
fn a_plain_flavor_needs_no_topology() {
    assert_eq!(read(4, &[("hw:cpu_policy", "shared")]), Ok(None));
}

#[test]
fn a_mixed_guest_is_split_evenly_among_its_cells() {
    let specs = [
        ("hw:cpu_policy", "mixed"),
        ("hw:cpu_dedicated_mask", "^0-2"),
        ("hw:numa_nodes", "2"),
        ("hw:mem_page_size", "1GB"),
    ];
    let cell = |id, shared: &[u16], dedicated: &[u16]| GuestCell {
        id: Some(id),
        shared_cpus: shared.iter().copied().collect(),
        dedicated_cpus: dedicated.iter().copied().collect(),
        memory_mb: 2048,
        page_size: Some(PageSize::Kb(1 << 20)),
        cpu_policy: Some(CpuPolicy::Mixed),
        ..GuestCell::default()
    };
    assert_eq!(read(4, &specs).unwrap().unwrap().cells, [cell(0, &[0, 1], &[]), cell(1, &[2], &[3])]);
}

#[test]
fn sizes_beyond_the_limits_are_refused_by_name() {
    for (vcpus, key, value, message) in [
        (65, "hw:numa_nodes", "65", "A guest may have up to 64 NUMA nodes, not 65"),
        (1 << 32, "hw:numa_nodes", "1", "A guest with a NUMA topology may have up to 16384 vCPUs, not 4294967296"),
        (4, "hw:cpu_dedicated_mask", "0-99999999999", "CPU number 99999999999 is not from 0 to 16383"),
        (4, "hw:mem_page_size", "99999QB", "Invalid memory page size '99999QB'"),
        (4, "hw:mem_page_size", "-2KB", "Invalid memory page size '-2KB'"),
    ] {
        assert_eq!(read(vcpus, &[(key, value)]).unwrap_err().to_string(), message);
    }
}
