//! A message's `images`, which are bare base64 and may also be sound, as parts of OpenAI's message.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::request::{Text, bad_field, parse};
use crate::base::error::Error;

/// How much base64 is decoded to tell a file's type. That is twelve bytes.
const HEAD_LENGTH: usize = 16;

/// One part of a message's content.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part<'a> {
    Text { text: Text<'a> },
    ImageUrl { image_url: ImageUrl },
    InputAudio { input_audio: Audio },
}

/// Always a `data:` URL, so that no request makes an engine fetch an address or open a file.
#[derive(Serialize)]
pub struct ImageUrl {
    url: String,
}

#[derive(Serialize)]
pub struct Audio {
    data: String,
    format: &'static str,
}

/// The part for one item of `images`, which may have line breaks or be a `data:` URL.
pub fn part<'a>(file: Text) -> Result<Part<'a>, Error> {
    let mut data = file.escaped().to_owned();
    if data.contains('\\') {
        data = parse("images", &format!("\"{data}\""))?;
        data.retain(|letter| !letter.is_ascii_whitespace());
    }
    if data.starts_with("data:") {
        data.drain(..data.find(',').map_or(0, |comma| comma + 1));
    }
    let head = data.get(..HEAD_LENGTH).unwrap_or(&data);
    let head = BASE64_STANDARD.decode(head).ok().filter(|head| !head.is_empty());
    let head = head.ok_or_else(|| Error {
        next_step: "send each file's content, and not its path or address".to_owned(),
        ..bad_field("images", "an item is not base64")
    })?;
    let audio = |format, data| Ok(Part::InputAudio { input_audio: Audio { data, format } });
    let subtype = match head[..] {
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E'] => return audio("wav", data),
        [b'I', b'D', b'3', ..] | [0xff, 0xe0..=0xff, ..] => return audio("mp3", data),
        [0x89, b'P', b'N', b'G', ..] => "png",
        [b'R', b'I', b'F', b'F', ..] => "webp",
        [b'G', b'I', b'F', ..] => "gif",
        [b'B', b'M', ..] => "bmp",
        // Also what is unknown here, since the engine goes by the content.
        _ => "jpeg",
    };
    data.insert_str(0, &format!("data:image/{subtype};base64,"));
    Ok(Part::ImageUrl { image_url: ImageUrl { url: data } })
}
