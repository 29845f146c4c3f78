"""Writes the tables of src/release/tables/. scripts/tables.sh runs it."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from binaries import Binary
from notes import OLD_FLAGS, REMOVED_FLAGS
from source import CONFIGS, FLAG_FILES, Gate, Source

# Each name's state, for each minor.
States = dict[str, str]
Table = dict[int, States]

COMPONENTS = list(FLAG_FILES)
UNSURE = "?"

LAB, CHECKOUTS, OUTPUT = map(Path, sys.argv[1:])
SOURCES = {int(root.suffix[1:]): Source(root) for root in CHECKOUTS.glob("1.*")}
MINORS = sorted(SOURCES)
BINARIES = {
    minor: {component: Binary(LAB / f"1.{minor}/bin/{component}") for component in COMPONENTS}
    for minor in MINORS
    if (LAB / f"1.{minor}").exists()
}


def write(name: str, what: str, table: Table, gone_before: list[str] | None = None) -> None:
    lines = [
        f"# {what}. Written by scripts/tables.sh; do not edit.",
        "# NAME MINOR=STATE...: the state holds from that minor on. `-` is absent, and `?` is not known.",
        f"= {' '.join(map(str, BINARIES))}",
    ]
    for key in sorted({key for states in table.values() for key in states}.union(gone_before or [])):
        changes, last = [], "-"
        for minor in MINORS:
            if (state := table[minor].get(key, "-")) != last:
                changes.append(f"{minor}={state}")
            last = state
        lines.append(" ".join([key, *changes]))
    (OUTPUT / f"{name}.txt").write_text("\n".join(lines) + "\n")


def filled(probed: Table, stated: Callable[[Source], States | None]) -> Table:
    """Gives a minor with no binary the states of the last one, changed as the source has changed since."""
    table: Table = {}
    for minor in MINORS:
        if minor in probed:
            table[minor] = probed[minor]
            continue
        last = max(it for it in probed if it < minor)
        following = next((probed[it] for it in probed if it > minor), None)
        was, now = stated(SOURCES[last]), stated(SOURCES[minor])
        if was is None or now is None:
            was, now, states = {}, {}, dict(table[minor - 1])
        else:
            states = {key: state for key, state in probed[last].items() if key in now or key not in was}
            states = {key: state for key, state in now.items() if key not in was} | states
        if following is not None:
            # Where the binaries on both sides agree, they outrank the source.
            states |= {key: probed[last][key] for key in probed[last].keys() & following.keys()}
            states |= {key: following[key] for key in (states.keys() - probed[last].keys()) & following.keys()}
            later = stated(SOURCES[min(it for it in probed if it > minor)]) if was else None
            declared = {*was, *now, *(later or {})}
            states |= dict.fromkeys((probed[last].keys() ^ following.keys()) - declared, UNSURE)
        table[minor] = states
    return table


def write_flags(component: str) -> None:
    old = OLD_FLAGS[component].split()
    probed: Table = {}
    earlier = dict.fromkeys(old, "")
    for minor, binaries in BINARIES.items():
        probed[minor] = earlier = binaries[component].flags(earlier)
    table = filled(probed, lambda source: source.flags(component))
    for owner, gone, patterns in REMOVED_FLAGS:
        for minor in (it for it in MINORS if it >= gone and it not in probed and fnmatch(component, owner)):
            kept = (it for it in table[minor].items() if not any(fnmatch(it[0], name) for name in patterns.split()))
            table[minor] = dict(kept)
    write(f"{component}-flags", f"The flags of {component}, with their types", table, old)


def write_words(name: str, what: str, pattern: str, stated: Callable[[Source], States | None]) -> None:
    probed = {minor: dict.fromkeys(it["kube-apiserver"].words(pattern), "+") for minor, it in BINARIES.items()}
    write(name, what, filled(probed, stated))


def gates_of(minor: int) -> dict[str, dict[str, Gate]]:
    """By component."""
    stated = SOURCES[minor].gates()
    if minor in BINARIES:
        return {component: binary.gates(stated) for component, binary in BINARIES[minor].items()}
    stated |= {"AllAlpha": Gate("alpha", False, False), "AllBeta": Gate("beta", False, False)}
    own = SOURCES[minor].api_server_gates()
    shared = {name: gate for name, gate in stated.items() if name not in own}
    return {component: stated if component == "kube-apiserver" else shared for component in COMPONENTS}


def write_gates(pool: ThreadPoolExecutor) -> None:
    table: Table = {}
    for minor, gates in zip(MINORS, pool.map(gates_of, MINORS)):
        table[minor] = {}
        for name, gate in gates["kube-apiserver"].items():
            owners = [component for component in COMPONENTS if name in gates[component]]
            if minor not in BINARIES and "@" in table[minor - 1].get(name, "") and owners == COMPONENTS:
                owners = table[minor - 1][name].split("@")[1:]
            table[minor][name] = "@".join([str(gate), *([] if owners == COMPONENTS else owners)])
    write("gates", "Feature gates, with their stage, default and lock. `@` names each component, unless all have it", table)


def main() -> None:
    for component in CONFIGS:
        fields = {minor: SOURCES[minor].fields(component) for minor in MINORS}
        write(f"{component}-fields", f"The fields of the configuration of {component}, with their types", fields)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_flags, COMPONENTS))
        write_gates(pool)
    write_words("admission-plugins", "Admission plugins", r"list of admission plugins: ([^.]*)", Source.admission_plugins)
    write_words("cipher-suites", "TLS cipher suites", r"values: (TLS_[\w, ]*)", lambda _: None)


main()
