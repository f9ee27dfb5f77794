//! Finds a URL that was typed in the wrong place, where an error or a log would show its password.

use std::ffi::OsString;

use crate::config::oslo::is_url_with_password;

const SCHEMES: [&str; 4] = ["mysql", "mariadb", "rabbit", "amqp"];
const FLAGS_FOR_URLS: [&str; 2] = ["--ledger", "--transport-url"];

/// Its position, with the program's name at 0.
pub fn find(arguments: &[OsString]) -> Option<usize> {
    let is_stray = |pair: &[OsString]| {
        let (previous, argument) = (pair[0].to_string_lossy(), pair[1].to_string_lossy());
        // The quotes of `"--ledger URL"` make it one argument, which is no flag.
        let (flag, value) = match argument.split_once(['=', ' ']).filter(|_| argument.starts_with("--")) {
            Some((flag, value)) if argument[flag.len()..].starts_with('=') => (flag, value),
            Some((_, value)) => ("", value),
            None => (&*previous, &*argument),
        };
        is_ours(value) && is_url_with_password(value) && !FLAGS_FOR_URLS.contains(&flag)
    };
    arguments.windows(2).position(is_stray).map(|index| index + 1)
}

fn is_ours(text: &str) -> bool {
    let Some((scheme, _)) = text.split_once("://") else { return false };
    SCHEMES.iter().any(|known| scheme.starts_with(known)) && !scheme.contains(['=', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_a_password_is_found_unless_its_flag_takes_one() {
        for (line, position) in [
            ("serve|mysql://me:hush@db/fleet", Some(2)),
            ("serve|--config-file|mariadb+pymysql://me@db/fleet?password=hush", Some(3)),
            ("serve|--config-file=rabbit://me:hush@broker/", Some(2)),
            ("show|--ledger mysql://me:hush@db/fleet", Some(2)),
            ("serve|--ledger|mysql://me:hush@db/fleet|--transport-url=rabbit://me:hush@broker/", None),
            ("request|--label|mysql=mysql://me:mine@db/shop|--label=site=https://me:mine@shop", None),
            ("cordon|a|--reason|mysql://db:3306/shop is slow", None),
        ] {
            let arguments: Vec<_> = ["novasched"].into_iter().chain(line.split('|')).map(OsString::from).collect();
            assert_eq!(find(&arguments), position, "{line}");
        }
    }
}
