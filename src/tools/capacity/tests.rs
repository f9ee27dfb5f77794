use fastrand::Rng;

use super::*;
use crate::engine::fixtures::{Cloud, NOW, in_group, request, uuid};
use crate::engine::{Detail, Policy, filters};
use crate::model::{GroupRule, Provider, Tree};
use crate::tools::fixtures::{inventory, sandbox, with_free_memory, with_providers};

fn counted(sandbox: &Sandbox, request: &Request) -> Capacity {
    count(sandbox.clone(), request, &Unmapped::default(), drop).unwrap()
}

#[test]
fn room_is_told_by_zone_with_what_runs_out() {
    let cloud = with_free_memory(&[("a", 5000), ("b", 100), ("c", 65_536)]);
    let mut request = request();
    request.flavor.vcpus = 4;
    let capacity = counted(&sandbox(cloud.aggregate("rack", &[("availability_zone", "east")], &["a", "b"])), &request);
    let limit =
        |class: &str| vec![Limit { step: StepKind::Placement, cause: Cause::NotEnough(class.into()), hosts: 1 }];
    let memory = limit("MEMORY_MB");
    let east = Portion { instances: 2, hosts: 2, hosts_with_room: 1, runs_out: memory.clone(), excluded: memory };
    assert_eq!((&capacity.zones["east"], &capacity.aggregates["rack"]), (&east, &east));
    assert_eq!((capacity.whole.instances, &capacity.zones["nova"].runs_out), (18, &limit("VCPU")));
}

#[test]
fn builds_at_one_time_are_no_limit_but_instances_on_a_host_are() {
    let mut sandbox = sandbox(Cloud::named(&["a"]));
    let options = filters::FilterOptions { max_instances_per_host: 20, ..Default::default() };
    let build = |name| filters::class(name).unwrap().build(options.clone().into());
    sandbox.policy.filters.extend(["IoOpsFilter", "NumInstancesFilter"].map(build));
    let whole = counted(&sandbox, &request()).whole;
    assert_eq!((whole.instances, whole.runs_out[0].step.name()), (20, "NumInstancesFilter"));
}

#[test]
fn a_shared_pool_is_counted_once() {
    let hosts = ["a", "b", "c"];
    let cloud = Cloud::named(&hosts).aggregate("ceph", &[], &hosts);
    let mut cloud = with_providers(cloud.aggregate("rack", &[("availability_zone", "east")], &hosts));
    cloud.0.trees.iter_mut().flat_map(|(_, tree)| tree).for_each(|tree| drop(tree.providers[0].inventories.remove(0)));
    let pool = Provider {
        uuid: uuid("pool"),
        inventories: vec![inventory("DISK_GB", 150, 1.0, 0)],
        traits: vec!["MISC_SHARES_VIA_AGGREGATE".into()],
        aggregates: vec![uuid("ceph")],
        ..Provider::default()
    };
    cloud.0.trees.push((pool.uuid, Some(Tree { providers: vec![pool] })));
    let sandbox = Sandbox::new(cloud.fleet(), &Policy::default(), NOW);
    let whole = counted(&sandbox, &request()).whole;
    assert_eq!((whole.instances, &whole.runs_out[0].cause), (7, &Cause::NotEnough("DISK_GB".into())));
    let in_zone = counted(&sandbox, &Request { availability_zone: Some("east".into()), ..request() }).whole;
    assert_eq!(in_zone.excluded[0].cause.to_string(), "its provider of DISK_GB is not in aggregate rack (zone east)");
}

#[test]
fn the_count_is_that_at_which_one_large_request_runs_out_of_hosts() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let hosts: Vec<_> = ["a", "b", "c", "d"].into_iter().map(|name| (name, rng.i64(0..20_000))).collect();
        let mut sandbox = sandbox(with_free_memory(&hosts));
        let request = match seed % 3 {
            0 => request(),
            1 => in_group(GroupRule::Affinity, &[]),
            _ => in_group(GroupRule::AntiAffinity { max_per_host: 3 }, &[]),
        };
        let instances = counted(&sandbox, &request).whole.instances;
        let many = Request { instance_uuids: Some((0..99).map(|n| uuid(&n.to_string())).collect()), ..request };
        assert_eq!(sandbox.decide(&many, None, Detail::Counts).1.instance_index as u64, instances, "seed {seed}");
    }
}

#[test]
fn hosts_are_filled_in_one_sweep_however_many_instances_they_take() {
    let (sandbox, sweeps) = (sandbox(with_free_memory(&[("a", 60_000), ("b", 5000)])), std::cell::Cell::new(0));
    let mut request = request();
    (request.flavor.vcpus, request.flavor.memory_mb, request.flavor.root_gb) = (1, 1000, 0);
    let capacity = count(sandbox, &request, &Unmapped::default(), |_| sweeps.set(sweeps.get() + 1)).unwrap();
    assert_eq!((capacity.whole.instances, sweeps.get()), (65, 1));
}
