//! The session that is replayed: two agents, each on a model of its own, whose requests alternate.

use fastrand::Rng;

use crate::support::dialect::{Conversation, Dialect, Form, Request, Turn};
use crate::support::tiny;

/// The agents' models.
pub const MODELS: [&str; 2] = ["a", "b"];

const FORM: Form = Form { dialect: Dialect::Chat, stream: true };

/// One request of the session.
pub struct Step {
    /// The agent's place in [`MODELS`].
    pub agent: usize,
    pub request: Request,
    /// Whether the other agent's request came before it, and its own agent has been here before.
    pub is_a_return: bool,
}

/// Writes one agent's requests.
struct Agent {
    model: &'static str,
    dice: Rng,
    /// How many tokens the model makes of one of a tiny model's.
    density: f64,
    requests: Vec<Request>,
}

impl Agent {
    /// Text of between half and all of so many tokens.
    fn text(&mut self, most: usize) -> String {
        let tokens = self.dice.usize(most / 2..=most);
        self.exact_text(tokens)
    }

    fn exact_text(&mut self, tokens: usize) -> String {
        tiny::text(&mut self.dice, (tokens as f64 / self.density) as usize)
    }

    fn ask(&mut self, conversation: &Conversation) {
        self.requests.push(FORM.request(self.model, conversation, 8));
    }

    /// Adds a session: so many questions, each answered after a tool loop, and a title after the
    /// first request.
    fn add_session(&mut self, system: &str, questions: usize) {
        let mut chat = Conversation { system: system.to_owned(), has_tool: true, turns: vec![] };
        for question in 0..questions {
            chat.turns.push(Turn::User(self.text(120)));
            self.ask(&chat);
            if question == 0 {
                let system = self.exact_text(500);
                self.ask(&Conversation { system, has_tool: false, turns: chat.turns.clone() });
            }
            for _ in 0..self.dice.usize(2..=5) {
                let reasoning = self.text(60);
                chat.turns.push(Turn::Call {
                    reasoning,
                    path: self.text(8),
                    result: self.text(200),
                });
                self.ask(&chat);
            }
            chat.turns.push(Turn::Assistant { reasoning: self.text(60), text: self.text(120) });
        }
    }
}

/// The session, which is the same each time. Each agent has a session of three questions, and then
/// a new one with the same system prompt. They change places after one to three requests.
pub fn generate(system_tokens: usize, density: f64) -> Vec<Step> {
    let mut dice = Rng::with_seed(1);
    let mut queues = MODELS.map(|model| {
        let mut agent = Agent { model, dice: dice.fork(), density, requests: Vec::new() };
        let system = agent.exact_text(system_tokens);
        agent.add_session(&system, 3);
        agent.add_session(&system, 1);
        agent.requests.into_iter()
    });
    let mut steps: Vec<Step> = Vec::new();
    for agent in [0, 1].into_iter().cycle() {
        if queues.iter().all(|queue| queue.len() == 0) {
            break;
        }
        for request in queues[agent].by_ref().take(dice.usize(1..=3)) {
            let is_a_return = steps.last().is_some_and(|last| last.agent != agent)
                && steps.iter().any(|step| step.agent == agent);
            steps.push(Step { agent, request, is_a_return });
        }
    }
    steps
}
