use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::Allocation;

fn by_provider(amounts: impl IntoIterator<Item = (u128, i64)>) -> ProviderAllocations {
    let vcpus = |amount| ProviderAllocation { resources: [("VCPU".into(), amount)].into() };
    amounts.into_iter().map(|(provider, amount)| (Uuid::from_u128(provider), vcpus(amount))).collect()
}

/// The entry and generation for a claim of 2 on provider 2, after a conflict has shown what the consumer holds.
fn rebased(held: ProviderAllocations, in_doubt: bool, earlier: Option<Written>) -> (Written, Option<i64>) {
    let claims = [Claim {
        allocation: Allocation { by_provider: by_provider([(2, 2)]), ..Default::default() }.into(),
        ..Claim::default()
    }];
    let mut attempt = Attempt {
        claims: &claims,
        sources: None,
        receipt: Receipt { entries: vec![Written::default()], ..Receipt::default() },
        generations: vec![None],
        doubt: in_doubt.then(|| HttpErrorKind::Lost.because("cut")),
        has_made_consumers: false,
    };
    let generation = (!held.is_empty()).then_some(5);
    attempt.rebase(vec![discount(Holding { by_provider: held, generation, ..Holding::default() }, earlier)]);
    (attempt.receipt.entries.remove(0), attempt.generations[0])
}

#[test]
fn an_evacuating_instance_keeps_its_source() {
    let (entry, generation) = rebased(by_provider([(1, 1)]), false, None);
    assert_eq!(
        (entry.before, entry.after, generation),
        (by_provider([(1, 1)]), by_provider([(1, 1), (2, 2)]), Some(5))
    );
}

#[test]
fn a_late_write_of_our_own_is_not_taken_for_a_source() {
    let earlier = Written { after: by_provider([(1, 1)]), generation: Some(5), ..Written::default() };
    let (entry, _) = rebased(by_provider([(1, 1)]), false, Some(earlier.clone()));
    assert_eq!((entry.before, entry.after), (ProviderAllocations::new(), by_provider([(2, 2)])));
    assert_eq!(rebased(by_provider([(3, 1)]), false, Some(earlier.clone())).0.before, by_provider([(3, 1)]));
    let overwritten = Written { generation: Some(4), ..earlier };
    assert_eq!(rebased(by_provider([(1, 1)]), false, Some(overwritten)).0.before, by_provider([(1, 1)]));
}

#[test]
fn an_empty_consumer_is_taken_over_unless_our_own_write_may_have_made_it() {
    assert_eq!(rebased(ProviderAllocations::new(), false, None).1, Some(EMPTY_CONSUMER));
    assert_eq!(rebased(ProviderAllocations::new(), true, None).1, None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn merging_keeps_the_source_whole_adds_what_it_lacked_and_never_sums(
        source in proptest::collection::btree_map(0..6u128, 1..9i64, 0..4),
        destination in proptest::collection::btree_map(0..6u128, 1..9i64, 1..4),
    ) {
        let (source, destination) = (by_provider(source), by_provider(destination));
        let merged = merge(&source, &destination);
        for provider in (0..6).map(Uuid::from_u128) {
            prop_assert_eq!(merged.get(&provider), source.get(&provider).or(destination.get(&provider)));
        }
        prop_assert_eq!(&merge(&merged, &destination), &merged);
    }
}
