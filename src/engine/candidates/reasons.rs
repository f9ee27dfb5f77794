//! Why a tree has no candidate. It is tried as if empty first, to tell a permanent cause from a temporary one.

use super::compiled::{CompiledQuery, Part, has_trait};
use super::search::SearchEnd;
use super::tree_context::{Mismatch, ROOT, TreeContext, Usage};
use crate::fleet::{Headroom, Providers, TreeId};
use crate::model::{COMPUTE_STATUS_DISABLED, Cause, Inventory, Name, Reason};

/// The tree must exist.
pub fn why_not(providers: &Providers, compiled: &CompiledQuery, tree: TreeId) -> Reason {
    let mut tree_context = TreeContext::new(providers, compiled, Usage::Empty);
    tree_context.load(tree);
    let root = tree_context.members[ROOT].provider;
    let (disabled, forbidden): (Vec<_>, Vec<_>) = compiled
        .query
        .root_forbidden
        .iter()
        .filter(|it| has_trait(root, it))
        .partition(|it| &***it == COMPUTE_STATUS_DISABLED);
    let elsewhere = compiled.unsuffixed().is_some_and(|part| part.in_tree.is_some_and(|wanted| wanted != tree));
    let mismatch = (elsewhere.then_some(Mismatch::OtherTree))
        .or_else(|| compiled.query.root_required.iter().find(|name| !has_trait(root, name)).map(Mismatch::Lacks))
        .or_else(|| forbidden.first().map(|name| Mismatch::Has(name)));
    if let Some(mismatch) = mismatch {
        return reason_for(mismatch);
    }
    if let Some(reason) = diagnose(&mut tree_context) {
        return reason;
    }
    if !disabled.is_empty() {
        return reason_for(Mismatch::Has(disabled[0]));
    }
    tree_context.usage = Usage::Real;
    tree_context.load(tree);
    // The tree may have candidates after all, if the filters rejected every one of them.
    diagnose(&mut tree_context)
        .map_or_else(|| Reason::for_now(Cause::NoSuitableCandidate), |it| Reason { permanent: false, ..it })
}

/// `None` if the tree has a candidate. The query's `root_required` is not checked here.
fn diagnose(tree_context: &mut TreeContext) -> Option<Reason> {
    let end = tree_context.enumerate(&mut |_, _| true);
    if end == SearchEnd::Found {
        return None;
    }
    let (tree_context, compiled) = (&*tree_context, tree_context.compiled);
    let mut unserved = (0..compiled.parts.len()).filter(|&part| tree_context.options(part).is_empty()).peekable();
    let reason = if unserved.peek().is_some() {
        // A cause without amounts, such as a missing trait, tells the operator more than a shortfall.
        unserved.map(|part| no_option(tree_context, &compiled.parts[part])).min_by_key(|it| it.shortfall.is_some())
    } else {
        missing_unsuffixed_trait(tree_context).or_else(|| too_little_together(tree_context))
    };
    Some(reason.unwrap_or_else(|| match end {
        SearchEnd::GaveUp => Reason::for_now(Cause::SearchGaveUp),
        _ => no_combination(tree_context),
    }))
}

fn reason_for(mismatch: Mismatch) -> Reason {
    match mismatch {
        Mismatch::OtherTree => Reason::never(Cause::NotInTree),
        Mismatch::Outside(any) => Reason::never(Cause::NotMemberOf(any.into())),
        Mismatch::Inside(aggregate) => Reason::never(Cause::ForbiddenAggregate(aggregate.into())),
        Mismatch::Has(name) if &**name == COMPUTE_STATUS_DISABLED => Reason::for_now(Cause::ProviderDisabled),
        Mismatch::Has(name) => Reason::never(Cause::ForbiddenTrait(name.clone())),
        Mismatch::Lacks(name) => Reason::never(Cause::MissingTrait(name.clone())),
    }
}

fn not_enough(class: &Name, asked: i64, available: i64) -> Reason {
    Reason::never(Cause::NotEnough(class.clone())).short(asked, available)
}

/// Narrows the members by class, then by traits and aggregates, then by amount, and names what leaves none.
fn no_option<'a>(tree_context: &TreeContext<'a>, part: &Part<'a>) -> Reason {
    let classes = &tree_context.compiled.classes;
    let mut members: Vec<usize> = (0..tree_context.members.len()).collect();
    for &(class, amount) in &part.amounts {
        if (0..tree_context.members.len()).all(|member| tree_context.inventory(member, class).is_none()) {
            return Reason::never(Cause::NoInventory(classes[class].clone())).short(amount, 0);
        }
        members.retain(|&member| tree_context.inventory(member, class).is_some());
    }
    if members.is_empty() {
        let names = part.amounts.iter().map(|amount| classes[amount.0].clone()).collect();
        return Reason::never(Cause::NoSingleProvider(names));
    }
    let mismatches: Option<Vec<Mismatch>> = members.iter().map(|&member| tree_context.mismatch(member, part)).collect();
    if let Some(nearest) =
        mismatches.and_then(|mismatches| mismatches.into_iter().min_by_key(|mismatch| distance(*mismatch)))
    {
        // A host may well be in a zone that its shared storage is not in.
        if let (Mismatch::Outside(any), [(class, _)]) = (nearest, &part.amounts[..])
            && !matches!(tree_context.mismatch(ROOT, part), Some(Mismatch::Outside(_)))
        {
            return Reason::never(Cause::ProviderNotMemberOf { class: classes[*class].clone(), member_of: any.into() });
        }
        return reason_for(nearest);
    }
    members.retain(|&member| tree_context.mismatch(member, part).is_none());
    for &(class, amount) in &part.amounts {
        let nearest = members.iter().copied().max_by_key(|&member| tree_context.headroom(member, class).largest);
        members.retain(|&member| tree_context.headroom(member, class).gives(amount));
        if let (true, Some(nearest)) = (members.is_empty(), nearest) {
            return refused_amount(tree_context, nearest, class, amount);
        }
    }
    Reason::never(Cause::GroupWithoutProvider)
}

/// How far a provider is from matching. `TreeContext::mismatch` checks from the last of these to the first, so a
/// provider that lacks a trait has passed all the other checks.
fn distance(mismatch: Mismatch) -> u8 {
    match mismatch {
        Mismatch::Lacks(_) => 0,
        Mismatch::Has(_) => 1,
        Mismatch::Inside(_) => 2,
        Mismatch::Outside(_) => 3,
        Mismatch::OtherTree => 4,
    }
}

fn refused_amount(tree_context: &TreeContext, member: usize, class: usize, amount: i64) -> Reason {
    let (name, headroom) = (tree_context.compiled.classes[class], tree_context.headroom(member, class));
    match tree_context.inventory(member, class) {
        Some(inventory) if tree_context.usage == Usage::Empty && is_held_back_by_max_unit(inventory, amount) => {
            Reason::never(Cause::OverMaxUnit(name.clone())).short(amount, inventory.max_unit)
        }
        Some(inventory) if tree_context.usage == Usage::Real && inventory.is_all_reserved() => {
            Reason::for_now(Cause::AllReserved(name.clone())).short(amount, 0)
        }
        Some(inventory) if amount < inventory.min_unit => Reason::never(Cause::UnderMinUnit(name.clone())),
        Some(_) if amount <= headroom.largest => Reason::never(Cause::OffStepSize(name.clone())),
        _ => not_enough(name, amount, headroom.largest),
    }
}

/// Nova sets `max_unit` to the total, so it is worth naming only where the capacity would have done.
fn is_held_back_by_max_unit(inventory: &Inventory, amount: i64) -> bool {
    let unlimited = Inventory { max_unit: i64::MAX, ..inventory.emptied() };
    amount > inventory.max_unit && amount <= Headroom::of(&unlimited).largest
}

/// A required trait of the unsuffixed group that none of its options has.
fn missing_unsuffixed_trait(tree_context: &TreeContext) -> Option<Reason> {
    let compiled = tree_context.compiled;
    let bears = |member: usize, name: &Name| has_trait(tree_context.members[member].provider, name);
    let is_missing =
        |name: &&Name| !tree_context.members_for(|part| !part.is_suffixed()).any(|member| bears(member, name));
    let name = compiled.unsuffixed()?.group.required_traits.iter().find(is_missing)?;
    // A provider that has the trait may have been left out only because it has too little free.
    let short = compiled.parts[..compiled.unsuffixed_parts].iter().find_map(|part| {
        let (class, amount) = part.amounts[0];
        let is_near = |&member: &usize| {
            bears(member, name)
                && tree_context.inventory(member, class).is_some()
                && tree_context.mismatch(member, part).is_none()
        };
        let nearest = (0..tree_context.members.len())
            .filter(is_near)
            .max_by_key(|&it| tree_context.headroom(it, class).largest)?;
        Some(refused_amount(tree_context, nearest, class, amount))
    });
    Some(short.unwrap_or_else(|| reason_for(Mismatch::Lacks(name))))
}

/// Each group fits, but a class runs out over several.
fn too_little_together(tree_context: &TreeContext) -> Option<Reason> {
    let compiled = tree_context.compiled;
    let pooled =
        (0..compiled.classes.len()).map(|class| (class, compiled.total(class), tree_context.pooled_room(class)));
    let like = compiled.parts.iter().enumerate().flat_map(|(at, part)| {
        part.amounts.iter().map(move |&(class, amount)| {
            let usable = tree_context
                .options(at)
                .iter()
                .map(|&member| tree_context.headroom(member, class).room / amount * amount);
            (class, amount.saturating_mul(part.count() as i64), usable.fold(0, i64::saturating_add))
        })
    });
    let (class, asked, available) = pooled.chain(like).find(|(_, asked, available)| asked > available)?;
    Some(not_enough(compiled.classes[class], asked, available))
}

/// There is enough of everything. Drops the rules that tie groups together, one more each time, until that helps.
fn no_combination(tree_context: &TreeContext) -> Reason {
    let is_solved = |compiled: &CompiledQuery| {
        TreeContext::new(tree_context.providers, compiled, tree_context.usage)
            .has_candidate(tree_context.members[ROOT].tree)
    };
    let mut compiled = tree_context.compiled.clone();
    if tree_context.members_for(|part| !part.amounts.is_empty()).next() != Some(ROOT) {
        return Reason::never(Cause::RootProviderUnused);
    }
    compiled.parts.iter_mut().for_each(|part| part.subtrees.clear());
    if !compiled.query.same_subtree.is_empty() && is_solved(&compiled) {
        return Reason::never(Cause::NoSubtree);
    }
    if std::mem::take(&mut compiled.isolate) && is_solved(&compiled) {
        let reason = Reason::never(Cause::TooFewProvidersToIsolate);
        let (asked, available) =
            (compiled.suffixed_groups(), tree_context.members_for(|part| part.is_suffixed()).count());
        return if asked > available { reason.short(asked as i64, available as i64) } else { reason };
    }
    Reason::never(Cause::NoCombination)
}
