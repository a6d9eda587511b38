//! The repositories that a source's own files name, such as kustomize's remote bases.

use super::{Request, Sources, Tenant};
use crate::api::sync::SourceSpec;
use crate::model::SyncError;
use crate::model::tree::{Repositories, Tree};
use crate::network::Reach;
use std::sync::Arc;
use std::time::Instant;
use tokio::runtime::Handle;

struct Bases {
    sources: Sources,
    tenant: Tenant,
    runtime: Handle,
}

impl Sources {
    /// Reads remote bases without the agent's credentials, because anyone who can commit chooses their URLs.
    /// Must be called within the runtime.
    pub fn bases(&self, tenant: Option<Tenant>) -> Arc<dyn Repositories> {
        let tenant = tenant.unwrap_or(Tenant { namespace: String::new(), reach: Reach::Anywhere });
        Arc::new(Bases { sources: self.clone(), tenant, runtime: Handle::current() })
    }
}

impl Repositories for Bases {
    fn tree(&self, url: &str, reference: Option<&str>, deadline: Instant) -> Result<Arc<dyn Tree>, SyncError> {
        let spec = SourceSpec { repo: Some(url.into()), reference: reference.map(Into::into), ..SourceSpec::default() };
        let request = Request { spec, credentials: None, signers: None, tenant: Some(self.tenant.clone()) };
        let source = self.sources.open(request)?;
        Ok(self.runtime.block_on(source.head(Instant::now(), deadline))?.tree)
    }
}
