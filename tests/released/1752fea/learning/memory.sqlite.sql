BEGIN TRANSACTION;
CREATE TABLE benthic_changes (
            user_id TEXT, id BIGINT, subject TEXT, source TEXT, status TEXT, at DOUBLE PRECISION,
            thread_id TEXT, undoes BIGINT, items TEXT, call TEXT, drafted DOUBLE PRECISION,
            PRIMARY KEY (user_id, id));
INSERT INTO "benthic_changes" VALUES('ann',1,'user','person','applied',1.79820647601501893992e+09,NULL,NULL,'[[], [["f1549b5a976bc0dc", "Prefers short answers", 1798206475.992885, null]], []]',NULL,1.79820647601501893992e+09);
INSERT INTO "benthic_changes" VALUES('ann',2,'memory','person','applied',1.79820647601680898668e+09,NULL,NULL,'[[], [["1bc78df8c233a565", "The old warehouse was in Rotterdam harbour", 1798206476.016616, null]], []]',NULL,1.79820647601680898668e+09);
INSERT INTO "benthic_changes" VALUES('ann',3,'memory','person','applied',1.79820647601780104641e+09,NULL,NULL,'[[["1bc78df8c233a565", "The old warehouse was in Rotterdam harbour", 1798206476.016616, null]], [["aecd06dd1545f4db", "The shop''s tests run with make check", 1798206476.017622, null]], ["1bc78df8c233a565"]]',NULL,1.79820647601780104641e+09);
INSERT INTO "benthic_changes" VALUES('ann',4,'skills/release','person','applied',1.79820647629848289492e+09,NULL,NULL,'[[], [["SKILL.md", "---\nname: release\ndescription: Release the shop to staging\n---\n1. Run make build.\n", 1798206476.298415, null]], []]',NULL,1.79820647629848289492e+09);
INSERT INTO "benthic_changes" VALUES('ann',5,'skills/release','person','applied',1.79820647630407595631e+09,NULL,NULL,'[[], [["scripts/push.sh", "make push\n", 1798206476.304023, null]], []]',NULL,1.79820647630407595631e+09);
INSERT INTO "benthic_changes" VALUES('ann',6,'user','agent','pending',1.7982064764539680481e+09,'chat',NULL,'[[], [["aed7500c9db7df2e", "Likes tea", 1798206476.453843, "chat"]], []]',NULL,1.7982064764539680481e+09);
CREATE TABLE benthic_engine_users (user_id TEXT, engine TEXT, PRIMARY KEY (user_id, engine));
CREATE TABLE benthic_jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, user_id TEXT, thread_id TEXT, lines TEXT, turns BIGINT,
            due DOUBLE PRECISION, lease TEXT, failures BIGINT);
INSERT INTO "benthic_jobs" VALUES(1,'review','ann','chat','{"id": "c7dec197-f9d7-4c3c-905c-84407f082281", "role": "user", "text": "I like tea, and we moved billing to Frankfurt."}
{"id": "lc_run--01a2ad75-5097-75be-bb10-85d036c062d6-0", "role": "assistant", "text": "memory({\"action\": \"add\", \"target\": \"user\", \"content\": \"Likes tea\"})"}
{"id": "lc_abbc6d1d-ed29-4a4b-8c7e-e0e562d8b8ca", "role": "tool", "text": "Not saved yet: change 6 waits for the user''s approval. Don''t repeat it."}
{"id": "lc_run--01a2ad75-50b1-7448-855b-189d3197a982-0", "role": "assistant", "text": "Noted."}
',1,1.79821007648788022993e+09,NULL,0);
CREATE TABLE benthic_learned (
            user_id TEXT, subject TEXT, key TEXT, text TEXT, at DOUBLE PRECISION, thread_id TEXT,
            PRIMARY KEY (user_id, subject, key));
INSERT INTO "benthic_learned" VALUES('ann','user','f1549b5a976bc0dc','Prefers short answers',1.79820647599288511268e+09,NULL);
INSERT INTO "benthic_learned" VALUES('ann','memory','aecd06dd1545f4db','The shop''s tests run with make check',1.79820647601762199398e+09,NULL);
INSERT INTO "benthic_learned" VALUES('ann','skills/release','SKILL.md','---
name: release
description: Release the shop to staging
---
1. Run make build.
',1.79820647629841494558e+09,NULL);
INSERT INTO "benthic_learned" VALUES('ann','skills/release','scripts/push.sh','make push
',1.79820647630402302742e+09,NULL);
CREATE TABLE benthic_messages (
            user_id TEXT NOT NULL, number BIGINT NOT NULL, thread BIGINT NOT NULL, previous BIGINT NOT NULL,
            thread_id TEXT NOT NULL, message_id TEXT NOT NULL, role TEXT NOT NULL, name TEXT,
            text TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, utc_offset BIGINT NOT NULL,
            position BIGINT NOT NULL, model TEXT, vector BLOB,
            PRIMARY KEY (user_id, number), UNIQUE (thread_id, user_id, position),
            UNIQUE (thread_id, user_id, message_id)
        );
INSERT INTO "benthic_messages" VALUES('ann',0,0,0,'memory-archive','1bc78df8c233a565','assistant',NULL,'The old warehouse was in Rotterdam harbour',1.79820647601661610598e+09,0,0,NULL,NULL);
INSERT INTO "benthic_messages" VALUES('ann',1,1,1,'chat','c7dec197-f9d7-4c3c-905c-84407f082281','user',NULL,'I like tea, and we moved billing to Frankfurt.',1.79820647641103506086e+09,0,0,NULL,NULL);
INSERT INTO "benthic_messages" VALUES('ann',2,1,1,'chat','lc_run--01a2ad75-50b1-7448-855b-189d3197a982-0','assistant',NULL,'Noted.',1.7982064764759230613e+09,0,1,NULL,NULL);
CREATE TABLE benthic_postings (
            user_id TEXT NOT NULL, block BIGINT NOT NULL, bucket BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (user_id, block, bucket)
        ) WITHOUT ROWID
        ;
INSERT INTO "benthic_postings" VALUES('ann',0,-1,X'00000000000000000000000007000000874A0B003D1001039DCBDA41000001000000010000000100000009000000874A0B00664E1A039DCBDA41000002000000010000000100000001000000874A0B0086751E039DCBDA410000');
INSERT INTO "benthic_postings" VALUES('ann',0,4,X'04FCB0DB632E24E2000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,6,X'86F47B29A84807730100000001008656E62218F5E225010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,43,X'2BFE50556F0910B1000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,44,X'ACBCD8B874820DDD010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,47,X'2F5D587A55864323010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,54,X'36EC110E3C31CED5000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,58,X'BA6587C1BB84C490010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,63,X'3FBA098E1568927A000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,65,X'410D4C0AA8DA53F0010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,76,X'CC06DA46ECEBBAD2010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,84,X'D4D1793C8C88673C010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,94,X'5EDAAB6C90973A2E000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,102,X'E6888665B00FE2A1000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,120,X'F896BB9DDD7520D3000000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,126,X'7E4749232E5FC475010000000100');
INSERT INTO "benthic_postings" VALUES('ann',0,127,X'FF5D5F4BC7DBAE9F020000000100');
CREATE TABLE benthic_schemas (component TEXT PRIMARY KEY, version BIGINT);
INSERT INTO "benthic_schemas" VALUES('learning',1);
INSERT INTO "benthic_schemas" VALUES('index',1);
CREATE TABLE benthic_skill_use (
            user_id TEXT, name TEXT, used_at DOUBLE PRECISION, pinned BIGINT,
            PRIMARY KEY (user_id, name));
INSERT INTO "benthic_skill_use" VALUES('ann','release',1.79820647630507302289e+09,1);
CREATE INDEX benthic_changes_status ON benthic_changes (user_id, status, at);
CREATE INDEX benthic_jobs_due ON benthic_jobs (kind, due);
CREATE INDEX benthic_jobs_user ON benthic_jobs (user_id, kind)
        ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('benthic_jobs',1);
COMMIT;
PRAGMA user_version = 0;
