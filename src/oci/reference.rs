//! Container image names.

/// The full name that runtimes store: `nginx` is `docker.io/library/nginx:latest`.
pub fn normalize(name: &str) -> String {
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", name),
    };
    let library = if registry == "docker.io" && !path.contains('/') {
        "library/"
    } else {
        ""
    };
    // As in a runtime, a digest makes the tag void.
    if let Some((tagged, digest)) = path.split_once('@') {
        let path = tagged.split_once(':').map_or(tagged, |(path, _)| path);
        return format!("{registry}/{library}{path}@{digest}");
    }
    let tag = if path.contains(':') { "" } else { ":latest" };
    format!("{registry}/{library}{path}{tag}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_names_get_their_defaults() {
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost:5000/pause", "localhost:5000/pause:latest"),
            (
                "registry.k8s.io/pause:3.10@sha256:ab",
                "registry.k8s.io/pause@sha256:ab",
            ),
        ] {
            assert_eq!(super::normalize(short), full);
        }
    }
}
