//! The record on disk: files of JSON lines, of which the oldest are removed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Decision, Search};
use crate::model::{Report, Timestamp};

/// Each has half of the space, so that a stream of successes does not push out last night's refusal.
const SERIES: [&str; 2] = ["failed-", "placed-"];
const FILES_IN_A_SERIES: u64 = 32;
/// Each start of a worker begins a file, so one that keeps restarting would fill the directory.
const MOST_FILES: usize = 2000;
const QUEUE_LENGTH: usize = 8192;
/// Decisions are written together this often, which costs far less than a write for each.
const PAUSE: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(600);
/// File systems keep a file's time coarsely.
const FILE_TIME_SLACK: Duration = Duration::from_secs(2);

enum Entry {
    Decision(Arc<Decision<Arc<Report>>>),
    /// Is dropped once all before it are written.
    Mark(#[expect(dead_code)] oneshot::Sender<()>),
}

/// Writes on a thread of its own, so that a slow or full disk holds up no answer.
pub struct Journal {
    dir: PathBuf,
    queue: SyncSender<Entry>,
    dropped: Arc<AtomicUsize>,
}

impl Journal {
    pub fn start(dir: PathBuf, most_bytes: u64) -> io::Result<Self> {
        let ((queue, entries), dropped) = (mpsc::sync_channel(QUEUE_LENGTH), Arc::<AtomicUsize>::default());
        let series = SERIES.map(|prefix| Series { dir: dir.clone(), prefix, most_bytes: most_bytes / 2, open: None });
        let counter = dropped.clone();
        std::thread::Builder::new().name("history".into()).spawn(move || write_all(&entries, series, &counter))?;
        Ok(Self { dir, queue, dropped })
    }

    pub fn record(&self, decision: Arc<Decision<Arc<Report>>>) {
        if self.queue.try_send(Entry::Decision(decision)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Waits a little for what has been recorded to be written.
    pub async fn flush(&self) {
        let (mark, written) = oneshot::channel();
        let _ = self.queue.try_send(Entry::Mark(mark));
        let _ = tokio::time::timeout(20 * PAUSE, written).await;
    }

    pub async fn search(&self, search: &Search) -> io::Result<Vec<Decision>> {
        self.flush().await;
        let (dir, search) = (self.dir.clone(), search.clone());
        tokio::task::spawn_blocking(move || read(&dir, &search)).await?
    }
}

fn write_all(entries: &Receiver<Entry>, mut series: [Series; 2], dropped: &AtomicUsize) {
    let mut warned: Option<Instant> = None;
    while let Ok(first) = entries.recv() {
        if matches!(first, Entry::Decision(_)) {
            std::thread::sleep(PAUSE);
        }
        let batch: Vec<Entry> = std::iter::once(first).chain(entries.try_iter().take(QUEUE_LENGTH)).collect();
        let of_kind = |is_placed| {
            batch.iter().filter_map(move |entry| match entry {
                Entry::Decision(decision) if decision.is_placed() == is_placed => Some(&**decision),
                _ => None,
            })
        };
        let written = series[0].append(of_kind(false)).and(series[1].append(of_kind(true)));
        let trouble = match (written, dropped.swap(0, Relaxed)) {
            (Err(error), _) => error.to_string(),
            (Ok(()), 0) => continue,
            (Ok(()), _) => "the disk is too slow".into(),
        };
        if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            warned = Some(Instant::now());
            let dir = series[0].dir.display();
            tracing::warn!("decisions are missing from the history in {dir}: {trouble}; see [novasched] history_dir");
        }
    }
}

struct Series {
    dir: PathBuf,
    prefix: &'static str,
    most_bytes: u64,
    /// This worker's file, and its size. No other writes to it.
    open: Option<(PathBuf, u64)>,
}

impl Series {
    fn append<'a>(&mut self, decisions: impl Iterator<Item = &'a Decision<Arc<Report>>>) -> io::Result<()> {
        let (mut lines, file_bytes) = (Vec::new(), self.most_bytes / FILES_IN_A_SERIES);
        for decision in decisions {
            serde_json::to_writer(&mut lines, decision)?;
            lines.push(b'\n');
            if lines.len() as u64 + self.open.as_ref().map_or(0, |(_, size)| *size) >= file_bytes {
                self.write(&std::mem::take(&mut lines))?;
                self.open = None;
            }
        }
        if lines.is_empty() { Ok(()) } else { self.write(&lines) }
    }

    /// Opens the file each time, since another worker or the operator may have removed it. After a failure the next
    /// lines go to a new file, so that none follows half a line.
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let (path, size) = match self.open.take() {
            Some(open) if self.dir.is_dir() => open,
            _ => {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
                self.make_room()?;
                (self.dir.join(format!("{}{}.jsonl", self.prefix, Uuid::now_v7().simple())), 0)
            }
        };
        File::options().append(true).create(true).mode(0o600).open(&path)?.write_all(lines)?;
        self.open = Some((path, size + lines.len() as u64));
        Ok(())
    }

    fn make_room(&self) -> io::Result<()> {
        let mut bytes = 2 * self.most_bytes / FILES_IN_A_SERIES;
        for (number, (_, size, path)) in files(&self.dir, &[self.prefix])?.into_iter().enumerate() {
            bytes += size;
            if bytes > self.most_bytes || number >= MOST_FILES {
                // Another worker may be removing it too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// The time of the last write, the size and the path of each, newest first.
fn files(dir: &Path, prefixes: &[&str]) -> io::Result<Vec<(Timestamp, u64, PathBuf)>> {
    let is_ours = |name: &str| {
        let id = |prefix| name.strip_prefix(prefix)?.strip_suffix(".jsonl");
        prefixes.iter().filter_map(id).any(|id| id.parse::<Uuid>().is_ok())
    };
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(|_| entry.file_name().to_str().is_some_and(is_ours))?;
        Some((metadata.modified().ok()?.into(), metadata.len(), entry.path()))
    };
    let mut files: Vec<(Timestamp, u64, PathBuf)> = fs::read_dir(dir)?.flatten().filter_map(describe).collect();
    files.sort_by(|a, b| (b.0, &b.2).cmp(&(a.0, &a.2)));
    Ok(files)
}

/// Newest first, by all workers that have written there. A line that a crash has cut short is skipped.
pub fn read(dir: &Path, search: &Search) -> io::Result<Vec<Decision>> {
    let files = match files(dir, if search.only_failed { &SERIES[..1] } else { &SERIES }) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        files => files?,
    };
    let (mut found, limit) = (Vec::<Decision>::new(), search.limit.min(Search::MOST));
    let quoted = serde_json::to_string(&search.text().unwrap_or_default())?;
    let wanted = &quoted[1..quoted.len() - 1];
    for (written, _, path) in files {
        let oldest = found.last().filter(|_| found.len() == limit).map(|last| last.at).or(search.since);
        if oldest.is_some_and(|oldest| written + FILE_TIME_SLACK < oldest) {
            break;
        }
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            bytes => bytes?,
        };
        let matches = |line: &&str| {
            let is_new = |it: &Decision<IgnoredAny>| oldest.is_none_or(|oldest| it.at >= oldest);
            line.contains(wanted) && serde_json::from_str(line).is_ok_and(|it| is_new(&it) && search.matches(&it))
        };
        let text = String::from_utf8_lossy(&bytes);
        found.extend(text.lines().rev().filter(matches).filter_map(|line| serde_json::from_str(line).ok()).take(limit));
        search.trim(&mut found);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(number: u128, outcome: &str) -> Arc<Decision<Arc<Report>>> {
        let (instances, request_id) = (vec![Uuid::from_u128(number)], format!("req-{number}"));
        let at = chrono::Utc::now();
        Arc::new(Decision { at, instances, request_id, outcome: outcome.into(), ..Decision::default() })
    }

    fn ids(found: &[Decision]) -> Vec<&str> {
        found.iter().map(|it| &*it.request_id).collect()
    }

    #[tokio::test]
    async fn successes_stay_within_the_bound_and_push_out_no_refusal() {
        let (folder, most_bytes) = (tempfile::tempdir().unwrap(), 256 << 10);
        fs::write(folder.path().join("placed-notes.jsonl"), "the operator's").unwrap();
        let journal = Journal::start(folder.path().into(), most_bytes).unwrap();
        journal.record(decision(0, "refused"));
        (1..=5000).for_each(|number| journal.record(decision(number, "placed")));
        let search = |id: Option<&str>| Search { id: id.map(Into::into), limit: 2, ..Search::default() };

        assert_eq!(ids(&journal.search(&search(None)).await.unwrap()), ["req-5000", "req-4999"]);
        assert_eq!(ids(&journal.search(&search(Some(&Uuid::nil().simple().to_string()))).await.unwrap()), ["req-0"]);
        assert!(journal.search(&search(Some("req-1"))).await.unwrap().is_empty());
        let bytes: u64 = files(folder.path(), &SERIES[1..]).unwrap().iter().map(|file| file.1).sum();
        assert!((most_bytes / 3..=most_bytes / 2).contains(&bytes), "{bytes}");
        assert!(folder.path().join("placed-notes.jsonl").exists());
    }

    #[tokio::test]
    async fn a_line_that_was_cut_short_costs_no_other() {
        let folder = tempfile::tempdir().unwrap();
        for number in 1..=2 {
            let journal = Journal::start(folder.path().into(), 1 << 20).unwrap();
            journal.record(decision(number, "refused"));
            journal.flush().await;
            let (.., path) = files(folder.path(), &SERIES).unwrap().remove(0);
            File::options().append(true).open(path).unwrap().write_all(b"{\"at\":\"20\xc3").unwrap();
        }
        assert_eq!(ids(&read(folder.path(), &Search { limit: 9, ..Search::default() }).unwrap()), ["req-2", "req-1"]);
    }
}
