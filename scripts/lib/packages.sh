# Sourced: installs Debian or Ubuntu packages, as root or with sudo.
# shellcheck shell=bash

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_ubuntu() {
    grep -qx ID=ubuntu /etc/os-release
}

install_system_packages() {
    local package missing=()
    for package in "$@"; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    # The tests start servers of their own, so keep the packages from starting the system's.
    local policy=/usr/sbin/policy-rc.d ours=false status=0
    if [ ! -e "$policy" ]; then
        ours=true
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
        as_root chmod +x "$policy"
    fi
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" || status=$?
    if $ours; then as_root rm "$policy"; fi
    return "$status"
}

require_cargo() {
    if ! command -v cargo >/dev/null; then
        echo "cargo is not on the PATH. Install Rust first: https://rustup.rs" >&2
        exit 1
    fi
}
