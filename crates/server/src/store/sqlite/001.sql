-- A column refers to another table only where it has an index: without one, each delete would read its whole table.

CREATE TABLE meta (
    version BIGINT NOT NULL,
    -- Raised by each server that opens the database, and checked by each of its transactions.
    epoch BIGINT NOT NULL,
    commits BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    job_count BIGINT NOT NULL
);
INSERT INTO meta VALUES (0, 0, 0, 0, 0);

CREATE TABLE environments (
    digest TEXT PRIMARY KEY,
    origin TEXT NOT NULL
);

-- A submission has the id of its first job.
CREATE TABLE submissions (
    id INTEGER PRIMARY KEY,
    last_job BIGINT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    spec TEXT NOT NULL,
    environment TEXT,
    idempotency_key TEXT,
    request_digest TEXT,
    -- The databases differ in what `lower` does beyond ASCII.
    lower_name TEXT NOT NULL
);
CREATE INDEX submissions_by_name ON submissions (name, id);
CREATE INDEX submissions_by_own_name ON submissions (name, owner, id);
CREATE UNIQUE INDEX submissions_by_key ON submissions (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- `record` is the job, and `terms` what the scheduler needs of its spec. The other columns are for queries.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    submission BIGINT NOT NULL,
    owner TEXT NOT NULL,
    -- 1 if its sweep is in `sweeps`, else 0.
    folded BIGINT NOT NULL,
    state TEXT NOT NULL,
    -- 0 until then: the order of NULL differs between databases.
    finished_at BIGINT NOT NULL,
    terms TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state, folded, finished_at, id);
CREATE INDEX jobs_by_owner ON jobs (owner, state, folded, finished_at, id);

-- The large sweeps, each with how many of its jobs are in each state.
CREATE TABLE sweeps (
    id INTEGER PRIMARY KEY REFERENCES submissions,
    owner TEXT NOT NULL,
    finished_at BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX sweeps_by_end ON sweeps (finished_at, id);

-- By the digest of name and value, which together may be too long for an index.
CREATE TABLE tags (
    digest TEXT NOT NULL,
    first_job BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    PRIMARY KEY (digest, first_job)
) WITHOUT ROWID;

-- The attempts that are wholly in their job's record, and which an agent may therefore let go.
CREATE TABLE ended_attempts (
    id TEXT PRIMARY KEY,
    job BIGINT NOT NULL,
    node TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX ended_attempts_by_job ON ended_attempts (job);

-- The jobs that a submission comes after. `is_input` is 1 if it takes files of them, and else 0.
CREATE TABLE needs (
    submission BIGINT NOT NULL,
    first_job BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    is_input BIGINT NOT NULL,
    PRIMARY KEY (submission, first_job, last_job, is_input)
) WITHOUT ROWID;

-- What a submission needs of its owner's stored content.
CREATE TABLE trees (
    submission BIGINT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (submission, digest)
) WITHOUT ROWID;

-- A row for each version. The one with the highest `place` is what the name alone stands for.
CREATE TABLE data_sets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    place BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, name, digest)
);

-- What pruned jobs have left on disks, until it is known to be gone.
CREATE TABLE litter (
    job BIGINT NOT NULL,
    node TEXT NOT NULL,
    parts TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (job, node, parts)
);

CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- `digest` is the SHA-256 of the secret, which is not kept.
CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    record TEXT NOT NULL
);

-- The GPU time of the attempts that have ended.
CREATE TABLE usage (
    owner TEXT PRIMARY KEY,
    record TEXT NOT NULL
) WITHOUT ROWID;

-- The events of one commit, under the id of the last.
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    record TEXT NOT NULL
);

-- How far each notification channel has come, by the digest of its settings.
CREATE TABLE channels (
    digest TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- What MLflow has of a job. `url` is empty unless the job names its own, and `is_open` 1 until it has all.
CREATE TABLE tracking (
    job INTEGER PRIMARY KEY,
    url TEXT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX tracking_by_url ON tracking (is_open, url, job);
