use super::*;

const YES: Result<bool, Problem> = Ok(true);
const NO: Result<bool, Problem> = Ok(false);

#[test]
fn what_needs_no_host_is_true() {
    let (fleet, group) = (fleet(), GroupView::default());
    let mut request = with_hints(&[("near", "a"), ("near", "b")]);
    request.flavor.extra_specs.insert("hw:size".into(), "1.5".into());
    request.image = with_image(serde_json::json!({"os_type": "linux", "hw_numa_nodes": 2})).image;
    for source in [
        "1 / 2 == 0.5 && request.vcpus * 0.75 == 1.5 && 7 % 4 == 3u && int(-7 / 2) == -3",
        "!!true && !!!false && --request.vcpus == 2 && - -2 == 2",
        "min(1, 2) == 1 && max(1, 2) == 2 && abs(-3) == 3 && string(4 / 2) + string(true) == '2true'",
        "double(request.extra_specs['hw:size']) == 1.5 && request.hints.near[1] == 'b'",
        "request.image_properties == {'os_type': 'linux', 'hw_numa_nodes': '2'}",
        "request.hints[?'far'].orValue([]) == [] && request.hints.?near.hasValue() && !has(request.hints.far)",
        "' A,b '.trim().lowerAscii().split(',') == ['a', 'b'] && 'é'.size() == 1 && 'a'.upperAscii() == 'A'",
        "request.operation == 'boot' && request.source_host == '' && group.policy == '' && group.members == 0",
        "[1, 2].map(x, [10, 20].filter(y, y > x * 9).size()) == [2, 1]",
        "[1].all(host, [2].all(x, [3].all(x, x == 3) && x == 2 && host == 1))",
    ] {
        assert_eq!(verdicts(&condition(source), &fleet, &request, &group), [YES; 3], "{source}");
    }
}

#[test]
fn each_host_gets_its_own_verdict() {
    use Problem::*;
    for (source, expected) in [
        ("host.free_ram_mb / host.total_ram_mb == 0.25", [YES, NO, NO]),
        ("host.zone == 'nova'", [NO, NO, YES]),
        ("'rack' in host.aggregates", [YES, YES, NO]),
        ("host.metadata.projects == ['p', 'q', 'r']", [YES, YES, Err(Missing)]),
        ("host.metadata.exists(key, key.startsWith('proj'))", [YES, YES, NO]),
        ("host.labels['row'] == 'x'", [YES, Err(Missing), YES]),
        ("host.labels['row'] == 'x' || host.name == 'b'", [YES; 3]),
        ("host.labels['row'] == 'x' && request.vcpus > 2", [NO; 3]),
        ("host.metrics[?'cpu.percent'].orValue(0) < 50", [YES, NO, YES]),
        ("'GPU' in host.traits", [YES, NO, Err(NoProvider)]),
        ("host.traits == ['AVX', 'GPU']", [YES, NO, Err(NoProvider)]),
        ("['X', 'SSD'].exists(name, name in host.traits)", [NO, YES, Err(NoProvider)]),
        ("host.inventory_total.VGPU == 10 && host.inventory_free == {'VGPU': 13}", [YES, NO, Err(NoProvider)]),
        ("host.inventory_capacity.VGPU == 8 && host.inventory_used.VGPU == 0", [NO, YES, Err(NoProvider)]),
        ("3 / host.num_instances == 1", [YES, Err(NotFinite), Err(NotFinite)]),
        ("int(host.name) > 0", [Err(NotANumber); 3]),
        ("host.name in ['a', 'c']", [YES, NO, YES]),
        ("{'east': 2}[?host.zone].orValue(1) == 2", [YES, YES, NO]),
        ("host.name.matches('^[bc]$')", [NO, YES, YES]),
    ] {
        assert_eq!(verdicts(&condition(source), &fleet(), &request(), &GroupView::default()), expected, "{source}");
    }
}

#[test]
fn a_tenants_long_list_runs_out_of_steps_unless_it_is_only_searched() {
    let mut request = request();
    request.hints.insert("to".into(), (0..20_000).map(|number| number.to_string()).chain(["b".into()]).collect());
    let run = |source| verdicts(&condition(source), &fleet(), &request, &GroupView::default());
    assert_eq!(run("request.hints.to.exists(name, name == host.name)"), [Err(Problem::TooCostly); 3]);
    assert_eq!(run("size(request.hints.to + [host.name]) > 0"), [Err(Problem::TooCostly); 3]);
    assert_eq!(run("host.name in request.hints.to"), [NO, YES, NO]);
}

#[test]
fn a_mistake_has_a_position_and_advice() {
    for (source, expected) in [
        ("false && host.free_ram > 1", "column 10, at `host.free_ram > 1`: unknown field \"host.free_ram\"; did you"),
        ("true ||\n'éé' == host.nme", "line 2, column 9, at `host.nme`: unknown field \"host.nme\"; did you"),
        ("hots.name == ''", "unknown name \"hots\"; did you mean \"host\"?"),
        ("free_ram_mb > 1", "did you mean \"host.free_ram_mb\"?"),
        ("True", "did you mean \"true\"?"),
        ("request.flavor.vcpus > 1", "a string has no fields; did you mean \"request.vcpus\"?"),
        ("host.name == 1", "column 14, at `1`: expected a string, but this is a number"),
        ("host.metadata.rack == '1'", "write `ITEM in LIST`"),
        ("'a' in host.name", "write `STRING.contains(...)`"),
        ("host.name.startswith('a')", "column 11, at `startswith('a')`: unknown function \"startswith\"; did you"),
        ("size(1) > 0", "size takes (string) or (list) or (map), not (number)"),
        ("host.labels.get('a', '') == ''", "write this as `MAP[?\"key\"].orValue(DEFAULT)`"),
        ("host.labels[?'a'] == ''", "must be followed by `.orValue(...)`"),
        ("request.operation in ['boot', 'resise']", "did you mean \"resize\"?"),
        ("group.policy == 'anti_affinity'", "did you mean \"anti-affinity\"?"),
        ("group.sharing_label(host.name) == 0", "the key must be the same for all hosts"),
        ("host.name.matches('(')", "no usable pattern: unclosed group"),
        ("host.name.matches(request.flavor)", "a pattern must be written out"),
        (r"host.name.matches('\d')", "column 19, at `'\\d')`: this string is not closed, or has an unknown escape"),
        ("true and false", "column 6, at `and false`: write `&&` for `and`"),
        ("host.name = 'a'", "write `==` to compare"),
        ("true # why", "needs a line of its own"),
        ("(true", "column 6, at the end: the expression is not finished"),
        ("'é' == 'é' true", "column 12, at `true`: this cannot stand here"),
        ("host.name == null", "nothing is null"),
        ("host.total_vcpus", "a filter must give true or false, not a number"),
        ("host.traits.all(a, host.traits.all(b, host.traits.all(c, a + b != c)))", "too costly"),
    ] {
        let said = roomily(|| Expression::condition(source)).unwrap_err().to_string();
        assert!(said.contains(expected), "{source}: {said}");
    }
}

#[test]
fn no_jumble_of_tokens_panics() {
    const TOKENS: &str = r#"host request group . .? name labels ( ) [ [? ] { } , : ? ! - + == < && || in 1 1e999 0x 9u
        99999999999999999999 'a' " ' r'\' b'a' '\u12' ''' é ` true null x has all orValue size // \"#;
    let tokens: Vec<&str> = TOKENS.split_whitespace().chain([" ", "\n"]).collect();
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(17), 0);
    let (fleet, request, group) = (fleet(), request(), GroupView::default());
    for _ in 0..1500 {
        let source: String = (0..rng.usize(1..8)).map(|_| tokens[rng.usize(..tokens.len())]).collect();
        match roomily(|| Expression::condition(&source)) {
            Ok(expression) => accepted += verdicts(&expression, &fleet, &request, &group).len(),
            Err(mistake) => assert!(mistake.to_string().contains("column"), "{source}"),
        }
    }
    assert!(accepted > 0);
}
