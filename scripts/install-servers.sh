#!/bin/sh
# Makes sure of Java 17 or newer, for TorchServe, and of redis-server: from PATH, else from apt,
# Homebrew or conda-forge. Those that land outside PATH are linked into .venv/bin.
# With the argument `tests` it provides what only they need instead: PostgreSQL and Prometheus.
set -u

has() { command -v "$1" >/dev/null; }
has_redis() { has redis-server; }
has_prometheus() { has prometheus; }
has_postgresql() { has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; }
has_java() { java --version 2>/dev/null | grep -Eq '^[a-z]+ (1[7-9]|[2-9][0-9])'; }

# Installs the first of the packages that this release has: Debian 13 has Java 21 and no 17.
from_apt() {
    has apt-get && [ -n "$1" ] || return
    [ "$(id -u)" = 0 ] && root="" || root=sudo
    $root apt-get update -qq || return
    for package in $1; do
        apt-get install --simulate "$package" >/dev/null 2>&1 && break
    done
    $root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$package"
}

from_homebrew() {
    has brew && brew install "$2" && ln -sf "$(brew --prefix "$2")/bin/$1" .venv/bin/
}

from_conda_forge() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    prefix="$PWD/.venv/$1"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$2" &&
        ln -sf "$prefix/bin/$1" .venv/bin/
}

# provide CHECK PROGRAM APT_PACKAGES HOMEBREW_FORMULA CONDA_PACKAGE
provide() {
    "$1" && return
    echo "Installing $2"
    from_apt "$3" && hash -r && "$1" && return
    from_homebrew "$2" "$4" && hash -r && "$1" && return
    from_conda_forge "$2" "$5" && hash -r && "$1" && return
    cat >&2 <<END
Could not install $2. Put it on PATH with one of these, and run make again:
$(printf '  sudo apt-get install %s\n' $3)
  brew install $4
  conda install -c conda-forge $5
END
    exit 1
}

if [ "${1:-}" = tests ]; then
    provide has_postgresql initdb postgresql postgresql@17 postgresql
    provide has_prometheus prometheus "" prometheus prometheus
else
    provide has_java java "openjdk-17-jre-headless openjdk-21-jre-headless" openjdk@17 openjdk=17
    provide has_redis redis-server redis-server redis redis-server
    # LightGBM's wheel for macOS needs this library.
    ! has brew || brew list libomp >/dev/null 2>&1 || brew install libomp
fi
