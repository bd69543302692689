//! Why a document cannot be read, and where.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    /// Counted from 1, within the bytes that were given.
    pub line: usize,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error("neither JSON nor YAML has // comments; remove it")]
    SlashComment,
    #[error("a no-break space (U+00A0) is no white space in JSON or YAML; type a plain space")]
    NoBreakSpace,
    #[error("the key {0:?} is repeated; if a second object begins here, put a line with --- before it")]
    RepeatedKey(String),
    #[error("the document is larger than {0} bytes; raise --max-document-bytes")]
    Size(u64),
    #[error("the document is nested more than {0} deep; raise --max-depth")]
    Depth(usize),
    #[error("YAML aliases expand to more than {0} nodes; raise --max-alias-nodes")]
    Aliases(usize),
    #[error("there are more than {0} nodes, counting each mapping as ten; raise --max-nodes")]
    Nodes(usize),
}

pub(super) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', bytes.get(..offset).unwrap_or(bytes)).count()
}
