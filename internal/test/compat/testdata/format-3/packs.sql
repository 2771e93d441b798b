CREATE TABLE chandler_format (format bigint PRIMARY KEY);
INSERT INTO chandler_format VALUES (3);

-- A model's recent commits. It exists once it has one, and the last is its position.
CREATE TABLE chandler_commits (
	model    text COLLATE "C",
	revision bigint,
	token    bigint NOT NULL,
	PRIMARY KEY (model, revision)
);

-- The last version of each record. A recent deletion is a row with no value.
CREATE TABLE chandler_records (
	digest   bytea, -- of kind and id, which may be too long for an index
	model    text COLLATE "C",
	kind     bytea NOT NULL,
	id       bytea NOT NULL,
	revision bigint NOT NULL,
	value    bytea,
	PRIMARY KEY (digest, model)
) WITH (toast_tuple_target = 8160); -- Compressing a value that fits a page costs more than writing it.
CREATE INDEX chandler_records_by_revision ON chandler_records (model, revision);

-- The server keeps the plans of functions, as it cannot those of unnamed statements.
-- The settings keep a plan that was made for small tables good for large ones, and
-- end a wait for a locked table before the client would abandon its session.

-- The format, the revision and token of the model's last commit, and the time, each in
-- eight bytes. This is all that most calls read, and one plain value is cheapest to plan.
CREATE FUNCTION chandler_position(of_model text) RETURNS bytea
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
BEGIN
	RETURN int8send(coalesce((SELECT f.format FROM chandler_format f ORDER BY 1 DESC LIMIT 1), 0))
		|| coalesce((SELECT int8send(c.revision) || int8send(c.token) FROM chandler_commits c
			WHERE c.model = of_model ORDER BY c.revision DESC LIMIT 1), int8send(0) || int8send(0))
		|| timestamptz_send(clock_timestamp());
END $$;

-- Takes a model's lock, and then returns its position. The lock is advisory, so it needs no
-- row and writes nothing. The table's ID tells schemas apart.
CREATE FUNCTION chandler_lock(of_model text, lock_key bigint, wait text) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
	unused text := set_config('lock_timeout', wait, true);
BEGIN
	PERFORM pg_advisory_xact_lock('chandler_commits'::regclass::int, lock_key::int);
	RETURN chandler_position(of_model);
END $$;

-- The first row has the position, and each of the others a record that has changed.
-- STABLE gives all the queries one snapshot.
CREATE FUNCTION chandler_read(of_model text, since bigint, since_token bigint)
RETURNS TABLE (kind bytea, id bytea, value bytea, whole boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
DECLARE
	found_rows bigint := 0;
BEGIN
	value := chandler_position(of_model);
	whole := NOT EXISTS (SELECT FROM chandler_commits c WHERE c.model = of_model AND c.revision = since AND c.token = since_token);
	IF whole THEN
		since := 0;
	END IF;
	RETURN NEXT;
	FOR kind, id, value IN SELECT r.kind, r.id, r.value FROM chandler_records r
		WHERE r.model = of_model AND r.revision > since AND (r.value IS NOT NULL OR since > 0)
	LOOP
		RETURN NEXT;
		-- No row is sent until all have been found, and the client gives up on silence.
		found_rows := found_rows + 1;
		IF found_rows % 500 = 0 THEN
			RAISE INFO 'reading';
		END IF;
	END LOOP;
END $$;

-- Writes one part of a commit. The last part has the token.
CREATE FUNCTION chandler_write(of_model text, new_revision bigint, new_token bigint, kinds bytea[], ids bytea[], new_values bytea[])
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
BEGIN
	INSERT INTO chandler_records (digest, model, kind, id, revision, value)
		SELECT sha256(int4send(length(n.kind)) || n.kind || n.id), of_model, n.kind, n.id, new_revision, n.value
		FROM (SELECT unnest(kinds), unnest(ids), unnest(new_values)) n (kind, id, value)
		ON CONFLICT (digest, model) DO UPDATE SET revision = excluded.revision, value = excluded.value;
	IF new_token IS NOT NULL THEN
		INSERT INTO chandler_commits (model, revision, token) VALUES (of_model, new_revision, new_token);
	END IF;
END $$;

INSERT INTO chandler_commits VALUES ('shop', 1, 5224001965836996925);
INSERT INTO chandler_commits VALUES ('shop', 2, 4473997926588803964);
INSERT INTO chandler_commits VALUES ('shop', 3, 8244058151545801721);
INSERT INTO chandler_records VALUES (E'\\x34e52d92b7926952fd84206458b0a35b4641ff145590a81d4efc23c3a5136913', 'shop', E'\\x6d6f64656c', E'\\x65396366316365392d323430342d343737302d623133352d326636343238306566333262', 1, E'\\x7b226e616d65223a2273686f70222c2275756964223a2265396366316365392d323430342d343737302d623133352d326636343238306566333262222c22636f6e74726f6c6c657255554944223a2261336565643737322d666638322d346363632d613636662d306236333165623166396539222c226c696665223a22616c697665227d');
INSERT INTO chandler_records VALUES (E'\\x7be0ec58c2ec52d6d7ba3f3f7a552906dc1ea4e77522ab780db402bcae88585c', 'shop', E'\\x7265736f757263652d7061636b', E'\\x33383364366237392d333764652d343631352d623838382d3536303133396638316134322032373963633338342d356165392d346466302d613066322d3366626564613630316630302033393265633539382d396338352d343538642d386563632d636263346430353064633064', 3, E'\\x5b7b22756964223a2233383364366237392d333764652d343631352d623838382d353630313339663831613432222c226e616d65223a226669727374222c226b696e64223a22746f6b656e73222c226c696665223a22616c697665222c2267656e65726174696f6e223a312c2273706563223a7b226a736f6e223a22222c2273656372657473223a7b22223a226447686c494739735a43427759584e7a643239795a413d3d227d7d7d2c6e756c6c2c7b22756964223a2233393265633539382d396338352d343538642d386563632d636263346430353064633064222c226e616d65223a226c617374222c226b696e64223a22746f6b656e73222c226c696665223a22616c697665222c2267656e65726174696f6e223a312c2273706563223a7b226a736f6e223a22222c2273656372657473223a7b22223a226447686c4947356c6479427759584e7a643239795a413d3d227d7d7d5d');
INSERT INTO chandler_records VALUES (E'\\xba73de8ed2db2c8bdfd95d0203374ce759a94e9e33995dac2946761243fb2f76', '/catalog', E'\\x', E'\\x73686f70', 740, E'\\x65396366316365392d323430342d343737302d623133352d326636343238306566333262');
INSERT INTO chandler_records VALUES (E'\\xba73de8ed2db2c8bdfd95d0203374ce759a94e9e33995dac2946761243fb2f76', '/feed', E'\\x', E'\\x73686f70', 742, E'\\x00000000000000037268c735be8d0bf9');
