//! Names what rules a tree out.

use super::board::{Bar, Board, ROOT, Usage};
use super::plan::{Part, Plan, has_trait};
use super::walk::Outcome;
use crate::fleet::{Providers, Stock, TreeId};
use crate::model::{Inventory, Name, Reason};

/// A compute sets this on its provider while its service is disabled.
const DISABLED_TRAIT: &str = "COMPUTE_STATUS_DISABLED";

/// The tree must exist.
pub fn why_not(providers: &Providers, plan: &Plan, tree: TreeId) -> Reason {
    let mut board = Board::new(providers, plan, Usage::Empty);
    board.lay_out(tree);
    let root = board.members[ROOT].provider;
    let (disabled, forbidden): (Vec<_>, Vec<_>) =
        plan.demand.root_forbidden.iter().filter(|it| has_trait(root, it)).partition(|it| &***it == DISABLED_TRAIT);
    let elsewhere = plan.unsuffixed().is_some_and(|part| part.in_tree.is_some_and(|wanted| wanted != tree));
    let bar = (elsewhere.then_some(Bar::OtherTree))
        .or_else(|| plan.demand.root_required.iter().find(|name| !has_trait(root, name)).map(Bar::Lacks))
        .or_else(|| forbidden.first().map(|name| Bar::Has(name)));
    if let Some(bar) = bar {
        return barred(bar);
    }
    if let Some(reason) = diagnose(&mut board) {
        return reason;
    }
    if !disabled.is_empty() {
        return barred(Bar::Has(disabled[0]));
    }
    board.usage = Usage::Real;
    board.lay_out(tree);
    // A tree with candidates is asked about when all of them were turned down.
    diagnose(&mut board)
        .map_or_else(|| Reason::for_now("no allocation candidate suits"), |it| Reason { permanent: false, ..it })
}

/// `None` if the board has a candidate, the traits of its root aside.
fn diagnose(board: &mut Board) -> Option<Reason> {
    let outcome = board.walk(&mut |_, _| true);
    if outcome == Outcome::Found {
        return None;
    }
    let (board, plan) = (&*board, board.plan);
    let mut unserved = (0..plan.parts.len()).filter(|&part| board.options(part).is_empty()).peekable();
    let reason = if unserved.peek().is_some() {
        // What is missing outright says more than what is only short.
        unserved.map(|part| no_option(board, &plan.parts[part])).min_by_key(|it| it.shortfall.is_some())
    } else {
        missing_spread_trait(board).or_else(|| too_little_together(board))
    };
    Some(reason.unwrap_or_else(|| match outcome {
        Outcome::GaveUp => Reason::for_now("has too many ways to combine its providers; the search gave up"),
        _ => no_combination(board),
    }))
}

fn barred(bar: Bar) -> Reason {
    match bar {
        Bar::OtherTree => Reason::never("is not the requested host"),
        Bar::Outside([aggregate]) => Reason::never(format!("is not in aggregate {aggregate}")),
        Bar::Outside(any) => {
            let names: Vec<_> = any.iter().map(ToString::to_string).collect();
            Reason::never(format!("is in none of the aggregates {}", names.join(", ")))
        }
        Bar::Inside(aggregate) => Reason::never(format!("is in forbidden aggregate {aggregate}")),
        Bar::Has(name) if &**name == DISABLED_TRAIT => Reason::for_now("is disabled"),
        Bar::Has(name) => Reason::never(format!("has forbidden trait {name}")),
        Bar::Lacks(name) => Reason::never(format!("lacks trait {name}")),
    }
}

fn not_enough(class: &Name, asked: i64, available: i64) -> Reason {
    Reason::never(format!("not enough {class}")).short(asked, available)
}

/// Narrows the members by class, then by traits and aggregates, then by amount, and names what leaves none.
fn no_option<'a>(board: &Board<'a>, part: &Part<'a>) -> Reason {
    let classes = &board.plan.classes;
    let mut members: Vec<usize> = (0..board.members.len()).collect();
    for &(class, amount) in &part.amounts {
        if (0..board.members.len()).all(|member| board.inventory(member, class).is_none()) {
            return Reason::never(format!("has no {}", classes[class])).short(amount, 0);
        }
        members.retain(|&member| board.inventory(member, class).is_some());
    }
    if members.is_empty() {
        let names: Vec<&str> = part.amounts.iter().map(|amount| &**classes[amount.0]).collect();
        return Reason::never(format!("has no one provider of {}", names.join(" and ")));
    }
    let bars: Option<Vec<Bar>> = members.iter().map(|&member| board.bar(member, part)).collect();
    if let Some(nearest) = bars.and_then(|bars| bars.into_iter().min_by_key(|bar| distance(*bar))) {
        // A host may well be in a zone that its shared storage is not in.
        let is_outside = |bar| matches!(bar, Some(Bar::Outside(_)));
        if let (true, [(class, _)]) =
            (is_outside(Some(nearest)) && !is_outside(board.bar(ROOT, part)), &part.amounts[..])
        {
            return Reason::never(format!("its provider of {} {}", classes[*class], barred(nearest).cause));
        }
        return barred(nearest);
    }
    members.retain(|&member| board.bar(member, part).is_none());
    for &(class, amount) in &part.amounts {
        let nearest = members.iter().copied().max_by_key(|&member| board.stock(member, class).largest);
        members.retain(|&member| board.stock(member, class).gives(amount));
        if let (true, Some(nearest)) = (members.is_empty(), nearest) {
            return refused_amount(board, nearest, class, amount);
        }
    }
    Reason::never("has no provider for one of the request groups")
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

fn refused_amount(board: &Board, member: usize, class: usize, amount: i64) -> Reason {
    let (name, stock) = (board.plan.classes[class], board.stock(member, class));
    match board.inventory(member, class) {
        Some(inventory) if board.usage == Usage::Empty && is_held_back_by_max_unit(inventory, amount) => {
            Reason::never(format!("{name} is over max_unit")).short(amount, inventory.max_unit)
        }
        Some(inventory) if amount < inventory.min_unit => Reason::never(format!("{name} is under min_unit")),
        Some(_) if amount <= stock.largest => Reason::never(format!("{name} is not a multiple of step_size")),
        _ => not_enough(name, amount, stock.largest),
    }
}

/// Nova sets `max_unit` to the total, so it is worth naming only where the capacity would have done.
fn is_held_back_by_max_unit(inventory: &Inventory, amount: i64) -> bool {
    let unlimited = Inventory { max_unit: i64::MAX, ..inventory.clone() };
    amount > inventory.max_unit && amount <= Stock::with_usage(&unlimited, 0).largest
}

/// A required trait of the unsuffixed group that none of its options has.
fn missing_spread_trait(board: &Board) -> Option<Reason> {
    let plan = board.plan;
    let bears = |member: usize, name: &Name| has_trait(board.members[member].provider, name);
    let is_missing = |name: &&Name| !board.members_for(|part| !part.is_suffixed()).any(|member| bears(member, name));
    let name = plan.unsuffixed()?.group.required_traits.iter().find(is_missing)?;
    // A provider that has the trait may be out of the running only because it is short.
    let short = plan.parts[..plan.spread].iter().find_map(|part| {
        let (class, amount) = part.amounts[0];
        let is_near = |&member: &usize| {
            bears(member, name) && board.inventory(member, class).is_some() && board.bar(member, part).is_none()
        };
        let nearest = (0..board.members.len()).filter(is_near).max_by_key(|&it| board.stock(it, class).largest)?;
        Some(refused_amount(board, nearest, class, amount))
    });
    Some(short.unwrap_or_else(|| barred(Bar::Lacks(name))))
}

/// Each group fits, but a class runs out over several.
fn too_little_together(board: &Board) -> Option<Reason> {
    let plan = board.plan;
    let pooled = (0..plan.classes.len()).map(|class| (class, plan.total(class), board.pooled_room(class)));
    let like = plan.parts.iter().enumerate().flat_map(|(at, part)| {
        part.amounts.iter().map(move |&(class, amount)| {
            let usable = board.options(at).iter().map(|&member| board.stock(member, class).room / amount * amount);
            (class, amount.saturating_mul(part.count() as i64), usable.fold(0, i64::saturating_add))
        })
    });
    let (class, asked, available) = pooled.chain(like).find(|(_, asked, available)| asked > available)?;
    Some(not_enough(plan.classes[class], asked, available))
}

/// There is enough of everything. Drops the rules that tie groups together, one more each time, until that helps.
fn no_combination(board: &Board) -> Reason {
    let is_solved =
        |plan: &Plan| Board::new(board.providers, plan, board.usage).has_candidate(board.members[ROOT].tree);
    let mut plan = board.plan.clone();
    if board.members_for(|part| !part.amounts.is_empty()).next() != Some(ROOT) {
        return Reason::never("its root provider would give none of the resources");
    }
    plan.parts.iter_mut().for_each(|part| part.subtrees.clear());
    if !plan.demand.same_subtree.is_empty() && is_solved(&plan) {
        return Reason::never("has no subtree that serves the groups of same_subtree");
    }
    if std::mem::take(&mut plan.isolate) && is_solved(&plan) {
        let reason = Reason::never("has too few providers for group_policy=isolate");
        let (asked, available) = (plan.suffixed_groups(), board.members_for(|part| part.is_suffixed()).count());
        return if asked > available { reason.short(asked as i64, available as i64) } else { reason };
    }
    Reason::never("has no combination of providers that serves all the request groups")
}
