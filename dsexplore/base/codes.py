"""Every finding code, with its usual severity and its meaning. `make docs` writes docs/findings.md from it.

A code is stable across releases. Where a meaning names another severity, the finding gives that one itself.
"""

from dataclasses import dataclass
from typing import Literal, NewType

Code = NewType("Code", str)
Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Entry:
    """A line of the table. `meaning` is Markdown, with links that start from docs/."""

    topic: str
    severity: Severity
    meaning: str


TABLE: dict[Code, Entry] = {}


@dataclass(frozen=True)
class _Topic:
    title: str

    def add(self, name: str, severity: Severity, meaning: str) -> Code:
        TABLE[Code(name)] = Entry(self.title, severity, meaning)
        return Code(name)


_files = _Topic("Files")
TRUNCATED = _files.add("truncated", "error", "The file is cut, inside or between records.")
ZEROED_TAIL = _files.add(
    "zeroed-tail", "error", "It ends in zeros in place of data. A warning where HDF5 rows may never have been written."
)
EMPTY_FILE = _files.add("empty-file", "error", "It has no bytes.")
LFS_POINTER = _files.add("lfs-pointer", "error", "It is a Git LFS pointer.")
HTML_PAGE = _files.add("html-page", "error", "It is a web page or a server's error.")
UNKNOWN_FORMAT = _files.add("unknown-format", "error", "It is of no known format.")
CORRUPT = _files.add("corrupt", "error", "A header, a compressed block or a stored checksum is wrong.")
MISSING_SHARD = _files.add(
    "missing-shard",
    "error",
    "Metadata, a README, a manifest or a pattern names it, but it is absent. A warning for a gap in numbered files.",
)
BROKEN_LINK = _files.add("broken-link", "error", "A file or a folder is a link to nothing.")
BROKEN_SOURCE = _files.add(
    "broken-source",
    "error",
    "The target of an HDF5 external link, or a virtual array's source, is absent or damaged. A warning for soft links.",
)
UNREADABLE = _files.add("unreadable", "error", "A file cannot be opened, or a folder listed.")
CHANGED = _files.add("changed", "error", "It has changed since it was opened.")
STILL_WRITTEN = _files.add(
    "still-written", "error", "It looks cut, but it grew during the check, or a process here has it open for writing."
)
LEFT_OUT = _files.add("left-out", "warning", "Data files are in no [split](folders.md#splits), and so give no rows.")
AMBIGUOUS_SPLIT = _files.add(
    "ambiguous-split", "warning", "A file is in two splits, or the names can be taken for other splits."
)
LIBRARIES_DIFFER = _files.add(
    "libraries-differ",
    "info",
    "Another library gives [other labels or another order](folders.md#where-the-libraries-disagree).",
)
UNSUPPORTED = _files.add("unsupported", "error", "It uses a feature that cannot be read, such as sparse tar members.")
OVER_LIMIT = _files.add("over-limit", "error", "It lies beyond one of the [limits](limits.md).")
AMBIGUOUS = _files.add(
    "ambiguous", "error", "A text can be read in two ways. The fix names the [option](everyday.md#json-and-csv)."
)
NUMBERS_AS_TEXT = _files.add(
    "numbers-as-text", "warning", "A CSV column is text only for cells such as `$5` or `(5)`, or for one odd cell."
)
TRAILING_DATA = _files.add("trailing-data", "warning", "An npy file goes on after its array.")
METADATA_UNUSED = _files.add("metadata-unused", "warning", "A folder's metadata has no column of file names.")
NOT_IN_METADATA = _files.add("not-in-metadata", "warning", "A folder has files that its metadata does not list.")
NO_AUDIO = _files.add("no-audio", "error", "A media file has no sound.")
MISSING_PLUGIN = _files.add("missing-plugin", "error", "An HDF5 filter is not installed.")
SCHEMA_MISMATCH = _files.add(
    "schema-mismatch", "error", "Its columns differ from those of the other shards. A warning for tar and HDF5."
)
ROW_COUNT_MISMATCH = _files.add("row-count-mismatch", "error", "Its rows disagree with the metadata.")
BAD_METADATA = _files.add("bad-metadata", "error", "A metadata file is broken, or leads outside its folder.")
LARGE_ROW_GROUP = _files.add(
    "large-row-group", "warning", "A Parquet row group takes over 200 MiB, which each streaming worker would hold."
)
INCOMPLETE_FOLDER = _files.add("incomplete-folder", "error", "A build left an `.incomplete` folder.")
INCOMPLETE_DOWNLOAD = _files.add("incomplete-download", "warning", "A Hub cache holds half a download.")
ENV_SET_TOO_LATE = _files.add(
    "env-set-too-late", "warning", "A Hugging Face variable was set after the import that reads it."
)
BAD_MANIFEST = _files.add("bad-manifest", "error", "The manifest cannot be used.")
SIZE_MISMATCH = _files.add("size-mismatch", "error", "The size differs from the manifest's.")
CHECKSUM_MISMATCH = _files.add(
    "checksum-mismatch", "error", "The content differs from the manifest, or from a Hub blob's name."
)
NOT_IN_MANIFEST = _files.add("not-in-manifest", "warning", "The manifest does not list this shard.")
NOT_CHECKED = _files.add(
    "not-checked",
    "error",
    "An interrupt, a lost worker, the time or a failure of dsexplore left a part unchecked. Any check can raise it.",
)

_rows = _Topic("Rows")
UNDECODABLE = _rows.add(
    "undecodable", "error", "A row has media that are cut or broken, or makes the dataset raise, crash or hang."
)
MISSING_FILE = _rows.add("missing-file", "error", "A row names a file that is absent.")
NOT_FETCHED = _rows.add(
    "not-fetched", "warning", "A row names its media by a URL, or by a path into an archive. They were not decoded."
)
NON_FINITE = _rows.add("non-finite", "error", "A row or a batch holds NaN or infinity, at any depth.")
EMPTY_VALUE = _rows.add(
    "empty-value", "error", "A row has empty audio or text, or a null in a [near-uniform](rows.md) column."
)
ODD_SAMPLE = _rows.add(
    "odd-sample",
    "warning",
    "A row differs from a near-uniform column in size, mode, sample rate, channels, shape, type or fields.",
)
BAD_LINE = _rows.add("bad-line", "error", "A line does not parse.")
WRONG_ENCODING = _rows.add("wrong-encoding", "error", "A line does not decode as text.")
TYPE_CHANGE = _rows.add(
    "type-change",
    "error",
    "A row is the first where a field of JSON or CSV has another type. Whole numbers, decimals and nulls mix freely.",
)
MIXED_TYPES = _rows.add(
    "mixed-types", "info", "A field of JSON mixes types by design, as text and lists of parts do. pyarrow refuses that."
)
SPLIT_OVERLAP = _rows.add(
    "split-overlap",
    "warning",
    "A row is a [copy](rows.md#copies) of one in another split, also if resized, encoded again, or in another case.",
)
DUPLICATE_ROWS = _rows.add("duplicate-rows", "warning", "A row has the content and the label of an earlier one.")
LABEL_CONFLICT = _rows.add("label-conflict", "warning", "A row has the content of an earlier one, and another label.")
CLASS_MISMATCH = _rows.add(
    "class-mismatch", "warning", "The splits differ in their classes, so ids shift, or one is never trained or tested."
)
BLANK_IMAGE = _rows.add("blank-image", "warning", "A picture is all of one colour, or wholly transparent.")
SILENT_AUDIO = _rows.add("silent-audio", "warning", "A clip never rises above −60 dBFS.")
BAD_CONVERSATION = _rows.add(
    "bad-conversation", "warning", "A chat has an empty turn, no answer, an unknown role, or turns out of order."
)
TRUNCATED_ROWS = _rows.add(
    "truncated-rows", "warning", "Rows have more tokens than `max_length`. The check of a trl trainer raises it too."
)

_songs = _Topic("Songs")
MISSING_STEM = _songs.add("missing-stem", "error", "A [song](stems.md#check-a-folder) lacks a stem that most have.")
UNEQUAL_STEMS = _songs.add("unequal-stems", "error", "The stems of a song differ in length.")
UNEQUAL_RATES = _songs.add(
    "unequal-rates", "error", "A stem or a song has another sample rate than the rest. A warning where many songs do."
)
UNEQUAL_CHANNELS = _songs.add(
    "unequal-channels", "error", "A stem or a song has other channels than the rest. A warning where many songs do."
)
STEMS_DO_NOT_SUM = _songs.add(
    "stems-do-not-sum", "error", "The stems do not sum to the mixture. A warning where that is so in most songs."
)

_storage = _Topic("Object storage and tar samples")
ACCESS_DENIED = _storage.add("access-denied", "error", "The keys are missing or wrong.")
MISSING_BUCKET = _storage.add("missing-bucket", "error", "The service has no such bucket.")
UNREACHABLE = _storage.add("unreachable", "error", "The connection failed, also when tried again.")
STALLED = _storage.add("stalled", "error", "The service or the command sent nothing.")
PIPE_FAILED = _storage.add("pipe-failed", "error", "A `pipe:` command failed.")
MISSING_MEMBERS = _storage.add("missing-members", "warning", "Samples lack members that most others have.")
MEMBERS_NOT_ADJACENT = _storage.add(
    "members-not-adjacent", "warning", "A sample's members lie apart, so webdataset takes them for several."
)
MACOS_MEMBERS = _storage.add(
    "macos-members", "warning", "webdataset takes the `._*` members that macOS adds for samples."
)
HIDDEN_SAMPLES = _storage.add(
    "hidden-samples",
    "error",
    "webdataset ends before the shard does, as that was joined with `cat` or compressed in several streams.",
)
UNREAD_COMPRESSION = _storage.add(
    "unread-compression", "warning", "webdataset cannot unpack the shard: LZ4, or Zstandard before Python 3.14."
)
DOTTED_KEY = _storage.add("dotted-key", "warning", "A dot in a name splits its key.")
REPEATED_KEYS = _storage.add(
    "repeated-keys", "warning", "A key comes again in one shard. An error where adjacent, as webdataset raises."
)
UNEVEN_SHARDS = _storage.add(
    "uneven-shards", "warning", "One shard has over three times the rows of another, the last aside."
)
RAW_AUDIO = _storage.add("raw-audio", "info", "FLAC would save 20% or more.")

_loaders = _Topic("Loader checks")
LOADER_HANG = _loaders.add("loader-hang", "error", "A worker or the loop is stuck, or a batch cannot be sent.")
SAMPLE_ERROR = _loaders.add("sample-error", "error", "A sample raises, or kills its worker.")
COLLATE_ERROR = _loaders.add("collate-error", "error", "A batch cannot be collated.")
SHARED_MEMORY_LOW = _loaders.add("shared-memory-low", "error", "A full prefetch queue does not fit `/dev/shm`.")
SPAWN_UNSAFE = _loaders.add(
    "spawn-unsafe",
    "error",
    "The dataset or collator cannot reach spawned workers. A warning where yours are forked, and in a tuner.",
)
SHARED_HANDLE = _loaders.add(
    "shared-handle", "error", "Workers share the position of an open file. A warning for an inherited HDF5 handle."
)
REPEATED_RANDOMNESS = _loaders.add("repeated-randomness", "warning", "Workers or epochs draw the same random numbers.")
TOO_FEW_SHARDS = _loaders.add("too-few-shards", "error", "Some worker gets no shard. A warning where it only idles.")
DUPLICATE_SAMPLES = _loaders.add("duplicate-samples", "error", "Each worker yields the same data.")
SAME_ORDER = _loaders.add(
    "same-order", "warning", "Every epoch has the same order. Info where nothing asks for a shuffle."
)
WEAK_SHUFFLE = _loaders.add("weak-shuffle", "warning", "Batches are under 70% as mixed as they could be.")
DEPENDS_ON_SETTING = _loaders.add(
    "depends-on-setting", "warning", "Rows or their number change with the workers, or in a second epoch."
)
NO_RANK_SPLIT = _loaders.add(
    "no-rank-split",
    "warning",
    "Every rank reads every row, unless each is given a dataset of its own. An error where webdataset raises.",
)
UNEQUAL_RANKS = _loaders.add("unequal-ranks", "error", "Ranks get different numbers of batches.")

_trainers = _Topic("Trainers")
COLUMNS_DROPPED = _trainers.add(
    "columns-dropped", "error", "The Trainer removes columns that the collator or the model needs."
)
NO_LOSS = _trainers.add(
    "no-loss", "error", "The model returns no loss. It can be a warning where only evaluation lacks one."
)
WARMUP_EXCEEDS_STEPS = _trainers.add(
    "warmup-exceeds-steps", "warning", "The learning rate never reaches its setting. An error where it stays at 0."
)
NO_MAX_STEPS = _trainers.add("no-max-steps", "error", "An iterable dataset has no `max_steps`.")
TEXT_LABELS = _trainers.add("text-labels", "error", "Labels are text.")
LABEL_OUT_OF_RANGE = _trainers.add("label-out-of-range", "error", "A label lies beyond the model's classes.")
TOKEN_OUT_OF_RANGE = _trainers.add("token-out-of-range", "error", "A token id lies beyond the embedding.")
SEQUENCE_TOO_LONG = _trainers.add(
    "sequence-too-long", "error", "A row is longer than the model takes. A warning where the model runs all the same."
)
UNEQUAL_LENGTHS = _trainers.add("unequal-lengths", "error", "Rows differ in length, and nothing pads them.")
NO_PAD_TOKEN = _trainers.add("no-pad-token", "error", "The tokenizer has to pad, and has no token for it.")
ALL_LABELS_MASKED = _trainers.add(
    "all-labels-masked", "warning", "Rows have no label left. An error where that leaves nothing to learn."
)
LABELS_SHIFTED = _trainers.add(
    "labels-shifted", "warning", "A causal model's labels are shifted already, and it shifts them again."
)
PADDING_IN_LOSS = _trainers.add("padding-in-loss", "warning", "Padding counts in the loss.")
EOS_MASKED = _trainers.add(
    "eos-masked", "warning", "End tokens are masked as padding, so the model does not learn to stop."
)
MOSTLY_PADDING = _trainers.add("mostly-padding", "info", "A large share of the tokens is padding.")
LOSS_NOT_FINITE = _trainers.add("loss-not-finite", "error", "A batch's loss is NaN or infinite.")
DATASET_ERROR = _trainers.add("dataset-error", "error", "The dataset raised.")
COLLATOR_ERROR = _trainers.add("collator-error", "error", "The collator raised.")
MODEL_ERROR = _trainers.add("model-error", "error", "The model raised.")
ONE_SHOT_DATA = _trainers.add("one-shot-data", "warning", "The set draws on a running generator, and was not read.")

_profiles = _Topic("Profiles")
OTHER_LOADERS = _profiles.add(
    "other-loaders", "info", "The target [has more loaders](frameworks.md) than the one that was measured or tuned."
)
REGRESSION = _profiles.add(
    "regression", "error", "In a [comparison](saving.md#compare-two-results), a figure is worse beyond the noise."
)
MEMORY_GROWTH = _profiles.add("memory-growth", "warning", "Memory rises with every batch.")
OPEN_FILES_GROWTH = _profiles.add(
    "open-files-growth",
    "warning",
    "A process holds ever more descriptors, and [runs out](loader-memory.md#what-runs-out).",
)
THREAD_GROWTH = _profiles.add("thread-growth", "warning", "Threads are started, and never end.")
PROCESS_GROWTH = _profiles.add("process-growth", "warning", "Processes are started, and never end or are waited for.")
MEMORY_MAP_GROWTH = _profiles.add("memory-map-growth", "warning", "A process holds ever more memory maps.")
SHARED_MEMORY_GROWTH = _profiles.add("shared-memory-growth", "warning", "`/dev/shm` fills with every batch.")
TEMP_FILES_GROWTH = _profiles.add("temp-files-growth", "warning", "The temporary folder fills with every batch.")
COPY_ON_READ = _profiles.add("copy-on-read", "warning", "Forked workers copy a large list of Python objects.")
INDICES_MAPPING = _profiles.add(
    "indices-mapping",
    "warning",
    "A shuffled or filtered `datasets` table is [read through a mapping](loaders.md#why-it-is-slow).",
)
NO_TENSOR_FORMAT = _profiles.add(
    "no-tensor-format", "warning", "A `datasets` table [gives lists in place of tensors](loaders.md#why-it-is-slow)."
)
SLOW_COLUMN = _profiles.add(
    "slow-column",
    "warning",
    "A column of a `datasets` table is [nested lists, or read for nothing](loaders.md#by-column).",
)
THREAD_CONTENTION = _profiles.add(
    "thread-contention", "warning", "The workers' [thread pools fight for the cores](loaders.md#why-it-is-slow)."
)
WORKERS_RESTART = _profiles.add(
    "workers-restart", "warning", "Workers [start again at each epoch](loaders.md#why-it-is-slow)."
)
PROCESS_PER_SAMPLE = _profiles.add(
    "process-per-sample", "warning", "Samples [start other programs](loaders.md#why-it-is-slow), such as ffmpeg."
)
DECODE_WASTE = _profiles.add(
    "decode-waste",
    "warning",
    "Far more pixels or sound are [decoded than used](loaders.md#decoding-more-than-is-used).",
)
WRITER_BATCH = _profiles.add(
    "writer-batch", "warning", "The Arrow writer's batch fills memory. Tuners of builds raise it too."
)
MEMORY_LIMIT = _profiles.add("memory-limit", "error", "The block was ended at `limit`.")
BLOCK_ERROR = _profiles.add("block-error", "error", "The block raised.")
RECORD_INCOMPLETE = _profiles.add(
    "record-incomplete",
    "warning",
    "Part of a block was not recorded, as the temporary folder was full. Or a script's record ends before its job.",
)
DATA_BOUND = _profiles.add("data-bound", "warning", "Training waits for data.")
SLOW_RANK = _profiles.add("slow-rank", "warning", "One rank of a [script](scripts.md) waits longer than another.")
SCRIPT_FAILED = _profiles.add("script-failed", "error", "A script was killed, or exited with another status than 0.")
LOADER_ERROR = _profiles.add("loader-error", "error", "The loader raised.")
STEP_ERROR = _profiles.add("step-error", "error", "The step raised, or its loss is not finite.")
NO_BATCHES = _profiles.add("no-batches", "error", "The loader yielded nothing.")
SHARED_NOT_COUNTED = _profiles.add("shared-not-counted", "info", "This system does not show prefetched batches.")
INTERRUPTED = _profiles.add(
    "interrupted", "info", "The result holds what was measured before an interrupt. Tuners raise it too."
)

_h5py = _Topic("h5py")
READ_AMPLIFICATION = _h5py.add(
    "read-amplification", "warning", "Reads fetch or unpack three times their bytes or more."
)
SLICES_WOULD_DO = _h5py.add("slices-would-do", "warning", "Masks or index lists select consecutive rows.")
TINY_READS = _h5py.add("tiny-reads", "warning", "There are many reads of under 8 rows and 32 KiB.")
CHUNK_GRAIN = _h5py.add("chunk-grain", "warning", "The shape of the chunks does not fit the reads.")
CHUNK_CACHE_SMALL = _h5py.add("chunk-cache-small", "warning", "Chunks are fetched again, as the cache is too small.")
CHUNK_CACHE_LOST = _h5py.add("chunk-cache-lost", "warning", "Chunks are fetched again, as the array is reopened.")
DECOMPRESSION = _h5py.add("decompression", "warning", "Over half of the time goes on unpacking.")
OPEN_PER_SAMPLE = _h5py.add("open-per-sample", "warning", "A fifth of the block or more goes on opening files.")
SLOW_LOOKUPS = _h5py.add(
    "slow-lookups", "warning", "A fifth of the block or more goes on finding objects, or on reading attributes."
)
LARGE_GROUP = _h5py.add("large-group", "warning", "Look-ups are slow, as one group has thousands of names.")
NO_READS = _h5py.add("no-reads", "info", "The block read nothing through h5py.")
STOPPED = _h5py.add("stopped", "info", "`seconds` ended the block.")
LAYOUT_PAYS = _h5py.add("layout-pays", "info", "Another layout is faster, and `relayout` writes it.")
LAYOUTS_NOT_TRIED = _h5py.add("layouts-not-tried", "info", "The file could not be copied into other layouts.")
BLOCK_SHUFFLE_FASTER = _h5py.add("block-shuffle-faster", "info", "A block shuffle would beat the full one.")
MEASURED_WARM = _h5py.add("measured-warm", "warning", "The file could not be dropped from the page cache.")
ROWS_REQUIRED = _h5py.add(
    "rows-required", "info", "The exported reader needs `rows=`, as the profile does not show which are held out."
)
PATH_REQUIRED = _h5py.add(
    "path-required", "info", "It needs `path=`, as the profile does not show which files make up an epoch."
)
NOT_IN_BATCHES = _h5py.add(
    "not-in-batches",
    "warning",
    "The exported reader leaves out other splits, attributes, or an array that has other rows or none.",
)
OTHER_LOOPS = _h5py.add("other-loops", "info", "The profile has several loops, and the longest was tuned.")

_builds = _Topic("Builds and maps")
JOB_ERROR = _builds.add("job-error", "error", "The job raises.")
NO_ROWS = _builds.add("no-rows", "error", "The job gives no row.")
FEATURE_MISMATCH = _builds.add(
    "feature-mismatch", "error", "A row does not fit the features. A warning where `datasets` stores it all the same."
)
CHANNELS_LAST = _builds.add("channels-last", "error", "An audio array has its channels last.")
MISSING_TORCHCODEC = _builds.add(
    "missing-torchcodec", "error", "An `Audio` column needs torchcodec, which does not load."
)
COLUMN_OVERFLOW = _builds.add("column-overflow", "warning", "One column of a batch passes Arrow's 2 GiB.")
TYPES_INFERRED = _builds.add(
    "types-inferred", "warning", "Without `features`, a small batch would fix a narrower type."
)
KEPT_IN_MEMORY = _builds.add("kept-in-memory", "warning", "A map keeps its whole result in memory.")
UNSTABLE_FINGERPRINT = _builds.add(
    "unstable-fingerprint",
    "warning",
    "A map [misses its cache](maps.md#a-map-that-runs-again). Info where the dataset has no cache file.",
)
BATCH_SIZE_KEPT = _builds.add("batch-size-kept", "info", "`batch_size` fills memory, and was left alone.")
UNEVEN_ROWS = _builds.add("uneven-rows", "info", "The forecast is less sure, as rows vary in size.")
ROUGH_FORECAST = _builds.add("rough-forecast", "info", "The forecast is less sure, as the short builds were small.")
AUDIO_STORAGE = _builds.add("audio-storage", "info", "What each way to store the audio costs.")

_tuners = _Topic("Tuners")
OVER_BUDGET = _tuners.add("over-budget", "error", "Not even the smallest settings fit.")
NO_TRIAL_FINISHED = _tuners.add("no-trial-finished", "error", "Every trial failed or timed out.")
BASELINE_FAILED = _tuners.add("baseline-failed", "warning", "The current settings failed, and others work.")
UNCONFIRMED = _tuners.add("unconfirmed", "warning", "No fresh run has confirmed the leader.")
OTHER_DATA = _tuners.add(
    "other-data", "warning", "Settings were dropped, as they do not give [your data](same-data.md)."
)
NOT_COMPARED = _tuners.add(
    "not-compared", "warning", "Settings were dropped, as their data could not be compared with yours."
)
WORKERS_KEPT = _tuners.add("workers-kept", "info", "The workers of an iterable dataset were left alone.")
NOT_KEPT = _tuners.add(
    "not-kept",
    "info",
    "A slow part of each sample is not [kept](cheaper.md), as it may not be the same in every epoch.",
)
COPY_TOO_LARGE = _tuners.add("copy-too-large", "info", "A copy of the songs is faster, and breaks `disk_budget`.")
SHARD_SIZE = _tuners.add("shard-size", "info", "The advised size of a shard.")
KEYS_NOT_EXPORTED = _tuners.add(
    "keys-not-exported", "info", "The trials had storage options that the export does not hold, and requires."
)
OUT_OF_TIME = _tuners.add("out-of-time", "info", "`seconds` ended the search early.")
