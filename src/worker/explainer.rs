//! Puts the web page's form to `explain`.

use std::sync::Arc;

use async_trait::async_trait;

use super::Backend;
use crate::model::Fault;
use crate::observe::{ExplainForm, Explainer};
use crate::scheduler::Scheduler;
use crate::tools::{self, Inquiry};

pub struct PageExplainer {
    pub backend: Backend,
    pub scheduler: Arc<Scheduler>,
}

#[async_trait]
impl Explainer for PageExplainer {
    async fn explain(&self, form: ExplainForm) -> Result<serde_json::Value, Fault> {
        let inquiry = form.instance.map_or_else(|| Inquiry::Order(Box::new(form.order)), Inquiry::Instance);
        let request = inquiry.request(&self.backend, &self.scheduler).await?;
        let explanation = tools::explain(&self.scheduler, request, form.host.as_deref()).await?;
        serde_json::to_value(explanation).map_err(|error| Fault::Internal(error.to_string()))
    }
}
