//! A whole decision with no I/O, by size of fleet: `cargo bench --features internals`.

use std::io::Write;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use novasched::internals::churn::Churn;
use novasched::internals::engine::Engine;

const REQUESTS: [(&str, &str); 3] = [
    ("plain", r#"{"vcpus": 2, "memory": "2GiB", "disk": "20GiB"}"#),
    (
        "pinned",
        r#"{"vcpus": 2, "memory": "2GiB", "disk": "20GiB",
            "extra_specs": {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"}}"#,
    ),
    ("50 instances", r#"{"vcpus": 2, "memory": "2GiB", "disk": "20GiB", "count": 50}"#),
];

/// Half of the hosts set CPUs aside for pinning.
fn engine(hosts: usize) -> Engine {
    let half = hosts / 2;
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(
        file,
        "hosts:
  - {{name: shared, count: {half}, zone: a, vcpus: 64, memory: 256GiB, disk: 4TiB, numa: {{nodes: 2}}}}
  - {{name: mixed, count: {half}, zone: b, vcpus: 96, memory: 384GiB, disk: 4TiB,
      numa: {{nodes: 2, threads_per_core: 2, dedicated_cpus: 48}}}}
"
    )
    .unwrap();
    Engine::load(file.path())
}

fn decisions(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decide");
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    for hosts in [1_000, 10_000, 100_000] {
        let mut engine = engine(hosts);
        for (name, order) in REQUESTS {
            let request = engine.prepare(order);
            group.bench_function(BenchmarkId::new(name, hosts), |bencher| bencher.iter(|| engine.decide(&request)));
        }
    }
    group.finish();
}

/// The packing strategy may take five times as long as Nova's ranking.
fn strategies(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("100 flavors");
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    group.warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(4));
    for (name, packs) in [("nova", false), ("pack", true)] {
        let mut churn = Churn::new(10_000, 100, packs);
        group.bench_function(BenchmarkId::new(name, 10_000), |bencher| bencher.iter(|| churn.step()));
    }
    group.finish();
}

criterion_group!(benches, decisions, strategies);
criterion_main!(benches);
