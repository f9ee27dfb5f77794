//! "Did you mean", for a name that may be misspelt.

/// The Jaro-Winkler similarity above which a name counts as a misspelling of another.
const LEAST_SIMILARITY: f64 = 0.8;
const MOST_LISTED: usize = 30;

/// The known name that `name` is most like, unless none is much like it.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known.into_iter().map(|other| (strsim::jaro_winkler(&name, &other.to_lowercase()), other));
    scored.filter(|(score, _)| *score > LEAST_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// The known name that is a slip of the keyboard away from `name`. Unlike [`nearest`], it is for names that may well
/// be meant as they are, and that share long prefixes.
pub fn misspelt<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, most) = (name.to_lowercase(), if name.len() < 8 { 1 } else { 2 });
    let alike = known.into_iter().filter(|other| other.len().abs_diff(name.len()) <= most);
    let scored = alike.map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other));
    scored.filter(|(slips, _)| *slips <= most).min().map(|(_, other)| other)
}

/// Says that a name is unknown, and what may have been meant.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // The name may come from a caller, and be of any length.
    let name: String = name.chars().take(255).collect();
    let known: Vec<_> = known.into_iter().collect();
    let advice = match nearest(&name, known.iter().copied()) {
        Some(other) => format!("did you mean {other:?}?"),
        None if known.is_empty() => "none is defined".to_owned(),
        None if known.len() > MOST_LISTED => format!("expected one of {}, ...", known[..MOST_LISTED].join(", ")),
        None => format!("expected one of {}", known.join(", ")),
    };
    format!("unknown {what} {name:?}; {advice}")
}
