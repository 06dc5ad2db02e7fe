-- A store of format 1. Never edit it: every later release must open it.
PRAGMA page_size = 4096;
PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1466004077;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE counter (last_commit INTEGER NOT NULL);
INSERT INTO "counter" VALUES(1);
CREATE TABLE entries (
        owner INTEGER NOT NULL,
        log BLOB NOT NULL,
        position INTEGER NOT NULL,
        value BLOB NOT NULL
    );
INSERT INTO "entries" VALUES(1,X'6C6F67',0,X'6F6E65');
INSERT INTO "entries" VALUES(1,X'6C6F67',1,X'74776F');
CREATE TABLE partitions (
        id INTEGER PRIMARY KEY,
        kind BLOB NOT NULL,
        namespace BLOB NOT NULL,
        name BLOB NOT NULL,
        stamp REAL NOT NULL,
        fence INTEGER
    );
INSERT INTO "partitions" VALUES(1,X'72756E',X'7465616D',X'61',1.5,1);
CREATE TABLE records (
        owner INTEGER NOT NULL,
        key BLOB NOT NULL,
        version INTEGER NOT NULL,
        value BLOB NOT NULL
    );
INSERT INTO "records" VALUES(1,X'68656164',1,X'68656C6C6F');
CREATE UNIQUE INDEX partitions_by_name ON partitions (kind, namespace, name);
CREATE INDEX partitions_by_stamp ON partitions (kind, stamp);
CREATE INDEX partitions_by_namespace ON partitions (kind, namespace, stamp);
CREATE INDEX partitions_leased ON partitions (kind, fence) WHERE fence IS NOT NULL;
CREATE UNIQUE INDEX records_by_key ON records (owner, key);
CREATE UNIQUE INDEX entries_by_position ON entries (owner, log, position);
COMMIT;
