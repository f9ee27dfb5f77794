//! The outer layers of a message: oslo's envelope, compression and AMQP's properties.

use std::borrow::Cow;
use std::io::Read;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde::Serialize;
use serde_json::value::RawValue;

use super::Failure;
use crate::rpc::unique_id;

/// After decompression. A cast from a host with 2,000 instances takes 10 to 30 MiB.
pub const LARGEST_MESSAGE: usize = 64 << 20;

pub(super) const COMPRESSION_HEADER: &str = "compression";
const PERSISTENT: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// kombu calls it gzip.
    Zlib,
    Bzip2,
}

impl Codec {
    /// Takes kombu's short names as well as the media types that it puts in headers.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "gzip" | "zlib" | "application/x-gzip" => Some(Self::Zlib),
            "bz2" | "bzip" | "bzip2" | "application/x-bz2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    fn media_type(self) -> &'static str {
        match self {
            Self::Zlib => "application/x-gzip",
            Self::Bzip2 => "application/x-bz2",
        }
    }
}

/// A message ready to be published.
#[derive(Clone)]
pub struct Packet {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Packet {
    /// JSON text as it is.
    pub fn bare(json: String) -> Self {
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_content_encoding("utf-8".into())
            .with_delivery_mode(PERSISTENT);
        Self { body: json.into_bytes(), properties }
    }

    /// JSON text as a string within oslo's envelope.
    pub fn enveloped(json: String) -> Self {
        Self::bare(serde_json::json!({"oslo.version": "2.0", "oslo.message": json}).to_string())
    }

    pub fn compressed(self, codec: Option<Codec>) -> Self {
        let Some(codec) = codec else { return self };
        let mut body = Vec::new();
        let read = match codec {
            Codec::Zlib => {
                flate2::read::ZlibEncoder::new(&*self.body, flate2::Compression::fast()).read_to_end(&mut body)
            }
            Codec::Bzip2 => bzip2::read::BzEncoder::new(&*self.body, bzip2::Compression::fast()).read_to_end(&mut body),
        };
        if read.is_err() {
            return self;
        }
        let mut headers = FieldTable::default();
        headers.insert(COMPRESSION_HEADER.into(), AMQPValue::LongString(codec.media_type().into()));
        Self { body, properties: self.properties.with_headers(headers) }
    }
}

/// The reply to a call, or with `None` a heartbeat that says that the call still runs.
pub fn reply(msg_id: &str, outcome: Option<Result<&RawValue, &Failure>>) -> Packet {
    #[derive(Serialize)]
    struct Reply<'a> {
        result: Option<&'a RawValue>,
        failure: Option<String>,
        ending: bool,
        _msg_id: &'a str,
        _unique_id: String,
    }
    let reply = Reply {
        result: outcome.and_then(Result::ok),
        failure: outcome.and_then(Result::err).map(Failure::to_oslo),
        ending: outcome.is_some(),
        _msg_id: msg_id,
        _unique_id: unique_id(),
    };
    Packet::enveloped(serde_json::to_string(&reply).expect("strings and raw JSON always serialize"))
}

/// Undoes the compression that the headers name. Stops just past [`LARGEST_MESSAGE`], so check the length afterwards.
pub fn inflate<'a>(body: &'a [u8], properties: &BasicProperties) -> Result<Cow<'a, [u8]>, &'static str> {
    let codec = match properties.headers().as_ref().and_then(|headers| headers.inner().get(COMPRESSION_HEADER)) {
        None | Some(AMQPValue::Void) => return Ok(Cow::Borrowed(body)),
        Some(AMQPValue::LongString(name)) => str::from_utf8(name.as_bytes()).ok().and_then(Codec::named),
        Some(_) => None,
    };
    let reader: Box<dyn Read> = match codec.ok_or("its compression is neither gzip nor bzip2")? {
        Codec::Zlib => Box::new(flate2::read::ZlibDecoder::new(body)),
        Codec::Bzip2 => Box::new(bzip2::read::BzDecoder::new(body)),
    };
    let mut inflated = Vec::new();
    reader.take(LARGEST_MESSAGE as u64 + 1).read_to_end(&mut inflated).map_err(|_| "it cannot be decompressed")?;
    Ok(Cow::Owned(inflated))
}
