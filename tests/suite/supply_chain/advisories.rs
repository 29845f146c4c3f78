//! Writes databases of advisories: trivy keeps them in a bbolt file, and grype in SQLite.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::Project;

const PAGE_BYTES: usize = 4096;
const META_PAGE: u16 = 0x04;
const FREELIST_PAGE: u16 = 0x10;
const LEAF_PAGE: u16 = 0x02;
const FREELIST_ID: u64 = 2;
const ROOT_ID: u64 = 3;

/// An advisory: its feed, the package's name there, its ID, and the version that fixes it.
pub type Advisory = [&'static str; 4];

/// A bucket holds other buckets, or values.
#[derive(Default)]
struct Bucket {
    buckets: BTreeMap<&'static str, Bucket>,
    values: BTreeMap<&'static str, Value>,
}

/// Makes the folder `trivy`, for `--cache-dir`.
pub fn write_for_trivy(project: &Project, advisories: &[Advisory]) {
    let mut root = Bucket::default();
    for [feed, package, id, fixed] in advisories {
        let advisory = if feed.starts_with("go::") {
            json!({"VulnerableVersions": [format!("<{fixed}")], "PatchedVersions": [fixed]})
        } else {
            json!({"FixedVersion": fixed})
        };
        root.below(feed).below(package).values.insert(id, advisory);
        let details = json!({"Title": id, "Severity": "HIGH"});
        root.below("vulnerability").values.insert(id, details);
    }
    project.write("trivy/db/trivy.db", file(&root));
    let time = "2026-01-01T00:00:00Z";
    let metadata = json!({"Version": 2, "UpdatedAt": time, "DownloadedAt": time});
    project.write("trivy/db/metadata.json", metadata.to_string());
}

/// `grype db import` adds its other tables to a database that has this one.
pub const EMPTY_FOR_GRYPE: &str = "
create table db_metadata (build_timestamp datetime, model integer, revision integer, addition integer);
insert into db_metadata values ('2026-01-01 00:00:00+00:00', 6, 1, 0);";

/// Returns the SQL that adds the advisories for Debian, Amazon Linux and Go to grype's tables.
pub fn sql_for_grype(advisories: &[Advisory]) -> String {
    let mut sql = "insert into providers (id) values ('test');
        insert into operating_systems (id, name, release_id, major_version, minor_version, label_version, channel)
        values (1, 'debian', 'debian', '12', '', '', ''), (2, 'amazonlinux', 'amzn', '2023', '', '', '');"
        .to_owned();
    for (index, [feed, package, id, fixed]) in advisories.iter().enumerate() {
        let (system, ecosystem, format) = match *feed {
            "debian 12" => ("1", "deb", "dpkg"),
            "amazon linux 2023" => ("2", "rpm", "rpm"),
            _ if feed.starts_with("go::") => ("null", "go-module", "go"),
            _ => continue,
        };
        let row = index * 2 + 1;
        let range_row = row + 1;
        let details = json!({"id": id});
        let range =
            json!({"ranges": [{"version": {"type": format, "constraint": format!("< {fixed}")}}]});
        sql += &format!(
            "insert into blobs values ({row}, '{details}'), ({range_row}, '{range}');
            insert into vulnerability_handles (id, name, status, provider_id, blob_id)
            values ({row}, '{id}', 'active', 'test', {row});
            insert or ignore into packages (ecosystem, name) values ('{ecosystem}', '{package}');
            insert into affected_package_handles (vulnerability_id, operating_system_id, package_id, blob_id)
            select {row}, {system}, id, {range_row} from packages where ecosystem = '{ecosystem}' and name = '{package}';"
        );
    }
    sql
}

impl Bucket {
    fn below(&mut self, name: &'static str) -> &mut Self {
        self.buckets.entry(name).or_default()
    }

    /// Returns the bucket as one leaf page. A bucket within it is a value: an empty header, and its
    /// own page.
    fn page(&self, id: u64, overflow: usize) -> Vec<u8> {
        let buckets = (self.buckets.iter())
            .map(|(key, inner)| (1, key, [vec![0; 16], inner.page(0, 0)].concat()));
        let values = (self.values.iter()).map(|(key, value)| (0, key, value.to_string().into()));
        let items: Vec<(usize, _, Vec<u8>)> = buckets.chain(values).collect();
        let mut page = header(id, LEAF_PAGE, items.len(), overflow);
        let mut data = Vec::new();
        for (index, (is_bucket, key, value)) in items.iter().enumerate() {
            let distance = (items.len() - index) * 16 + data.len();
            for number in [*is_bucket, distance, key.len(), value.len()] {
                page.extend((number as u32).to_le_bytes());
            }
            data.extend(key.bytes());
            data.extend(value);
        }
        [page, data].concat()
    }
}

fn header(id: u64, kind: u16, count: usize, overflow: usize) -> Vec<u8> {
    let mut header = id.to_le_bytes().to_vec();
    header.extend(kind.to_le_bytes());
    header.extend((count as u16).to_le_bytes());
    header.extend((overflow as u32).to_le_bytes());
    header
}

fn file(root: &Bucket) -> Vec<u8> {
    const MAGIC: u32 = 0xed0c_daed;
    const FORMAT: u32 = 2;
    let root_pages = root.page(ROOT_ID, 0).len().div_ceil(PAGE_BYTES);
    let meta = |id: u64| {
        let mut meta = [MAGIC, FORMAT, PAGE_BYTES as u32, 0]
            .map(u32::to_le_bytes)
            .concat();
        let end = ROOT_ID + root_pages as u64;
        meta.extend(
            [ROOT_ID, 0, FREELIST_ID, end, id]
                .map(u64::to_le_bytes)
                .concat(),
        );
        meta.extend(fnv(&meta).to_le_bytes());
        [header(id, META_PAGE, 0, 0), meta].concat()
    };
    let freelist = header(FREELIST_ID, FREELIST_PAGE, 0, 0);
    let mut file = Vec::new();
    for page in [
        meta(0),
        meta(1),
        freelist,
        root.page(ROOT_ID, root_pages - 1),
    ] {
        file.extend(page);
        file.resize(file.len().next_multiple_of(PAGE_BYTES), 0);
    }
    file
}

/// The 64-bit FNV-1a hash, which is a meta page's checksum.
fn fnv(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}
