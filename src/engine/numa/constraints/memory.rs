//! Page sizes and memory locking, from a flavor and an image.

use super::{property, spec};
use crate::model::numa::PageSize;
use crate::model::{Fault, Flavor, Image, python};

/// `hw:mem_page_size`, which `hw_mem_page_size` may narrow if it is `large` or `any`.
pub(super) fn page_size(flavor: &Flavor, image: &Image) -> Result<Option<PageSize>, Fault> {
    let by_flavor = spec(flavor, "hw:mem_page_size");
    let size = by_flavor.map(parse_page_size).transpose()?.flatten();
    match (property(image, "hw_mem_page_size"), size) {
        (None, _) => Ok(size),
        (Some(by_image), Some(PageSize::Large | PageSize::Any)) => parse_page_size(by_image),
        (Some(by_image), _) => Err(Fault::nova(
            "MemoryPageSizeForbidden",
            format!("Page size {by_image} forbidden against '{}'", by_flavor.unwrap_or("<empty>")),
        )),
    }
}

/// A size of zero asks for nothing.
fn parse_page_size(text: &str) -> Result<Option<PageSize>, Fault> {
    let bytes = match text {
        "any" => return Ok(Some(PageSize::Any)),
        "large" => return Ok(Some(PageSize::Large)),
        "small" => return Ok(Some(PageSize::Small)),
        _ if is_digits(text) => text.parse::<u64>().ok().and_then(|kb| kb.checked_mul(1024)),
        _ => parse_bytes(text),
    };
    let invalid = || Fault::nova("MemoryPageSizeInvalid", format!("Invalid memory page size '{text}'"));
    bytes.map(|bytes| (bytes > 0).then_some(PageSize::Kb(bytes / 1024))).ok_or_else(invalid)
}

/// oslo's `string_to_bytes`: `2MB`, `1GiB`, `0.5Gb`. Prefixes are binary, and a small `b` means bits.
fn parse_bytes(text: &str) -> Option<u64> {
    let in_bits = || text.strip_suffix("bit").or(text.strip_suffix('b')).map(|rest| (rest, 0.125));
    let (rest, unit) = text.strip_suffix('B').map(|rest| (rest, 1.0)).or_else(in_bits)?;
    let prefixed = "KMGTPEZYRQ".chars().zip(1..).find_map(|(prefix, power)| {
        rest.strip_suffix('i').unwrap_or(rest).strip_suffix(prefix).map(|number| (number, power))
    });
    let (number, power) = prefixed.unwrap_or((rest, 0));
    let number = number.strip_prefix('+').unwrap_or(number);
    let (whole, fraction) = number.split_once('.').unwrap_or(("", number));
    if !is_digits(fraction) || !(whole.is_empty() || is_digits(whole)) {
        return None;
    }
    let bytes = (number.parse::<f64>().ok()? * unit * 1024f64.powi(power)).ceil();
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `hw:locked_memory` and `hw_locked_memory` must agree, and need a page size.
pub(super) fn check_locking(flavor: &Flavor, image: &Image) -> Result<(), Fault> {
    let by_flavor = flavor.extra_specs.get("hw:locked_memory").map(|text| python::is_yes(text));
    let by_image = image.properties.get("hw_locked_memory").and_then(|value| value.as_bool());
    if let Some((by_flavor, _)) = by_flavor.zip(by_image).filter(|(one, other)| one != other) {
        let (by_flavor, by_image) = if by_flavor { ("True", "False") } else { ("False", "True") };
        return Err(Fault::nova(
            "FlavorImageLockedMemoryConflict",
            format!(
                "locked_memory value in image ({by_image}) and flavor ({by_flavor}) conflict. A consistent value is \
                 expected if both specified."
            ),
        ));
    }
    if by_flavor.or(by_image) == Some(true) && spec(flavor, "hw:mem_page_size").is_none() {
        let message = "locked_memory value in image or flavor is forbidden when mem_page_size is not set.";
        return Err(Fault::nova("LockMemoryForbidden", message));
    }
    Ok(())
}
