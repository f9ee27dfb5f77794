use super::*;
use crate::config::unknown::Unknown;
use crate::engine::GroupView;
use crate::engine::fixtures::{Cloud, context, request};

fn errors(text: &str) -> Vec<String> {
    Conf::parse(text).unwrap().read_thoroughly(read).1.iter().map(ToString::to_string).collect()
}

#[test]
fn rules_keep_their_order_and_their_options() {
    let conf = Conf::parse(
        "[novasched_filter_z]\nexpression = true\nmode = audit\nrun_on_rebuild = true\n\
         [novasched_filter_A]\nexpression = true\n\
         [novasched_weigher_w]\nexpression = 1\nmultiplier = -50\n[novasched_weigher_v]\nexpression = 1",
    )
    .unwrap();
    let Expressions { filters, weighers, .. } = read(&conf).unwrap();
    let filters: Vec<_> = filters.iter().map(|it| (&**it.name(), it.only_audits(), it.flags().on_rebuild)).collect();
    assert_eq!(filters, [("z", true, true), ("a", false, false)]);
    assert_eq!(
        weighers.iter().map(|it| (&**it.name(), it.multiplier())).collect::<Vec<_>>(),
        [("w", -50.0), ("v", 1.0)]
    );
    let unknown = Unknown::find(&conf);
    assert!(unknown.misspelt.is_empty() && unknown.others.is_empty() && !unknown.has_other_sections);
}

#[test]
fn quotes_dollars_and_continuation_lines_mean_what_they_seem_to() {
    let (fleet, request, group) = (Cloud::named(&["a", "b"]).fleet(), request(), GroupView::default());
    for written in [
        r#""x" in host.labels || host.name == "b""#,
        r#"'b' == host.name && request.flavor == 'small'"#,
        r#""host.name == 'b'""#,
        r#""host.name == "b"""#,
        r#"host.name.matches("^b$") && "$host" != "$$host" && size("$$") == 2"#,
        "\"x\" == \"y\"\n  // The other one.\n  || host.name == \"b\"",
        "\n  host.name ==\n\t\"b\"",
    ] {
        let conf = Conf::parse(&format!("[novasched_filter_f]\nreason = $5 more\nexpression = {written}")).unwrap();
        let rules = read(&conf).unwrap();
        let filter = rules.filters[0].prepare(context(&fleet, &request, &group)).unwrap().unwrap();
        assert_eq!([filter.passes(0, None), filter.passes(1, None)], [Ok(false), Ok(true)], "{written}");
        assert_eq!(filter.why_not(0).cause.to_string(), "$5 more");
    }
}

#[test]
fn each_mistake_names_its_line_and_gives_advice() {
    for (text, expected) in [
        ("filter_f]\nexpression = host.zon == 'a'", ":2: [novasched_filter_f] expression: column 1, at `host.zon"),
        ("filter_f]\nexpression = \"host.zon == 'a'\"", r#"did you mean "host.zone"?"#),
        ("filter_f]\nexpression = 'a' == host.zon + 'b'", r#"did you mean "host.zone"?"#),
        ("filter_f]\nexpression =", "the expression is empty"),
        ("filter_f]\nreason = none", "[novasched_filter_f] expression: must be set"),
        ("filter_f]\nexpression = true\nreson = x", ":3: [novasched_filter_f] reson: is unknown; did you mean reason?"),
        ("filter_f]\nexpression = true\nmultiplier = 2", "this section takes expression, reason, mode"),
        ("filter_f]\nexpression = true\nmode = warn", "mode: must be enforce or audit"),
        ("weigher_w]\nexpression = 1\nmultiplier = 1e200", "multiplier: must be from"),
        ("weigher_w]\nexpression = true", "a weigher must give a number, not a bool; write `CONDITION ? 1 : 0`"),
        ("filters_f]\nexpression = true\nreason = x", "write [novasched_filter_NAME] or [novasched_weigher_NAME]"),
        ("weighter_w]\nexpression = 1", "is in no rule's section"),
        ("filter]\nexpression = true", "is in no rule's section"),
        ("filter_a b]\nexpression = true", "is in no rule's section"),
        ("filter_f]\nexpression = true\n[novashed-filter-g]\nexpression = true", ":4: [novashed-filter-g] expression"),
        ("filter_f]\nexpression = 'X' in host.traits\n[novasched]\nalways_ask_placement = true", "leaves unread"),
    ] {
        let found = errors(&format!("[novasched_{text}"));
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{text}: {found:?}");
    }
}

#[test]
fn the_mistakes_of_all_rules_are_found_at_once() {
    let found = errors("[novasched_filter_a]\nexpression = 1\nmode = x\n[novasched_weigher_b]\nexpression = ''");
    assert_eq!(found.len(), 3, "{found:?}");
}

#[test]
fn no_length_or_depth_overflows_a_stack() {
    for (expression, expected) in [
        (format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "brackets are nested more than 16 deep"),
        (format!("{}1 > 0", "1+".repeat(4000)), "more than 1000 operators"),
        (format!("{}1 > 0", "1+".repeat(999)), "operations are nested more than 64 deep"),
        (format!("host{}", ".a".repeat(1000)), "operations are nested more than 64 deep"),
        (format!("{}true", "true ? true : ".repeat(700)), "column"),
        (format!("'{}' == ''", "é".repeat(6000)), "longer than 10240 bytes"),
    ] {
        let found = errors(&format!("[novasched_filter_f]\nexpression = {expression}"));
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{expected}: {found:?}");
    }
    let deepest = format!("{}true{}", "!(".repeat(16), ")".repeat(16));
    for expression in [deepest, format!("{}true", "false || ".repeat(1000))] {
        assert_eq!(errors(&format!("[novasched_filter_f]\nexpression = {expression}")), [""; 0]);
    }
}
