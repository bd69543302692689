//! Measures ratline beside OLM v1 and a physical baseline. `hack/bench` runs it; docs/performance.md has the method.
//!
//! Both installers are driven only through the API server, and the sides take turns within each run, so that a slow
//! minute on the machine hits all of them. Like the rig, the harness panics on what it does not expect.

mod baseline;
mod catalogs;
mod commands;
mod extensions;
mod generate;
mod images;
mod installer;
mod isolation;
mod peer;
mod plain;
mod real;
mod real_bundles;
mod report;
mod resources;
#[path = "../../tests/it/rig/mod.rs"]
mod rig;
mod tenants;
mod turn;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use images::Images;
use installer::Side;
use report::Line;
use rig::{Cluster, process};

#[derive(Parser)]
#[command(bin_name = "hack/bench")]
struct Args {
    /// A folder with OLM v1's catalogd and operator-controller
    #[arg(long, value_name = "DIR")]
    peer: Option<PathBuf>,
    /// How often each time is taken
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// How many of these runs the peer takes part in, since it needs most of the time [default: all]
    #[arg(long, value_name = "N", requires = "peer", value_parser = clap::value_parser!(u16).range(1..))]
    peer_runs: Option<u16>,
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW")]
    rows: Vec<Row>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
    /// 137 MB of real packages, from apply to Serving; needs the corpus
    RealCatalog,
    /// That catalog again, with one package changed; needs the corpus
    PolledCatalog,
    /// 30 real bundles applied at once, at rest afterwards, and a restart; needs the corpus
    RealBundles,
    /// 100 real bundles applied at once; needs the corpus
    ManyRealBundles,
    /// search and plan on the real catalog's image, a second time; needs the corpus
    Cached,
    /// A 130 MB JSON catalog, from apply to Serving
    Json,
    /// The same in YAML
    Yaml,
    /// An update over a 1 GB base layer, and a restart
    Cache,
    /// 100 extensions applied at once
    Install,
    /// With 100 installed: an update of one, a minute at rest, and a deleted Deployment
    Steady,
    /// 80 tenants of one package, installed and upgraded
    Tenants,
    /// 10 MB of manifests, published and installed
    Publish,
    /// argocd-operator from 0.1.0 to 0.10.1; needs the corpus
    Argocd,
    /// Ten times the JSON catalog
    BigCatalog,
    /// 1,000 extensions
    ManyExtensions,
    /// search on ten times the packages
    Search,
    /// A repair while every input that could stall the controller is at work
    Isolation,
}

/// What the rows share.
struct Bench {
    /// Its registry holds every image. Its API server takes the rows that leave nothing behind.
    home: Arc<Cluster>,
    images: Images,
    /// ratline, then the peer if there is one.
    sides: Vec<Side>,
    runs: u16,
    peer_runs: u16,
}

impl Bench {
    /// The sides that take part in a run, counted from 0.
    fn sides(&self, run: u16) -> &[Side] {
        if run < self.peer_runs { &self.sides } else { &self.sides[..1] }
    }
}

impl Row {
    fn needs_corpus(self) -> bool {
        matches!(
            self,
            Self::RealCatalog
                | Self::PolledCatalog
                | Self::RealBundles
                | Self::ManyRealBundles
                | Self::Cached
                | Self::Argocd
        )
    }

    fn measure(self, bench: &Bench) -> Vec<Line> {
        match self {
            Self::RealCatalog => catalogs::real(bench),
            Self::PolledCatalog => catalogs::polled(bench),
            Self::RealBundles => real_bundles::thirty(bench),
            Self::ManyRealBundles => real_bundles::hundred(bench),
            Self::Cached => commands::cached(bench),
            Self::Json => catalogs::generated(bench, generate::Format::Json),
            Self::Yaml => catalogs::generated(bench, generate::Format::Yaml),
            Self::Cache => catalogs::cache(bench),
            Self::Install => extensions::install(bench),
            Self::Steady => extensions::steady(bench),
            Self::Tenants => tenants::requests(bench),
            Self::Publish => plain::publish(bench),
            Self::Argocd => real_bundles::argocd(bench),
            Self::BigCatalog => catalogs::scale(bench),
            Self::ManyExtensions => extensions::scale(bench),
            Self::Search => commands::search(bench),
            Self::Isolation => isolation::repair(bench),
        }
    }
}

fn main() {
    let args = Args::parse();
    let called_from: PathBuf = std::env::var_os("BENCH_CALLED_FROM").unwrap_or_default().into();
    let peer = args.peer.map(|dir| Side::Peer(peer::locate(&called_from.join(dir))));
    let rows = if args.rows.is_empty() { Row::value_variants() } else { &args.rows };

    let home = Cluster::start(&[]);
    let sides: Vec<Side> = [Side::Ratline].into_iter().chain(peer).collect();
    let peer_runs = args.peer_runs.unwrap_or(args.runs);
    let bench = Bench { images: Images::new(&home), home, sides, runs: args.runs, peer_runs };
    println!("{}\n\n{}", hardware(), report::HEADER);
    for row in rows {
        if row.needs_corpus() && !rig::root().join("../shared/corpus").exists() {
            eprintln!("{row:?} is left out, because ../shared/corpus is missing");
            continue;
        }
        let start = Instant::now();
        row.measure(&bench).iter().for_each(|line| println!("{line}"));
        eprintln!("{row:?} took {:.0?}", start.elapsed());
    }
}

fn hardware() -> String {
    let model = process::field(Path::new("/proc/cpuinfo"), "model name").unwrap_or_default();
    let memory = process::field(Path::new("/proc/meminfo"), "MemTotal").unwrap();
    format!("{} cores, {model}, {memory} of memory", std::thread::available_parallelism().unwrap())
}
