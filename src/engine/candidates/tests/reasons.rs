use super::*;
use crate::model::InvalidQuery;

fn unsuffixed(query: &mut CandidateQuery) -> &mut RequestGroup {
    &mut query.groups[""]
}

fn vcpus(query: &mut CandidateQuery, amount: i64) {
    unsuffixed(query).resources.insert("VCPU".into(), amount);
}

fn disable(tree: &mut [Provider], query: &mut CandidateQuery) {
    tree[0].traits = vec!["COMPUTE_STATUS_DISABLED".into()];
    query.root_forbidden = tree[0].traits.iter().cloned().collect();
}

/// Why two devices of a host with two are refused after a change.
fn why(change: impl FnOnce(&mut Vec<Provider>, &mut CandidateQuery)) -> Reason {
    let (mut tree, mut query) = (host(2), query(&[2]));
    change(&mut tree, &mut query);
    count(tree, &query).unwrap_err()
}

fn for_now(reason: Reason) -> Reason {
    Reason { permanent: false, ..reason }
}

#[test]
fn full_is_told_from_too_small() {
    assert_eq!(why(|_, query| vcpus(query, 9)), not_enough("VCPU", 9, 8));
    assert_eq!(why(|tree, _| tree[0].inventories[0].used = 11), for_now(not_enough("VCPU", 1, 0)));
    assert_eq!(why(|tree, _| tree[1].inventories[0].used = 1), for_now(not_enough("PGPU", 2, 1)));
    assert_eq!(why(|tree, _| tree.truncate(1)), Reason::never(Cause::NoInventory("PGPU".into())).short(1, 0));
}

#[test]
fn what_can_never_fit_is_named_before_what_passes() {
    assert_eq!(why(|tree, query| disable(tree, query)), Reason::for_now(Cause::ProviderDisabled));
    let disabled_full_and_small = why(|tree, query| {
        disable(tree, query);
        tree[0].inventories[0].used = 8;
        tree.pop();
    });
    assert_eq!(disabled_full_and_small, not_enough("PGPU", 2, 1));
}

#[test]
fn unit_limits_are_named() {
    let three_with = |limit: fn(&mut Inventory)| {
        why(|tree, query| {
            vcpus(query, 3);
            limit(&mut tree[0].inventories[0]);
        })
    };
    assert_eq!(three_with(|it| it.max_unit = 2), Reason::never(Cause::OverMaxUnit("VCPU".into())).short(3, 2));
    assert_eq!(three_with(|it| it.min_unit = 4), Reason::never(Cause::UnderMinUnit("VCPU".into())));
    assert_eq!(three_with(|it| it.step_size = 2), Reason::never(Cause::OffStepSize("VCPU".into())));
    assert_eq!(three_with(|it| it.step_size = 0), Reason::never(Cause::OffStepSize("VCPU".into())));
}

#[test]
fn traits_and_aggregates_are_named() {
    let lacks = Reason::never(Cause::MissingTrait("X".into()));
    assert_eq!(why(|_, query| query.root_required = ["X".into()].into()), lacks);
    assert_eq!(why(|_, query| unsuffixed(query).required_traits = ["X".into()].into()), lacks);
    assert_eq!(why(|_, query| query.groups[1].required_traits = ["X".into()].into()), lacks);
    let forbidden = why(|tree, query| {
        tree[0].traits = vec!["X".into()];
        unsuffixed(query).forbidden_traits = ["X".into()].into();
    });
    assert_eq!(forbidden, Reason::never(Cause::ForbiddenTrait("X".into())));

    let outside = why(|_, query| unsuffixed(query).member_of = vec![vec![id(7)]]);
    assert_eq!(outside, Reason::never(Cause::NotMemberOf([id(7)][..].into())));
    let inside = why(|tree, query| {
        tree[0].aggregates = vec![id(7)];
        unsuffixed(query).forbidden_aggregates = [id(7)].into();
    });
    assert_eq!(inside, Reason::never(Cause::ForbiddenAggregate(id(7).into())));
}

#[test]
fn a_full_provider_with_the_trait_is_not_a_missing_trait() {
    let reason = why(|tree, query| {
        tree.push(provider(2, Some(ROOT), &[("DISK_GB", 5)], &["X"]));
        tree.push(provider(3, Some(ROOT), &[("DISK_GB", 5)], &[]));
        tree[3].inventories[0].used = 4;
        *unsuffixed(query) = group(&[("VCPU", 1), ("DISK_GB", 2)], &["X"]);
    });
    assert_eq!(reason, for_now(not_enough("DISK_GB", 2, 1)));
}

#[test]
fn rules_across_groups_are_named() {
    let isolated = why(|tree, query| {
        tree.pop();
        tree[1].inventories = vec![inventory("PGPU", 2)];
        query.group_policy = Some(GroupPolicy::Isolate);
    });
    assert_eq!(isolated, Reason::never(Cause::TooFewProvidersToIsolate).short(2, 1));
    let rootless = why(|_, query| drop(query.groups.shift_remove("")));
    assert_eq!(rootless, Reason::never(Cause::RootProviderUnused));
}

#[test]
fn other_hosts_and_missing_providers_are_named() {
    let providers = providers(&[host(0), vec![provider(2, None, &[], &[])]]);
    let mut query = query(&[]);
    unsuffixed(&mut query).in_tree = Some(id(ROOT));
    let search = Search::new(&providers, &query);
    assert_eq!(search.why_not(Some(1)), Reason::never(Cause::NotInTree));
    assert_eq!(search.why_not(None), Reason::never(Cause::NoProvider));
    assert_eq!(search.why_not(Some(2)), search.why_not(None));
}

#[test]
fn a_query_that_placement_refuses_says_so() {
    let refused = |invalid| Reason::never(Cause::InvalidQuery(Box::new(invalid)));
    assert_eq!(why(|_, query| query.group_policy = None), refused(InvalidQuery::NoGroupPolicy));
    assert_eq!(why(|_, query| vcpus(query, 0)), refused(InvalidQuery::Resource { class: "VCPU".into(), amount: 0 }));
    assert_eq!(why(|_, query| query.groups.clear()), refused(InvalidQuery::NoResources));
    assert_eq!(
        why(|_, query| query.root_forbidden = ["x".into()].into()),
        refused(InvalidQuery::TraitName("x".into()))
    );
}
