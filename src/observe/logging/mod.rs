//! The service's log: one line for each event, in text or JSON.

mod file;
mod line;
mod system;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;

pub use file::LogFile;
use line::Fields;
use system::{Journal, Syslog};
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
    #[error("cannot make a socket for the journal: {0}")]
    Journal(std::io::Error),
    #[error("logging has been set up already")]
    Repeated,
}

/// Sets up the process's log, and sends panics to it.
pub fn init(options: &LogOptions) -> Result<(), LogError> {
    let (logger, unopened) = match Logger::new(options) {
        Err(error @ LogError::Open { .. }) if options.file_is_optional => {
            (Logger::new(&LogOptions { file: None, ..options.clone() })?, Some(error.to_string()))
        }
        logger => (logger?, None),
    };
    let subscriber = tracing_subscriber::registry().with(logger);
    tracing::subscriber::set_global_default(subscriber).map_err(|_| LogError::Repeated)?;
    std::panic::set_hook(Box::new(|panic| {
        // A message that was formatted at run time can quote a request or a secret.
        let what = panic.payload().downcast_ref::<&str>().unwrap_or(&"message withheld");
        tracing::error!(at = panic.location().map(tracing::field::display), "panic: {what}");
    }));
    unopened.into_iter().chain(unreachable(options)).for_each(|why| tracing::warn!("{why}"));
    Ok(())
}

/// Says which of the machine's logs are asked for and not there. As in Nova, a worker starts without them.
pub fn unreachable(options: &LogOptions) -> Vec<String> {
    let syslog = options.syslog.and_then(|_| Syslog::connect().err()).map(|error| ("use_syslog", error));
    let journal = options.journal.and_then(|_| Journal::reach().err()).map(|error| ("use_journal", error));
    syslog.into_iter().chain(journal).map(|(option, error)| format!("[DEFAULT] {option} is on, but {error}")).collect()
}

struct Logger {
    level: Level,
    json: bool,
    file: Option<LogFile>,
    syslog: Option<Syslog>,
    journal: Option<Journal>,
    stderr: bool,
}

impl Logger {
    fn new(options: &LogOptions) -> Result<Self, LogError> {
        let open = |path: &PathBuf| LogFile::open(path).map_err(|error| LogError::Open { path: path.clone(), error });
        Ok(Self {
            level: options.level,
            json: options.json,
            file: options.file.as_ref().map(open).transpose()?,
            syslog: options.syslog.map(Syslog::new),
            journal: options.journal.map(Journal::new).transpose().map_err(LogError::Journal)?,
            stderr: options.also_stderr || (options.file.is_none() && options.journal.is_none()),
        })
    }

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
        let (level, request_id) = (*event.metadata().level(), self.journal.as_ref().and_then(|_| fields.request_id()));
        let line = if self.json { fields.json(event.metadata()) } else { fields.text(event.metadata()) };
        let sent = [
            self.file.as_ref().map(|file| file.append(&line)),
            self.journal.as_ref().map(|journal| journal.send(level, request_id.as_deref(), &line)),
            self.syslog.as_ref().map(|syslog| syslog.send(level, &line)),
        ];
        if self.stderr || sent.iter().flatten().all(Result::is_err) {
            // There is nowhere left to report a failure.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
