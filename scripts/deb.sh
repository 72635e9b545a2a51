#!/usr/bin/env bash
# Packs a built binary, the units, a configuration and completions into a .deb, and prints its path.
# Usage: scripts/deb.sh BINARY [FOLDER]    FOLDER defaults to target/debian.
set -euo pipefail
binary=$(realpath -e "${1:?usage: $0 BINARY [FOLDER]}")
out=$(realpath -m "${2:-$(dirname "$0")/../target/debian}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/dropgate
doc=usr/share/doc/dropgate

# Writes standard input to a path in the package.
put() { install -D -m 644 /dev/stdin "$root/$1"; }

install -D --strip "$binary" "$root/usr/bin/dropgate"
install -D -m 644 -t "$root/lib/systemd/system" systemd/*.service
sed -e 's|^data_dir: .*|data_dir: /var/lib/dropgate|' -e 's|^origin: .*|origin: /usr/share/dropgate/public|' \
  conf/dropgate.yaml | put etc/dropgate/dropgate.yaml
put usr/share/dropgate/public/index.html <conf/index.html
install -D -m 644 -t "$root/usr/share/dropgate" conf/{alerts.yml,grafana.json,openapi.json,products.csv}
"$binary" schema | put usr/share/dropgate/schema.json
"$binary" completions bash | put usr/share/bash-completion/completions/dropgate
"$binary" completions zsh | put usr/share/zsh/vendor-completions/_dropgate
"$binary" completions fish | put usr/share/fish/vendor_completions.d/dropgate.fish
put $doc/copyright <LICENSE
gzip -9n <CHANGELOG.md | put $doc/changelog.gz
cp -r --no-preserve=mode README.md docs "$root/$doc/"

# dpkg-shlibdeps wants to run in a source package.
touch "$work/debian/control"
install -D -t "$root/DEBIAN" scripts/debian/{postinst,prerm,postrm}
libraries=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/dropgate")
version=$(crate_version)
architecture=$(dpkg --print-architecture)

echo /etc/dropgate/dropgate.yaml | put DEBIAN/conffiles
(cd "$root" && find usr lib -type f -exec md5sum {} +) | put DEBIAN/md5sums
put DEBIAN/control <<CONTROL
Package: dropgate
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Dropgate maintainers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: adduser, ca-certificates, procps, ${libraries#shlibs:Depends=}
Suggests: redis-server, postgresql
Section: httpd
Priority: optional
Description: flash-sale gateway
 Dropgate stands in front of a shop's site, refuses at the edge the requests
 that cannot win, and turns the rest into orders.
CONTROL

package=$out/dropgate_${version}_$architecture.deb
mkdir -p "$out"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
