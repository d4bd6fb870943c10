//! Puts a request to the person behind the client, by elicitation.
//!
//! Up to revision 2025-11-25 the server sends the question and waits. From 2026-07-28 it returns the
//! question, and the client repeats the call with the answer. The repeat must not run the command again,
//! so its result waits here under a random name that is good once.

use std::collections::VecDeque;
use std::sync::Mutex;

use previewexec_policy::authority::{Choice, HUMAN};
use previewexec_preview::locked;
use rmcp::handler::server::common::FromContextPart;
use rmcp::handler::server::tool::{IntoCallToolResult, ToolCallContext};
use rmcp::model::{
    CallToolResponse, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, InputRequest,
    InputRequiredResult, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde_json::json;

use super::requests::{describe, find_case};
use super::{Server, with_context};
use crate::error::OrCannot;
use crate::fleet::{Case, Status};
use crate::requests::{self, Approval};
use crate::state::new_id;
use crate::{Context, Result};

const QUESTION_KEY: &str = "approval";
/// A prompt has less room than a tool's result.
const DIFF_BYTES: usize = 4 * 1024;
/// A client need never come back. The request of a question that is dropped still waits in the ledger.
const OPEN_QUESTIONS: usize = 256;

pub(super) type Answered = Result<CallToolResponse, ErrorData>;

/// A tool's result, which a person's decision may yet change.
pub(super) trait Asking: Send + 'static {
    fn waiting_request(&self) -> Option<&str>;
    /// `None` if nobody decided.
    fn conclude(self: Box<Self>, decided: Option<Result<Decided>>) -> Answered;
}

pub(super) struct Decided {
    pub case: Case,
    /// What was done, for a reader.
    pub summary: String,
}

/// What a client sends when it repeats a call.
pub(super) struct Retry {
    state: Option<String>,
    answer: Option<ElicitResult>,
}

impl FromContextPart<ToolCallContext<'_, Server>> for Retry {
    fn from_context_part(call: &mut ToolCallContext<'_, Server>) -> Result<Self, ErrorData> {
        let answer = call.input_responses.take().and_then(|mut answers| answers.remove(QUESTION_KEY));
        let answer = answer.and_then(|answer| serde_json::from_value(answer).ok());
        Ok(Self { state: call.request_state.take(), answer })
    }
}

type Parked = VecDeque<(String, Box<dyn Asking>)>;

#[derive(Default)]
pub(super) struct OpenQuestions(Mutex<Parked>);

impl OpenQuestions {
    fn park(&self, result: Box<dyn Asking>) -> String {
        let (mut open, state) = (locked(&self.0), new_id());
        open.truncate(OPEN_QUESTIONS - 1);
        open.push_front((state.clone(), result));
        state
    }

    fn take(&self, state: &str) -> Option<Box<dyn Asking>> {
        let mut open = locked(&self.0);
        let index = open.iter().position(|(name, _)| name == state)?;
        open.remove(index).map(|(_, result)| result)
    }
}

impl Server {
    /// Does `work`, and asks about the request that it opens. A repeated call only brings the answer.
    pub(super) async fn with_approval(
        &self,
        work: impl Future<Output = Result<impl Asking>>,
        retry: Retry,
        client: &RequestContext<RoleServer>,
    ) -> Answered {
        if let Some(state) = retry.state {
            let Some(result) = self.questions.take(&state) else {
                let cause =
                    "this requestState is unknown or was used; `pending` lists the requests that wait";
                return Err(ErrorData::invalid_params(cause, None));
            };
            return self.conclude(result, retry.answer).await;
        }
        let result: Box<dyn Asking> = match work.await {
            Ok(result) => Box::new(result),
            Err(error) => return Err::<(), _>(error).into_call_tool_result(),
        };
        let id = result.waiting_request().map(str::to_owned);
        let Some(question) = self.question(id, client).await else { return result.conclude(None) };

        if client.protocol_version().is_some_and(|it| it.as_str() >= ProtocolVersion::V_2026_07_28.as_str()) {
            let state = self.questions.park(result);
            let question = (QUESTION_KEY.to_owned(), InputRequest::Elicitation(ElicitRequest::new(question)));
            return Ok(InputRequiredResult::new(Some([question].into()), Some(state)).into());
        }
        let answer = client.ct.run_until_cancelled(client.peer.create_elicitation(question)).await;
        self.conclude(result, answer.and_then(Result::ok)).await
    }

    /// `None` unless the request is a person's to decide and the client can ask one.
    async fn question(
        &self,
        id: Option<String>,
        client: &RequestContext<RoleServer>,
    ) -> Option<ElicitRequestParams> {
        let (id, person) = (id?, self.person.as_ref()?);
        client.client_capabilities()?.elicitation.filter(|modes| modes.supports_form())?;
        // If the question cannot be worded, the request still waits and the result says so.
        with_context(person, move |context| word_question(context, &id)).await.ok()?
    }

    async fn conclude(&self, result: Box<dyn Asking>, answer: Option<ElicitResult>) -> Answered {
        let id = result.waiting_request().map(str::to_owned);
        let (Some(id), Some(choice), Some(person)) = (id, answer.and_then(chosen), &self.person) else {
            return result.conclude(None);
        };
        let decided = with_context(person, move |context| decide(context, &id, choice)).await;
        result.conclude(Some(decided))
    }
}

fn word_question(context: &Context, id: &str) -> Result<Option<ElicitRequestParams>> {
    let Case { request, status, .. } = find_case(context, id)?;
    if status != Status::Pending || request.approver != HUMAN {
        return Ok(None);
    }
    // Required, and with no default: some clients accept a form unseen when it needs no input.
    let decision = json!({"type": "string", "title": "Decision", "enum": request.options});
    let schema = json!({"type": "object", "properties": {"decision": decision}, "required": ["decision"]});
    let question = ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: describe(context, id, DIFF_BYTES)?,
        requested_schema: serde_json::from_value(schema).or_cannot(|| "word the question")?,
    };
    Ok(Some(question))
}

/// A declined form decides nothing, since clients with nobody to ask decline by themselves.
fn chosen(answer: ElicitResult) -> Option<Choice> {
    let content = answer.content.filter(|_| answer.action == ElicitationAction::Accept)?;
    Choice::deserialize(content.get("decision")?).ok()
}

pub(super) fn decide(context: &Context, id: &str, choice: Choice) -> Result<Decided> {
    let always = choice.is_always();
    let summary = if choice.approves() {
        requests::approve(context, id, &Approval { always, exclude: Vec::new() })?
    } else {
        requests::deny(context, id, always)?
    };
    Ok(Decided { case: find_case(context, id)?, summary })
}
