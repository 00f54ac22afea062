BEGIN TRANSACTION;
CREATE TABLE store (
    -- 'prefix' represents the doc's 'namespace'
    prefix text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    created_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP,
    updated_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, expires_at TIMESTAMP, ttl_minutes REAL,
    PRIMARY KEY (prefix, key)
);
INSERT INTO "store" VALUES('benthic-inbox.6b86b273ff34fce19d6b804eff5a3f57','steer-18f486c1108d8274-80e40ef3',X'7B2276657273696F6E223A312C226964223A2273746565722D313866343836633131303864383237342D3830653430656633222C2274657874223A224B6570742E227D','2026-12-25 14:51:54','2026-12-25 14:51:54',NULL,NULL);
CREATE TABLE store_migrations (
                    v INTEGER PRIMARY KEY
                );
INSERT INTO "store_migrations" VALUES(0);
INSERT INTO "store_migrations" VALUES(1);
INSERT INTO "store_migrations" VALUES(2);
INSERT INTO "store_migrations" VALUES(3);
INSERT INTO "store_migrations" VALUES(4);
CREATE INDEX store_prefix_idx ON store (prefix);
CREATE INDEX idx_store_expires_at ON store (expires_at)
WHERE expires_at IS NOT NULL;
COMMIT;
