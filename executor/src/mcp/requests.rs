//! The tools that ask what is allowed, and that open, read and decide requests.

use std::io::Cursor;

use previewexec_policy::authority::{Choice, Draft};
use rmcp::handler::server::tool::{IntoCallToolResult, schema_for_output};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{Json, RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval::{Answered, Asking, Decided, Retry, decide};
use super::{Page, Server, with_context};
use crate::config::commands::check::{Answer, Question, answer};
use crate::fleet::{Case, Fleet, Status};
use crate::requests::{self, Waiting};
use crate::{Context, Error, Result, text};

const DIFF_BYTES: usize = 32 * 1024;
const DESCRIPTION_CHARACTERS: usize = 16 * 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Id {
    /// A run's or a request's id.
    id: String,
}

/// Where a request stands.
#[derive(Serialize, JsonSchema)]
struct Standing {
    id: String,
    status: Status,
    /// An agent's name, or `human`.
    approver: String,
    /// What was asked.
    question: String,
    /// What was done, and whatever else you should know.
    remarks: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Shown {
    /// The run or request, and the start of its diff.
    text: String,
    /// Null for a run that opened no request.
    request: Option<Standing>,
}

#[tool_router(router = request_tools, vis = "pub(super)")]
impl Server {
    /// Ask what your permissions say of one act, and by which rule, without doing it. Give exactly one field.
    #[tool(title = "Check a permission", annotations(read_only_hint = true, open_world_hint = false))]
    async fn check(&self, Parameters(question): Parameters<Question>) -> Result<Json<Answer>> {
        with_context(&self.agent, |context| answer(context, question)).await.map(Json)
    }

    /// Ask ahead of time for something outside your permissions. An approval lasts 15 minutes. Asking
    /// again never approves anything.
    #[tool(
        title = "Request a capability",
        output_schema = schema_for_output::<Standing>(),
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn request(
        &self,
        Parameters(draft): Parameters<Draft>,
        retry: Retry,
        client: RequestContext<RoleServer>,
    ) -> Answered {
        let open = self.with_fleet(|fleet| fleet.request(draft).map(Standing::from));
        self.with_approval(open, retry, &client).await
    }

    /// List the waiting requests that you opened or may decide, oldest first.
    #[tool(title = "List waiting requests", annotations(read_only_hint = true, open_world_hint = false))]
    async fn pending(&self) -> Result<Json<Page<Waiting>>> {
        with_context(&self.agent, requests::pending).await.map(Page::of)
    }

    /// Show a run or a request: its effects, its diff, and whether it has been decided.
    #[tool(title = "Show a run or request", annotations(read_only_hint = true, open_world_hint = false))]
    async fn show(&self, Parameters(Id { id }): Parameters<Id>) -> Result<Json<Shown>> {
        with_context(&self.agent, move |context| {
            let request = Fleet::open(context)?.case(&id)?.map(Standing::from);
            Ok(Json(Shown { text: describe(context, &id, DIFF_BYTES)?, request }))
        })
        .await
    }

    /// Approve a request that an agent beneath you sent to you, which applies its changes. You can never
    /// approve your own request, or one that waits for a person.
    #[tool(title = "Approve another agent's request", annotations(open_world_hint = false))]
    async fn approve(&self, Parameters(Id { id }): Parameters<Id>) -> Result<Json<Standing>> {
        with_context(&self.agent, move |context| Ok(Json(decide(context, &id, Choice::Approve)?.into())))
            .await
    }

    /// Refuse a request that an agent beneath you sent to you, which drops its changes.
    #[tool(title = "Deny another agent's request", annotations(open_world_hint = false))]
    async fn deny(&self, Parameters(Id { id }): Parameters<Id>) -> Result<Json<Standing>> {
        with_context(&self.agent, move |context| Ok(Json(decide(context, &id, Choice::Deny)?.into()))).await
    }
}

pub(super) fn find_case(context: &Context, id: &str) -> Result<Case> {
    Fleet::open(context)?.case(id)?.ok_or_else(|| Error::new(format!("no request {}", text::word(id))))
}

/// A run or request for a reader, with at most so much of its diff.
pub(super) fn describe(context: &Context, id: &str, diff_bytes: usize) -> Result<String> {
    let shown = requests::show(context, Some(id))?;
    let mut description = text::clip(shown.text, DESCRIPTION_CHARACTERS);
    if shown.report.is_some() {
        // A full buffer fails the write, which ends a long diff early.
        let mut buffer = vec![0; diff_bytes];
        let mut diff = Cursor::new(&mut buffer[..]);
        let written = requests::diff(context, id, &mut diff);
        let length = diff.position() as usize;
        description += &format!("\n{}", String::from_utf8_lossy(&buffer[..length]));
        match written {
            Ok(()) => {}
            Err(_) if length == diff_bytes => {
                description += &format!("\n[the diff goes on: previewexec show {} --diff]", text::word(id));
            }
            Err(error) => description += &format!("[no diff: {}]", text::line(error.cause())),
        }
    }
    Ok(description)
}

impl From<Case> for Standing {
    fn from(Case { request, status, mut remarks, .. }: Case) -> Self {
        remarks.extend(request.wrong_template.map(|wrong| {
            format!(
                "asked {} times in a day; a person could change the policy:\n{}",
                wrong.count, wrong.policy_diff
            )
        }));
        Self { id: request.id, status, approver: request.approver, question: request.question, remarks }
    }
}

impl From<Decided> for Standing {
    fn from(Decided { mut case, summary }: Decided) -> Self {
        case.remarks.push(summary);
        case.into()
    }
}

impl Asking for Standing {
    fn waiting_request(&self) -> Option<&str> {
        (self.status == Status::Pending).then_some(&self.id)
    }

    fn conclude(self: Box<Self>, decided: Option<Result<Decided>>) -> Answered {
        decided.map_or(Ok(*self), |decided| decided.map(Self::from)).map(Json).into_call_tool_result()
    }
}
