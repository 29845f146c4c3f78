//! Where add-ons come from.

use std::path::PathBuf;

use nodebake_core::digest::Digest;
use nodebake_core::document::OneOrMore;
use nodebake_core::values::{DnsName, Line};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

use super::artifacts::Url;
use super::overrides::Config;
use super::section::section;

section! {
    AddonSource {
        /// A manifest, or a folder of them with its subfolders. Give one of `path`, `url`, `kustomize` and `chart`.
        path: Option<PathBuf>,
        /// A manifest to download. The lock file pins it.
        url: Option<Url>,
        /// For a `url`: `sha256:HEX` or `sha512:HEX`.
        checksum: Option<Digest>,
        /// A folder with a kustomization, or a URL of one, for `kustomize build`. The lock file pins remote content.
        kustomize: Option<Line>,
        /// A Helm chart, for `helm template`: a folder, an archive, an `oci://` address, or a name in `repository`.
        chart: Option<Line>,
        /// The address of the chart's repository.
        repository: Option<Url>,
        /// The version of a chart that is downloaded. The lock file pins its archive.
        version: Option<Line>,
        /// The name of the chart's release. The default is the chart's name.
        release: Option<DnsName>,
        /// The chart's namespace, which is created. The default is `kube-system`.
        namespace: Option<DnsName>,
        /// Files of values for the chart. Later ones win.
        values_files: OneOrMore<PathBuf>,
        /// Values for the chart. They override those in `valuesFiles`.
        values: Config,
        /// Extra API versions to report to the chart, such as `monitoring.coreos.com/v1`. Those of the Kubernetes release and of the add-ons' CRDs are always reported.
        api_versions: Vec<Line>,
    }
}

section! {
    NetworkChart {
        /// A chart to use instead of the upstream one: a folder, an archive, an `oci://` address, or a name in `repository`.
        chart: Option<Line>,
        /// A chart repository to use instead of the upstream one.
        repository: Option<Url>,
        /// A chart version to use instead of the one that nodebake pins.
        version: Option<Line>,
        /// Files of values, which override the values that nodebake fills in. Later files win.
        values_files: OneOrMore<PathBuf>,
        /// Values that override those in `valuesFiles`.
        values: Config,
    }
}

/// One item of `cluster.addons`. It may be written as its `path` or its `url` alone.
#[derive(Clone, Debug, PartialEq, derive_more::Deref)]
pub struct AddonSpec(AddonSource);

impl<'de> Deserialize<'de> for AddonSpec {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Visitor).map(Self)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = AddonSource;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a path, a URL, or a map such as {chart: NAME}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<AddonSource, E> {
        let is_url = text.contains("://");
        Ok(AddonSource {
            url: is_url
                .then(|| text.parse())
                .transpose()
                .map_err(E::custom)?,
            path: (!is_url).then(|| text.into()),
            ..AddonSource::default()
        })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<AddonSource, A::Error> {
        AddonSource::deserialize(MapAccessDeserializer::new(map))
    }
}

impl Serialize for AddonSpec {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        let short = AddonSource {
            path: self.path.clone(),
            ..AddonSource::default()
        };
        match &self.path {
            Some(path) if self.0 == short => path.serialize(writer),
            _ => self.0.serialize(writer),
        }
    }
}

impl JsonSchema for AddonSpec {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Addon".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let long = generator.subschema_for::<AddonSource>();
        schemars::json_schema!({"anyOf": [{"type": "string"}, long]})
    }
}
