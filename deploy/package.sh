#!/bin/sh
# Usage: package.sh BINARY VERSION ARCH OUTPUT...
# Writes each OUTPUT, whose name ends in .deb or .tar.gz. If BINARY cannot run here, NATIVE names one that can,
# to write the man pages and completions.
set -eu
binary=$1 version=$2 arch=$3
shift 3
native=${NATIVE:-$binary}
source=$(dirname "$0")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022
root=$stage/root
usr=$root/usr

install -D -m 755 "$binary" "$usr/bin/jobtracker"
install -D -m 755 -t "$usr/sbin" "$source/linux/jobtracker-setup"
install -D -m 644 -t "$usr/lib/systemd/system" "$source"/linux/*.service
install -D -m 644 "$source/linux/sysusers.conf" "$usr/lib/sysusers.d/jobtracker.conf"
install -D -m 644 -t "$usr/share/jobtracker" "$source"/linux/*.yaml "$source"/monitoring/* "$source/../examples/queues.yaml"
install -D -m 644 -t "$usr/share/doc/jobtracker" "$source/../README.md" "$source"/../docs/*.md
install -m 644 "$source/../LICENSE" "$usr/share/doc/jobtracker/copyright"
install -D -m 644 -t "$usr/share/man/man8" "$source/linux/jobtracker-setup.8"
"$native" manual "$usr/share/man/man1"
gzip -9nr "$usr/share/man"
for completion in bash:bash-completion/completions/jobtracker zsh:zsh/vendor-completions/_jobtracker fish:fish/vendor_completions.d/jobtracker.fish; do
	file=$usr/share/${completion#*:}
	mkdir -p "$(dirname "$file")"
	"$native" completion "${completion%%:*}" >"$file"
done

install -D -m 644 -t "$root/etc/jobtracker" "$source"/linux/*.yaml
install -D -m 755 -t "$root/DEBIAN" "$source"/linux/debian/*
(cd "$root" && find etc -type f | sort | sed 's|^|/|' >DEBIAN/conffiles && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
# Debian's versions begin with a digit, and an untagged build has only a commit's name.
case $version in
v[0-9]*) number=${version#v} ;;
[0-9]*.*) number=$version ;;
*) number=0~$version ;;
esac
cat >"$root/DEBIAN/control" <<END
Package: jobtracker
Version: $(echo "$number" | tr - +)
Architecture: $arch
Maintainer: ${MAINTAINER:-jobtracker <jobtracker@example.com>}
Installed-Size: $(du -sk "$usr" | cut -f 1)
Depends: systemd | systemd-sysusers
Section: admin
Priority: optional
Description: cluster job scheduler with no single point of failure
 Runs commands, arrays and Hadoop Streaming jobs on a cluster. One program is
 the server, the node manager and the client.
END

for output; do
	case $output in
	*.deb) dpkg-deb --root-owner-group --build "$root" "$output" >/dev/null ;;
	*.tar.gz)
		tar -C "$root" --owner=0 --group=0 --sort=name -czf "$output" \
			--transform "s|^usr|jobtracker-$version|;s|zsh/vendor-completions|zsh/site-functions|" usr
		;;
	*) echo "package.sh: $output ends in neither .deb nor .tar.gz" >&2 && exit 2 ;;
	esac
	echo "wrote $output"
done
