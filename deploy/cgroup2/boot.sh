#!/bin/sh
# Usage: boot.sh DIR, where DIR holds jobtracker and executor.test.
# Boots a guest with no network and no disk, made of this machine's systemd and tools, and runs guest.sh in it.
# CHECKS names some of that script's parts.
set -eu
work=$(realpath "$1")
here=$(dirname "$(realpath "$0")")

if [ -z "${KERNEL-}" ]; then
	KERNEL=$work/vmlinuz
	if [ ! -s "$KERNEL" ]; then
		package=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p' | head -n 1)
		[ -n "$package" ] || { echo "apt offers no Debian kernel; name an x86-64 one with KERNEL=path" >&2 && exit 1; }
		(cd "$work" && apt-get download "$package")
		dpkg-deb --fsys-tarfile "$work/$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$KERNEL.part"
		mv "$KERNEL.part" "$KERNEL"
	fi
fi

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
DPKG_DEB_COMPRESSOR_TYPE=none "$here/../package.sh" "$work/jobtracker" 0.0 amd64 "$work/guest.deb" >/dev/null
dpkg-deb -x "$work/guest.deb" "$root"
install -t "$root/usr/bin" "$work/executor.test" "$here/guest.sh"
cd "$root"
mkdir -p usr/lib64 etc/default etc/systemd/system dev proc sys run root var/lib
mkdir -m 1777 tmp var/tmp
for dir in bin sbin lib lib64; do ln -s usr/$dir $dir; done
ln -s usr/lib/systemd/systemd init
programs="$(ls /lib/systemd/systemd /lib/systemd/systemd-executor /lib/systemd/systemd-journald 2>/dev/null || true)"
for program in $programs; do install "$program" usr/lib/systemd; done
for name in sh cat chown cut dirname env find getent grep head id install journalctl ls mkdir mktemp mount mv paste rm sed seq setsid \
	sleep sort systemctl systemd-run systemd-sysusers tail tar touch tr true umount unshare wc; do
	program=$(which $name)
	install "$program" usr/bin
	programs="$programs $program"
done
# shellcheck disable=SC2086 # one word for each program
for library in $(ldd $programs usr/bin/jobtracker usr/bin/executor.test 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u); do
	install -D "$library" ".$library"
done
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
echo ID=guest >etc/os-release
echo guest >etc/hostname
: >etc/machine-id
cp /lib/systemd/system/systemd-journald.service /lib/systemd/system/systemd-journald.socket usr/lib/systemd/system
for target in sysinit basic shutdown multi-user; do
	printf '[Unit]\nDefaultDependencies=no\n' >usr/lib/systemd/system/$target.target
done
cat >etc/systemd/system/checks.service <<END
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/usr/bin/guest.sh ${CHECKS:-services container undelegated scope}
Environment=HOME=/root
StandardOutput=tty
END
find . | cpio --quiet -o -H newc -R 0:0 >"$work/initramfs"

# ACCEL=kvm is much faster, but hangs on some virtual machines that offer it.
timeout "${GUEST_SECONDS:-900}" qemu-system-x86_64 -accel "${ACCEL:-tcg}" -smp 2 -m 1024 -nodefaults -no-reboot -nic none \
	-display none -serial stdio -kernel "$KERNEL" -initrd "$work/initramfs" \
	-append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests no_timer_check systemd.unit=checks.service systemd.show_status=no' </dev/null | tee "$work/console.log"
grep -q '^all checks passed' "$work/console.log"
