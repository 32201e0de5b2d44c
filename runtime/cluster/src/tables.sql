-- One row. Only the holder of `term` can add to the journal.
CREATE TABLE cluster (
    format integer NOT NULL,
    key_id bytea NOT NULL,
    term bigint NOT NULL DEFAULT 0,
    next_serial bigint NOT NULL DEFAULT 0,
    leader text,
    lease_until timestamptz NOT NULL DEFAULT '-infinity',
    must_hand_over boolean NOT NULL DEFAULT false,
    has_left boolean NOT NULL DEFAULT false,
    -- The last group that erased something.
    erased_at bigint NOT NULL DEFAULT -1
) WITH (fillfactor = 10);

-- Every term, so that a node can tell whether its store is part of this history.
CREATE TABLE terms (term bigint PRIMARY KEY, stamp bigint NOT NULL UNIQUE, first_serial bigint NOT NULL);

CREATE TABLE journal (serial bigint PRIMARY KEY, content bytea NOT NULL);

-- One row: how far the chunks reach. `scrubbed_at` is the last erasure that has left the tables' files.
CREATE TABLE snapshot (
    next_serial bigint NOT NULL,
    stamp bigint NOT NULL,
    log_size bigint NOT NULL,
    state_bytes bigint NOT NULL,
    scrubbed_at bigint NOT NULL
);

-- A dump. Its state is replaced by each snapshot, and its log only grows.
CREATE TABLE state_chunks (number bigserial PRIMARY KEY, is_end boolean NOT NULL, content bytea NOT NULL);
CREATE TABLE log_chunks (number bigserial PRIMARY KEY, content bytea NOT NULL);

CREATE TABLE nodes (
    address text PRIMARY KEY,
    version text NOT NULL,
    files text NOT NULL,
    next_serial bigint NOT NULL,
    seen_at timestamptz NOT NULL
) WITH (fillfactor = 10);

-- The newest keys of rotations, sealed under the cluster's key.
CREATE TABLE rotated_keys (number bigserial PRIMARY KEY, purpose text NOT NULL, sealed bytea NOT NULL);

-- Compressing these would cost more time than it saves.
ALTER TABLE journal ALTER content SET STORAGE EXTERNAL;
ALTER TABLE state_chunks ALTER content SET STORAGE EXTERNAL;
ALTER TABLE log_chunks ALTER content SET STORAGE EXTERNAL;
