//! One layer as a stream: download, hash, decompress. Its reader sees bytes before the digest is known to match, so
//! nothing made from them may be published until [`read`] has returned.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use tokio::runtime::Handle;

use super::download::{Check, Download};
use super::error::Fault;
use super::manifest::Descriptor;
use super::session::Session;

/// A layer smaller than this is not worth a second thread.
const PIPELINE_FROM_BYTES: u64 = 256 << 10;
const BLOCK_BYTES: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 4;

/// Hands the layer's tar stream to `consume`, then verifies the layer. Blocks the thread.
pub(super) fn read<T>(
    session: &Session,
    layer: &Descriptor,
    progress: &(dyn Fn(u64) + Sync),
    consume: impl FnOnce(&mut dyn Read) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let runtime = Handle::current();
    let download = runtime.block_on(Download::start(session, Check::new(layer)))?;
    let mut blob = Blob { runtime, download, progress, chunk: Bytes::new(), fault: None };
    let outcome = if layer.size < PIPELINE_FROM_BYTES {
        decompress(&mut blob).map_err(Fault::Archive).and_then(|mut tar| consume(&mut tar))
    } else {
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD);
        thread::scope(|scope| {
            let blob = &mut blob;
            scope.spawn(move || send_blocks(blob, &sender).map_err(|error| sender.send(Err(error))));
            consume(&mut Blocks { blocks, current: Cursor::default() })
        })
    };
    match outcome {
        // Damage in transit looks like a bad archive, so the digest is checked before the archive is blamed.
        Ok(_) | Err(Fault::Archive(_) | Fault::Escape(_)) => blob.verify().and(outcome),
        Err(fault) => Err(blob.fault.unwrap_or(fault)),
    }
}

/// The compressed bytes. A failure is kept here, because the decoders above would disguise it.
struct Blob<'a> {
    runtime: Handle,
    download: Download,
    progress: &'a (dyn Fn(u64) + Sync),
    chunk: Bytes,
    fault: Option<Fault>,
}

impl Blob<'_> {
    /// Fetches the next chunk, and says whether there was one.
    fn advance(&mut self) -> Result<bool, Fault> {
        let Some(chunk) = self.runtime.block_on(self.download.next())? else { return Ok(false) };
        (self.progress)(self.download.check.seen);
        self.chunk = chunk;
        Ok(true)
    }

    fn verify(mut self) -> Result<(), Fault> {
        self.fault.take().map_or(Ok(()), Err)?;
        while self.advance()? {}
        Ok(())
    }
}

impl BufRead for Blob<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty() && self.fault.is_none() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => self.fault = Some(fault),
            }
        }
        if self.fault.is_some() { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(&self.chunk) }
    }

    fn consume(&mut self, amount: usize) {
        bytes::Buf::advance(&mut self.chunk, amount);
    }
}

impl Read for Blob<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// Media types are often wrong, so the first bytes decide.
fn decompress<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic: Vec<u8> = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let input = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(MultiGzDecoder::new(input))),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(Zstd { input, decoder: FrameDecoder::new() })
        }
        _ => Box::new(input),
    })
}

/// A run of zstd frames. `zstd:chunked` layers have one for each file, and skippable frames at the end.
struct Zstd<R> {
    input: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.decoder.decode_blocks(&mut self.input, one).map_err(io::Error::other)?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.decoder.reset(&mut self.input) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length, ..
                    })) => {
                        io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink())?;
                    }
                    started => started.map_err(io::Error::other)?,
                }
            }
        }
        self.decoder.read(buffer)
    }
}

/// Decompresses until the layer ends or nobody listens.
fn send_blocks(blob: &mut Blob<'_>, sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut tar: Box<dyn Read + '_> = decompress(blob)?;
    loop {
        let mut block = vec![0; BLOCK_BYTES];
        let count = tar.read(&mut block)?;
        block.truncate(count);
        if count == 0 || sender.send(Ok(block)).is_err() {
            return Ok(());
        }
    }
}

/// The tar stream, as it arrives from the thread that decompresses it.
struct Blocks {
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty() {
            self.current = Cursor::new(self.blocks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn compression_is_known_by_content_and_may_have_several_members() {
        let gzip = |text: &str| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap()
        };
        let zstd = |text: &str| compress_to_vec(text.as_bytes(), CompressionLevel::Fastest);
        let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 9, 9];
        for layer in [
            b"one two".to_vec(),
            [gzip("one "), gzip("two")].concat(),
            [skippable.clone(), zstd("one "), zstd("two"), skippable].concat(),
        ] {
            let trickle = BufReader::with_capacity(1, &layer[..]);
            assert_eq!(io::read_to_string(decompress(trickle).unwrap()).unwrap(), "one two");
        }
    }
}
