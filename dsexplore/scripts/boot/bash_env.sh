# bash reads this before each script under a followed command. Many set PYTHONPATH to a value of their own, so before
# each of their commands it gets back the folder that has dsexplore's sitecustomize. The braces keep this out of `set -x`.
if { [ -r "${DSEXPLORE_BASH_ENV-}" ]; } 2>/dev/null; then
    . "$DSEXPLORE_BASH_ENV"
fi
{
    _dsexplore_boot=${BASH_SOURCE[0]%/*}
    _dsexplore_stand_in=

    # `export` would make a value last that was meant for one command, so it is only for a variable that is not set.
    _dsexplore_lead() {
        [[ ${PYTHONPATH+set} ]] || export PYTHONPATH=
        case "${PYTHONPATH-}:" in
            "$_dsexplore_boot:"*) ;;
            *) PYTHONPATH="$_dsexplore_boot${PYTHONPATH:+:$PYTHONPATH}" ;;
        esac
    }

    # A script that builds on the variable has to see its own value, as in ${PYTHONPATH:-src}.
    _dsexplore_leave() {
        local own=${PYTHONPATH#"$_dsexplore_boot"}
        PYTHONPATH=${own#:}
    }

    # Prints the program of `A=1 PYTHONPATH=src python train.py`, and nothing where there are only assignments. It fails
    # for any other command. Call it in a subshell, so that the script's BASH_REMATCH stays.
    _dsexplore_program() {
        local value='([^[:space:]"'\''`(\\]|\\.|"[^"]*"|'\''[^'\'']*'\''|`[^`]*`|\(([^()]|\([^()]*\))*\))*'
        local assignment="^([[:alpha:]_][[:alnum:]_]*)=$value( |\$)"
        local plain='^([[:alnum:]_./+~"-]|\$[[:alpha:]_]|\$\{[[:alnum:]_]+(:-[[:alnum:]_./-]*)?\})+$'
        local rest=$1 sets_path=
        while [[ $rest =~ $assignment ]]; do
            [[ ${BASH_REMATCH[1]} == PYTHONPATH ]] && sets_path=yes
            rest=${rest:${#BASH_REMATCH[0]}}
        done
        [[ $sets_path ]] || return
        [[ $rest ]] || return 0
        [[ ${rest%% *} =~ $plain ]] || return  # which has nothing that would run as it is expanded
        eval "set -- ${rest%% *}" || return
        [[ $(type -t -- "$1") == file && $1 =~ ^[[:alnum:]_./+-]+$ && ! -o posix ]] && printf %s "$1"
    }

    # Nothing can come between such an assignment and its program. So a function takes the program's name for this one
    # command. In a pipe or in the background it has a process of its own, and becomes the program, as $! has to be that.
    # So it does as the last command of `bash -c`, whose signals are then the program's.
    _dsexplore_stand_in_for() {
        local level=$BASH_SUBSHELL line=${BASH_EXECUTION_STRING-}
        [[ $line != *"$2" || $line == *"$2"*"$2" || $(trap -p EXIT ERR) ]] || level=-1
        eval "function $1 {
            { _dsexplore_lead || :; } 2>/dev/null
            if { ((BASH_SUBSHELL > $level)); } 2>/dev/null; then exec $1 \"\$@\"; fi
            command $1 \"\$@\" || { return; } 2>/dev/null
        }" && _dsexplore_stand_in=$1
    }

    _dsexplore_before() {
        local _dsexplore_name
        [[ -z $_dsexplore_stand_in ]] || unset -f "$_dsexplore_stand_in"
        _dsexplore_stand_in=
        _dsexplore_lead
        case $1 in
            readonly\ *PYTHONPATH* | declare\ -*r*\ PYTHONPATH*) _dsexplore_lead() { :; } ;;  # which would now fail
            trap\ *RETURN* | trap\ *DEBUG*) set +T ;;  # or the script's own trap would reach further than it did
            export\ PYTHONPATH=*) [[ ! -o functrace ]] || _dsexplore_leave ;;
            *PYTHONPATH=*)
                _dsexplore_name=$(trap - DEBUG ERR; _dsexplore_program "$1") || return
                [[ -z $_dsexplore_name ]] || _dsexplore_stand_in_for "$_dsexplore_name" "$1" || return
                [[ ! -o functrace ]] || _dsexplore_leave
                ;;
        esac
    }

    set -T  # so that functions and subshells have the trap too. Its last argument keeps $_ as it was
    trap '{ _dsexplore_before "$BASH_COMMAND" "$_" || : "$_"; } 2>/dev/null' DEBUG
} 2>/dev/null
