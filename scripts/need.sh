#!/bin/bash
# Usage: need.sh NAME...   Installs each named program unless it is here: from Debian's packages
# where that needs no password, or else from conda-forge into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

has() { for program; do command -v "$program" >/dev/null || return 1; done; }

debian() {
    local root=(env DEBIAN_FRONTEND=noninteractive)
    has apt-get || return 1
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || return 1
        root=(sudo "${root[@]}")
    fi
    echo "Installing $*" >&2
    local apt=("${root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update >/dev/null || true
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# Debian's packages, all of them, for which no other source will do.
packages() {
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" = installed ] ||
        debian "$@" || give_up "Debian's packages $*"
}

# A Debian package that would start a service if it were installed, unpacked into .venv.
unpacked() {
    has apt-get && mkdir -p ".venv/$1" && (
        cd ".venv/$1"
        download() { apt-get -qq -o APT::Sandbox::User=root download "$1"; }
        { download "$1" || { debian && download "$1"; }; } && dpkg -x ./*.deb . && rm ./*.deb
    )
}

# conda FOLDER PACKAGE
conda() {
    has micromamba || return 1
    echo "Installing $2 into .venv/$1" >&2
    micromamba create --quiet --yes --prefix "$PWD/.venv/$1" --override-channels -c conda-forge "$2"
}

# conda_programs PACKAGE PROGRAM...
conda_programs() {
    local package=$1 program
    shift
    conda "$package" "$package" || return 1
    for program; do ln -sf "../$package/bin/$program" .venv/bin/; done
}

give_up() {
    echo "Could not install $1; please do, then run this again." >&2
    exit 1
}

# For programs that only a few tests use.
do_without() {
    [ -z "${CI:-}" ] || give_up "$1"
    echo "Could not install $1; the tests that use it will not run." >&2
}

need_python() {
    local python=${PYTHON:-python3}
    has "$python" || debian python3 || true
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        give_up "Python 3.11 or later (name one with \`make PYTHON=python3.12\`)"
    "$python" -c 'import ensurepip' 2>/dev/null || packages python3-venv
}

# Makes .venv/bin/python-newest.
need_newest_python() {
    local name=python$NEWEST_PYTHON found
    if found=$(.venv/bin/uv python find --quiet --system "$NEWEST_PYTHON" 2>/dev/null); then
        :
    elif [ -x ".venv/$name/bin/$name" ] || conda "$name" "python=$NEWEST_PYTHON"; then
        found=$PWD/.venv/$name/bin/$name
    else
        .venv/bin/uv python install --no-bin "$NEWEST_PYTHON" || give_up "Python $NEWEST_PYTHON"
        found=$(.venv/bin/uv python find --system "$NEWEST_PYTHON")
    fi
    ln -sf "$found" .venv/bin/python-newest
}

need_postgres() {
    .venv/bin/python -c 'from shardq_cli.local.binaries import find_postgres as f; f()' 2>/dev/null ||
        [ -n "${SHARDQ_POSTGRES_BIN:-}" ] || # shardq itself says what is wrong with that.
        debian postgresql || conda postgres postgresql ||
        give_up "Postgres 14 or later (\`apt install postgresql\`, \`brew install postgresql@17\`)"
}

need_pgbouncer() {
    has pgbouncer && return
    # Debian puts it in /usr/sbin, which is not on a normal user's PATH.
    if [ -x /usr/sbin/pgbouncer ] || debian pgbouncer; then
        ln -sf /usr/sbin/pgbouncer .venv/bin/
    else
        conda_programs pgbouncer pgbouncer || do_without pgbouncer
    fi
}

need_prometheus() {
    has prometheus promtool && return
    if unpacked prometheus; then
        ln -sf ../prometheus/usr/bin/{prometheus,promtool} .venv/bin/
    else
        conda_programs prometheus prometheus promtool || do_without prometheus
    fi
}

need_nginx() {
    has nginx && return
    [ ! -x /usr/sbin/nginx ] || { ln -sf /usr/sbin/nginx .venv/bin/ && return; }
    if unpacked nginx; then
        ln -sf ../nginx/usr/sbin/nginx .venv/bin/
    else
        do_without nginx
    fi
}

need_traefik() { has traefik || conda_programs traefik traefik || do_without traefik; }

need_compose() {
    docker compose version >/dev/null 2>&1 || has docker-compose ||
        conda_programs docker-compose docker-compose || do_without docker-compose
}

need_kubectl() { has kubectl || conda_programs kubernetes-client kubectl || do_without kubectl; }

need_kube_apiserver() {
    has etcd || conda_programs etcd etcd || do_without etcd
    has kube-apiserver || conda_programs kubernetes-server kube-apiserver || do_without kube-apiserver
}

need_libfaketime() {
    .venv/bin/python -c 'from tests.support.clock import find_libfaketime as f; exit(not f())' ||
        debian libfaketime || do_without libfaketime
}

need_git() { has git || packages git; }

need_ps() { has ps pgrep || packages procps; }

need_curl() { has curl || packages curl; }

need_openssl() { has openssl || packages openssl; }

need_chromium() {
    [ -n "${CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome ||
        debian chromium fonts-dejavu-core || .venv/bin/playwright install chromium
}

need_go() {
    packages golang-go golang-google-grpc-dev golang-google-protobuf-dev \
        golang-github-golang-protobuf-1-5-dev protoc-gen-go protoc-gen-go-grpc
}

need_typescript() { has node npm || packages nodejs npm; }

# Makes .venv/bin/node-newest.
need_newest_node() {
    if [ -x .venv/node-newest/bin/node ] || conda node-newest nodejs; then
        ln -sf ../node-newest/bin/node .venv/bin/node-newest
    else
        do_without "the newest Node"
    fi
}

need_java() {
    has javac jar || packages default-jdk-headless
    packages protobuf-compiler protobuf-compiler-grpc-java-plugin libgrpc-java libprotobuf-java \
        libnetty-java libnetty-tcnative-java \
        libperfmark-java libguava-java libgeronimo-annotation-1.3-spec-java
}

need_cpp() {
    packages g++ cmake pkg-config protobuf-compiler protobuf-compiler-grpc libgrpc++-dev \
        libprotobuf-dev
}

need_redis() {
    has redis-server && return
    # redis-server would start a service. It is only a link to this program, which goes by its name.
    if has redis-check-rdb || debian redis-tools; then
        ln -sf "$(command -v redis-check-rdb)" .venv/bin/redis-server
    else
        conda_programs redis-server redis-server || give_up Redis
    fi
}

need_mysql() { [ -x .venv/bin/mysqld ] || conda_programs mysql-server mysqld || do_without MySQL; }

need_rabbitmq() { packages rabbitmq-server; }

need_grpcurl() { has grpcurl || conda_programs grpcurl grpcurl || give_up grpcurl; }

for name; do "need_$name"; done
