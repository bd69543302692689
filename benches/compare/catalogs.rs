//! The rows about catalogs. They run on the home cluster, and delete their ClusterCatalog after each turn.

use crate::generate::Format;
use crate::images::{Layer, REPOSITORY};
use crate::installer::{Installer, Side};
use crate::report::{Cost, Costs, Line, Target, Unit};
use crate::resources::{self, CATALOG, Follower};
use crate::{Bench, baseline, rig};

/// The size of the largest public catalogs.
const BYTES: usize = 130_000_000;

pub fn real(bench: &Bench) -> Vec<Line> {
    load(bench, "137 MB of real packages", &bench.images.real_layer(), Target::PeerOver(10.0))
}

/// The installer serves the real catalog, and is then given the same with one package changed.
pub fn polled(bench: &Bench) -> Vec<Line> {
    let Bench { home, images, .. } = bench;
    let layer = images.changed_real_layer();
    let [old, new] = [&images.real_layer(), &layer].map(|layer| images.catalog(&[layer]));
    let mut costs = Costs::new("That catalog again, with one package changed", Target::BaselineTimes(2.0));
    for run in 0..bench.runs {
        costs.time.baseline.push(baseline::unpack(&images.registry, REPOSITORY, &layer.digest).as_secs_f64());
        for side in bench.sides(run) {
            let installer = Installer::start(side, home, &images.registry);
            let catalogs = Follower::new(home, "ClusterCatalog");
            resources::serve(home, &catalogs, &old);
            costs.add(side, &installer.cost(|| resources::serve(home, &catalogs, &new)));
            resources::withdraw(home);
        }
    }
    costs.lines()
}

pub fn generated(bench: &Bench, format: Format) -> Vec<Line> {
    let what = format!("130 MB of generated {}", format.name());
    load(bench, &what, &bench.images.catalog_layer(format, BYTES), Target::PeerOver(5.0))
}

fn load(bench: &Bench, what: &str, layer: &Layer, target: Target) -> Vec<Line> {
    let reference = bench.images.catalog(&[layer]);
    let mut costs = Costs::new(format!("{what} ({} MB gzipped), until `Serving`", layer.size / 1_000_000), target);
    for run in 0..bench.runs {
        costs.time.baseline.push(baseline::unpack(&bench.images.registry, REPOSITORY, &layer.digest).as_secs_f64());
        for side in bench.sides(run) {
            costs.add(side, &first_load(bench, side, &reference));
        }
    }
    costs.lines()
}

/// Ten times the bytes may cost twice the memory: an index grows, a copy of the catalog would grow far more.
pub fn scale(bench: &Bench) -> Vec<Line> {
    let [small, large] =
        [BYTES, 10 * BYTES].map(|bytes| bench.images.catalog(&[&bench.images.catalog_layer(Format::Json, bytes)]));
    let mut costs = Costs::tenfold("1.3 GB of JSON; the baseline is 130 MB", Target::BaselineTimes(2.0));
    for _ in 0..bench.runs {
        costs.add_baseline(&first_load(bench, &Side::Ratline, &small));
        costs.add(&Side::Ratline, &first_load(bench, &Side::Ratline, &large));
    }
    costs.lines()
}

/// Runs once, because counts do not vary.
pub fn cache(bench: &Bench) -> Vec<Line> {
    let Bench { home, images, .. } = bench;
    let base = images.base_layer();
    let [old, new] =
        [BYTES - 5_000_000, BYTES].map(|bytes| images.catalog(&[&base, &images.catalog_layer(Format::Json, bytes)]));
    let mut update = Line::new("An update over the same 1 GB base: pulls of the base", Unit::Count, Target::Zero);
    let mut restart = Line::new("A restart with a warm cache: blobs pulled", Unit::Count, Target::Zero);
    let [mut update_memory, mut restart_memory] = [(); 2].map(|()| Line::peak_memory());
    for side in &bench.sides {
        let mut installer = Installer::start(side, home, &images.registry);
        let catalogs = Follower::new(home, "ClusterCatalog");
        let downloads_during = |digest: &str, work: &mut dyn FnMut()| {
            let before = images.downloads(digest);
            work();
            (images.downloads(digest) - before) as f64
        };
        let first = downloads_during("sha256:", &mut || resources::serve(home, &catalogs, &old));
        assert!(first > 0.0, "the registry's log does not show downloads");
        update.add(side, downloads_during(&base.digest, &mut || resources::serve(home, &catalogs, &new)));
        update_memory.add(side, installer.peak_memory());

        let mut restart_and_serve = || {
            installer.restart();
            rig::until("the catalog to be served again", || installer.serves(CATALOG));
        };
        restart.add(side, downloads_during("sha256:", &mut restart_and_serve));
        restart_memory.add(side, installer.peak_memory());
        resources::withdraw(home);
    }
    vec![update, update_memory, restart, restart_memory]
}

fn first_load(bench: &Bench, side: &Side, reference: &str) -> Cost {
    let installer = Installer::start(side, &bench.home, &bench.images.registry);
    let catalogs = Follower::new(&bench.home, "ClusterCatalog");
    let cost = installer.cost(|| resources::serve(&bench.home, &catalogs, reference));
    resources::withdraw(&bench.home);
    cost
}
