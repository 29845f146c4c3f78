#!/bin/sh
# Updates the users, the CA store, dnf and the boot loader to match the files below SITE.
# It runs at each boot and in an update. Each `settle_*` does nothing if nothing has changed.
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"

# BOOT_FILES has a line for each file or folder of a boot loader: its path, and the pattern of its lines of arguments.
# shellcheck source=/dev/null
. "${NODEBAKE_SETTINGS:-/etc/nodebake/settings}/nodebake-site"

# This folder notes what has been carried out, so that it can be taken back.
settled=$DATA/site

field() { [ ! -f "$2" ] || sed -n "s/^$1 //p" "$2"; }

# Writes the user's SSH keys. It runs as that user, because the home may hold links to anywhere. Keys from other
# sources, such as cloud-init, stay.
settle_keys() {
    home=$(getent passwd "$user" | cut -d : -f 6)
    if [ -z "$(field key "$wanted")" ] && [ ! -f "$home/.ssh/authorized_keys" ]; then return; fi
    # shellcheck disable=SC2016
    field key "$wanted" | sed 's/$/ (nodebake)/' | setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups sh -ec '
        umask 077
        mkdir -p "$1/.ssh"
        cd "$1/.ssh"
        { grep -sv " (nodebake)$" authorized_keys || true; cat; } >authorized_keys.new
        mv authorized_keys.new authorized_keys' sh "$home"
    if command -v restorecon >/dev/null; then restorecon -R "$home/.ssh" || true; fi
}

make_user() {
    uid=$(field uid "$wanted")
    if getent group "$user" >/dev/null; then own=--gid=$user; else own=--user-group; fi
    echo "made yes" >>"$done"
    # With `!` for a password, sshd may refuse the user's keys too.
    useradd --create-home --password '*' "$own" ${uid:+"--uid=$uid"} "$user"
    if [ -x /bin/bash ]; then usermod --shell /bin/bash "$user"; fi
}

settle_user() {
    user=$1 wanted=$SITE/users/$1 done=$settled/users/$1
    digest=$({ [ ! -f "$wanted" ] || cat "$wanted"; } | sha256sum)
    [ "$(field digest "$done")" != "$digest" ] || return 0
    if ! id "$user" >/dev/null 2>&1; then
        [ -f "$wanted" ] || return 0
        make_user
    fi
    settle_keys
    for group in $(field group "$done"); do
        field group "$wanted" | grep -qxF "$group" || gpasswd --delete "$user" "$group" >/dev/null 2>&1 || true
    done
    for group in $(field group "$wanted"); do
        getent group "$group" >/dev/null || groupadd "$group"
        echo "group $group" >>"$done"
        usermod --append --groups "$group" "$user"
    done
    shell=$(field shell "$wanted") password=$(field password "$wanted") made=$(field made "$done")
    if [ -n "$shell" ]; then usermod --shell "$shell" "$user"; fi
    if [ -n "$password$(field password "$done")" ]; then
        echo "password set" >>"$done"
        printf '%s:%s\n' "$user" "${password:-*}" | chpasswd --encrypted
    fi
    # A user who is removed from the spec keeps their files, but the account expires.
    if [ -n "$made" ]; then chage --expiredate "$([ -f "$wanted" ] && echo -1 || echo 1)" "$user"; fi
    {
        field group "$wanted" | sed 's/^/group /'
        printf '%s\n' ${made:+"made yes"} ${password:+"password set"} "digest $digest"
    } >"$done.new~"
    mv "$done.new~" "$done"
    echo "the user $user now matches the spec"
}

# Turns passwords off in sshd_config itself if that file reads no drop-ins, as before OpenSSH 8.2.
settle_sshd() {
    file=/etc/ssh/sshd_config line='PasswordAuthentication no'
    if [ -f "$SSH_SETTINGS" ] && [ -f "$file" ] && ! grep -qi '^Include.*sshd_config\.d' "$file"; then
        [ "$(head -n 1 "$file")" = "$line" ] || sed -i "1i $line" "$file"
    fi
}

settle_trust() {
    names=$(for folder in $CA_FOLDERS; do ls "$folder"/nodebake-*.crt 2>/dev/null || true; done)
    [ "$names" != "$(cat "$settled/cas" 2>/dev/null)" ] || return 0
    umask 022
    if command -v update-ca-trust >/dev/null; then update-ca-trust extract; else update-ca-certificates; fi
    echo "$names" >"$settled/cas"
}

settle_dnf() {
    file=/etc/dnf/dnf.conf
    if grep -qsx '# nodebake' "$file"; then sed -i '/^# nodebake$/,+1d' "$file"; fi
    [ -f "$SITE/dnf-proxy" ] && [ -f "$file" ] || return 0
    chmod --reference="$SITE/dnf-proxy" "$file"
    sed -i "/^\[main\]/r $SITE/dnf-proxy" "$file"
}

# set_arguments PATH PATTERN: replaces the kernel arguments $before with $after in the lines that match.
set_arguments() {
    for file in "$1" "$1"/*.conf; do
        [ -f "$file" ] || continue
        sed -i --follow-symlinks -e "/$2/I!b" ${before:+-e "s# $before\\( \\|\$\\)#\\1#"} \
            ${after:+-e "\\# $after\\( \\|\$\\)#!s#\$# $after#"} "$file"
    done
}

settle_kernel_args() {
    after=$(cat "$SITE/kernel-args" 2>/dev/null || true)
    before=$(cat "$settled/kernel-args" 2>/dev/null || true)
    [ "$after" != "$before" ] || return 0
    while read -r path pattern; do set_arguments "$path" "$pattern"; done <<LIST
$BOOT_FILES
LIST
    # Only Debian's GRUB reads the folder of that file by itself.
    if [ -d /boot/grub2 ] && ! grep -qsF "$GRUB_DEFAULTS" /etc/default/grub; then
        printf '\n%s\n' "if [ -f $GRUB_DEFAULTS ]; then . $GRUB_DEFAULTS; fi" >>/etc/default/grub
    fi
    sync
    echo "$after" >"$settled/kernel-args"
    grep -qF -e "$after" /proc/cmdline || echo "the kernel gets its arguments at the next boot"
}

# One part's failure does not hold up the others. Under `if` or `||`, the shell would ignore `set -e`.
attempt() {
    set +e
    (
        set -e
        "$@"
    )
    status=$?
    set -e
    [ "$status" = 0 ] || is_site_settled=false
}

is_site_settled=true
(umask 077 && mkdir -p "$settled/users")
for user in "$SITE"/users/* "$settled"/users/*; do
    case $user in *~) ;; *) if [ -f "$user" ]; then attempt settle_user "${user##*/}"; fi ;; esac
done
for part in sshd trust dnf kernel_args; do attempt "settle_$part"; done
"$is_site_settled"
