//! The name of a ledger.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::database::url::Address;

#[derive(Clone, Debug)]
pub enum LedgerAddress {
    File(PathBuf),
    Database(Box<Address>),
}

impl LedgerAddress {
    /// An error quotes nothing, since a URL holds a password.
    pub fn parse(written: &OsStr) -> Result<Self, String> {
        let text = written.to_string_lossy();
        let is_ours = ["mysql:", "mysql+", "mariadb:", "mariadb+"].iter().any(|start| text.trim().starts_with(start));
        let has_login = !text.starts_with(['/', '.']) && text.split_once(':').is_some_and(|(_, it)| it.contains('@'));
        match (is_ours, text.contains("://")) {
            (false, false) if !has_login || Path::new(written).exists() => Ok(Self::File(written.into())),
            (true, true) => Address::parse(&text, "")
                .map(|address| Self::Database(address.into()))
                .map_err(|why| format!("the ledger's URL {why}")),
            _ => Err("a ledger is the path of a file, or mysql://USER:PASSWORD@HOST/DATABASE".into()),
        }
    }
}

impl fmt::Display for LedgerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Database(address) => match &**address {
                Address { socket: Some(socket), database, .. } => write!(formatter, "{database} at {socket}"),
                Address { host, port, database, .. } => write!(formatter, "mysql://{host}:{port}/{database}"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_url_shows_its_password() {
        let shown = |text: &str| LedgerAddress::parse(text.as_ref()).map(|address| format!("{address} {address:?}"));
        assert!(shown("mysql://me:hush@db/fleet").unwrap().starts_with("mysql://db:3306/fleet "));
        assert!(shown("data/my ledger").unwrap().starts_with("data/my ledger "));
        assert!(shown("./a:b@c").unwrap().starts_with("./a:b@c "));
        for text in [
            "me:hush@db/fleet",
            "mysql://me:hush@db/fleet",
            "mariadb+pymysql://me@db/fleet?password=hush",
            "mysql://me:hush@db",
            "mysql://me:hush@hush@db/fleet",
            "mysql://me:hush/fleet",
            "mysql:/me:hush@db/fleet",
            "postgres://me:hush@db/fleet",
        ] {
            assert!(!shown(text).unwrap_or_else(|why| why).contains("hush"), "{text}");
        }
    }
}
