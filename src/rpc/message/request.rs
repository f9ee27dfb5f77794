//! Reading a request, within limits.

use std::fmt;
use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::ShortString;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::context::{self, LONGEST_NAME};
use super::{Context, inflate};
use crate::rpc::Version;

/// Nova's objects nest about 20 deep.
pub(super) const DEEPEST: usize = 64;
/// A message may hold one value for each so many bytes of its largest size. Parsed, `0,` takes 72 bytes.
const BYTES_PER_VALUE: usize = 16;
const MOST_CONTEXT_KEYS: usize = 256;
const LARGEST_CONTEXT: usize = 1 << 20;
const ENVELOPE_VERSION: Version = Version::new(2, 0);
const LONGEST_MONITOR_SECONDS: f64 = 86_400.0;

/// Where the answer goes, and in which form.
#[derive(Debug, Clone, PartialEq)]
pub enum ReplyAddress {
    Oslo { queue: ShortString, msg_id: String },
    Plain { queue: ShortString, correlation_id: Option<ShortString> },
}

impl ReplyAddress {
    pub fn queue(&self) -> &ShortString {
        let (Self::Oslo { queue, .. } | Self::Plain { queue, .. }) = self;
        queue
    }

    fn plain(properties: &BasicProperties) -> Option<Self> {
        let queue = properties.reply_to().clone().filter(|queue| !queue.is_empty())?;
        Some(Self::Plain { queue, correlation_id: properties.correlation_id().clone() })
    }

    fn oslo(queue: String, msg_id: String) -> Option<Self> {
        let queue = ShortString::try_new(queue).ok().filter(|queue| !queue.is_empty())?;
        (msg_id.len() <= LONGEST_NAME).then_some(Self::Oslo { queue, msg_id })
    }
}

pub enum Body {
    Oslo { method: String, version: String, namespace: Option<String>, args: Box<RawValue> },
    Plain(Box<RawValue>),
}

pub struct Decoded {
    pub body: Body,
    pub context: Context,
    pub unique_id: Option<String>,
    pub reply: Option<ReplyAddress>,
    /// How often the caller wants to hear that its call still runs.
    pub heartbeat: Option<Duration>,
}

#[derive(Debug)]
pub struct Malformed {
    /// Quotes nothing from the message.
    pub why: String,
    pub context: Context,
    pub reply: Option<ReplyAddress>,
}

pub fn decode(body: &[u8], properties: &BasicProperties, largest: usize) -> Result<Decoded, Box<Malformed>> {
    let plain = || ReplyAddress::plain(properties);
    let refuse = |why: String, text: &[u8]| {
        Box::new(Malformed { why, context: Context::default(), reply: salvage_address(text).or_else(plain) })
    };
    let bytes = inflate(body, properties).map_err(|why| refuse(why.to_owned(), b""))?;
    if bytes.len() > largest {
        return Err(refuse(format!("it is larger than {} MiB", largest >> 20), &bytes));
    }
    let text = str::from_utf8(&bytes).map_err(|_| refuse("it is not UTF-8 text".to_owned(), &bytes))?;
    let text = text.trim_start_matches('\u{feff}');
    let most_values = largest / BYTES_PER_VALUE;
    let mut fields = Fields::parse(text, most_values).map_err(|why| refuse(why, &bytes))?;
    let inner: String;
    if let (Some(version), Some(message)) = (fields.envelope_version, fields.envelope_message) {
        if !parse::<String>(version).is_some_and(|version| ENVELOPE_VERSION.serves(&version)) {
            return Err(refuse("`oslo.version` must be \"2.0\"".to_owned(), &bytes));
        }
        inner = parse(message).ok_or_else(|| refuse("`oslo.message` must be a string".to_owned(), &bytes))?;
        fields = Fields::parse(&inner, most_values).map_err(|why| refuse(why, inner.as_bytes()))?;
    } else if fields.args.is_none() && fields.unique_id.is_none() && fields.msg_id.is_none() {
        let body = serde_json::from_str(text).map_err(|error| refuse(not_json(&error), b""))?;
        let context = Context::default();
        return Ok(Decoded { body: Body::Plain(body), context, unique_id: None, reply: plain(), heartbeat: None });
    }
    let context = Context::from_entries(std::mem::take(&mut fields.context));
    let reply = fields.reply_address();
    match fields.body(reply.is_some()) {
        Ok(body) => {
            let unique_id = fields.unique_id.and_then(name);
            Ok(Decoded { body, context, unique_id, reply, heartbeat: fields.heartbeat() })
        }
        Err(why) => Err(Box::new(Malformed { why: why.to_owned(), context, reply: reply.or_else(plain) })),
    }
}

/// Where to answer a message that is not to be parsed.
pub fn find_address(body: &[u8], properties: &BasicProperties) -> Option<ReplyAddress> {
    ReplyAddress::plain(properties).or_else(|| salvage_address(&inflate(body, properties).ok()?))
}

/// The top-level keys that mean something to oslo.messaging.
#[derive(Default)]
struct Fields<'a> {
    envelope_version: Option<&'a RawValue>,
    envelope_message: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    version: Option<&'a RawValue>,
    namespace: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
    unique_id: Option<&'a RawValue>,
    msg_id: Option<&'a RawValue>,
    reply_queue: Option<&'a RawValue>,
    monitor: Option<&'a RawValue>,
    context: Vec<(String, &'a RawValue)>,
    context_size: usize,
}

impl<'a> Fields<'a> {
    fn parse(text: &'a str, most_values: usize) -> Result<Self, String> {
        check_shape(text, most_values)?;
        let fields: Self = serde_json::from_str(text).map_err(|error| not_json(&error))?;
        if fields.context.len() > MOST_CONTEXT_KEYS || fields.context_size > LARGEST_CONTEXT {
            return Err("its context is too large".to_owned());
        }
        Ok(fields)
    }

    fn reply_address(&self) -> Option<ReplyAddress> {
        ReplyAddress::oslo(parse(self.reply_queue?)?, parse(self.msg_id?)?)
    }

    fn body(&self, can_reply: bool) -> Result<Body, &'static str> {
        // Work whose answer can go nowhere would leave behind what the caller never learns of.
        if non_null(self.msg_id).is_some() && !can_reply {
            return Err("a call needs `_msg_id` and `_reply_q`, as strings of at most 255 bytes");
        }
        let optional = |raw, why| non_null(raw).map(|raw| name(raw).ok_or(why)).transpose();
        Ok(Body::Oslo {
            method: self.method.and_then(name).ok_or("`method` must be a short string")?,
            version: optional(self.version, "`version` must be a short string")?.unwrap_or_else(|| "1.0".to_owned()),
            namespace: optional(self.namespace, "`namespace` must be a short string")?,
            args: match non_null(self.args) {
                Some(args) if args.get().starts_with('{') => args.to_owned(),
                Some(_) => return Err("`args` must be an object"),
                None => RawValue::from_string("{}".to_owned()).expect("an empty object is JSON"),
            },
        })
    }

    fn heartbeat(&self) -> Option<Duration> {
        let window = parse::<f64>(self.monitor?).filter(|&seconds| seconds >= 2.0)?;
        Some(Duration::from_secs_f64(window.min(LONGEST_MONITOR_SECONDS).floor() / 2.0))
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields::default())
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let field = match key.as_str() {
                "oslo.version" => &mut self.envelope_version,
                "oslo.message" => &mut self.envelope_message,
                "method" => &mut self.method,
                "version" => &mut self.version,
                "namespace" => &mut self.namespace,
                "args" => &mut self.args,
                "_unique_id" => &mut self.unique_id,
                "_msg_id" => &mut self.msg_id,
                "_reply_q" => &mut self.reply_queue,
                "_timeout" => &mut self.monitor,
                other => {
                    if let Some(key) = other.strip_prefix(context::PREFIX)
                        && self.context.len() <= MOST_CONTEXT_KEYS
                    {
                        self.context_size += key.len() + value.get().len();
                        self.context.push((key.to_owned(), value));
                    }
                    continue;
                }
            };
            *field = Some(value);
        }
        Ok(self)
    }
}

fn parse<T: DeserializeOwned>(raw: &RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

fn name(raw: &RawValue) -> Option<String> {
    parse::<String>(raw).filter(|name| name.len() <= LONGEST_NAME)
}

fn non_null(raw: Option<&RawValue>) -> Option<&RawValue> {
    raw.filter(|raw| raw.get() != "null")
}

/// serde's own message can quote the input.
fn not_json(error: &serde_json::Error) -> String {
    if error.is_data() {
        return "it is not a JSON object".to_owned();
    }
    format!("it is not valid JSON (line {}, column {})", error.line(), error.column())
}

fn check_shape(text: &str, most_values: usize) -> Result<(), String> {
    let (mut depth, mut values, mut in_string) = (0usize, 0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => _ = bytes.next(),
            (false, b'[' | b'{') if depth == DEEPEST => {
                return Err(format!("it nests more than {DEEPEST} levels deep"));
            }
            (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
            (false, b',') => values += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if values > most_values { Err(format!("it holds more than {most_values} values")) } else { Ok(()) }
}

/// Finds the reply address in a call that cannot be parsed, so that its caller need not wait for a time-out.
/// oslo.messaging writes these keys after the arguments, so only the end is searched.
fn salvage_address(message: &[u8]) -> Option<ReplyAddress> {
    let tail = String::from_utf8_lossy(&message[message.len().saturating_sub(LARGEST_CONTEXT)..]).replace("\\\"", "\"");
    let value = |key: &str| {
        let (_, rest) = tail.rsplit_once(key)?;
        let (value, _) = rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('"')?.split_once('"')?;
        Some(value.to_owned())
    };
    ReplyAddress::oslo(value("\"_reply_q\"")?, value("\"_msg_id\"")?)
}
