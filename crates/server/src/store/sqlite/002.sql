-- Up to this job, `submissions.lower_name` and the names in `sweeps` may hold secrets. The server rewrites them as it
-- opens the database, and then deletes the row.
CREATE TABLE unredacted_names (last_job BIGINT NOT NULL);
INSERT INTO unredacted_names SELECT last_job FROM meta WHERE last_job > 0;
