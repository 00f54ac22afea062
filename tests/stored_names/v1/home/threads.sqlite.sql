BEGIN TRANSACTION;
CREATE TABLE threads (id TEXT PRIMARY KEY, folder BLOB, title TEXT, updated REAL, settings TEXT);
INSERT INTO "threads" VALUES('names',X'2F504C414345484F4C4445522D4449522F70726F6A656374','Write them',1.79820912120777034754e+09,'{"model": "openai:gpt-4.1", "base_url": "http://model.invalid/v1", "context_window": null, "learning": false}');
COMMIT;
PRAGMA user_version = 1;
