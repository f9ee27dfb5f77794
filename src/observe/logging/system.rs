//! The machine's own logs: syslog and systemd's journal. Either may be absent, or be restarted.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use parking_lot::Mutex;
use syslog::{Facility, Formatter3164, LogFormat, LoggerBackend, Severity};
use tracing::Level;

const JOURNAL: &str = "/run/systemd/journal/socket";

pub struct Syslog {
    format: Formatter3164,
    connection: Mutex<Option<LoggerBackend>>,
}

impl Syslog {
    pub fn new(facility: Facility) -> Self {
        let format = Formatter3164 { facility, hostname: None, process: program(), pid: std::process::id() };
        Self { format, connection: Mutex::default() }
    }

    pub fn connect() -> io::Result<LoggerBackend> {
        syslog::unix(()).map(|logger| logger.backend).map_err(|_| io::Error::other("nothing listens on /dev/log"))
    }

    pub fn send(&self, level: Level, line: &str) -> io::Result<()> {
        let send = |socket: &mut LoggerBackend| self.format.format(socket, severity(level), line.trim_end());
        let mut connection = self.connection.lock();
        if connection.as_mut().is_some_and(|socket| send(socket).is_ok()) {
            return Ok(());
        }
        send(connection.insert(Self::connect()?)).map_err(io::Error::other)
    }
}

pub struct Journal {
    socket: UnixDatagram,
    /// The fields that every entry has.
    common: String,
}

impl Journal {
    pub fn new(facility: Facility) -> io::Result<Self> {
        let common = format!("SYSLOG_IDENTIFIER={}\nSYSLOG_FACILITY={}\n", program(), facility as u8 >> 3);
        Ok(Self { socket: UnixDatagram::unbound()?, common })
    }

    pub fn reach() -> io::Result<()> {
        UnixDatagram::unbound()?.connect(JOURNAL).map_err(|_| io::Error::other(format!("nothing listens on {JOURNAL}")))
    }

    /// `line` ends with its only line break, so it cannot add a field.
    pub fn send(&self, level: Level, request_id: Option<&str>, line: &str) -> io::Result<()> {
        let request = request_id.map(|id| format!("REQUEST_ID={}\n", id.escape_default())).unwrap_or_default();
        let entry = format!("{}PRIORITY={}\n{request}MESSAGE={line}", self.common, severity(level) as u8);
        self.socket.send_to(entry.as_bytes(), JOURNAL).map(drop)
    }
}

fn severity(level: Level) -> Severity {
    match level {
        Level::ERROR => Severity::LOG_ERR,
        Level::WARN => Severity::LOG_WARNING,
        Level::INFO => Severity::LOG_INFO,
        _ => Severity::LOG_DEBUG,
    }
}

/// The name that we were started under, by which a site's rules pick out nova-scheduler's lines.
fn program() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
