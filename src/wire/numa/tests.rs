use super::*;

fn column(cells: Vec<Value>) -> String {
    let cells: Vec<_> = cells.into_iter().map(|data| primitive("NUMACell", "1.5", data)).collect();
    primitive("NUMATopology", "1.2", json!({"cells": cells})).to_string()
}

fn guest(cells: Vec<Value>) -> Result<Option<GuestNuma>, String> {
    let cells: Vec<_> = cells.into_iter().map(|data| primitive("InstanceNUMACell", "1.4", data)).collect();
    let object = primitive("InstanceNUMATopology", "1.3", json!({"cells": cells}));
    let topology = serde_json::from_value::<Primitive<InstanceNumaTopology>>(object);
    topology.map(|topology| topology.data.into_model()).map_err(|error| error.to_string())
}

#[test]
fn a_host_without_cells_has_no_topology() {
    for text in ["", "null", "{}", &column(vec![])] {
        assert_eq!(host_numa(text).unwrap(), None, "{text}");
    }
}

#[test]
fn the_old_plain_column_is_read() {
    let text = r#"{"cells": [{"id": 1, "cpus": "0-2", "cpu_usage": 2, "mem": {"total": 512, "used": 128}}]}"#;
    let (shared_cpus, rest) = ((0..3).collect(), HostCell::default());
    let cell = HostCell { id: 1, shared_cpus, shared_cpus_used: 2, memory_mb: 512, memory_used_mb: 128, ..rest };
    assert_eq!(host_numa(text).unwrap().unwrap().cells, [cell]);
}

#[test]
fn a_corrupt_column_is_an_error_that_names_the_cause() {
    let cell = |id| json!({"id": id, "cpuset": [0], "memory": 1});
    let with = |key: &str, value| {
        let mut data = cell(0);
        data[key] = value;
        column(vec![data])
    };
    let no_size = primitive("NUMAPagesTopology", "1.1", json!({"size_kb": 0, "total": 1}));
    for (text, cause) in [
        (column(vec![cell(0)])[..90].to_owned(), "EOF while parsing"),
        (column(vec![cell(0), cell(0)]), "two cells have the id 0"),
        (column((0..65).map(cell).collect()), "it has 65 cells, and at most 64 are supported"),
        (with("cpuset", json!([70000])), "CPU number 70000 is not from 0 to 16383"),
        (with("siblings", json!([[0, 1], [1, 2]])), "cell 0 lists CPU 1 on two cores"),
        (with("mempages", json!([no_size])), "cell 0 has a zero or repeated page size, 0 kB"),
    ] {
        let message = host_numa(&text).unwrap_err().to_string();
        assert!(message.starts_with(&format!("the numa_topology column cannot be read: {cause}")), "{message}");
    }
}

#[test]
fn an_old_guest_cell_keeps_its_pinned_cpus_in_cpuset() {
    let old = json!({
        "id": -1, "cpuset": [0], "memory": 512, "pagesize": -2, "cpu_policy": "dedicated", "cpu_pinning_raw": {"0": 9},
    });
    let cell = GuestCell {
        dedicated_cpus: CpuSet::from_iter([0]),
        memory_mb: 512,
        page_size: Some(PageSize::Large),
        cpu_policy: Some(CpuPolicy::Dedicated),
        pinning: BTreeMap::from([(0, 9)]),
        ..GuestCell::default()
    };
    assert_eq!(guest(vec![old]).unwrap().unwrap().cells, [cell]);
}

#[test]
fn a_guest_topology_that_cannot_be_read_is_refused() {
    let cell = |pagesize| json!({"id": 0, "cpuset": [0], "memory": 512, "pagesize": pagesize});
    assert_eq!(guest(vec![]), Ok(None));
    assert_eq!(guest(vec![cell(-4)]), Err("-4 is not a page size".into()));
    assert_eq!(guest(vec![cell(4); 65]), Err("a guest may have up to 64 NUMA cells, not 65".into()));
}
