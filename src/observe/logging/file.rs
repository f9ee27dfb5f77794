//! A file that follows its name through log rotation.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

#[derive(Debug)]
pub struct LogFile {
    path: PathBuf,
    open: Mutex<(File, Identity)>,
}

/// Device and inode.
type Identity = (u64, u64);

impl LogFile {
    /// A new file is closed to all but its owner and group.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), open: Mutex::new(open(path)?) })
    }

    /// Appends in one write, so that workers can share the file. Opens it anew if it was renamed or removed.
    pub fn append(&self, line: &str) -> io::Result<()> {
        let named = self.path.metadata().ok().as_ref().map(identity);
        let mut current = self.open.lock();
        // If a new file cannot be made, the old one is better than none.
        if named != Some(current.1)
            && let Ok(reopened) = open(&self.path)
        {
            *current = reopened;
        }
        current.0.write_all(line.as_bytes())
    }
}

fn open(path: &Path) -> io::Result<(File, Identity)> {
    let file = OpenOptions::new().create(true).append(true).mode(0o640).open(path)?;
    let identity = identity(&file.metadata()?);
    Ok((file, identity))
}

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}
