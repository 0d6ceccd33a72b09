# shellcheck shell=sh
# The end of a container's first process. trainyard puts the job's variables before this, and its command into "$@".
# Everything else in the container dies with this process, so it gives what the command leaves behind the same grace
# period as on the host. Its own variables have a prefix, since the job's are in the same shell.
# shellcheck disable=SC2154

# The shell would print a remark about a command that dies of a signal.
exec 2>/dev/null

# TERM says that the supervisor is stopping the job, and signals its processes from outside.
_ty_stopped=
trap _ty_stopped=1 TERM
# The command runs in the foreground, since a shell makes its background jobs ignore INT and QUIT.
(exec 2>&1 && echo "$_ty_stage" >"$_ty_stage_file" && exec "$@")
_ty_code=$?
[ -n "$_ty_stopped" ] || kill -TERM -1

_ty_tenths=$((_ty_grace * 10))
while [ $_ty_tenths -gt 0 ] && kill -0 -1; do
    sleep 0.1
    _ty_tenths=$((_ty_tenths - 1))
done
exit "$_ty_code"
