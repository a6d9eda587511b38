//! What a visitor asked to see. It is all in the query, so the page works under any proxy's prefix.

use crate::model::Owner;
use crate::model::owner::OwnerKind;
use std::collections::HashMap;
use url::form_urlencoded;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// `None` for the overview.
    pub owner: Option<Owner>,
    /// The state to filter by, or empty for all.
    pub show: String,
    pub find: String,
    /// The page number, from 0.
    pub page: usize,
    /// Whether automatic refresh is off.
    pub paused: bool,
}

impl View {
    pub fn parse(query: &str) -> Self {
        let pairs: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let text = |name: &str| pairs.get(name).map_or("", |value| value.trim());
        let kind = if text("kind") == "ManagedResource" { OwnerKind::ManagedResource } else { OwnerKind::Sync };
        let owner = Owner { kind, namespace: text("namespace").into(), name: text("name").into() };
        Self {
            owner: Some(owner).filter(|owner| !owner.name.is_empty()),
            show: text("show").into(),
            find: text("find").into(),
            page: text("page").parse::<usize>().unwrap_or(1).saturating_sub(1),
            paused: !text("paused").is_empty(),
        }
    }

    pub fn of(owner: &Owner) -> Self {
        Self { owner: Some(owner.clone()), ..Self::default() }
    }

    /// The query's parameters, without those that have their default.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = Vec::new();
        if let Some(owner) = &self.owner {
            pairs.extend((owner.kind != OwnerKind::Sync).then(|| ("kind", owner.kind_name().into())));
            pairs.extend([("namespace", owner.namespace.clone()), ("name", owner.name.clone())]);
        }
        pairs.extend([("show", self.show.clone()), ("find", self.find.clone())]);
        pairs.extend((self.page > 0).then(|| ("page", (self.page + 1).to_string())));
        pairs.extend(self.paused.then(|| ("paused", "1".into())));
        pairs.retain(|(_, value)| !value.is_empty());
        pairs
    }

    pub fn href(&self) -> String {
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish())
    }

    /// Whether each word of `find` is somewhere in `texts`, ignoring case.
    pub fn finds(&self, texts: &[&str]) -> bool {
        if self.find.is_empty() {
            return true;
        }
        let haystack = texts.join("/").to_lowercase();
        self.find.to_lowercase().split_whitespace().all(|word| haystack.contains(word))
    }
}
