//! The options that bear on a decision.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::oslo::{Conf, ConfError, Section};
use super::worker::heartbeats;
use crate::engine::Policy;
use crate::engine::filters::{self, Blazar, FilterClass, FilterOptions, FilterRule, Isolation};
use crate::engine::weighers::{self, LARGEST_FACTOR, MetricsOptions, Weigher, WeigherClass, WeigherOptions};
use crate::model::python;

/// Filters of releases before the oldest that we support, which old configuration files still name.
const REMOVED_FILTERS: &str = "AggregateCoreFilter AggregateDiskFilter AggregateRamFilter CoreFilter DiskFilter \
    ExactCoreFilter ExactDiskFilter ExactRamFilter RamFilter RetryFilter TrustedFilter TypeAffinityFilter";
pub(super) const ALL_FILTERS: &str = "nova.scheduler.filters.all_filters";
pub(super) const ALL_WEIGHERS: &str = "nova.scheduler.weights.all_weighers";

/// The multipliers that Nova does not let be negative.
const NOT_NEGATIVE: [&str; 3] =
    ["pci_weight_multiplier", "soft_affinity_weight_multiplier", "soft_anti_affinity_weight_multiplier"];

const ARCHITECTURES: &str = "aarch64 alpha armv6 armv7b armv7l cris i686 ia64 lm32 m68k microblaze microblazeel mips \
    mips64 mips64el mipsel openrisc parisc parisc64 ppc ppc64 ppc64le ppcemb ppcle s390 s390x sh4 sh4eb sparc sparc64 \
    unicore32 x86_64 xtensa xtensaeb";

pub fn read(conf: &Conf) -> Result<Policy, ConfError> {
    let rules = conf.section("filter_scheduler");
    with_classes(conf, || enabled_filters(&rules), || weight_classes(&rules))
}

/// Where Python is to say which classes run, this has each built-in one that may be among them.
pub fn read_for_python(conf: &Conf) -> Result<Policy, ConfError> {
    let enabled = conf.section("filter_scheduler").list_or("enabled_filters", &filters::DEFAULTS)?;
    let filters = || Ok(enabled.iter().filter_map(|name| filters::class(name)).collect());
    with_classes(conf, filters, || Ok(weighers::ALL.iter().collect()))
}

/// `max_io_ops_per_host`, if the strategy is to pack.
pub fn packs(conf: &Conf) -> Result<Option<i64>, ConfError> {
    let own = conf.section("novasched");
    match own.string_or("strategy", "nova")?.to_lowercase().as_str() {
        "nova" => Ok(None),
        "pack" => max_io_ops_per_host(&conf.section("filter_scheduler")).map(Some),
        _ => Err(own.invalid("strategy", "must be nova or pack")),
    }
}

pub fn max_io_ops_per_host(rules: &Section<'_>) -> Result<i64, ConfError> {
    rules.integer_in("max_io_ops_per_host", 0..=i64::MAX, FilterOptions::default().max_io_ops_per_host)
}

fn with_classes(
    conf: &Conf,
    filter_classes: impl FnOnce() -> Result<Vec<&'static FilterClass>, ConfError>,
    weigher_classes: impl FnOnce() -> Result<Vec<&'static WeigherClass>, ConfError>,
) -> Result<Policy, ConfError> {
    let default = Policy::default();
    let general = conf.section("DEFAULT");
    let scheduler = conf.section("scheduler");
    let rules = conf.section("filter_scheduler");
    let metrics = metrics(&conf.section("metrics"))?;
    let count = |section: &Section<'_>, name: &str, default| section.integer_in(name, 1..=i64::MAX as usize, default);
    let switch = |name: &str| scheduler.boolean_or(name, false);
    Ok(Policy {
        max_attempts: count(&scheduler, "max_attempts", default.max_attempts)?,
        max_placement_results: count(&scheduler, "max_placement_results", default.max_placement_results)?,
        host_subset_size: count(&rules, "host_subset_size", default.host_subset_size)?,
        shuffle_best_same_weighed_hosts: rules.boolean_or("shuffle_best_same_weighed_hosts", false)?,
        default_availability_zone: general
            .string_or("default_availability_zone", &default.default_availability_zone)?,
        service_down_time: service_down_time(conf)?,
        pack_numa_cells: conf.section("compute").boolean_or("packing_host_numa_cells_allocation_strategy", false)?,
        pci_in_placement: rules.boolean_or("pci_in_placement", false)?,
        disable_fallback_pcpu_query: conf.section("workarounds").boolean_or("disable_fallback_pcpu_query", false)?,

        limit_tenants_to_placement_aggregate: switch("limit_tenants_to_placement_aggregate")?,
        placement_aggregate_required_for_tenants: switch("placement_aggregate_required_for_tenants")?,
        query_placement_for_image_type_support: switch("query_placement_for_image_type_support")?,
        query_placement_for_routed_network_aggregates: switch("query_placement_for_routed_network_aggregates")?,
        enable_isolated_aggregate_filtering: switch("enable_isolated_aggregate_filtering")?,
        image_metadata_prefilter: switch("image_metadata_prefilter")?,
        // Nova 28 dropped this option.
        query_placement_for_availability_zone: conf
            .tolerate(scheduler.boolean_or("query_placement_for_availability_zone", true))
            .unwrap_or(true),

        filters: filters(conf, filter_classes()?, &metrics)?,
        weighers: weighers(conf, weigher_classes()?, metrics)?,
        plugins: None,
        packing: None,
    })
}

fn filters(
    conf: &Conf,
    classes: Vec<&'static FilterClass>,
    metrics: &MetricsOptions,
) -> Result<Vec<Arc<dyn FilterRule>>, ConfError> {
    let (rules, default) = (conf.section("filter_scheduler"), FilterOptions::default());
    let blazar = match blazar(&conf.section("blazar:physical:host"), &default.blazar) {
        // Nova has these options only once it has loaded the filter.
        read if classes.iter().all(|class| class.name != "BlazarFilter") => {
            conf.tolerate(read).unwrap_or(default.blazar)
        }
        read => read?,
    };
    let options = Arc::new(FilterOptions {
        max_io_ops_per_host: max_io_ops_per_host(&rules)?,
        max_instances_per_host: rules.integer_in(
            "max_instances_per_host",
            1..=i64::MAX,
            default.max_instances_per_host,
        )?,
        default_architecture: default_architecture(&rules)?,
        isolation: isolation(&rules)?,
        blazar,
        metrics: metrics.ratios.iter().map(|(name, _)| name.clone()).collect(),
    });
    Ok(classes.into_iter().map(|class| class.build(options.clone())).collect())
}

fn weighers(
    conf: &Conf,
    classes: Vec<&'static WeigherClass>,
    metrics: MetricsOptions,
) -> Result<Vec<Arc<dyn Weigher>>, ConfError> {
    let rules = conf.section("filter_scheduler");
    let multipliers = multipliers(&rules, &conf.section("metrics"))?;
    let image_property_weights = ratios(&rules, "image_props_weight_setting")?.into_iter().collect();
    let options = Arc::new(WeigherOptions { image_property_weights, metrics });
    let multiplier = |class: &WeigherClass| multipliers.get(class.key).copied().unwrap_or(class.default_multiplier);
    Ok(classes.into_iter().map(|class| class.build(multiplier(class), options.clone())).collect())
}

fn metrics(section: &Section<'_>) -> Result<MetricsOptions, ConfError> {
    let default = MetricsOptions::default();
    Ok(MetricsOptions {
        ratios: ratios(section, "weight_setting")?,
        required: section.boolean_or("required", default.required)?,
        weight_of_unavailable: factor(section, "weight_of_unavailable")?.unwrap_or(default.weight_of_unavailable),
    })
}

fn enabled_filters(rules: &Section<'_>) -> Result<Vec<&'static FilterClass>, ConfError> {
    let available = rules.multi_or("available_filters", &[ALL_FILTERS])?;
    let paths: Vec<_> = filters::ALL.iter().map(FilterClass::path).chain([ALL_FILTERS.into()]).collect();
    let is_built_in = |path: &String| {
        let advice = match path.contains(',') {
            true => "Repeat the option for each class".into(),
            false => advice(path, &paths, "Remove it here and from enabled_filters"),
        };
        paths.contains(path).then_some(()).ok_or_else(|| format!("{}. {advice}", not_built_in(path)))
    };
    all_of(rules, "available_filters", available.iter().map(is_built_in))?;
    let is_available = |class: &FilterClass| {
        let names = |path: &String| *path == class.path() || (path == ALL_FILTERS && class.is_in_nova());
        available.iter().any(names) || rules.is_skipped("available_filters")
    };
    let enable = |name: &String| match filters::class(name) {
        Some(class) if is_available(class) => Ok(class),
        Some(class) => Err(format!("{name} is not available. Add the line: available_filters = {}", class.path())),
        None if REMOVED_FILTERS.split(' ').any(|removed| removed == name) => {
            Err(format!("{name} was removed from Nova, which cannot schedule with it either. Remove it from the list"))
        }
        None => {
            let names: Vec<_> = filters::ALL.iter().map(|class| class.name.to_owned()).collect();
            Err(format!("{}. {}", not_built_in(name), advice(name, &names, "Remove it from the list")))
        }
    };
    all_of(rules, "enabled_filters", rules.list_or("enabled_filters", &filters::DEFAULTS)?.iter().map(enable))
}

/// As in Nova, a weigher that is listed twice counts twice.
fn weight_classes(rules: &Section<'_>) -> Result<Vec<&'static WeigherClass>, ConfError> {
    let paths: Vec<_> = weighers::ALL.iter().map(WeigherClass::path).chain([ALL_WEIGHERS.into()]).collect();
    let choose = |path: &String| match paths.contains(path) {
        true => Ok(weighers::ALL.iter().filter(|class| path == ALL_WEIGHERS || *path == class.path()).collect()),
        false => Err(format!("{}. {}", not_built_in(path), advice(path, &paths, "Remove it from the list"))),
    };
    let given = rules.list_or("weight_classes", &[ALL_WEIGHERS])?;
    Ok(all_of::<Vec<_>>(rules, "weight_classes", given.iter().map(choose))?.concat())
}

/// An option's items, or one error that tells of every wrong one.
fn all_of<T>(
    section: &Section<'_>,
    name: &str,
    items: impl Iterator<Item = Result<T, String>>,
) -> Result<Vec<T>, ConfError> {
    let mut wrong = Vec::new();
    let right = items.filter_map(|item| item.map_err(|why| wrong.push(why)).ok()).collect();
    if wrong.is_empty() { Ok(right) } else { Err(section.invalid(name, wrong.join("; "))) }
}

fn not_built_in(name: &str) -> String {
    format!("{name:?} is not built into novasched")
}

fn advice(given: &str, known: &[String], removal: &str) -> String {
    let class = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let distance = |name: &&String| strsim::osa_distance(&class(given), &class(name));
    let loading = match given.contains('.') {
        true => "set [novasched] python to the interpreter that has Nova",
        false => "name its class in available_filters, or the interpreter whose Nova has it in [novasched] python",
    };
    match known.iter().min_by_key(distance).filter(|name| distance(name) <= 2) {
        Some(name) => format!("Did you mean {name}?"),
        None => format!("{removal}, or let Python load it: {loading}"),
    }
}

fn service_down_time(conf: &Conf) -> Result<Duration, ConfError> {
    let general = conf.section("DEFAULT");
    if general.string_or("servicegroup_driver", "db")? != "db" {
        let why = "novasched reads heartbeats from the database only. Set this to db on every Nova service";
        return Err(general.invalid("servicegroup_driver", why));
    }
    Ok(heartbeats(conf)?.1)
}

fn default_architecture(rules: &Section<'_>) -> Result<Option<String>, ConfError> {
    const NAME: &str = "image_properties_default_architecture";
    match rules.non_empty(NAME)? {
        Some(given) if !ARCHITECTURES.split(' ').any(|known| known == given) => {
            Err(rules.invalid(NAME, format!("must be one of: {ARCHITECTURES}")))
        }
        architecture => Ok(architecture),
    }
}

fn isolation(rules: &Section<'_>) -> Result<Isolation, ConfError> {
    let namespace = rules.non_empty("aggregate_image_properties_isolation_namespace")?;
    let separator = rules.string_or("aggregate_image_properties_isolation_separator", ".")?;
    Ok(Isolation {
        images: rules.list_or("isolated_images", &[])?.into_iter().collect(),
        hosts: rules.list_or("isolated_hosts", &[])?.into_iter().collect(),
        restrict_hosts_to_images: rules.boolean_or("restrict_isolated_hosts_to_isolated_images", true)?,
        property_prefix: namespace.map(|namespace| namespace + &separator).unwrap_or_default(),
    })
}

fn blazar(section: &Section<'_>, default: &Blazar) -> Result<Blazar, ConfError> {
    Ok(Blazar {
        free_pool: section.string_or("aggregate_freepool_name", &default.free_pool)?,
        allow_preemptibles: section.boolean_or("allow_preemptibles", default.allow_preemptibles)?,
        preemptible_pool: section.string_or("preemptible_aggregate", &default.preemptible_pool)?,
        owner_key: section.string_or("blazar_owner", &default.owner_key)?,
        zone_prefix: section.string_or("blazar_az_prefix", &default.zone_prefix)?,
    })
}

/// The multipliers that are set, by [`WeigherClass::key`]. Those of weighers that are not enabled are checked too.
fn multipliers(rules: &Section<'_>, metrics: &Section<'_>) -> Result<BTreeMap<&'static str, f64>, ConfError> {
    let mut multipliers = BTreeMap::new();
    for class in weighers::ALL {
        let (section, name) = class.key.strip_prefix("metrics_").map_or((rules, class.key), |name| (metrics, name));
        if let Some(multiplier) = factor(section, name)? {
            if multiplier < 0.0 && NOT_NEGATIVE.contains(&name) {
                return Err(section.invalid(name, "must not be negative"));
            }
            multipliers.insert(class.key, multiplier);
        }
    }
    Ok(multipliers)
}

fn factor(section: &Section<'_>, name: &str) -> Result<Option<f64>, ConfError> {
    section.float(name)?.map(|number| bounded(section, name, number)).transpose()
}

fn bounded(section: &Section<'_>, name: &str, number: f64) -> Result<f64, ConfError> {
    let why = || format!("{number:e} is not a number from -{LARGEST_FACTOR:e} to {LARGEST_FACTOR:e}");
    Some(number).filter(|number| number.abs() <= LARGEST_FACTOR).ok_or_else(|| section.invalid(name, why()))
}

/// A list of `name=number`. Nova starts in spite of a malformed item, so a file that has one must go on working.
fn ratios(section: &Section<'_>, name: &str) -> Result<Vec<(String, f64)>, ConfError> {
    let mut ratios = Vec::new();
    for item in section.list_or(name, &[])? {
        let parts = item.split_once('=').filter(|(key, _)| !key.is_empty());
        match parts.and_then(|(key, number)| Some((key, python::float(number)?))) {
            Some((key, number)) => ratios.push((key.to_owned(), bounded(section, name, number)?)),
            None => section.warn(name, format!("ignoring {item:?}, which is not name=number")),
        }
    }
    Ok(ratios)
}

#[cfg(test)]
mod tests;
