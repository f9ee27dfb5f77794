//! An expression as a filter, and as a weigher.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Expression;
use super::bind::Binder;
use super::code::{Code, Outcome};
use super::mistake::Position;
use super::scope::Scope;
use super::term::Reads;
use super::value::{Failure, Problem};
use crate::engine::RuleContext;
use crate::engine::filters::{Filter, FilterFlags, FilterRule, Preparation, Rerun, ready};
use crate::engine::weighers::{Measured, Origin, Weigher, Weighing};
use crate::fleet::NodeIndex;
use crate::model::{Cause, Fault, Mappings, Name, Reason};

#[derive(Debug)]
pub struct FilterSettings {
    /// What is said of a host for which the expression is false.
    pub reason: Name,
    pub only_audits: bool,
    pub on_rebuild: bool,
}

/// Takes an [`Expression::condition`].
pub fn filter(name: &str, expression: Expression, settings: FilterSettings) -> Arc<dyn FilterRule> {
    Arc::new(ExpressionFilter { name: name.into(), expression, settings })
}

/// Takes an [`Expression::figure`].
pub fn weigher(name: &str, expression: Expression, multiplier: f64) -> Arc<dyn Weigher> {
    Arc::new(ExpressionWeigher { name: name.into(), expression, multiplier })
}

#[derive(Debug)]
struct ExpressionFilter {
    name: Name,
    expression: Expression,
    settings: FilterSettings,
}

impl FilterRule for ExpressionFilter {
    fn name(&self) -> &Name {
        &self.name
    }

    fn flags(&self) -> FilterFlags {
        let rerun = match self.expression.root.reads {
            reads if reads.any(Reads::MEMBERS) => Rerun::OnAllHosts,
            reads if reads.any(Reads::USAGE) => Rerun::OnChosenHost,
            _ => Rerun::Never,
        };
        FilterFlags { rerun, on_rebuild: self.settings.on_rebuild, essential: false }
    }

    fn only_audits(&self) -> bool {
        self.settings.only_audits
    }

    fn may_read_hint(&self, hint: &str) -> bool {
        self.expression.mentions_hint(hint)
    }

    fn how_to_disable(&self) -> String {
        format!("remove the section [novasched_filter_{}]", self.name)
    }

    fn prepare<'a>(&'a self, context: RuleContext<'a>) -> Preparation<'a> {
        match Condition::new(&self.expression, Scope::new(context, false)) {
            Condition { code: Code::Fixed(Ok(true)), .. } => Ok(None),
            now => ready(PreparedFilter { rule: self, now, emptied: OnceCell::new() }),
        }
    }
}

struct Condition<'a> {
    scope: Rc<Scope<'a>>,
    code: Code<'a, bool>,
}

impl<'a> Condition<'a> {
    fn new(expression: &'a Expression, scope: Scope<'a>) -> Self {
        let binder = Binder { scope: Rc::new(scope) };
        Self { code: binder.truth(&expression.root), scope: binder.scope }
    }

    #[inline]
    fn judge(&self, id: NodeIndex) -> Outcome<bool> {
        self.scope.afresh(|| self.code.run(id))
    }
}

struct PreparedFilter<'a> {
    rule: &'a ExpressionFilter,
    now: Condition<'a>,
    /// The same rule on a fleet without instances. Only reasons need it.
    emptied: OnceCell<Condition<'a>>,
}

impl Filter for PreparedFilter<'_> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.now.judge(id) == Ok(true))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let (expression, mut verdict) = (&self.rule.expression, self.now.judge(id));
        let cause = Cause::Custom(match verdict {
            Ok(_) => self.rule.settings.reason.clone(),
            Err(Failure { problem, at }) => {
                format!("the rule failed: {problem} ({})", Position::of(&expression.source, at as usize)).into()
            }
        });
        if expression.root.reads.any(Reads::USAGE | Reads::MEMBERS) {
            let bind = || Condition::new(expression, Scope::new(self.now.scope.context, true));
            verdict = self.emptied.get_or_init(bind).judge(id);
        }
        match verdict.map_err(|failure| failure.problem) {
            Ok(true) | Err(Problem::NoProvider | Problem::Unforeseeable) => Reason::for_now(cause),
            Ok(false) | Err(_) => Reason::never(cause),
        }
    }

    fn is_a_scope(&self) -> bool {
        self.rule.expression.root.reads == Reads::AGGREGATES && !self.rule.settings.only_audits
    }
}

#[derive(Debug)]
struct ExpressionWeigher {
    name: Name,
    expression: Expression,
    multiplier: f64,
}

impl Weigher for ExpressionWeigher {
    fn name(&self) -> &Name {
        &self.name
    }

    fn multiplier(&self) -> f64 {
        self.multiplier
    }

    fn may_read_hint(&self, hint: &str) -> bool {
        self.expression.mentions_hint(hint)
    }

    /// A host on which it fails gets 0. A preference must not fail a request that has hosts.
    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured {
        let binder = Binder { scope: Rc::new(Scope::new(weighing.context, false)) };
        let Code::ByHost(figure) = binder.number(&self.expression.root) else { return Ok(None) };
        Ok(weighing.each(figures, Origin::Lowest, |id| binder.scope.afresh(|| figure(id)).unwrap_or(0.0)))
    }
}
