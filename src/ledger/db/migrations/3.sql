-- The history. `changes` is a JSON list of lines. Only the latest revisions keep their parts.
CREATE TABLE IF NOT EXISTS revisions (
    number BIGINT NOT NULL PRIMARY KEY,
    digest {name} NOT NULL,
    at BIGINT NOT NULL,
    who {name} NOT NULL,
    process {name} NOT NULL,
    cause {name} NOT NULL,
    changes {text} NOT NULL
);
CREATE INDEX revisions_by_digest ON revisions (digest, number);

CREATE TABLE IF NOT EXISTS revision_parts (
    number BIGINT NOT NULL,
    part BIGINT NOT NULL,
    body {text} NOT NULL,
    PRIMARY KEY (number, part)
);

CREATE TABLE IF NOT EXISTS actions (
    id {name} NOT NULL PRIMARY KEY,
    at BIGINT NOT NULL,
    who {name} NOT NULL,
    process {name} NOT NULL,
    operation {name} NOT NULL,
    target {name} NOT NULL,
    detail {text} NOT NULL,
    status BIGINT NOT NULL,
    routine BIGINT NOT NULL
);
CREATE INDEX actions_by_time ON actions (routine, at);
CREATE INDEX actions_by_target ON actions (target, at);
