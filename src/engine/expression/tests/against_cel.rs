//! Random expressions, run both here and by the `cel` crate. They keep to where the two should agree: whole numbers
//! that are never divided.

use std::collections::HashMap;

use cel::{Context, Program, Value};
use fastrand::Rng;

use super::*;

/// In a form, `B`, `N`, `S` and `L` stand for a bool, a number, a string and a list of strings. Leaves come first.
#[rustfmt::skip]
fn forms(kind: char) -> (&'static [&'static str], &'static [&'static str]) {
    match kind {
        'B' => (
            &["true", "false", "has(host.labels.row)", "(host.labels.row == 'x')"],
            &[
                "!B", "(B && B)", "(B || B)", "(B ? B : B)", "(B == B)", "(N < N)", "(N >= N)", "(N != N)", "(S == S)",
                "(S <= S)", "(S in L)", "(S in host.labels)", "(L == L)", "S.startsWith(S)", "S.contains(S)",
                "S.endsWith(S)", "S.matches('^[ae]')", "L.exists(x, x == S || B)", "L.all(x, x != S && B)",
                "L.exists_one(x, x > S)", "L.exists(x, host.labels[x] == S)",
            ],
        ),
        'N' => (
            &["0", "2", "7", "host.num_instances", "request.vcpus"],
            &["(N + N)", "(N - N)", "(N * N)", "(N % N)", "-(N)", "(B ? N : N)", "size(S)", "size(L)"],
        ),
        'S' => (
            &["'a'", "'east'", "'row'", "''", "host.name", "host.zone", "request.flavor"],
            &["(S + S)", "(B ? S : S)", "host.labels[S]", "host.labels[?S].orValue('none')", "L[N]", "string(N)"],
        ),
        _ => (
            &["host.aggregates", "['a', 'row']"],
            &["[S, S]", "(L + L)", "L.filter(x, x < S)", "L.map(x, x + S)", "(B ? L : L)"],
        ),
    }
}

fn generate(rng: &mut Rng, kind: char, depth: u32) -> String {
    let (leaves, branches) = forms(kind);
    if depth == 0 || rng.u8(..5) == 0 {
        return leaves[rng.usize(..leaves.len())].to_owned();
    }
    let form = branches[rng.usize(..branches.len())];
    let fill = |letter| if "BNSL".contains(letter) { generate(rng, letter, depth - 1) } else { letter.to_string() };
    form.chars().map(fill).collect()
}

fn theirs(program: &Program, fleet: &Fleet, id: u32) -> Option<bool> {
    let (node, membership) = (&fleet.host(id).node, fleet.membership(id));
    let labels: HashMap<_, _> = node.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let aggregates: Vec<String> = membership.aggregates.iter().map(|it| it.name.clone()).collect();
    let host = HashMap::<&str, Value>::from([
        ("name", node.host.to_string().into()),
        ("zone", membership.zone().unwrap_or("nova").to_owned().into()),
        ("num_instances", node.num_instances.into()),
        ("labels", labels.into()),
        ("aggregates", aggregates.into()),
    ]);
    let request = HashMap::<&str, Value>::from([("vcpus", 2_i64.into()), ("flavor", "small".to_owned().into())]);
    let mut context = Context::default();
    context.add_variable_from_value("host", host);
    context.add_variable_from_value("request", request);
    program.execute(&context).ok().map(|value| value == Value::Bool(true))
}

#[test]
fn verdicts_and_failures_are_those_of_the_cel_crate() {
    let (fleet, request, group) = (fleet(), request(), GroupView::default());
    let mut seen = HashMap::<Option<bool>, usize>::new();
    roomily(|| {
        for seed in 0..1000 {
            let source = generate(&mut Rng::with_seed(seed), 'B', 4);
            let expression = match Expression::condition(&source) {
                Err(mistake) if mistake.to_string().contains("too costly") => continue,
                compiled => compiled.unwrap_or_else(|mistake| panic!("seed {seed}: {source}: {mistake}")),
            };
            let program = cel::Env::stdlib().compile(&source).unwrap();
            for (id, ours) in (0..).zip(verdicts(&expression, &fleet, &request, &group)) {
                assert_eq!(ours.ok(), theirs(&program, &fleet, id), "seed {seed}, host {id}: {source}");
                *seen.entry(ours.ok()).or_default() += 1;
            }
        }
    });
    assert!(seen.len() == 3 && seen.values().all(|&count| count > 200), "{seen:?}");
}
