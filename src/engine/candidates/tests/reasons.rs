use super::*;

fn spread(demand: &mut Demand) -> &mut RequestGroup {
    &mut demand.groups[""]
}

fn vcpus(demand: &mut Demand, amount: i64) {
    spread(demand).resources.insert("VCPU".into(), amount);
}

fn disable(tree: &mut [Provider], demand: &mut Demand) {
    tree[0].traits = vec!["COMPUTE_STATUS_DISABLED".into()];
    demand.root_forbidden = tree[0].traits.iter().cloned().collect();
}

/// Why two devices of a host with two are refused after a change.
fn why(change: impl FnOnce(&mut Vec<Provider>, &mut Demand)) -> Reason {
    let (mut tree, mut demand) = (host(2), demand(&[2]));
    change(&mut tree, &mut demand);
    count(tree, &demand).unwrap_err()
}

fn for_now(reason: Reason) -> Reason {
    Reason { permanent: false, ..reason }
}

#[test]
fn full_is_told_from_too_small() {
    assert_eq!(why(|_, demand| vcpus(demand, 9)), not_enough("VCPU", 9, 8));
    assert_eq!(why(|tree, _| tree[0].inventories[0].used = 11), for_now(not_enough("VCPU", 1, 0)));
    assert_eq!(why(|tree, _| tree[1].inventories[0].used = 1), for_now(not_enough("PGPU", 2, 1)));
    assert_eq!(why(|tree, _| tree.truncate(1)), Reason::never("has no PGPU").short(1, 0));
}

#[test]
fn what_can_never_fit_is_named_before_what_passes() {
    assert_eq!(why(|tree, demand| disable(tree, demand)), Reason::for_now("is disabled"));
    let disabled_full_and_small = why(|tree, demand| {
        disable(tree, demand);
        tree[0].inventories[0].used = 8;
        tree.pop();
    });
    assert_eq!(disabled_full_and_small, not_enough("PGPU", 2, 1));
}

#[test]
fn unit_limits_are_named() {
    let three_with = |limit: fn(&mut Inventory)| {
        why(|tree, demand| {
            vcpus(demand, 3);
            limit(&mut tree[0].inventories[0]);
        })
    };
    assert_eq!(three_with(|it| it.max_unit = 2), Reason::never("VCPU is over max_unit").short(3, 2));
    assert_eq!(three_with(|it| it.min_unit = 4), Reason::never("VCPU is under min_unit"));
    assert_eq!(three_with(|it| it.step_size = 2), Reason::never("VCPU is not a multiple of step_size"));
    assert_eq!(three_with(|it| it.step_size = 0), Reason::never("VCPU is not a multiple of step_size"));
}

#[test]
fn traits_and_aggregates_are_named() {
    let lacks = Reason::never("lacks trait X");
    assert_eq!(why(|_, demand| demand.root_required = ["X".into()].into()), lacks);
    assert_eq!(why(|_, demand| spread(demand).required_traits = ["X".into()].into()), lacks);
    assert_eq!(why(|_, demand| demand.groups[1].required_traits = ["X".into()].into()), lacks);
    let forbidden = why(|tree, demand| {
        tree[0].traits = vec!["X".into()];
        spread(demand).forbidden_traits = ["X".into()].into();
    });
    assert_eq!(forbidden, Reason::never("has forbidden trait X"));

    let outside = why(|_, demand| spread(demand).member_of = vec![vec![id(7)]]);
    assert_eq!(outside, Reason::never(format!("is not in aggregate {}", id(7))));
    let inside = why(|tree, demand| {
        tree[0].aggregates = vec![id(7)];
        spread(demand).forbidden_aggregates = [id(7)].into();
    });
    assert_eq!(inside, Reason::never(format!("is in forbidden aggregate {}", id(7))));
}

#[test]
fn a_full_provider_with_the_trait_is_not_a_missing_trait() {
    let reason = why(|tree, demand| {
        tree.push(provider(2, Some(ROOT), &[("DISK_GB", 5)], &["X"]));
        tree.push(provider(3, Some(ROOT), &[("DISK_GB", 5)], &[]));
        tree[3].inventories[0].used = 4;
        *spread(demand) = group(&[("VCPU", 1), ("DISK_GB", 2)], &["X"]);
    });
    assert_eq!(reason, for_now(not_enough("DISK_GB", 2, 1)));
}

#[test]
fn rules_across_groups_are_named() {
    let isolated = why(|tree, demand| {
        tree.pop();
        tree[1].inventories = vec![inventory("PGPU", 2)];
        demand.group_policy = Some(GroupPolicy::Isolate);
    });
    assert_eq!(isolated, Reason::never("has too few providers for group_policy=isolate").short(2, 1));
    let rootless = why(|_, demand| drop(demand.groups.shift_remove("")));
    assert_eq!(rootless, Reason::never("its root provider would give none of the resources"));
}

#[test]
fn other_hosts_and_missing_providers_are_named() {
    let providers = providers(&[host(0), vec![provider(2, None, &[], &[])]]);
    let mut demand = demand(&[]);
    spread(&mut demand).in_tree = Some(id(ROOT));
    let search = Search::new(&providers, &demand);
    assert_eq!(search.why_not(Some(1)), Reason::never("is not the requested host"));
    assert_eq!(search.why_not(None), Reason::never("has no resource provider in Placement"));
    assert_eq!(search.why_not(Some(2)), search.why_not(None));
}

#[test]
fn a_query_that_placement_refuses_says_so() {
    let refused = |fault| Reason::never(format!("Placement refuses a query that {fault}"));
    assert_eq!(why(|_, demand| demand.group_policy = None), refused("has several suffixed groups and no group_policy"));
    assert_eq!(why(|_, demand| vcpus(demand, 0)), refused("asks for 0 of \"VCPU\""));
    assert_eq!(why(|_, demand| demand.groups.clear()), refused("asks for no resources"));
    assert_eq!(why(|_, demand| demand.root_forbidden = ["x".into()].into()), refused("names the trait \"x\""));
}
