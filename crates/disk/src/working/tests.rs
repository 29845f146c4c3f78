use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;

use super::{CLUSTER_BYTES, WorkingDisk};
use crate::device::{BlockDevice, RawFile};
use crate::export::{Backing, write_qcow2};
use crate::qcow2::Qcow2;

/// This is not a whole number of clusters.
const SIZE: u64 = 20 * CLUSTER_BYTES + 1536;

fn scribble(random: &mut fastrand::Rng, image: &WorkingDisk, model: &mut [u8]) {
    for _ in 0..12 {
        let start = random.u64(..SIZE);
        let end = SIZE.min(start + random.u64(..3 * CLUSTER_BYTES));
        let part = &mut model[start as usize..end as usize];
        if random.bool() {
            random.fill(part);
            image.write_at(part, start).unwrap();
        } else {
            part.fill(0);
            image.zero(start..end).unwrap();
        }
    }
}

fn content(image: &WorkingDisk) -> Vec<u8> {
    let mut bytes = vec![1; SIZE as usize];
    image.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn qemu_img(dir: &tempfile::TempDir, arguments: &str) {
    let mut command = Command::new("qemu-img");
    let output = command
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{arguments}: {output:?}"
    );
}

/// Text compresses, noise does not, and a hole takes no cluster.
fn mixture(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![0; SIZE as usize];
    for cluster in bytes.chunks_mut(CLUSTER_BYTES as usize) {
        match random.u8(..4) {
            0 => {}
            1 => random.fill(cluster),
            _ => cluster.fill_with(|| random.u8(b'a'..b'e')),
        }
    }
    bytes
}

#[test]
fn layers_read_back_as_written_and_qemu_agrees() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        let mut model = mixture(&mut random);
        fs::write(path("model.raw"), &model).unwrap();
        let (format, options) = [
            ("raw", ""),
            ("qcow2", ""),
            ("qcow2", " -c"),
            ("qcow2", " -c -o compat=0.10"),
        ][seed as usize % 4];
        qemu_img(
            &dir,
            &format!("convert -f raw -O {format}{options} model.raw bottom"),
        );
        let file = File::open(path("bottom")).unwrap();
        let image = WorkingDisk::new(match format {
            "raw" => Arc::new(RawFile { file, size: SIZE }),
            _ => Arc::new(Qcow2::open(file).unwrap()),
        });
        let bottom = image.view();
        let bottom_model = model.clone();
        for _ in 0..2 {
            image.begin_layer(dir.path()).unwrap();
            scribble(&mut random, &image, &mut model);
            assert!(content(&image) == model, "seed {seed}");
        }

        fs::write(path("model.raw"), &model).unwrap();
        for backing in [
            None,
            Some(Backing {
                name: "bottom",
                format,
            }),
        ] {
            write_qcow2(
                &image.view(),
                backing,
                &File::create(path("saved.qcow2")).unwrap(),
            )
            .unwrap();
            qemu_img(&dir, "check saved.qcow2");
            qemu_img(&dir, "compare -F raw saved.qcow2 model.raw");
        }

        image.return_to(&bottom);
        assert!(content(&image) == bottom_model, "seed {seed}");
        assert!(image.write_at(&[1, 2], SIZE - 1).is_err());
    }
}

#[test]
fn untouched_clusters_stay_compressed_and_no_byte_of_a_replaced_one_is_left() {
    let dir = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let path = |name| dir.path().join(name);
    fs::write(
        path("model.raw"),
        (0..SIZE).map(|_| random.u8(b'a'..b'e')).collect::<Vec<_>>(),
    )
    .unwrap();
    qemu_img(&dir, "convert -f raw -O qcow2 -c model.raw bottom");
    let old = fs::read(path("bottom")).unwrap();
    let bottom = Arc::new(Qcow2::open(File::open(path("bottom")).unwrap()).unwrap());
    let image = WorkingDisk::new(bottom.clone());
    image.begin_layer(dir.path()).unwrap();
    image.write_at(b"new", 7 * CLUSTER_BYTES).unwrap();
    write_qcow2(
        &image.view(),
        None,
        &File::create(path("saved.qcow2")).unwrap(),
    )
    .unwrap();
    let new = fs::read(path("saved.qcow2")).unwrap();
    for (cluster, is_kept) in [(6, true), (7, false), (8, true)] {
        let stream = bottom
            .compressed_cluster(cluster * CLUSTER_BYTES)
            .unwrap()
            .1;
        for at in [stream.start as usize + 40, stream.end as usize - 24] {
            assert_eq!(
                new.windows(16).any(|window| *window == old[at..at + 16]),
                is_kept,
                "cluster {cluster}"
            );
        }
    }
}

#[test]
fn a_huge_disk_gets_tables_of_several_clusters() {
    const HUGE: u64 = 6 << 40;
    let dir = tempfile::tempdir().unwrap();
    let file = File::create_new(dir.path().join("bottom.raw")).unwrap();
    let image = WorkingDisk::new(Arc::new(RawFile { file, size: HUGE }));
    image.begin_layer(dir.path()).unwrap();
    image.write_at(&[7; 512], HUGE - 512).unwrap();
    let thin = File::create(dir.path().join("thin.qcow2")).unwrap();
    let backing = Backing {
        name: "bottom.raw",
        format: "raw",
    };
    write_qcow2(&image.view(), Some(backing), &thin).unwrap();
    qemu_img(&dir, "check thin.qcow2");
    let read = format!("read -P 7 {} 512", HUGE - 512);
    let mut command = Command::new("qemu-io");
    assert!(
        command
            .args(["-c", &read, "thin.qcow2"])
            .current_dir(&dir)
            .output()
            .unwrap()
            .status
            .success()
    );
}
