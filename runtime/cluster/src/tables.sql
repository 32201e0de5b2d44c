-- One row. Only the holder of `term` can add to the journal.
CREATE TABLE cluster (
    format integer NOT NULL,
    key_id bytea NOT NULL,
    term bigint NOT NULL DEFAULT 0,
    next_serial bigint NOT NULL DEFAULT 0,
    leader text,
    lease_until timestamptz NOT NULL DEFAULT '-infinity',
    -- Whether the leader has started its host.
    is_serving boolean NOT NULL DEFAULT false,
    must_hand_over boolean NOT NULL DEFAULT false,
    has_left boolean NOT NULL DEFAULT false,
    -- The last group that erased something.
    erased_at bigint NOT NULL DEFAULT -1
) WITH (fillfactor = 10);

-- Every term, so that a node can tell whether its store is part of this history.
CREATE TABLE terms (term bigint PRIMARY KEY, stamp bigint NOT NULL UNIQUE, first_serial bigint NOT NULL);

CREATE TABLE journal (serial bigint PRIMARY KEY, content bytea NOT NULL);

-- One row: how far the chunks reach, and how far erasures have got.
CREATE TABLE snapshot (
    next_serial bigint NOT NULL,
    stamp bigint NOT NULL,
    log_size bigint NOT NULL,
    state_bytes bigint NOT NULL,
    -- The last erasure that the chunks have, that has left every row, and that has left the tables' files.
    erased_at bigint NOT NULL DEFAULT -1,
    trimmed_at bigint NOT NULL DEFAULT -1,
    scrubbed_at bigint NOT NULL DEFAULT -1,
    -- A transaction that is later than the removal of those rows.
    trimmed_by xid
);

-- A dump. Its state is replaced by each snapshot, and its log only grows.
CREATE TABLE state_chunks (number bigserial PRIMARY KEY, is_end boolean NOT NULL, content bytea NOT NULL);
CREATE TABLE log_chunks (number bigserial PRIMARY KEY, content bytea NOT NULL);

CREATE TABLE nodes (
    address text PRIMARY KEY,
    version text NOT NULL,
    files text NOT NULL,
    -- It is -1 while the node loads its store.
    next_serial bigint NOT NULL,
    seen_at timestamptz NOT NULL,
    -- Tells apart two processes that state one address.
    joined_at timestamptz NOT NULL
) WITH (fillfactor = 10);

-- The newest keys of rotations, sealed under the cluster's key.
CREATE TABLE rotated_keys (number bigserial PRIMARY KEY, purpose text NOT NULL, sealed bytea NOT NULL);

-- Compressing these would cost more time than it saves.
ALTER TABLE journal ALTER content SET STORAGE EXTERNAL;
ALTER TABLE state_chunks ALTER content SET STORAGE EXTERNAL;
ALTER TABLE log_chunks ALTER content SET STORAGE EXTERNAL;

-- A sample would outlast an erasure.
ALTER TABLE journal ALTER content SET STATISTICS 0;
ALTER TABLE state_chunks ALTER content SET STATISTICS 0;
