//! Exceptions as they travel in a reply.

use serde::Deserialize;
use serde_json::{Map, Value, json};

const DISPATCHER: &str = "oslo_messaging.rpc.dispatcher";

/// Nova's client rebuilds `module.class(message, **kwargs)` if the module is `nova.exception` or `builtins`, and raises
/// `RemoteError` otherwise.
#[derive(Debug, Clone, PartialEq, Deserialize, thiserror::Error)]
#[error("{class}: {message}")]
pub struct Failure {
    pub class: String,
    pub module: String,
    pub message: String,
    #[serde(default)]
    pub kwargs: Box<Map<String, Value>>,
}

impl Failure {
    pub fn new(module: &str, class: &str, message: impl Into<String>) -> Self {
        Self { class: class.to_owned(), module: module.to_owned(), message: message.into(), kwargs: Box::default() }
    }

    pub fn with(mut self, keywords: impl IntoIterator<Item = (String, Value)>) -> Self {
        self.kwargs.extend(keywords);
        self
    }

    pub fn unsupported_version(version: &str, method: &str) -> Self {
        let message = format!("Endpoint does not support RPC version {version}. Attempted method: {method}");
        Self::new(DISPATCHER, "UnsupportedVersion", message)
    }

    pub fn no_such_method(method: &str) -> Self {
        Self::new(DISPATCHER, "NoSuchMethod", format!("Endpoint does not support RPC method {method}"))
    }

    pub fn malformed(why: &str) -> Self {
        Self::new("novasched", "MalformedMessage", format!("The message was refused: {why}."))
    }

    pub fn answer_too_large(bytes: usize) -> Self {
        let message = format!(
            "The answer takes {bytes} bytes, which is over the broker's max_message_size. Nothing was placed. \
             Ask for fewer instances at a time."
        );
        Self::new("novasched", "AnswerTooLarge", message)
    }

    pub fn too_many_deliveries(count: u32, request_id: &str) -> Self {
        let message = format!(
            "The message was given to a worker {count} times, and each time the worker or its connection ended before \
             the answer. It will not be tried again. Look up request {request_id}."
        );
        Self::new("novasched", "TooManyDeliveries", message)
    }

    /// Tells the caller only where the operator can look.
    pub fn unexpected(request_id: &str) -> Self {
        Self::new("novasched", "InternalError", format!("An unexpected error occurred. Look up request {request_id}."))
    }

    /// The reply holds this JSON as a string.
    pub fn to_oslo(&self) -> String {
        let Self { class, module, message, kwargs } = self;
        json!({"class": class, "module": module, "message": message, "tb": [], "args": [message], "kwargs": kwargs})
            .to_string()
    }

    pub(in crate::rpc) fn to_plain(&self) -> Value {
        json!({"error": {"type": self.class, "message": self.message}})
    }
}
