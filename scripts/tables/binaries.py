"""What a real binary says of itself."""

import re
import subprocess
from functools import cached_property
from pathlib import Path

from source import Gate

# By the names that pflag shows in `--help`.
TYPES = {
    "": "bool",
    "Level": "int32",
    "duration": "duration",
    "float": "float",
    "float32": "float",
    "int": "int64",
    "int32": "int32",
    "ip": "ip",
    "mapStringString": "pairs",
    "quantity": "quantity",
    "string": "text",
    "stringArray": "text",
    "stringToString": "pairs",
    "strings": "words",
    "uint": "uint64",
}

# For a flag whose help shows no such name, the first of these values that it takes tells its type.
SAMPLES = {"zz": "text", "true": "bool", "1s": "duration", "1.5": "float", "1.2.3.4": "ip", "1": "int32"}

# With these a component stops by itself, once it has read its feature gates.
STOPS = {"kubelet": ["--exit-on-lock-contention"], "kube-proxy": ["--write-config-to=/dev/null"]}


class Binary:
    def __init__(self, path: Path) -> None:
        self.path = path

    def run(self, *args: str) -> str:
        done = subprocess.run(
            [self.path, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60, check=False
        )
        return done.stdout

    @cached_property
    def help(self) -> str:
        return self.run("--help")

    def complaint(self, flag: str, value: str) -> str:
        """Parsing stops at the first unknown flag, so the sentinel keeps the program from starting."""
        said = self.run(f"--{flag}={value}", "--zz-sentinel")
        if "unknown flag: --zz-sentinel" in said:
            return ""
        if f"unknown flag: --{flag}" in said:
            return "unknown"
        if f'invalid argument "{value}" for' in said.replace("\\", ""):
            return "invalid"
        raise SystemExit(f"cannot tell whether {self.path} takes --{flag}: {said[:500]}")

    def probed_type(self, flag: str) -> str:
        return next((kind for value, kind in SAMPLES.items() if not self.complaint(flag, value)), "text")

    def flags(self, earlier: dict[str, str]) -> dict[str, str]:
        """Each flag's type. A flag that `--help` hides is found only if it is among the `earlier` ones."""
        found = {}
        for flag, shown in re.findall(r"(?m)^ {2,6}(?:-\w, )?--([a-z0-9][\w-]*)(?: (\S+))?(?:  |$)", self.help):
            flag = flag.replace("_", "-")
            is_probed = shown in ("0.0.0.0", "NodeStatusUpdateFrequency", "RuntimeDefault") and "bind" not in flag
            found[flag] = self.probed_type(flag) if is_probed else TYPES.get(shown, "text")
        found["feature-gates"] = "gates"
        for flag in sorted(earlier.keys() - found.keys()):
            if self.complaint(flag, "0") != "unknown":
                found[flag] = earlier[flag] or self.probed_type(flag)
        return found

    def words(self, pattern: str) -> set[str]:
        lists = re.findall(pattern, self.help)
        return {word for words in lists for word in re.findall(r"\w+", words)}

    def gates(self, stated: dict[str, Gate]) -> dict[str, Gate]:
        """`--help` leaves out the gates that are GA or deprecated, so those that the source has are tried."""
        listed = re.findall(r"(\w+)=true\|false \((\w+) - default=(\w+)\)", self.help)
        found = dict(stated)
        for name, stage, default in listed:
            found[name] = Gate(stage.lower(), default == "true", name in stated and stated[name].is_locked)
        shown = {name for name, _, _ in listed}
        found = {name: gate for name, gate in found.items() if name in shown or gate.stage in ("ga", "deprecated")}
        while True:
            # Only a gate that is not locked takes the other value.
            values = (f"{name}={str(gate.is_on == gate.is_locked).lower()}" for name, gate in found.items())
            said = self.run(f"--feature-gates={','.join(values)}", *STOPS.get(self.path.name, []))
            unknown = set(re.findall(r"unrecognized (?:feature gate|key): (\w+)", said))
            locked = set(re.findall(r"cannot set feature gate (\w+) to \w+, feature is locked to (\w+)", said))
            if not unknown and not locked:
                return found
            for name, value in locked:
                found[name] = Gate(found[name].stage, value == "true", True)
            found = {name: gate for name, gate in found.items() if name not in unknown}
