# Sourced by the commands that need the tests' services: goes to the top of the checkout, puts the
# virtual environment on the PATH, and gives the functions that install and build what is missing.
#
#   NOVASCHED_VENV          where the Python packages go (default .venv)
#   NOVASCHED_REQUIREMENTS  which ones (default tests/requirements.txt)
#   NOVASCHED_CONDA         where the servers from conda-forge go (default .run/conda)
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
source scripts/lib/packages.sh
require_cargo

# Without its bytecode cache, every Python service takes several times as long to start.
unset PYTHONDONTWRITEBYTECODE
NOVASCHED_VENV=$(realpath -m "${NOVASCHED_VENV:-.venv}")
export NOVASCHED_VENV PATH="$NOVASCHED_VENV/bin:$PATH" PYTHONPATH="$PWD/tests"

install_compiler() {
    install_system_packages build-essential
}

# RabbitMQ and MariaDB from the distribution; Nova, Placement, Keystone and pytest from PyPI.
install_services() {
    install_system_packages build-essential pkg-config python3 python3-dev python3-venv \
        rabbitmq-server mariadb-server
    install_python_packages "$NOVASCHED_VENV" "${NOVASCHED_REQUIREMENTS:-tests/requirements.txt}"
}

# MySQL and RabbitMQ in the versions that tests/lab/conda.py names.
install_conda_servers() {
    install_conda_server mysql 8.4
    install_conda_server rabbitmq 4.2
}

install_conda_server() {
    install_from_conda "$1" "$2" "$1-server"
}

install_from_conda() {
    local name=$1 version=$2 package=$3 prefix
    prefix=$(realpath -m "${NOVASCHED_CONDA:-.run/conda}/$name-$version")
    if [ -e "$prefix/installed" ]; then return 0; fi
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not on the PATH. It is needed to install $name $version from conda-forge." >&2
        return 1
    fi
    echo "Installing $name $version into $prefix" >&2
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "$package=$version"
    touch "$prefix/installed"
}

lint_workflows() {
    install_from_conda actionlint 1 actionlint
    "${NOVASCHED_CONDA:-.run/conda}/actionlint-1/bin/actionlint"
}

# The binary and the tests' driver. With --examples, cargo builds the libraries with the features that
# the dev-dependencies add, so `cargo test` does not have to build them again.
build_debug() {
    [ -n "${NOVASCHED_BIN:-}" ] || cargo build --locked --features internals --bins --examples
}

build_release() {
    if [ -z "${NOVASCHED_BIN:-}" ]; then
        cargo build --locked --release "$@"
        export NOVASCHED_BIN=target/release/novasched
    fi
}

install_browser() {
    if is_ubuntu; then
        install_system_packages chromium-chromedriver
    else
        install_system_packages chromium chromium-driver fonts-dejavu-core
    fi
}

# Also debootstrap, which makes the images. An engine that this starts is left running.
install_and_start_docker() {
    install_system_packages debootstrap
    docker_answers || command -v dockerd >/dev/null || [ -x /usr/sbin/dockerd ] ||
        install_system_packages docker.io
    # Since Debian 13 the client has a package of its own.
    command -v docker >/dev/null || install_system_packages docker-cli
    if ! docker compose version &>/dev/null && ! command -v docker-compose >/dev/null; then
        if is_ubuntu; then
            install_system_packages docker-compose-v2
        else
            install_system_packages docker-compose
        fi
    fi
    docker_answers || start_docker
}

docker_answers() {
    docker info &>/dev/null || as_root docker info &>/dev/null
}

start_docker() {
    local log="journalctl -u docker"
    echo "Starting the Docker engine" >&2
    if [ -d /run/systemd/system ]; then
        as_root systemctl start docker
    else
        mkdir -p .run
        log=.run/dockerd.log
        as_root setsid --fork env PATH="$PATH:/usr/sbin:/sbin" dockerd </dev/null &>"$log"
    fi
    for _ in {1..60}; do
        if docker_answers; then return 0; fi
        sleep 1
    done
    echo "The Docker engine does not answer; see $log" >&2
    return 1
}

find_python() {
    local python
    # The distribution's first, since it is an optimised build and pyenv's are not.
    for python in /usr/bin/python3 python3.11 python3.12 python3.13 python3; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Nova needs Python 3.11 or newer, with its venv module, and none is on the PATH." >&2
    return 1
}

install_python_packages() {
    local venv=$1 requirements=$2 python
    if cmp -s "$requirements" "$venv/installed.txt"; then return 0; fi
    echo "Installing $requirements into $venv" >&2
    if [ ! -x "$venv/bin/python" ]; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    # The list is complete, so there is nothing to resolve.
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
        -r "$requirements"
    cp "$requirements" "$venv/installed.txt"
}
