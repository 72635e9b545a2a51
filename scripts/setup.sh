#!/usr/bin/env bash
# Installs what a make target lacks, saying so first. Where there is no apt, it names what to install.
# Usage: scripts/setup.sh build|oscar|test|bench|chaos|lint|release|deb|image|container|check-install|check-packages
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
PATH=$PATH:/usr/sbin:/sbin

# Lists of Debian packages.
build=(make gcc libc6-dev g++ cmake pkg-config ca-certificates)
kafka=(libssl-dev zlib1g-dev)
stores=(redis-server postgresql)
peers=(nginx libnginx-mod-http-lua lua-resty-core lua-resty-lrucache lua-nginx-redis lua-cjson haproxy
  libnginx-mod-http-brotli-static brotli)
clients=(curl kcat nghttp2-client chromium firefox-esr fonts-wqy-microhei)
tooling=(python3-venv nodejs npm)

# Whether what a package provides is here, however it was installed.
present() {
  case $1 in
    ca-certificates) ! has dpkg-query || installed "$1" ;;
    libc6-dev) echo '#include <stdio.h>' | cc -E - ;;
    libssl-dev) pkg-config --exists openssl ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    postgresql) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' ;;
    libfaketime) compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' ;;
    mariadb-server) has mariadbd ;;
    libnginx-mod-http-lua) test -e /usr/lib/nginx/modules/ngx_http_lua_module.so ;;
    libnginx-mod-http-brotli-static) test -e /usr/lib/nginx/modules/ngx_http_brotli_static_module.so ;;
    lua-resty-* | lua-nginx-redis | lua-cjson) installed "$1" ;;
    nghttp2-client) has nghttp ;;
    fonts-wqy-microhei) [[ -n $(fc-list :lang=ja) ]] ;;
    prometheus) has prometheus && has promtool ;;
    procps) has ps && has pgrep ;;
    systemd) has systemd-analyze ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    nodejs) has node ;;
    lua-check) has luacheck ;;
    binutils) has strip ;;
    dpkg-dev) has dpkg-shlibdeps ;;
    *) has "$1" ;;
  esac >/dev/null 2>&1
}

installed() { [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1") == installed ]]; }

# Debian starts a server as it installs it, and again at each boot. The tests start their own.
install_without_services() (
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"
  has systemctl || return 0
  for package; do
    case $package in
      redis-server | redis-sentinel | postgresql | pgbouncer | nginx | haproxy | prometheus) unit=$package ;;
      mariadb-server) unit=mariadb ;;
      *) continue ;;
    esac
    as_root systemctl --quiet disable "$unit" || say "$unit may start at the next boot"
  done
)

need_packages() {
  local package missing=()
  for package; do
    present "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  has apt-get || die "install these first (the names are Debian's): ${missing[*]}"
  ((EUID == 0)) || has sudo || die "run as root first: apt-get install ${missing[*]}"
  say "Installing with apt-get, and starting no service: ${missing[*]}"
  as_root apt-get update --quiet || say "Going on with the package lists at hand"
  install_without_services "${missing[@]}"
}

# Debian has only MariaDB, whose server also answers to the name mysqld.
is_mysql() { [[ $("$1" --version 2>/dev/null) =~ Ver\ ([0-9]+) && $("$1" --version) != *MariaDB* ]] && ((BASH_REMATCH[1] >= 8)); }

need_mysql() {
  local found
  is_mysql target/mysql/bin/mysqld && return
  rm -rf target/mysql
  while read -r found; do
    is_mysql "$found" || continue
    say "Linking $found into target/mysql"
    mkdir -p target/mysql/bin
    ln -s "$found" target/mysql/bin/mysqld
    return
  done < <(type -ap mysqld)
  has micromamba || die "install MySQL 8 or later, with its mysqld on PATH; or micromamba, to get it from conda-forge"
  say "Installing conda-forge's mysql-server into target/mysql"
  micromamba create --yes --quiet --prefix "$PWD/target/mysql" --override-channels --channel conda-forge 'mysql-server>=8'
}

# Usage: need_programs FOLDER 'PROGRAM...' CONDA_PACKAGE...    Puts programs that Debian lacks in target/FOLDER/bin.
need_programs() {
  local prefix=$PWD/target/$1 program lacking=
  for program in $2; do
    [[ -x $prefix/bin/$program ]] && continue
    if has "$program"; then
      mkdir -p "$prefix/bin"
      ln -sf "$(command -v "$program")" "$prefix/bin/"
    else
      lacking=$program
    fi
  done
  [[ -n $lacking ]] || return 0
  has micromamba || die "install $lacking; or micromamba, to get it from conda-forge"
  say "Installing conda-forge's ${*:3} into target/$1"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:3}"
}

# The upgrade test starts its fleet on the last release. It is built in this target folder, to share the libraries.
need_earlier_release() {
  local commit=0372d2e source
  [[ $(cat target/earlier/commit 2>/dev/null) == "$commit" ]] && return
  git cat-file -e "$commit" || die "the tests need the project's history; run \`git fetch --unshallow\`"
  say "Building the last release into target/earlier"
  source=$PWD/target/earlier/source
  rm -rf target/earlier
  mkdir -p "$source"
  git archive "$commit" | tar -xm -C "$source"
  # As tests build it, since their libraries have other features.
  cargo test --locked --features kafka --no-run --test allocations --manifest-path "$source/Cargo.toml" --target-dir target
  mv target/debug/dropgate target/earlier/
  rm -rf "$source"
  echo "$commit" >target/earlier/commit
}

# It must be of the compiler's own LLVM, since the format of profiles changes.
need_llvm_profdata() {
  local version found
  version=$(rustc --version --verbose | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
  found=$(rustc --print target-libdir)/../bin/llvm-profdata
  [[ $(target/llvm/bin/llvm-profdata --version 2>/dev/null) == *"version $version."* ]] && return
  rm -rf target/llvm
  say "Installing llvm-profdata into target/llvm"
  if [[ -x $found ]] || { has rustup && rustup component add llvm-tools; }; then
    mkdir -p target/llvm/bin
    ln -s "$found" target/llvm/bin/
  else
    has micromamba || die "run \`rustup component add llvm-tools\`; or install micromamba, to get it from conda-forge"
    micromamba create --yes --quiet --prefix "$PWD/target/llvm" --override-channels --channel conda-forge \
      "llvm-tools=$version"
  fi
}

need_venv() {
  local requirements=$1 venv=$2
  cmp -s "$requirements" "$venv/requirements.txt" && return
  say "Installing $requirements into $venv"
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --requirement "$requirements"
  cp "$requirements" "$venv/"
}

need_python_tools() { need_venv tests/requirements.txt target/venv; }
need_oscar() { need_venv examples/oscar/requirements.txt target/oscar-venv; }

need_node_modules() {
  local folder=${1:-.}
  [[ -d $folder/node_modules && ! $folder/package-lock.json -nt $folder/node_modules/.package-lock.json ]] && return
  say "Installing $folder/package-lock.json into $folder/node_modules"
  npm ci --no-audit --no-fund --prefix "$folder"
}

need_rust_linters() {
  cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 && return
  has rustup || die "install rustfmt and clippy first"
  say "Installing rustfmt and clippy with rustup"
  rustup component add rustfmt clippy
}

has cargo || die "install Rust first: https://rustup.rs"
case ${1:-} in
  build) need_packages "${build[@]}" ;;
  oscar)
    need_packages "${build[@]}" python3-venv
    need_oscar
    ;;
  test)
    need_packages "${build[@]}" "${kafka[@]}" "${stores[@]}" "${clients[@]}" "${tooling[@]}" \
      redis-sentinel mariadb-server pgbouncer pebble nginx prometheus systemd openssl procps libfaketime git
    need_mysql
    need_programs helm helm kubernetes-helm
    need_earlier_release
    need_python_tools
    need_oscar
    need_node_modules
    need_node_modules examples/stripe
    ;;
  bench) need_packages "${build[@]}" "${kafka[@]}" "${stores[@]}" "${peers[@]}" mariadb-server ;;
  chaos) need_packages "${build[@]}" "${kafka[@]}" "${stores[@]}" git ;;
  lint)
    need_packages "${build[@]}" "${kafka[@]}" "${tooling[@]}" git lua-check shellcheck
    need_rust_linters
    need_python_tools
    need_node_modules
    ;;
  release)
    need_packages "${build[@]}" "${kafka[@]}" redis-server nginx
    need_llvm_profdata
    ;;
  deb) need_packages dpkg-dev ;;
  image) need_packages buildah binutils ca-certificates ;;
  container) need_packages "${build[@]}" "${kafka[@]}" ;;
  check-install) need_packages "${build[@]}" "${kafka[@]}" git curl jq python3 ;;
  check-packages)
    need_packages dpkg-dev buildah binutils ca-certificates adduser procps curl jq python3 openssl
    need_programs helm helm kubernetes-helm
    need_programs kubernetes "etcd kube-apiserver kubectl" etcd kubernetes-server kubernetes-client
    ;;
  *) die "usage: $0 build|oscar|test|bench|chaos|lint|release|deb|image|container|check-install|check-packages" ;;
esac
