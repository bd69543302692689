//! The sizes past which outside input is refused. Each is a flag, and each refusal names that flag.

const MIB: u64 = 1 << 20;

/// Bounds on what an image, a catalog or a bundle may hold.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Largest image manifest, index or config
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_manifest_bytes)]
    pub max_manifest_bytes: u64,
    /// Most bytes that one image's layers may unpack to
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_unpacked_bytes)]
    pub max_unpacked_bytes: u64,
    /// Most bytes in one bundle's files
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_bundle_bytes)]
    pub max_bundle_bytes: u64,
    /// Most files in one image
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_files)]
    pub max_files: usize,
    /// Largest JSON or YAML document
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_document_bytes)]
    pub max_document_bytes: u64,
    /// Deepest nesting in a document
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_depth)]
    pub max_depth: usize,
    /// Most nodes in one bundle, or in one YAML document of a catalog. A mapping counts as ten
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_nodes)]
    pub max_nodes: usize,
    /// Most nodes that YAML aliases may expand to in one document
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_alias_nodes)]
    pub max_alias_nodes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        max_manifest_bytes: 4 * MIB,
        max_unpacked_bytes: 16 * 1024 * MIB,
        max_bundle_bytes: 64 * MIB,
        max_files: 500_000,
        max_document_bytes: 32 * MIB,
        max_depth: 128,
        max_nodes: 1_000_000,
        max_alias_nodes: 250_000,
    };
}
