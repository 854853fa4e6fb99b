# bash reads this before each script under a followed command. Many set PYTHONPATH to a value of their own, so before
# each of their lines it gets back the folder that has dsexplore's sitecustomize. The braces keep this out of `set -x`.
if { [ -r "${DSEXPLORE_BASH_ENV-}" ]; } 2>/dev/null; then
    . "$DSEXPLORE_BASH_ENV"
fi
{
    _dsexplore_boot=${BASH_SOURCE[0]%/*}
    trap '{
        case ":${PYTHONPATH-}:" in
            *":$_dsexplore_boot:"*) ;;
            *) export PYTHONPATH="$_dsexplore_boot${PYTHONPATH:+:$PYTHONPATH}" ;;
        esac
    } 2>/dev/null' DEBUG
} 2>/dev/null
