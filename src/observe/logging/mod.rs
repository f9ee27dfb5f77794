//! The service's log: one line for each event, in text or JSON.

mod file;
mod line;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;

pub use file::LogFile;
use line::Fields;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::config::logging::LogOptions;

/// These can print frames, queries or headers even in their errors. We report their failures ourselves.
const SILENCED: [&str; 7] = ["lapin", "amq_protocol", "mysql", "reqwest", "hyper", "h2", "rustls"];

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot open the log file {}: {error}", path.display())]
    Open { path: PathBuf, error: std::io::Error },
    #[error("logging has been set up already")]
    Repeated,
}

/// Sets up the process's log, and sends panics to it.
pub fn init(options: &LogOptions) -> Result<(), LogError> {
    tracing::subscriber::set_global_default(subscriber(options)?).map_err(|_| LogError::Repeated)?;
    std::panic::set_hook(Box::new(|panic| {
        // A message that was formatted at run time can quote a request or a secret.
        let what = panic.payload().downcast_ref::<&str>().unwrap_or(&"message withheld");
        tracing::error!(at = panic.location().map(tracing::field::display), "panic: {what}");
    }));
    for option in &options.unsupported {
        tracing::warn!(
            "[DEFAULT] {option} has no effect: the log goes to log_file or standard error, and logrotate can rotate it"
        );
    }
    Ok(())
}

fn subscriber(options: &LogOptions) -> Result<impl Subscriber + use<>, LogError> {
    let open = |path: &PathBuf| LogFile::open(path).map_err(|error| LogError::Open { path: path.clone(), error });
    let file = options.file.as_ref().map(open).transpose()?;
    let stderr = options.also_stderr || file.is_none();
    Ok(tracing_subscriber::registry().with(Logger { level: options.level, json: options.json, file, stderr }))
}

struct Logger {
    level: Level,
    json: bool,
    file: Option<LogFile>,
    stderr: bool,
}

impl Logger {
    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        let module = metadata.module_path().unwrap_or_default();
        if SILENCED.iter().any(|name| metadata.target().starts_with(name)) {
            false
        } else if module.split("::").next() == Some(env!("CARGO_CRATE_NAME")) {
            // Even a warning needs its span's request id.
            *metadata.level() <= if metadata.is_span() { self.level.max(Level::INFO) } else { self.level }
        } else {
            metadata.is_event() && *metadata.level() <= self.level.min(Level::WARN)
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logger {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.wants(metadata) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.wants(metadata)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(inherited) = span.extensions().get::<Fields>() {
                fields.inherit(inherited);
            }
        }
        event.record(&mut fields);
        let line = if self.json { fields.json(event.metadata()) } else { fields.text(event.metadata()) };
        let is_unwritten = self.file.as_ref().is_some_and(|file| file.append(&line).is_err());
        if self.stderr || is_unwritten {
            // There is nowhere left to report a failure.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
