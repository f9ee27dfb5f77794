//! Finds, in Placement's tables, the trees that could have a candidate. It errs only towards naming too many.

use mysql_common::Value;
use uuid::Uuid;

use super::mirror::Mirror;
use crate::database::{DbError, Query};
use crate::model::{MISC_SHARES_VIA_AGGREGATE, Need};
use crate::scheduler::PossibleTrees;

/// Worked out by the server, as in Placement's own search, so that both round a ratio alike.
const CAPACITY: &str = "(x.total - x.reserved) * x.allocation_ratio";
const USED: &str = "SELECT COALESCE(SUM(a.used), 0) FROM allocations a \
                    WHERE a.resource_provider_id = x.resource_provider_id \
                    AND a.resource_class_id = x.resource_class_id";

/// A need in SQL. It is met by a provider's row `x` in `table`, whose column `id` refers to the row `n` in `names`.
struct Condition {
    table: &'static str,
    id: &'static str,
    names: &'static str,
    test: String,
    values: Vec<Value>,
}

impl Condition {
    /// `None` for a name that is not ASCII, since comparing it with a Latin-1 column can be an error.
    fn of(need: &Need) -> Option<Self> {
        Some(match need {
            Need::Room { class: name, .. } | Need::Trait(name) if !name.is_ascii() => return None,
            Need::Room { class, amount } => Self {
                table: "inventories",
                id: "resource_class_id",
                names: "resource_classes",
                // The usage is summed only for providers that would be large enough if they were empty.
                test: format!("n.name = ? AND x.max_unit >= ? AND {CAPACITY} >= ? AND {CAPACITY} >= ? + ({USED})"),
                values: vec![(&**class).into(), amount.into(), amount.into(), amount.into()],
            },
            Need::Trait(name) => Self::with_trait(name),
            Need::MemberOf(any) => Self {
                table: "resource_provider_aggregates",
                id: "aggregate_id",
                names: "placement_aggregates",
                test: "FIND_IN_SET(n.uuid, ?)".into(),
                values: vec![any.iter().map(Uuid::to_string).collect::<Vec<_>>().join(",").into()],
            },
        })
    }

    fn with_trait(name: &str) -> Self {
        let (test, values) = ("n.name = ?".into(), vec![name.into()]);
        Self { table: "resource_provider_traits", id: "trait_id", names: "traits", test, values }
    }

    /// What follows FROM to give the roots `r` of the trees that meet it.
    fn roots(&self) -> String {
        let Self { table, id, names, test, .. } = self;
        format!(
            "{names} n STRAIGHT_JOIN {table} x ON x.{id} = n.id \
             STRAIGHT_JOIN resource_providers p ON p.id = x.resource_provider_id \
             STRAIGHT_JOIN resource_providers r ON r.id = p.root_provider_id WHERE {test}"
        )
    }

    /// Whether the tree of `r` meets it. The optimiser would turn an EXISTS into a join, and might begin with that.
    fn is_met(&self) -> String {
        let Self { table, id, names, test, .. } = self;
        format!(
            "((SELECT 1 FROM resource_providers p STRAIGHT_JOIN {table} x ON x.resource_provider_id = p.id \
             JOIN {names} n ON n.id = x.{id} WHERE p.root_provider_id = r.id AND {test} LIMIT 1) IS NOT NULL)"
        )
    }
}

fn values<'a>(conditions: impl IntoIterator<Item = &'a Condition>) -> Vec<Value> {
    conditions.into_iter().flat_map(|condition| condition.values.clone()).collect()
}

impl Mirror {
    /// See [`Source::trees_that_meet`](crate::scheduler::Source::trees_that_meet).
    pub async fn trees_that_meet(&self, needs: &[Need], most: usize) -> Result<Option<PossibleTrees>, DbError> {
        let conditions: Vec<_> = needs.iter().filter_map(Condition::of).collect();

        // What a sharing provider's tree meets rules out no other tree.
        let shares = Condition::with_trait(MISC_SHARES_VIA_AGGREGATE);
        let digits: String = conditions.iter().map(|condition| format!(", {}", condition.is_met())).collect();
        let text = format!("SELECT r.uuid, CONCAT(''{digits}) AS met FROM {}", shares.roots());
        let query = Query::new(text, values(conditions.iter().chain([&shares])));
        let read = self.database.read(query, |row| Ok((row.uuid("uuid")?, row.text_or_empty("met")?.into_owned())));
        let sharing = read.await?;
        let is_shared = |position: usize| sharing.iter().any(|(_, met)| met.as_bytes().get(position) != Some(&b'0'));
        let unshared: Vec<_> = conditions.iter().enumerate().filter(|(at, _)| !is_shared(*at)).map(|it| it.1).collect();

        let Some((scarcest, others)) = unshared.split_first() else { return Ok(None) };
        let others: String = others.iter().map(|condition| format!(" AND {}", condition.is_met())).collect();
        let text = format!("SELECT DISTINCT r.uuid FROM {}{others} LIMIT {}", scarcest.roots(), most + 1);
        let roots = self.database.read(Query::new(text, values(unshared)), |row| row.uuid("uuid")).await?;
        Ok((roots.len() <= most).then(|| PossibleTrees {
            roots: roots.into_iter().flatten().collect(),
            sharing: sharing.into_iter().filter_map(|(root, _)| root).collect(),
        }))
    }
}
