"""The limits of docs/limits.md multiplied with each other, and the answers that have to stay bounded. For growth.py."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

CURL = "curl -fsS --unix-socket $SOCKET"
SUBMIT = "$TY submit --live-code"
# Each is a line for bash. $JOBS is the range of all jobs.
ANSWERS = {
    "ls": "$TY ls",
    "ls --json": "$TY ls --json",
    "ls --all": "$TY ls --all",
    "ls --all --json": "$TY ls --all --json",
    "compare": "$TY compare $JOBS",
    "compare --csv": "$TY compare $JOBS --csv",
    "compare --json": "$TY compare $JOBS --json",
    "wait": "$TY wait $JOBS || [ $? != 125 ]",
    "wait --json": "$TY wait $JOBS --json || [ $? != 125 ]",
    "show, manifest, metrics": "$TY show 1; $TY manifest 1; $TY metrics 1 --csv",
    "status": f"$TY daemon status; $TY gpus; $TY nodes; {CURL} localhost/metrics",
    "the lists of top": f"{CURL} -H 'Prefer: return=minimal' 'localhost/v1/jobs?recent=true&limit=330'",
    "16 pages at once": f"seq 16 | xargs -P16 -I@ {CURL} 'localhost/v1/jobs?limit=1000'",
    "events": f"grep -m1 queue_empty <({CURL} -N 'localhost/v1/events?after=0')",
    "web pages": f'{CURL} localhost/ localhost/jobs/1 localhost/jobs/1/files "localhost/compare?jobs=$JOBS"',
}
BRIEF = ["ls", "ls --all", "the lists of top", "wait", "compare", "web pages"]


@dataclass
class Mix:
    size: int
    # How many jobs it has at a size.
    jobs: Callable[[int], int]
    # Lines for bash, by what they do. They are measured too.
    steps: Callable[[int], dict[str, str]]
    answers: list[str]


def names(count: int) -> str:
    return f"$(seq -f data/%06g.jpg {count})"


def held(jobs: int, count: int, more: str = "") -> dict[str, str]:
    return {
        "submit": f"{SUBMIT} --hold --array 1-{jobs} -- true {names(count)}{more}",
        "cancel": "$TY cancel $JOBS",
    }


# 700 KB of secrets among the variables, which differ from submit to submit.
SECRETS = "for i in 1 2 3 4 5 6 7; do export KEY${i}_TOKEN=$(head -c 75000 /dev/urandom | base64 -w0); done"
TAGS = '$(seq -f "--tag=t%g=$(printf %0990d $n)" 64)'
PARAMS = "$(seq -f \"--set=p%g=$(printf %0500d $n)\" 256) -- true $(seq -f '{{p%g}}' 256)"
# 200 metrics with names of 200 bytes, and 300 expected files with such names.
RESULTS = (
    "--expect 'f*' --shell 'cd {{output_dir}}; long=$(printf %0190d 0); seq -f f$long%g 300 | xargs truncate -s1; "
    'seq -f "{\\"step\\": 1, \\"m$long%g\\": {{index}}}" 200 >>$TRAINYARD_METRICS_FILE; $THEN\''
)
COMMENT = "--comment=" + "x" * 4000
NOTIFY = """printf '[[notify]]\\ncommand = "cat >/dev/null"\\non = ["started", "cancelled"]\\n' """

MIXES = {
    "a sweep with 10,000 arguments, by its jobs": Mix(
        100,
        lambda n: n,
        lambda n: held(n, 10_000),
        [*BRIEF, "ls --all --json", "16 pages at once", "status", "events"],
    ),
    "a sweep of 20, by its arguments": Mix(
        5000,
        lambda _: 20,
        lambda n: held(20, n),
        [*BRIEF, "ls --json", "wait --json", "show, manifest, metrics"],
    ),
    "a sweep whose 10,000 arguments differ from another job's": Mix(
        30,
        lambda n: n + 1,
        lambda n: held(n, 10_000, f"; {SUBMIT} --hold -- false"),
        ["compare", "compare --csv", "compare --json", "web pages"],
    ),
    "submits with 64 tags, 256 parameters and large variables": Mix(
        10,
        lambda n: n,
        lambda n: {
            "submit": f"for n in $(seq {n}); do ({SECRETS}; {SUBMIT} --hold {TAGS} {PARAMS}); done",
            "cancel": "$TY cancel $JOBS",
        },
        ["ls", "ls --all --json", "compare --csv"],
    ),
    "running jobs with 10,000 arguments and large variables": Mix(
        6,
        lambda n: n,
        lambda n: {
            "start": f"{NOTIFY} >>$TRAINYARD_HOME/config.toml; $TY daemon start --max-parallel {n}; "
            f"({SECRETS}; {SUBMIT} --array 1-{n} -- sh -c 'touch started.{{{{index}}}}; exec sleep 600' "
            f"{names(10_000)}); until [ $(ls | grep -c started) = {n} ]; do sleep 0.05; done",
            "cancel": "$TY cancel $JOBS; $TY wait $JOBS || [ $? != 125 ]",
        },
        ["ls", "status"],
    ),
    "jobs with 200 metrics and 300 files": Mix(
        20,
        lambda n: n,
        lambda n: {"run": f"THEN=true {SUBMIT} --array 1-{n} {RESULTS}; $TY wait $JOBS"},
        [*BRIEF, "ls --all --json", "compare --json", "show, manifest, metrics"],
    ),
    "attempts of such jobs": Mix(
        2,
        lambda _: 2,
        lambda n: {
            "run": f"THEN='sleep 9' {SUBMIT} --array 1-2 --time-limit 1s --requeue {n - 1} {RESULTS}; "
            "$TY wait $JOBS || [ $? != 125 ]"
        },
        ["ls", "ls --json", "compare", "web pages", "show, manifest, metrics"],
    ),
    "a sweep whose jobs each keep 8 KB of edits": Mix(
        1000,
        lambda n: n,
        lambda n: {
            "submit": f"{SUBMIT} --hold --array 1-{n} -- true",
            "edit": f"""{CURL} localhost/v1/jobs/edit -d '{{"jobs": ["1-{n}"], "sbatch": ["{COMMENT}"]}}'""",
            "cancel": "$TY cancel $JOBS",
        },
        ["ls", "events"],
    ),
}
