#!/usr/bin/env bash
# Packs a built binary into an OCI image, and prints the archive's path.
# Usage: scripts/image.sh BINARY [FOLDER]    FOLDER defaults to target/image.
set -euo pipefail
binary=$(realpath -e "${1:?usage: $0 BINARY [FOLDER]}")
out=$(realpath -m "${2:-$(dirname "$0")/../target/image}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh

work=$(mktemp -d)
# Its storage is its own, so nothing is left on the machine.
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
clean_up() {
  "${buildah[@]}" rmi --all --force >/dev/null || true
  rm -rf "$work"
}
trap clean_up EXIT

name=dropgate:$(crate_version)
archive=$out/${name/:/-}.tar
scripts/image-files.sh "$binary" "$work/files"
mkdir -p "$out" "$work/context"
"${buildah[@]}" build --quiet --isolation chroot --file Containerfile --build-context "files=$work/files" \
  --tag "$name" "$work/context" >&2
rm -f "$archive"
"${buildah[@]}" push --quiet "$name" "oci-archive:$archive:$name"
echo "$archive"
