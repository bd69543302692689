//! Lists that a registry gives in pages, each of which names the next in its `Link` header.

use http::{HeaderMap, header};

use super::error::Fault;
use super::session::{Request, Session};

pub(super) const MAX_PAGES: usize = 100;

/// One page, and the URL of the next if there is one.
pub(super) async fn read(session: &Session, request: &Request) -> Result<(Vec<u8>, Option<String>), Fault> {
    let response = session.send(request).await?;
    let next = next_link(response.headers()).map(|link| response.url().join(link)).transpose();
    let next =
        next.map_err(|cause| Fault::Protocol(format!("the link to a list's next page is malformed: {cause}")))?;
    let limit = session.shared.limits.max_manifest_bytes;
    let too_big = || Fault::Limit { what: "a page of a list".to_owned(), limit, flag: "max-manifest-bytes" };
    Ok((session.body(response, limit).await?.ok_or_else(too_big)?, next.map(String::from)))
}

fn next_link(headers: &HeaderMap) -> Option<&str> {
    let values = headers.get_all(header::LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |parameter: &str| parameter.replace([' ', '"'], "").eq_ignore_ascii_case("rel=next");
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_link_is_followed() {
        for (value, next) in [
            (r#"</a?n=1,2>; rel="next""#, Some("/a?n=1,2")),
            (r#"</a>; rel="prev", </b>; title="b"; rel=next"#, Some("/b")),
            (r#"</next>; rel="prev""#, None),
        ] {
            assert_eq!(next_link(&HeaderMap::from_iter([(header::LINK, value.parse().unwrap())])), next);
        }
    }
}
