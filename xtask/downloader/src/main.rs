//! Takes programs out of a checksummed conda-forge package.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

const LARGEST_PACKAGE: u64 = 256 << 20;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [file, sha256, dir, programs @ ..] = &args[..] else { bail!("usage: downloader FILE SHA256 DIR PROGRAM...") };
    let package = download(file).with_context(|| format!("downloading {file}"))?;
    install(file, &package, sha256, Path::new(dir), programs)
}

fn download(file: &str) -> Result<Vec<u8>> {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(".".into()));
    let response = agent().get(channel.platform_url(Subdir::Linux64).join(file)?.as_str()).call()?;

    let style = ProgressStyle::with_template("{wide_bar} {bytes:>10} of {total_bytes:<10} {eta:>4}")?;
    let bar = response.body().content_length().map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
    let mut package = Vec::new();
    bar.wrap_read(response.into_body().into_reader()).take(LARGEST_PACKAGE).read_to_end(&mut package)?;
    bar.finish_and_clear();
    Ok(package)
}

fn agent() -> ureq::Agent {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange; the checksum is what protects a download")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // The platform's roots, because ureq's own ignore SSL_CERT_FILE.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let minutes = |count| Some(Duration::from_mins(count));
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    config.timeout_connect(minutes(1)).timeout_recv_response(minutes(5)).timeout_recv_body(minutes(60)).build().into()
}

/// A program appears in `dir` whole or not at all.
fn install(file: &str, package: &[u8], sha256: &str, dir: &Path, programs: &[String]) -> Result<()> {
    let actual = hex::encode(Sha256::digest(package));
    ensure!(actual == sha256, "{file} has the SHA-256 {actual}, but {sha256} is pinned");

    fs::create_dir_all(dir).with_context(|| format!("creating {}", dir.display()))?;
    let staging = tempfile::tempdir_in(dir)?;
    match file.strip_suffix(".conda") {
        Some(stem) => {
            let mut outer = zip::ZipArchive::new(Cursor::new(package))?;
            unpack(zstd::Decoder::new(outer.by_name(&format!("pkg-{stem}.tar.zst"))?)?, staging.path(), programs)?;
        }
        None => unpack(bzip2::read::MultiBzDecoder::new(package), staging.path(), programs)?,
    }
    programs.iter().try_for_each(|program| {
        fs::rename(staging.path().join(program), dir.join(program)).with_context(|| format!("{file} has no {program}"))
    })
}

fn unpack(tar: impl Read, dir: &Path, programs: &[String]) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(program) = programs.iter().find(|program| path == Path::new("bin").join(program)) {
            entry.unpack(dir.join(program))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_unpacked_only_if_it_has_the_pinned_checksum() -> Result<()> {
        let mut tar = tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), Default::default()));
        let mut header = tar::Header::new_gnu();
        header.set_size(4);
        header.set_mode(0o755);
        tar.append_data(&mut header, "bin/etcd", &b"etcd"[..])?;
        let package = tar.into_inner()?.finish()?;
        let dir = tempfile::tempdir()?;
        let install = |sha256: &str| install("etcd.tar.bz2", &package, sha256, dir.path(), &["etcd".into()]);

        assert!(install(&"0".repeat(64)).is_err());
        assert!(!dir.path().join("etcd").exists());

        install(&hex::encode(Sha256::digest(&package)))?;
        assert_eq!(fs::read(dir.path().join("etcd"))?, b"etcd");
        Ok(())
    }
}
