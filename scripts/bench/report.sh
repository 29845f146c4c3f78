# shellcheck shell=bash
# Turns $RESULTS into Markdown: every case, and then each target beside what was measured.

# values CASE WHAT: in order.
values() { awk -F'\t' -v name="$1" -v what="$2" '$1 == name && $2 == what { print $3 }' "$RESULTS" | sort -g; }

median() { values "$1" "${2:-seconds}" | awk '{ v[NR] = $1 } END { if (NR) print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

most() { values "$1" "$2" | tail -n 1; }

# divide A B: nothing if either is missing.
divide() { [[ -z $1 || -z $2 ]] || awk -v a="$1" -v b="$2" 'BEGIN { print a / b }'; }

ratio() { divide "$(median "$1")" "$(median "$2")"; }

# shown NUMBER: to three digits.
shown() { [[ -z $1 ]] || awk -v n="$1" 'BEGIN { printf(n < 100 ? "%.3g" : "%.0f", n) }'; }

report() {
    machine
    printf '\n| Case | Runs | Median s | Range s | CPU s | Largest process MiB | nodebake MiB | Output MiB |\n'
    echo '|---|--:|--:|--:|--:|--:|--:|--:|'
    awk -F'\t' '$2 == "seconds" && !seen[$1]++ { print $1 }' "$RESULTS" | while read -r name; do
        row "$name"
    done
    printf '\n| Target | Limit | Measured | |\n|---|--:|--:|---|\n'
    targets
}

machine() {
    echo "$(nproc) processors ($(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1))," \
        "$(awk '/^MemTotal/ { printf "%.0f", $2 / 2 ^ 20 }' /proc/meminfo) GiB of memory," \
        "$(df --output=fstype . | tail -n 1). The payload is $(most payload size) MiB."
    echo "$("$NODEBAKE" --version), $(virt-customize --version), $(qemu-img --version | awk '{ print $1, $3; exit }')," \
        "$(pigz --version). The $(sed -n 's/^ok *appliance */appliance /p' doctor.txt)."
}

row() {
    local name=$1 runs range='' own=''
    runs=$(values "$name" seconds | wc -l)
    ((runs == 1)) || range="$(shown "$(values "$name" seconds | head -n 1)") to $(shown "$(most "$name" seconds)")"
    [[ $name != *nodebake* ]] || own=$(shown "$(most "$name" own)")
    echo "| ${name//|/\\|} | $runs | $(shown "$(median "$name")") | $range | $(shown "$(median "$name" processor)")" \
        "| $(shown "$(most "$name" memory)") | $own | $(shown "$(most "$name" largest)") |"
}

# target WHAT 'OPERATOR LIMIT' VALUE: no line if a case that it needs was not run.
target() {
    [[ -n $3 ]] || return 0
    echo "| $1 | $2 | $(shown "$3") | $(awk "BEGIN { print ($3 $2) ? \"met\" : \"**missed**\" }") |"
}

targets() {
    local format engine
    for format in raw qcow2; do
        target "libguestfs engine ÷ virt-customize, $format" '<= 0.6' \
            "$(ratio "$format, nodebake guestfs" "$format, virt-customize")"
    done
    target "Direct engine ÷ floor, raw" '<= 1.5' "$(ratio "raw, nodebake direct" "raw, floor")"
    target "virt-customize ÷ direct engine, raw" '>= 15' "$(ratio "raw, virt-customize" "raw, nodebake direct")"
    target "100 thin workers ÷ one bake, libguestfs engine" '<= 3' \
        "$(ratio "100 thin, nodebake guestfs" "qcow2, nodebake guestfs")"
    target "100 thin workers, direct engine, s" '< 30' "$(median "100 thin, nodebake direct")"
    for engine in guestfs direct; do
        target "Largest thin worker, $engine, MiB" '< 5' "$(most "100 thin, nodebake $engine" largest)"
        target "nodebake's memory, $engine, raw, MiB" '< 100' "$(most "raw, nodebake $engine" own)"
        for format in raw qcow2; do
            target "Ten times the payload ÷ once, $engine, $format" '<= 10' \
                "$(ratio "10x $format, nodebake $engine" "$format, nodebake $engine")"
            target "nodebake's memory at ten times, $engine, $format, MiB" '< 100' \
                "$(most "10x $format, nodebake $engine" own)"
        done
    done
    archive_targets
    for format in "${EXPORTS[@]}"; do
        target "Export ÷ the usual tools, $format" '<= 1' \
            "$(ratio "export $format, nodebake" "export $format, usual tools")"
    done
    target "Render one node, s" '< 0.05' "$(median "render, one node")"
    target "Render 1,000 workers, s" '< 10' "$(median "render, 1000 workers")"
    target "Render 1,000 workers ÷ 250 (4 is linear)" '<= 5' "$(ratio "render, 1000 workers" "render, 250 workers")"
}

archive_targets() {
    local all="tar.gz, nodebake" one="tar.gz, nodebake on one processor"
    target "tar.gz: nodebake ÷ pigz" '<= 1' "$(ratio "$all" "tar.gz, tar | pigz -6")"
    target "tar.gz: share of all processors in use" '>= 0.8' \
        "$(divide "$(divide "$(median "$all" processor)" "$(median "$all")")" "$(nproc)")"
    [[ -z $(median "$all") || -z $(median "$one") ]] ||
        target "tar.gz: different outputs, on one processor and on all" '== 1' \
            "$({ values "$all" digest && values "$one" digest; } | sort -u | wc -l)"
}
