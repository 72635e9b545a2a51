-- `user_hash` is the stable hash of the user's id.
CREATE TABLE IF NOT EXISTS bans (
    user_hash BIGINT NOT NULL PRIMARY KEY,
    banned BIGINT NOT NULL,
    changed_at BIGINT NOT NULL
);
CREATE INDEX bans_by_time ON bans (changed_at);
