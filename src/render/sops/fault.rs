//! Why one of a file's keys did not give its data key.

/// The text is a clause that names the key and says what to do. It holds no credential.
#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The Sync has no credentials for this key, which is normal for a file with several recipients.
    NoCredentials(String),
    Refused(String),
    /// A service cannot be reached or is failing, so a later attempt may succeed.
    Unavailable(String),
}

impl Fault {
    pub fn text(&self) -> &str {
        let (Self::NoCredentials(text) | Self::Refused(text) | Self::Unavailable(text)) = self;
        text
    }

    /// `name` is the key of `decryption.credentials` that is wrong.
    pub fn in_credentials(name: &str, complaint: &str) -> Self {
        Self::Refused(format!("{name} in decryption.credentials {complaint}"))
    }

    pub fn malformed(what: &str) -> Self {
        Self::Refused(format!("its metadata has {what} that is not valid; encrypt it again"))
    }
}
