//! `$name`, `${name}` and `${section.name}` within values.

use std::net::UdpSocket;

use super::section::Name;
use super::{Conf, DEFAULT};

/// These limits stop options that refer to each other in a circle, or that double in length at each step.
const DEEPEST: usize = 32;
const MOST_REFERENCES: usize = 1000;

/// Does not quote the unknown name, because it is usually the rest of a password that has a `$` in it.
const UNKNOWN: &str = "holds `$` and then a name that is not a set option; write `$$` for a dollar sign";
const ENDLESS: &str = "refers with `$` to itself, or to too many options";

pub fn expand(conf: &Conf, section: &str, value: &str) -> Result<String, &'static str> {
    let mut expansion = Expansion { conf, text: String::new(), references: 0 };
    expansion.append(section, value, 0)?;
    Ok(expansion.text)
}

struct Expansion<'a> {
    conf: &'a Conf,
    text: String,
    references: usize,
}

impl Expansion<'_> {
    fn append(&mut self, section: &str, value: &str, depth: usize) -> Result<(), &'static str> {
        let value = value.replace("\\$", "$$");
        let mut rest = value.as_str();
        while let Some((before, after)) = rest.split_once('$') {
            self.text.push_str(before);
            rest = if let Some((name, after)) = reference(after) {
                self.append_option(section, name, depth + 1)?;
                after
            } else {
                self.text.push('$');
                after.strip_prefix('$').unwrap_or(after)
            };
        }
        self.text.push_str(rest);
        Ok(())
    }

    fn append_option(&mut self, section: &str, name: &str, depth: usize) -> Result<(), &'static str> {
        self.references += 1;
        if depth > DEEPEST || self.references > MOST_REFERENCES {
            return Err(ENDLESS);
        }
        let places = match name.split_once('.') {
            Some(place) => vec![place],
            None => vec![(section, name), (DEFAULT, name)],
        };
        for (section, key) in places {
            if let Some(setting) = self.conf.setting(section, &Name::new(key)) {
                return self.append(section, setting.value, depth);
            }
            if let Some(default) = nova_default(section, key) {
                return self.append(section, &default, depth);
            }
        }
        Err(UNKNOWN)
    }
}

/// Splits the text after a `$` into the name that it starts with and the remainder.
fn reference(text: &str) -> Option<(&str, &str)> {
    let braced = text.strip_prefix('{');
    let text = braced.unwrap_or(text);
    if !text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return None;
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.').unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    Some((name, if braced.is_some() { rest.strip_prefix('}')? } else { rest }))
}

/// The defaults of those options of Nova's that files commonly refer to without setting them.
fn nova_default(section: &str, key: &str) -> Option<String> {
    let value = match (section, key) {
        (DEFAULT, "host" | "console_host") => return Some(system_host_name()),
        (DEFAULT, "my_ip") => return Some(own_address()),
        (DEFAULT, "my_block_storage_ip" | "my_shared_fs_storage_ip") => "$my_ip",
        // Nova means the directory of its Python package, which is not here. This is where Debian puts it.
        (DEFAULT, "pybasedir") => "/usr/lib/python3/dist-packages",
        (DEFAULT, "state_path") => "$pybasedir",
        (DEFAULT, "instances_path") => "$state_path/instances",
        (DEFAULT, "transport_url") => "rabbit://",
        (DEFAULT, "control_exchange" | "default_availability_zone") => "nova",
        (DEFAULT, "report_interval") => "10",
        (DEFAULT, "service_down_time" | "rpc_response_timeout") => "60",
        (DEFAULT, "log_dir" | "log_file" | "tempdir" | "default_schedule_zone") => "",
        _ => return None,
    };
    Some(value.to_owned())
}

pub fn system_host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// The source address of the default route. Connecting a UDP socket only consults the routing table.
fn own_address() -> String {
    UdpSocket::bind("0.0.0.0:0")
        .and_then(|socket| socket.connect("192.0.2.0:80").and_then(|()| socket.local_addr()))
        .map_or_else(|_| "127.0.0.1".to_owned(), |address| address.ip().to_string())
}
