"""All that crosses the wall between titancheck and the interpreter under test. Standard library only.

A request goes in as a spec file. Ranks answer with records, and a question with an answer file.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

FORMAT = 2
TWIN = "tiny:"  # before the name of any flavour, it stands for a small twin of that
DEGREES = ("dp_replicate", "dp_shard", "cp", "tp", "pp", "ep", "etp")
T = TypeVar("T")
Value = Any  # one setting's value, as JSON holds it
Type = list[Any]  # a setting's type: [kind, *arguments], as values.py reads it


@dataclass(frozen=True)
class Subject:
    """What is under test."""

    backend: str
    entry: str  # the module that is run as __main__
    uses_npu: bool


@dataclass(frozen=True)
class Intents:
    """What a launch is for, in no version's keys. A field at its default leaves the config alone."""

    like: dict[str, Value] = field(default_factory=dict)  # another stack's settings, as far as this has them
    contained: bool = False  # write below the output folder only, and report to no tracking service
    most_steps: int | None = None  # unless a flag gives the steps
    longest_sequence: int | None = None  # unless a flag gives the length
    log_each_step: bool = False
    undisturbed: bool = False  # no checkpoints, validation or profiling
    layout: tuple[str, ...] | None = None  # no parallelism but what these flags ask for
    plain: bool = False  # no converters, compilation, recomputation, offloading or swapping
    comparable: bool = False  # hooks run, made-up batches fit, and no loss depends on how a batch is split
    uncompiled: bool = False
    float32: bool = False
    least_adam_eps: float | None = None
    seeded: bool = False  # a seed, where the config has none
    deterministic: bool = False
    steps: int | None = None
    local_batch: int | None = None
    global_batch: int | None = None  # -1 is one local batch on each rank
    resume: bool = False  # from the newest checkpoint, if there is one
    without_loader_state: bool = False
    save_every: int | None = None
    export: bool = False  # save the last step in the Hugging Face format
    import_from: str | None = None  # start from this Hugging Face folder
    settings: dict[str, Value] = field(default_factory=dict)  # by dotted key, for a user's own check
    model_from: str = ""  # the model takes the shape of this Hugging Face folder
    samples: str = ""  # the folder of token samples that take the place of the loader's rows

    def stated(self) -> dict[str, Value]:
        """The fields that are not at their default."""
        return {name: value for name, value in vars(self).items() if value != getattr(Intents(), name)}


@dataclass(frozen=True)
class Source:
    """Where a run's config comes from."""

    argv: tuple[str, ...]  # --job.config_file and the flags
    stand_ins: str = ""  # the folder with a generated tokenizer and corpus
    out: str = ""  # besides its dump folder, a contained run may write below this one
    intents: Intents = Intents()


@dataclass(frozen=True)
class Fusion:
    """One parameter that holds several of the plain model's."""

    parts: tuple[str, ...]
    dim: int = 0
    shares: tuple[int, ...] = ()  # equal ones unless given


@dataclass(frozen=True)
class ParityProbe:
    seed: int
    global_batch: int
    tie_width: float
    sketch: bool
    soft_relu: bool
    bias_updates: bool
    unequal_labels: bool
    wide: bool = False  # parts that cast to 16 bits stay in float32
    nudge: float = 0.0
    follow: str = ""  # the records whose routing settles near-ties
    factors: tuple[float, ...] = ()  # each step's gradients are multiplied by one, to put a defect in
    # Three patterns that take a defect out.
    without: str = ""  # parameters whose gradients are zeroed
    zeroed: str = ""  # parameters that are zero
    detached: str = ""  # modules that pass no gradient back
    settings: dict[str, Value] = field(default_factory=dict)  # with which the case's own side avoids a defect
    traced: str = ""  # the module whose operators are recorded
    renamed: dict[str, str] = field(default_factory=dict)  # both by the ending of a parameter's name
    fused: dict[str, Fusion] = field(default_factory=dict)


PROBE_NAMES = ("batches", "state", "optimizer", "final_weights", "updates", "validation", "initial", "cost")


def check_probe_names(names: Collection[str]) -> None:
    for name in names:
        if name not in PROBE_NAMES:
            raise ValueError(f"unknown probe '{name}'. Choose from: {', '.join(PROBE_NAMES)}.")


# Requests

ADDED_OPERATORS = "TITANCHECK_NPU_OPERATORS"  # the files with a project's own, separated as in PATH
REPLAY = "TITANCHECK_REPLAY"  # set by repro.sh: a folder that takes the place of the launch's own
PAUSED = "paused"  # with a rank's number, a file in the records' folder while that rank is in the debugger
DEBUGGED = "debugged"  # another, which stays


@dataclass(frozen=True)
class Train:
    source: Source
    records: str = ""  # the folder for them, if anything is recorded
    probes: tuple[str, ...] = ()
    parity: ParityProbe | None = None
    nudge: float = 0.0  # moves the trainer's own starting weights by up to this share
    stop_after: int | None = None
    epoch: int | None = None  # the data set is cut to this many rows
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by file: those to note as they run
    cut_idle: bool = False
    unload: bool = False  # a forked rank ends by unloading Python, as a cold one does
    held: str = ""  # a pattern for the weights and buffers that are kept from moving, to take a defect out
    keep_buffers: bool = False  # through a pipeline's shape inference, to take a defect out
    coverage: tuple[str, ...] = ()  # the folders whose lines are measured
    terminal: str = ""  # the device on which a debugger may prompt
    post_mortem: bool = False
    watched: tuple[str, ...] = ()  # settings, of which it reports those that nothing reads
    compare_collectives: bool = False  # between the ranks, before each runs
    most_bytes: int | None = None  # that a rank's parameters, gradients and optimizer state may take

    def __post_init__(self) -> None:
        check_probe_names(self.probes)


@dataclass(frozen=True)
class Serve:
    """Become a warm parent. It answers with `Readiness`."""

    socket: str
    coverage: tuple[str, ...]
    borrow: bool  # a keeper's libraries, if there is one


@dataclass(frozen=True)
class Libraries:
    modules: tuple[str, ...] = ()  # that a stack's import loads after torch
    named: tuple[str, ...] = ()  # those of them that the stack's own import statements name


@dataclass(frozen=True)
class Keep:
    """Become a keeper."""

    libraries: Libraries
    idle_seconds: float


@dataclass(frozen=True)
class Borrow:
    """To a keeper: fork the warm parent that this process would become."""

    spec: str
    circumstances: str
    env: dict[str, str]
    cwd: str
    path: tuple[str, ...]


@dataclass(frozen=True)
class Fork:
    """To a warm parent: run its share of this spec's ranks."""

    spec: str
    ranks: int
    share: tuple[int, ...]
    port: int
    log: str
    env: dict[str, str]
    cwd: str
    grace: float


@dataclass(frozen=True)
class ConfigDraft:
    """A config before any folder has been made for its run."""

    base: str  # the TOML text
    modules: dict[str, str]  # the modules that it names, by key
    source: Source  # without --job.config_file


@dataclass(frozen=True)
class Inspect:
    drafts: tuple[ConfigDraft, ...]
    own_entry: bool  # a user's entry module, which may register things as it is imported


@dataclass(frozen=True)
class Weigh:
    draft: ConfigDraft
    ranks: int  # of the world
    of_ranks: tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """A model as its config declares it, in transformers' terms. Its weights' shapes give the inner sizes."""

    family: str  # transformers' model_type
    options: dict[str, Value]  # of its config
    masks_documents: bool = False
    softmax_router: bool = False
    last_epsilon: float | None = None  # of the last norm, where the model leaves that to torch


@dataclass(frozen=True)
class CompareExport:
    architecture: Architecture
    weights: str  # the folder with those that the trainer ended with
    export: str
    length: int


@dataclass(frozen=True)
class Oracle:
    """Take a parity launch's steps in transformers, and write the same records. It answers with `Trouble`."""

    architecture: Architecture
    like: str  # the folder of that launch's records
    ranks: int
    probe: ParityProbe
    records: str


@dataclass(frozen=True)
class ReadCases:
    file: str
    root: str  # the repository, from which the file's imports start


@dataclass(frozen=True)
class Survey:
    modules: tuple[str, ...]


Question = Inspect | Weigh | CompareExport | Oracle | ReadCases | Survey
Request = Train | Serve | Keep | Question


# Records


@dataclass(frozen=True)
class Hello:
    pid: int
    host: str


@dataclass(frozen=True)
class Schedule:
    total_steps: int
    warmup_steps: int
    decay_ratio: float | None
    decay_type: str
    least_factor: float


@dataclass(frozen=True)
class RunConfig:
    """The resolved config, the same for every version."""

    steps: int
    seq_len: int = 0
    local_batch: int = 0
    microbatch: int = 1
    seed: int | None = None
    deterministic: bool = False
    types: tuple[str, ...] = ()  # of the weights, and of the computation
    compiled: bool = False  # the model's blocks, and not only single functions
    converters: tuple[str, ...] = ()
    plain: bool = False  # the intent of that name would change nothing
    tokenizer: str = ""
    inputs: tuple[str, ...] = ()  # the files and folders that it names, which native code may read unseen
    seed_checkpoint: bool = False  # it writes one, and takes no step
    saves: bool = False
    exports: bool = False
    export_type: str = ""  # of the last checkpoint, if that holds the model alone
    reduce_type: str = ""
    max_norm: float | None = None
    schedule: Schedule | None = None
    loads_weights: bool = False  # it names weights to start from
    loader_workers: int = 0
    endless_data: bool = True  # its loader starts again when the data set is spent
    checkpoint_folder: str = ""
    computation: str = ""  # a digest of the settings that decide what a step computes
    plain_computation: str = ""  # the same, less those that a plain reference replaces

    @property
    def float32(self) -> bool:
        return all(name == "float32" for name in self.types)


@dataclass(frozen=True)
class Change:
    key: str
    before: Value
    after: Value


@dataclass(frozen=True)
class Resolved:
    config: RunConfig
    settings: dict[str, Value]  # by dotted key, for users' rules, checks and known defects
    changes: tuple[Change, ...] = ()  # what the intents changed
    unapplied: dict[str, str] = field(default_factory=dict)  # why, by intent
    notes: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the stack's folders, as this process imported them


@dataclass(frozen=True)
class Building:
    """A trainer has begun to build itself."""


@dataclass(frozen=True)
class Weight:
    """The bytes that a rank must hold. As a record, it says that they do not fit."""

    parameters: int = 0
    gradients: int = 0
    optimizer: int = 0
    offloaded: int = 0  # of those, what lies on the host
    refusal: str = ""  # why it could not be built

    def held(self, by_the_host: bool) -> int:
        """By the rank's device, unless that is the host."""
        whole = self.parameters + self.gradients + self.optimizer
        return whole if by_the_host else whole - self.offloaded


@dataclass(frozen=True)
class Built:
    layout: dict[str, int]  # the degrees
    accumulation: int = 1
    data_rank: int = 0
    context_rank: int = 0
    sizes: dict[str, int] = field(default_factory=dict)  # of the parameters that this rank has a share of
    claimed_parameters: int | None = None  # the trainer's own count
    vocab_size: int | None = None
    tied: tuple[tuple[str, ...], ...] = ()
    narrow: tuple[str, ...] = ()  # parts that compute in 16 bits or fewer, whatever the job's precision
    half_only: bool = False  # an operator refuses float32
    sharded_only: bool = False
    optimizer_sharded_only: bool = False
    exportable: bool = False
    architecture: Architecture | None = None
    unlike_transformers: str = ""  # why it has none
    converters: dict[str, bool] = field(default_factory=dict)  # whether each changed the model
    indexed_data: bool = False  # its data set is no stream, so an epoch can be shuffled
    lacking: dict[str, str] = field(default_factory=dict)  # what was not found, by the probe that needs it


@dataclass(frozen=True)
class Start:
    step: int
    blank: tuple[str, ...] = ()  # parameters that hold no value
    blank_buffers: tuple[str, ...] = ()  # a model may yet fill these as it first runs


@dataclass(frozen=True)
class Step:
    step: int
    local_loss: float | None
    loss: float | None  # as the trainer reports it
    grad_norm: float | None
    lr: tuple[float, ...]
    seconds: float
    largest_loss: float | None = None  # this and the others as the trainer reports them
    others: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    step: int
    samples: tuple[str, ...]  # a digest of each
    tokens: int = 0
    labels: int = 0  # those that count towards the loss


@dataclass(frozen=True)
class Document:
    """A text that the loader put through the tokenizer."""

    reader: int  # the process
    digest: str


@dataclass(frozen=True)
class Content:
    """One rule for what a batch holds, and how it was first broken."""

    step: int
    rule: str
    flaw: str = ""


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float  # as the trainer reports it
    total: float  # this rank's losses, summed over its tokens
    labels: int
    digest: str  # of the labels


Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Adam:
    """One parameter's optimizer, as the config declares it."""

    lr: float
    betas: Numbers
    eps: float
    weight_decay: float
    decoupled: bool
    narrow_moments: bool


@dataclass(frozen=True)
class Declared:
    """What the config asks of the built model, and what it is like as training starts."""

    adam: dict[str, Adam]
    balance: float | None  # the step of MoE's balancing bias
    weight_types: dict[str, str]
    frozen: tuple[str, ...]
    epsilons: dict[str, float] = field(default_factory=dict)  # by norm
    not_loaded: tuple[str, ...] = ()  # parameters that loading left as they were drawn
    changed_after_loading: tuple[str, ...] = ()


@dataclass(frozen=True)
class Moved:
    """A few elements of one shard, through one step."""

    key: str
    before: Numbers
    after: Numbers
    gradient: Numbers = ()
    clipped: Numbers = ()
    squares: float = 0.0  # of the shard's whole gradient


@dataclass(frozen=True)
class Update:
    step: int
    parameters: dict[str, Moved]
    biases: dict[str, Moved]  # by MoE layer, whole
    routed: dict[str, Numbers]  # by MoE layer: the tokens that each expert got on this rank
    compute_type: str = ""  # of most linear layers' outputs
    tokens: int = 0  # that went into the model on this rank


@dataclass(frozen=True)
class Drawn:
    """One shard of a parameter, as it was initialised."""

    name: str
    key: str
    moments: Numbers  # the count, and the sums of the first four powers
    orders: tuple[str, ...]  # for it, or each expert in it: how its first values rank, if they look random


@dataclass(frozen=True)
class Initial:
    seed: int
    stage: int
    shards: tuple[Drawn, ...]


Checksums = dict[str, tuple[str, int]]  # by tensor: the shard's key, and its checksum


@dataclass(frozen=True)
class State:
    step: int
    weights: Checksums
    optimizer: Checksums = field(default_factory=dict)


@dataclass(frozen=True)
class Saved:
    """The last checkpoint, if that holds the model alone."""

    types: dict[str, int]  # how many matrices of each type its files hold
    weights: Checksums  # of the live ones, rounded to the type that was asked for


@dataclass(frozen=True)
class Stored:
    """One stretch of a step's array of tensors."""

    kind: str
    name: str
    key: str
    shape: tuple[int, ...]
    size: int


# Among an operator's inputs: its module's, and the gradient that it gets.
GIVEN, INCOMING = "given", "incoming"


@dataclass(frozen=True)
class Operator:
    """All its calls from one line in one step."""

    key: str
    name: str
    file: str
    line: int
    function: str
    node: str  # autograd's, in the backward pass
    sums: Numbers  # of its result's values, of their sizes, and of their squares
    inputs: tuple[str, ...] = ()  # the keys of the operators that fed it
    role: str = ""  # "output" or "input's gradient", if the module hands its result on


@dataclass(frozen=True)
class Cost:
    step: int
    counts: dict[str, dict[str, float]]  # by quantity, then by module


@dataclass(frozen=True)
class Ran:
    file: str
    line: int
    place: str  # a module, or a part of the run


@dataclass(frozen=True)
class Tensors:
    step: int
    index: tuple[Stored, ...]
    tokens: int
    # By module, then "output" or "gradient": the count, the sum of squares, and the sums of a few strides.
    modules: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    end_of_text: int | None = None
    has_positions: bool = False
    operators: tuple[Operator, ...] = ()


@dataclass(frozen=True)
class End:
    step: int
    changed: int = 0
    not_finite: tuple[str, ...] = ()
    peak_bytes: int = 0
    ignores_labels: bool = True  # the trainer, or its loader, knows of labels that do not count
    blank_buffers: tuple[str, ...] = ()
    draws_random: bool = False  # in a forward or backward pass, as dropout does


@dataclass(frozen=True)
class LoaderStateChanged:
    """A loader's worker changed a state that it had already handed out to be saved."""


@dataclass(frozen=True)
class DataEnded:
    """A loader had no more."""

    step: int
    batches: int
    validating: bool


@dataclass(frozen=True)
class Misfit:
    """A checkpoint that failed to load, against what the run wanted of it."""

    folder: str
    ranks: tuple[int, int]  # that saved it, and of this run
    loaders: tuple[int, int]  # the same, for the data-parallel degree
    lacks_states: tuple[str, ...]
    lacks_tensors: tuple[str, ...]
    reshaped: tuple[str, ...]  # a sentence for each tensor


@dataclass(frozen=True)
class Error:
    text: str
    time: float


@dataclass(frozen=True)
class Exit:
    code: int
    emulated: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()  # of the settings that were watched


Stepwise = Step | Batch | State | Tensors | Update | Validation | Cost
_Seen = Declared | Initial | Document | Content | LoaderStateChanged | Saved | Ran | DataEnded | Misfit
Record = Hello | Resolved | Building | Weight | Built | Start | Stepwise | _Seen | End | Error | Exit


# Answers


@dataclass(frozen=True)
class Readiness:
    unsafe: str  # why a fork is unsafe, if it is
    read_at_import: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # native ones, which may have read variables too
    to_keep: Libraries | None = None  # for a new keeper, unless one has served


@dataclass(frozen=True)
class Key:
    type: Type
    default: Value


@dataclass(frozen=True)
class Schema:
    """What a stack accepts."""

    keys: dict[str, Key]
    flavours: dict[str, tuple[str, ...] | None]  # by model; None for one that was not imported
    converters: dict[str, tuple[str, ...]]  # the models that each serves, or "*"
    datasets: dict[str, str]  # each one's default path
    schedules: dict[str, bool]  # whether each puts one stage on a rank
    has_recipe: bool = False


@dataclass(frozen=True)
class ModelFacts:
    sizes: dict[str, int | str] = field(default_factory=dict)
    flavours: tuple[str, ...] = ()  # where a name that is not among them shows only as the trainer starts
    pipeline: str | None = None  # the name of its function; empty if it has none, None if unknown
    validator: str | None = None
    reads_tokenizer: bool = False
    reads_text: bool = False
    tokens: int = 0  # one more than the tokenizer's largest id; 0 if it does not load


@dataclass(frozen=True)
class Refusal:
    key: str  # the setting to blame, if one is known
    text: str


@dataclass(frozen=True)
class Inspection:
    """Without a schema, a module that the draft names cannot be loaded."""

    schema: Schema | None = None
    resolved: Resolved | None = None
    model: ModelFacts = ModelFacts()
    refusal: Refusal | None = None
    files: tuple[str, ...] = ()  # other than installed libraries, on which this answer depends
    looked_for: dict[str, bool] = field(default_factory=dict)  # paths, and whether each was there


@dataclass(frozen=True)
class Inspections:
    each: tuple[Inspection, ...]


@dataclass(frozen=True)
class Weights:
    each: tuple[Weight, ...]


@dataclass(frozen=True)
class ExportFindings:
    problem: str = ""  # why nothing could be compared
    unloaded: tuple[str, ...] = ()  # a sentence for each kind of tensor that transformers could not place
    foreign: str = ""  # a parameter that transformers has no place for
    error: float = 0.0  # of the logits
    noise: float = 0.0
    tensors: int = 0
    wrong: tuple[str, ...] = ()
    transformers: str = ""


@dataclass(frozen=True)
class Trouble:
    foreign: str = ""  # a parameter that transformers has no place for
    problem: str = ""  # how else the trainer's parameters are not those of transformers


@dataclass(frozen=True)
class TheirCase:
    """An object with the fields of an OverrideDefinitions. A function stands as "module:name"."""

    fields: dict[str, Value]
    defaults: dict[str, Value]  # of its class


@dataclass(frozen=True)
class TheirCases:
    outcome: Literal["read", "ours", "failed"]  # "ours": it imports titancheck
    suites: dict[str, tuple[TheirCase, ...]] = field(default_factory=dict)
    constants: dict[str, Value] = field(default_factory=dict)
    error: str = ""


@dataclass(frozen=True)
class Surveyed:
    python: str
    packages: dict[str, tuple[str, str]]  # the version and the path
    distributions: dict[str, str]  # the version of all that is installed


# Encoding

FOR_TRANSFORMERS = b"t"  # a first byte that asks the warm parent for a process which holds transformers
_KINDS = {kind.__name__: kind for kind in (*typing.get_args(Request), *typing.get_args(Record))}


def dumps(message: object) -> str:
    return json.dumps({"is": type(message).__name__, **_fields(message)}, default=_fields)


def loads(kind: type[T], text: str | bytes) -> T:
    hint: Any = kind
    return typing.cast(T, _decoder(hint)(json.loads(text)))


def load_record(line: bytes) -> Record:
    return typing.cast(Record, _tagged(json.loads(line)))


def spec_text(subject: Subject, request: Request) -> str:
    return json.dumps({"format": FORMAT, "subject": _fields(subject), "request": json.loads(dumps(request))})


def read_spec(path: Path) -> tuple[Subject, Request]:
    spec = json.loads(path.read_bytes())
    if spec["format"] != FORMAT:
        raise SystemExit(f"{path} is from another release of titancheck. Run its case again.")
    return Subject(**spec["subject"]), _tagged(spec["request"])


def answer_path(spec: Path) -> Path:
    return spec.with_name("answer.json")


def _fields(message: Any) -> dict[str, Any]:
    return {one.name: getattr(message, one.name) for one in dataclasses.fields(message)}


def _tagged(stored: dict[str, Any]) -> Any:
    return _decoder(_KINDS[stored["is"]])(stored)


@functools.cache
def _decoder(hint: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint) and isinstance(hint, type):
        parts = {name: _decoder(part) for name, part in typing.get_type_hints(hint).items()}
        return lambda stored: hint(**{name: decode(stored[name]) for name, decode in parts.items()})
    if origin is types.UnionType and type(None) in arguments:
        decode = _decoder(arguments[0])
        return lambda stored: None if stored is None else decode(stored)
    if origin is tuple and arguments[-1] is ...:
        decode = _decoder(arguments[0])
        return lambda stored: tuple(map(decode, stored))
    if origin is dict:
        decode = _decoder(arguments[1])
        return lambda stored: {key: decode(value) for key, value in stored.items()}
    return tuple if origin is tuple else lambda stored: stored
