#!/bin/sh
# Usage: run_tests.sh PYTEST [FLAGS]. Most tests wait a lot, so they run side by side. The rest then run alone.
# With MARKED set, only the tests with that mark run.
only=${MARKED:+$MARKED and }
NO_TESTS=5 # pytest's status where the flags pick none
"$@" -m "${only}not alone" --numprocesses "${TEST_PROCESSES:-3}" --dist loadfile --no-loadscope-reorder
together=$?
"$@" -m "${only}alone"
alone=$?
case "$together $alone" in
"0 0" | "0 $NO_TESTS" | "$NO_TESTS 0") exit 0 ;;
*) exit 1 ;;
esac
