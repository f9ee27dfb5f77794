//! Names what rules a tree out.

use super::plan::{Part, Plan, has_trait};
use super::search::Outcome;
use super::tree_context::{Bar, ROOT, TreeContext, Usage};
use crate::fleet::{Headroom, Providers, TreeId};
use crate::model::{Cause, Inventory, Name, Reason};

/// A compute sets this on its provider while its service is disabled.
const DISABLED_TRAIT: &str = "COMPUTE_STATUS_DISABLED";

/// The tree must exist.
pub fn why_not(providers: &Providers, plan: &Plan, tree: TreeId) -> Reason {
    let mut tree_context = TreeContext::new(providers, plan, Usage::Empty);
    tree_context.lay_out(tree);
    let root = tree_context.members[ROOT].provider;
    let (disabled, forbidden): (Vec<_>, Vec<_>) =
        plan.query.root_forbidden.iter().filter(|it| has_trait(root, it)).partition(|it| &***it == DISABLED_TRAIT);
    let elsewhere = plan.unsuffixed().is_some_and(|part| part.in_tree.is_some_and(|wanted| wanted != tree));
    let bar = (elsewhere.then_some(Bar::OtherTree))
        .or_else(|| plan.query.root_required.iter().find(|name| !has_trait(root, name)).map(Bar::Lacks))
        .or_else(|| forbidden.first().map(|name| Bar::Has(name)));
    if let Some(bar) = bar {
        return barred(bar);
    }
    if let Some(reason) = diagnose(&mut tree_context) {
        return reason;
    }
    if !disabled.is_empty() {
        return barred(Bar::Has(disabled[0]));
    }
    tree_context.usage = Usage::Real;
    tree_context.lay_out(tree);
    // A tree with candidates is asked about when all of them were turned down.
    diagnose(&mut tree_context)
        .map_or_else(|| Reason::for_now(Cause::NoSuitableCandidate), |it| Reason { permanent: false, ..it })
}

/// `None` if the board has a candidate, the traits of its root aside.
fn diagnose(tree_context: &mut TreeContext) -> Option<Reason> {
    let outcome = tree_context.walk(&mut |_, _| true);
    if outcome == Outcome::Found {
        return None;
    }
    let (tree_context, plan) = (&*tree_context, tree_context.plan);
    let mut unserved = (0..plan.parts.len()).filter(|&part| tree_context.options(part).is_empty()).peekable();
    let reason = if unserved.peek().is_some() {
        // What is missing outright says more than what is only short.
        unserved.map(|part| no_option(tree_context, &plan.parts[part])).min_by_key(|it| it.shortfall.is_some())
    } else {
        missing_spread_trait(tree_context).or_else(|| too_little_together(tree_context))
    };
    Some(reason.unwrap_or_else(|| match outcome {
        Outcome::GaveUp => Reason::for_now(Cause::SearchGaveUp),
        _ => no_combination(tree_context),
    }))
}

fn barred(bar: Bar) -> Reason {
    match bar {
        Bar::OtherTree => Reason::never(Cause::NotInTree),
        Bar::Outside(any) => Reason::never(Cause::NotMemberOf(any.into())),
        Bar::Inside(aggregate) => Reason::never(Cause::ForbiddenAggregate(aggregate.into())),
        Bar::Has(name) if &**name == DISABLED_TRAIT => Reason::for_now(Cause::ProviderDisabled),
        Bar::Has(name) => Reason::never(Cause::ForbiddenTrait(name.clone())),
        Bar::Lacks(name) => Reason::never(Cause::MissingTrait(name.clone())),
    }
}

fn not_enough(class: &Name, asked: i64, available: i64) -> Reason {
    Reason::never(Cause::NotEnough(class.clone())).short(asked, available)
}

/// Narrows the members by class, then by traits and aggregates, then by amount, and names what leaves none.
fn no_option<'a>(tree_context: &TreeContext<'a>, part: &Part<'a>) -> Reason {
    let classes = &tree_context.plan.classes;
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
    let bars: Option<Vec<Bar>> = members.iter().map(|&member| tree_context.bar(member, part)).collect();
    if let Some(nearest) = bars.and_then(|bars| bars.into_iter().min_by_key(|bar| distance(*bar))) {
        // A host may well be in a zone that its shared storage is not in.
        if let (Bar::Outside(any), [(class, _)]) = (nearest, &part.amounts[..])
            && !matches!(tree_context.bar(ROOT, part), Some(Bar::Outside(_)))
        {
            return Reason::never(Cause::ProviderNotMemberOf { class: classes[*class].clone(), member_of: any.into() });
        }
        return barred(nearest);
    }
    members.retain(|&member| tree_context.bar(member, part).is_none());
    for &(class, amount) in &part.amounts {
        let nearest = members.iter().copied().max_by_key(|&member| tree_context.headroom(member, class).largest);
        members.retain(|&member| tree_context.headroom(member, class).gives(amount));
        if let (true, Some(nearest)) = (members.is_empty(), nearest) {
            return refused_amount(tree_context, nearest, class, amount);
        }
    }
    Reason::never(Cause::GroupWithoutProvider)
}

/// Bars are looked for in a fixed order, so a provider that meets a later one has passed the earlier ones.
fn distance(bar: Bar) -> u8 {
    match bar {
        Bar::Lacks(_) => 0,
        Bar::Has(_) => 1,
        Bar::Inside(_) => 2,
        Bar::Outside(_) => 3,
        Bar::OtherTree => 4,
    }
}

fn refused_amount(tree_context: &TreeContext, member: usize, class: usize, amount: i64) -> Reason {
    let (name, headroom) = (tree_context.plan.classes[class], tree_context.headroom(member, class));
    match tree_context.inventory(member, class) {
        Some(inventory) if tree_context.usage == Usage::Empty && is_held_back_by_max_unit(inventory, amount) => {
            Reason::never(Cause::OverMaxUnit(name.clone())).short(amount, inventory.max_unit)
        }
        Some(inventory) if amount < inventory.min_unit => Reason::never(Cause::UnderMinUnit(name.clone())),
        Some(_) if amount <= headroom.largest => Reason::never(Cause::OffStepSize(name.clone())),
        _ => not_enough(name, amount, headroom.largest),
    }
}

/// Nova sets `max_unit` to the total, so it is worth naming only where the capacity would have done.
fn is_held_back_by_max_unit(inventory: &Inventory, amount: i64) -> bool {
    let unlimited = Inventory { max_unit: i64::MAX, ..inventory.clone() };
    amount > inventory.max_unit && amount <= Headroom::with_usage(&unlimited, 0).largest
}

/// A required trait of the unsuffixed group that none of its options has.
fn missing_spread_trait(tree_context: &TreeContext) -> Option<Reason> {
    let plan = tree_context.plan;
    let bears = |member: usize, name: &Name| has_trait(tree_context.members[member].provider, name);
    let is_missing =
        |name: &&Name| !tree_context.members_for(|part| !part.is_suffixed()).any(|member| bears(member, name));
    let name = plan.unsuffixed()?.group.required_traits.iter().find(is_missing)?;
    // A provider that has the trait may be out of the running only because it is short.
    let short = plan.parts[..plan.spread].iter().find_map(|part| {
        let (class, amount) = part.amounts[0];
        let is_near = |&member: &usize| {
            bears(member, name)
                && tree_context.inventory(member, class).is_some()
                && tree_context.bar(member, part).is_none()
        };
        let nearest = (0..tree_context.members.len())
            .filter(is_near)
            .max_by_key(|&it| tree_context.headroom(it, class).largest)?;
        Some(refused_amount(tree_context, nearest, class, amount))
    });
    Some(short.unwrap_or_else(|| barred(Bar::Lacks(name))))
}

/// Each group fits, but a class runs out over several.
fn too_little_together(tree_context: &TreeContext) -> Option<Reason> {
    let plan = tree_context.plan;
    let pooled = (0..plan.classes.len()).map(|class| (class, plan.total(class), tree_context.pooled_room(class)));
    let like = plan.parts.iter().enumerate().flat_map(|(at, part)| {
        part.amounts.iter().map(move |&(class, amount)| {
            let usable = tree_context
                .options(at)
                .iter()
                .map(|&member| tree_context.headroom(member, class).room / amount * amount);
            (class, amount.saturating_mul(part.count() as i64), usable.fold(0, i64::saturating_add))
        })
    });
    let (class, asked, available) = pooled.chain(like).find(|(_, asked, available)| asked > available)?;
    Some(not_enough(plan.classes[class], asked, available))
}

/// There is enough of everything. Drops the rules that tie groups together, one more each time, until that helps.
fn no_combination(tree_context: &TreeContext) -> Reason {
    let is_solved = |plan: &Plan| {
        TreeContext::new(tree_context.providers, plan, tree_context.usage)
            .has_candidate(tree_context.members[ROOT].tree)
    };
    let mut plan = tree_context.plan.clone();
    if tree_context.members_for(|part| !part.amounts.is_empty()).next() != Some(ROOT) {
        return Reason::never(Cause::RootProviderUnused);
    }
    plan.parts.iter_mut().for_each(|part| part.subtrees.clear());
    if !plan.query.same_subtree.is_empty() && is_solved(&plan) {
        return Reason::never(Cause::NoSubtree);
    }
    if std::mem::take(&mut plan.isolate) && is_solved(&plan) {
        let reason = Reason::never(Cause::TooFewProvidersToIsolate);
        let (asked, available) = (plan.suffixed_groups(), tree_context.members_for(|part| part.is_suffixed()).count());
        return if asked > available { reason.short(asked as i64, available as i64) } else { reason };
    }
    Reason::never(Cause::NoCombination)
}
