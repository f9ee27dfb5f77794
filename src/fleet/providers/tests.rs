use fastrand::Rng;

use super::*;
use crate::model::{Inventory, ProviderAllocation};

const CLASSES: [&str; 2] = ["DISK_GB", "VCPU"];
const TRAITS: [&str; 2] = ["CUSTOM_X", "MISC_SHARES_VIA_AGGREGATE"];
const AGGREGATE: Uuid = Uuid::max();

fn inventory(class: &str, total: i64, allocation_ratio: f64) -> Inventory {
    let (class, max_unit) = (class.into(), i64::MAX);
    Inventory { class, total, allocation_ratio, min_unit: 1, max_unit, step_size: 1, ..Inventory::default() }
}

fn taking(provider: Uuid, amount: i64) -> Allocation {
    let share = ProviderAllocation { resources: [("VCPU".into(), amount)].into() };
    Allocation { by_provider: [(provider, share)].into(), ..Allocation::default() }
}

#[test]
fn a_group_gets_the_lesser_of_placements_two_capacities() {
    let capacities = |total, ratio| {
        let headroom = Headroom::of(&inventory("VCPU", total, ratio));
        (headroom.largest, headroom.room)
    };
    assert_eq!(capacities(10, 1.5), (15, 15));
    assert_eq!(capacities(10, 0.7), (6, 7));
    // Single precision gives 110.0000024 and 229.999995; double gives 110.00000000000001 and 229.99999999999997.
    assert_eq!(capacities(100, 1.1), (110, 110));
    assert_eq!(capacities(100, 2.3), (229, 229));
    // Single precision gives 1001.00005, but a claim is held to 1000.9999999999999.
    assert_eq!(capacities(1000, 1.001), (1000, 1000));
    assert_eq!(capacities(10, f64::NAN), (0, 0));
    assert_eq!(capacities(10, -1.0), (0, 0));
    assert_eq!(capacities(i64::MAX, 16.0), (i64::MAX, i64::MAX));
}

#[test]
fn a_hold_counts_once_and_not_in_an_earlier_clone() {
    let (root, consumer) = (Uuid::from_u128(1), Uuid::from_u128(2));
    let mut provider = Provider { uuid: root, inventories: vec![inventory("VCPU", 8, 1.0)], ..Provider::default() };
    let room = |providers: &Providers| providers.index().rooms("VCPU")[0].at_root;
    let mut providers = Providers::default();
    providers.put(root, Some(Tree { providers: vec![provider.clone()] }));
    let earlier = providers.clone();

    providers.hold(consumer, &taking(root, 3).into());
    assert_eq!((room(&earlier), room(&providers)), (8, 5));

    (provider.inventories[0].used, provider.consumers) = (3, vec![consumer]);
    assert!(!providers.put(root, Some(Tree { providers: vec![provider] })));
    assert_eq!(room(&providers), 5);
    providers.release([(consumer, &taking(root, 3))]);
    assert_eq!(room(&providers), 5);
}

fn any_tree(rng: &mut Rng, root: u128) -> Tree {
    let numbers = root..root + rng.u128(1..3);
    let any_provider = |number| Provider {
        uuid: Uuid::from_u128(number),
        inventories: CLASSES.iter().flat_map(|it| rng.bool().then(|| inventory(it, rng.i64(1..9), 1.0))).collect(),
        traits: TRAITS.iter().filter(|_| rng.bool()).map(|&name| name.into()).collect(),
        aggregates: rng.bool().then_some(AGGREGATE).into_iter().collect(),
        ..Provider::default()
    };
    Tree { providers: numbers.map(any_provider).collect() }
}

fn assert_indexed(providers: &Providers, id: TreeId) {
    let (index, bit) = (providers.index(), id as usize);
    let tree = providers.tree(id).map_or(&[][..], |tree| &tree.providers);
    assert_eq!((index.present().contains(bit), index.childless().contains(bit)), (!tree.is_empty(), tree.len() == 1));
    let assert_bears = |trees: Option<&TreeSet>, bears: &dyn Fn(&Provider) -> bool| {
        let bits = trees.map_or((false, false), |it| (it.at_root.contains(bit), it.anywhere.contains(bit)));
        assert_eq!(bits, (tree.first().is_some_and(bears), tree.iter().any(bears)));
    };
    for name in TRAITS {
        assert_bears(index.with_trait(name), &|it| it.traits.contains(&name.into()));
    }
    assert_bears(index.in_aggregate(AGGREGATE), &|it| !it.aggregates.is_empty());
    for class in CLASSES {
        let free = |providers: &[Provider]| {
            let inventories = providers.iter().flat_map(|it| &it.inventories).filter(|it| &*it.class == class);
            inventories.map(|it| (it.total - it.used).max(0) as u32).collect::<Vec<_>>().into_iter()
        };
        let expected = TreeHeadroom {
            at_root: free(&tree[..tree.len().min(1)]).sum(),
            at_most: free(tree).fold(0, u32::max),
            in_all: free(tree).sum(),
            singly: free(tree).sum(),
        };
        assert_eq!(index.rooms(class).get(bit).copied().unwrap_or_default(), expected);
    }
    let by_provider = |&at: &usize| tree[at].traits.contains(&TRAITS[1].into()) && !tree[at].aggregates.is_empty();
    let sharers = index.sharers_in(AGGREGATE).iter().filter(|it| it.0 == id).map(|it| it.1);
    assert!(sharers.eq((0..tree.len()).filter(by_provider)));
}

#[test]
fn the_index_follows_every_change_and_keeps_nothing_that_is_gone() {
    let (rng, roots) = (&mut Rng::with_seed(1), [10, 20, 30, 40]);
    let (mut providers, mut held) = (Providers::default(), Vec::new());
    for step in 0..5000 {
        let root = roots[rng.usize(..roots.len())];
        match rng.u8(..6) {
            0 => _ = providers.put(Uuid::from_u128(root), None),
            1 => {
                let (consumer, allocation) = (Uuid::from_u128(step), taking(Uuid::from_u128(root + rng.u128(..2)), 2));
                providers.hold(consumer, &allocation.clone().into());
                held.push((consumer, allocation));
            }
            2 | 3 => held.pop().into_iter().for_each(|(consumer, it)| providers.release([(consumer, &it)])),
            _ => _ = providers.put(Uuid::from_u128(root), Some(any_tree(rng, root))),
        }
        (0..roots.len() as TreeId).for_each(|id| assert_indexed(&providers, id));
    }
    roots.into_iter().for_each(|root| _ = providers.put(Uuid::from_u128(root), None));
    let index = providers.index();
    assert!(index.rooms("VCPU").is_empty() && index.with_trait(TRAITS[0]).is_none());
    assert!(index.in_aggregate(AGGREGATE).is_none() && index.sharing_aggregates().len() == 0);
}
