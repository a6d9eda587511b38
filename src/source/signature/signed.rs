//! A commit or tag, split into its signature and the signed payload.

pub struct Signed {
    pub(super) signature: String,
    pub(super) payload: Vec<u8>,
}

pub fn header(object: &[u8], name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(object);
    let mut headers = text.lines().take_while(|line| !line.is_empty());
    headers.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).map(str::to_owned)
}

impl Signed {
    /// The timestamp that the commit or tag claims, in Unix seconds.
    pub(super) fn made_at(&self) -> Option<i64> {
        let person = header(&self.payload, "committer").or_else(|| header(&self.payload, "tagger"))?;
        person.rsplit(' ').nth(1)?.parse().ok()
    }
}
