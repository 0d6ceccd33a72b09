# shellcheck shell=sh
# A container's first process. Its arguments are the job's command, and trainyard puts the variables before it.
# It gives the job what a supervisor does outside: the stop signal for its whole group, and time for what it leaves.
# shellcheck disable=SC2154
exec 2>&1

# Other shells cannot keep INT and QUIT from being ignored in the background.
case $stop_signal:${BASH_VERSION:-} in INT: | QUIT:)
    echo "$stage" >"$stage_file"
    exec "$@"
    ;;
esac

stopped=
# shellcheck disable=SC2064
trap "trap '' $stop_signal; stopped=1; kill -s $stop_signal 0" "$stop_signal" 2>/dev/null
(trap - INT QUIT && echo "$stage" >"$stage_file" && exec "$@") &
main=$!
while wait "$main" 2>/dev/null; code=$?; kill -0 "$main" 2>/dev/null; do :; done
# The last wait may have been cut short by the signal, just as the job ended.
if [ -n "$stopped" ]; then
    wait "$main" 2>/dev/null
    again=$?
    [ $again = 127 ] || code=$again
else
    kill -TERM -1 2>/dev/null
fi

tenths=$((grace * 10))
while [ $tenths -gt 0 ] && kill -0 -1 2>/dev/null; do
    sleep 0.1
    tenths=$((tenths - 1))
done
exit "$code"
