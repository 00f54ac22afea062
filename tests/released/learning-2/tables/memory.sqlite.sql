BEGIN TRANSACTION;
CREATE TABLE benthic_changes (
        user_id TEXT, id BIGINT, subject TEXT, source TEXT, status TEXT, at DOUBLE PRECISION,
        thread_id TEXT, undoes BIGINT, items TEXT, call TEXT, drafted DOUBLE PRECISION, project TEXT DEFAULT '', as_of DOUBLE PRECISION,
        PRIMARY KEY (user_id, id));
INSERT INTO "benthic_changes" VALUES('ann',1,'user','person','applied',1.79820980408121705055e+09,NULL,NULL,'[[], [["669ebf8bb8d33f58", "Allergic to peanuts", 1798209804.058439, null, 0]], []]',NULL,1.79820980408121705055e+09,'',1.79820980408117604256e+09);
INSERT INTO "benthic_changes" VALUES('ann',2,'user','person','applied',1.79820980408761906628e+09,NULL,NULL,'[[["669ebf8bb8d33f58", "Allergic to peanuts", 1798209804.058439, null, 0]], [["669ebf8bb8d33f58", "Allergic to peanuts", 1798209804.058439, null, 1]], []]',NULL,1.79820980408761906628e+09,'',1798209804.08759);
INSERT INTO "benthic_changes" VALUES('ann',3,'memory','person','applied',1.7982098040917630196e+09,NULL,NULL,'[[], [["33ffdf7635bfa476", "Billing runs in Frankfurt", 1798209804.091575, null, 0]], []]',NULL,1.7982098040917630196e+09,'shop',1.79820980409173297883e+09);
INSERT INTO "benthic_changes" VALUES('ann',4,'skills/release','person','applied',1798209804.09679,NULL,NULL,'[[], [["SKILL.md", "---\nname: release\ndescription: Release the shop to staging\n---\n1. Run make build.\n", 1798209804.096703, null, 0]], []]',NULL,1798209804.09679,'shop',1.79820980409676194188e+09);
INSERT INTO "benthic_changes" VALUES('ann',5,'memory','person','applied',1.7982098046660211086e+09,NULL,NULL,'[[["33ffdf7635bfa476", "Billing runs in Frankfurt", 1798209804.091575, null, 0]], [["222a610b7b412670", "Billing runs in Dublin", 1798209804.665746, null, 0]], []]',NULL,1.7982098046660211086e+09,'shop',1.79820980466597604751e+09);
CREATE TABLE benthic_engine_users (user_id TEXT, engine TEXT, PRIMARY KEY (user_id, engine));
CREATE TABLE benthic_jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, user_id TEXT, thread_id TEXT, lines TEXT, turns BIGINT,
        due DOUBLE PRECISION, lease TEXT, failures BIGINT, project TEXT DEFAULT '', error TEXT);
INSERT INTO "benthic_jobs" VALUES(1,'review','ann','chat','{"id": "e21fc819-acae-4a29-9906-e019c48143bc", "role": "user", "text": "Billing runs in Frankfurt. Release it.", "at": 1798209804.3318777}
{"id": "lc_run--01a2ada8-1832-7435-b6b0-f6d464bf1940-0", "role": "assistant", "text": "skill_manage({\"action\": \"view\", \"name\": \"release\"})", "at": 1798209804.4982216}
{"id": "lc_a04addb0-cd99-4152-b4df-964d3dadbb02", "role": "tool", "text": "---\nname: release\ndescription: Release the shop to staging\n---\n1. Run make build.\n", "at": 1798209804.4982545}
{"id": "lc_run--01a2ada8-18b7-7441-a304-e93d30833c33-0", "role": "assistant", "text": "Released.", "at": 1798209804.4982922}
',2,2.79820980458763217922e+09,NULL,0,'shop',NULL);
CREATE TABLE "benthic_learned" (
        user_id TEXT, subject TEXT, key TEXT, text TEXT, at DOUBLE PRECISION, thread_id TEXT,
        pinned BIGINT DEFAULT 0, project TEXT DEFAULT '',
        PRIMARY KEY (user_id, project, subject, key));
INSERT INTO "benthic_learned" VALUES('ann','user','669ebf8bb8d33f58','Allergic to peanuts',1.79820980405843901632e+09,NULL,1,'');
INSERT INTO "benthic_learned" VALUES('ann','skills/release','SKILL.md','---
name: release
description: Release the shop to staging
---
1. Run make build.
',1.79820980409670305253e+09,NULL,0,'shop');
INSERT INTO "benthic_learned" VALUES('ann','memory','222a610b7b412670','Billing runs in Dublin',1.79820980466574597365e+09,NULL,0,'shop');
CREATE TABLE benthic_messages (
        user_id TEXT NOT NULL, number BIGINT NOT NULL, thread BIGINT NOT NULL, previous BIGINT NOT NULL,
        thread_id TEXT NOT NULL, message_id TEXT NOT NULL, role TEXT NOT NULL, name TEXT,
        text TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, utc_offset BIGINT NOT NULL,
        position BIGINT NOT NULL, model TEXT, vector BLOB, project TEXT,
        PRIMARY KEY (user_id, number), UNIQUE (thread_id, user_id, position),
        UNIQUE (thread_id, user_id, message_id)
    );
INSERT INTO "benthic_messages" VALUES('ann',0,0,0,'chat','e21fc819-acae-4a29-9906-e019c48143bc','user',NULL,'Billing runs in Frankfurt. Release it.',1.79820980432723808283e+09,0,0,NULL,NULL,'shop');
INSERT INTO "benthic_messages" VALUES('ann',1,0,1,'chat','lc_run--01a2ada8-18b7-7441-a304-e93d30833c33-0','assistant',NULL,'Released.',1.79820980448499107362e+09,0,1,NULL,NULL,'shop');
CREATE TABLE benthic_rewound (id INTEGER PRIMARY KEY AUTOINCREMENT, user_id TEXT, thread_id TEXT, data TEXT);
INSERT INTO "benthic_rewound" VALUES(1,'ann','chat','{"ids": ["heron", "lc_run--01a2ada8-1918-712e-915b-3a9435a1d0a5-0"], "messages": [{"thread_id": "chat", "message_id": "heron", "role": "user", "name": null, "text": "The heron is rewound.", "at": "2026-12-25T14:43:24.540247+00:00", "position": 2, "project": "shop"}, {"thread_id": "chat", "message_id": "lc_run--01a2ada8-1918-712e-915b-3a9435a1d0a5-0", "role": "assistant", "name": null, "text": "Noted.", "at": "2026-12-25T14:43:24.579312+00:00", "position": 3, "project": "shop"}], "jobs": [{"kind": "review", "project": "shop", "records": [{"id": "heron", "role": "user", "text": "The heron is rewound.", "at": 1798209804.556336}, {"id": "lc_run--01a2ada8-1918-712e-915b-3a9435a1d0a5-0", "role": "assistant", "text": "Noted.", "at": 1798209804.5875628}]}]}');
CREATE TABLE benthic_schemas (component TEXT PRIMARY KEY, version BIGINT);
INSERT INTO "benthic_schemas" VALUES('learning',2);
INSERT INTO "benthic_schemas" VALUES('index',2);
CREATE TABLE benthic_skill_reads (
        user_id TEXT, thread_id TEXT, project TEXT, name TEXT, passed BIGINT,
        PRIMARY KEY (user_id, thread_id, project, name));
CREATE TABLE "benthic_skill_use" (
        user_id TEXT, name TEXT, used_at DOUBLE PRECISION, pinned BIGINT, project TEXT DEFAULT '',
        uses BIGINT DEFAULT 0, passed BIGINT DEFAULT 0,
        PRIMARY KEY (user_id, project, name));
INSERT INTO "benthic_skill_use" VALUES('ann','release',1.79820980444585800175e+09,0,'shop',1,0);
CREATE TABLE benthic_terms (
        user_id TEXT NOT NULL, block BIGINT NOT NULL, bucket BIGINT NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (user_id, block, bucket)
    ) WITHOUT ROWID
;
INSERT INTO "benthic_terms" VALUES('ann',0,-1,X'0000000000000000A24C6AAC06000000874A0B0078F11443A0CBDA4100000100000000000000A24C6AAC01000000874A0B00180A1F43A0CBDA410000');
INSERT INTO "benthic_terms" VALUES('ann',0,1,X'8158741B17EA9AD00000000001008158741B17EA9AD0010000000100');
INSERT INTO "benthic_terms" VALUES('ann',0,6,X'8656E62218F5E225000000000100');
INSERT INTO "benthic_terms" VALUES('ann',0,7,X'07F596C4DED884D2000000000100');
INSERT INTO "benthic_terms" VALUES('ann',0,63,X'3FBA098E1568927A000000000100');
INSERT INTO "benthic_terms" VALUES('ann',0,123,X'FB4B0D4947C68395000000000100');
INSERT INTO "benthic_terms" VALUES('ann',0,126,X'7E4749232E5FC475000000000100');
CREATE INDEX benthic_changes_status ON benthic_changes (user_id, status, at);
CREATE INDEX benthic_jobs_due ON benthic_jobs (kind, due);
CREATE INDEX benthic_jobs_user ON benthic_jobs (user_id, kind)
;
CREATE INDEX benthic_rewound_thread ON benthic_rewound (user_id, thread_id)
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('benthic_jobs',1);
INSERT INTO "sqlite_sequence" VALUES('benthic_rewound',1);
COMMIT;
PRAGMA user_version = 0;
