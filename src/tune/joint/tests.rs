//! Tests of the search on generated machines, against the best of all their combinations.

use super::findings::Findings;
use super::search::Pace;
use super::simulation::Machine;
use super::space::{Meaning, Setup, Space, Subject};
use crate::estimate::load_history::TrialOutcome;
use crate::tune::search::Goal;

/// One finished search.
struct Run {
    machine: Machine,
    space: Space,
    winner: Subject,
    outcomes: Vec<TrialOutcome>,
    exhaustive_best: Setup,
    /// The winner's true speed, as a share of the exhaustive best's.
    share_of_best: f64,
}

impl Run {
    fn winner_has(&self, is_wanted: fn(&Meaning) -> bool) -> bool {
        matches!(&self.winner, Subject::Setup(setup) if has(&self.space, setup, is_wanted))
    }
}

fn has(space: &Space, setup: &Setup, is_wanted: fn(&Meaning) -> bool) -> bool {
    space.chosen(setup).any(|choice| is_wanted(&choice.meaning))
}

fn is_draft(meaning: &Meaning) -> bool {
    matches!(meaning, Meaning::Draft { .. })
}

fn is_cache(meaning: &Meaning) -> bool {
    matches!(meaning, Meaning::Cache { .. })
}

/// Searches `count` machines, each with a `change`. `WARMBUNK_SEEDS` asks for more of them, and
/// `--nocapture` shows how close the searches came.
fn search_machines(count: u64, goal: Goal, change: impl Fn(&mut Machine)) -> Vec<Run> {
    let asked = std::env::var("WARMBUNK_SEEDS").ok().and_then(|count| count.parse().ok());
    let mut runs = Vec::new();
    for seed in 0..count.max(asked.unwrap_or(0)) {
        let mut machine = Machine::generate(seed);
        change(&mut machine);
        let space = machine.space();
        let trials = machine.search(&space, goal, seed);
        let findings = Findings::of(&space, &trials, goal);
        let winner = findings.winner().unwrap();
        let score = |subject: &Subject| machine.score(&space, subject, goal);
        assert!(score(&winner) >= score(&space.written()), "slower than before on {machine:?}");
        assert!(findings.speed_of(&winner).is_some(), "never measured on {machine:?}");
        let exhaustive_best = machine.exhaustive_best(&space, goal);
        let share_of_best = score(&winner) / score(&Subject::Setup(exhaustive_best.clone()));
        let outcomes = findings.outcomes.clone();
        runs.push(Run { machine, space, winner, outcomes, exhaustive_best, share_of_best });
    }
    report(&runs);
    runs
}

#[allow(clippy::print_stdout)]
fn report(runs: &[Run]) {
    let loads: usize = runs.iter().map(|run| run.outcomes.len()).sum();
    println!(
        "{}: {:.1}% of {} within 5%, the worst at {:.0}%, in {:.1} loads",
        std::thread::current().name().unwrap_or_default(),
        100.0 * share(runs, is_close),
        runs.len(),
        100.0 * runs.iter().map(|run| run.share_of_best).fold(1.0, f64::min),
        loads as f64 / runs.len() as f64
    );
}

fn share(runs: &[Run], holds: impl Fn(&Run) -> bool) -> f64 {
    runs.iter().filter(|run| holds(run)).count() as f64 / runs.len() as f64
}

fn is_close(run: &Run) -> bool {
    run.share_of_best >= 0.95
}

#[test]
fn it_comes_within_five_percent_whether_drafts_and_the_cache_win_or_lose() {
    let runs = search_machines(40, Goal::Overall, |_| {});
    assert!(share(&runs, is_close) >= 0.97);
    // The machines are worth searching only if each feature is best on some, and not on others.
    for feature in [is_draft, is_cache] {
        let wins = share(&runs, |run| has(&run.space, &run.exhaustive_best, feature));
        assert!((0.1..0.6).contains(&wins), "{wins}");
    }
}

#[test]
fn so_it_does_for_generation_alone() {
    assert!(share(&search_machines(12, Goal::Generation, |_| {}), is_close) >= 0.9);
}

#[test]
fn so_it_does_on_a_card_whose_memory_cannot_be_read() {
    let runs = search_machines(12, Goal::Overall, |machine| machine.is_card_read = false);
    assert!(share(&runs, is_close) >= 0.9);
}

#[test]
fn heavy_noise_costs_small_gains_but_never_makes_it_slower() {
    let runs = search_machines(12, Goal::Overall, |machine| machine.noise = 0.04);
    assert!(share(&runs, |run| run.share_of_best >= 0.88) >= 0.9);
}

#[test]
fn drafts_and_a_cache_that_lose_are_turned_down() {
    let runs = search_machines(10, Goal::Overall, |machine| {
        machine.has_drafter = true;
        machine.has_cache = true;
        machine.acceptance = 0.15;
        machine.upload = 30.0;
        machine.evenness = 1.0;
    });
    assert_eq!(share(&runs, |run| run.winner_has(is_draft) || run.winner_has(is_cache)), 0.0);
}

#[test]
fn looked_up_drafts_are_found_although_they_exclude_a_cache_that_gains() {
    let runs = search_machines(8, Goal::Overall, |machine| {
        machine.has_drafter = false;
        machine.has_cache = true;
        machine.lookup_gain = 1.6;
    });
    assert!(share(&runs, is_close) >= 0.85);
}

#[test]
fn noise_changes_no_option_that_has_no_effect() {
    for noise in [0.01, 0.05] {
        let runs = search_machines(10, Goal::Overall, |machine| {
            machine.is_indifferent = true;
            machine.noise = noise;
            machine.sag = 0.08;
        });
        // Only a smaller micro-batch gains, by the room that it makes for experts.
        let changes_more = |run: &Run| match &run.winner {
            Subject::Setup(setup) => {
                setup.choices[0] > 1 || setup.choices[1..].iter().any(|choice| *choice > 0)
            }
            _ => false,
        };
        assert!(share(&runs, changes_more) <= 0.01, "{}", share(&runs, changes_more));
    }
}

#[test]
fn a_drafter_that_crashes_costs_few_loads_and_nothing_else() {
    let runs = search_machines(10, Goal::Overall, |machine| {
        machine.has_drafter = true;
        machine.drafter_fails = true;
    });
    assert!(share(&runs, is_close) >= 0.9);
    let errors =
        |run: &Run| run.outcomes.iter().filter(|outcome| **outcome == TrialOutcome::Error).count();
    assert!(share(&runs, |run| (1..=3).contains(&errors(run))) >= 0.9);
}

#[test]
fn a_section_that_spills_as_written_is_found_out() {
    let runs = search_machines(6, Goal::Overall, |machine| {
        machine.spills = true;
        let on_card = (machine.room_mib / machine.layer_mib) as usize;
        machine.own_offload = Some(machine.layers - on_card - 2);
    });
    for run in runs {
        assert_eq!(run.outcomes[0], TrialOutcome::Spill, "{:?}", run.machine);
    }
}

#[test]
fn a_search_with_time_for_few_loads_keeps_most_of_what_it_has_found() {
    for (seed, loads) in (0..12).zip([4, 6, 10].into_iter().cycle()) {
        let machine = Machine::generate(seed);
        let space = machine.space();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut trials = Vec::new();
        for done in 0..loads {
            let pace = Pace::of(done, (loads - done) as f64);
            let next = Findings::of(&space, &trials, Goal::Overall).next_load(pace);
            trials.extend(next.map(|subject| machine.trial(&space, &subject, &mut rng)));
        }
        let winner = Findings::of(&space, &trials, Goal::Overall).winner().unwrap();
        let score = |subject| machine.score(&space, subject, Goal::Overall);
        let setups = trials.iter().filter(|trial| trial.setup().is_some());
        let fastest_tried = setups.map(|trial| score(&trial.subject)).fold(0.0, f64::max);
        assert!(score(&winner) > 0.9 * fastest_tried, "{loads} loads on {machine:?}");
    }
}
