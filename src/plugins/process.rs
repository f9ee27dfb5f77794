//! One Python process, and the lines of JSON that go to it and from it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const SCRIPT: &str = include_str!("host.py");
/// Runs the script that comes on standard input. It first takes the working directory out of the search path.
const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); import json; \
    exec(compile(json.loads(sys.stdin.readline()), 'novasched-plugins', 'exec'))";
/// Ten times what the candidates of 10,000 hosts take.
const LONGEST_ANSWER: u64 = 256 << 20;
const LONGEST_LOG_LINE: u64 = 16 << 10;
/// A process that has closed its end is about to exit.
const TIME_TO_EXIT: Duration = Duration::from_millis(200);

/// Dropping it kills the process.
pub(super) struct Process {
    child: Child,
    channel: BufReader<UnixStream>,
    timeout: Duration,
    deadline: Instant,
}

impl Process {
    /// Every error of this type is the end of a sentence about the process, such as "did not answer within 5 s".
    pub fn start(python: &Path, timeout: Duration) -> Result<Self, String> {
        let spawn = || {
            let ((ours, theirs), (output, into_output)) = (UnixStream::pair()?, io::pipe()?);
            let mut command = Command::new(python);
            command.args(["-u", "-c", BOOTSTRAP]).stdin(OwnedFd::from(theirs));
            command.stdout(into_output.try_clone()?).stderr(into_output);
            // These may hold passwords, and are ours alone.
            for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("NOVASCHED_")) {
                command.env_remove(name);
            }
            std::thread::Builder::new().name("python log".into()).spawn(|| log(output))?;
            // In a group of its own, Ctrl-C does not end it while requests are still being answered.
            io::Result::Ok((command.process_group(0).spawn()?, ours))
        };
        let (child, ours) = spawn().map_err(|error| format!("cannot be started: {error}"))?;
        let mut process = Self { child, channel: BufReader::new(ours), timeout, deadline: Instant::now() + timeout };
        process.exchange::<IgnoredAny>(&SCRIPT)?;
        Ok(process)
    }

    /// All exchanges from now on must end within this time.
    pub fn allow(&mut self, timeout: Duration) {
        (self.timeout, self.deadline) = (timeout, Instant::now() + timeout);
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), String> {
        let mut line = serde_json::to_vec(message).map_err(|error| format!("cannot be sent a message: {error}"))?;
        // A caller's JSON is passed on as it came, and may have line breaks between its values.
        line.retain(|&byte| byte != b'\n');
        line.push(b'\n');
        let sent = self.stream().and_then(|mut stream| stream.write_all(&line));
        sent.map_err(|error| self.account_for(&error))
    }

    pub fn exchange<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<T, String> {
        self.send(message)?;
        let mut line = Vec::new();
        let read = self.stream().map(drop);
        match read.and_then(|()| (&mut self.channel).take(LONGEST_ANSWER).read_until(b'\n', &mut line)) {
            Ok(0) => Err(self.account_for(&ErrorKind::UnexpectedEof.into())),
            Ok(_) => serde_json::from_slice(&line).map_err(|error| format!("gave an unreadable answer: {error}")),
            Err(error) => Err(self.account_for(&error)),
        }
    }

    fn stream(&self) -> io::Result<&UnixStream> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        let (stream, left) = (self.channel.get_ref(), left.ok_or(ErrorKind::TimedOut)?);
        stream.set_read_timeout(Some(left))?;
        stream.set_write_timeout(Some(left))?;
        Ok(stream)
    }

    fn account_for(&mut self, error: &io::Error) -> String {
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            return format!("did not answer within {} s", self.timeout.as_secs());
        }
        std::thread::sleep(TIME_TO_EXIT);
        match self.child.try_wait() {
            Ok(Some(status)) => format!("ended with {status}"),
            _ => format!("cannot be reached: {error}"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The script writes each of Python's log records as a level and a text in JSON. Any other line is a plugin's print.
fn log(output: impl Read) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while (&mut output).take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let printed = || (30, String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
        match serde_json::from_slice::<(u8, String)>(&line).unwrap_or_else(|_| printed()) {
            (40.., text) => tracing::error!(text, "Python says"),
            (30.., text) => tracing::warn!(text, "Python says"),
            (20.., text) => tracing::info!(text, "Python says"),
            (_, text) => tracing::debug!(text, "Python says"),
        }
        line.clear();
    }
}
