//! Plays a case on an engine that never stops, replays it through the gateway, and compares.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use crate::support::bare::{BareEngine, client, section};
use crate::support::dialect::{Answer, Conversation, Dialect, Form, Request, Turn};
use crate::support::tiny::{self, Kind};
use crate::support::{Gateway, Home, real_engine};

/// The lines of every section. Without 16-bit sums, the way in which a prompt is cut into batches
/// changes the logits too little to change a greedy reply.
const LINES: &str = "model = tiny.gguf\nthreads = 1\nctx-size = 16384\n\
    flash-attn = off\ncache-type-k = f32\ncache-type-v = f32";

/// The length of each reply.
const REPLY_TOKENS: u32 = 8;

/// The gateway keeps no conversation that is shorter than this.
const LONG: u64 = 1024;

/// How many fewer tokens the gateway's engine may reuse.
const TOLERANCE: u64 = 8;

/// A plain request for a chat completion.
pub const PLAIN_CHAT: Form = Form { dialect: Dialect::Chat, stream: false };

/// The file of a template that adds a system prompt of its own, as SmolLM2's does. The engine takes
/// that for a part of the mark before each message of the user's, and so never finds one.
pub const OPAQUE_TEMPLATE: &str = "opaque.jinja";
const OPAQUE_TEMPLATE_TEXT: &str = "{% for message in messages %}\
    {% if loop.first and message.role != 'system' %}<|im_start|>system\nHelp.<|im_end|>{% endif %}\
    <|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Whether the engine's slot files have the slot's checkpoints, as one file shows.
pub static FILES_HAVE_CHECKPOINTS: LazyLock<bool> = LazyLock::new(|| {
    let home = home_with(Kind::Hybrid, "");
    let engine = BareEngine::start(&home, &format!("{LINES}\nparallel = 1\nslot-save-path = ."));
    PLAIN_CHAT.request("a", &opening(&mut Rng::with_seed(0), 600), 1).send(&engine.address);
    let save = client().post(format!("http://{}/slots/0?action=save", engine.address));
    save.json(&json!({"filename": "slot"})).send().unwrap().error_for_status().unwrap();
    memchr::memmem::find(&std::fs::read(home.path("slot")).unwrap(), b"SCKP").is_some()
});

/// A folder with the preset and `tiny.gguf`, whose gateway runs one real engine at a time.
pub fn home_with(kind: Kind, preset: &str) -> Home {
    let home = Home::new(preset).with_engine(real_engine());
    tiny::write(&home.path("tiny.gguf"), kind, 1);
    home.with_variable("LLAMA_ARG_MODELS_MAX", "1")
}

/// A new conversation: a system prompt of so many tokens, and a question.
pub fn opening(dice: &mut Rng, tokens: usize) -> Conversation {
    let turns = vec![Turn::User(tiny::text(dice, 100))];
    Conversation { system: tiny::text(dice, tokens), has_tool: false, turns }
}

/// A way in which the gateway's engine stops.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// Another model takes its place.
    Swap,
    Unload,
    /// An unload after the first save, which an idle model makes by itself.
    UnloadOnceSaved,
    /// The gateway itself is stopped and started.
    Restart,
}

impl Stop {
    /// Stops the engine of model `a`.
    pub fn apply(self, gateway: &mut Gateway) {
        match self {
            Self::Swap => {
                let hello = opening(&mut Rng::with_seed(0), 10);
                PLAIN_CHAT.request("b", &hello, 1).send(&gateway.address);
            }
            Self::Unload => {
                gateway.post("/models/unload", json!({"model": "a"})).assert_ok();
            }
            Self::UnloadOnceSaved => {
                // Older engines may need a rewind, which an idle model does not make.
                if *FILES_HAVE_CHECKPOINTS {
                    gateway.await_log("saved a conversation");
                }
                Self::Unload.apply(gateway);
            }
            Self::Restart => {
                gateway.signal(Signal::TERM);
                assert_eq!(gateway.exit_code(), Some(0));
                gateway.start_again();
            }
        }
        gateway.await_state("a", "unloaded");
    }
}

/// One step of a case.
enum Step {
    /// Requests that the gateway gets at once, each with the answer of the engine that never stops.
    Ask(Vec<(Request, Answer)>),
    Stop(Stop),
}

/// A case as it is being played on the engine that never stops.
pub struct Script {
    engine: BareEngine,
    form: Form,
    dice: Rng,
    steps: Vec<Step>,
}

impl Script {
    /// New text of so many tokens.
    pub fn text(&mut self, tokens: usize) -> String {
        tiny::text(&mut self.dice, tokens)
    }

    /// A question about a new image. As with a real one, its bytes far outnumber its tokens.
    pub fn question_with_image(&mut self) -> Turn {
        let mut file = b"P6 256 256 255\n".to_vec();
        file.extend((0..256 * 256 * 3).map(|_| self.dice.u8(..)));
        Turn::Image { data: BASE64_STANDARD.encode(file), text: self.text(100) }
    }

    /// A new conversation that is long enough to be kept.
    pub fn opening(&mut self) -> Conversation {
        opening(&mut self.dice, 1200)
    }

    /// Asks for the next reply, and returns its text. The models never get past their reasoning.
    pub fn ask(&mut self, conversation: &Conversation) -> String {
        self.ask_at_once(std::slice::from_ref(conversation)).remove(0)
    }

    /// Like [`Self::ask`] for several. The engine that never stops gets them one by one, so that
    /// what it reuses does not depend on a race.
    pub fn ask_at_once(&mut self, conversations: &[Conversation]) -> Vec<String> {
        let mut exchanges = Vec::new();
        for conversation in conversations {
            let request = self.form.request("a", conversation, REPLY_TOKENS);
            let answer = request.send(&self.engine.address);
            assert!(!answer.text.is_empty(), "{:?} gave no text", self.form);
            exchanges.push((request, answer));
        }
        let texts = exchanges.iter().map(|(_, answer)| answer.text.clone()).collect();
        self.steps.push(Step::Ask(exchanges));
        texts
    }

    /// Adds a reply with this reasoning to the conversation, and the user's next question.
    pub fn go_on(&mut self, conversation: &mut Conversation, reasoning: String) {
        conversation.turns.push(Turn::Assistant { reasoning, text: self.text(60) });
        conversation.turns.push(Turn::User(self.text(100)));
    }

    /// Asks, and goes on to the user's next question.
    pub fn turn(&mut self, conversation: &mut Conversation) {
        let reasoning = self.ask(conversation);
        self.go_on(conversation, reasoning);
    }

    /// Asks, and adds a call of the tool with its result.
    pub fn call(&mut self, conversation: &mut Conversation) {
        let reasoning = self.ask(conversation);
        conversation.turns.push(Turn::Call {
            reasoning,
            path: self.text(3),
            result: self.text(20),
        });
    }

    /// Has the gateway's engine stop at this point.
    pub fn stop(&mut self, stop: Stop) {
        self.steps.push(Step::Stop(stop));
    }
}

/// The model, section and client with which a case runs.
#[derive(Clone, Debug)]
pub struct Setup {
    pub kind: Kind,
    /// More lines for the section.
    pub lines: String,
    pub form: Form,
    /// Whether the gateway must reuse as much. Its replies must be the same in any case.
    pub must_be_warm: bool,
}

impl Setup {
    /// Runs a case. Returns what the gateway did worse, with its log, or nothing.
    pub fn shortfalls(&self, case: fn(&mut Script)) -> String {
        let lines = format!("{LINES}\n{}", self.lines);
        let other = "model = tiny.gguf\nthreads = 1\nctx-size = 256\nparallel = 1";
        let home = home_with(self.kind, &(section("a", &lines) + &section("b", other)));
        tiny::write_projector(&home.path("projector.gguf"));
        home.write(OPAQUE_TEMPLATE, OPAQUE_TEMPLATE_TEXT);
        let engine = BareEngine::start(&home, &lines);
        let mut script =
            Script { engine, form: self.form, dice: Rng::with_seed(1), steps: Vec::new() };
        case(&mut script);
        drop(script.engine);

        let mut gateway = home.serve("");
        let mut faults = String::new();
        let mut most_reused = 0;
        for (place, step) in script.steps.iter().enumerate() {
            match step {
                Step::Stop(stop) => {
                    stop.apply(&mut gateway);
                    most_reused = 0;
                }
                Step::Ask(exchanges) => {
                    let answers = send_at_once(exchanges, &gateway.address);
                    for ((_, expected), answer) in exchanges.iter().zip(answers) {
                        most_reused = most_reused.max(expected.reused);
                        if !self.is_as_good(&answer, expected) {
                            faults += &format!("step {place}: {answer:?}, not {expected:?}\n");
                        }
                    }
                }
            }
        }
        if self.must_be_warm && most_reused < LONG {
            faults += "the case shows nothing: after its last stop no engine reuses much\n";
        }
        if faults.is_empty() { faults } else { format!("{self:?}\n{faults}{}\n", gateway.log()) }
    }

    fn is_as_good(&self, answer: &Answer, expected: &Answer) -> bool {
        let is_the_same = answer.text == expected.text
            && answer.reused + answer.read == expected.reused + expected.read;
        let is_as_warm = expected.reused < LONG || answer.reused + TOLERANCE >= expected.reused;
        // The engines that save no checkpoints do not save a draft's state either.
        let drafts_as_well =
            answer.accepted_drafts >= expected.accepted_drafts || !*FILES_HAVE_CHECKPOINTS;
        is_the_same && drafts_as_well && (is_as_warm || !self.must_be_warm)
    }
}

fn send_at_once(exchanges: &[(Request, Answer)], address: &str) -> Vec<Answer> {
    std::thread::scope(|scope| {
        let clients: Vec<_> =
            exchanges.iter().map(|(request, _)| scope.spawn(|| request.send(address))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}
