"""Each printed fix is run as it is printed, and its finding goes. Every code says here what is known of its fix."""

import re
import textwrap

import pytest

from dsexplore.base.codes import TABLE
from tests.advice.cases import CASES
from tests.support import ROOT, codes, finding, slow

# Their printed code is run beside the data that it needs.
RUN_ELSEWHERE = {
    "left-out": "data/test_splits.py::test_what_is_left_out_is_named_and_opens_as_the_user_is_told",
    "unequal-ranks": "loader/test_ranks.py::test_the_edit_evens_the_ranks_of_a_datasets_stream",
    "decode-waste": "loader/test_steps.py::test_a_jpeg_that_is_shrunk_gets_a_draft",
    "other-loaders": "loader/test_frameworks.py::test_the_first_is_taken_and_the_note_leads_to_the_next",
    "loader-error": "trainer/test_advice.py::test_arguments_that_the_loader_refuses",
    "sequence-too-long": "trainer/test_advice.py::test_a_transcript_that_is_too_long_goes_with_its_sound",
    "chunk-cache-small": "hdf5/test_profile_h5.py::test_the_cache_that_is_advised_cures_it",
    "kept-in-memory": "advice/test_fixes.py::test_the_advised_cache_file_is_written",
}
# Their fix names a setting, a command or code with blanks, and no test takes that from the fix and runs it.
NOT_RUN = """
    unsupported unknown-format access-denied members-not-adjacent macos-members
    shared-memory-low shared-handle too-few-shards duplicate-samples same-order weak-shuffle loader-hang
    no-max-steps labels-shifted mostly-padding dataset-error one-shot-data
    memory-growth copy-on-read indices-mapping thread-contention workers-restart writer-batch memory-limit
    process-per-sample
    chunk-cache-lost layout-pays block-shuffle-faster rows-required path-required
    missing-torchcodec types-inferred batch-size-kept uneven-rows rough-forecast
    over-budget no-trial-finished workers-kept not-kept shard-size keys-not-exported out-of-time not-checked
"""
# Their usual fix is nothing to run: to copy, mend or look at something, or to use an export, which has its own tests.
ONLY_WORDS = """
    truncated zeroed-tail empty-file lfs-pointer html-page corrupt missing-shard broken-link broken-source
    unreadable changed still-written ambiguous-split libraries-differ over-limit trailing-data metadata-unused
    not-in-metadata no-audio missing-plugin schema-mismatch row-count-mismatch bad-metadata incomplete-folder
    incomplete-download env-set-too-late bad-manifest size-mismatch checksum-mismatch not-in-manifest undecodable
    missing-file not-fetched non-finite empty-value odd-sample type-change mixed-types split-overlap missing-bucket
    unreachable stalled pipe-failed missing-members hidden-samples unread-compression dotted-key repeated-keys
    uneven-shards raw-audio collate-error spawn-unsafe loss-not-finite block-error record-incomplete data-bound
    step-error shared-not-counted interrupted read-amplification slices-would-do tiny-reads chunk-grain
    decompression no-reads stopped layouts-not-tried measured-warm other-loops job-error no-rows feature-mismatch
    slow-rank script-failed
    channels-last column-overflow audio-storage baseline-failed unconfirmed other-data not-compared
"""


@slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_a_printed_fix_ends_its_finding(notebook, case):
    notebook.run(case.setup)
    before = notebook.run(case.ask)
    fix = finding(before, case.code).fix
    notebook.run(case.cell.format(textwrap.dedent(re.search(case.printed, fix)[1])))
    assert set(codes(notebook.run(case.ask))) <= set(codes(before)) - {case.code}, fix


def test_every_code_says_what_is_known_of_its_fix():
    listed = [*{case.code for case in CASES}, *RUN_ELSEWHERE, *NOT_RUN.split(), *ONLY_WORDS.split()]
    assert sorted(listed) == sorted(TABLE), "Add a case to tests/advice/cases.py, or the code to a list of this file."
    for test in RUN_ELSEWHERE.values():
        file, name = test.split("::")
        assert f"def {name}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")


@slow
def test_the_advised_cache_file_is_written(notebook):
    from dsexplore.builds.tuning.map_search import KEPT_IN_MEMORY_FIX

    argument = re.search("`(cache_file_name=.*?)`", KEPT_IN_MEMORY_FIX)[1]
    notebook.run("import datasets; clips = datasets.Dataset.from_dict({'n': [1, 2]})")
    assert notebook.run(f"clips.map(lambda row: {{'m': 1}}, {argument})").cache_files


@slow
def test_a_cut_cache_that_was_built_here_is_whole_once_it_is_rebuilt_as_advised(notebook):
    import dsexplore as dx

    build = "datasets.Dataset.from_generator(numbers, cache_dir='cache')"
    notebook.run("import datasets, os, shutil\ndef numbers():\n    yield from ({'n': n} for n in range(500))")
    notebook.run(f"os.truncate({build}.cache_files[0]['filename'], 2000)")
    with pytest.raises(dx.DamagedFileError) as caught:
        len(dx.open("cache"))
    assert caught.value.fix == dx.check("cache").findings[0].fix
    folder = re.search("delete the folder (.*), and repeat", str(caught.value))[1]
    notebook.run(f"shutil.rmtree({folder!r}); {build}")
    assert len(dx.open("cache")) == 500
