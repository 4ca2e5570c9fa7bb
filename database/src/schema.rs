//! Every table of the database: the provider's and the queue's.

/// Entry `n` takes the schema from version `n` to the next.
pub const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE functions (
        -- AUTOINCREMENT never repeats a number, so an old certificate never fits a new function.
        revision INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        from_stack INTEGER NOT NULL,
        created_at TEXT NOT NULL,
        definition TEXT NOT NULL
    ) STRICT;
",
    "
    ALTER TABLE functions ADD COLUMN replicas INTEGER;
    CREATE TABLE secrets (
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        -- The SHA-256 of the stack's file for this secret, when that was last taken over.
        file_digest BLOB,
        PRIMARY KEY (namespace, name)
    ) STRICT;
    CREATE TABLE namespaces (name TEXT PRIMARY KEY, description TEXT NOT NULL) STRICT;
",
    "
    CREATE TABLE queue_calls (
        number INTEGER PRIMARY KEY,
        id BLOB NOT NULL UNIQUE,
        -- The columns up to `record` repeat what it says, for the indexes and the totals.
        function TEXT NOT NULL,
        queue TEXT NOT NULL,
        state TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        lane TEXT,
        due_at INTEGER NOT NULL,
        leased INTEGER NOT NULL,
        -- Set once nothing is left to do, the callback included.
        ended_at INTEGER,
        record TEXT NOT NULL
    ) STRICT;
    CREATE INDEX queue_due ON queue_calls (lane, due_at) WHERE lane IS NOT NULL;
    CREATE INDEX queue_leased ON queue_calls (leased) WHERE leased;
    CREATE INDEX queue_ended ON queue_calls (state = 'dead', ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX queue_states ON queue_calls (state);

    CREATE TABLE queue_chunks (
        call INTEGER NOT NULL,
        -- 0 for the request, 1 for the answer.
        part INTEGER NOT NULL,
        position INTEGER NOT NULL,
        bytes BLOB NOT NULL,
        PRIMARY KEY (call, part, position)
    ) STRICT;

    CREATE TABLE queue_totals (
        function TEXT NOT NULL,
        queue TEXT NOT NULL,
        state TEXT NOT NULL,
        calls INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        PRIMARY KEY (function, queue, state)
    ) STRICT, WITHOUT ROWID;
    CREATE TRIGGER queue_added AFTER INSERT ON queue_calls BEGIN
        INSERT INTO queue_totals VALUES (new.function, new.queue, new.state, 1, new.bytes)
        ON CONFLICT DO UPDATE SET calls = calls + 1, bytes = bytes + new.bytes;
    END;
    CREATE TRIGGER queue_changed AFTER UPDATE ON queue_calls
    WHEN old.state != new.state OR old.bytes != new.bytes BEGIN
        INSERT INTO queue_totals VALUES (new.function, new.queue, new.state, 1, new.bytes)
        ON CONFLICT DO UPDATE SET calls = calls + 1, bytes = bytes + new.bytes;
        UPDATE queue_totals SET calls = calls - 1, bytes = bytes - old.bytes
        WHERE (function, queue, state) = (old.function, old.queue, old.state);
    END;
    CREATE TRIGGER queue_removed AFTER DELETE ON queue_calls BEGIN
        DELETE FROM queue_chunks WHERE call = old.number;
        UPDATE queue_totals SET calls = calls - 1, bytes = bytes - old.bytes
        WHERE (function, queue, state) = (old.function, old.queue, old.state);
    END;
",
];
