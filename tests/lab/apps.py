"""Loads OpenStack's WSGI applications inside gunicorn.

Each parses the command line as it loads, so gunicorn's own arguments are removed first.
"""

import sys


def keystone() -> object:
    del sys.argv[1:]
    from keystone.server import wsgi

    return wsgi.initialize_public_application()


def placement() -> object:
    del sys.argv[1:]
    from placement import wsgi

    return wsgi.init_application()


def nova_api() -> object:
    del sys.argv[1:]
    from nova.wsgi import osapi_compute

    return osapi_compute.application
