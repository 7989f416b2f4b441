//! Finding a field in a multipart form without copying the form, which a form parser would.

use memchr::memmem;

/// How far into a part the end of its headers is looked for.
const LONGEST_HEADERS: usize = 16 << 10;

/// The content of the first field called `name`. The error says what is wrong with the form.
pub fn field<'a>(
    form: &'a [u8],
    boundary: &str,
    name: &str,
) -> Result<Option<&'a [u8]>, &'static str> {
    let delimiter = format!("\r\n--{boundary}");
    let delimiters = memmem::Finder::new(&delimiter);
    let opening = delimiter.trim_start().as_bytes();
    let start = memmem::find(form, opening).ok_or("its boundary does not occur in it")?;
    let mut rest = &form[start + opening.len()..];
    while !rest.starts_with(b"--") {
        let length = delimiters.find(rest).ok_or("it ends before its last boundary")?;
        let part = &rest[..length];
        let headers = memmem::find(&part[..length.min(LONGEST_HEADERS)], b"\r\n\r\n");
        if let Some(end) = headers
            && name_of(&String::from_utf8_lossy(&part[..end])) == Some(name)
        {
            return Ok(Some(&part[end + 4..]));
        }
        rest = &rest[length + delimiter.len()..];
    }
    Ok(None)
}

/// The field's name in the headers of a part.
fn name_of(headers: &str) -> Option<&str> {
    let mut fields = headers.lines().filter_map(|line| line.split_once(':'));
    let (_, disposition) =
        fields.find(|(key, _)| key.eq_ignore_ascii_case("content-disposition"))?;
    let mut parameters = disposition.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("name"))?;
    Some(name.trim().trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_name_alone() {
        let form = b"preamble\r\n--x\r\n\
            Content-Disposition: form-data; filename=\"model\"; name=\"file\"\r\n\r\nname=\"model\"\r\n--x\r\n\
            content-disposition: form-data; name=model\r\n\r\nb\r\n--x--\r\n";
        assert_eq!(field(form, "x", "model"), Ok(Some(&b"b"[..])));
        assert_eq!(field(form, "x", "stream"), Ok(None));
        assert!(field(&form[..60], "x", "model").is_err());
        assert!(field(form, "y", "model").is_err());
    }
}
