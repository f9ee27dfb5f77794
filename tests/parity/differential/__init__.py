"""Puts the same seeded clouds, settings and requests to novasched and to Nova's scheduler.

A seed makes a *world*: settings, a cloud, and a list of cases. novasched answers first. Nova then
gets the same call, with the choices that it leaves to chance (the order of equal weights and of
like devices, the draw from `host_subset_size`) made as novasched made them, and the two outcomes
must be equal in every field. So ties need no tolerance, and excuse nothing else.

To show that a filter, weigher or prefilter was really put to the test, Nova is called once more
without it, and must then choose differently.
"""
