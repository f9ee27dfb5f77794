//! The grammar of one file.

/// One `key = value`, with its continuation lines. No `Debug`: the value may be a password.
pub struct Assignment {
    pub section: String,
    pub key: String,
    pub value: String,
    /// The value with the quotes that oslo.config takes off its first line.
    pub written: String,
    pub line: usize,
}

/// Never quotes the line, which may be a password.
#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// White space as Python's `str.strip` sees it.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// `[default]` is an ordinary section, distinct from `[DEFAULT]`.
pub fn normal_section(name: &str) -> String {
    if name == "DEFAULT" { name.to_owned() } else { name.to_lowercase() }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Assignment>, SyntaxError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut assignments: Vec<Assignment> = Vec::new();
    let mut section = None;
    let mut value_is_open = false;
    for (index, raw) in lines(bytes).enumerate() {
        let line = index + 1;
        let fail = |problem| SyntaxError { line, problem };
        if matches!(raw.first(), Some(b'#' | b';')) {
            value_is_open = false;
            continue;
        }
        let text = str::from_utf8(raw).map_err(|_| fail("this is not UTF-8 text"))?.trim_end_matches(is_space);
        if text.starts_with([' ', '\t']) {
            let open = assignments.last_mut().filter(|_| value_is_open);
            let open = open.ok_or(fail("an indented line continues a value, but none comes just before it"))?;
            for value in [&mut open.value, &mut open.written] {
                value.push('\n');
                value.push_str(text.trim_start_matches(is_space));
            }
            continue;
        }
        value_is_open = false;
        if let Some(heading) = text.strip_prefix('[') {
            let name = heading.strip_suffix(']').ok_or(fail("a section heading must end with `]`"))?;
            if name.is_empty() {
                return Err(fail("the section has no name"));
            }
            section = Some(normal_section(name));
        } else if !text.is_empty() {
            let (key, value) = text.split_once(['=', ':']).ok_or(fail("expected `option = value`"))?;
            let key = key.trim_matches(is_space);
            if key.is_empty() {
                return Err(fail("the option has no name"));
            }
            let section = section.clone().ok_or(fail("an option must follow a section heading, such as [DEFAULT]"))?;
            let written = value.trim_matches(is_space).to_owned();
            let value = unquote(&written).to_owned();
            assignments.push(Assignment { section, key: key.to_owned(), value, written, line });
            value_is_open = true;
        }
    }
    Ok(assignments)
}

/// A line ends with LF, CRLF or CR.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&b| b == b'\n').flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&b| b == b'\r'))
}

fn unquote(value: &str) -> &str {
    match value.chars().next() {
        // As in oslo.config, a value of one quote character counts as quoted, and so as empty.
        Some(quote @ ('"' | '\'')) if value.ends_with(quote) => value.get(1..value.len() - 1).unwrap_or(""),
        _ => value,
    }
}
