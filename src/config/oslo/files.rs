//! Which files are read, in which order, and who else can read them.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::ConfError;
use super::ini::{self, Assignment};

const LARGEST_FILE: u64 = 16 << 20;

/// A `--config-file` or `--config-dir` argument.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConfSource {
    File(PathBuf),
    Dir(PathBuf),
}

/// A file that was read.
pub struct ConfFile {
    pub path: PathBuf,
    mode: u32,
    pub(super) assignments: Vec<Assignment>,
}

impl ConfFile {
    pub(super) fn read(path: PathBuf) -> Result<Self, ConfError> {
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| {
            let mode = file.metadata()?.permissions().mode();
            file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
            Ok(mode)
        });
        let mode = read.map_err(|error| ConfError::new(format!("cannot read {}: {error}", path.display())))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(ConfError::new(format!("{} is larger than {} MiB", path.display(), LARGEST_FILE >> 20)));
        }
        Self::parse(path, mode, &bytes)
    }

    pub(super) fn parse(path: PathBuf, mode: u32, bytes: &[u8]) -> Result<Self, ConfError> {
        match ini::parse(bytes) {
            Ok(assignments) => Ok(Self { path, mode, assignments }),
            Err(error) => Err(ConfError::new(format!("{}:{}: {}", path.display(), error.line, error.problem))),
        }
    }

    /// Says what is wrong if the file, or one that it names, holds a secret and is open beyond its owner and group.
    pub fn exposures(&self) -> impl Iterator<Item = String> {
        let own = self.assignments.iter().find(|assignment| is_secret(assignment));
        let own = own.and_then(|secret| exposure(&self.path, self.mode, secret));
        let named = self.assignments.iter().flat_map(|assignment| {
            secret_files(assignment)
                .filter_map(move |path| exposure(&path, path.metadata().ok()?.permissions().mode(), assignment))
        });
        own.into_iter().chain(named)
    }
}

fn exposure(path: &Path, mode: u32, Assignment { section, key, .. }: &Assignment) -> Option<String> {
    let access = match mode & 0o006 {
        0 => return None,
        0o004 => "read",
        0o002 => "write",
        _ => "read and write",
    };
    let path = path.display();
    Some(format!("{path} holds a secret ([{section}] {key}) and every user can {access} it; run `chmod o-rw {path}`"))
}

/// The private keys and password files that an option names, itself or in its URL's query.
fn secret_files(Assignment { key, value, .. }: &Assignment) -> impl Iterator<Item = PathBuf> {
    let query = value.split_once('?').map_or("", |(_, query)| query);
    let settings = url::form_urlencoded::parse(query.as_bytes()).chain([(key.into(), value.into())]);
    settings.filter_map(|(key, value)| {
        let path = expand_home(Path::new(&*value));
        let is_secret = match &*key {
            "keyfile" | "ssl_key" | "ssl_key_file" | "kombu_ssl_keyfile" => true,
            "certfile" | "ssl_cert" | "ssl_cert_file" | "kombu_ssl_certfile" => mentions(&path, "PRIVATE KEY"),
            "read_default_file" => mentions(&path, "password"),
            _ => false,
        };
        is_secret.then_some(path)
    })
}

fn mentions(path: &Path, word: &str) -> bool {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
    read.is_ok() && String::from_utf8_lossy(&bytes).contains(word)
}

fn is_secret(Assignment { key, value, .. }: &Assignment) -> bool {
    let named_so = ["password", "secret", "token", "secret_key"].iter().any(|ending| key.ends_with(ending));
    let is_switch = super::section::parse_boolean(value).is_some();
    (named_so && !value.is_empty() && !is_switch) || is_url_with_password(value)
}

pub fn is_url_with_password(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| {
        rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) || rest.contains("password=")
    })
}

/// The directories in which Nova looks for its configuration, best first.
pub(super) fn default_places() -> Vec<PathBuf> {
    let home = env::home_dir().into_iter().flat_map(|home| [home.join(".nova"), home]);
    let snaps = ["SNAP_COMMON", "SNAP"].into_iter().filter_map(env::var_os).filter(|root| !root.is_empty());
    home.chain(["/etc/nova".into(), "/etc".into()]).chain(snaps.map(|root| Path::new(&root).join("etc/nova"))).collect()
}

/// The files to read; later ones override earlier ones. `places` are searched for files unless `--config-file` is
/// given, and for directories unless `--config-dir` is.
pub(super) fn paths(
    given: &[ConfSource],
    places: &[PathBuf],
    warn: impl Fn(ConfError),
) -> Result<Vec<PathBuf>, ConfError> {
    let find = |name: &str| places.iter().map(|place| place.join(name)).find(|path| path.exists());
    let mut sources = Vec::new();
    if !given.iter().any(|source| matches!(source, ConfSource::File(_))) {
        sources.extend(["nova.conf", "nova-scheduler.conf"].into_iter().filter_map(find).map(ConfSource::File));
    }
    if !given.iter().any(|source| matches!(source, ConfSource::Dir(_))) {
        sources.extend(["nova.conf.d", "nova-scheduler.conf.d"].into_iter().filter_map(find).map(ConfSource::Dir));
    }
    let mut paths = Vec::new();
    for source in sources.iter().chain(given) {
        match source {
            ConfSource::File(path) => paths.push(expand_home(path)),
            ConfSource::Dir(path) => match conf_files_in(&expand_home(path)) {
                Ok(files) => paths.extend(files),
                Err(error) => {
                    let why = format!("cannot read the directory {}: {error}", expand_home(path).display());
                    if error.kind() == ErrorKind::NotFound {
                        return Err(ConfError::new(why));
                    }
                    warn(ConfError::new(format!("{why}; as in Nova, it counts as empty")));
                }
            },
        }
    }
    Ok(paths)
}

/// A shell leaves the `~` in `--config-file=~/nova.conf` alone.
fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn conf_files_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = dir.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name.as_encoded_bytes().ends_with(b".conf") && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}
