mod against_cel;
mod language;
mod rules;

use std::rc::Rc;

use super::bind::Binder;
use super::scope::Scope;
use super::value::Problem;
use super::variables::VARIABLES;
use super::*;
use crate::engine::GroupView;
use crate::engine::fixtures::*;
use crate::fleet::Fleet;
use crate::model::{Inventory, Node, Provider, Request, Tree};

/// Hosts `a` and `b` are in zone `east` and rack `1`, and `c` is in no aggregate and has no provider.
fn fleet() -> Fleet {
    let labels = |row: &str| std::sync::Arc::new([("row".into(), row.into())].into());
    let a = Node { free_ram_mb: 16_384, num_instances: 3, labels: labels("x"), ..node("a") };
    let b = Node { metrics: vec![("cpu.percent".into(), 80)], ..node("b") };
    let mut cloud = Cloud::of([a, b, Node { labels: labels("x"), ..node("c") }])
        .aggregate("east", &[("availability_zone", "east"), ("projects", "p, q")], &["a", "b"])
        .aggregate("rack", &[("rack", "1"), ("projects", "r")], &["a", "b"])
        .instances("a", &["new"]);
    let provider = |name: &str, parent: Option<&str>, with: &str, used| Provider {
        uuid: uuid(name),
        parent: parent.map(uuid),
        traits: vec![with.into()],
        inventories: vec![Inventory {
            class: "VGPU".into(),
            total: 5,
            reserved: 1,
            allocation_ratio: 2.0,
            used,
            ..Inventory::default()
        }],
        ..Provider::default()
    };
    let a = vec![provider("a", None, "AVX", 1), provider("card", Some("a"), "GPU", 2)];
    for providers in [a, vec![provider("b", None, "SSD", 0)]] {
        cloud.0.trees.push((providers[0].uuid, Some(Tree { providers })));
    }
    cloud.fleet()
}

/// On a thread with the stack that the parser asks for.
fn roomily<T: Send>(run: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

#[track_caller]
fn condition(source: &str) -> Expression {
    roomily(|| Expression::condition(source)).unwrap_or_else(|mistake| panic!("{source}: {mistake}"))
}

/// What the expression says of each host.
fn verdicts(
    expression: &Expression,
    fleet: &Fleet,
    request: &Request,
    group: &GroupView,
) -> Vec<Result<bool, Problem>> {
    let binder = Binder { scope: Rc::new(Scope::new(context(fleet, request, group), false)) };
    let code = binder.truth(&expression.root);
    all_ids(fleet).into_iter().map(|id| binder.scope.afresh(|| code.run(id)).map_err(|it| it.problem)).collect()
}

#[test]
fn the_manual_lists_every_variable_with_its_type_and_every_function() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/expressions.md")).unwrap();
    let (_, table) = manual.split_once("## Variables").unwrap();
    let (table, language) = table.split_once("## The language").unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    let listed: Vec<_> = rows.map(|(name, rest)| (name, rest.split(' ').next().unwrap().to_owned())).collect();
    assert_eq!(listed, VARIABLES.iter().map(|it| (it.name, it.kind.to_string())).collect::<Vec<_>>());
    for function in functions::FUNCTIONS.iter().filter(|function| function.name != "+") {
        assert!(language.contains(&format!("{}(", function.name)), "{}", function.name);
    }
}

#[test]
fn every_variable_gives_its_type_and_a_column_agrees_with_its_node() {
    let (fleet, request, group) = (fleet(), request(), GroupView::default());
    let scope = Scope::new(context(&fleet, &request, &group), false);
    for variable in VARIABLES.iter() {
        let value = variable.source.read(&scope, 0).unwrap();
        use value::Value as V;
        let fits = matches!(
            (&variable.kind, &value),
            (Type::Bool, V::Bool(_))
                | (Type::Number, V::Number(_))
                | (Type::Text, V::Text(_))
                | (Type::List(_), V::List(_))
                | (Type::Map(_), V::Map(_))
        );
        assert!(fits, "{}", variable.name);
        if let variables::Source::Column(column, _) = variable.source {
            assert_eq!(fleet.weigher_input(column)[0], value.number(), "{}", variable.name);
        }
    }
}
