SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.channels (
    digest text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.data_sets (
    owner text NOT NULL,
    name text NOT NULL,
    digest text NOT NULL,
    place bigint NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.ended_attempts (
    id text NOT NULL,
    job bigint NOT NULL,
    node text NOT NULL
);
CREATE TABLE public.environments (
    digest text NOT NULL,
    origin text NOT NULL
);
CREATE TABLE public.events (
    id bigint NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.jobs (
    id bigint NOT NULL,
    submission bigint NOT NULL,
    owner text NOT NULL,
    folded bigint NOT NULL,
    state text NOT NULL,
    finished_at bigint NOT NULL,
    terms text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.litter (
    job bigint NOT NULL,
    node text NOT NULL,
    parts text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.meta (
    version bigint NOT NULL,
    epoch bigint NOT NULL,
    commits bigint NOT NULL,
    last_job bigint NOT NULL,
    job_count bigint NOT NULL
);
CREATE TABLE public.needs (
    submission bigint NOT NULL,
    first_job bigint NOT NULL,
    last_job bigint NOT NULL,
    is_input bigint NOT NULL
);
CREATE TABLE public.nodes (
    name text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.submissions (
    id bigint NOT NULL,
    last_job bigint NOT NULL,
    name text NOT NULL,
    owner text NOT NULL,
    spec text NOT NULL,
    environment text,
    idempotency_key text,
    request_digest text,
    lower_name text NOT NULL
);
CREATE TABLE public.sweeps (
    id bigint NOT NULL,
    owner text NOT NULL,
    finished_at bigint NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.tags (
    digest text NOT NULL,
    first_job bigint NOT NULL,
    last_job bigint NOT NULL
);
CREATE TABLE public.tokens (
    name text NOT NULL,
    digest text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.tracking (
    job bigint NOT NULL,
    url text NOT NULL,
    is_open bigint NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.trees (
    submission bigint NOT NULL,
    digest text NOT NULL
);
CREATE TABLE public.usage (
    owner text NOT NULL,
    record text NOT NULL
);
INSERT INTO public.ended_attempts VALUES ('cb9f955204ab0822', 1, 'box');
INSERT INTO public.environments VALUES ('a42a5d8055b3fb52f7b5d212bbd98682', '{"env":{},"umask":18,"limits":{"core":0,"memlock":8388608,"nofile":20000,"stack":8388608},"site":{"host":"box"}}');
INSERT INTO public.events VALUES (2, '[{"first":{"id":1,"at":"2026-12-29T22:17:26.515Z","kind":"submitted","job":1,"sweep":null,"owner":"root","state":"queued","attempt":0,"exit_code":null,"cause":null},"count":1},{"first":{"id":2,"at":"2026-12-29T22:17:26.515Z","kind":"preparing","job":1,"sweep":null,"owner":"root","state":"preparing","attempt":1,"exit_code":null,"cause":null},"count":1}]');
INSERT INTO public.events VALUES (4, '[{"first":{"id":3,"at":"2026-12-29T22:17:26.564Z","kind":"started","job":1,"sweep":null,"owner":"root","state":"running","attempt":1,"exit_code":null,"cause":null},"count":1},{"first":{"id":4,"at":"2026-12-29T22:17:26.564Z","kind":"stopping","job":1,"sweep":null,"owner":"root","state":"stopping","attempt":1,"exit_code":0,"cause":null},"count":1}]');
INSERT INTO public.events VALUES (6, '[{"first":{"id":5,"at":"2026-12-29T22:17:26.579Z","kind":"succeeded","job":1,"sweep":null,"owner":"root","state":"succeeded","attempt":1,"exit_code":0,"cause":null},"count":1},{"first":{"id":6,"at":"2026-12-29T22:17:26.579Z","kind":"queue_empty","job":1,"sweep":null,"owner":"root","state":"succeeded","attempt":1,"exit_code":0,"cause":null},"count":1}]');
INSERT INTO public.events VALUES (7, '[{"first":{"id":7,"at":"2026-12-29T22:17:26.656Z","kind":"submitted","job":2,"sweep":null,"owner":"root","state":"queued","attempt":0,"exit_code":null,"cause":null},"count":1}]');
INSERT INTO public.jobs VALUES (1, 1, 'root', 0, 'succeeded', 1798582646561, '{"owner":"root","priority":0,"needs":{"amounts":{"gpus":0,"cpus":1}}}', '{"batch":{"first":1,"last":1,"is_dependent":false},"owner":"root","submitted_at":"2026-12-29T22:17:26.515Z","warnings":[{"kind":"no_gpu","summary":"this machine has no GPU, so the job runs on the CPU"}],"history":[{"at":"2026-12-29T22:17:26.515Z","user":"root","token":null,"action":"submit"}],"allowance":{"requeue":0,"retries":0},"not_before":null,"held":false,"state":{"name":"succeeded","at":"2026-12-29T22:17:26.561Z"},"attempts":[{"id":"cb9f955204ab0822","node":"box","boot_id":"fe2d3665-af05-4b03-bd33-240caf3d0b1a","placed_at":"2026-12-29T22:17:26.515Z","stage":{"granted":"2026-12-29T22:17:26.515Z"},"gpus":[],"output_dir":"/srv/other/box/outputs/1-cb9f95","start":{"at":"2026-12-29T22:17:26.551Z","port":20810,"resumed_from":null,"log_offset":0},"evicted":false,"ending":{"kind":"exited","status":{"code":0},"stop":null,"in_setup":false,"at":"2026-12-29T22:17:26.561Z","runtime":"2ms","dropped_bytes":0,"leftovers":0,"oom_killed":false,"missing_output":null,"checkpointed":null,"usage":{"cpu_s":0.004,"peak_memory":6356992,"bytes_read":0,"bytes_written":0}},"ended_at":"2026-12-29T22:17:26.561Z","account":{"reading":{"progress":{"step":1,"total_steps":1,"epoch":null,"total_epochs":null,"loss":0.5,"eta_s":null,"fraction":1.0},"warnings":[],"gpu_usage":null},"cause":null,"outputs":[]},"failure":null}]}');
INSERT INTO public.jobs VALUES (2, 2, 'root', 0, 'queued', 0, '{"owner":"root","priority":0,"needs":{"amounts":{"gpus":0,"cpus":1}}}', '{"batch":{"first":2,"last":2,"is_dependent":false},"owner":"root","submitted_at":"2026-12-29T22:17:26.656Z","warnings":[{"kind":"no_gpu","summary":"this machine has no GPU, so the job runs on the CPU"}],"history":[{"at":"2026-12-29T22:17:26.656Z","user":"root","token":null,"action":"submit"}],"allowance":{"requeue":0,"retries":0},"not_before":null,"held":true,"state":{"name":"queued"},"attempts":[]}');
INSERT INTO public.meta VALUES (1, 1798582646461, 5, 2, 2);
INSERT INTO public.nodes VALUES ('box', '{"node":{"name":"box","host":"box","filesystem":null,"version":"0.1.0","work_id":"bf6f08e51e4b1331","boot_id":"fe2d3665-af05-4b03-bd33-240caf3d0b1a","settings":{"labels":[],"gpus":null,"max_parallel":2,"foreign_vram":"1G","foreign_cooldown":"0s"},"gpus":{"known":[]},"cores":2,"memory":"25273536512B","runs_containers":true,"outputs":"/srv/other/box/outputs","trouble":null},"last_seen":"2026-12-29T22:17:26.488Z","run":null,"began":0,"mode":"open","overrides":{},"history":[]}');
INSERT INTO public.submissions VALUES (1, 1, 'echo', 'root', '{"name":"echo","command":["echo","step 1/1 loss=0.5"],"clean_env":true,"gpus":0,"priority":0,"stop_signal":"TERM","grace":"30s","retries":0,"requeue":0,"tag":{"team":"vision"}}', 'a42a5d8055b3fb52f7b5d212bbd98682', 'ad2958acca4593b737701515fd5b94de', 'a079742ef8c973a03ae33e363613776c', 'echo');
INSERT INTO public.submissions VALUES (2, 2, 'echo', 'root', '{"name":"echo","command":["echo","later"],"clean_env":true,"gpus":0,"priority":0,"hold":true,"stop_signal":"TERM","grace":"30s","retries":0,"requeue":0}', 'a42a5d8055b3fb52f7b5d212bbd98682', '276446ac51246251a80b72e48ffb4be4', 'bbc97b52c62d5fb708b5676599f647c5', 'echo');
INSERT INTO public.tags VALUES ('9e93a8d4e2bd5b8f0e07ad89f09cc8a8', 1, 1);
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.data_sets
    ADD CONSTRAINT data_sets_pkey PRIMARY KEY (owner, name, digest);
ALTER TABLE ONLY public.ended_attempts
    ADD CONSTRAINT ended_attempts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.environments
    ADD CONSTRAINT environments_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.litter
    ADD CONSTRAINT litter_pkey PRIMARY KEY (job, node, parts);
ALTER TABLE ONLY public.needs
    ADD CONSTRAINT needs_pkey PRIMARY KEY (submission, first_job, last_job, is_input);
ALTER TABLE ONLY public.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.submissions
    ADD CONSTRAINT submissions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT sweeps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tags
    ADD CONSTRAINT tags_pkey PRIMARY KEY (digest, first_job);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.tracking
    ADD CONSTRAINT tracking_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.trees
    ADD CONSTRAINT trees_pkey PRIMARY KEY (submission, digest);
ALTER TABLE ONLY public.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (owner);
CREATE INDEX ended_attempts_by_job ON public.ended_attempts USING btree (job);
CREATE INDEX jobs_by_owner ON public.jobs USING btree (owner, state, folded, finished_at, id);
CREATE INDEX jobs_by_state ON public.jobs USING btree (state, folded, finished_at, id);
CREATE UNIQUE INDEX submissions_by_key ON public.submissions USING btree (idempotency_key) WHERE (idempotency_key IS NOT NULL);
CREATE INDEX submissions_by_name ON public.submissions USING btree (name, id);
CREATE INDEX submissions_by_own_name ON public.submissions USING btree (name, owner, id);
CREATE INDEX sweeps_by_end ON public.sweeps USING btree (finished_at, id);
CREATE INDEX tracking_by_url ON public.tracking USING btree (is_open, url, job);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT sweeps_id_fkey FOREIGN KEY (id) REFERENCES public.submissions(id);
