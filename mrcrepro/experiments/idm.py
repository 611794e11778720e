"""The studies of BERT-IDM, built from a profile's `cloze` and `pretraining` settings."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_args

from mrcrepro.config import specs
from mrcrepro.config.sections import ClozeSettings
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import FineTuneSpec, MaskingUnit, PretrainSpec
from mrcrepro.experiments.study import (
    NotRun,
    Study,
    build_dataset_config,
    build_encoder_config,
    build_finetune_spec,
    build_stats_study,
)
from mrcrepro.methods.masking import TOKEN_SIZES, UNIT_SIZES
from mrcrepro.methods.patterns import parse_head_allocation

MASKING_UNITS: dict[str, MaskingUnit] = {
    "2+2": "two_plus_two",
    "single characters": "character",
    "whole idiom": "idiom",
}
SECOND_STREAM_ARM = "second stream alone"
NO_DEFINITIONS_ARM = "two streams, no definitions"
FULL_ATTENTION_ARM = "full attention"
PROTOTYPES_ARM = "prototypes"
# In a study of readings, the arm that has the profile's own settings.
CONFIGURED_ARM = "as configured"


def _replace_encoder(spec: FineTuneSpec, **changes: Any) -> FineTuneSpec:
    """Return a copy of `spec` with `changes` applied to its first stream."""
    stream = spec.model.stream.replace(**changes)
    return spec.replace(model=spec.model.replace(stream=stream))


def _build_masked_encoder_config(cloze: ClozeSettings) -> specs.EncoderConfig:
    """One masked passage scores all candidates, so `layout` and `pooling` are fixed and do not change the key."""
    return build_encoder_config(cloze.replace(layout="shared"))


def _replace_cloze(settings: Settings, **changes: Any) -> Settings:
    return settings.replace(cloze=settings.cloze.replace(**changes))


def _omit_unless(cloze: ClozeSettings, setting: str, spec: FineTuneSpec | NotRun) -> FineTuneSpec | NotRun:
    """Return `spec` if the boolean `setting` is true, and otherwise a placeholder that names the setting."""
    return spec if getattr(cloze, setting) else NotRun(f"the setting {setting} is false")


def _build_idiom_tokens_config(
    cloze: ClozeSettings, masking_unit: MaskingUnit = "idiom"
) -> specs.IdiomTokensConfig | None:
    """Return the added tokens of `idiom_tokens`, or of a smaller unit if `masking_unit` masks part of such a token."""
    token_size = min(TOKEN_SIZES[cloze.idiom_tokens], UNIT_SIZES[masking_unit])
    unit = next(unit for unit, size in TOKEN_SIZES.items() if size == token_size)
    if unit == "characters":
        return None
    return specs.IdiomTokensConfig(unit=unit, dictionary=specs.DictionaryConfig(path=cloze.dictionary))


def build_bert_spec(settings: Settings, seed: int, checkpoint: str | None = None) -> FineTuneSpec:
    """Return the run that fine-tunes the unmodified encoder, from `checkpoint` if it is given."""
    cloze = settings.cloze
    if cloze.head == "masked_lm":
        cloze = cloze.replace(layout="shared")
    spec = build_finetune_spec(cloze, build_dataset_config(cloze), seed, checkpoint)
    return spec.replace(model=spec.model.replace(head=cloze.head))


def build_pretraining_spec(
    settings: Settings, seed: int, unit: MaskingUnit | None = None, smsa: bool | None = None
) -> PretrainSpec:
    """Return a run of continued pre-training. `unit` and `smsa` default to their values in `settings`."""
    cloze = settings.cloze
    pretraining = settings.pretraining
    if smsa is None:
        smsa = cloze.smsa != "off"
    unit = unit or pretraining.unit
    idiom_tokens = _build_idiom_tokens_config(cloze, unit)
    return PretrainSpec(
        data=build_dataset_config(cloze),
        stream=_build_masked_encoder_config(cloze).replace(trained_layers=None, smsa=smsa, idiom_tokens=idiom_tokens),
        recipe=specs.TrainingConfig.from_config(pretraining),
        seed=seed,
        unit=unit,
        rate=pretraining.rate,
        dictionary=specs.DictionaryConfig(path=cloze.dictionary),
        corpus=specs.CorpusConfig(path=pretraining.corpus) if pretraining.corpus else None,
        dictionary_only=None if pretraining.corpus or pretraining.passages else True,
    )


def build_base_spec(settings: Settings, seed: int, pretraining: PretrainSpec | None = None) -> FineTuneSpec:
    """Return BERT-IDM base: BERT fine-tuned after `pretraining`, which defaults to the one in `settings`."""
    pretraining = pretraining or build_pretraining_spec(settings, seed)
    smsa = pretraining.stream.smsa and settings.cloze.smsa == "both"
    idiom_tokens = _build_idiom_tokens_config(settings.cloze)
    return _replace_encoder(
        build_bert_spec(settings, seed), pretraining=pretraining, smsa=smsa, idiom_tokens=idiom_tokens
    )


def build_mgia_config(cloze: ClozeSettings) -> specs.MgiaConfig:
    """Return the MGIA configuration. Settings that no head uses are omitted, so that equal models have one key."""
    head_types = set(parse_head_allocation(cloze.mgia_heads))
    return specs.MgiaConfig(
        heads=cloze.mgia_heads,
        stride=cloze.mgia_stride if "SA" in head_types else None,
        window=cloze.mgia_window if "WA" in head_types else None,
        depth=cloze.mgia_depth,
        printed_sets=cloze.printed_sets and head_types != {"FA"},
        printed_stride=cloze.printed_stride and "SA" in head_types,
        interaction=True if cloze.interaction else None,
        candidate_cls=True if cloze.candidate_cls and cloze.layout == "shared" and cloze.head == "choice" else None,
    )


def _add_mgia(stream: specs.EncoderConfig, cloze: ClozeSettings) -> specs.EncoderConfig:
    """Return a copy of `stream` with MGIA. Semantic interaction has no output at [CLS], so it implies mean pooling."""
    return stream.replace(mgia=build_mgia_config(cloze), pooling="mean" if cloze.interaction else stream.pooling)


def _build_mgia_spec(settings: Settings, seed: int) -> FineTuneSpec:
    base = build_base_spec(settings, seed)
    return base.replace(model=base.model.replace(stream=_add_mgia(base.model.stream, settings.cloze)))


def uses_substitute_encoder(cloze: ClozeSettings) -> bool:
    """Return whether the second stream uses a checkpoint other than `xlnet_checkpoint`."""
    return cloze.second_checkpoint not in (None, cloze.xlnet_checkpoint)


def _add_second_encoder(spec: FineTuneSpec, cloze: ClozeSettings) -> FineTuneSpec | NotRun:
    """Return a copy of `spec` with a second stream, which has MGIA if the first stream does."""
    if cloze.second_checkpoint is None:
        return NotRun("the profile names no second checkpoint")
    second_settings = cloze.replace(layers=cloze.second_layers, max_length=cloze.second_max_length, head="choice")
    if not uses_substitute_encoder(cloze):
        # XLNet accepts no custom attention mask, so it needs the paper layout, and MGIA in added layers.
        second_settings = second_settings.replace(layout="paper", mgia_depth=max(cloze.mgia_depth, 1))
    stream = build_encoder_config(second_settings, cloze.second_checkpoint)
    if spec.model.stream.mgia:
        stream = _add_mgia(stream, second_settings)
    if cloze.definitions:
        dictionary = specs.DictionaryConfig(path=cloze.dictionary)
        definitions = specs.DefinitionsConfig(dictionary=dictionary, length=cloze.definition_length)
        stream = stream.replace(definitions=definitions)
    second = specs.SecondEncoderConfig(
        stream=stream, optimiser=cloze.second_optimiser, learning_rate=cloze.second_learning_rate
    )
    return spec.replace(model=spec.model.replace(second=second))


def _isolate_second_stream(spec: FineTuneSpec | NotRun) -> FineTuneSpec | NotRun:
    """Return the run that trains only the second stream of `spec`, with that stream's optimizer and learning rate."""
    if isinstance(spec, NotRun):
        return spec
    second = spec.model.second
    assert second is not None
    recipe = spec.recipe.replace(optimiser=second.optimiser, learning_rate=second.learning_rate)
    return spec.replace(model=specs.ModelConfig(stream=second.stream), recipe=recipe)


def build_masked_lm_spec(settings: Settings, seed: int, *, trained: bool, **encoder_changes: Any) -> FineTuneSpec:
    """Return the baseline that scores candidates with the masked-LM head, after fine-tuning if `trained`."""
    stream = _build_masked_encoder_config(settings.cloze).replace(**encoder_changes)
    spec = build_bert_spec(settings, seed).replace(model=specs.ModelConfig(head="masked_lm", stream=stream))
    if trained:
        return spec
    # Without training, every seed gives the same scores.
    return spec.replace(seed=0, recipe=spec.recipe.replace(epochs=0, evaluations=0))


def build_initial_spec(settings: Settings, pretraining: PretrainSpec) -> FineTuneSpec:
    """Return the arm of `retrofit` that scores the model of `pretraining` before its first step."""
    stream = pretraining.stream
    return build_masked_lm_spec(settings, 0, trained=False, smsa=stream.smsa, idiom_tokens=stream.idiom_tokens)


def build_bilstm_spec(settings: Settings, seed: int) -> FineTuneSpec:
    """Return the BiLSTM baseline."""
    cloze = settings.cloze
    spec = build_bert_spec(settings, seed)
    stream = _build_masked_encoder_config(cloze).replace(layers=None, trained_layers=None)
    recipe = spec.recipe.replace(epochs=cloze.bilstm_epochs, learning_rate=cloze.bilstm_learning_rate)
    return spec.replace(model=specs.ModelConfig(head="bilstm", stream=stream), recipe=recipe)


def build_prototypes_spec(settings: Settings, seed: int) -> FineTuneSpec:
    """Return mrcrepro's own cloze model, which fine-tunes the top layers of BERT beside idiom prototypes."""
    cloze = settings.cloze
    stream = _build_masked_encoder_config(cloze).replace(trained_layers=cloze.prototype_trained_layers)
    model = specs.ModelConfig(stream=stream, prototypes=specs.DictionaryConfig(path=cloze.dictionary))
    return build_bert_spec(settings, seed).replace(model=model)


def format_ordinary_arm(arm: str) -> str:
    """Return the name of Table 6's row `arm` after pre-training with ordinary attention instead of SMSA."""
    return f"{arm}, ordinary attention"


def _build_ablation_arms(settings: Settings, seed: int) -> dict[str, FineTuneSpec | NotRun]:
    """Return the four pre-trained rows of Table 6. A substitute for XLNet changes the names of the last two."""
    cloze = settings.cloze
    base = build_base_spec(settings, seed)
    base_with_mgia = _build_mgia_spec(settings, seed)
    is_substitute = uses_substitute_encoder(cloze)
    return {
        "BERT-IDM base": base,
        "base + MGIA": base_with_mgia,
        "base + second BERT" if is_substitute else "base + XLNet": _add_second_encoder(base, cloze),
        "Full, second BERT" if is_substitute else "Full": _add_second_encoder(base_with_mgia, cloze),
    }


def build_model_arms(settings: Settings, seed: int) -> dict[str, FineTuneSpec | NotRun]:
    """Return every row of Tables 4 and 6, and the baselines and controls that the paper lacks, by arm name."""
    cloze = settings.cloze
    arms: dict[str, FineTuneSpec | NotRun] = {
        "BiLSTM": build_bilstm_spec(settings, seed),
        "masked LM, untrained": build_masked_lm_spec(settings, seed, trained=False),
        "masked LM, fine-tuned": build_masked_lm_spec(settings, seed, trained=True),
        "BERT": build_bert_spec(settings, seed),
        "RoBERTa": NotRun("the profile names no RoBERTa checkpoint"),
        "XLNet": NotRun("the profile names no XLNet checkpoint"),
    }
    if cloze.roberta_checkpoint:
        arms["RoBERTa"] = build_bert_spec(settings, seed, cloze.roberta_checkpoint)
    if cloze.xlnet_checkpoint:
        xlnet_settings = _replace_cloze(settings, layout="paper", head="choice")
        arms["XLNet"] = build_bert_spec(xlnet_settings, seed, cloze.xlnet_checkpoint)
    table_6_arms = ("BERT-IDM base", "base + MGIA", "base + XLNet", "Full")
    arms |= dict.fromkeys(table_6_arms, NotRun("a second BERT substitutes for XLNet"))
    arms |= _build_ablation_arms(settings, seed)

    base = build_base_spec(settings, seed)
    controls = {SECOND_STREAM_ARM: _isolate_second_stream(_add_second_encoder(base, cloze))}
    if cloze.definitions:
        controls[NO_DEFINITIONS_ARM] = _add_second_encoder(base, cloze.replace(definitions=False))
    for arm, spec in controls.items():
        arms[arm] = _omit_unless(cloze, "second_controls", spec)
    if cloze.smsa != "off":
        for arm, spec in _build_ablation_arms(_replace_cloze(settings, smsa="off"), seed).items():
            arms[format_ordinary_arm(arm)] = _omit_unless(cloze, "ordinary_ablations", spec)
    return arms


def _build_pretraining_arms(settings: Settings, seed: int) -> dict[str, PretrainSpec]:
    return {
        f"{name}, SMSA" if smsa else name: build_pretraining_spec(settings, seed, unit, smsa)
        for smsa in (True, False)
        for name, unit in MASKING_UNITS.items()
    }


def survey(settings: Settings, *, count_distractors: bool = False) -> Study:
    """Return the study of the cloze data set's statistics, with the distractor baseline if `count_distractors`."""
    dictionary = specs.DictionaryConfig(path=settings.cloze.dictionary)
    return build_stats_study(settings.cloze, dictionary, count_distractors=count_distractors)


def pretrainings(settings: Settings) -> Study:
    """Return the study that pre-trains with each masking unit, with and without SMSA."""
    return Study.from_grid("pre-training", settings.cloze.seeds, partial(_build_pretraining_arms, settings))


def maskings(settings: Settings) -> Study:
    """Return the study that fine-tunes BERT, and each arm of `pretrainings`, with the same hyperparameters."""

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        arms = {"no pre-training": build_bert_spec(settings, seed)}
        for arm, pretraining in _build_pretraining_arms(settings, seed).items():
            arms[arm] = build_base_spec(settings, seed, pretraining)
        return arms

    return Study.from_grid("maskings", settings.cloze.seeds, build_arms)


def retrofit(settings: Settings) -> Study:
    """Return the study of masked-LM accuracy without fine-tuning, under ordinary attention and under SMSA.

    It includes the initial model of every pre-training of notebook 05, from which the manipulation check measures.
    """
    pretraining_specs = [*_build_pretraining_arms(settings, 0).values()]
    for spec in build_base_readings(settings).runs.values():
        if isinstance(spec, FineTuneSpec) and spec.model.stream.pretraining:
            pretraining_specs.append(spec.model.stream.pretraining)

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        encoders: dict[str, dict[str, Any]] = {"BERT": {}}
        for pretraining in pretraining_specs:
            if idiom_tokens := pretraining.stream.idiom_tokens:
                encoders[f"BERT with new tokens ({idiom_tokens.unit})"] = {"idiom_tokens": idiom_tokens}
        pretraining = build_pretraining_spec(settings, seed, smsa=True)
        encoders["pre-trained with SMSA"] = {
            "pretraining": pretraining,
            "idiom_tokens": pretraining.stream.idiom_tokens,
        }
        arms = {}
        for encoder_name, changes in encoders.items():
            for attention_name, smsa in (("ordinary attention", False), ("SMSA", True)):
                spec = build_masked_lm_spec(settings, seed, trained=False, smsa=smsa, **changes)
                arms[f"{encoder_name}, read with {attention_name}"] = spec
        return arms

    return Study.from_grid("retrofit", settings.cloze.seeds, build_arms)


def cell(heads: str, stride: int) -> str:
    """Return the arm name of the cell of Table 5 for `heads` and `stride`."""
    return f"{heads}, stride {stride}"


def _get_grid_depth(cloze: ClozeSettings) -> int:
    return cloze.mgia_depth if cloze.grid_mgia_depth is None else cloze.grid_mgia_depth


def _build_cell_spec(settings: Settings, seed: int, **changes: Any) -> FineTuneSpec:
    """Return the cell of Table 5 for `mgia_heads` and `mgia_stride`, after `changes` to the `cloze` settings."""
    cloze = settings.cloze
    depth = _get_grid_depth(cloze)
    # Patterns inside the encoder require trainable layers.
    trained_layers = cloze.grid_trained_layers if depth else cloze.grid_trained_layers or cloze.trained_layers
    return _build_mgia_spec(_replace_cloze(settings, mgia_depth=depth, trained_layers=trained_layers, **changes), seed)


def _build_full_attention_spec(settings: Settings, seed: int) -> FineTuneSpec:
    num_heads = len(parse_head_allocation(settings.cloze.mgia_heads))
    return _build_cell_spec(settings, seed, mgia_heads=f"{num_heads}FA")


def strides(settings: Settings) -> Study:
    """Return the study of Table 5's grid, and of the same model under full attention."""
    cloze = settings.cloze

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        arms = {
            cell(heads, stride): _build_cell_spec(settings, seed, mgia_heads=heads, mgia_stride=stride)
            for heads in cloze.grid_heads
            for stride in cloze.grid_strides
        }
        return arms | {FULL_ATTENTION_ARM: _build_full_attention_spec(settings, seed)}

    return Study.from_grid("MGIA grid", cloze.seeds, build_arms)


def models(settings: Settings) -> Study:
    """Return the study of every row of Tables 4 and 6, and of the baselines and controls that the paper lacks."""
    return Study.from_grid("models", settings.cloze.seeds, partial(build_model_arms, settings))


def build_prototypes_study(settings: Settings) -> Study:
    """Return the study of the prototypes model against BERT.

    It is separate from `models`, so that its seeds do not enter the pooled variance of the paper's claims.
    """

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return {"BERT": build_bert_spec(settings, seed), PROTOTYPES_ARM: build_prototypes_spec(settings, seed)}

    return Study.from_grid("idiom prototypes", settings.cloze.seeds, build_arms)


def _vary_setting(settings: Settings, section: str, name: str, values: tuple[Any, ...]) -> dict[str, Settings]:
    """Return `settings` with each of the other `values` of one setting, by an arm name such as `passages=false`."""
    section_settings = getattr(settings, section)
    return {
        f"{name}={value}".lower(): settings.replace(**{section: section_settings.replace(**{name: value})})
        for value in values
        if value != getattr(section_settings, name)
    }


def _build_reading_arms(
    settings: Settings, variants: Mapping[str, Settings], build_spec: Callable[[Settings, int], FineTuneSpec], seed: int
) -> dict[str, FineTuneSpec | NotRun]:
    """Return `CONFIGURED_ARM`, and an arm for each of `variants` that changes its model."""
    configured_spec = build_spec(settings, seed)
    arms: dict[str, FineTuneSpec | NotRun] = {CONFIGURED_ARM: configured_spec}
    for arm, variant in variants.items():
        if (spec := build_spec(variant, seed)) != configured_spec:
            arms[arm] = _omit_unless(settings.cloze, "compare_readings", spec)
    return arms


def build_base_readings(settings: Settings) -> Study:
    """Return the study of BERT-IDM base with each other input unit, corpus and output head."""
    variants = _vary_setting(settings, "cloze", "idiom_tokens", get_args(specs.IdiomTokens))
    variants |= _vary_setting(settings, "pretraining", "passages", (False, True))
    variants |= _vary_setting(settings, "cloze", "head", ("choice", "masked_lm"))
    build_arms = partial(_build_reading_arms, settings, variants, build_base_spec)
    return Study.from_grid("readings of the base model", settings.cloze.seeds, build_arms)


def format_control_arm(arm: str) -> str:
    """Return the name of the full-attention control of `arm` in `build_mgia_readings`."""
    return f"{arm}, {FULL_ATTENTION_ARM}"


def build_mgia_readings(settings: Settings) -> Study:
    """Return the study of one cell of Table 5 under each other reading of MGIA, each with a full-attention control."""
    cloze = settings.cloze
    variants = _vary_setting(settings, "cloze", "interaction", (False, True))
    variants |= _vary_setting(settings, "cloze", "candidate_cls", (False, True))
    if not _get_grid_depth(cloze):
        variants |= _vary_setting(settings, "cloze", "grid_mgia_depth", (max(cloze.mgia_depth, 1),))
    elif cloze.smsa != "both" and (cloze.grid_trained_layers or cloze.trained_layers) != 0:
        # Patterns inside the encoder require trainable layers with ordinary attention.
        variants |= _vary_setting(settings, "cloze", "grid_mgia_depth", (0,))

    def build_arms(seed: int) -> dict[str, FineTuneSpec | NotRun]:
        controls = _build_reading_arms(settings, variants, _build_full_attention_spec, seed)
        arms = {}
        for arm, spec in _build_reading_arms(settings, variants, _build_cell_spec, seed).items():
            arms[arm] = spec
            arms[format_control_arm(arm)] = controls[arm]
        return arms

    return Study.from_grid("readings of MGIA", cloze.seeds, build_arms)
