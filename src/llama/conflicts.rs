//! Settings that are each valid, but defeat one another or do nothing for this model.

use super::options::{Options, Setting};
use super::values;
use crate::base::diagnostic::{Diagnostic, Span};
use crate::gguf::Header;

/// The setting that keeps experts in RAM, if there is one.
fn experts_on_cpu(options: &Options) -> Option<&Setting> {
    if let Some(setting) = options.get("n-cpu-moe")
        && options.integer("n-cpu-moe") != Some(0)
    {
        return Some(setting);
    }
    if options.switch("cpu-moe") == Some(true) { options.get("cpu-moe") } else { None }
}

/// The kinds of speculative decoding that are turned on.
fn spec_types(options: &Options) -> impl Iterator<Item = &str> {
    options
        .text("spec-type")
        .unwrap_or_default()
        .split(',')
        .filter(|kind| !matches!(*kind, "" | "none"))
}

fn has_draft_model(options: &Options) -> bool {
    ["model-draft", "hf-repo-draft"]
        .iter()
        .any(|key| options.text(key).is_some_and(|name| !name.is_empty()))
}

/// Finds the conflicts among a section's options. `header` is where the section starts.
pub fn among_options(options: &Options, header: Option<Span>) -> Vec<Diagnostic> {
    let checks = [
        fit_beside_pinned_layers(options),
        quantised_values_without_flash_attention(options),
        ngrams_beside_expert_cache(options),
        template_name_under_jinja(options),
        // What `[*]` sets for all may well be unused in one section.
        drafting_without_drafter(options)
            .filter(|problem| header.is_some() && problem.span > header),
    ];
    checks.into_iter().flatten().collect()
}

fn fit_beside_pinned_layers(options: &Options) -> Option<Diagnostic> {
    if options.switch("fit") == Some(false) {
        return None;
    }
    let fit = options.get("fit").or(options.get("fit-target"))?;
    let layers = options
        .get("n-gpu-layers")
        .filter(|setting| !matches!(setting.value.text(), Some("auto" | "-1")));
    let pin = layers.or(experts_on_cpu(options)).or(options.get("override-tensor"))?;
    let fit_key = fit.flag.key();
    let pin_key = pin.flag.key();
    let message = format!(
        "`{fit_key}` moves no weights beside `{pin_key}`, so too large a model runs out of memory"
    );
    let hint = format!("remove `{pin_key}` to let the engine place them, or write `fit = off`");
    Some(Diagnostic::warning(message, hint).at(fit.span.or(pin.span)))
}

fn quantised_values_without_flash_attention(options: &Options) -> Option<Diagnostic> {
    if options.switch("flash-attn") != Some(false) {
        return None;
    }
    let values = options.get("cache-type-v")?;
    let kind = values.value.text().filter(|kind| !matches!(*kind, "f32" | "f16" | "bf16"))?;
    let message =
        format!("a quantised V cache (`{kind}`) needs flash attention, and `flash-attn` is off");
    Some(
        Diagnostic::error(message, "write `flash-attn = on`, or `cache-type-v = f16`")
            .at(values.span),
    )
}

fn ngrams_beside_expert_cache(options: &Options) -> Option<Diagnostic> {
    if options.integer("moe-cache-mib").unwrap_or(0) <= 0 {
        return None;
    }
    let drafter = spec_types(options).find(|kind| kind.starts_with("ngram"))?;
    let message = format!(
        "the long drafts of `{drafter}` are too large a batch for the expert cache of `moe-cache-mib`"
    );
    let hint =
        "keep one of the two, or draft a few tokens at a time with `draft-mtp` or `draft-dflash`";
    Some(Diagnostic::warning(message, hint).at(options.get("spec-type")?.span))
}

/// Warns of a built-in template's name while Jinja is on, where the engine knows only `chatml` by
/// name.
fn template_name_under_jinja(options: &Options) -> Option<Diagnostic> {
    let template = options.get("chat-template")?;
    let name = template.value.text()?;
    let is_name = values::built_in_templates(&template.flag).contains(&name);
    if !is_name || name == "chatml" || options.switch("jinja") == Some(false) {
        return None;
    }
    let message = format!(
        "with Jinja on, as it is by default, llama-server takes the word `{name}` for the whole prompt"
    );
    let hint = "remove `chat-template` to use the model's own, or write `jinja = false`";
    Some(Diagnostic::warning(message, hint).at(template.span))
}

fn drafting_without_drafter(options: &Options) -> Option<Diagnostic> {
    let has_drafter = spec_types(options).next().is_some()
        || has_draft_model(options)
        || options.get("spec-default").is_some();
    if has_drafter {
        return None;
    }
    let tuning =
        options.iter().find(|setting| setting.flag.first_name().starts_with("--spec-draft-"))?;
    let message = format!("`{}` has no effect without a drafter", tuning.flag.key());
    Some(
        Diagnostic::warning(message, "set `spec-type` or `model-draft`, or remove it")
            .at(tuning.span),
    )
}

/// Finds the options that the model has no use for.
pub fn with_model(options: &Options, model: &Header) -> Vec<Diagnostic> {
    let checks = [experts_of_dense_model(options, model), mtp_without_layer(options, model)];
    checks.into_iter().flatten().collect()
}

fn experts_of_dense_model(options: &Options, model: &Header) -> Option<Diagnostic> {
    if model.has_experts() {
        return None;
    }
    let setting = experts_on_cpu(options)?;
    let message =
        format!("`{}` has no effect on a dense model, which has no experts", setting.flag.key());
    Some(Diagnostic::warning(message, "lower `n-gpu-layers` to save VRAM").at(setting.span))
}

fn mtp_without_layer(options: &Options, model: &Header) -> Option<Diagnostic> {
    let may_have_mtp = model.main_blocks() < model.blocks()
        || has_draft_model(options)
        || options.names_download();
    if may_have_mtp || spec_types(options).all(|kind| kind != "draft-mtp") {
        return None;
    }
    let message = "`draft-mtp` has nothing to draft with: the model has no MTP layer, and no draft file is set";
    let hint = "use a GGUF that keeps its MTP layer, or name the MTP file in `model-draft`";
    Some(Diagnostic::error(message, hint).at(options.get("spec-type")?.span))
}
