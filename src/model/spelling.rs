//! Compares the names of hosts, nodes and zones.

/// As Nova compares them, with Python's `lower`, which knows more letters than ASCII's.
pub fn same_in_any_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}
