#!/usr/bin/env bash
# Packs a built binary into a .deb, with the systemd units, man pages and completions, and prints its path.
#
#   packaging/deb.sh BINARY [FOLDER]
#
# It runs the binary, so it packs for this machine's architecture. DEB_MAINTAINER names the packager, and
# DEB_LICENSES a file of third-party licences to include. With SOURCE_DATE_EPOCH, the same input gives the same bytes.
set -euo pipefail
umask 022

if (($# < 1 || $# > 2)) || [[ ! -f $1 || ! -x $1 ]]; then
  echo "usage: $0 BINARY [FOLDER], with a binary from \`cargo build --release\`" >&2
  exit 2
fi
project=$(cd "$(dirname "$0")/.." && pwd)
binary=$(realpath "$1")
folder=${2:-.}
# To Debian, a pre-release sorts before its release only with a tilde.
version=$("$binary" --version | awk '{sub("-", "~", $2); print $2}')
architecture=$(dpkg --print-architecture)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/espalier
share=$root/usr/share

install -D "$binary" "$root/usr/bin/espalier"
install -Dm644 -t "$root/usr/lib/systemd/system" "$project"/systemd/*
install -Dm644 -t "$share/doc/espalier/examples" "$project"/config/{espalier,alerts}.yaml
install -m644 "$project/LICENSE" "$share/doc/espalier/copyright"
[[ -z ${DEB_LICENSES:-} ]] || install -m644 "$DEB_LICENSES" "$share/doc/espalier/third-party-licenses.txt"
install -d "$root/DEBIAN" "$root/etc/espalier" "$share/man/man1"
"$binary" man "$share/man/man1" >/dev/null
gzip -9n "$share"/man/man1/*

completions() {
  install -d "$(dirname "$share/$2")"
  "$binary" completions "$1" >"$share/$2"
}
completions bash bash-completion/completions/espalier
completions zsh zsh/vendor-completions/_espalier
completions fish fish/vendor_completions.d/espalier.fish

# dpkg-shlibdeps insists on a source package around the binary.
echo 'Source: espalier' >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/espalier/usr/bin/espalier | sed -n 's/^shlibs:Depends=//p')

# Not du, whose answer depends on the file system.
kibibytes=$(find "$root/usr" -type f -printf '%s\n' | awk '{sum += int(($1 + 1023) / 1024)} END {print sum}')

cat >"$root/DEBIAN/control" <<CONTROL
Package: espalier
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-espalier <espalier@example.com>}
Installed-Size: $kibibytes
Depends: ca-certificates${libraries:+, $libraries}
Suggests: git
Section: admin
Priority: optional
Description: GitOps agent that keeps a Kubernetes cluster equal to a Git repository
 It runs as a service, from a timer, or once in CI. No unit is enabled on
 installation. Kustomizations, Helm charts and SOPS files also need the
 programs kustomize, helm and sops.
CONTROL
install -t "$root/DEBIAN" "$project"/packaging/debian/{postinst,prerm,postrm}
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

mkdir -p "$folder"
# GitHub renames a release's file that has a tilde, and the checksums would then not find it.
package=$folder/espalier_${version/\~/-}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
