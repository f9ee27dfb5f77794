"""Comparing allocation requests."""

from collections import Counter
from typing import Any


def normalised(allocation_request: Any) -> Any:
    """With the providers of each mapping, which Placement holds in a set, in order."""
    if allocation_request is None:
        return None
    mappings = {key: sorted(value) for key, value in allocation_request["mappings"].items()}
    return {**allocation_request, "mappings": mappings}


def shares(candidate: Any) -> set[str]:
    """Each "provider class amount" that it claims."""
    return {
        f"{provider} {resource_class} {amount}"
        for provider, entry in candidate["allocations"].items()
        for resource_class, amount in entry["resources"].items()
    }


def totals(candidate: Any) -> Counter[str]:
    """The amounts by resource class, whichever providers give them."""
    amounts = (Counter(entry["resources"]) for entry in candidate["allocations"].values())
    return sum(amounts, Counter())
