use super::*;

/// All that the options can set, with Nova's default rules enabled.
#[derive(Default)]
struct Expected {
    policy: Policy,
    filters: FilterOptions,
    weighers: WeigherOptions,
    multipliers: BTreeMap<&'static str, f64>,
}

impl Expected {
    /// Rules cannot be compared, but the built-in ones print all their options.
    fn printed(self) -> String {
        let Self { mut policy, filters, weighers, multipliers } = self;
        for filter in &mut policy.filters {
            *filter = filters::class(filter.name()).unwrap().build(filters.clone().into());
        }
        for (weigher, class) in policy.weighers.iter_mut().zip(weighers::ALL) {
            let multiplier = multipliers.get(class.key).copied().unwrap_or(class.default_multiplier);
            *weigher = class.build(multiplier, weighers.clone().into());
        }
        format!("{policy:?}")
    }
}

fn policy(text: &str) -> Result<Policy, ConfError> {
    read(&Conf::parse(text).unwrap())
}

#[test]
fn an_empty_file_gives_novas_defaults() {
    let policy = policy("").unwrap();
    assert_eq!(format!("{policy:?}"), format!("{:?}", Policy::default()));
    assert_eq!((policy.filters.len(), policy.weighers.len(), policy.needs_image_properties()), (5, 13, false));
}

#[test]
fn each_option_sets_its_own_field() {
    type Change = fn(&mut Expected);
    let cases: &[(&str, &str, Change)] = &[
        ("DEFAULT", "default_availability_zone = z", |p| p.policy.default_availability_zone = "z".into()),
        ("DEFAULT", "service_down_time = 120", |p| p.policy.service_down_time = Duration::from_secs(120)),
        ("DEFAULT", "report_interval = 61", |p| p.policy.service_down_time = Duration::from_secs(152)),
        ("scheduler", "max_attempts = 9", |p| p.policy.max_attempts = 9),
        ("scheduler", "max_placement_results = 9", |p| p.policy.max_placement_results = 9),
        ("scheduler", "limit_tenants_to_placement_aggregate = on", |p| {
            p.policy.limit_tenants_to_placement_aggregate = true
        }),
        ("scheduler", "placement_aggregate_required_for_tenants = on", |p| {
            p.policy.placement_aggregate_required_for_tenants = true
        }),
        ("scheduler", "query_placement_for_image_type_support = on", |p| {
            p.policy.query_placement_for_image_type_support = true
        }),
        ("scheduler", "query_placement_for_routed_network_aggregates = on", |p| {
            p.policy.query_placement_for_routed_network_aggregates = true
        }),
        ("scheduler", "enable_isolated_aggregate_filtering = on", |p| {
            p.policy.enable_isolated_aggregate_filtering = true
        }),
        ("scheduler", "image_metadata_prefilter = on", |p| p.policy.image_metadata_prefilter = true),
        ("scheduler", "query_placement_for_availability_zone = no", |p| {
            p.policy.query_placement_for_availability_zone = false
        }),
        ("compute", "packing_host_numa_cells_allocation_strategy = on", |p| p.policy.pack_numa_cells = true),
        ("workarounds", "disable_fallback_pcpu_query = on", |p| p.policy.disable_fallback_pcpu_query = true),
        ("filter_scheduler", "host_subset_size = 9", |p| p.policy.host_subset_size = 9),
        ("filter_scheduler", "shuffle_best_same_weighed_hosts = on", |p| {
            p.policy.shuffle_best_same_weighed_hosts = true
        }),
        ("filter_scheduler", "pci_in_placement = on", |p| p.policy.pci_in_placement = true),
        ("filter_scheduler", "enabled_filters =", |p| p.policy.filters.clear()),
        ("filter_scheduler", "weight_classes =", |p| p.policy.weighers.clear()),
        ("filter_scheduler", "max_io_ops_per_host = 0", |p| p.filters.max_io_ops_per_host = 0),
        ("filter_scheduler", "max_instances_per_host = 9", |p| p.filters.max_instances_per_host = 9),
        ("filter_scheduler", "image_properties_default_architecture = mips64", |p| {
            p.filters.default_architecture = Some("mips64".into())
        }),
        ("filter_scheduler", "isolated_hosts = a", |p| p.filters.isolation.hosts = ["a".into()].into()),
        ("filter_scheduler", "isolated_images = a", |p| p.filters.isolation.images = ["a".into()].into()),
        ("filter_scheduler", "restrict_isolated_hosts_to_isolated_images = no", |p| {
            p.filters.isolation.restrict_hosts_to_images = false
        }),
        ("filter_scheduler", "aggregate_image_properties_isolation_namespace = hw", |p| {
            p.filters.isolation.property_prefix = "hw.".into()
        }),
        ("filter_scheduler", "ram_weight_multiplier = -2", |p| {
            p.multipliers = [("ram_weight_multiplier", -2.0)].into()
        }),
        ("filter_scheduler", "image_props_weight_setting = a=1, a=2", |p| {
            p.weighers.image_property_weights = [("a".into(), 2.0)].into()
        }),
        ("metrics", "weight_multiplier = 3", |p| p.multipliers = [("metrics_weight_multiplier", 3.0)].into()),
        ("metrics", "weight_setting = a=1, b, =2, c=x, d= -2", |p| {
            p.filters.metrics = vec!["a".into(), "d".into()];
            p.weighers.metrics.ratios = vec![("a".into(), 1.0), ("d".into(), -2.0)]
        }),
        ("metrics", "required = no", |p| p.weighers.metrics.required = false),
        ("metrics", "weight_of_unavailable = -1", |p| p.weighers.metrics.weight_of_unavailable = -1.0),
        ("blazar:physical:host", "aggregate_freepool_name = x", |p| p.filters.blazar.free_pool = "x".into()),
        ("blazar:physical:host", "allow_preemptibles = on", |p| p.filters.blazar.allow_preemptibles = true),
        ("blazar:physical:host", "preemptible_aggregate = x", |p| p.filters.blazar.preemptible_pool = "x".into()),
        ("blazar:physical:host", "blazar_owner = x", |p| p.filters.blazar.owner_key = "x".into()),
        ("blazar:physical:host", "blazar_az_prefix = x", |p| p.filters.blazar.zone_prefix = "x".into()),
    ];
    for (section, line, change) in cases {
        let mut expected = Expected::default();
        change(&mut expected);
        let expected = expected.printed();
        assert_ne!(expected, Expected::default().printed(), "{line}");
        assert_eq!(format!("{:?}", policy(&format!("[{section}]\n{line}")).unwrap()), expected, "{line}");
    }
}

#[test]
fn classes_are_chosen_by_their_python_paths() {
    let policy = policy(
        "[filter_scheduler]\n\
         available_filters = nova.scheduler.filters.all_filters\n\
         available_filters = blazarnova.scheduler.filters.blazar_filter.BlazarFilter\n\
         available_filters = nova_scheduler_filters.failure_domain_filter.FailureDomainFilter\n\
         enabled_filters = FailureDomainFilter, AvailabilityZoneFilter,BlazarFilter\n\
         weight_classes = nova.scheduler.weights.ram.RAMWeigher,nova.scheduler.weights.image_props.ImagePropertiesWeigher\n\
         image_props_weight_multiplier = 2",
    )
    .unwrap();
    let filters: Vec<&str> = policy.filters.iter().map(|filter| &**filter.name()).collect();
    assert_eq!(filters, ["FailureDomainFilter", "AvailabilityZoneFilter", "BlazarFilter"]);
    let weighers: Vec<&str> = policy.weighers.iter().map(|weigher| &**weigher.name()).collect();
    assert_eq!(weighers, ["RAMWeigher", "ImagePropertiesWeigher"]);
    assert!(policy.needs_image_properties());
}

#[test]
fn what_cannot_be_honoured_stops_start_up_and_says_what_to_do() {
    for (section, line, advice) in [
        ("filter_scheduler", "enabled_filters = ShardFilter", "\"ShardFilter\" is not built into novasched"),
        ("filter_scheduler", "enabled_filters = RetryFilter", "Remove it from the list"),
        ("filter_scheduler", "enabled_filters = RetryFilter", "RetryFilter was removed from Nova"),
        ("filter_scheduler", "enabled_filters = CoreFilter", "CoreFilter was removed from Nova"),
        ("filter_scheduler", "enabled_filters = NumaTopologyFilter", "Did you mean NUMATopologyFilter?"),
        (
            "filter_scheduler",
            "enabled_filters = BlazarFilter",
            "available_filters = blazarnova.scheduler.filters.blazar",
        ),
        ("filter_scheduler", "available_filters = acme.RackFilter", "\"acme.RackFilter\" is not built into"),
        ("filter_scheduler", "available_filters = a.B,c.D", "Repeat the option"),
        ("filter_scheduler", "weight_classes = acme.PowerWeigher", "\"acme.PowerWeigher\" is not built into"),
        ("filter_scheduler", "weight_classes = RAMWeigher", "Did you mean nova.scheduler.weights.ram.RAMWeigher?"),
        ("filter_scheduler", "host_subset_size = 0", "must be from 1"),
        ("filter_scheduler", "max_instances_per_host = 0", "must be from 1"),
        ("filter_scheduler", "pci_weight_multiplier = -1", "must not be negative"),
        ("filter_scheduler", "ram_weight_multiplier = nan", "finite"),
        ("filter_scheduler", "ram_weight_multiplier = 1e308", "from -1e100 to 1e100"),
        ("filter_scheduler", "image_properties_default_architecture = amd64", "x86_64"),
        ("metrics", "weight_setting = a=nan", "NaN is not a number from"),
        ("scheduler", "max_attempts = 0", "must be from 1"),
        ("DEFAULT", "servicegroup_driver = mc", "Set this to db"),
    ] {
        let error = policy(&format!("[{section}]\n{line}")).unwrap_err().to_string();
        let option = line.split(' ').next().unwrap();
        assert!(error.contains(&format!("[{section}] {option}: ")) && error.contains(advice), "{line}: {error}");
    }
}

#[test]
fn a_default_filter_must_be_available_too() {
    let error = policy("[filter_scheduler]\navailable_filters = nova.scheduler.filters.compute_filter.ComputeFilter");
    assert!(error.unwrap_err().to_string().contains("ComputeCapabilitiesFilter is not available"));
}
