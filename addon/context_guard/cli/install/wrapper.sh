#!/bin/sh
# Written by `ctxguard install`. It starts the real program behind a guard, or else alone.
ctxguard_name=@NAME@ ctxguard_python=@PYTHON@ ctxguard_confdir=@CONFDIR@ ctxguard_found_in=@FOUND_IN@
ctxguard_real= ctxguard_again= ctxguard_path= ctxguard_whole_path=$PATH

# VS Code names its own copy of the program as the first argument.
case ${1-} in
/*/"$ctxguard_name") [ -f "$1" ] && [ -x "$1" ] && ctxguard_real=$1 && shift ;;
esac
! [ "$ctxguard_real" -ef "$0" ] || ctxguard_real=

# A program that has been started already may be a script that calls this one.
ctxguard_consider() {
    [ -f "$1" ] && [ -x "$1" ] && ! [ "$1" -ef "$0" ] || return
    case :${AGENTS_STARTED_BY_CTXGUARD-}: in
    *:"$1":*) ctxguard_again=${ctxguard_again:-$1} ;;
    *) ctxguard_real=${ctxguard_real:-$1} ;;
    esac
}

# An unguarded program gets a PATH without the wrappers. A guarded one gets all of it back.
ctxguard_rest=$PATH:
while [ -n "$ctxguard_rest" ]; do
    ctxguard_folder=${ctxguard_rest%%:*} ctxguard_rest=${ctxguard_rest#*:}
    [ -e "$ctxguard_folder/.ctxguard" ] && continue
    ctxguard_path=$ctxguard_path:$ctxguard_folder
    ctxguard_consider "${ctxguard_folder:-.}/$ctxguard_name"
done
PATH=${ctxguard_path#:}
# An editor may have a shorter PATH than the shell in which this was installed.
[ -z "$ctxguard_found_in" ] || ctxguard_consider "$ctxguard_found_in/$ctxguard_name"

ctxguard_real=${ctxguard_real:-$ctxguard_again}
if [ -z "$ctxguard_real" ]; then
    echo "$ctxguard_name: command not found" >&2
    exit 127
fi
export AGENTS_STARTED_BY_CTXGUARD="${AGENTS_STARTED_BY_CTXGUARD-}:$ctxguard_real"

if "$ctxguard_python" -S -P -c '' </dev/null >/dev/null 2>&1; then
    exec "$ctxguard_python" -P -c '
import os, signal, sys
try:
    from context_guard.cli.run.entry import wrapped
except Exception as error:
    print(f"ctxguard: warning: running unguarded: {error}", file=sys.stderr)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp("env", ["env", *sys.argv[3:]])
sys.exit(wrapped(sys.argv.pop(1)))' "$ctxguard_whole_path" "$ctxguard_confdir" "$ctxguard_real" "$@"
fi
echo "ctxguard: warning: running unguarded: ctxguard is gone. To end this warning, delete ${0%/*}" >&2
exec "$ctxguard_real" "$@"
