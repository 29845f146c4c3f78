# shellcheck shell=sh
# Part of an update's script: how the node's inventory and the bundle's differ.
#
# A line of an inventory has a kind, a step, effects, a state, a digest and a name. `?` is a state that is not known.
. ./update-adopt.sh

# held_lines 1|0: prints the node's inventory lines that this bundle covers (1), or does not cover (0).
held_lines() {
    awk -F '\t' -v OFS='\t' -v coverage="$coverage" -v wanted="$1" '
        BEGIN {
            count = split(coverage, words, " ")
            for (word = 2; word <= count; word++) named[words[word]] = 1
        }
        {
            is_chosen = $2 != "*" && (words[1] == "only") == ($2 in named)
            if ((words[1] == "all" || $2 == "-" || is_chosen) == wanted) print
        }' "$scratch/held"
}

# The inventory after the update: the bundle's lines, the node's lines of other steps, and the folders above those.
merged_lines() {
    awk -F '\t' -v OFS='\t' '
        { key = ($1 ~ /^(directory|file|link)$/ ? "path" : $1) SUBSEP $6 }
        FILENAME == ARGV[1] { kept[key] = $0 }
        FILENAME == ARGV[2] && !($1 == "directory" && $2 == "-" && key in kept) {
            print
            printed[key] = 1
            delete kept[key]
            if ($1 == "file" || $1 == "link") delete kept["replaced", $6]
        }
        FILENAME == ARGV[3] && $1 == "directory" { folders[$6] = $0 }
        END {
            for (key in kept) {
                print kept[key]
                split(key, parts, SUBSEP)
                for (path = parts[2]; parts[1] == "path" && sub(/\/[^\/]*$/, "", path); ) {
                    if (path in folders && !(("path", path) in printed)) print folders[path]
                }
            }
        }' "$scratch/uncovered" "$new$inventory" "$scratch/covered" | sort -u
}

# Each path of the bundle: its kind, effects, state, the state that the node has noted, and the path.
# What an unfinished update may have touched has the noted state `!`.
wanted_paths() {
    awk -F '\t' -v OFS='\t' '
        FILENAME == ARGV[1] { noted[$1, $6] = $4 }
        FILENAME == ARGV[2] { touched[$4] = 1 }
        FILENAME == ARGV[3] { stays[$0] = 1 }
        FILENAME == ARGV[4] && $1 ~ /^(directory|file|link)$/ && $0 in stays {
            state = ($1, $6) in noted ? noted[$1, $6] : "-"
            if ($6 in touched || ($1 == "directory" && state == "?" && $2 != "-")) state = "!"
            print $1, $3, $4, state, $6
        }' "$scratch/held" "$scratch/journal" "$scratch/merged" "$new$inventory"
}

# Prints each path that the node has and should no longer have: its kind, its effects, whether it replaced a file of
# the base, and the path.
dropped_paths() {
    awk -F '\t' -v OFS='\t' '
        { is_path = $1 ~ /^(directory|file|link)$/ }
        FILENAME == ARGV[1] && is_path { stays[$1 == "directory", $6] = 1 }
        FILENAME == ARGV[2] && $1 == "replaced" { replaced[$6] = 1 }
        FILENAME == ARGV[3] && is_path && !(($1 == "directory", $6) in stays) {
            print $1, $3, ($6 in replaced ? "true" : "false"), $6
        }' "$scratch/merged" "$scratch/held" "$scratch/covered"
}

# The lines of the journal for what only an unfinished update of another bundle wanted.
leftover_paths() {
    awk -F '\t' -v OFS='\t' '
        FILENAME != ARGV[3] { known[$6] = 1 }
        FILENAME == ARGV[3] && !($4 in known)' "$scratch/held" "$scratch/merged" "$scratch/journal"
}

# Each setting that changes: its step, effects, old state, new state and name.
changed_settings() {
    awk -F '\t' -v OFS='\t' '
        FILENAME == ARGV[1] && $1 == "unknown" { is_partly_unknown = 1 }
        FILENAME == ARGV[1] && $1 == "setting" { noted[$6] = $4 }
        FILENAME == ARGV[2] && $1 == "setting" {
            wanted[$6] = 1
            was = $6 in noted ? noted[$6] : is_partly_unknown ? "?" : "-"
            if (was "" != $4 "" && was != "?" && $4 != "?") print $2, $3, was, $4, $6
        }
        FILENAME == ARGV[3] && $1 == "setting" && !($6 in wanted) && $4 != "?" && $4 != "-" {
            print $2, $3, $4, "-", $6
        }' "$scratch/held" "$new$inventory" "$scratch/covered"
}

# Prints each fixed value that the bundle would change: its key, the node's value and the bundle's value.
breaches() {
    awk -F '\t' -v OFS='\t' '
        FILENAME == ARGV[1] && $1 == "fixed" { wanted[$6] = $4 }
        FILENAME == ARGV[2] && $1 == "fixed" && $4 != "?" {
            value = $6 in wanted ? wanted[$6] : "none"
            if (value != "?" && value "" != $4 "") print $6, $4, value
        }' "$new$inventory" "$scratch/held"
}

# Prints the names of the container images that the node should no longer have.
dropped_images() {
    awk -F '\t' -v OFS='\t' '
        FILENAME == ARGV[1] && $1 == "image" { stays[$6] = 1 }
        FILENAME == ARGV[2] && $1 == "image" && !($6 in stays) { print $6 }' "$scratch/merged" "$scratch/covered"
}

# The effects of a change at this path, by what reads it.
effects_of_readers() {
    path=$1 awk -F '\t' -v OFS='\t' '
        index(ENVIRON["path"] "/", $2 "/") == 1 { effects = effects "," $1 }
        END { print "-" effects }' "$bundle/readers"
}

read_inventories() {
    awk -F '\t' -v OFS='\t' '$1 == "file" || $1 == "link" { print $6 }' "$new$inventory" >"$scratch/planned"
    if [ -f "$inventory" ]; then cat "$inventory"; else adopted_lines; fi >"$scratch/held"
    if [ -f "$journal" ]; then cat "$journal"; fi >"$scratch/journal"
    held_lines 1 >"$scratch/covered"
    held_lines 0 >"$scratch/uncovered"
    merged_lines >"$scratch/merged"
    changed_settings >"$scratch/settings"
    {
        awk -F '\t' -v OFS='\t' '$1 == "link" { print $6 }' "$scratch/held"
        cut -f 4 "$scratch/journal"
    } >"$scratch/own"
}
