use std::time::Duration;

use lapin::BasicProperties;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use super::request::DEEPEST;
use super::*;

fn call(args: Value) -> Value {
    json!({
        "method": "m", "args": args, "version": "4.5", "_msg_id": "id", "_reply_q": "reply_1", "_timeout": 61,
        "_unique_id": "u", "_context_request_id": "req-1", "_context_auth_token": "planted", "_context_is_admin": true,
        "_context_service_token": "planted", "_context_user_name": "ann", "_context_roles": ["member"],
    })
}

fn read(packet: &Packet) -> Result<Decoded, Box<Malformed>> {
    decode(&packet.body, &packet.properties, LARGEST_MESSAGE)
}

fn refusal(packet: &Packet) -> Malformed {
    *read(packet).err().expect("the message was accepted")
}

fn address() -> Option<ReplyAddress> {
    Some(ReplyAddress::Oslo { queue: "reply_1".into(), msg_id: "id".to_owned() })
}

#[test]
fn a_call_reads_the_same_bare_enveloped_or_compressed() {
    for wrap in [Packet::bare, Packet::enveloped] {
        for codec in [None, Some(Codec::Zlib), Some(Codec::Bzip2)] {
            let decoded = read(&wrap(call(json!({"a": 1})).to_string()).compressed(codec)).unwrap();
            let Body::Oslo { method, version, namespace, args } = decoded.body else { panic!("taken for plain") };
            assert_eq!((&*method, &*version, namespace, args.get()), ("m", "4.5", None, r#"{"a":1}"#));
            assert_eq!((decoded.reply, decoded.heartbeat), (address(), Some(Duration::from_millis(30_500))));
            assert!(decoded.context.is_admin && decoded.context.roles == ["member"]);
            assert_eq!(decoded.context.auth_token.unwrap().expose_secret(), "planted");
        }
    }
}

#[test]
fn tokens_stay_out_of_notifications_and_debug_output() {
    let context = read(&Packet::enveloped(call(json!({})).to_string())).unwrap().context;
    let mut message = Map::new();
    context.write_redacted(&mut message);
    assert_eq!((&message["_context_user_name"], &message["_context_request_id"]), (&json!("ann"), &json!("req-1")));
    assert!(!format!("{message:?} {context:?}").contains("planted"));
}

#[test]
fn heartbeats_need_a_monitor_window_of_two_seconds() {
    for (window, beats) in
        [(json!(null), false), (json!(1.9), false), (json!(-5), false), (json!(2), true), (json!(1e300), true)]
    {
        let mut message = call(json!({}));
        message["_timeout"] = window;
        assert_eq!(read(&Packet::enveloped(message.to_string())).unwrap().heartbeat.is_some(), beats);
    }
}

#[test]
fn a_body_without_oslo_keys_is_plain() {
    let properties = BasicProperties::default().with_reply_to("q".into()).with_correlation_id("7".into());
    let decoded = decode("\u{feff} {\"method\": \"m\"}\r\n".as_bytes(), &properties, LARGEST_MESSAGE).unwrap();
    assert!(matches!(decoded.body, Body::Plain(body) if body.get() == r#"{"method": "m"}"#));
    assert_eq!(decoded.reply, Some(ReplyAddress::Plain { queue: "q".into(), correlation_id: Some("7".into()) }));
    for body in [&b"\"planted\""[..], b"{planted", b"\xff", b""] {
        let malformed = decode(body, &properties, LARGEST_MESSAGE).err().unwrap();
        assert!(malformed.reply == decoded.reply && !malformed.why.contains("planted"), "{malformed:?}");
    }
}

#[test]
fn a_malformed_call_can_still_be_answered() {
    let good = call(json!({"a": 1})).to_string();
    for (from, to, why) in [
        (r#""method":"m""#, r#""method":5"#, "`method`"),
        (r#"{"a":1}"#, "[1]", "`args`"),
        (r#""4.5""#, "4.5", "`version`"),
        (r#"{"a":1}"#, r#"{"a":NaN}"#, "not valid JSON"),
    ] {
        let malformed = refusal(&Packet::enveloped(good.replace(from, to)));
        assert!(malformed.why.contains(why) && malformed.reply == address(), "{malformed:?}");
    }
    let large = Packet::enveloped(call(json!({"a": "x".repeat(1 << 20)})).to_string());
    let malformed = decode(&large.body, &large.properties, 1 << 20).err().unwrap();
    assert_eq!((&*malformed.why, malformed.reply), ("it is larger than 1 MiB", address()));
}

#[test]
fn a_call_that_cannot_be_answered_is_not_run() {
    let mut message = call(json!({}));
    message["_reply_q"] = "q".repeat(256).into();
    assert_eq!(refusal(&Packet::enveloped(message.to_string())).reply, None);
}

#[test]
fn nesting_is_limited_and_brackets_in_strings_do_not_count() {
    let nested = |depth: usize| {
        let value = format!(r#"{}"\"{}"{}"#, "[".repeat(depth - 2), "[{".repeat(99), "]".repeat(depth - 2));
        Packet::enveloped(call(json!({"a": 0})).to_string().replace(r#""a":0"#, &format!(r#""a":{value}"#)))
    };
    assert!(read(&nested(DEEPEST)).is_ok());
    for depth in [DEEPEST + 1, 100_000] {
        let malformed = refusal(&nested(depth));
        assert!(malformed.why.contains("nests") && malformed.reply == address());
    }
}

#[test]
fn decompression_stops_at_the_limit() {
    let mut encoder = flate2::Compress::new(flate2::Compression::fast(), true);
    // A full flush makes each piece stand alone, so repeating one gives a gibibyte without compressing as much.
    let mut piece = || {
        let mut out = Vec::with_capacity(1 << 20);
        encoder.compress_vec(&vec![b' '; 1 << 20], &mut out, flate2::FlushCompress::Full).unwrap();
        out
    };
    let mut bomb = Packet::bare(String::new()).compressed(Some(Codec::Zlib));
    bomb.body = [piece(), piece().repeat(1024)].concat();
    assert_eq!(inflate(&bomb.body, &bomb.properties).unwrap().len(), LARGEST_MESSAGE + 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_survives_the_envelope(key in any::<String>(), text in r#"(\PC|["\\\[\]{}\n\x00]){0,90}"#) {
        let sent = json!({ key: text });
        let decoded = read(&Packet::enveloped(call(sent.clone()).to_string())).unwrap();
        let Body::Oslo { args, .. } = decoded.body else { panic!("taken for plain") };
        prop_assert_eq!(serde_json::from_str::<Value>(args.get()).unwrap(), sent);
    }

    #[test]
    fn a_damaged_message_is_read_or_refused_without_being_quoted(
        enveloped: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"\\{}[]:,0 \xff"[..])), 1..4),
    ) {
        let wrap = if enveloped { Packet::enveloped } else { Packet::bare };
        let mut packet = wrap(call(json!({"password": "planted"})).to_string());
        for (index, byte) in edits {
            *index.get_mut(&mut packet.body) = byte;
        }
        match read(&packet).map(|decoded| decoded.body) {
            Ok(Body::Oslo { args: raw, .. } | Body::Plain(raw)) => prop_assert!(raw.get().starts_with('{'), "{}", raw),
            Err(malformed) => prop_assert!(!malformed.why.contains("planted")),
        }
    }
}
