"""Each printed fix is run as it is printed, and its finding goes. Every code says here what is known of its fix."""

import re

import pytest

from dsexplore.base.codes import TABLE
from tests.advice.cases import CASES
from tests.support import ROOT, codes, slow

# Their printed code is run beside the data that it needs.
RUN_ELSEWHERE = {
    "members-not-adjacent": "advice/test_settings.py::test_a_tar_is_packed_again",
    "macos-members": "advice/test_settings.py::test_a_tar_is_packed_again",
    "shared-handle": "advice/test_settings.py::test_a_sorted_file_that_is_opened_early",
    "weak-shuffle": "advice/test_settings.py::test_a_sorted_file_that_is_opened_early",
    "duplicate-samples": "advice/test_settings.py::test_a_stream_that_each_worker_reads_whole",
    "same-order": "advice/test_settings.py::test_a_stream_that_each_worker_reads_whole",
    "too-few-shards": "advice/test_settings.py::test_fewer_workers_for_few_shards",
    "shared-memory-low": "advice/test_settings.py::test_a_queue_that_fits_shared_memory",
    "workers-restart": "advice/test_settings.py::test_workers_are_kept",
    "thread-contention": "advice/test_settings.py::test_thread_pools_are_limited",
    "indices-mapping": "advice/test_settings.py::test_an_indices_mapping_is_written_out",
    "copy-on-read": "advice/test_settings.py::test_a_list_of_objects_becomes_one_array",
    "chunk-cache-lost": "advice/test_settings.py::test_an_array_is_opened_once",
    "layout-pays": "advice/test_tunings.py::test_from_the_profile_of_h5py_to_another_layout",
    "rows-required": "advice/test_tunings.py::test_from_the_profile_of_h5py_to_another_layout",
    "writer-batch": "advice/test_tunings.py::test_from_the_profile_of_a_build",
    "shard-size": "advice/test_tunings.py::test_the_cells_and_the_shard_size_of_a_shard_tuning",
    "over-budget": "advice/test_tunings.py::test_more_of_what_the_fix_names",
    "out-of-time": "advice/test_tunings.py::test_more_of_what_the_fix_names",
    "rough-forecast": "advice/test_tunings.py::test_more_of_what_the_fix_names",
    "no-trial-finished": "advice/test_tunings.py::test_more_of_what_the_fix_names",
    "batch-size-kept": "advice/test_tunings.py::test_a_map_gets_the_batch_sizes_that_are_named",
    "workers-kept": "advice/test_tunings.py::test_the_workers_of_a_stream_are_tried_once_named",
    "missing-torchcodec": "advice/test_tunings.py::test_audio_is_stored_without_torchcodec",
    "block-shuffle-faster": "advice/test_tunings.py::test_a_block_shuffle_is_taken_once_named",
    "path-required": "advice/test_tunings.py::test_the_files_of_an_epoch_are_passed_as_printed",
    "process-per-sample": "advice/test_tunings.py::test_from_a_program_for_each_sample_to_a_reader_of_excerpts",
    "copy-too-large": "advice/test_tunings.py::test_a_copy_of_the_songs_is_taken_once_it_may_have_the_disk",
    "not-kept": "loader/cheaper/test_tuning.py::test_an_unknown_call_is_left_to_the_user_and_the_fix_works",
    "keys-not-exported": "streaming/test_export.py::test_storage_options_are_kept_or_required",
    "left-out": "data/test_splits.py::test_what_is_left_out_is_named_and_opens_as_the_user_is_told",
    "unequal-ranks": "loader/test_ranks.py::test_the_edit_evens_the_ranks_of_a_datasets_stream",
    "open-files-growth": "loader/test_running_out.py::test_kept_batches_use_up_descriptors_and_copies_do_not",
    "slow-column": "loader/test_columns.py::test_the_printed_edit_gives_the_same_numbers",
    "unstable-fingerprint": "builds/test_fingerprints.py::test_the_printed_method_lets_a_second_run_find_the_cache",
    "decode-waste": "loader/test_steps.py::test_a_jpeg_that_is_shrunk_gets_a_draft",
    "other-loaders": "loader/test_frameworks.py::test_the_first_is_taken_and_the_note_leads_to_the_next",
    "loader-error": "trainer/test_advice.py::test_arguments_that_the_loader_refuses",
    "sequence-too-long": "trainer/test_advice.py::test_a_transcript_that_is_too_long_goes_with_its_sound",
    "chunk-cache-small": "hdf5/test_profile_h5.py::test_the_cache_that_is_advised_cures_it",
    "large-group": "hdf5/test_block_parts.py::test_a_large_group_and_both_of_its_cures",
    "large-row-group": "integrity/test_contents.py::test_a_large_row_group_is_measured_as_it_is_held_and_its_fix_runs",
    "truncated-rows": "integrity/test_tokens.py::test_chats_go_through_the_template",
    "kept-in-memory": "advice/test_fixes.py::test_the_advised_cache_file_is_written",
}
# Their fix names a setting, a command or code with blanks, and no test takes that from the fix and runs it.
NOT_RUN = """
    access-denied loader-hang memory-growth memory-limit types-inferred uneven-rows not-checked
"""
# Their usual fix is nothing to run: to copy, mend or look at something, or to use an export, which has its own tests.
ONLY_WORDS = """
    missing-stem unequal-stems unequal-rates unequal-channels stems-do-not-sum
    duplicate-rows label-conflict class-mismatch blank-image silent-audio bad-conversation
    truncated zeroed-tail empty-file lfs-pointer html-page corrupt missing-shard broken-link broken-source
    unreadable changed still-written ambiguous-split libraries-differ over-limit trailing-data metadata-unused
    not-in-metadata no-audio missing-plugin schema-mismatch row-count-mismatch bad-metadata incomplete-folder
    incomplete-download env-set-too-late bad-manifest size-mismatch checksum-mismatch not-in-manifest undecodable
    missing-file not-fetched non-finite empty-value odd-sample type-change mixed-types split-overlap missing-bucket
    unreachable stalled pipe-failed missing-members hidden-samples unread-compression dotted-key repeated-keys
    uneven-shards raw-audio collate-error spawn-unsafe loss-not-finite block-error record-incomplete data-bound
    step-error shared-not-counted interrupted read-amplification slices-would-do tiny-reads chunk-grain
    open-per-sample slow-lookups not-in-batches
    decompression no-reads stopped layouts-not-tried measured-warm other-loops job-error no-rows feature-mismatch
    slow-rank script-failed
    thread-growth process-growth memory-map-growth shared-memory-growth temp-files-growth
    regression
    channels-last column-overflow audio-storage baseline-failed unconfirmed other-data not-compared
"""


@slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_a_printed_fix_ends_its_finding(notebook, case):
    notebook.run(case.setup)
    before = notebook.run(case.ask)
    notebook.run(case.cell.format(notebook.printed(before, case.code, case.printed)))
    assert set(codes(notebook.run(case.ask))) <= set(codes(before)) - {case.code}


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
