"""The filters, weighers and prefilters of the installed Nova."""

from nova.scheduler import filters, request_filter, weights

OUT_OF_TREE = {
    "BlazarFilter": "blazarnova.scheduler.filters.blazar_filter",
    "FailureDomainFilter": "nova_scheduler_filters.failure_domain_filter",
}
FILTERS = sorted({cls.__name__ for cls in filters.all_filters()})
WEIGHER_PATHS = {
    cls.__name__: f"{cls.__module__}.{cls.__name__}"
    for cls in sorted(weights.all_weighers(), key=lambda cls: cls.__name__)
}
PREFILTERS = [function.__name__ for function in request_filter.ALL_REQUEST_FILTERS]

#: Passes every host by definition, so nothing depends on it. It is still enabled now and then.
WITHOUT_EFFECT = {"AllHostsFilter"}
ALL = {*FILTERS, *OUT_OF_TREE, *WEIGHER_PATHS, *PREFILTERS, "host_subset_size"} - WITHOUT_EFFECT
