//! Which of the fleet's trees are out of date, by each kind of sign. No I/O.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use crate::fleet::Fleet;
use crate::model::{Provider, Resources, Tree};
use crate::scheduler::{Depth, TreeQuery};

/// Nova deletes an allocation a moment before or after it saves the rows that tell of it, so one read may be too early.
const READS_OF_A_SUSPECT: u8 = 2;

pub fn unlisted(fleet: &Fleet, listed: &[Tree]) -> Vec<Uuid> {
    let roots: HashSet<Uuid> = listed.iter().map(Tree::root).collect();
    fleet.providers().reported().map(|tree| tree.root()).filter(|root| !roots.contains(root)).collect()
}

/// The listed trees that are new, have another shape, or have a provider with another generation.
pub fn moved(fleet: &Fleet, listed: Vec<Tree>) -> Vec<TreeQuery> {
    let query = |listed: Tree| {
        let pairs = |known: &Arc<Tree>, alike: fn(&Provider, &Provider) -> bool| {
            known.providers.len() == listed.providers.len()
                && known.providers.iter().zip(&listed.providers).all(|(known, listed)| alike(known, listed))
        };
        match fleet.providers().reported_with(listed.root()) {
            Some(known) if pairs(known, |a, b| (a.uuid, a.parent, &a.name) == (b.uuid, b.parent, &b.name)) => {
                let has_moved = !pairs(known, |a, b| a.generation == b.generation);
                has_moved.then(|| TreeQuery { known: known.clone(), depth: Depth::Usage })
            }
            _ => Some(TreeQuery::whole(listed)),
        }
    };
    listed.into_iter().filter_map(query).collect()
}

/// The trees in which a provider has more or less free than `free` says.
pub fn with_other_room(fleet: &Fleet, free: &HashMap<Uuid, Resources>) -> Vec<TreeQuery> {
    let differs = |provider: &Provider| {
        let known = provider.inventories.iter().map(|it| (&it.class, it.capacity().saturating_sub(it.used)));
        free.get(&provider.uuid).is_some_and(|free| !known.eq(free.iter().map(|(class, free)| (class, *free))))
    };
    let differing = fleet.providers().reported().filter(|tree| tree.providers.iter().any(differs));
    differing.map(|tree| TreeQuery { known: tree.clone(), depth: Depth::Everything }).collect()
}

/// The tree whose root's UUID comes next, or else the first.
pub fn next_after(fleet: &Fleet, last: Uuid) -> Option<TreeQuery> {
    let next = fleet.providers().reported().min_by_key(|tree| (tree.root() <= last, tree.root()))?;
    Some(TreeQuery { known: next.clone(), depth: Depth::Everything })
}

/// What Nova's rows say of a node whose tree has consumers that are not its instances. Those are guests that have just
/// been deleted, migrations and leaks.
#[derive(PartialEq)]
pub struct Signs {
    strangers: Vec<Uuid>,
    /// This falls when a migration away from the node is confirmed.
    usage: (i64, i64),
}

pub fn with_strangers(fleet: &Fleet) -> Vec<(Arc<Tree>, Signs)> {
    let suspects = fleet.hosts().iter().filter_map(|host| {
        let tree = fleet.providers().reported_with(host.node.uuid)?;
        let strangers: Vec<_> =
            tree.providers[0].consumers.iter().copied().filter(|it| host.is_stranger(*it)).collect();
        let usage = (host.node.vcpus_used, host.node.free_ram_mb);
        (!strangers.is_empty()).then(|| (tree.clone(), Signs { strangers, usage }))
    });
    suspects.collect()
}

/// By root, the latest signs and how often the tree has been read since they showed.
#[derive(Default)]
pub struct Suspects(HashMap<Uuid, (Signs, u8)>);

impl Suspects {
    /// For trees that have just been read.
    pub fn already_read(found: Vec<(Arc<Tree>, Signs)>) -> Self {
        Self(found.into_iter().map(|(tree, signs)| (tree.root(), (signs, READS_OF_A_SUSPECT))).collect())
    }

    /// The trees to read now. A leak that just stays costs no more reads.
    pub fn due(&mut self, found: Vec<(Arc<Tree>, Signs)>) -> Vec<TreeQuery> {
        let (mut before, mut due) = (std::mem::take(&mut self.0), Vec::new());
        for (known, signs) in found {
            let reads = before.remove(&known.root()).filter(|(seen, _)| *seen == signs).map_or(0, |(_, reads)| reads);
            self.0.insert(known.root(), (signs, reads.saturating_add(1)));
            due.extend((reads < READS_OF_A_SUSPECT).then_some(TreeQuery { known, depth: Depth::Usage }));
        }
        due
    }
}
