#!/usr/bin/env bash
# Gathers what the image holds: in FOLDER/root the binary, its libraries, root certificates and a user, and in
# FOLDER/data what that user may write to.
# Usage: scripts/image-files.sh BINARY FOLDER
set -euo pipefail
binary=${1:?usage: $0 BINARY FOLDER}
root=${2:?usage: $0 BINARY FOLDER}/root
umask 022

# Writes standard input to a path in the image.
put() { install -D -m 644 /dev/stdin "$root/$1"; }

install -D --strip "$binary" "$root/usr/bin/dropgate"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do install -D "$library" "$root$library"; done
# Not the machine's own bundle, which may hold private authorities.
cat /usr/share/ca-certificates/mozilla/*.crt | put etc/ssl/certs/ca-certificates.crt
echo 'dropgate:x:65532:65532::/var/lib/dropgate:/nonexistent' | put etc/passwd
echo 'dropgate:x:65532:' | put etc/group
echo 'hosts: files dns' | put etc/nsswitch.conf
put usr/share/doc/dropgate/copyright <"$(dirname "$0")/../LICENSE"
mkdir -p "$root"/{dev,proc,etc/dropgate,var/lib} "$2/data"
