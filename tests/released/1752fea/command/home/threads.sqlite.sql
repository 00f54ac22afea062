BEGIN TRANSACTION;
CREATE TABLE threads (id TEXT PRIMARY KEY, folder BLOB, title TEXT, updated REAL, settings TEXT);
INSERT INTO "threads" VALUES('done',X'2F504C414345484F4C4445522F70726F6A656374','Make it two',1.79820628621930503842e+09,'{"model": "openai:gpt-4.1", "base_url": "http://model.invalid/v1", "context_window": null, "learning": false}');
INSERT INTO "threads" VALUES('paused',X'2F504C414345484F4C4445522F70726F6A656374','Copy it',1.79820629117825818064e+09,'{"model": "openai:gpt-4.1", "base_url": "http://model.invalid/v1", "context_window": null, "learning": false}');
COMMIT;
PRAGMA user_version = 1;
