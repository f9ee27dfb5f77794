//! An amount of memory or disk, as people write it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Each is 1,024 times the one before. `GB` and `G` mean `GiB`, as they do throughout Nova.
const UNITS: [&str; 5] = ["KiB", "MiB", "GiB", "TiB", "PiB"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    kib: i64,
}

impl Size {
    pub fn from_mib(mib: i64) -> Self {
        Self { kib: mib.saturating_mul(1024) }
    }

    pub fn kib(self) -> i64 {
        self.kib
    }

    /// Rounded down.
    pub fn mib(self) -> i64 {
        self.kib >> 10
    }

    /// Rounded down.
    pub fn gib(self) -> i64 {
        self.kib >> 20
    }

    pub fn whole_mib(self) -> Result<i64, String> {
        self.whole(1)
    }

    pub fn whole_gib(self) -> Result<i64, String> {
        self.whole(2)
    }

    fn whole(self, power: usize) -> Result<i64, String> {
        let (count, unit) = (self.kib >> (10 * power), UNITS[power]);
        match count << (10 * power) == self.kib {
            true => Ok(count),
            false => Err(format!("Nova counts this in whole {unit}; write {}{unit}, say", count + 1)),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.trim_start().to_ascii_uppercase();
        let not_a_size = || format!("{text:?} is not a size; write it like 512MiB, 16GiB or 1.5TiB");
        let number: f64 = number.parse().map_err(|_| not_a_size())?;
        if unit.is_empty() && number != 0.0 {
            return Err(format!("{text} has no unit; write {text}MiB or {text}GiB"));
        }
        let is_written =
            |known: &&str| unit.strip_prefix(&known[..1]).is_some_and(|rest| ["", "B", "I", "IB"].contains(&rest));
        let power = UNITS.iter().position(is_written).or(unit.is_empty().then_some(0)).ok_or_else(not_a_size)?;
        let kib = number * (1u64 << (10 * power)) as f64;
        // Placement holds amounts in 32 bits, and the largest unit that it counts in is the GiB.
        if kib >= (1u64 << 51) as f64 {
            return Err(format!("{text} is too large; the limit is just under 2048PiB"));
        }
        Ok(Self { kib: kib as i64 })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.kib.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        match self.kib {
            0 => formatter.write_str("0"),
            kib => write!(formatter, "{}{}", kib >> (10 * power), UNITS[power]),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Written;
        impl de::Visitor<'_> for Written {
            type Value = Size;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a size such as \"16GiB\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Size, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Size, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["16GiB", "16 GiB", "16GB", "16g", "16Gi", " 16384 mb ", "0.015625TiB", "16\u{a0}GiB"] {
            assert_eq!(text.parse::<Size>().map(Size::mib), Ok(16_384), "{text}");
        }
        assert_eq!("0".parse(), Ok(Size::default()));
    }

    #[test]
    fn refuses_to_guess() {
        assert_eq!("512".parse::<Size>(), Err("512 has no unit; write 512MiB or 512GiB".into()));
        for text in ["", "GiB", "-1GiB", "1,5TiB", "1.2.3GiB", "4 gigs", "1e3GiB", "9999PiB", "1é"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn is_written_in_its_largest_whole_unit() {
        let written = ["1.5TiB", "2048MB", "0", "4K"].map(|text| text.parse::<Size>().unwrap().to_string());
        assert_eq!(written, ["1536GiB", "2GiB", "0", "4KiB"]);
    }
}
