//! An agent's output: logged as it is, and turned into scrubbed messages.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use cofferdam_protocol::{ExitStatus, SpawnFailure};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, watch};

use super::lines::{Line, Lines, MAX_LINE_BYTES, trailing_object};
use super::transcripts::Transcripts;
use super::work::{Pipes, Pulse, READ_BYTES, Work, alongside, folder_fault};
use crate::agent::{Endpoint, Launch, OnMessage, Session};
use crate::message::MessageKind;
use crate::package::Package;
use crate::result::{ErrorKind, RunError, Spending};
use crate::run_folder::{MESSAGES, RunFolder, STDERR, STDOUT, ScrubbedFile};
use crate::sandbox::layout::Layout;
use crate::secret::Scrubbed;
use crate::{Message, RunResult, text};

/// An agent that has printed this much, or whose messages have come to it, is stopped.
const MAX_OUTPUT_BYTES: u64 = 2 << 30;

/// How much of stderr's end is kept to explain a missing result.
const STDERR_TAIL_BYTES: usize = 400;

/// How much of a cut line its message quotes.
const QUOTED_CHARS: usize = 1000;

pub(super) struct AgentWork {
    name: String,
    package: Option<Package>,
    /// The release that the sandbox has.
    version: Option<String>,
    session: Box<dyn Session>,
    folder: Arc<RunFolder>,
    files: Option<Files>,
    /// Scrubbed before it is cut, so that no part of a secret is left.
    stderr_tail: Scrubbed<Vec<u8>>,
    sender: mpsc::Sender<Message>,
    on_message: Option<OnMessage>,
    message_count: u64,
    last_event: Option<String>,
}

struct Files {
    stdout: ScrubbedFile,
    stderr: ScrubbedFile,
    messages: BufWriter<File>,
    transcripts: Transcripts,
    printed: u64,
    recorded: u64,
}

impl AgentWork {
    pub(super) fn new(
        name: &str,
        package: Option<Package>,
        session: Box<dyn Session>,
        folder: Arc<RunFolder>,
        (sender, on_message): (mpsc::Sender<Message>, Option<OnMessage>),
    ) -> Self {
        Self {
            name: name.to_owned(),
            package,
            version: None,
            session,
            on_message,
            stderr_tail: folder.scrubber().writer(Vec::new()),
            folder,
            files: None,
            sender,
            message_count: 0,
            last_event: None,
        }
    }

    fn files(&mut self) -> io::Result<&mut Files> {
        Ok(match &mut self.files {
            Some(files) => files,
            none => none.insert(Files {
                stdout: self.folder.create(STDOUT)?,
                stderr: self.folder.create(STDERR)?,
                messages: self.folder.create_for_scrubbed(MESSAGES)?,
                transcripts: Transcripts::default(),
                printed: 0,
                recorded: 0,
            }),
        })
    }

    /// Takes the next bytes of stdout. None at all is its end.
    fn on_stdout(&mut self, bytes: &[u8], lines: &mut Lines) -> io::Result<Vec<Message>> {
        let complete =
            if bytes.is_empty() { lines.take().into_iter().collect() } else { lines.push(bytes) };
        let mut messages: Vec<_> =
            complete.into_iter().flat_map(|line| self.interpret(line)).collect();

        let folder = self.folder.clone();
        let files = self.files()?;
        files.printed += bytes.len() as u64;
        files.stdout.write_all(bytes)?;
        let mut count = 0;
        // Checked for each: the messages of one event all repeat it, and so can dwarf it.
        while let Some(message) = messages.get(count).filter(|_| files.recorded <= MAX_OUTPUT_BYTES)
        {
            count += 1;
            let mut line = serde_json::to_vec(message)?;
            line.push(b'\n');
            files.recorded += line.len() as u64;
            files.messages.write_all(&line)?;
            message
                .parent_tool_use_id
                .iter()
                .try_for_each(|parent| files.transcripts.add(&folder, parent, &line))?;
        }
        // At once, so that the files can be followed and outlive a SIGKILL.
        files.stdout.flush()?;
        files.messages.flush()?;

        messages.truncate(count);
        self.message_count += count as u64;
        self.last_event = messages.iter().rev().find_map(Message::line).or(self.last_event.take());
        Ok(messages)
    }

    async fn deliver(&mut self, message: Message) -> Result<(), RunError> {
        let refused = |reason| {
            RunError::new(
                ErrorKind::Callback,
                format_args!("the callback on messages failed: {reason}"),
            )
        };
        self.on_message.iter_mut().try_for_each(|callback| callback(&message)).map_err(refused)?;
        // A reader that has gone wants only the result.
        let _ = self.sender.send(message).await;
        Ok(())
    }

    /// As a clause to end an error with.
    fn last_words_on_stderr(&self) -> String {
        let stderr =
            text::one_line(&String::from_utf8_lossy(self.stderr_tail.get_ref()), STDERR_TAIL_BYTES);
        if stderr.is_empty() { stderr } else { format!("; its stderr ends: {stderr}") }
    }

    fn on_stderr(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stderr_tail.write_all(bytes)?;
        let tail = self.stderr_tail.get_mut();
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        let files = self.files()?;
        files.printed += bytes.len() as u64;
        files.stderr.write_all(bytes)?;
        files.stderr.flush()
    }

    fn interpret(&mut self, line: Line) -> Vec<Message> {
        let scrubber = self.folder.scrubber();
        let scrubbed = |bytes: &[u8]| scrubber.text(&String::from_utf8_lossy(bytes));
        let (stray, event) = match line {
            Line::Whole(bytes) => match serde_json::from_slice(&bytes) {
                Ok(event @ Value::Object(_)) => (None, Some(event)),
                _ => {
                    let raw = scrubbed(&bytes);
                    let message = match self.session.parse_text(&raw) {
                        Some(kind) => {
                            Message { kind, parent_tool_use_id: None, raw: Arc::new(raw.into()) }
                        }
                        None => stray("not_json", text::one_line(&raw, QUOTED_CHARS), raw),
                    };
                    (Some(message), None)
                }
            },
            Line::Cut { head, tail, length } => {
                let marker = format!(
                    "a line of {length} bytes is over the limit of {}; {STDOUT} has all of it",
                    text::size(MAX_LINE_BYTES as u64)
                );
                (
                    Some(stray(
                        "cut",
                        marker,
                        scrubbed(&head).chars().take(QUOTED_CHARS).collect(),
                    )),
                    trailing_object(&tail),
                )
            }
        };
        let parsed = event.map(|mut event| {
            scrubber.json(&mut event);
            self.session.parse(Arc::new(event))
        });
        stray.into_iter().chain(parsed.into_iter().flatten()).collect()
    }
}

fn stray(subtype: &str, text: String, raw: String) -> Message {
    let kind = MessageKind::System { subtype: subtype.into(), text: Some(text) };
    Message { kind, parent_tool_use_id: None, raw: Arc::new(raw.into()) }
}

impl Work for AgentWork {
    fn package(&self) -> Option<Package> {
        self.package.clone()
    }

    fn launch(&mut self, layout: &Layout, gateway: Option<&Endpoint>) -> Launch {
        self.version.clone_from(&layout.agent_version);
        self.session.launch(layout, gateway)
    }

    fn read_report(&mut self, text: &str) {
        self.session.read_report(&self.folder.scrubber().text(text));
    }

    async fn pump(&mut self, pipes: Pipes, pulse: &watch::Sender<Pulse>) -> Result<(), RunError> {
        let Pipes { mut input, mut stdin, mut stdout, mut stderr } = pipes;
        let feed = async move {
            while let Some(text) = input.next().await {
                stdin.write_all(text.as_bytes()).await?;
            }
            stdin.shutdown().await
        };
        let read = async {
            let (mut out, mut err) = (vec![0; READ_BYTES], vec![0; READ_BYTES]);
            let (mut lines, mut stdout_open, mut stderr_open) = (Lines::default(), true, true);
            while stdout_open || stderr_open {
                tokio::select! {
                    count = stdout.read(&mut out), if stdout_open => {
                        let count = count.unwrap_or(0);
                        stdout_open = count > 0;
                        pulse.send_replace(Pulse::Delivering);
                        for message in self.on_stdout(&out[..count], &mut lines).map_err(folder_fault)? {
                            self.deliver(message).await?;
                        }
                        self.session.fault().map_or(Ok(()), Err)?;
                    }
                    count = stderr.read(&mut err), if stderr_open => {
                        let count = count.unwrap_or(0);
                        stderr_open = count > 0;
                        self.on_stderr(&err[..count]).map_err(folder_fault)?;
                    }
                }
                if self
                    .files
                    .as_ref()
                    .is_some_and(|files| files.printed.max(files.recorded) > MAX_OUTPUT_BYTES)
                {
                    let message = format!(
                        "the agent's output passed the limit of {}",
                        text::size(MAX_OUTPUT_BYTES)
                    );
                    return Err(RunError::new(ErrorKind::Limit, message));
                }
                pulse.send_replace(if self.session.is_finished() {
                    Pulse::Finished
                } else {
                    Pulse::Working
                });
                // A flood is always ready, and must not keep the deadlines beside it from their turn.
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        alongside(feed, read).await
    }

    fn not_started(&self, reason: SpawnFailure, message: &str) -> RunError {
        let is_users = self.package.is_none() && reason == SpawnFailure::NotFound;
        let advice = if is_users {
            "; put it in the workspace, or add it with --image, --dockerfile or --setup"
        } else {
            ""
        };
        RunError::new(
            ErrorKind::Image,
            format_args!("{} cannot run in this image: {message}{advice}", self.name),
        )
    }

    fn judge(&self, exit: Option<ExitStatus>) -> Result<(), RunError> {
        let (failure, said) =
            (exit.filter(|&exit| exit != ExitStatus::Code(0)), self.last_words_on_stderr());
        let (kind, message) = match (self.session.verdict(), failure) {
            (Some(Err(error)), _) if error.kind == ErrorKind::Setup => {
                (error.kind, error.message + &said)
            }
            (Some(Err(error)), _) => return Err(error),
            (Some(Ok(())), None) => return Ok(()),
            (Some(Ok(())), Some(exit)) => {
                (ErrorKind::Exit, format!("the agent reported success, then ended with {exit}"))
            }
            (None, Some(exit)) if self.session.owes_a_verdict() && self.message_count == 0 => {
                (ErrorKind::Setup, format!("the agent did not start: it ended with {exit}{said}"))
            }
            (None, _) if self.session.owes_a_verdict() => {
                let how = exit.map(|exit| format!(" with {exit}")).unwrap_or_default();
                (ErrorKind::MissingResult, format!("the agent ended{how} and gave no result{said}"))
            }
            (None, None) => return Ok(()),
            (None, Some(exit)) => (ErrorKind::Agent, format!("the agent ended with {exit}{said}")),
        };
        Err(RunError::new(kind, message))
    }

    fn has_answered(&self) -> bool {
        self.session.has_answered()
    }

    fn last_event(&self) -> Option<String> {
        self.last_event.clone()
    }

    fn conclude(&mut self, result: &mut RunResult) -> Result<(), RunError> {
        result.agent = Some(self.name.clone());
        result.message_count = self.message_count;
        result.report = self.session.report();
        result.warnings.extend(self.session.warnings());
        if let Some(own) =
            self.session.spending().filter(|_| result.spending.models_used.is_empty())
        {
            result.spending = Spending { is_self_reported: true, ..own };
        }
        let busiest =
            result.spending.per_model_turns.iter().filter(|it| *it.1 > 0).max_by_key(|it| it.1);
        let (busiest, report) = (busiest.map(|it| it.0.clone()), &mut result.report);
        // The agent knows which reply was its own last, and the meter which models really answered.
        let is_borne_out =
            |model: &String| busiest.is_none() || result.spending.models_used.contains(model);
        report.resolved_model =
            report.resolved_model.take().filter(is_borne_out).or(busiest.clone());
        report.agent_version = report.agent_version.take().or(self.version.take());
        self.files()
            .and_then(|files| files.stdout.finish().and(files.stderr.finish()))
            .map_err(folder_fault)
    }
}
