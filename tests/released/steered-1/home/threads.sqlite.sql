BEGIN TRANSACTION;
CREATE TABLE threads (id TEXT PRIMARY KEY, folder BLOB, title TEXT, updated REAL, settings TEXT);
INSERT INTO "threads" VALUES('steered',X'2F504C414345484F4C4445522D4449522F70726F6A656374','/tidy',1.79860724370145392417e+09,'{"model": null, "base_url": null, "context_window": null, "add_dir": ["/PLACEHOLDER-DIR/lib"], "learning": false}');
COMMIT;
PRAGMA user_version = 1;
