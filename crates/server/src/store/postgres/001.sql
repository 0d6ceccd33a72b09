-- The tables of the SQLite schema, which explains them.
CREATE TABLE meta (
    version BIGINT NOT NULL,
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

CREATE TABLE submissions (
    id BIGINT PRIMARY KEY,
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

CREATE TABLE jobs (
    id BIGINT PRIMARY KEY,
    submission BIGINT NOT NULL,
    owner TEXT NOT NULL,
    folded BIGINT NOT NULL,
    state TEXT NOT NULL,
    finished_at BIGINT NOT NULL,
    terms TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state, folded, finished_at, id);
CREATE INDEX jobs_by_owner ON jobs (owner, state, folded, finished_at, id);

CREATE TABLE sweeps (
    id BIGINT PRIMARY KEY REFERENCES submissions,
    owner TEXT NOT NULL,
    finished_at BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX sweeps_by_end ON sweeps (finished_at, id);

CREATE TABLE tags (
    digest TEXT NOT NULL,
    first_job BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    PRIMARY KEY (digest, first_job)
);

CREATE TABLE ended_attempts (
    id TEXT PRIMARY KEY,
    job BIGINT NOT NULL,
    node TEXT NOT NULL
);
CREATE INDEX ended_attempts_by_job ON ended_attempts (job);

CREATE TABLE needs (
    submission BIGINT NOT NULL,
    first_job BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    is_input BIGINT NOT NULL,
    PRIMARY KEY (submission, first_job, last_job, is_input)
);

CREATE TABLE trees (
    submission BIGINT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (submission, digest)
);

CREATE TABLE data_sets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    place BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (owner, name, digest)
);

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

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    record TEXT NOT NULL
);

CREATE TABLE usage (
    owner TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE events (
    id BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE channels (
    digest TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE tracking (
    job BIGINT PRIMARY KEY,
    url TEXT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX tracking_by_url ON tracking (is_open, url, job);
