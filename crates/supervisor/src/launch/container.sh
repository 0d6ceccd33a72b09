# shellcheck shell=sh
# A container's first process. Its arguments are the job's command, and trainyard puts the variables before it.
# It gives the job what a supervisor does outside: the stop signal for its whole group, and time for what it leaves.
# Its own variables have a prefix, since the job's are in the same shell.
# shellcheck disable=SC2154
exec 2>&1

# Other shells cannot keep INT and QUIT from being ignored in the background.
case $_ty_stop_signal:${BASH_VERSION:-} in INT: | QUIT:)
    echo "$_ty_stage" >"$_ty_stage_file"
    exec "$@"
    ;;
esac

_ty_stopped=
# shellcheck disable=SC2064
trap "trap '' $_ty_stop_signal; _ty_stopped=1; kill -s $_ty_stop_signal 0" "$_ty_stop_signal" 2>/dev/null
(trap - INT QUIT && echo "$_ty_stage" >"$_ty_stage_file" && exec "$@") &
_ty_main=$!
while wait "$_ty_main" 2>/dev/null; _ty_code=$?; kill -0 "$_ty_main" 2>/dev/null; do :; done
# The last wait may have been cut short by the signal, just as the job ended.
if [ -n "$_ty_stopped" ]; then
    wait "$_ty_main" 2>/dev/null
    _ty_again=$?
    [ $_ty_again = 127 ] || _ty_code=$_ty_again
else
    kill -TERM -1 2>/dev/null
fi

_ty_tenths=$((_ty_grace * 10))
while [ $_ty_tenths -gt 0 ] && kill -0 -1 2>/dev/null; do
    sleep 0.1
    _ty_tenths=$((_ty_tenths - 1))
done
exit "$_ty_code"
