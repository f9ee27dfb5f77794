//! ImagePropertiesFilter: the hypervisor can run the image's architecture, hypervisor type and VM mode.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::Value;

use super::support::by_platform::ByPlatform;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Platform, Reason, image_names, python};

struct ImageProperties<'a> {
    fleet: &'a Fleet,
    wanted: Vec<Cow<'a, str>>,
    versions: Option<&'a str>,
    address_bits: i64,
    memory: ByPlatform,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    let properties = &context.request.image.properties;
    let text = |name: &str| properties.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let defaults =
        [("hw_architecture", options.default_architecture.as_deref()), ("img_hv_type", None), ("hw_vm_mode", None)];
    let wanted: Vec<_> = (defaults.into_iter())
        .filter_map(|(name, default)| Some(image_names::canonical(name, text(name).or(default)?)))
        .collect();
    // As in Nova, the version and the address width count only beside one of the three.
    if wanted.is_empty() {
        return Ok(None);
    }
    ready(ImageProperties {
        fleet: context.fleet,
        wanted,
        versions: text("img_hv_requested_version"),
        address_bits: properties
            .get("hw_maxphysaddr_bits")
            .and_then(|bits| python::int(&python::text(bits)))
            .unwrap_or(0),
        memory: ByPlatform::default(),
    })
}

impl ImageProperties<'_> {
    fn objection(&self, platform: &Platform) -> Result<Option<Reason>, Fault> {
        // Nova looks for each value anywhere in the triple, so `xen` may match a type or a mode.
        let runs = |triple: &[String; 3]| self.wanted.iter().all(|wanted| triple.iter().any(|part| part == wanted));
        if !platform.supported_instances.iter().any(runs) {
            let wanted = self.wanted.iter().map(|wanted| wanted.as_ref().into()).collect();
            return Ok(Some(Reason::never(Cause::PlatformUnsupported(wanted))));
        }
        if let Some(versions) = self.versions.filter(|_| platform.hypervisor_version > 0)
            && !satisfies(platform.hypervisor_version.unsigned_abs(), versions).ok_or_else(bad_versions)?
        {
            return Ok(Some(Reason::never(Cause::HypervisorVersion { wanted: versions.into() })));
        }
        // Nova means to do this, but fails on any image that asks: it never parses `cpu_info` here.
        let bits =
            platform.cpu_info["maxphysaddr"]["bits"].as_i64().filter(|&bits| bits != 0 && bits < self.address_bits);
        Ok(bits.map(|bits| Reason::never(Cause::TooFewAddressBits).short(self.address_bits, bits)))
    }
}

impl Filter for ImageProperties<'_> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        let platform = &self.fleet.host(id).node.platform;
        self.memory.verdict(platform, || Ok(self.objection(platform)?.is_none()))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let objection = self.objection(&self.fleet.host(id).node.platform);
        objection.ok().flatten().unwrap_or_else(|| Reason::never(Cause::ImageUnsupported))
    }
}

fn bad_versions() -> Fault {
    Fault::invalid("The image's img_hv_requested_version must be a list of conditions, such as \">=6.0, <9\".")
}

/// Whether a version such as 6002001 meets conditions such as `>=6.2, !=7`. `None` if they are malformed.
fn satisfies(version: u64, conditions: &str) -> Option<bool> {
    let mut have: Vec<u64> = std::iter::successors(Some(version), |rest| Some(rest / 1000).filter(|&rest| rest > 0))
        .map(|rest| rest % 1000)
        .collect();
    have.reverse();
    let have = without_final_zeros(have);
    python::comma_items(conditions).try_fold(true, |so_far, condition| {
        let (operator, wanted) = condition.split_at(condition.find(|c| !"<>=!".contains(c))?);
        let (release, offset) = parse_version(wanted.trim_start())?;
        let order = have.cmp(&release).then(offset.reverse());
        let holds = match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            "==" => order.is_eq(),
            "!=" => order.is_ne(),
            ">=" => order.is_ge(),
            ">" => order.is_gt(),
            _ => return None,
        };
        Some(so_far && holds)
    })
}

/// The numbers of a Python package version, and whether a suffix puts it before or after the plain release.
fn parse_version(text: &str) -> Option<(Vec<u64>, Ordering)> {
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let (numbers, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let numbers = numbers.strip_suffix('.').filter(|_| !suffix.is_empty()).unwrap_or(numbers);
    let release = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let label = suffix.trim_start_matches(['-', '_']).split(|c: char| !c.is_ascii_alphabetic()).next()?;
    let offset = match label.to_ascii_lowercase().as_str() {
        _ if suffix.is_empty() => Ordering::Equal,
        _ if suffix.contains(python::is_space) => return None,
        "a" | "alpha" | "b" | "beta" | "c" | "rc" | "pre" | "preview" | "dev" => Ordering::Less,
        "post" | "rev" | "r" => Ordering::Greater,
        "" if suffix.len() > 1 && suffix.starts_with(['-', '+']) => Ordering::Greater,
        _ => return None,
    };
    Some((without_final_zeros(release), offset))
}

fn without_final_zeros(mut numbers: Vec<u64>) -> Vec<u64> {
    while numbers.last() == Some(&0) {
        numbers.pop();
    }
    numbers
}
