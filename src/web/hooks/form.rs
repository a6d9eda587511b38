//! Decodes a form of the one field `payload` as it arrives, since a long body is not kept. Pure.

use percent_encoding::percent_decode;

const NAME: &[u8] = b"payload=";

#[derive(Default)]
pub struct Payload {
    /// The first bytes of the body, which should be the field's name.
    name: Vec<u8>,
    /// A percent escape that was cut off at the end of the previous chunk.
    pending: Vec<u8>,
}

impl Payload {
    /// Decodes the next chunk of the body, and returns the bytes of the field's value that it completes.
    pub fn decode(&mut self, piece: &[u8]) -> Vec<u8> {
        let (name, value) = piece.split_at(piece.len().min(NAME.len() - self.name.len()));
        self.name.extend(name);
        let mut text = std::mem::take(&mut self.pending);
        text.extend(value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
        if let Some(escape) = (text.len().saturating_sub(2)..text.len()).find(|&at| text[at] == b'%') {
            self.pending = text.split_off(escape);
        }
        percent_decode(&text).collect()
    }

    /// Whether the body so far starts with `payload=` and ends in no partial escape.
    pub fn is_whole(&self) -> bool {
        self.name == NAME && self.pending.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_is_the_same_wherever_the_body_is_split() {
        let body = b"payload=%7B%22a+%c3%A9%2B%22%7D";
        for size in 1..=body.len() {
            let mut payload = Payload::default();
            let value: Vec<u8> = body.chunks(size).flat_map(|piece| payload.decode(piece)).collect();
            assert!(payload.is_whole() && value == "{\"a é+\"}".as_bytes(), "{size}");
        }
    }
}
