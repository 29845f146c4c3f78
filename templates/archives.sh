# shellcheck shell=sh disable=SC2034
# Part of the scripts that import container images. They define `load`, `tag` and `pin`.
#
# ARCHIVES has a line for each archive, with tabs between these fields: its path, all the names that its
# images get, and the names to add as FROM=TO. A name holds no white space and no `=`.

# each_archive COMMAND: runs the command with $archive, $names and $tags set from each line in turn.
each_archive() {
    while IFS=$(printf '\t') read -r archive names tags <&3 && [ -n "$archive" ]; do
        "$1" 3<&-
    done 3<<LIST
$ARCHIVES
LIST
}

# import FILE: imports the current archive from this file.
import() {
    case $archive in
    *.gz) gzip -dc "$1" | load ;;
    *) load <"$1" ;;
    esac
    for pair in $tags; do tag "${pair%=*}" "${pair#*=}"; done
    for name in $names; do pin "$name"; done
}
