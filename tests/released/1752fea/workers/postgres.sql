--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: benthic_changes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_changes (
    user_id text NOT NULL,
    id bigint NOT NULL,
    subject text,
    source text,
    status text,
    at double precision,
    thread_id text,
    undoes bigint,
    items text,
    call text,
    drafted double precision
);


--
-- Name: benthic_engine_users; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_engine_users (
    user_id text NOT NULL,
    engine text NOT NULL
);


--
-- Name: benthic_jobs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_jobs (
    id bigint NOT NULL,
    kind text,
    user_id text,
    thread_id text,
    lines text,
    turns bigint,
    due double precision,
    lease text,
    failures bigint
);


--
-- Name: benthic_jobs_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.benthic_jobs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.benthic_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: benthic_learned; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_learned (
    user_id text NOT NULL,
    subject text NOT NULL,
    key text NOT NULL,
    text text,
    at double precision,
    thread_id text
);


--
-- Name: benthic_messages; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_messages (
    user_id text NOT NULL,
    number bigint NOT NULL,
    thread bigint NOT NULL,
    previous bigint NOT NULL,
    thread_id text NOT NULL,
    message_id text NOT NULL,
    role text NOT NULL,
    name text,
    text text NOT NULL,
    at double precision NOT NULL,
    utc_offset bigint NOT NULL,
    "position" bigint NOT NULL,
    model text,
    vector bytea
);


--
-- Name: benthic_postings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_postings (
    user_id text NOT NULL,
    block bigint NOT NULL,
    bucket bigint NOT NULL,
    data bytea NOT NULL
);


--
-- Name: benthic_runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_runs (
    id text NOT NULL,
    "position" bigint NOT NULL,
    thread_id text NOT NULL,
    state text DEFAULT 'queued'::text NOT NULL,
    request json NOT NULL,
    digest text NOT NULL,
    outcome json,
    pauses integer DEFAULT 0 NOT NULL,
    decision json,
    progress json DEFAULT '[]'::json NOT NULL,
    events integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    fruitless integer DEFAULT 0 NOT NULL,
    checkpoint text,
    worker text,
    submitted_at timestamp with time zone DEFAULT now() NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: benthic_runs_position_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.benthic_runs_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: benthic_runs_position_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.benthic_runs_position_seq OWNED BY public.benthic_runs."position";


--
-- Name: benthic_schemas; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_schemas (
    component text NOT NULL,
    version bigint
);


--
-- Name: benthic_skill_use; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_skill_use (
    user_id text NOT NULL,
    name text NOT NULL,
    used_at double precision,
    pinned bigint
);


--
-- Name: benthic_threads; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_threads (
    id text NOT NULL,
    queue text NOT NULL,
    lease bigint DEFAULT 0 NOT NULL
);


--
-- Name: benthic_workers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.benthic_workers (
    version integer NOT NULL,
    id uuid DEFAULT gen_random_uuid() NOT NULL
);


--
-- Name: checkpoint_blobs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_blobs (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    channel text NOT NULL,
    version text NOT NULL,
    type text NOT NULL,
    blob bytea
);


--
-- Name: checkpoint_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_migrations (
    v integer NOT NULL
);


--
-- Name: checkpoint_writes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_writes (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    checkpoint_id text NOT NULL,
    task_id text NOT NULL,
    idx integer NOT NULL,
    channel text NOT NULL,
    type text,
    blob bytea NOT NULL,
    task_path text DEFAULT ''::text NOT NULL
);


--
-- Name: checkpoints; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoints (
    thread_id text NOT NULL,
    checkpoint_ns text DEFAULT ''::text NOT NULL,
    checkpoint_id text NOT NULL,
    parent_checkpoint_id text,
    type text,
    checkpoint jsonb NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL
);


--
-- Name: store; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.store (
    prefix text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    updated_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    expires_at timestamp with time zone,
    ttl_minutes integer
);


--
-- Name: store_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.store_migrations (
    v integer NOT NULL
);


--
-- Name: benthic_runs position; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_runs ALTER COLUMN "position" SET DEFAULT nextval('public.benthic_runs_position_seq'::regclass);


--
-- Data for Name: benthic_changes; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_changes VALUES ('ann', 1, 'user', 'person', 'applied', 1798206755.83181, NULL, NULL, '[[], [["f1549b5a976bc0dc", "Prefers short answers", 1798206755.797487, null]], []]', NULL, 1798206755.83181);
INSERT INTO public.benthic_changes VALUES ('ann', 2, 'memory', 'person', 'applied', 1798206755.858091, NULL, NULL, '[[], [["1bc78df8c233a565", "The old warehouse was in Rotterdam harbour", 1798206755.857453, null]], []]', NULL, 1798206755.858091);
INSERT INTO public.benthic_changes VALUES ('ann', 3, 'memory', 'person', 'applied', 1798206755.878668, NULL, NULL, '[[["1bc78df8c233a565", "The old warehouse was in Rotterdam harbour", 1798206755.857453, null]], [["aecd06dd1545f4db", "The shop''s tests run with make check", 1798206755.877787, null]], ["1bc78df8c233a565"]]', NULL, 1798206755.878668);
INSERT INTO public.benthic_changes VALUES ('ann', 4, 'skills/release', 'person', 'applied', 1798206756.304076, NULL, NULL, '[[], [["SKILL.md", "---\nname: release\ndescription: Release the shop to staging\n---\n1. Run make build.\n", 1798206756.29678, null]], []]', NULL, 1798206756.304076);
INSERT INTO public.benthic_changes VALUES ('ann', 5, 'skills/release', 'person', 'applied', 1798206756.315386, NULL, NULL, '[[], [["scripts/push.sh", "make push\n", 1798206756.31491, null]], []]', NULL, 1798206756.315386);
INSERT INTO public.benthic_changes VALUES ('ann', 6, 'user', 'agent', 'pending', 1798206756.630998, 'chat', NULL, '[[], [["aed7500c9db7df2e", "Likes tea", 1798206756.627074, "chat"]], []]', NULL, 1798206756.630998);


--
-- Data for Name: benthic_engine_users; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: benthic_jobs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_jobs OVERRIDING SYSTEM VALUE VALUES (1, 'review', 'ann', 'chat', '{"id": "9a4433c8-5625-4ef5-9d60-1e77ea463b58", "role": "user", "text": "I like tea, and we moved billing to Frankfurt."}
{"id": "lc_run--01a2ad79-96f5-7434-862a-f2b287ecde2b-0", "role": "assistant", "text": "memory({\"action\": \"add\", \"target\": \"user\", \"content\": \"Likes tea\"})"}
{"id": "lc_c425a301-27f7-484d-b021-92baea908d62", "role": "tool", "text": "Not saved yet: change 6 waits for the user''s approval. Don''t repeat it."}
{"id": "lc_run--01a2ad79-9725-7598-ab18-f0b3f8773c9a-0", "role": "assistant", "text": "Noted."}
', 1, 1798210356.6715279, NULL, 0);


--
-- Data for Name: benthic_learned; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_learned VALUES ('ann', 'user', 'f1549b5a976bc0dc', 'Prefers short answers', 1798206755.797487, NULL);
INSERT INTO public.benthic_learned VALUES ('ann', 'memory', 'aecd06dd1545f4db', 'The shop''s tests run with make check', 1798206755.877787, NULL);
INSERT INTO public.benthic_learned VALUES ('ann', 'skills/release', 'SKILL.md', '---
name: release
description: Release the shop to staging
---
1. Run make build.
', 1798206756.29678, NULL);
INSERT INTO public.benthic_learned VALUES ('ann', 'skills/release', 'scripts/push.sh', 'make push
', 1798206756.31491, NULL);


--
-- Data for Name: benthic_messages; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_messages VALUES ('ann', 0, 0, 0, 'memory-archive', '1bc78df8c233a565', 'assistant', NULL, 'The old warehouse was in Rotterdam harbour', 1798206755.857453, 0, 0, NULL, NULL);
INSERT INTO public.benthic_messages VALUES ('ann', 1, 1, 1, 'chat', '9a4433c8-5625-4ef5-9d60-1e77ea463b58', 'user', NULL, 'I like tea, and we moved billing to Frankfurt.', 1798206756.556411, 0, 0, NULL, NULL);
INSERT INTO public.benthic_messages VALUES ('ann', 2, 1, 1, 'chat', 'lc_run--01a2ad79-9725-7598-ab18-f0b3f8773c9a-0', 'assistant', NULL, 'Noted.', 1798206756.653865, 0, 1, NULL, NULL);


--
-- Data for Name: benthic_postings; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_postings VALUES ('ann', 0, 94, '\x5edaab6c90973a2e000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 120, '\xf896bb9ddd7520d3000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 43, '\x2bfe50556f0910b1000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 54, '\x36ec110e3c31ced5000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 63, '\x3fba098e1568927a000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 102, '\xe6888665b00fe2a1000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 4, '\x04fcb0db632e24e2000000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 84, '\xd4d1793c8c88673c010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 76, '\xcc06da46ecebbad2010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 58, '\xba6587c1bb84c490010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 47, '\x2f5d587a55864323010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 44, '\xacbcd8b874820ddd010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 6, '\x86f47b29a84807730100000001008656e62218f5e225010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 126, '\x7e4749232e5fc475010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 65, '\x410d4c0aa8da53f0010000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, 127, '\xff5d5f4bc7dbae9f020000000100');
INSERT INTO public.benthic_postings VALUES ('ann', 0, -1, '\x00000000000000000000000007000000874a0b0083e0f6489dcbda41000001000000010000000100000009000000874a0b003d9c23499dcbda41000002000000010000000100000001000000874a0b00edd829499dcbda410000');


--
-- Data for Name: benthic_runs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_runs VALUES ('320bd3d758b846a3', 1, 'done', 'done', '{"input": {"messages": [{"role": "user", "content": "first"}]}, "configurable": {}, "context": null}', '1658f2c4e0d4bb03912839cfa05b3bbaeece4c7a63f1e790ec6e75296d58e0c3', '{"usage": {"model_calls": 1, "input_tokens": 100, "output_tokens": 10, "cached_tokens": 0, "cache_write_tokens": 0, "total_tokens": 110, "cost_usd": null, "seconds": 0.057, "agents": {"main": {"model_calls": 1, "input_tokens": 100, "output_tokens": 10, "cached_tokens": 0, "cache_write_tokens": 0, "total_tokens": 110, "cost_usd": null}}}, "answer": "first", "stop_reason": null, "structured_response": null}', 0, NULL, '[]', 0, 1, 0, NULL, '20614@host', '2026-12-25 13:52:32.671213+00', '2026-12-25 13:52:34.22822+00');
INSERT INTO public.benthic_runs VALUES ('f4781e4dc42549d9', 2, 'waiting', 'waiting', '{"input": {"messages": [{"role": "user", "content": "deploy"}]}, "configurable": {}, "context": null}', '49858e969324badf4aba0def7d0e3b3ae71de38484eab57ecad8024a62c2f2fe', '{"usage": {"model_calls": 2, "input_tokens": 200, "output_tokens": 20, "cached_tokens": 0, "cache_write_tokens": 0, "total_tokens": 220, "cost_usd": null, "seconds": 0.288, "agents": {"main": {"model_calls": 2, "input_tokens": 200, "output_tokens": 20, "cached_tokens": 0, "cache_write_tokens": 0, "total_tokens": 220, "cost_usd": null}}}, "interrupts": {"7e9f57a5529b6614382bd0df50338110": {"action_requests": [{"name": "deploy", "args": {"target": "staging"}, "description": "Tool execution requires approval\n\nTool: deploy\nArgs: {''target'': ''staging''}"}], "review_configs": [{"action_name": "deploy", "allowed_decisions": ["approve", "edit", "reject", "respond"]}]}}}', 1, '{"traces": {"7e9f57a5529b6614382bd0df50338110": "38be15cc31bc1afbcd78d95dee63beb6"}, "answers": {}}', '["write_file /shared/note.txt Deploying.", "deploy staging"]', 2, 1, 0, NULL, '20614@host', '2026-12-25 13:52:34.339771+00', '2026-12-25 13:52:35.039574+00');
INSERT INTO public.benthic_runs VALUES ('db39302800e14c9c', 3, 'queued', 'queued', '{"input": {"messages": [{"role": "user", "content": "later"}]}, "configurable": {}, "context": null}', '9953e89773069aee90a643b9ef254d8b6616897b4c19805d995eae89eeda21e9', NULL, 0, NULL, '[]', 0, 0, 0, NULL, NULL, '2026-12-25 13:52:35.483199+00', '2026-12-25 13:52:35.483199+00');


--
-- Data for Name: benthic_schemas; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_schemas VALUES ('learning', 1);
INSERT INTO public.benthic_schemas VALUES ('index', 1);


--
-- Data for Name: benthic_skill_use; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_skill_use VALUES ('ann', 'release', 1798206756.336602, 1);


--
-- Data for Name: benthic_threads; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_threads VALUES ('done', 'released', 1798206753845876);
INSERT INTO public.benthic_threads VALUES ('waiting', 'released', 1798206754490343);
INSERT INTO public.benthic_threads VALUES ('queued', 'released', 0);


--
-- Data for Name: benthic_workers; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.benthic_workers VALUES (1, '1daa8d33-5567-4009-9b14-9a528b75e07b');


--
-- Data for Name: checkpoint_blobs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.checkpoint_blobs VALUES ('done', '', '__start__', '00000000000000000000000000000001.0.014417750658317185', 'msgpack', '\x81a86d6573736167657391c7af0594bd6c616e67636861696e5f636f72652e6d657373616765732e68756d616eac48756d616e4d65737361676586a7636f6e74656e74a56669727374b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a568756d616ea46e616d65c0a26964d92437393234616665662d613162342d346237392d386563642d313661376235323439333965b36d6f64656c5f76616c69646174655f6a736f6e');
INSERT INTO public.checkpoint_blobs VALUES ('done', '', 'usage', '00000000000000000000000000000003.0.5461704554813972', 'msgpack', '\x9301cb000000000000000080');
INSERT INTO public.checkpoint_blobs VALUES ('done', '', 'usage', '00000000000000000000000000000004.0.8283349919418183', 'msgpack', '\x9301cb3fad2f1a9fbe76c981a46d61696e9701640a00006ec0');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', '__start__', '00000000000000000000000000000001.0.5019278937956045', 'msgpack', '\x81a86d6573736167657391c7b00594bd6c616e67636861696e5f636f72652e6d657373616765732e68756d616eac48756d616e4d65737361676586a7636f6e74656e74a66465706c6f79b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a568756d616ea46e616d65c0a26964d92466346163623637372d636664382d343561632d393930322d353932323362383031376130b36d6f64656c5f76616c69646174655f6a736f6e');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', 'usage', '00000000000000000000000000000003.0.4661765629804704', 'msgpack', '\x9301cb000000000000000080');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', 'usage', '00000000000000000000000000000004.0.23401352621248195', 'msgpack', '\x9301cb3f60624dd2f1a9fc81a46d61696e9701640a00006ec0');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', '__pregel_tasks', '00000000000000000000000000000005.0.768262057854422', 'msgpack', '\x91c78b0193af6c616e6767726170682e7479706573a453656e6492a5746f6f6c739184a46e616d65aa77726974655f66696c65a46172677382a966696c655f70617468b02f7368617265642f6e6f74652e747874a7636f6e74656e74aa4465706c6f79696e672ea26964b563616c6c5f33393161303862303064636334653062a474797065a9746f6f6c5f63616c6c');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', '__pregel_tasks', '00000000000000000000000000000006.0.48817950473895066', 'msgpack', '\x90');
INSERT INTO public.checkpoint_blobs VALUES ('waiting', '', 'usage', '00000000000000000000000000000007.0.14058956136793022', 'msgpack', '\x9301cb3fd26e978d4fdf3b81a46d61696e9702ccc8140000ccdcc0');


--
-- Data for Name: checkpoint_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.checkpoint_migrations VALUES (0);
INSERT INTO public.checkpoint_migrations VALUES (1);
INSERT INTO public.checkpoint_migrations VALUES (2);
INSERT INTO public.checkpoint_migrations VALUES (3);
INSERT INTO public.checkpoint_migrations VALUES (4);
INSERT INTO public.checkpoint_migrations VALUES (5);
INSERT INTO public.checkpoint_migrations VALUES (6);
INSERT INTO public.checkpoint_migrations VALUES (7);
INSERT INTO public.checkpoint_migrations VALUES (8);
INSERT INTO public.checkpoint_migrations VALUES (9);


--
-- Data for Name: checkpoint_writes; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f8ca-65e6-bfff-6e1ee855f2e0', '307bfed7-52fa-bef1-f202-686cf0c1cf27', 0, 'messages', 'msgpack', '\x91c7af0594bd6c616e67636861696e5f636f72652e6d657373616765732e68756d616eac48756d616e4d65737361676586a7636f6e74656e74a56669727374b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a568756d616ea46e616d65c0a26964d92437393234616665662d613162342d346237392d386563642d313661376235323439333965b36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f8ca-65e6-bfff-6e1ee855f2e0', '307bfed7-52fa-bef1-f202-686cf0c1cf27', 1, 'branch:to:BudgetMiddleware.before_agent', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f8de-6299-8000-4b79040256f0', '2f4b300c-9288-7841-c160-3234be479b3a', 0, 'usage', 'msgpack', '\xc7bc0293af6c616e6767726170682e7479706573a94f766572777269746582a576616c756589ab6d6f64656c5f63616c6c7300ac696e7075745f746f6b656e7300ad6f75747075745f746f6b656e7300ad6361636865645f746f6b656e7300b263616368655f77726974655f746f6b656e7300ac746f74616c5f746f6b656e7300a8636f73745f757364cb0000000000000000a77365636f6e6473cb0000000000000000a66167656e747380a474797065ad5f5f6f76657277726974655f5f', '~__pregel_pull, BudgetMiddleware.before_agent');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f8de-6299-8000-4b79040256f0', '2f4b300c-9288-7841-c160-3234be479b3a', 1, 'branch:to:model', 'null', '\x', '~__pregel_pull, BudgetMiddleware.before_agent');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f985-67e8-8001-b3b1d8827fc0', '7b32c6cc-f403-ae25-38e7-fa15c8ddc0b8', 0, 'messages', 'msgpack', '\x91c8010b0594ba6c616e67636861696e5f636f72652e6d657373616765732e6169a941494d65737361676589a7636f6e74656e74a56669727374b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a26169a46e616d65c0a26964d92e6c635f72756e2d2d30316132616437392d386435652d373137332d613662622d6639303534353835363961652d30aa746f6f6c5f63616c6c7390b2696e76616c69645f746f6f6c5f63616c6c7390ae75736167655f6d6574616461746183ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736eb36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f985-67e8-8001-b3b1d8827fc0', '7b32c6cc-f403-ae25-38e7-fa15c8ddc0b8', 1, 'usage', 'msgpack', '\x89ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aad6361636865645f746f6b656e7300b263616368655f77726974655f746f6b656e7300ac746f74616c5f746f6b656e736ea8636f73745f757364c0a77365636f6e6473cb3fad2f1a9fbe76c9a66167656e747381a46d61696e85ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736ea8636f73745f757364c0', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-f985-67e8-8001-b3b1d8827fc0', '7b32c6cc-f403-ae25-38e7-fa15c8ddc0b8', 2, 'branch:to:HumanInTheLoopMiddleware.after_model', 'null', '\x', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('done', '', '1f2006a6-fa54-6e51-8002-9d20e662a765', '738d17cc-56d9-e024-21c2-4bb470787bf3', 0, '__no_writes__', 'null', '\x', '~__pregel_pull, HumanInTheLoopMiddleware.after_model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-fe9f-67e9-bfff-89efabd6b95c', '690badb8-8f59-dae1-39ba-8be9ad446c8d', 0, 'messages', 'msgpack', '\x91c7b00594bd6c616e67636861696e5f636f72652e6d657373616765732e68756d616eac48756d616e4d65737361676586a7636f6e74656e74a66465706c6f79b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a568756d616ea46e616d65c0a26964d92466346163623637372d636664382d343561632d393930322d353932323362383031376130b36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-fe9f-67e9-bfff-89efabd6b95c', '690badb8-8f59-dae1-39ba-8be9ad446c8d', 1, 'branch:to:BudgetMiddleware.before_agent', 'null', '\x', '~__pregel_pull, __start__');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-feb0-61e9-8000-01ab50dffc92', '2a280f8e-515d-2835-a137-028bba6d415b', 0, 'usage', 'msgpack', '\xc7bc0293af6c616e6767726170682e7479706573a94f766572777269746582a576616c756589ab6d6f64656c5f63616c6c7300ac696e7075745f746f6b656e7300ad6f75747075745f746f6b656e7300ad6361636865645f746f6b656e7300b263616368655f77726974655f746f6b656e7300ac746f74616c5f746f6b656e7300a8636f73745f757364cb0000000000000000a77365636f6e6473cb0000000000000000a66167656e747380a474797065ad5f5f6f76657277726974655f5f', '~__pregel_pull, BudgetMiddleware.before_agent');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-feb0-61e9-8000-01ab50dffc92', '2a280f8e-515d-2835-a137-028bba6d415b', 1, 'branch:to:model', 'null', '\x', '~__pregel_pull, BudgetMiddleware.before_agent');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-fefe-6fae-8001-df7a0803f8a4', 'ee5d9247-5c37-d008-c80c-59513e81d1f0', 0, 'messages', 'msgpack', '\x91c801730594ba6c616e67636861696e5f636f72652e6d657373616765732e6169a941494d65737361676589a7636f6e74656e74a0b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a26169a46e616d65c0a26964d92e6c635f72756e2d2d30316132616437392d386637322d373361612d626131342d6434353438646639663933312d30aa746f6f6c5f63616c6c739184a46e616d65aa77726974655f66696c65a46172677382a966696c655f70617468b02f7368617265642f6e6f74652e747874a7636f6e74656e74aa4465706c6f79696e672ea26964b563616c6c5f33393161303862303064636334653062a474797065a9746f6f6c5f63616c6cb2696e76616c69645f746f6f6c5f63616c6c7390ae75736167655f6d6574616461746183ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736eb36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-fefe-6fae-8001-df7a0803f8a4', 'ee5d9247-5c37-d008-c80c-59513e81d1f0', 1, 'usage', 'msgpack', '\x89ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aad6361636865645f746f6b656e7300b263616368655f77726974655f746f6b656e7300ac746f74616c5f746f6b656e736ea8636f73745f757364c0a77365636f6e6473cb3f60624dd2f1a9fca66167656e747381a46d61696e85ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736ea8636f73745f757364c0', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-fefe-6fae-8001-df7a0803f8a4', 'ee5d9247-5c37-d008-c80c-59513e81d1f0', 2, 'branch:to:HumanInTheLoopMiddleware.after_model', 'null', '\x', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-ff52-6a15-8002-5ed4289a546b', '8d7ded4b-4243-99f5-802c-8fa1cd5dc4aa', 0, '__pregel_tasks', 'msgpack', '\xc78b0193af6c616e6767726170682e7479706573a453656e6492a5746f6f6c739184a46e616d65aa77726974655f66696c65a46172677382a966696c655f70617468b02f7368617265642f6e6f74652e747874a7636f6e74656e74aa4465706c6f79696e672ea26964b563616c6c5f33393161303862303064636334653062a474797065a9746f6f6c5f63616c6c', '~__pregel_pull, HumanInTheLoopMiddleware.after_model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-ffac-6445-8003-320398e40742', '2fa6a5cf-0934-2372-f213-74a10854eb67', 0, 'messages', 'msgpack', '\x91c8015e0594bc6c616e67636861696e5f636f72652e6d657373616765732e746f6f6cab546f6f6c4d65737361676589a7636f6e74656e74bd557064617465642066696c65202f7368617265642f6e6f74652e747874b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746181af62656e746869635f7365656e5f763182a470617468b02f7368617265642f6e6f74652e747874a776657273696f6ed9203139643866366437666166613639376135646431383232616363326566643764a474797065a4746f6f6ca46e616d65aa77726974655f66696c65a26964d9276c635f65323162663732622d613862632d346439382d613634322d353061666536646330626439ac746f6f6c5f63616c6c5f6964b563616c6c5f33393161303862303064636334653062a86172746966616374c0a6737461747573a773756363657373b36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_push, 0000000000, 0000000000');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a6-ffac-6445-8003-320398e40742', '2fa6a5cf-0934-2372-f213-74a10854eb67', 1, 'branch:to:model', 'null', '\x', '~__pregel_push, 0000000000, 0000000000');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a7-01a0-6461-8004-77739f363c07', 'dfd36c73-1d11-e095-6716-278815123b38', 0, 'messages', 'msgpack', '\x91c801500594ba6c616e67636861696e5f636f72652e6d657373616765732e6169a941494d65737361676589a7636f6e74656e74a0b16164646974696f6e616c5f6b776172677380b1726573706f6e73655f6d6574616461746180a474797065a26169a46e616d65c0a26964d92e6c635f72756e2d2d30316132616437392d393039302d373766662d616433622d3939346436393131656461662d30aa746f6f6c5f63616c6c739184a46e616d65a66465706c6f79a46172677381a6746172676574a773746167696e67a26964b563616c6c5f37303236366530386165366634346638a474797065a9746f6f6c5f63616c6cb2696e76616c69645f746f6f6c5f63616c6c7390ae75736167655f6d6574616461746183ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736eb36d6f64656c5f76616c69646174655f6a736f6e', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a7-01a0-6461-8004-77739f363c07', 'dfd36c73-1d11-e095-6716-278815123b38', 1, 'usage', 'msgpack', '\x89ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aad6361636865645f746f6b656e7300b263616368655f77726974655f746f6b656e7300ac746f74616c5f746f6b656e736ea8636f73745f757364c0a77365636f6e6473cb3fd26e978d4fdf3ba66167656e747381a46d61696e85ab6d6f64656c5f63616c6c7301ac696e7075745f746f6b656e7364ad6f75747075745f746f6b656e730aac746f74616c5f746f6b656e736ea8636f73745f757364c0', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a7-01a0-6461-8004-77739f363c07', 'dfd36c73-1d11-e095-6716-278815123b38', 2, 'branch:to:HumanInTheLoopMiddleware.after_model', 'null', '\x', '~__pregel_pull, model');
INSERT INTO public.checkpoint_writes VALUES ('waiting', '', '1f2006a7-0216-6526-8005-4082982eb3a7', '08122ba9-c7e7-1b3b-e670-4013c88312fe', -3, '__interrupt__', 'msgpack', '\x91c8019b0293af6c616e6767726170682e7479706573a9496e7465727275707483a576616c756582af616374696f6e5f72657175657374739183a46e616d65a66465706c6f79a46172677381a6746172676574a773746167696e67ab6465736372697074696f6ed94a546f6f6c20657865637574696f6e20726571756972657320617070726f76616c0a0a546f6f6c3a206465706c6f790a417267733a207b27746172676574273a202773746167696e67277dae7265766965775f636f6e666967739182ab616374696f6e5f6e616d65a66465706c6f79b1616c6c6f7765645f6465636973696f6e7394a7617070726f7665a465646974a672656a656374a7726573706f6e64a26964d9203765396635376135353239623636313433383262643064663530333338313130af726573706f6e73655f736368656d6183aa70726f7065727469657381a96465636973696f6e7382a56974656d7382a8726571756972656491a474797065a474797065a66f626a656374a474797065a56172726179a8726571756972656491a96465636973696f6e73a474797065a66f626a656374', '~__pregel_pull, HumanInTheLoopMiddleware.after_model');


--
-- Data for Name: checkpoints; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.checkpoints VALUES ('done', '', '1f2006a6-f8ca-65e6-bfff-6e1ee855f2e0', NULL, NULL, '{"v": 4, "id": "1f2006a6-f8ca-65e6-bfff-6e1ee855f2e0", "ts": "2026-12-25T13:52:33.992816+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.014417750658317185"}, "updated_channels": ["__start__"]}', '{"step": -1, "source": "input", "parents": {}, "benthic_run": "320bd3d758b846a3", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 1], "messages": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('done', '', '1f2006a6-f8de-6299-8000-4b79040256f0', '1f2006a6-f8ca-65e6-bfff-6e1ee855f2e0', NULL, '{"v": 4, "id": "1f2006a6-f8de-6299-8000-4b79040256f0", "ts": "2026-12-25T13:52:34.000920+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.014417750658317185"}}, "channel_values": {"branch:to:BudgetMiddleware.before_agent": null}, "channel_versions": {"messages": "00000000000000000000000000000002.0.5071190424902605", "__start__": "00000000000000000000000000000002.0.5071190424902605", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.5071190424902605"}, "updated_channels": ["branch:to:BudgetMiddleware.before_agent", "messages"]}', '{"step": 0, "source": "loop", "parents": {}, "benthic_run": "320bd3d758b846a3", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 2], "messages": [1, 2]}}');
INSERT INTO public.checkpoints VALUES ('done', '', '1f2006a6-f985-67e8-8001-b3b1d8827fc0', '1f2006a6-f8de-6299-8000-4b79040256f0', NULL, '{"v": 4, "id": "1f2006a6-f985-67e8-8001-b3b1d8827fc0", "ts": "2026-12-25T13:52:34.069469+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.014417750658317185"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.5071190424902605"}}, "channel_values": {"branch:to:model": null}, "channel_versions": {"usage": "00000000000000000000000000000003.0.5461704554813972", "messages": "00000000000000000000000000000002.0.5071190424902605", "__start__": "00000000000000000000000000000002.0.5071190424902605", "branch:to:model": "00000000000000000000000000000003.0.5461704554813972", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.5461704554813972"}, "updated_channels": ["branch:to:model", "usage"]}', '{"step": 1, "source": "loop", "parents": {}, "benthic_run": "320bd3d758b846a3", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 3], "messages": [1, 3]}}');
INSERT INTO public.checkpoints VALUES ('done', '', '1f2006a6-fa54-6e51-8002-9d20e662a765', '1f2006a6-f985-67e8-8001-b3b1d8827fc0', NULL, '{"v": 4, "id": "1f2006a6-fa54-6e51-8002-9d20e662a765", "ts": "2026-12-25T13:52:34.154397+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000003.0.5461704554813972"}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.014417750658317185"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.5071190424902605"}}, "channel_values": {"branch:to:HumanInTheLoopMiddleware.after_model": null}, "channel_versions": {"usage": "00000000000000000000000000000004.0.8283349919418183", "messages": "00000000000000000000000000000004.0.8283349919418183", "__start__": "00000000000000000000000000000002.0.5071190424902605", "branch:to:model": "00000000000000000000000000000004.0.8283349919418183", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.5461704554813972", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.8283349919418183"}, "updated_channels": ["branch:to:HumanInTheLoopMiddleware.after_model", "messages", "usage"]}', '{"step": 2, "source": "loop", "parents": {}, "benthic_run": "320bd3d758b846a3", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 4], "messages": [2, 4]}}');
INSERT INTO public.checkpoints VALUES ('done', '', '1f2006a6-fad7-658f-8003-f9822fdbef50', '1f2006a6-fa54-6e51-8002-9d20e662a765', NULL, '{"v": 4, "id": "1f2006a6-fad7-658f-8003-f9822fdbef50", "ts": "2026-12-25T13:52:34.207818+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000003.0.5461704554813972"}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.014417750658317185"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.5071190424902605"}, "HumanInTheLoopMiddleware.after_model": {"branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.8283349919418183"}}, "channel_values": {}, "channel_versions": {"usage": "00000000000000000000000000000004.0.8283349919418183", "messages": "00000000000000000000000000000004.0.8283349919418183", "__start__": "00000000000000000000000000000002.0.5071190424902605", "branch:to:model": "00000000000000000000000000000004.0.8283349919418183", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.5461704554813972", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000005.0.7949152937934214"}, "updated_channels": []}', '{"step": 3, "source": "loop", "parents": {}, "benthic_run": "320bd3d758b846a3", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 5], "messages": [2, 5]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a6-fe9f-67e9-bfff-89efabd6b95c', NULL, NULL, '{"v": 4, "id": "1f2006a6-fe9f-67e9-bfff-89efabd6b95c", "ts": "2026-12-25T13:52:34.604399+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "updated_channels": ["__start__"]}', '{"step": -1, "source": "input", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 1], "messages": [0, 1]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a6-feb0-61e9-8000-01ab50dffc92', '1f2006a6-fe9f-67e9-bfff-89efabd6b95c', NULL, '{"v": 4, "id": "1f2006a6-feb0-61e9-8000-01ab50dffc92", "ts": "2026-12-25T13:52:34.607128+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}}, "channel_values": {"branch:to:BudgetMiddleware.before_agent": null}, "channel_versions": {"messages": "00000000000000000000000000000002.0.03994152450672528", "__start__": "00000000000000000000000000000002.0.03994152450672528", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}, "updated_channels": ["branch:to:BudgetMiddleware.before_agent", "messages"]}', '{"step": 0, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 2], "messages": [1, 2]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a6-fefe-6fae-8001-df7a0803f8a4', '1f2006a6-feb0-61e9-8000-01ab50dffc92', NULL, '{"v": 4, "id": "1f2006a6-fefe-6fae-8001-df7a0803f8a4", "ts": "2026-12-25T13:52:34.643514+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}}, "channel_values": {"branch:to:model": null}, "channel_versions": {"usage": "00000000000000000000000000000003.0.4661765629804704", "messages": "00000000000000000000000000000002.0.03994152450672528", "__start__": "00000000000000000000000000000002.0.03994152450672528", "branch:to:model": "00000000000000000000000000000003.0.4661765629804704", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.4661765629804704"}, "updated_channels": ["branch:to:model", "usage"]}', '{"step": 1, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 3], "messages": [1, 3]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a6-ff52-6a15-8002-5ed4289a546b', '1f2006a6-fefe-6fae-8001-df7a0803f8a4', NULL, '{"v": 4, "id": "1f2006a6-ff52-6a15-8002-5ed4289a546b", "ts": "2026-12-25T13:52:34.677778+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000003.0.4661765629804704"}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}}, "channel_values": {"branch:to:HumanInTheLoopMiddleware.after_model": null}, "channel_versions": {"usage": "00000000000000000000000000000004.0.23401352621248195", "messages": "00000000000000000000000000000004.0.23401352621248195", "__start__": "00000000000000000000000000000002.0.03994152450672528", "branch:to:model": "00000000000000000000000000000004.0.23401352621248195", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.4661765629804704", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.23401352621248195"}, "updated_channels": ["branch:to:HumanInTheLoopMiddleware.after_model", "messages", "usage"]}', '{"step": 2, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 4], "messages": [2, 4]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a6-ffac-6445-8003-320398e40742', '1f2006a6-ff52-6a15-8002-5ed4289a546b', NULL, '{"v": 4, "id": "1f2006a6-ffac-6445-8003-320398e40742", "ts": "2026-12-25T13:52:34.714483+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000003.0.4661765629804704"}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}, "HumanInTheLoopMiddleware.after_model": {"branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.23401352621248195"}}, "channel_values": {}, "channel_versions": {"usage": "00000000000000000000000000000004.0.23401352621248195", "messages": "00000000000000000000000000000004.0.23401352621248195", "__start__": "00000000000000000000000000000002.0.03994152450672528", "__pregel_tasks": "00000000000000000000000000000005.0.768262057854422", "branch:to:model": "00000000000000000000000000000004.0.23401352621248195", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.4661765629804704", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000005.0.768262057854422"}, "updated_channels": ["__pregel_tasks"]}', '{"step": 3, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 5], "messages": [2, 5]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a7-01a0-6461-8004-77739f363c07', '1f2006a6-ffac-6445-8003-320398e40742', NULL, '{"v": 4, "id": "1f2006a7-01a0-6461-8004-77739f363c07", "ts": "2026-12-25T13:52:34.919246+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000003.0.4661765629804704"}, "tools": {}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}, "HumanInTheLoopMiddleware.after_model": {"branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.23401352621248195"}}, "channel_values": {"branch:to:model": null}, "channel_versions": {"usage": "00000000000000000000000000000004.0.23401352621248195", "messages": "00000000000000000000000000000006.0.48817950473895066", "__start__": "00000000000000000000000000000002.0.03994152450672528", "__pregel_tasks": "00000000000000000000000000000006.0.48817950473895066", "branch:to:model": "00000000000000000000000000000006.0.48817950473895066", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.4661765629804704", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000005.0.768262057854422"}, "updated_channels": ["branch:to:model", "messages"]}', '{"step": 4, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 6], "messages": [3, 6]}}');
INSERT INTO public.checkpoints VALUES ('waiting', '', '1f2006a7-0216-6526-8005-4082982eb3a7', '1f2006a7-01a0-6461-8004-77739f363c07', NULL, '{"v": 4, "id": "1f2006a7-0216-6526-8005-4082982eb3a7", "ts": "2026-12-25T13:52:34.967643+00:00", "versions_seen": {"model": {"branch:to:model": "00000000000000000000000000000006.0.48817950473895066"}, "tools": {}, "__input__": {}, "__start__": {"__start__": "00000000000000000000000000000001.0.5019278937956045"}, "BudgetMiddleware.before_agent": {"branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000002.0.03994152450672528"}, "HumanInTheLoopMiddleware.after_model": {"branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000004.0.23401352621248195"}}, "channel_values": {"branch:to:HumanInTheLoopMiddleware.after_model": null}, "channel_versions": {"usage": "00000000000000000000000000000007.0.14058956136793022", "messages": "00000000000000000000000000000007.0.14058956136793022", "__start__": "00000000000000000000000000000002.0.03994152450672528", "__pregel_tasks": "00000000000000000000000000000006.0.48817950473895066", "branch:to:model": "00000000000000000000000000000007.0.14058956136793022", "branch:to:BudgetMiddleware.before_agent": "00000000000000000000000000000003.0.4661765629804704", "branch:to:HumanInTheLoopMiddleware.after_model": "00000000000000000000000000000007.0.14058956136793022"}, "updated_channels": ["branch:to:HumanInTheLoopMiddleware.after_model", "messages", "usage"]}', '{"step": 5, "source": "loop", "parents": {}, "benthic_run": "f4781e4dc42549d9", "ls_integration": "benthic", "counters_since_delta_snapshot": {"files": [0, 7], "messages": [4, 7]}}');


--
-- Data for Name: store; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.store VALUES ('files', '/note.txt', '{"content": "Deploying.", "encoding": "utf-8", "created_at": "2026-12-25T13:52:34.833241+00:00", "modified_at": "2026-12-25T13:52:34.833241+00:00"}', '2026-12-25 13:52:34.835766+00', '2026-12-25 13:52:34.835766+00', NULL, NULL);
INSERT INTO public.store VALUES ('benthic-journal.calls.80cfa3e7f28dde4df64436b652230aff', 'c4152597c7e4733142237db2ea155b35', '{"format": 1, "record": "{\"key\": \"c4152597c7e4733142237db2ea155b35\", \"status\": \"done\", \"checkpoint\": \"1f2006a6-ffac-6445-8003-320398e40742\", \"time\": 1798206754.7835956, \"turn\": \"f4acb677-cfd8-45ac-9902-59223b8017a0\", \"agents\": [], \"tool\": \"write_file\", \"command\": null, \"has_effects\": false, \"result\": \"msgpack:eAFdkD1Ow0AUhEXBPdJROdgm8c8h6KBl9Xbf23hhvWt5XxLogI4OIU6ALIIACSJEBxIlV8htsKGjmZFGmk+jufneOtq+/bDgZqoC44TyLY1rCgFmFMbsvX066GX/L7laKe+YHH8eNghMONLG0mg3VNAS7jrPNOZTXgOiYeMdWHGyhHYWztcthca7QKImhr4LFy+yB1VGiUDkxCK57Brg6vU/bLWgNvSszSgpsdAZ5ho0ZGUOU8SkSFNQKiWNOXZ81lA3bO4c1PS4bA2TGBbeGdzsWCUoTaTOUxlBIVU0wbKIIJuk0TQGTRmqWGL5PACEAmuFwfdf3ysTiAsZx6jUhGL5AC0bDYq/7gMDz8MqzJXqL3qrPZIVC7BmuEccB++ufwCyVI0c\", \"changes\": [{\"path\": \"/shared/note.txt\", \"before\": null, \"after\": {\"digest\": \"19d8f6d7fafa697a5dd1822acc2efd7dc0bf4493ba4ed15f3dc1c395936ba025\", \"mode\": null, \"link\": null, \"is_dir\": false}, \"in_state\": false}], \"back_to\": null}"}', '2026-12-25 13:52:34.785992+00', '2026-12-25 13:52:34.876168+00', NULL, NULL);
INSERT INTO public.store VALUES ('benthic-journal.content', '19d8f6d7fafa697a5dd1822acc2efd7dc0bf4493ba4ed15f3dc1c395936ba025', '{"zlib": "eAFzSS3Iya/MzEvXAwAVlAPa", "format": 1}', '2026-12-25 13:52:34.904555+00', '2026-12-25 13:52:34.904555+00', NULL, NULL);


--
-- Data for Name: store_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.store_migrations VALUES (0);
INSERT INTO public.store_migrations VALUES (1);
INSERT INTO public.store_migrations VALUES (2);
INSERT INTO public.store_migrations VALUES (3);


--
-- Name: benthic_jobs_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.benthic_jobs_id_seq', 1, true);


--
-- Name: benthic_runs_position_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.benthic_runs_position_seq', 3, true);


--
-- Name: benthic_changes benthic_changes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_changes
    ADD CONSTRAINT benthic_changes_pkey PRIMARY KEY (user_id, id);


--
-- Name: benthic_engine_users benthic_engine_users_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_engine_users
    ADD CONSTRAINT benthic_engine_users_pkey PRIMARY KEY (user_id, engine);


--
-- Name: benthic_jobs benthic_jobs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_jobs
    ADD CONSTRAINT benthic_jobs_pkey PRIMARY KEY (id);


--
-- Name: benthic_learned benthic_learned_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_learned
    ADD CONSTRAINT benthic_learned_pkey PRIMARY KEY (user_id, subject, key);


--
-- Name: benthic_messages benthic_messages_message_id_thread_id_user_id_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_messages
    ADD CONSTRAINT benthic_messages_message_id_thread_id_user_id_key UNIQUE (message_id, thread_id, user_id);


--
-- Name: benthic_messages benthic_messages_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_messages
    ADD CONSTRAINT benthic_messages_pkey PRIMARY KEY (user_id, number);


--
-- Name: benthic_messages benthic_messages_thread_id_user_id_position_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_messages
    ADD CONSTRAINT benthic_messages_thread_id_user_id_position_key UNIQUE (thread_id, user_id, "position");


--
-- Name: benthic_postings benthic_postings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_postings
    ADD CONSTRAINT benthic_postings_pkey PRIMARY KEY (user_id, block, bucket);


--
-- Name: benthic_runs benthic_runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_runs
    ADD CONSTRAINT benthic_runs_pkey PRIMARY KEY (id);


--
-- Name: benthic_runs benthic_runs_position_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_runs
    ADD CONSTRAINT benthic_runs_position_key UNIQUE ("position");


--
-- Name: benthic_schemas benthic_schemas_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_schemas
    ADD CONSTRAINT benthic_schemas_pkey PRIMARY KEY (component);


--
-- Name: benthic_skill_use benthic_skill_use_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_skill_use
    ADD CONSTRAINT benthic_skill_use_pkey PRIMARY KEY (user_id, name);


--
-- Name: benthic_threads benthic_threads_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_threads
    ADD CONSTRAINT benthic_threads_pkey PRIMARY KEY (id);


--
-- Name: checkpoint_blobs checkpoint_blobs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_blobs
    ADD CONSTRAINT checkpoint_blobs_pkey PRIMARY KEY (thread_id, checkpoint_ns, channel, version);


--
-- Name: checkpoint_migrations checkpoint_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_migrations
    ADD CONSTRAINT checkpoint_migrations_pkey PRIMARY KEY (v);


--
-- Name: checkpoint_writes checkpoint_writes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_writes
    ADD CONSTRAINT checkpoint_writes_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx);


--
-- Name: checkpoints checkpoints_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id);


--
-- Name: store_migrations store_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.store_migrations
    ADD CONSTRAINT store_migrations_pkey PRIMARY KEY (v);


--
-- Name: store store_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (prefix, key);


--
-- Name: benthic_changes_status; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX benthic_changes_status ON public.benthic_changes USING btree (user_id, status, at);


--
-- Name: benthic_jobs_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX benthic_jobs_due ON public.benthic_jobs USING btree (kind, due);


--
-- Name: benthic_jobs_user; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX benthic_jobs_user ON public.benthic_jobs USING btree (user_id, kind);


--
-- Name: benthic_runs_thread_id_position_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX benthic_runs_thread_id_position_idx ON public.benthic_runs USING btree (thread_id, "position");


--
-- Name: benthic_runs_thread_id_position_idx1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX benthic_runs_thread_id_position_idx1 ON public.benthic_runs USING btree (thread_id, "position") WHERE (state = ANY (ARRAY['queued'::text, 'running'::text, 'waiting'::text]));


--
-- Name: checkpoint_blobs_thread_id_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX checkpoint_blobs_thread_id_idx ON public.checkpoint_blobs USING btree (thread_id);


--
-- Name: checkpoint_writes_thread_id_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX checkpoint_writes_thread_id_idx ON public.checkpoint_writes USING btree (thread_id);


--
-- Name: checkpoints_thread_id_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX checkpoints_thread_id_idx ON public.checkpoints USING btree (thread_id);


--
-- Name: idx_store_expires_at; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idx_store_expires_at ON public.store USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: store_prefix_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX store_prefix_idx ON public.store USING btree (prefix text_pattern_ops);


--
-- Name: benthic_runs benthic_runs_thread_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.benthic_runs
    ADD CONSTRAINT benthic_runs_thread_id_fkey FOREIGN KEY (thread_id) REFERENCES public.benthic_threads(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--


