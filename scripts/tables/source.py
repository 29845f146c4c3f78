"""What a checkout of Kubernetes says."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

STAGING = "staging/src/k8s.io"

GATE_FILES = [
    f"{STAGING}/apiextensions-apiserver/pkg/features/kube_features.go",
    f"{STAGING}/apiserver/pkg/features/kube_features.go",
    f"{STAGING}/client-go/features/known_features.go",
    f"{STAGING}/component-base/logs/api/v1/kube_features.go",
    f"{STAGING}/component-base/metrics/features/kube_features.go",
    f"{STAGING}/component-base/zpages/features/kube_features.go",
    f"{STAGING}/controller-manager/pkg/features/kube_features.go",
    "pkg/features/versioned_kube_features.go",
    "pkg/features/kube_features.go",
]

SHARED = [f"{STAGING}/component-base/logs", f"{STAGING}/component-base/metrics/options.go"]
SERVING = [f"{STAGING}/apiserver/pkg/server/options/{it}.go" for it in ("serving", "authentication", "authorization")]

# Where each component declares its flags. The first is its own.
FLAG_FILES = {
    "kubelet": ["cmd/kubelet", "pkg/kubelet/config/flags.go", SHARED[0]],
    "kube-proxy": ["cmd/kube-proxy", SHARED[0]],
    "kube-apiserver": [
        "cmd/kube-apiserver",
        "pkg/controlplane/apiserver/options",
        "pkg/kubeapiserver/options",
        f"{STAGING}/apiserver/pkg/server/options",
        *SHARED,
    ],
    "kube-scheduler": ["cmd/kube-scheduler", *SERVING, *SHARED],
    "kube-controller-manager": [
        "cmd/kube-controller-manager",
        *(f"{STAGING}/cloud-provider/options/{it}.go" for it in ("cloudprovider", "kubecloudshared", "servicecontroller")),
        f"{STAGING}/controller-manager/options",
        *SERVING,
        *SHARED,
    ],
}

FLAG_TYPES = {
    "Bool": "bool",
    "Duration": "duration",
    "Float32": "float",
    "Float64": "float",
    "IP": "ip",
    "Int": "int64",
    "Int32": "int32",
    "Int64": "int64",
    "StringSlice": "words",
}

# The newest version that a release has is the one that nodebake writes.
CONFIGS = {
    "kubelet": ("KubeletConfiguration", ["v1beta1"]),
    "kube-proxy": ("KubeProxyConfiguration", ["v1alpha1"]),
    "kube-scheduler": ("KubeSchedulerConfiguration", ["v1", "v1beta3", "v1beta2", "v1beta1", "v1alpha2", "v1alpha1"]),
}

# Go's own types, and those that are not written in JSON as they are declared.
FIELD_TYPES = {
    "Duration": "duration",
    "OptionalDuration": "duration",
    "Quantity": "quantity",
    "QuantityValue": "quantity",
    "RawExtension": "any",
    "Time": "any",
    "TimeOrMetaDuration": "interval",
    "Unknown": "any",
    "[]byte": "text",
    "bool": "bool",
    "float32": "float",
    "float64": "float",
    "int": "int64",
    "int32": "int32",
    "int64": "int64",
    "string": "text",
    "uint32": "uint32",
    "uint64": "uint64",
}

# From the core API and its machinery, which configurations borrow.
BORROWED = """
type ResourceList map[string]Quantity
type TypeMeta struct {
	Kind string `json:"kind"`
	APIVersion string `json:"apiVersion"`
}
type Taint struct {
	Key string `json:"key"`
	Value string `json:"value"`
	Effect string `json:"effect"`
	TimeAdded Time `json:"timeAdded"`
}
"""


class Gate(NamedTuple):
    stage: str
    is_on: bool
    is_locked: bool

    def __str__(self) -> str:
        return f"{self.stage},{'on' if self.is_on else 'off'}{',locked' if self.is_locked else ''}"


class Source:
    def __init__(self, root: Path) -> None:
        self.root = root

    def code(self, *paths: str) -> str:
        """The Go at these files and below these folders, less its tests and comments."""
        places = [self.root / path for path in paths]
        files = [file for place in places for file in ([place] if place.is_file() else sorted(place.rglob("*.go")))]
        text = "\n".join(file.read_text() for file in files if not re.search(r"_test\.go|_windows\.go", file.name))
        return re.sub(r"(?m)^\s*//.*\n|\s+// .*", "", text)

    def gates(self, files: list[str] = GATE_FILES) -> dict[str, Gate]:
        code = self.code(*files)
        names = dict(re.findall(r'(\w+) +(?:(?:featuregate\.)?Feature +)?= +(?:Feature\()?"(\w+)"', code))
        found = {}
        for constant, specs in re.findall(r"(?m)^\s*(?:\w+\.)?(\w+): +(\{[^{}]*\}|\{(?:\s*\{[^{}]*\},?)+\s*\})", code):
            stages = re.findall(r"PreRelease: +(?:featuregate\.)?(\w+)", specs)
            if stages:
                last = specs[specs.rindex("{") :]
                is_on, is_locked = (bool(re.search(rf"\b{key}: +true", last)) for key in ("Default", "LockToDefault"))
                found[names.get(constant, constant)] = Gate(stages[-1].lower(), is_on, is_locked)
        return found

    def api_server_gates(self) -> set[str]:
        """Those that no other component has."""
        return self.gates(GATE_FILES[:1]).keys() - self.gates(GATE_FILES[1:]).keys()

    def flags(self, component: str) -> dict[str, str] | None:
        """Those whose names stand in the code as they are. `None` if the checkout lacks the component."""
        if not (self.root / FLAG_FILES[component][0]).exists():
            return None
        call = r'\b(?:\w*[fF]s|[fF]lags|FlagSet\("\w+"\))\.(\w*?)(?:Var)?P?\((?:[^"\n]*, *)?"([a-z][a-z0-9-]+)",'
        code = self.code(*FLAG_FILES[component])
        for constant, flag in re.findall(r'(\w+Flag) += ("[a-z-]+")', code):
            code = code.replace(f" {constant},", f" {flag},")
        found = re.findall(call, code)
        kinds = {"", "String", "StringArray", "StringToString", "Uint64", *FLAG_TYPES}
        return {flag: FLAG_TYPES.get(kind, "text") for kind, flag in found if kind in kinds}

    def admission_plugins(self) -> dict[str, str] | None:
        if not (self.root / "plugin/pkg/admission").exists():
            return None
        code = self.code("plugin/pkg/admission", f"{STAGING}/apiserver/pkg/admission/plugin")
        return dict.fromkeys(re.findall(r'\bPluginName += "(\w+)"', code), "+")

    def fields(self, component: str) -> dict[str, str]:
        """Each field's type, by its path. `*` stands for the items of a list and the keys of a map."""
        kind, versions = CONFIGS[component]
        folders = [f"{STAGING}/{component}/config/{version}" for version in versions]
        own = next(folder for folder in folders if f"type {kind} " in self.code(f"{folder}/types.go"))
        shared = [f"{STAGING}/component-base/{it}" for it in ("config/v1alpha1", "logs/api/v1", "tracing/api/v1")]
        shared.append(f"{STAGING}/kube-scheduler/config/v1")
        code = self.code(*(f"{folder}/types.go" for folder in [*shared, own])) + BORROWED
        types = dict(re.findall(r"(?ms)^type (\w+) (struct \{.*?^\}|\S+)", code))

        def below(path: list[str], written: str) -> Iterator[tuple[str, str]]:
            written = written.lstrip("*")
            name = "int64" if written == "time.Duration" else written.rpartition(".")[2]
            if holder := re.match(r"(\[\](?!byte)|map\[[\w.]+\])(.+)", written):
                yield ".".join(path), "list" if holder[1] == "[]" else "map"
                yield from below([*path, "*"], holder[2])
            elif name in FIELD_TYPES:
                yield ".".join(path), FIELD_TYPES[name]
            elif not types[name].startswith("struct"):
                yield from below(path, types[name])
            else:
                yield ".".join(path), "object"
                for inner, key in re.findall(r'(\S+)\s+`json:"([\w-]*)', types[name]):
                    if key != "-":
                        yield from below([*path, key] if key else path, inner)

        return {path: kind for path, kind in below([], kind) if path}
